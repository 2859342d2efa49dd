"""Errors, confident errors and calibration with no labels, on folders of model-labelled rows that nothing trained on.

    python benchmarks/held_out.py benchmarks/held_out/support_triage --out RESULTS
    python benchmarks/held_out.py training/corpus/pets training/corpus/museums --out RESULTS --closed

It uses public names alone, so PYTHONPATH can point it at another release. Answers are kept under RESULTS, and no row
is read twice.
"""

import argparse
import json
import time
from collections import defaultdict
from functools import cache
from pathlib import Path

import numpy as np

from fieldwise import Extractor, Model, Result

EXAMPLES = Path(__file__).resolve().parents[1] / "examples"


def read_lines(path):
    return [json.loads(line) for line in path.read_text("utf-8").split("\n") if line.strip()]


def kind_of(field):
    types = field.get("type", [])
    if "boolean" in types:
        return "boolean"
    if "enum" in field or "oneOf" in field:
        is_scale = field.get("x-ordered") or any(type(option) is int for option in field.get("enum", ()))
        return "scale" if is_scale else "enum"
    return "amount" if "number" in types else "string" if "string" in types else "other"


def answered(folder, schema, rows, arguments, open_model):
    path = arguments.out / f"{folder.parent.name}-{folder.name}.jsonl"
    with path.open("a", encoding="utf-8") as file:
        for row in rows[len(read_lines(path)) :]:
            started, extractor = time.perf_counter(), extractor_for(json.dumps(schema), arguments.effort, open_model)
            (result,) = extractor.predict_many([row["text"]], errors="return")
            answer = result.to_dict() if isinstance(result, Result) else {"value": {}, "fields": {}}
            print(json.dumps(answer | {"seconds": time.perf_counter() - started}), file=file, flush=True)
    return read_lines(path)


@cache
def extractor_for(schema, effort, open_model):
    return Extractor(json.loads(schema), model=open_model(), effort=effort)


def judged(folder, arguments, open_model):
    """(kind, whether it is right, probability, whether it is flagged, whether the row holds a trap) for each label."""
    own = folder / "schema.json"
    schema = json.loads((own if own.exists() else EXAMPLES / folder.name / "schema.json").read_text("utf-8"))
    kinds = {name: kind_of(field) for name, field in schema["properties"].items()}
    if arguments.closed:
        kinds = {name: kind for name, kind in kinds.items() if kind in ("boolean", "enum", "scale")}
        schema |= {"properties": {name: schema["properties"][name] for name in kinds}, "required": list(kinds)}
    rows = read_lines(next(folder.glob("*.jsonl")))[: arguments.rows] if kinds else []
    for row, answer in zip(rows, answered(folder, schema, rows, arguments, open_model), strict=False):
        flagged = {reason.get("field") for reason in answer.get("review_reasons", ())}
        for name in (kinds.keys() & row["labels"].keys()) - set(row.get("no_option_fits", ())):
            found, label = answer["value"].get(name), row["labels"][name]
            if isinstance(found, list) and isinstance(label, list):
                found, label = sorted(map(json.dumps, found)), sorted(map(json.dumps, label))
            probability = answer["fields"].get(f"/{name}", {}).get("probability", 0.0)
            yield kinds[name], found == label, probability, f"/{name}" in flagged, bool(row.get("trap"))


def calibration_error(right, probabilities):
    """In five bins of equal count."""
    bins = np.array_split(np.argsort(probabilities), min(5, len(right)))
    return sum(abs((right[rows] - probabilities[rows]).sum()) for rows in bins) / len(right)


def main():
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter)
    parser.add_argument(
        "folders", type=Path, nargs="+", help="searched for rows beside a schema.json, or named as an example"
    )
    parser.add_argument("--out", type=Path, required=True)
    parser.add_argument("--rows", type=int, help="of each schema (default: all)")
    parser.add_argument("--every", type=int, default=1, help="take every so many schemas")
    parser.add_argument("--closed", action="store_true", help="keep only booleans, enums and scales")
    parser.add_argument("--effort", default="auto", help="give each its own RESULTS")
    parser.add_argument("--threads", type=int)
    arguments = parser.parse_args()
    arguments.out.mkdir(parents=True, exist_ok=True)
    open_model, by_kind = cache(lambda: Model(threads=arguments.threads)), defaultdict(list)
    folders = [path.parent for root in arguments.folders for path in sorted(root.rglob("*.jsonl"))]
    for folder in folders[:: arguments.every]:
        for kind, *facts in judged(folder, arguments, open_model):
            by_kind[kind].append(facts)
            by_kind["all"].append(facts)
    print(
        "| Kind | Fields | Wrong | Flagged | Wrong and flagged | Calibration error | Traps: wrong of those above 0.9 |"
    )
    for kind, facts in sorted(by_kind.items()):
        right, probabilities, flagged, trap = np.array(facts, float).T
        wrong, sure = 1 - right, trap * (probabilities > 0.9)
        counts = " | ".join(f"{count:.0f}" for count in (len(right), wrong.sum(), flagged.sum(), wrong @ flagged))
        error = calibration_error(right, probabilities)
        print(f"| {kind} | {counts} | {error:.3f} | {wrong @ sure:.0f} of {sum(sure):.0f} |")


if __name__ == "__main__":
    main()
