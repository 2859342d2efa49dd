"""Accuracy without labels and fitted, beside baselines, for each task in a data folder.

    python benchmarks/accuracy.py DATA --out RESULTS [--tasks a,b] [--stages unfitted,fitted]

A task is a folder with schema.json, train.jsonl and dev.jsonl, whose rows are {"text": ..., "labels": {...}}.
Each stage keeps its answers under RESULTS, and reads no row twice; delete its files to repeat it.
The tables are made from whatever is there, so `--stages none` only prints them. contracts.py scores contractnli.
"""

import argparse
import json
import sys
import time
from collections import Counter
from concurrent.futures import ThreadPoolExecutor
from functools import cache, partial
from pathlib import Path

import numpy as np
from accuracy_tables import plot, print_tables
from raw_scores import remembering

from fieldwise import Extractor, GenerationError, InputError, Model, Result
from fieldwise.core.runtime import DEFAULT_EMBEDDER, DEFAULT_MODEL
from fieldwise.read.retrieval import option_texts
from fieldwise.runtimes.loading import open_embedder
from fieldwise.schema.fields import ChoiceField
from fieldwise.schema.plan import compile_plan

STAGES = (
    "majority",
    "tfidf",
    "embedder",
    "unfitted",
    "fast",
    "careful",
    "timed",
    "fitted",
    "bounded",
    "json",
    "zero_shot",
)
BOUNDED_TASKS = ("snips_intent", "banking77")
ZERO_SHOT_MODEL = "MoritzLaurer/deberta-v3-base-zeroshot-v2.0"
MAX_ERROR = 0.05
_TIMED_ROWS = 64
_ROW_BY_ROW = ("unfitted", "fast", "careful", "json", "zero_shot")  # these go on where they stopped


class Task:
    def __init__(self, folder, arguments, open_model):
        self.name, self.arguments, self.open_model = folder.name, arguments, open_model
        self.schema = json.loads((folder / "schema.json").read_text("utf-8"))
        self.plan = compile_plan(self.schema)
        self.train = read_lines(folder / "train.jsonl")[: arguments.train_rows]
        self.dev = read_lines(folder / "dev.jsonl")
        self.first = self.dev[: arguments.first_rows]
        self.out = arguments.out / self.name
        self.out.mkdir(parents=True, exist_ok=True)

    def extractor(self, effort="auto"):
        return Extractor(self.schema, model=self.open_model(), effort=effort)


def read_lines(path):
    return [json.loads(line) for line in path.read_text("utf-8").split("\n") if line.strip()]


def texts_of(rows):
    return [row["text"] for row in rows]


def answers(extractor, rows):
    for outcome in extractor.predict_many(texts_of(rows), errors="return"):
        if isinstance(outcome, Result):
            probabilities = {pointer[1:]: field.probability for pointer, field in outcome.fields.items()}
            reasons = [[reason.code, reason.field] for reason in outcome.review_reasons]
            found = {"value": outcome.value, "confidence": outcome.confidence, "accepted": not reasons}
            yield found | {"probabilities": probabilities, "reasons": reasons}
        else:
            yield {"value": None, "confidence": 0.0, "accepted": False, "error": str(outcome)}


def resumed(path, rows, answer):
    """`answer(rows)` for those that `path` lacks, each kept as it finishes."""
    with path.open("a", encoding="utf-8") as file:
        if missing := rows[len(read_lines(path)) :]:
            for row in answer(missing):
                print(json.dumps(row), file=file, flush=True)
    return {"rows": read_lines(path)}


def clocked(answers):
    """Adds the seconds since the answer before. Answers may come in batches, so only the mean says anything."""
    last = time.perf_counter()
    for answer in answers:
        last, before = time.perf_counter(), last
        yield answer | {"seconds": last - before}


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


def unfitted(task, effort="auto"):
    def answer(rows):
        with remembering(task.extractor(effort), task.out / "scores") as extractor:
            yield from answers(extractor, rows)

    rows = task.dev[: task.arguments.dev_rows] if effort == "auto" else task.first
    return resumed(task.out / f"{effort}.jsonl", rows, answer)


def timed(task):
    """Seconds a row for each effort, warm and with nothing remembered."""
    found, rows = {}, task.dev[: task.arguments.timed_rows]
    for effort in ("fast", "auto", "careful"):
        extractor = task.extractor(effort)
        extractor.predict(task.train[0]["text"])
        started = time.perf_counter()
        list(answers(extractor, rows))
        found[effort] = (time.perf_counter() - started) / len(rows)
    return {"rows": [], "seconds_a_row": found}


def zero_shot(task):
    """An entailment model, as transformers' pipeline uses it. It has no way to give a string or a null."""
    fields = task.plan.fields[1:]
    choices = [f for f in fields if isinstance(f, ChoiceField) and f.options[-1] is not None]

    def answer(rows):
        from transformers import pipeline

        classify = pipeline(
            "zero-shot-classification", model=ZERO_SHOT_MODEL, batch_size=16, dtype=task.arguments.peer_dtype
        )
        return clocked(map(partial(read, classify), texts_of(rows)))

    def read(classify, text):
        value = dict.fromkeys(task.schema["properties"])
        if booleans := {f.description: f.path[0] for f in choices if isinstance(f.options[0], bool)}:
            found = classify(text, list(booleans), hypothesis_template="{}", multi_label=True)
            value |= {booleans[own]: p > 0.5 for own, p in zip(found["labels"], found["scores"], strict=True)}
        for field in (f for f in choices if not isinstance(f.options[0], bool)):
            names = option_texts(field)
            value[field.path[0]] = field.options[names.index(classify(text, names)["labels"][0])]
        return {"value": value}

    return resumed(task.out / "zero_shot.jsonl", task.first, answer) if choices else None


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
    if max_error is None and not extractor._pipeline.task.needs_prompt:
        extractor.predict("ok")
        started = time.perf_counter()
        count = len(list(answers(extractor, task.dev[:_TIMED_ROWS])))
        found["seconds_a_row"] = (time.perf_counter() - started) / count
    with remembering(extractor, task.out / "scores"):
        return found | {"rows": list(answers(extractor, task.dev))}


def bounded(task):
    return fitted(task, MAX_ERROR) if task.name in BOUNDED_TASKS else None


def token_by_token(task):
    """The same model, shown the schema, writes the object under its grammar. Rows are kept as they finish."""
    model, path = task.open_model(), task.out / "json.jsonl"
    schema = task.schema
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

    def answer(rows):
        write(task.train[0]["text"])  # computes the prompt
        with ThreadPoolExecutor(32) as pool:
            yield from clocked(pool.map(write, texts_of(rows)))

    return resumed(path, task.first, answer)


def write_json(path, content):
    path.with_suffix(".part").write_text(json.dumps(content), "utf-8")
    path.with_suffix(".part").replace(path)


def run_stage(task, stage):
    if (path := task.out / f"{stage}.json").exists() and stage not in _ROW_BY_ROW:
        return
    started = time.perf_counter()
    run = {f.__name__: f for f in (majority, tfidf, embedder, fitted, unfitted, timed, bounded, zero_shot)}
    run |= {"json": token_by_token} | {effort: partial(unfitted, effort=effort) for effort in ("fast", "careful")}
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
    parser.add_argument("--no-adapter", action="store_true", help="read as other models and servers are read")
    parser.add_argument("--train-rows", type=int)
    parser.add_argument("--dev-rows", type=int, help="rows for the default effort (default: all)")
    parser.add_argument("--first-rows", type=int, default=100, help="rows for the other efforts and the peers")
    parser.add_argument("--timed-rows", type=int, default=8)
    parser.add_argument("--threads", type=int)
    parser.add_argument("--peer-dtype", default="float32", help="for the zero-shot peer; bfloat16 is faster with AMX")
    parser.add_argument("--plot", type=Path, help="draw score against time there, for the tasks that were timed")
    arguments = parser.parse_args()
    folders = {path.parent.name: path.parent for path in sorted(arguments.data.glob("*/schema.json"))}
    names = arguments.tasks.split(",") if arguments.tasks else [name for name in folders if name != "contractnli"]
    stages = [] if arguments.stages == "none" else arguments.stages.split(",")
    if not folders or not set(names) <= folders.keys() or not set(stages) <= set(STAGES):
        parser.error(f"the tasks there are {list(folders)}, and the stages are {list(STAGES)}")
    settings = {name: getattr(arguments, name) for name in ("model", "runtime", "no_adapter", "train_rows")}
    arguments.out.mkdir(parents=True, exist_ok=True)
    if (kept := arguments.out / "settings.json").exists() and json.loads(kept.read_text("utf-8")) != settings:
        parser.error(f"{arguments.out} holds results for {kept.read_text('utf-8')}; choose another folder")
    write_json(kept, settings)

    @cache
    def open_model():
        model = Model(arguments.model, runtime=arguments.runtime, threads=arguments.threads)
        if arguments.no_adapter:
            model._engine.adapter = None
        return model

    for name in names:
        task = Task(folders[name], arguments, open_model)
        for stage in stages:
            run_stage(task, stage)
    tasks = [Task(folders[name], arguments, open_model) for name in folders if (arguments.out / name).exists()]
    print_tables(tasks)
    if arguments.plot:
        plot(tasks, arguments.plot)


if __name__ == "__main__":
    main()
