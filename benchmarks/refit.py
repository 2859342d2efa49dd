"""A task's second month: a warm start with new options, a refit after more labels, and a run on a file with new topics.

    python benchmarks/refit.py DATA/banking77 warm refit drift

The folder has schema.json, with one enum, and train.jsonl and dev.jsonl. Times are the processor's.
With --work, the first task and the finished parts are kept there, and the same command goes on from them.
"""

import argparse
import copy
import json
import random
import tempfile
import time
from dataclasses import replace
from pathlib import Path
from unittest.mock import patch

from typer.testing import CliRunner

from fieldwise import Extractor, Model
from fieldwise.cli.main import app
from fieldwise.core.runtime import DEFAULT_MODEL
from fieldwise.store.task_file import read_task, write_task

NEW_OPTIONS, ROWS_EACH = 10, 10


class Data:
    def __init__(self, folder, seed, rows):
        self.schema = json.loads((folder / "schema.json").read_text("utf-8"))
        ((self.name, field),) = self.schema["properties"].items()
        self.train, self.dev = (self._rows(folder / f"{part}.jsonl") for part in ("train", "dev"))
        ample = [option for option in field["enum"] if sum(label == option for _, label in self.train) >= ROWS_EACH]
        self.new = sorted(random.Random(seed).sample(ample, NEW_OPTIONS))
        self.first_schema = copy.deepcopy(self.schema)
        self.first_schema["properties"][self.name]["enum"] = [o for o in field["enum"] if o not in self.new]
        self.first = [row for row in self.train if row[1] not in self.new][:rows]
        self.added = [row for option in self.new for row in [r for r in self.train if r[1] == option][:ROWS_EACH]]

    def _rows(self, path):
        rows = map(json.loads, path.read_text("utf-8").splitlines())
        return [(row["text"], row["labels"][self.name]) for row in rows]


def timed_fit(extractor, rows, **options):
    """Also the seconds that it took, and the tokens that went through the model."""
    runtime = extractor._pipeline.engine().runtime
    with (
        patch.object(runtime, "extend", wraps=runtime.extend) as extend,
        patch.object(runtime, "features", wraps=runtime.features) as features,
    ):
        started = time.process_time()
        extractor.fit(*zip(*rows, strict=True), **options)
        seconds = time.process_time() - started
    cost = {
        "seconds": round(seconds, 1),
        "tokens": sum(len(each.tokens) for call in extend.call_args_list for tree in call.args[0] for each in tree),
        "tokens_for_hidden_states": sum(len(text) for call in features.call_args_list for text in call.args[0]),
        "method": next(iter(extractor.fit_report.fields.values()))["method"],
    }
    return extractor, cost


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
            "share_of_first_time": round(cost["seconds"] / seconds, 2),
            **cost,
        }
        for name, (extractor, cost) in fits.items()
    }


def refit(data, model):
    extractor, _ = timed_fit(Extractor(data.schema, model=model), data.train[:250])
    _, again = timed_fit(extractor, data.train[:300])
    _, fresh = timed_fit(Extractor(data.schema, model=model), data.train[:300])
    return {"share_of_fresh_time": round(again["seconds"] / fresh["seconds"], 2), "again": again, "fresh": fresh}


def fit_first(data, model, path):
    extractor, cost = timed_fit(Extractor(data.first_schema, model=model), data.first)
    extractor.save(path)
    return cost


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
        "other_rows_unfamiliar": [share(records[30:], is_unfamiliar) for _, records in runs],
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
    parser.add_argument("--rows", type=int, help="the most that the first task is fitted on")
    parser.add_argument("--work", type=Path, help="a folder for one model and seed")
    arguments = parser.parse_args()
    data = Data(arguments.folder, arguments.seed, arguments.rows)
    model = Model(arguments.model, threads=arguments.threads)
    with tempfile.TemporaryDirectory() as temporary:
        (work := arguments.work or Path(temporary)).mkdir(parents=True, exist_ok=True)
        first = work / "first.task"

        def once(name, measure):
            if not (path := work / f"{name}.json").exists():
                path.write_text(json.dumps(measure()))
            print(name, path.read_text(), flush=True)
            return json.loads(path.read_text())

        if "refit" in arguments.parts:
            once("refit", lambda: refit(data, model))
        if {"warm", "drift"}.isdisjoint(arguments.parts):
            return
        cost = once("first", lambda: fit_first(data, model, first))
        if "warm" in arguments.parts:
            once("warm", lambda: warm(data, model, first, cost["seconds"]))
        if "drift" in arguments.parts:
            once("drift", lambda: drift(data, first))


if __name__ == "__main__":
    main()
