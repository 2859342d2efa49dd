"""A model on a server: how near its probabilities are to the same GGUF's in this process, and how fast it reads.

python benchmarks/remote.py agreement MODEL.gguf TASK_FOLDER URL... [--rows 60]
python benchmarks/remote.py speed URL... [--rounds 3]

Each server must have that GGUF as its only model. TASK_FOLDER holds schema.json and dev.jsonl.
"""

import argparse
import json
import random
import statistics
from pathlib import Path

from fieldwise import Extractor, Model
from fieldwise.core.examples import load_example

EFFORTS, LEADS = ("fast", "auto"), ("Fw: ", "")


def agreement(arguments):
    schema = json.loads((arguments.task / "schema.json").read_text())
    rows = [json.loads(line) for line in (arguments.task / "dev.jsonl").read_text().splitlines()]
    rows = random.Random(0).sample(rows, min(arguments.rows, len(rows)))
    reference = None
    for model in [Model(arguments.gguf, threads=1), *(Model(base_url=url) for url in arguments.urls)]:
        results = list(Extractor(schema, model=model, embedder=None).predict_many(row["text"] for row in rows))
        reference = reference or results
        gaps, unlisted = [], []
        for result, expected in zip(results, reference, strict=True):
            for pointer, field in result.fields.items():
                known = {option.value: option.probability for option in expected.fields[pointer].options}
                gaps += [abs(own.probability - known[own.value]) for own in field.options if own.value in known]
                unlisted.append(field.other_probability or 0.0)
        right = statistics.mean(result.value == row["labels"] for result, row in zip(results, rows, strict=True))
        same = sum(result.value == other.value for result, other in zip(results, reference, strict=True))
        print(
            f"{model}: accuracy {right:.3f}, the same answer on {same} of {len(rows)}; {len(gaps)} options are "
            f"{statistics.mean(gaps):.4f} apart on average and {max(gaps):.4f} at most; "
            f"other_probability {statistics.mean(unlisted):.4f} on average",
            flush=True,
        )


def speed(arguments):
    """The JSON is asked for with the same prompt. Each side starts its text otherwise, so that none finds it cached."""
    example = load_example(arguments.example)
    for url in arguments.urls:
        model = Model(base_url=url)
        sides = {effort: Extractor(example.schema, model=model, embedder=None, effort=effort) for effort in EFFORTS}
        script, ratios = sides["fast"]._pipeline.tree().script, {effort: [] for effort in sides}
        sides["fast"].predict("Hello.")
        for text in example.texts[: arguments.rounds]:
            usages = {"json": model.generate(script.messages(f"Re: {text}"), schema=example.schema).usage}
            usages |= {
                effort: own.predict(lead + text).usage for lead, (effort, own) in zip(LEADS, sides.items(), strict=True)
            }
            for effort in sides:
                ratios[effort].append(usages["json"].seconds / usages[effort].seconds)
            print(model, usages, flush=True)
        for effort, own in ratios.items():
            print(f"{model}, {effort}: {statistics.median(own):.2f} times as fast ({min(own):.2f} to {max(own):.2f})")


def main():
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter)
    commands = parser.add_subparsers(required=True)
    near, fast = commands.add_parser("agreement"), commands.add_parser("speed")
    near.add_argument("gguf")
    near.add_argument("task", type=Path)
    near.add_argument("--rows", type=int, default=60)
    fast.add_argument("--rounds", type=int, default=3)
    fast.add_argument("--example", default="support_triage")
    for command, run in ((near, agreement), (fast, speed)):
        command.add_argument("urls", nargs="+", metavar="URL")
        command.set_defaults(run=run)
    arguments = parser.parse_args()
    arguments.run(arguments)


if __name__ == "__main__":
    main()
