"""One classification task, asked as a System One choice over HTTP and as a schema through `predict`.

    python benchmarks/system_one.py DATA/snips_intent [--rows 300] [--split dev] [--model NAME]

The folder holds schema.json, with one enum field, and SPLIT.jsonl, with rows {"text": ..., "labels": {...}}. The
question gets the schema's own descriptions and nothing more. Exits with 1 if it is over 5 points behind `predict`.
"""

import argparse
import json
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path

from live_server import live_server
from typesafe_sdk import Choice, TypeSafeClient

from fieldwise import Extractor, Model
from fieldwise.core.runtime import DEFAULT_MODEL

MOST_BEHIND = 0.05


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter)
    parser.add_argument("folder", type=Path)
    parser.add_argument("--rows", type=int, help="the first rows only")
    parser.add_argument("--split", default="dev")
    parser.add_argument("--model", default=DEFAULT_MODEL)
    parser.add_argument("--answers", type=Path, help="write each row's label and both answers here, as JSON")
    options = parser.parse_args()
    schema = json.loads((options.folder / "schema.json").read_text(encoding="utf-8"))
    ((name, field),) = schema["properties"].items()
    with (options.folder / f"{options.split}.jsonl").open(encoding="utf-8") as lines:
        rows = [json.loads(line) for line in lines][: options.rows]
    texts, labels = [row["text"] for row in rows], [row["labels"][name] for row in rows]

    instructions = " ".join(filter(None, [schema.get("description"), field.get("description")]))
    questions = {name: Choice(instructions=instructions, criteria=dict.fromkeys(field["enum"]))}
    with (
        live_server("--model", options.model) as (url, _),
        TypeSafeClient(base_url=url, api_key="unused", timeout=600) as client,
        ThreadPoolExecutor(4) as threads,
    ):
        responses = list(threads.map(lambda text: client.system_one(state=text, questions=questions), texts))
    answers = {
        "systemone": [response.choices[name].choice for response in responses],
        "predict": [result.value[name] for result in Extractor(schema, model=Model(options.model)).predict_many(texts)],
    }
    if options.answers:
        options.answers.write_text(json.dumps({"labels": labels, **answers}), encoding="utf-8")

    def share_alike(first: list[str], second: list[str]) -> float:
        return round(sum(a == b for a, b in zip(first, second, strict=True)) / len(rows), 4)

    accuracy = {way: share_alike(own, labels) for way, own in answers.items()}
    agreement = share_alike(*answers.values())
    print(json.dumps({"model": options.model, "rows": len(rows), "accuracy": accuracy, "agreement": agreement}))
    raise SystemExit(round(accuracy["predict"] - accuracy["systemone"], 4) > MOST_BEHIND)


if __name__ == "__main__":
    main()
