"""The labelling page's session and server, on a model that a test chooses."""

import csv
import json
import threading
import time
from contextlib import closing, contextmanager

from fieldwise import Extractor
from fieldwise.pages.label.server import LabelServer
from fieldwise.pages.label.session import Session
from fieldwise.pages.label.store import Store
from fieldwise.pages.label.turns import sample
from fieldwise.predict.pipeline import Pipeline
from fieldwise.read.raw_scores import Memory
from support import tickets


def saved(path):
    with path.open(encoding="utf-8-sig", newline="") as file:
        return list(csv.DictReader(file))


def session_for(schema, texts, path, model=None):
    pipeline = Extractor(schema, model=model or tickets.model(knows=["queue"]))._pipeline
    remembering = Pipeline(pipeline.task, pipeline.model, memory=Memory())
    return closing(Session(remembering, sample(texts), Store(path, pipeline.task.plan), 0.1))


@contextmanager
def served(*arguments):
    with session_for(*arguments) as session, LabelServer(0, "token") as server:
        server.session = session
        threading.Thread(target=server.serve_forever, args=[0.05]).start()
        try:
            yield server.address
        finally:
            server.shutdown()


def settled(session):
    while (progress := session.progress("onlooker"))["learning"]:
        time.sleep(0.01)
    assert not progress["trouble"]
    return progress


def right_values(row):
    known = tickets.answer(row["text"])
    values = (known[control["name"]] for control in row["controls"])
    return [value if isinstance(value, str) else json.dumps(value) for value in values]


def answer(session, row, values=..., person="a"):
    """Rightly, unless `values` are given. None skips the row."""
    session.answer(person, row["key"], row["version"], right_values(row) if values is ... else values)
    return row
