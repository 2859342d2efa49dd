"""A task's second month: a warm start with new options, a refit after more labels, and a run on a file with new topics.

    python benchmarks/refit.py DATA/banking77 warm refit drift

The folder has schema.json, with one enum, and train.jsonl and dev.jsonl. Times are ratios within one run.
"""

import argparse
import copy
import json
import random
import tempfile
import time
from dataclasses import replace
from pathlib import Path

from typer.testing import CliRunner

from fieldwise import Extractor, Model
from fieldwise.cli.main import app
from fieldwise.core.runtime import DEFAULT_MODEL
from fieldwise.store.task_file import read_task, write_task

NEW_OPTIONS, ROWS_EACH = 10, 10


class Data:
    def __init__(self, folder, seed):
        self.schema = json.loads((folder / "schema.json").read_text("utf-8"))
        ((self.name, field),) = self.schema["properties"].items()
        self.train, self.dev = (self._rows(folder / f"{part}.jsonl") for part in ("train", "dev"))
        ample = [option for option in field["enum"] if sum(label == option for _, label in self.train) >= ROWS_EACH]
        self.new = sorted(random.Random(seed).sample(ample, NEW_OPTIONS))
        self.first_schema = copy.deepcopy(self.schema)
        self.first_schema["properties"][self.name]["enum"] = [o for o in field["enum"] if o not in self.new]
        self.first = [row for row in self.train if row[1] not in self.new]
        self.added = [row for option in self.new for row in [r for r in self.train if r[1] == option][:ROWS_EACH]]

    def _rows(self, path):
        rows = map(json.loads, path.read_text("utf-8").splitlines())
        return [(row["text"], row["labels"][self.name]) for row in rows]


def timed_fit(extractor, rows, **options):
    started = time.perf_counter()
    extractor.fit(*zip(*rows, strict=True), **options)
    return extractor, time.perf_counter() - started


def accuracy(extractor, rows):
    return round(extractor.evaluate(*zip(*rows, strict=True)).record["accuracy"], 3)


def warm(data, model, first, seconds):
    """`rows_not_kept` starts from a task as older releases wrote it."""
    task, bare = read_task(first), first.with_name("bare.task")
    write_task(bare, replace(task, fitted=replace(task.fitted, training_set=None)))
    fits = {
        "warm": timed_fit(Extractor(data.schema, model=model), data.added, warm_start=first),
        "rows_not_kept": timed_fit(Extractor(data.schema, model=model), data.added, warm_start=bare),
        "together": timed_fit(Extractor(data.schema, model=model), data.first + data.added),
    }
    new = [row for row in data.dev if row[1] in data.new]
    return {
        name: {
            "accuracy": accuracy(extractor, data.dev),
            "on_new_options": accuracy(extractor, new),
            "share_of_first_time": round(taken / seconds, 2),
            "method": extractor.fit_report.fields[f"/{data.name}"]["method"],
        }
        for name, (extractor, taken) in fits.items()
    }


def refit(data, model):
    extractor, _ = timed_fit(Extractor(data.schema, model=model), data.train[:250])
    _, again = timed_fit(extractor, data.train[:300])
    fresh, whole = timed_fit(Extractor(data.schema, model=model), data.train[:300])
    return {
        "share_of_fresh_time": round(again / whole, 2),
        "method": fresh.fit_report.fields[f"/{data.name}"]["method"],
    }


def drift(data, first):
    """Each file has 150 rows, of which 30 or none are of the new options."""
    old, new = ([text for text, label in data.dev if (label in data.new) == is_new] for is_new in (False, True))

    def run(seed, count):
        generator, source = random.Random(seed), first.with_name("month.jsonl")
        texts = generator.sample(new, count) + generator.sample(old, 150 - count)
        source.write_text("".join(json.dumps({"text": text}) + "\n" for text in texts), "utf-8")
        result = CliRunner().invoke(app, ["run", str(first), str(source), "-o", "-"], catch_exceptions=False)
        return result.exit_code == 3, [json.loads(line) for line in result.stdout.splitlines()]

    def share(records, test):
        return round(sum(map(test, records)) / len(records), 2)

    def is_unfamiliar(record):
        return any(reason["code"] == "unfamiliar_text" for reason in record["review_reasons"])

    runs = [run(seed, 30) for seed in range(5)]
    return {
        "noticed_of_5": sum(noticed for noticed, _ in runs),
        "new_rows_flagged": [share(records[:30], lambda record: record["needs_review"]) for _, records in runs],
        "new_rows_unfamiliar": [share(records[:30], is_unfamiliar) for _, records in runs],
        "other_rows_flagged": [share(records[30:], lambda record: record["needs_review"]) for _, records in runs],
        "false_alarms_of_20": sum(run(seed, 0)[0] for seed in range(20)),
    }


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("folder", type=Path)
    parser.add_argument("parts", nargs="+", choices=["warm", "refit", "drift"])
    parser.add_argument("--model", default=DEFAULT_MODEL)
    parser.add_argument("--threads", type=int)
    parser.add_argument("--seed", type=int, default=0, help="picks the new options")
    arguments = parser.parse_args()
    data, model = Data(arguments.folder, arguments.seed), Model(arguments.model, threads=arguments.threads)
    if "refit" in arguments.parts:
        print("refit", json.dumps(refit(data, model)), flush=True)
    if {"warm", "drift"}.isdisjoint(arguments.parts):
        return
    with tempfile.TemporaryDirectory() as folder:
        extractor, seconds = timed_fit(Extractor(data.first_schema, model=model), data.first)
        extractor.save(first := Path(folder, "first.task"))
        if "warm" in arguments.parts:
            print("warm", json.dumps(warm(data, model, first, seconds)), flush=True)
        if "drift" in arguments.parts:
            print("drift", json.dumps(drift(data, first)), flush=True)


if __name__ == "__main__":
    main()
