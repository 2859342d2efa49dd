"""What holds between a task, the reader and `decide`."""

import json
import threading
from dataclasses import replace

import pytest
from pydantic import BaseModel, field_validator
from support import released, tickets
from support.stub import stub_model, wants

from fieldwise import Extractor, InvalidValueError
from fieldwise.predict.pipeline import Pipeline
from fieldwise.read.task import Task
from fieldwise.read.weights import SHIPPED


def test_a_saved_task_keeps_its_constants_when_the_defaults_move(tmp_path, monkeypatch):
    schema, model = tickets.schema("odd", "urgent"), released.model()
    extractor = Extractor(schema, model=model, embedder=None)
    extractor.save(tmp_path / "ticket.task")
    monkeypatch.setitem(Task.__init__.__kwdefaults__, "weights", replace(SHIPPED, prior_trust=0.1, keyed_choice=2.0))
    before = extractor.predict("refund now 4").fields
    assert Extractor(schema, model=model, embedder=None).predict("refund now 4").fields != before
    assert Extractor.load(tmp_path / "ticket.task", model=model).predict("refund now 4").fields == before


@pytest.mark.parametrize("options", [["even", "odd"], ["even", None]])
def test_an_option_that_no_label_showed_is_not_called_calibrated(options):
    texts = tickets.rows(80)[0]
    seen = [text for text in texts if tickets.answer(text)["odd"] == "even"]
    model = tickets.model()
    schema = {"properties": {"odd": {"enum": options}}, "required": ["odd"]}
    extractor = Extractor(schema, model=model, embedder=None).fit(seen, [{"odd": "even"}] * len(seen))
    if None in options:
        model._engine.runtime._logits = wants('{"odd": null}')
    answers = [result.fields["/odd"] for result in extractor.predict_many(texts)]
    assert options[1] in [answer.value for answer in answers]
    assert all(answer.calibrated == (answer.value == "even") for answer in answers)


@pytest.mark.parametrize("call", ["predict", "generate", "stream"])
def test_a_validator_runs_on_the_callers_thread_and_may_call_the_model(call):
    model, threads = stub_model(wants('{"late": true}', "Yes")), []

    class Parcel(BaseModel):
        late: bool

        @field_validator("late")
        @classmethod
        def ask_again(cls, late):
            threads.append(threading.current_thread())
            raise ValueError(model.generate("Sure?", choices=["Yes", "No"]).text)

    calls = {
        "predict": lambda: Extractor(Parcel, model=model).predict("Late."),
        "generate": lambda: model.generate("Late?", schema=Parcel),
        "stream": lambda: list(model.stream("Late?", schema=Parcel)),
    }
    with pytest.raises(InvalidValueError, match="Yes"):
        calls[call]()
    assert threads == [threading.current_thread()]


@pytest.mark.parametrize("read_first", [0, 3])
def test_an_open_iterator_finishes_with_the_scorer_that_it_began_with(read_first):
    texts, labels = tickets.rows(80, "queue", "urgent")
    extractor = Extractor(tickets.schema("queue", "urgent"), model=tickets.model(), embedder=None)
    expected = [result.fields for result in extractor.predict_many(texts)]
    results = extractor.predict_many(texts)
    found = [next(results).fields for _ in range(read_first)]
    extractor.fit(texts, labels)
    assert found + [result.fields for result in results] == expected
    assert extractor.predict(texts[0]).fields != expected[0]


def test_truncate_leaves_room_for_the_answers_that_a_field_depends_on():
    long = "a queue with a very long name indeed, which takes many tokens to write out " * 3
    fields = {"queue": {"enum": [long, "tech"]}, "urgent": {"type": "boolean", "x-depends-on": ["queue"]}}
    model = stub_model(wants(json.dumps({"queue": long, "urgent": True})), context_length=2048)
    result = Extractor({"properties": fields, "required": [*fields]}, model=model, truncate=True).predict(
        "word " * 5000
    )
    assert result.value == {"queue": long, "urgent": True}
    assert "text_truncated" in [reason.code for reason in result.review_reasons]


def test_a_task_of_heads_is_not_stale_on_a_model_that_it_never_reads_with(tmp_path):
    extractor = Extractor(tickets.schema("queue"), model=tickets.model(), embedder=None)
    extractor.fit(*tickets.rows(90, "queue")).save(tmp_path / "heads.task")
    result = Extractor.load(tmp_path / "heads.task", model=tickets.model(recipe="other")).predict("refund now 4")
    assert (result.review_reasons, result.fields["/queue"].calibrated) == ((), True)


def test_fit_leaves_the_pipeline_that_it_started_from():
    extractor = Extractor(tickets.schema("queue"), model=tickets.model(), embedder=None)
    before: Pipeline = extractor._pipeline
    extractor.fit(*tickets.rows(40, "queue"))
    assert (before.task.fitted, before.task.model) == (None, None)
