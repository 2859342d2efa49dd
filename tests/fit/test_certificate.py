"""The error bound on labels as people really make them, against a world whose error rate is known."""

import csv
import json
import random

import numpy as np
import pytest
from support import tickets
from support.fake import fake_model

from fieldwise import Extractor
from fieldwise.fit.outlook import outlook
from fieldwise.labels.labelled import from_file, gather
from fieldwise.learn.copies import near_copies as find_near_copies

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


def near_copies(rows, path):
    """Each text has eight words of its own, and comes again with a greeting, thanks or a number."""
    forms, cells = ["{}", "Hello, {}", "{} Thanks!", "{} #{}"], []
    for number, (text, queue, _) in enumerate(rows[:40]):
        text += "".join(f" {text[-6:]}{ending}" for ending in "abcdef")
        cells += [[form.format(text, number), queue] for form in forms]
    return write_csv(path, ["text", "queue"], cells)


def skipped_audits(rows, path):
    cells = [[text, queue, "true", "" if is_hard else "yes"] for text, queue, is_hard in rows]
    return write_csv(path, ["text", "queue", "audit", "reviewed"], cells)


def blanks(rows, path):
    return write_csv(path, ["id", "text", "queue"], [[n, text, queue or ""] for n, (text, queue, _) in enumerate(rows)])


@pytest.fixture
def model():
    return tickets.model(knows=["queue"])


@pytest.mark.parametrize(
    ("write", "queues"), [(copies, None), (near_copies, None), (skipped_audits, None), (blanks, [None])]
)
def test_the_bound_fails_no_more_often_than_it_says(write, queues, model, tmp_path):
    """No threshold keeps the bound here, since a fifth or more of any accepted rows are wrong."""
    schema = {
        "type": "object",
        "properties": {"queue": {"enum": [*tickets.TOPICS, *(queues or ())]}},
        "required": ["queue"],
    }
    certified = 0
    for seed in range(8):
        path = write(world(120, random.Random(seed), queues or tuple(tickets.TOPICS)), tmp_path / "labels.csv")
        report = Extractor(schema, model=model, embedder=None).fit(path, max_error=LIMIT).fit_report
        certified += report.bound["threshold"] is not None
    assert certified <= 1
    cause = {
        copies: "360 rows repeat",
        near_copies: "120 rows are near copies",
        skipped_audits: "were skipped",
        blanks: "--blank-is-null",
    }[write]
    assert cause in " ".join(report.notes)


def test_records_that_a_fallback_answers_never_spoil_the_bound(tmp_path):
    """The fallback is sure of every text, and wrong."""
    for seed in range(3):
        texts, labels = tickets.rows(100, "queue", seed=seed)
        extractor = Extractor(tickets.schema("queue"), model=tickets.model(), embedder=None)
        extractor.fit(texts, labels, max_error=LIMIT).save(tmp_path / "t.task")
        cascade = Extractor.load(tmp_path / "t.task", fallback=fake_model(lambda field, text: "tech"))
        traffic = [
            *tickets.rows(20, seed=seed + 10)[0],
            *(f"wo bleibt mein Geld für Tisch {n} refund" for n in range(20)),
        ]
        results = dict(zip(traffic, cascade.predict_many(traffic), strict=True))
        wrong = [r.value["queue"] != tickets.answer(text)["queue"] for text, r in results.items() if not r.needs_review]
        assert sum(result.source == "fallback" for result in results.values()) > 10
        assert sum(wrong) <= LIMIT * len(wrong) > 0


def test_doubtful_rows_are_tested_as_they_will_be_served():
    """The text says nothing of the label of every second row."""

    def rows(count, seed):
        texts, labels = tickets.rows(count, "queue", seed=seed)
        serials = (chr(0x4E00 + 1000 * seed + row) for row in range(count))
        return [f"hello {next(serials)}" if row % 2 else text for row, text in enumerate(texts)], labels

    extractor = Extractor(tickets.schema("queue"), model=tickets.model(), embedder=None)
    review = extractor.fit(*rows(300, 0), max_error=LIMIT).evaluate(*rows(200, 1)).record["review"]
    assert (review["accepted"] > 0.4, review["error"] <= LIMIT) == (True, True)


def test_a_certificate_that_took_several_tries_says_so(model):
    """Someone loosens the bound until it passes."""
    for seed in range(2):
        texts, labels, _ = zip(*world(100, random.Random(seed)), strict=True)
        extractor = Extractor(tickets.schema("queue"), model=model, embedder=None)
        for tries, limit in enumerate((0.06, 0.1, 0.6), 1):
            assert extractor.fit(texts, labels, max_error=limit).fit_report.bound["tries"] == tries
        assert "confidence may be as low as 70%" in extractor.fit_report.notes[-1]


def test_texts_that_only_share_a_form_are_no_near_copies():
    form = "Dear customer we confirm your order and thank you for shopping with us, it will ship soon: {} {}"
    texts = [form.format(number, number * 7919) for number in range(1, 200)] + tickets.rows(200)[0]
    assert list(find_near_copies(texts)) == []


@pytest.mark.parametrize(
    ("count", "every", "state"), [(10, 0, "early"), (30, 0, "more"), (200, 0, "ready"), (200, 7, "skipped")]
)
def test_the_outlook_agrees_with_fit(count, every, state, model, tmp_path):
    pairs = enumerate(zip(*tickets.rows(count, "queue"), strict=True))
    rows = [(text, label["queue"], bool(every) and row % every == 0) for row, (text, label) in pairs]
    extractor = Extractor(tickets.schema("queue"), model=model).fit(
        skipped_audits(rows, tmp_path / "a.csv"), max_error=LIMIT
    )
    task, judged = extractor._pipeline.task, sum(not is_skipped for _, _, is_skipped in rows)
    found = outlook(
        from_file(task.plan, tmp_path / "a.csv"), task.gate, LIMIT, np.ones(judged, bool), np.ones(judged), 1
    )
    assert (found.state, extractor.fit_report.bound["threshold"] is not None) == (state, state == "ready")


def test_the_outlook_promises_nothing_at_a_third_right():
    extractor = Extractor(tickets.schema("queue"))
    task = extractor._pipeline.task
    rows = gather(task.plan, *tickets.rows(60, "queue"))
    assert outlook(rows, task.gate, LIMIT, np.arange(60) % 3 == 0, np.full(60, 0.9), 0.5).state == "unlikely"


def test_the_outlook_is_steady_while_accuracy_wavers():
    task, found, said = Extractor(tickets.schema("queue"))._pipeline.task, None, []
    for count, wrong in zip(range(40, 110, 10), (3, 5, 8, 11, 4, 8, 9), strict=True):
        rows, right = gather(task.plan, *tickets.rows(count, "queue")), np.arange(count // 2) < count // 2 - wrong
        right[count // 10] = count % 20 > 0  # now and then one of the surest is wrong too
        found = outlook(rows, task.gate, LIMIT, right, np.linspace(1, 0.5, len(right)), 0.5, found)
        said.append((found.state, found.most or np.inf))
    assert {state for state, _ in said} == {"more"}
    assert said == sorted(said, reverse=True) != said[:1] * len(said)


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
