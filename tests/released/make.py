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

# Runs the command, and stops it as Ctrl-C would when its first rows have been saved.
STOPPED = """
from fieldwise.batch.journal import Journal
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


def store_run(folder, name, schema, *options):
    """The unfinished run, and what it gives when it is finished."""
    with tempfile.TemporaryDirectory() as scratch:
        arguments = ["run", schema, "texts.csv", "-o", f"{scratch}/out.jsonl", *options]
        subprocess.run([sys.executable, "-c", STOPPED, *arguments], cwd=folder, check=False)
        shutil.copy(f"{scratch}/out.jsonl.unfinished", folder / f"{name}.unfinished")
        subprocess.run([sys.executable, "-m", "fieldwise", *arguments], cwd=folder, check=True)
        shutil.copy(f"{scratch}/out.jsonl", folder / f"{name}.jsonl")


def main(folder):
    folder.mkdir(exist_ok=True)
    with patch(tickets.OPEN_EMBEDDER, lambda name, **options: tickets.WordEmbedder()):
        for name, (schema, options, rows, fit_options) in released.CASES.items():
            extractor = Extractor(schema, model=released.model(), **options)
            store(extractor.fit(*rows, **fit_options) if rows else extractor, released.TEXTS, folder / name)
    example = load_example("tariff_routing")
    trained = Extractor(example.schema, model=Model(SMALL_MODEL, runtime="onnx", precision="float32"))
    store(trained, example.texts[:3], folder / "trained-weights")

    with (folder / "texts.csv").open("w", newline="") as file:
        csv.writer(file, lineterminator="\n").writerows([["text"], *([text] for text in tickets.rows(36)[0])])
    (folder / "schema.yaml").write_text(json.dumps(tickets.schema("queue", "urgent")))
    store_run(folder, "schema-run", "schema.yaml", "--model", SMALL_MODEL, "--precision", "float32")
    store_run(folder, "task-run", "words.task")


if __name__ == "__main__":
    main(Path(sys.argv[1]).resolve())
