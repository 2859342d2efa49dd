"""Unfamiliar texts, drift, the fallback and suggestions."""

from typing import Literal

import numpy as np
import pytest
from pydantic import create_model
from support import tickets

from fieldwise import Extractor, InputError, SchemaError
from fieldwise.learn import novelty
from fieldwise.learn.heads import Space, gaussian
from fieldwise.learn.selection import most_informative
from fieldwise.reports.drift import RecentTexts

FOREIGN = [f"wo bleibt mein Geld für {thing} und Hund" for thing in ("Tisch", "Stuhl", "Lampe", "Bett", "Sofa", "Uhr")]


def fitted(embedder="words", **options):
    extractor = Extractor(tickets.schema("queue"), model=tickets.model(), embedder=embedder, threshold=0)
    return extractor.fit(*tickets.rows(200, "queue"), **options)


def codes(result):
    return [reason.code for reason in result.review_reasons]


def clusters(generator, centres, count):
    points = centres[generator.integers(len(centres), size=count)] + 0.7 * generator.normal(size=(count, 24))
    return (points / np.linalg.norm(points, axis=1, keepdims=True)).astype(np.float32)


@pytest.mark.parametrize("embedder", ["words", None])
def test_a_text_of_another_kind_is_flagged_and_not_calibrated(embedder, tmp_path):
    fitted(embedder).save(tmp_path / "t.task")
    extractor, usual = Extractor.load(tmp_path / "t.task"), tickets.rows(100, seed=1)[0]
    for result in extractor.predict_many(FOREIGN):
        assert (codes(result), result.fields["/queue"].calibrated) == (["unfamiliar_text"], False)
    assert sum(result.needs_review for result in extractor.predict_many(usual)) <= 3
    assert extractor.drift(usual).to_dict()["drifted"] is False
    report = extractor.drift([*usual[:30], *FOREIGN, ""]).to_dict()
    assert (report["kind"], report["drifted"], report["failures"][0]["row"]) == ("drift", True, "row 36")
    assert {own["text"] for own in report["groups"][0]["examples"]} <= set(FOREIGN)
    assert extractor.drift(FOREIGN[:1] * 50).to_dict()["drifted"]


def test_a_form_letter_that_counts_once_is_still_familiar():
    letters = [f"wo bleibt mein Geld für Tisch und Hund {number}" for number in range(11)]
    texts, labels = tickets.rows(200, "queue")
    extractor = Extractor(tickets.schema("queue"), model=tickets.model(), embedder=None, threshold=0)
    extractor.fit([*texts, *letters[1:]], [*labels, *[{"queue": "billing"}] * 10])
    assert "9 rows are near copies" in " ".join(extractor.fit_report.notes)
    assert codes(extractor.predict(letters[0])) == []


def test_recent_texts_drift_and_recover(monkeypatch):
    monkeypatch.setattr("fieldwise.reports.drift._MOST_COMPARED", 40)
    assert RecentTexts.of(Extractor(tickets.schema("queue"))._pipeline) is None
    recent, found = RecentTexts.of(fitted()._pipeline), []
    for texts in ([], tickets.rows(30, seed=1)[0], [*FOREIGN, ""], tickets.rows(40, seed=2)[0]):
        for text in texts:
            recent.add(text)
        found.append((recent.status()["rows"], recent.status()["drifted"]))
    assert found == [(0, False), (30, False), (36, True), (40, False)]


def test_drift_needs_a_fit():
    with pytest.raises(InputError, match="fit it"):
        Extractor(tickets.schema("queue")).drift(["a"])


def test_both_alarms_keep_their_rates_and_a_new_cluster_is_found():
    generator, flagged, alarms, found = np.random.default_rng(0), [], 0, 0
    for _ in range(8):
        centres = generator.normal(size=(14, 24))
        known, same = clusters(generator, centres[2:], 300), clusters(generator, centres[2:], 100)
        flagged += [not own for own in map(novelty.Familiar.around(known, 0, by_words=False).knows, same)]
        alarms += novelty.compare(known, same).chance <= 0.01
        found += novelty.compare(known, np.concatenate([same, clusters(generator, centres[:2], 20)])).chance <= 0.01
    assert (np.mean(flagged) < 0.02, alarms, found) == (True, 0, 8)


def test_a_topic_is_no_news_once_a_warm_start_has_sampled_it():
    generator = np.random.default_rng(0)
    centres = generator.normal(size=(16, 24))
    known = np.concatenate([clusters(generator, centres[:10], 600), clusters(generator, centres[:13], 80)])
    same, later = (clusters(generator, centres[:count], 150) for count in (13, 16))
    is_latest = np.arange(len(known)) >= 600
    assert novelty.compare(known, same).chance < 0.01 < novelty.compare(known, same, is_latest).chance
    assert novelty.compare(known, later, is_latest).chance < 0.01


def test_most_of_a_topic_near_the_old_ones_is_marked():
    generator, marked = np.random.default_rng(0), []
    for _ in range(5):
        centres = generator.normal(size=(12, 24))
        near = centres[:2] + 0.5 * generator.normal(size=(2, 24))
        known = clusters(generator, centres, 300)
        new = np.concatenate([clusters(generator, near, 30), clusters(generator, centres, 120)])
        marked.append(novelty.in_crowds(known, new, new))
    assert np.mean(marked, axis=0)[:30].mean() > 0.7
    assert np.mean(marked, axis=0)[30:].mean() < 0.25


@pytest.mark.parametrize("kind", ["model", "extractor"])
def test_only_flagged_records_go_to_the_fallback(kind, tmp_path):
    fitted(None, max_error=0.2).save(tmp_path / "t.task")
    model, typed = tickets.model(knows=["queue"]), create_model("Ticket", queue=(Literal[tuple(tickets.TOPICS)], ...))
    other = model if kind == "model" else Extractor(tickets.schema("queue"), model=model, threshold=0.5)
    extractor = Extractor.load(tmp_path / "t.task", schema=typed, fallback=other)
    assert (extractor.predict("refund now 1").source, model._engine.runtime.computed) == (None, 0)
    texts = ["refund now 1", "wo bleibt mein parcel und Hund", "", "crash soon 2"]
    first, passed, bad, last = extractor.predict_many(texts, errors="return")
    assert (first.source, last.value.queue, type(bad)) == (None, "tech", InputError)
    assert (passed.to_dict()["source"], passed.value, codes(passed)) == (
        "fallback",
        typed(queue="shipping"),
        ["unfamiliar_text"],
    )
    report = extractor.evaluate(texts[:2], [{"queue": "billing"}, {"queue": "tech"}])
    assert (report.record["fallback"]["rows"], report.record["fallback"]["accepted"]) == (1, 0)
    assert all("those records stay flagged" in own.notes[-1] for own in (report, extractor.fit_report))
    extractor.save(tmp_path / "again.task")
    assert (tmp_path / "again.task").read_bytes() == (tmp_path / "t.task").read_bytes()


def test_with_no_certificate_the_fallback_may_accept(tmp_path):
    fitted(None).save(tmp_path / "t.task")
    extractor = Extractor.load(tmp_path / "t.task", fallback=tickets.model(knows=["queue"]))
    result = extractor.predict("wo bleibt mein parcel und Hund")
    assert (result.source, result.needs_review) == ("fallback", False)


def test_what_the_fallback_doubts_or_fails_on_goes_to_a_person(tmp_path):
    fitted(None, max_error=0.2).save(path := tmp_path / "t.task")
    extractor = Extractor.load(path, fallback=tickets.model(knows=[], context_length=1500))
    result = extractor.predict(FOREIGN[0])
    assert (result.source, set(codes(result))) == ("fallback", {"below_threshold", "unfamiliar_text"})
    extractor._pipeline.fallback.predict_many = lambda texts, **_: (InputError("too long") for _ in texts)
    result = extractor.predict(FOREIGN[0])
    assert (result.source, "unfamiliar_text" in codes(result)) == (None, True)
    with pytest.raises(SchemaError, match="fallback has other fields"):
        Extractor.load(path, fallback=Extractor(tickets.schema("odd")))


def test_suggestions_cover_the_kinds_of_text_and_pass_over_what_is_known():
    texts = [f"{word} {n}" for word, count in (("refund", 60), ("parcel", 5), ("crash", 5)) for n in range(count)]
    extractor = Extractor(tickets.schema("urgent"), model="/no/model")
    assert {texts[row].split()[0] for row in extractor.suggest(texts, 3)} == {"refund", "parcel", "crash"}
    assert sorted(extractor.suggest([*texts[:3], texts[0]], 50)) == [0, 1, 2, 3]
    assert extractor.suggest([], 5) == extractor.suggest(texts, 0) == []
    known = tickets.rows(200)[0][:20]
    assert sorted(fitted().suggest([*known, *FOREIGN], 6)) == list(range(20, 26))


def test_selection_is_the_plain_greedy_one():
    generator = np.random.default_rng(1)
    points, doubt = clusters(generator, generator.normal(size=(5, 24)), 44), generator.random(40)
    space = Space.around(points, evenly=False)
    kernel, picks = gaussian(space.wide @ space.wide.T, space.squares[:, None], space.squares).astype(float), []

    def variance(rows):
        explained = kernel[:40, rows] @ np.linalg.solve(
            kernel[rows][:, rows] + 0.3 * np.eye(len(rows)), kernel[rows, :40]
        )
        return doubt @ (kernel[:40, :40] - explained).diagonal()

    for _ in range(6):
        picks.append(min(set(range(40)) - set(picks), key=lambda row: variance([40, 41, 42, 43, *picks, row])))
    assert most_informative(points[:40], doubt, points[40:], 6) == picks
