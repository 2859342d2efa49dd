"""What masking adds to generation, and what decoding eight open fields together saves.

python benchmarks/open_fields.py [--model NAME] [--runtime NAME] [--repeats N]
"""

import argparse
import statistics
import time
from unittest import mock

from fieldwise import Extractor, Model
from fieldwise.core.runtime import DEFAULT_MODEL
from fieldwise.engine.branches import RequestTree

together = RequestTree.together

TEXT = (
    "Invoice INV-20418 from Harbour Rope Works to Northern Ferry Lines, issued 4 March 2025 and due 3 April 2025, "
    "for braided mooring line delivered to Bergen. Total 1284.50 euros."
)
FIELDS = {
    "invoice_number": {"type": "string", "pattern": r"^INV-\d{5}$"},
    "seller": {"type": "string", "maxLength": 60},
    "buyer": {"type": "string", "maxLength": 60},
    "issued": {"type": "string", "format": "date"},
    "due": {"type": "string", "format": "date"},
    "goods": {"type": "string", "maxLength": 60},
    "delivery_city": {"type": "string", "maxLength": 60},
    "total": {"type": "number", "minimum": 0},
}
SCHEMA = {"type": "object", "properties": FIELDS, "required": list(FIELDS)}
PROMPT = f"{TEXT}\n\nGive {', '.join(FIELDS)} as JSON."


def timed_generation(model, **options):
    """Seconds for each token after the first: inside the model, and outside it, where masks are made."""
    runtime, passes = model._engine.runtime, []
    extend = runtime.extend

    def timed(groups):
        started = time.perf_counter()
        extend(groups)
        passes.append(time.perf_counter() - started)

    with mock.patch.object(runtime, "extend", timed):
        started = time.perf_counter()
        model.generate(PROMPT, **options)
        outside = time.perf_counter() - started - sum(passes)
    return statistics.median(passes), outside / len(passes)


def masking(model):
    """Time outside the model is compared, since the model's own noise is larger than the whole difference."""
    model.generate("Hello.", choices=["a", "b"])  # indexes the vocabulary, once for a model
    step, free = timed_generation(model, max_tokens=32)
    _, masked = timed_generation(model, schema=SCHEMA, max_tokens=128)
    print(f"A token takes {step * 1e3:.1f} ms in the model.")
    print(f"Outside it: {free * 1e3:.2f} ms unconstrained, {masked * 1e3:.2f} ms under the schema, compiling included.")
    print(f"Masking adds {(masked - free) / (step + free):.1%} to a token.\n")


def one_after_another(tree, routines):
    """The same prompt and branches, with the text still computed once, but each field in passes of its own."""
    outcomes = {}
    for key, routine in routines.items():
        outcomes |= yield from together(tree, {key: routine})
    return outcomes


def eight_fields(model, repeats):
    extractor = Extractor(SCHEMA, model=model, embedder=None)
    print(extractor.predict(TEXT).value)  # also caches the prompt
    runs = {"together": [], "one after another": []}
    for _ in range(repeats):
        runs["together"].append(extractor.predict(TEXT))
        with mock.patch.object(RequestTree, "together", one_after_another):
            runs["one after another"].append(extractor.predict(TEXT))
    seconds = {name: statistics.median(result.usage.seconds for result in results) for name, results in runs.items()}
    for name, results in runs.items():
        print(f"Eight open fields {name}: {seconds[name]:.2f} s, {results[0].usage.passes} passes.")
    same = runs["together"][0].value == runs["one after another"][0].value
    share = seconds["together"] / seconds["one after another"]
    print(f"Together takes {share:.2f} of the time, reading the text included. Same values: {same}.")


def main():
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter)
    parser.add_argument("--model", default=DEFAULT_MODEL)
    parser.add_argument("--runtime", default="auto")
    parser.add_argument("--threads", type=int)
    parser.add_argument("--repeats", type=int, default=2)
    options = parser.parse_args()
    model = Model(options.model, runtime=options.runtime, threads=options.threads)
    print(model)
    masking(model)
    eight_fields(model, options.repeats)


if __name__ == "__main__":
    main()
