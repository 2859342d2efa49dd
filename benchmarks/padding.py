"""How far a field's probabilities move when unrelated booleans join its schema.

python benchmarks/padding.py training/corpus/aviation/{occurrence_report,tech_log} --on training/corpus/pets/*
"""

import argparse
import json
from pathlib import Path

import numpy as np
from held_out import kind_of, read_lines

from fieldwise import Extractor, Model

CLOSED = ("boolean", "enum", "scale")


def fields_of(folder, kinds):
    schema = json.loads((folder / "schema.json").read_text("utf-8"))
    return schema, {name: field for name, field in schema["properties"].items() if kind_of(field) in kinds}


def shares(model, schema, fields, texts, names):
    """For each text and named field, its options' probabilities."""
    extractor = Extractor(schema | {"properties": fields, "required": list(fields)}, model=model)
    for result in extractor.predict_many(texts):
        for name in names:
            yield {json.dumps(option.value): option.probability for option in result.fields[f"/{name}"].options}


def main():
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter)
    parser.add_argument("padding", type=Path, nargs="+", help="folders that hold 30 booleans between them")
    parser.add_argument("--on", type=Path, nargs="+", required=True, help="folders of a schema and its texts")
    parser.add_argument("--booleans", type=int, default=30)
    parser.add_argument("--rows", type=int, help="of each schema (default: all)")
    parser.add_argument("--threads", type=int)
    arguments = parser.parse_args()
    booleans = [pair for folder in arguments.padding for pair in fields_of(folder, ["boolean"])[1].items()]
    padding, model, moves = dict(booleans[: arguments.booleans]), Model(threads=arguments.threads), []
    for folder in arguments.on:
        schema, own = fields_of(folder, CLOSED)
        texts = [row["text"] for row in read_lines(next(folder.glob("*.jsonl")))[: arguments.rows]]
        alone, padded = (list(shares(model, schema, fields, texts, own)) for fields in (own, own | padding))
        for before, after in zip(alone, padded, strict=True):
            answer = max(before, key=before.get)
            moves.append(abs(before[answer] - after[answer]))
    print(f"{len(padding)} more booleans moved {len(moves)} answers' probabilities by {np.mean(moves):.3f} on average")


if __name__ == "__main__":
    main()
