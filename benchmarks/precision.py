"""How far int8 is from float32: KL divergence on prose, and `predict` against `predict_many` on an example.

python benchmarks/precision.py PROSE_FILE [--model NAME]
"""

import argparse
from pathlib import Path

import numpy as np

from fieldwise import Extractor, Model
from fieldwise.core.examples import load_example
from fieldwise.core.runtime import DEFAULT_MODEL
from fieldwise.core.tree import WHOLE_VOCABULARY, Segment


def logprobs_along(model, prose, count):
    runtime = model._engine.runtime
    first, *rest = runtime.tokenizer.encode([prose])[:count]
    segments = [Segment(None, [first])]
    for token in rest:
        segments.append(Segment(segments[-1], [token], WHOLE_VOCABULARY))
    runtime.extend([segments[:1]])
    runtime.extend([segments[1:]])
    runtime.release(segments[::-1])
    return np.array([segment.logprobs for segment in segments[1:]])


def option_probabilities(results):
    return np.array(
        [
            option.probability
            for result in results
            for answer in result.fields.values()
            for option in sorted(answer.options, key=lambda option: str(option.value))
        ]
    )


def main():
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter)
    parser.add_argument("prose", type=Path, help="a text file of ordinary prose")
    parser.add_argument("--model", default=DEFAULT_MODEL)
    parser.add_argument("--tokens", type=int, default=400)
    parser.add_argument("--texts", type=int, default=6)
    arguments = parser.parse_args()
    prose, example = arguments.prose.read_text(encoding="utf-8"), load_example("fraud_routing")
    texts = list(example.texts)[: arguments.texts]

    logprobs, probabilities = {}, {}
    for precision in ("int8", "float32"):
        model = Model(arguments.model, runtime="onnx", precision=precision)
        logprobs[precision] = logprobs_along(model, prose, arguments.tokens)
        extractor = Extractor(example.schema, model=model)
        probabilities[precision] = option_probabilities(extractor.predict_many(texts))
        if precision == "int8":
            moved = np.abs(option_probabilities(map(extractor.predict, texts)) - probabilities[precision]).max()
            print(f"int8, predict against predict_many: largest difference {moved:g}")

    exact = logprobs["float32"]
    divergence = (np.exp(exact) * (exact - logprobs["int8"])).sum(axis=1).mean()
    print(f"KL(float32 || int8) over {len(exact)} positions: {divergence:.4f}")
    gaps = np.abs(probabilities["int8"] - probabilities["float32"])
    print(f"int8 against float32, {len(gaps)} option probabilities: mean {gaps.mean():.3f}, largest {gaps.max():.3f}")


if __name__ == "__main__":
    main()
