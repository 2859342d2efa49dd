"""Scores a model on the bundled examples' model-labelled rows, and exits with 1 if a score is below its floor.

    python benchmarks/quality.py [--model NAME] [--effort EFFORT]

It needs no other data. The floors are for the default model and effort; twenty rows catch a break, not a slip.
"""

import argparse
import json

from fieldwise import Extractor, Model
from fieldwise.core.examples import examples_folder, load_example
from fieldwise.core.runtime import DEFAULT_MODEL

FLOORS = {"fraud_routing": {"choices": 0.75}, "support_triage": {"choices": 0.75, "booleans": 0.9}}


def main():
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter)
    parser.add_argument("--model", default=DEFAULT_MODEL)
    parser.add_argument("--effort", default="auto")
    parser.add_argument("--threads", type=int)
    arguments = parser.parse_args()
    model, passed = Model(arguments.model, threads=arguments.threads), True
    for name, floors in FLOORS.items():
        rows = [
            json.loads(line) for line in (examples_folder() / name / "labels.jsonl").read_text("utf-8").splitlines()
        ]
        extractor = Extractor(load_example(name).schema, model=model, effort=arguments.effort)
        right = {"choices": [], "booleans": []}
        for row, result in zip(rows, extractor.predict_many(row["text"] for row in rows), strict=True):
            for field, label in row["labels"].items():
                right["booleans" if isinstance(label, bool) else "choices"].append(result.value[field] == label)
        for kind, floor in floors.items():
            accuracy = sum(right[kind]) / len(right[kind])
            passed &= accuracy >= floor
            print(f"{name}, {kind}: {accuracy:.3f} of {len(right[kind])} (floor {floor})", flush=True)
    raise SystemExit(not passed)


if __name__ == "__main__":
    main()
