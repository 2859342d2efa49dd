"""The error bound on labels as people really make them, against a world whose error rate is known."""

import csv
import json
import random

import pytest
from support import tickets

from fieldwise import Extractor

LIMIT = 0.1


def write_csv(path, header, rows):
    with path.open("w", newline="") as file:
        csv.writer(file).writerows([header, *rows])
    return path


def world(count, generator, queues=tuple(tickets.TOPICS)):
    """A quarter of the rows are hard: their label is random, and nothing in the text shows it but its serial word."""
    rows = []
    for _ in range(count):
        queue, is_hard = generator.choice(list(tickets.TOPICS)), generator.random() < 0.3
        serial = "".join(generator.choices("bcdfghklmnpqrstvwz", k=6))
        rows.append(
            (
                f"{generator.choice(tickets.TOPICS[queue])} {serial}",
                generator.choice(queues) if is_hard else queue,
                is_hard,
            )
        )
    return rows


def copies(rows, path):
    spellings = [str, str.upper, lambda text: f" {text}.", str.title]
    return write_csv(path, ["text", "queue"], [[spell(text), queue] for text, queue, _ in rows for spell in spellings])


def skipped_audits(rows, path):
    cells = [[text, queue, "true", "" if is_hard else "yes"] for text, queue, is_hard in rows]
    return write_csv(path, ["text", "queue", "audit", "reviewed"], cells)


def blanks(rows, path):
    return write_csv(path, ["id", "text", "queue"], [[n, text, queue or ""] for n, (text, queue, _) in enumerate(rows)])


@pytest.fixture
def model():
    return tickets.model(knows=["queue"])


@pytest.mark.parametrize(("write", "queues"), [(copies, None), (skipped_audits, None), (blanks, [None])])
def test_the_bound_fails_no_more_often_than_it_says(write, queues, model, tmp_path):
    """No threshold keeps the bound here, since a fifth or more of any accepted rows are wrong."""
    schema = {
        "type": "object",
        "properties": {"queue": {"enum": [*tickets.TOPICS, *(queues or ())]}},
        "required": ["queue"],
    }
    certified = 0
    for seed in range(10):
        path = write(world(120, random.Random(seed), queues or tuple(tickets.TOPICS)), tmp_path / "labels.csv")
        report = Extractor(schema, model=model, embedder=None).fit(path, max_error=LIMIT).fit_report
        certified += report.bound["threshold"] is not None
    assert certified <= 1
    cause = {copies: "360 rows repeat", skipped_audits: "were skipped", blanks: "--blank-is-null"}[write]
    assert cause in " ".join(report.notes)


def test_copies_and_a_few_skipped_rows_leave_a_true_certificate_standing(model, tmp_path):
    rows = [
        (text, label["queue"], row % 100 == 0)
        for row, (text, label) in enumerate(zip(*tickets.rows(200, "queue"), strict=True))
    ]
    for write, skipped in ((copies, 0), (skipped_audits, 2)):
        extractor = Extractor(tickets.schema("queue"), model=model).fit(
            write(rows, tmp_path / "a.csv"), max_error=LIMIT
        )
        bound = extractor.fit_report.bound
        assert (bound["threshold"] is not None, bound["skipped"]) == (True, skipped)
        assert bound["rows"] in (79, 80)
    assert "2 rows were skipped" in extractor.evaluate(tmp_path / "a.csv").notes[0]


@pytest.mark.parametrize("empty", [None, False, []])
def test_a_blank_can_be_declared_to_mean_none(empty, model, tmp_path):
    field = {
        "null": {"enum": ["now", None]},
        "false": {"type": "boolean"},
        "[]": {"type": "array", "items": {"enum": ["now"]}},
    }
    schema = {"type": "object", "properties": {"when": field[json.dumps(empty)]}, "required": ["when"]}
    mark = "x" if empty is False else "now"
    path = write_csv(
        tmp_path / "l.csv", ["text", "when"], [[text, mark * ("now" in text)] for text in tickets.rows(200)[0]]
    )
    extractor = Extractor(schema, model=model)
    assert extractor.fit(path, max_error=LIMIT).fit_report.bound["threshold"] is None
    assert "no fair sample" in extractor.fit_report.notes[-1]
    assert extractor.fit(path, max_error=LIMIT, blank_is_null=True).fit_report.bound["threshold"] is not None
    assert extractor.predict("refund later 1").value == {"when": empty}
    assert extractor.evaluate(path, blank_is_null=True).record["rows"] == 200


def test_suggested_rows_do_not_certify(model):
    texts, labels = tickets.rows(150, "queue")
    extractor = Extractor(tickets.schema("queue"), model=model)
    picks = extractor.suggest(texts, 100)
    extractor.fit([texts[row] for row in picks], [labels[row] for row in picks], max_error=LIMIT)
    assert extractor.fit_report.bound["rows"] == 0
    assert extractor.fit(texts, labels, max_error=LIMIT).fit_report.bound["rows"] == 35
