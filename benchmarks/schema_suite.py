"""Gives every schema of the JSON Schema Test Suite to a model with random preferences, and counts the outcomes.

    python benchmarks/schema_suite.py JSON-Schema-Test-Suite/tests/draft2020-12

The suite is at https://github.com/json-schema-org/JSON-Schema-Test-Suite. Values are judged by plain jsonschema.
The exit status is 1 if any value is invalid or anything but a FieldwiseError is raised.
"""

import argparse
import json
import sys
from collections import Counter
from pathlib import Path

sys.path.insert(0, str(Path(__file__).parents[1] / "tests"))

from support.judge import is_valid, random_model

from fieldwise import Extractor, GenerationError, SchemaError

TEXT = "The parcel came on 2024-05-01, a week after the promised day, and cost 19.99."
OUTCOMES = ("valid", "refused", "no value written", "invalid", "crashed")
WAYS = {
    "Extractor": lambda model, schema: Extractor(schema, model=model, embedder=None).predict(TEXT).value,
    "generate": lambda model, schema: json.loads(model.generate(TEXT, schema=schema, max_tokens=48).text),
}


def outcome(way, model, schema):
    try:
        value = WAYS[way](model, schema)
    except SchemaError as error:
        return "refused", str(error)
    except GenerationError as error:
        return "invalid" if hasattr(error, "raw_value") else "no value written", str(error)
    except Exception as error:
        return "crashed", repr(error)
    return "valid" if is_valid(schema, value) else "invalid", json.dumps(value)


def main():
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter)
    parser.add_argument("folder", type=Path, help="the suite's folder for one draft")
    parser.add_argument("--seeds", type=int, default=3, help="random models for each schema; the worst one counts")
    parser.add_argument("--refusals", action="store_true", help="list the refusals too")
    options = parser.parse_args()
    files = sorted(options.folder.rglob("*.json"))
    cases = [(file.stem, case) for file in files for case in json.loads(file.read_text(encoding="utf-8"))]
    if not cases:
        parser.error(f"{options.folder} holds no test files")
    models = [random_model(seed) for seed in range(options.seeds)]
    counts = Counter()
    for name, case in cases:
        for way in WAYS:
            outcomes = (outcome(way, model, case["schema"]) for model in models)
            kind, detail = max(outcomes, key=lambda found: OUTCOMES.index(found[0]))
            counts[way, kind] += 1
            if kind != "valid" and (options.refusals or kind != "refused"):
                print(f"{way}, {kind}: {name}: {case['description']}: {detail}", flush=True)
    print(f"\n| {len(cases)} schemas | {' | '.join(OUTCOMES)} |\n|{'---|' * (len(OUTCOMES) + 1)}")
    for way in WAYS:
        print(f"| {way} | {' | '.join(str(counts[way, kind]) for kind in OUTCOMES)} |")
    return int(any(counts[way, kind] for way in WAYS for kind in ("invalid", "crashed")))


if __name__ == "__main__":
    sys.exit(main())
