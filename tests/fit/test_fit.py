import json
import random
from typing import Literal

import numpy as np
import pytest
from pydantic import BaseModel
from support import tickets

from fieldwise import Extractor, InputError, Report


def fitted(*names, count=150, model=None, embedder="words", **options):
    extractor = Extractor(tickets.schema(*names), model=model or tickets.model(), embedder=embedder)
    return extractor.fit(*tickets.rows(count, *names), **options)


def accuracy(extractor, *names):
    return extractor.evaluate(*tickets.rows(60, *names, seed=1)).record["accuracy"]


@pytest.mark.parametrize("embedder", ["words", None])
def test_fields_that_cheap_features_settle_never_touch_the_model(embedder):
    model = tickets.model()
    extractor = fitted("queue", "urgent", model=model, embedder=embedder)
    assert accuracy(extractor, "queue", "urgent") == 1
    assert model._engine.runtime.computed == 0
    result = extractor.predict("refund now 5")
    assert all(answer.calibrated for answer in result.fields.values())
    assert sum(option.probability for option in result.fields["/queue"].options) == pytest.approx(1)
    assert isinstance(extractor.fit_report, Report)


def test_each_field_gets_the_source_that_knows_it():
    names, model = ("queue", "odd", "tone"), tickets.model(hidden=True)
    extractor = fitted(*names, count=400, model=model)
    methods = {pointer: field["method"] for pointer, field in extractor.fit_report.fields.items()}
    assert methods["/odd"] == ["branch"]
    assert methods["/tone"] == ["words", "embedding", "hidden"]
    assert "branch" not in methods["/queue"]
    runtime = model._engine.runtime
    paths = [runtime.spell(path).rpartition(b"assistant\n") for path in runtime.paths]
    assert 0 < len({text for text, _, branch in paths if branch.startswith(b'{"odd"')}) < 200
    assert accuracy(extractor, *names) == 1
    assert not runtime.held - set(model._engine.prefixes._prefixes.values())


def test_texts_share_one_call_for_hidden_states_and_keep_their_own_answers():
    model = tickets.model(hidden=True)
    extractor, texts = fitted("tone", model=model), tickets.rows(20, seed=2)[0]
    model._engine.runtime.feature_calls.clear()
    together = list(extractor.predict_many([*texts, ""], errors="return"))
    assert model._engine.runtime.feature_calls == [20]
    assert isinstance(together.pop(), InputError)
    assert [result.fields for result in together] == [extractor.predict(text).fields for text in texts]
    assert model._engine.runtime.computed == 0


def test_a_bias_corrects_a_model_that_leans(monkeypatch):
    monkeypatch.setattr("fieldwise.read.reader.has_prior", lambda question: False)
    model = tickets.model(lean=4.0)
    assert accuracy(Extractor(tickets.schema("odd"), model=model), "odd") < 0.7
    extractor = fitted("odd", count=60, model=model)
    assert accuracy(extractor, "odd") == 1
    assert "has no hidden states" in extractor.fit_report.notes[0]


def test_an_option_that_the_labels_never_show_still_wins():
    texts, labels = tickets.rows(150, "queue")
    kept = [row for row, label in enumerate(labels) if label["queue"] != "shipping"]
    extractor = Extractor(tickets.schema("queue"), model=tickets.model(knows=["queue"]))
    extractor.fit([texts[row] for row in kept], [labels[row] for row in kept])
    assert "branch" in extractor.fit_report.fields["/queue"]["method"]
    assert accuracy(extractor, "queue") == 1


def test_a_text_with_an_unseen_answer_is_hedged_between_heads_and_branches():
    """The labels teach that `urgent` is the opposite of what the model says."""
    texts, labels = tickets.rows(200, "queue", "urgent")
    kept = [row for row, label in enumerate(labels) if label["queue"] != "shipping"]
    extractor = Extractor(tickets.schema("queue", "urgent"), model=tickets.model(knows=["queue", "urgent"]))

    def chance_of_urgent(text):
        return next(option.probability for option in extractor.predict(text).fields["/urgent"].options if option.value)

    unfitted = chance_of_urgent("parcel now 1")
    extractor.fit([texts[row] for row in kept], [labels[row] | {"urgent": not labels[row]["urgent"]} for row in kept])
    assert chance_of_urgent("refund now 1") < 0.05
    assert chance_of_urgent("parcel now 1") == pytest.approx(unfitted / 2, abs=0.03)
    assert extractor.predict("refund now 1").fields["/urgent"].calibrated
    assert not any(answer.calibrated for answer in extractor.predict("parcel now 1").fields.values())


def test_an_open_field_is_calibrated_to_how_often_it_is_right():
    texts, labels = tickets.rows(150, "code")
    labels[::2] = [{"code": "A" if label["code"] == "B" else "B"} for label in labels[::2]]
    extractor = Extractor(tickets.schema("code"), model=tickets.model())
    before = extractor.predict("login soon 1").fields["/code"]
    after = extractor.fit(texts, labels).predict("login soon 1").fields["/code"]
    assert (before.calibrated, after.calibrated, after.value) == (False, True, before.value)
    assert after.probability == pytest.approx(0.5, abs=0.06)


def test_a_missing_label_is_unknown_and_null_is_an_answer():
    schema = {"properties": {"queue": {"enum": [*tickets.TOPICS, None]}, "urgent": {"type": "boolean"}}}
    texts, labels = tickets.rows(200, "queue")
    labels = [
        {"queue": None} if label["queue"] == "tech" and "now" in text else label
        for text, label in zip(texts, labels, strict=True)
    ]
    labels[:100] = [{}] * 100
    extractor = Extractor(schema | {"type": "object"}, model=tickets.model()).fit(texts, labels)
    assert extractor.fit_report.rows == 100
    assert extractor.predict("crash now 1").value["queue"] is None
    result = extractor.predict("refund soon 1")
    assert result.value["queue"] == "billing"
    assert not result.fields["/urgent"].calibrated
    assert "not calibrated: /urgent" in extractor.fit_report.notes[-1]


def test_sets_nested_objects_and_unions_are_learnt():
    class Parcel(BaseModel):
        kind: Literal["parcel"]
        late: bool

    class Bill(BaseModel):
        kind: Literal["bill"]
        late: bool

    class Ticket(BaseModel):
        tags: set[Literal["billing", "shipping", "tech", "urgent"]]
        about: Parcel | Bill | None

    def label(text):
        known = tickets.answer(text)
        about = {
            "shipping": Parcel(kind="parcel", late=known["urgent"]),
            "billing": Bill(kind="bill", late=not known["urgent"]),
        }
        return Ticket(tags={known["queue"], *["urgent"] * known["urgent"]}, about=about.get(known["queue"]))

    texts, fresh = tickets.rows(200)[0], tickets.rows(30, seed=1)[0]
    extractor = Extractor(Ticket, model=tickets.model()).fit(texts, map(label, texts))
    assert [result.value for result in extractor.predict_many(fresh)] == [label(text) for text in fresh]
    assert extractor.evaluate(fresh, map(label, fresh)).record["accuracy"] == 1


def test_max_error_certifies_a_threshold_on_rows_that_trained_nothing():
    extractor = fitted("queue", "tone", count=200, max_error=0.05, gate=["queue"])
    bound = extractor.fit_report.bound
    assert (bound["rows"], bound["wrong"]) == (80, 0)
    assert extractor.fit_report.fields["/queue"]["rows"] == 120
    assert extractor.evaluate(*tickets.rows(60, "queue", seed=1)).record["review"]["accepted"] > 0.9
    assert extractor.fit(*tickets.rows(60, "queue")).fit_report.bound["max_error"] == 0.05


@pytest.mark.parametrize(
    ("name", "count", "advice"), [("queue", 50, "More labels could help"), ("tone", 400, "unlikely to help")]
)
def test_without_a_certificate_everything_is_flagged(name, count, advice):
    extractor = fitted(name, count=count, max_error=0.05)
    assert extractor.fit_report.bound["threshold"] is None
    assert advice in extractor.fit_report.notes[-1]
    assert all(result.needs_review for result in extractor.predict_many(tickets.rows(10, seed=1)[0]))


@pytest.mark.parametrize("audited", [0, 100])
def test_only_audited_rows_of_a_run_calibrate_or_certify(tmp_path, audited):
    texts, labels = tickets.rows(220, "queue")
    rows = [
        {"text": text, "value": label, "fields": {}, "needs_review": True, "reviewed": True, "audit": row < audited}
        for row, (text, label) in enumerate(zip(texts, labels, strict=True))
    ]
    (tmp_path / "out.jsonl").write_text("".join(json.dumps(row) + "\n" for row in rows))
    extractor = Extractor(tickets.schema("queue"), model=tickets.model()).fit(tmp_path / "out.jsonl", max_error=0.05)
    assert extractor.fit_report.bound["rows"] == 0.7 * audited
    answer = extractor.predict("parcel soon 1").fields["/queue"]
    assert (answer.value, answer.calibrated) == ("shipping", bool(audited))


def test_without_labels_heads_learn_the_models_answers():
    model = tickets.model(knows=["queue"])
    extractor = Extractor(tickets.schema("queue"), model=model).fit(tickets.rows(80)[0])
    report, computed = extractor.fit_report.to_dict(), model._engine.runtime.computed
    assert report["fields"]["/queue"]["agreement"] > 0.95
    assert '"accuracy"' not in json.dumps(report)
    result = extractor.predict("courier later 3")
    assert (result.value, result.fields["/queue"].calibrated) == ({"queue": "shipping"}, False)
    assert model._engine.runtime.computed == computed


@pytest.mark.parametrize(
    ("labels", "options", "message"),
    [
        ([{}, {"queue": "biling"}], {}, 'row 1: /queue has no option "biling"; did you mean "billing"'),
        ([{"queue": None}, {}], {}, "row 0: /queue has no option null"),
        ([{"urgent": 1}, {}], {}, "row 0: /urgent has no option 1"),
        ([{"code": "C"}, {}], {}, "row 0: /code breaks the schema"),
        ([{"qeueu": "tech"}, {}], {}, "row 0: the schema has no field /qeueu"),
        (["tech", {}], {}, "row 0: the label is"),
        ([{}], {}, "2 texts and 1 labels"),
        ([{}, {}], {"max_error": 0.05}, "max_error needs labels"),
        ([{}, {}], {"max_error": 5}, "between 0 and 1"),
        ([{}, {}], {"gate": ["cue"]}, "the gate names 'cue'"),
        ([{}, {}], {"gate": "queue"}, "wrap it in a list"),
    ],
)
def test_bad_input_is_named_before_a_model_is_loaded(labels, options, message):
    extractor = Extractor(tickets.schema("queue", "urgent", "code"), model="/no/such/model")
    with pytest.raises(InputError, match=message):
        extractor.fit(["a", "b"], labels, **options)


@pytest.mark.parametrize("seed", range(8))
def test_any_few_sparse_labels_give_an_extractor_that_saves_and_answers(seed, tmp_path):
    generator, names = random.Random(seed), list(tickets.FIELDS)
    texts, labels = tickets.rows(generator.choice([1, 3, 12, 30]), *names, seed=seed)
    labels[1:] = [{k: v for k, v in label.items() if generator.random() < 0.8} for label in labels[1:]]
    texts = [generator.choice([text, "same", "漢字"]) if seed % 2 else text for text in texts]
    model = tickets.model(hidden=True)
    extractor = Extractor(tickets.schema(*names), model=model).fit(texts, labels, max_error=[None, 0.3][seed > 3])
    extractor.save(tmp_path / "t.task")
    result = Extractor.load(tmp_path / "t.task", model=model).predict("zzz")
    assert result.fields == extractor.predict("zzz").fields
    assert 0 <= result.confidence <= 1
    assert np.isfinite([answer.probability for answer in result.fields.values()]).all()
