"""From few labels or none to a fast task: teaching, suggested rows, the error bound and drift.

    python benchmarks/teaching.py DATA --out RESULTS [--stages labelled,bounded]

DATA is as for accuracy.py. Each figure is kept under RESULTS and is not measured again; delete its file to repeat it.
Checking is simulated from the training labels. `--split` scores the last 300 training rows in place of dev.jsonl, for
trying things out. A full run has the model read for hours, though `fit` keeps what the teacher has answered.

  --heads-alone   The model reads nothing but what it teaches: no hidden states, and no branch where a head is weak.
"""

import argparse
import json
import sys
import time
from functools import cache
from pathlib import Path
from unittest import mock

import numpy as np
from accuracy import read_lines, texts_of, write_json

from fieldwise import Extractor, Model
from fieldwise.core.runtime import DEFAULT_EMBEDDER, DEFAULT_MODEL
from fieldwise.fit import distilling, fitting
from fieldwise.fit.steps import fit
from fieldwise.labels.labelled import gather
from fieldwise.predict.pipeline import Pipeline
from fieldwise.read.raw_scores import Memory
from fieldwise.schema.plan import compile_plan

SEEDS, MAX_ERROR = 5, 0.05
ROUNDS = (40, 30, 30)  # rows checked between one fit and the next
CURVE = (0, 20, 50, 100, 200, 400, 1000)
MEMORY = Memory()  # so that each text is embedded once


class Task:
    def __init__(self, name, arguments, open_model):
        folder, self.name, self.arguments, self.open_model = arguments.data / name, name, arguments, open_model
        self.schema = json.loads((folder / "schema.json").read_text("utf-8"))
        self.plan, self.train = compile_plan(self.schema), read_lines(folder / "train.jsonl")
        if arguments.split:
            self.train, self.dev = self.train[:-300] or self.train, self.train[-300:]
        else:
            self.dev = read_lines(folder / "dev.jsonl")

    def teacher(self):
        return Extractor(self.schema, model=self.open_model(), effort=self.arguments.teacher_effort)

    def fitted(self, checked, unlabelled=(), max_error=None, embedder="auto"):
        extractor, texts = (
            Extractor(self.schema, model=self.open_model(), embedder=embedder),
            texts_of([*checked, *unlabelled]),
        )
        pipeline = extractor._pipeline.for_texts(texts)
        if self.arguments.heads_alone:
            pipeline = Pipeline(pipeline.task, pipeline.model, memory=MEMORY)
        labels = [row["labels"] for row in checked] + [{}] * len(unlabelled)
        rows = gather(pipeline.task.plan, texts, labels)
        extractor._use(
            fit(pipeline, rows, pipeline.task.gate, max_error, self.teacher()._pipeline if unlabelled else None)
        )
        return extractor

    def score(self, values, rows=None):
        """Accuracy for one field, and else micro-F1 of what is true or stated."""
        pairs = [
            (own[k], v) for own, row in zip(values, rows or self.dev, strict=True) for k, v in row["labels"].items()
        ]
        if len(self.schema["properties"]) == 1:
            return np.mean([found == wanted for found, wanted in pairs])
        hits = sum(found == wanted for found, wanted in pairs if wanted not in (None, False))
        return 2 * hits / sum(own not in (None, False) for pair in pairs for own in pair)

    def measured(self, extractor):
        results = list(extractor.predict_many(texts_of(self.dev)))
        fitted, values = extractor._pipeline.task.fitted, [result.value for result in results]
        accepted = [
            own.value == row["labels"] for own, row in zip(results, self.dev, strict=True) if not own.needs_review
        ]
        return {
            "score": self.score(values),
            "accepted": len(accepted) / len(results),
            "wrong among accepted": accepted.count(False),
            "fields that the model reads": sum(
                "branch" in fitted.method(self.plan, f.pointer) for f in self.plan.fields[1:]
            ),
            "values": values,
        }


def seconds_a_row(extractor, texts):
    extractor.predict("ok")
    started = time.perf_counter()
    list(extractor.predict_many(texts))
    return (time.perf_counter() - started) / len(texts)


def labelled(task):
    extractor = task.fitted(task.train)
    found = task.measured(extractor)
    return found if found["fields that the model reads"] else found | {"seconds a row": timed(task, extractor)}


def timed(task, extractor):
    extractor.save(path := task.arguments.out / f"{task.name}.task")
    return seconds_a_row(Extractor.load(path, model=task.open_model()), texts_of(task.dev))


def german(task, embedder):
    values = task.measured(task.fitted(task.train, embedder=embedder))["values"]
    intents = [own.pop("intent") == row["labels"]["intent"] for own, row in zip(values, task.dev, strict=True)]
    strings = [{"labels": {name: row["labels"][name] for name in values[0]}} for row in task.dev]
    return {"intent": np.mean(intents), "strings": task.score(values, strings)}


def bounded(task):
    return task.measured(task.fitted(task.train, max_error=MAX_ERROR))


def taught(task):
    found = task.measured(student := task.fitted([], task.train))
    found["teacher"] = task.score([result.value for result in task.teacher().predict_many(texts_of(task.dev))])
    found["times as fast"] = seconds_a_row(task.teacher(), texts_of(task.train[:8])) / timed(task, student)
    return found


def checked(task, seed, rounds, suggested):
    """A seed leaves out a tenth of the rows, since `suggest` is not random."""
    order = np.random.default_rng(seed).permutation(len(task.train))
    pool = [task.train[row] for row in order[: len(order) * 9 // 10]]
    extractor, done = Extractor(task.schema, model=task.open_model()), []
    for count in rounds if suggested else [sum(rounds)]:
        picks = extractor.suggest(texts_of(pool), count) if suggested else range(count)
        done, pool = done + [pool[row] for row in picks], [own for row, own in enumerate(pool) if row not in picks]
        extractor = task.fitted(done, pool)
    return task.measured(extractor) | {"taught": len(pool)}


def curve(task, count):
    return task.measured(task.fitted(task.train[:count], task.train[count:]))


def foreign(task):
    extractor, found = task.fitted(task.train), {}
    for name in (task.name, "snips_intent", "xsid_de"):
        texts = texts_of(Task(name, task.arguments, task.open_model).dev)
        found[f"{name} flagged"] = extractor.drift(texts).to_dict()["unfamiliar"]
    return found


def new_intents(task, seed):
    """Ten intents are kept out of the fit. Their texts come from all the rows, none of which was fitted on."""
    generator, field = np.random.default_rng(seed), task.plan.fields[1]
    left_out = {field.options[index] for index in generator.permutation(len(field.options))[:10]}
    fitted, others = (
        [r for r in rows if r["labels"][field.path[0]] not in left_out] for rows in (task.train, task.dev)
    )
    new = [row for row in [*task.dev, *task.train] if row["labels"][field.path[0]] in left_out]
    extractor, others = task.fitted(fitted), texts_of(others)
    mixed = others[:240] + texts_of(new[: len(others[:240]) // 4])
    return {
        "noticed": extractor.drift(mixed).to_dict()["drifted"],
        "false alarm": extractor.drift(others).to_dict()["drifted"],
    }


def runs():
    """Each figure's stage, task, name and seed or size, and what measures it."""
    for name in ("banking77", "nlupp_banking", "snips_restaurant"):
        yield "labelled", name, "all labels", 0, labelled
    for title, embedder in (("default embedder", "auto"), ("English embedder", DEFAULT_EMBEDDER)):
        yield "languages", "xsid_de", title, 0, lambda task, embedder=embedder: german(task, embedder)
    yield "bounded", "banking77", f"max_error {MAX_ERROR}", 0, bounded
    yield "drift", "banking77", "other tasks", 0, foreign
    for seed in range(SEEDS):
        yield "drift", "banking77", "new intents", seed, lambda task, seed=seed: new_intents(task, seed)
    for name in ("snips_intent", "banking77", "nlupp_banking"):
        yield "taught", name, "no labels", 0, taught
    for name, seed, how in (
        (n, s, h) for n in ("banking77", "nlupp_banking") for s in range(SEEDS) for h in (True, False)
    ):
        title = f"100 {'suggested' if how else 'random'} rows"
        yield "checked", name, title, seed, lambda task, seed=seed, how=how: checked(task, seed, ROUNDS, how)
    for count in CURVE:
        yield "curve", "banking77", f"{count} labels", 0, lambda task, count=count: curve(task, count)


def plot(results, path):
    import matplotlib.pyplot as plt

    figure, axes = plt.subplots(figsize=(6, 3.4), layout="constrained")
    for name in dict.fromkeys(name for stage, name, _ in results if stage == "curve"):
        axes.plot(CURVE, [results["curve", name, f"{count} labels"][0]["score"] for count in CURVE], "o-", label=name)
    axes.set_xscale("symlog", linthresh=20, linscale=0.4)
    axes.set_xticks(CURVE, [f"{count:,}" for count in CURVE])
    axes.set(xlabel="labelled rows of 1,000; the teacher answers the others", ylabel="accuracy", xlim=(-3, 1200))
    axes.grid(alpha=0.3)
    axes.legend()
    figure.savefig(path, dpi=110)


def main():
    stages = list(dict.fromkeys(run[0] for run in runs()))
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter)
    parser.add_argument("data", type=Path, help="the folder of tasks")
    parser.add_argument("--out", type=Path, required=True, help="where each figure and its answers are kept")
    parser.add_argument("--stages", default=",".join(stages), help="default: %(default)s; none only prints")
    parser.add_argument("--tasks", help="names, separated by commas (default: all)")
    parser.add_argument("--model", default=DEFAULT_MODEL)
    parser.add_argument("--threads", type=int)
    parser.add_argument("--teacher-effort", default="careful")
    parser.add_argument("--heads-alone", action="store_true")
    parser.add_argument("--split", action="store_true")
    parser.add_argument("--plot", type=Path, help="draw the learning curve there")
    arguments = parser.parse_args()
    settings = {name: getattr(arguments, name) for name in ("model", "teacher_effort", "heads_alone", "split")}
    arguments.out.mkdir(parents=True, exist_ok=True)
    if (kept := arguments.out / "settings.json").exists() and json.loads(kept.read_text("utf-8")) != settings:
        parser.error(f"{arguments.out} holds results for {kept.read_text('utf-8')}; choose another folder")
    write_json(kept, settings)

    if arguments.heads_alone:
        mock.patch.object(fitting.Fitting, "_is_settled", lambda self, question: question in self._heads).start()
        mock.patch.object(fitting, "_SURE_COPIES", 0).start()
        mock.patch.multiple(distilling, WELL_TAUGHT=0, _FAIR_AGREEMENT=0).start()
    open_model = cache(lambda: Model(arguments.model, threads=arguments.threads))
    task_of, results = cache(lambda name: Task(name, arguments, open_model)), {}
    for stage, name, title, seed, measure in runs():
        path = arguments.out / f"{name}-{title.replace(' ', '-').replace('.', '')}-{seed}.json"
        is_wanted = stage in arguments.stages.split(",") and name in (arguments.tasks or name).split(",")
        if is_wanted and not path.exists():
            started = time.perf_counter()
            write_json(path, measure(task_of(name)))
            print(f"{path.stem}: {time.perf_counter() - started:.0f} s", file=sys.stderr, flush=True)
        if path.exists():
            results.setdefault((stage, name, title), []).append(json.loads(path.read_text("utf-8")))
    for (_, name, title), found in results.items():
        means = (f"{key} {np.mean([own[key] for own in found]):.4g}" for key in found[0] if key != "values")
        print(f"{name}, {title}{f' (mean of {len(found)})' * (len(found) > 1)}: {', '.join(means)}")
    if arguments.plot:
        plot(results, arguments.plot)


if __name__ == "__main__":
    main()
