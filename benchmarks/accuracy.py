"""Accuracy without labels and fitted, beside baselines, for each task in a data folder.

    python benchmarks/accuracy.py DATA --out RESULTS [--tasks a,b] [--stages unfitted,fitted]

A task is a folder with schema.json, train.jsonl and dev.jsonl, whose rows are {"text": ..., "labels": {...}}.
Each stage keeps its answers for every row under RESULTS and is not run again; delete its file to repeat it.
The tables are made from whatever is there, so `--stages none` only prints them.
"""

import argparse
import json
import sys
import time
from collections import Counter
from concurrent.futures import ThreadPoolExecutor
from dataclasses import replace
from functools import cache, cached_property
from pathlib import Path

import numpy as np
from accuracy_tables import print_tables

from fieldwise import Extractor, GenerationError, InputError, Model, Result
from fieldwise.core.runtime import DEFAULT_EMBEDDER, DEFAULT_MODEL
from fieldwise.engine.trie import Scores
from fieldwise.runtimes.loading import open_embedder
from fieldwise.schema.fields import ChoiceField, OpenField
from fieldwise.schema.plan import compile_plan
from fieldwise.scoring.reading import Reading
from fieldwise.scoring.shortlist import option_texts

STAGES = ("majority", "tfidf", "embedder", "fitted", "unfitted", "bounded", "json")
BOUNDED_TASKS = ("snips_intent", "banking77")
SPAN_TASKS = ("snips_restaurant",)  # their strings are marked x-span
MAX_ERROR = 0.05
_TIMED_ROWS = 64


class Task:
    def __init__(self, folder, arguments, open_model):
        self.name, self.arguments, self.open_model = folder.name, arguments, open_model
        self.schema = json.loads((folder / "schema.json").read_text("utf-8"))
        for field in self.schema["properties"].values():
            if self.name in SPAN_TASKS and "string" in field["type"] and "enum" not in field:
                field["x-span"] = True
        self.plan = compile_plan(self.schema)
        self.train = read_lines(folder / "train.jsonl")[: arguments.train_rows]
        self.dev = read_lines(folder / "dev.jsonl")[: arguments.dev_rows]
        self.out = arguments.out / self.name
        self.out.mkdir(parents=True, exist_ok=True)

    @cached_property
    def memory(self):
        return BranchMemory(self.out / "branches.jsonl")

    def extractor(self):
        return Extractor(self.schema, model=self.open_model())


def read_lines(path):
    return [json.loads(line) for line in path.read_text("utf-8").split("\n") if line.strip()]


def texts_of(rows):
    return [row["text"] for row in rows]


class BranchMemory:
    """The unfitted scores of the dev rows. A branch's scores do not depend on what is fitted, so they serve again.

    Open fields are read anew, since a second look at one depends on the other answers.
    """

    def __init__(self, path):
        self._path = path
        self.rows = {row["text"]: row["scores"] for row in read_lines(path)} if path.exists() else {}

    def attach(self, extractor):
        tree = extractor._pipeline.tree()
        score, plan = tree.score, tree.spec.plan
        closed = [question for question in plan.questions if not isinstance(question.field, OpenField)]

        def recalled(request):
            if request.revise is None or request.text not in self.rows or len(plan.levels) > 1:
                return request
            given = dict(request.given)
            for question in (q for q in closed if q.key not in given):
                logprobs, exact, mass = self.rows[request.text][question.key]
                given[question.key] = request.revise(question, Scores(np.array(logprobs), np.array(exact), mass))
            return replace(request, given=given)

        def remembering(requests):
            for request, reading in zip(requests, score(list(map(recalled, requests))), strict=True):
                if request.revise is None and isinstance(reading, Reading):
                    self._keep(request.text, {question.key: reading.scores[question.key] for question in closed})
                yield reading

        tree.score = remembering
        return extractor

    def _keep(self, text, scores):
        self.rows[text] = {key: [s.logprobs.tolist(), s.exact.tolist(), s.allowed_mass] for key, s in scores.items()}
        with self._path.open("a", encoding="utf-8") as file:
            file.write(json.dumps({"text": text, "scores": self.rows[text]}) + "\n")


def answers(extractor, rows):
    return [
        {"value": outcome.value, "confidence": outcome.confidence, "accepted": not outcome.needs_review}
        if isinstance(outcome, Result)
        else {"value": None, "confidence": 0.0, "accepted": False, "error": str(outcome)}
        for outcome in extractor.predict_many(texts_of(rows), errors="return")
    ]


def majority(task):
    counts = {name: Counter(json.dumps(r["labels"][name]) for r in task.train) for name in task.schema["properties"]}
    value = {name: json.loads(own.most_common(1)[0][0]) for name, own in counts.items()}
    return {"rows": [{"value": value} for _ in task.dev]}


def tfidf(task):
    """Ridge on character and word TF-IDF, with its penalty chosen by leave-one-out. Each value is a class."""
    from sklearn.feature_extraction.text import TfidfVectorizer
    from sklearn.linear_model import RidgeCV
    from sklearn.pipeline import make_union

    vectorizer = make_union(
        TfidfVectorizer(analyzer="char_wb", ngram_range=(2, 5), sublinear_tf=True),
        TfidfVectorizer(ngram_range=(1, 2), sublinear_tf=True),
    )
    labels = {name: np.array([json.dumps(r["labels"][name]) for r in task.train]) for name in task.schema["properties"]}
    hot = np.hstack([own[:, None] == np.unique(own) for own in labels.values()], dtype=float)
    ridge = RidgeCV(alphas=(0.1, 0.3, 1, 3, 10)).fit(vectorizer.fit_transform(texts_of(task.train)), hot)
    scores, values = ridge.predict(vectorizer.transform(texts_of(task.dev))), [{} for _ in task.dev]
    for name, own in labels.items():
        classes = np.unique(own)
        for value, pick in zip(values, scores[:, : len(classes)].argmax(axis=1), strict=True):
            value[name] = json.loads(classes[pick])
        scores = scores[:, len(classes) :]
    return {"rows": [{"value": value} for value in values]}


def embedder(task):
    """The option whose name is nearest to the text. A boolean's options are its description after yes and no."""
    embed = open_embedder(DEFAULT_EMBEDDER).embed
    vectors, values = embed(texts_of(task.dev)), [{} for _ in task.dev]
    for field in (field for field in task.plan.fields if isinstance(field, ChoiceField)):
        names = option_texts(field)
        if isinstance(field.options[0], bool):
            names = [f"{word}: {field.description}" for word in ("yes", "no")]
        names += ["not stated"] * (len(field.options) - len(names))
        for value, pick in zip(values, (vectors @ embed(names).T).argmax(axis=1), strict=True):
            value[field.path[0]] = field.options[pick]
    return {"rows": [{"value": value} for value in values]}


def unfitted(task):
    extractor, was_fresh = task.extractor(), not task.memory.rows
    extractor.predict("ok")
    started = time.perf_counter()
    rows = answers(task.memory.attach(extractor), task.dev)
    return {"rows": rows, "seconds_a_row": (time.perf_counter() - started) / len(rows) if was_fresh else None}


def fit(task, max_error=None):
    """Fits and saves, unless that was done before. The time includes computing the prompt, where fit needs it."""
    path, notes = task.out / f"{max_error or 'plain'}.task", task.out / f"{max_error or 'plain'}.fit.json"
    if not notes.exists():
        extractor, started = task.extractor(), time.perf_counter()
        extractor.fit(texts_of(task.train), [row["labels"] for row in task.train], max_error=max_error)
        seconds = time.perf_counter() - started
        extractor.save(path)
        write_json(notes, {"fit_seconds": seconds, "report": extractor.fit_report.to_dict()})
    return Extractor.load(path, model=task.open_model()), json.loads(notes.read_text("utf-8"))


def fitted(task, max_error=None):
    extractor, found = fit(task, max_error)
    needs_prompt = extractor._pipeline.task.fitted.needs_prompt(extractor._pipeline.spec.plan)
    if max_error is None and (not needs_prompt or task.name == "nlupp_banking"):
        extractor.predict("ok")
        started = time.perf_counter()
        timed = answers(extractor, task.dev[:_TIMED_ROWS])
        found["seconds_a_row"] = (time.perf_counter() - started) / len(timed)
    if needs_prompt:
        run_stage(task, "unfitted")
        task.memory.attach(extractor)
    return found | {"rows": answers(extractor, task.dev)}


def bounded(task):
    return fitted(task, MAX_ERROR) if task.name in BOUNDED_TASKS else None


def token_by_token(task):
    """The same model, shown the schema, writes the object under its grammar. Rows are kept as they finish."""
    model, path = task.open_model(), task.out / "json.jsonl"
    schema = json.loads(json.dumps(task.schema).replace(', "x-span": true', ""))
    system = "Extract the fields from the user's text and reply with one JSON object that follows this JSON Schema:\n"
    shown = json.dumps(schema, ensure_ascii=False)
    if len(model._engine.runtime.tokenizer.encode([shown])) > model._engine.info.context_length - 1024:
        # Options that do not fit the context are left to the grammar.
        shown = json.dumps(json.loads(shown, object_hook=lambda own: {k: v for k, v in own.items() if k != "enum"}))

    def write(text):
        messages = [{"role": "system", "content": system + shown}, {"role": "user", "content": text}]
        try:
            return {"value": json.loads(model.generate(messages, schema=schema).text)}
        except (GenerationError, InputError) as error:
            return {"value": None, "error": str(error)}

    done = len(read_lines(path)) if path.exists() else 0
    with ThreadPoolExecutor(32) as pool, path.open("a", encoding="utf-8") as file:
        for row in pool.map(write, texts_of(task.dev[done : task.arguments.json_rows])):
            print(json.dumps(row), file=file, flush=True)
    return {"rows": read_lines(path)}


def write_json(path, content):
    path.with_suffix(".part").write_text(json.dumps(content), "utf-8")
    path.with_suffix(".part").replace(path)


def run_stage(task, stage):
    if (path := task.out / f"{stage}.json").exists():
        return
    started = time.perf_counter()
    run = {f.__name__: f for f in (majority, tfidf, embedder, fitted, unfitted, bounded)} | {"json": token_by_token}
    if found := run[stage](task):
        write_json(path, found)
        print(f"{task.name} {stage}: {time.perf_counter() - started:.0f} s", file=sys.stderr, flush=True)


def main():
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter)
    parser.add_argument("data", type=Path, help="the folder of tasks")
    parser.add_argument("--out", type=Path, required=True, help="where each row's answers are kept")
    parser.add_argument("--tasks", help="names, separated by commas (default: all)")
    parser.add_argument("--stages", default=",".join(STAGES), help="default: %(default)s")
    parser.add_argument("--model", default=DEFAULT_MODEL)
    parser.add_argument("--runtime", default="auto")
    parser.add_argument("--train-rows", type=int)
    parser.add_argument("--dev-rows", type=int)
    parser.add_argument("--json-rows", type=int, default=100, help="rows for the token-by-token baseline")
    arguments = parser.parse_args()
    folders = {path.parent.name: path.parent for path in sorted(arguments.data.glob("*/schema.json"))}
    names = arguments.tasks.split(",") if arguments.tasks else list(folders)
    stages = [] if arguments.stages == "none" else arguments.stages.split(",")
    if not folders or not set(names) <= folders.keys() or not set(stages) <= set(STAGES):
        parser.error(f"the tasks there are {list(folders)}, and the stages are {list(STAGES)}")
    settings = {name: getattr(arguments, name) for name in ("model", "runtime", "train_rows", "dev_rows")}
    arguments.out.mkdir(parents=True, exist_ok=True)
    if (kept := arguments.out / "settings.json").exists() and json.loads(kept.read_text("utf-8")) != settings:
        parser.error(f"{arguments.out} holds results for {kept.read_text('utf-8')}; choose another folder")
    write_json(kept, settings)

    open_model = cache(lambda: Model(arguments.model, runtime=arguments.runtime))
    for name in names:
        task = Task(folders[name], arguments, open_model)
        for stage in stages:
            run_stage(task, stage)
    print_tables([Task(folders[name], arguments, open_model) for name in folders if (arguments.out / name).exists()])


if __name__ == "__main__":
    main()
