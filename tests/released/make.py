"""Writes the tasks and unfinished runs of a stored format, with their results. Run it once, on the release itself.

PYTHONPATH=tests python tests/released/make.py tests/released/format-N
"""

import csv
import json
import shutil
import subprocess
import sys
import tempfile
from pathlib import Path
from unittest.mock import patch

from support import SMALL_MODEL, released, tickets

from fieldwise import Extractor, Model
from fieldwise.core.examples import load_example
from fieldwise.labels.label_file import read_labels
from fieldwise.pages.label.form import Form
from fieldwise.pages.label.store import Store
from fieldwise.schema.plan import compile_plan

# Runs the command, and stops it as Ctrl-C would when its first rows have been saved.
STOPPED = """
from fieldwise.store.journal import Journal
from fieldwise.cli.main import main
record = Journal.record
def stop(journal, outcomes):
    record(journal, outcomes)
    if journal.count():
        raise KeyboardInterrupt
Journal.record = stop
main()
"""


def store(extractor, texts, path):
    extractor.save(path.with_suffix(".task"))
    results = {text: extractor.predict(text).to_dict() for text in texts}
    for result in results.values():
        del result["usage"]["seconds"]
    lines = (f"{json.dumps(text)}: {json.dumps(result)}" for text, result in results.items())
    path.with_suffix(".json").write_text("{\n" + ",\n".join(lines) + "\n}\n")


def store_labels(folder):
    """As the labelling page writes them: checked rows, an audit row and a skipped one."""
    plan = compile_plan(released.SHAPES)
    form, labels = Form(plan), Store(folder / "labels.csv", plan)
    extractor = Extractor(released.SHAPES, model=released.model(), embedder=None)
    for row, text in enumerate([*released.TEXTS[:4], "=1+1; a line\nand another"]):
        controls = form.controls(extractor.predict(text), None)
        cells = None if row == 2 else form.checked([control["value"] for control in controls])
        labels.add(text, cells, audit=row % 2 == 1)
    read = read_labels(folder / "labels.csv", plan)
    (folder / "labels.json").write_text(json.dumps([read.texts, read.labels, read.representative]) + "\n")


def store_run(folder, name, schema, *options, source="texts.csv"):
    """The unfinished run, and what it gives when it is finished."""
    with tempfile.TemporaryDirectory() as scratch:
        arguments = ["run", schema, source, "-o", f"{scratch}/out.jsonl", *options]
        subprocess.run([sys.executable, "-c", STOPPED, *arguments], cwd=folder, check=False)
        shutil.copy(f"{scratch}/out.jsonl.unfinished", folder / f"{name}.unfinished")
        subprocess.run([sys.executable, "-m", "fieldwise", *arguments], cwd=folder, check=True)
        shutil.copy(f"{scratch}/out.jsonl", folder / f"{name}.jsonl")


def main(folder):
    folder.mkdir(exist_ok=True)
    with patch(tickets.OPEN_EMBEDDER, lambda name, **options: tickets.WordEmbedder()):
        for name, (schema, options, rows, fit_options) in (released.CASES | released.CASES_2).items():
            extractor = Extractor(schema, model=released.model(), **options)
            texts = released.TEXTS + (released.LONG_TEXTS if name in released.CASES_2 else [])
            store(extractor.fit(*rows, **fit_options) if rows else extractor, texts, folder / name)
        drift = Extractor.load(folder / "embedding-gated.task").drift(released.goods_rows()[0])
        (folder / "drift.json").write_text(json.dumps(drift.to_dict()) + "\n")
    example = load_example("tariff_routing")
    trained = Extractor(example.schema, model=Model(SMALL_MODEL, runtime="onnx", precision="float32"))
    store(trained, example.texts[:3], folder / "trained-weights")

    with (folder / "texts.csv").open("w", newline="") as file:
        csv.writer(file, lineterminator="\n").writerows([["text"], *([text] for text in tickets.rows(36)[0])])
    (folder / "schema.yaml").write_text(json.dumps(tickets.schema("queue", "urgent")))
    store_run(folder, "schema-run", "schema.yaml", "--model", SMALL_MODEL, "--precision", "float32")
    store_run(folder, "task-run", "words.task")
    (folder / "documents").mkdir(exist_ok=True)
    for row, text in enumerate(tickets.rows(34)[0]):
        (folder / "documents" / f"{row:02}.html").write_text(f"<p>{text}</p>")
    store_run(folder, "folder-run", "words.task", source="documents")
    store_labels(folder)


if __name__ == "__main__":
    main(Path(sys.argv[1]).resolve())
