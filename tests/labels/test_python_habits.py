import asyncio
import copy
import datetime
import pickle
import threading
from decimal import Decimal
from typing import Literal

import joblib
import numpy as np
import pandas as pd
import polars as pl
import pyarrow as pa
import pytest
from pydantic import AliasChoices, BaseModel, Field, computed_field, field_serializer
from support import tickets
from support.stub import stub_model, wants

from fieldwise import Document, Extractor, InputError
from fieldwise.labels.labelled import gather

NAMES = ("queue", "urgent")


class Ticket(BaseModel):
    queue: Literal["billing", "shipping", "tech"]
    urgent: bool


@pytest.fixture
def extractor():
    return Extractor(Ticket, model=tickets.model()).fit(*tickets.rows(80, *NAMES))


@pytest.mark.parametrize("column", [pd.Series, np.array, pl.Series, pa.array])
def test_columns_are_texts_and_labels(column):
    texts, labels = tickets.rows(40, "queue")
    values = column([label["queue"] for label in labels])
    extractor = Extractor(tickets.schema("queue"), model=tickets.model()).fit(column(texts), values)
    assert extractor.evaluate(column(texts), values).record["accuracy"] == 1


@pytest.mark.parametrize("frame", [pd.DataFrame, pl.DataFrame, pa.table])
def test_a_frame_holds_labels_and_is_never_its_column_names(frame, extractor):
    texts = ["refund now 1", "parcel soon 2"]
    report = extractor.evaluate(texts, frame({"queue": ["billing", "tech"], "urgent": [True, None]}))
    assert [(own["rows"], own["accuracy"]) for own in report.fields.values()] == [(2, 0.5), (1, 1)]
    whole = frame({"subject": texts, "body": texts})
    for call in (extractor.predict_many, extractor.suggest, extractor.drift, lambda own: extractor.fit(own, [{}, {}])):
        with pytest.raises(InputError, match="give the column"):
            call(whole)


def test_paths_and_documents_are_texts(extractor, tmp_path):
    (tmp_path / "a.html").write_text("<p>parcel <b>now</b> 1</p>")
    labels = [{"queue": "shipping"}, {"queue": "tech"}]
    assert extractor.evaluate([tmp_path / "a.html", Document("crash now 1")], labels).fields["/queue"]["accuracy"] == 1
    with pytest.raises(InputError, match=r"row 1: .*b\.pdf"):
        extractor.fit([tmp_path / "a.html", tmp_path / "b.pdf"], labels)


def test_pydantic_labels_are_read_under_the_schemas_names():
    class Line(BaseModel):
        price: Decimal = Field(alias="unitPrice")

    class Bill(BaseModel):
        total: Decimal = Field(validation_alias="sum", serialization_alias="out")
        day: datetime.date = Field(validation_alias=AliasChoices("due", "deadline"))
        paid: bool = Field(default=False, exclude=True)
        count: int = None
        lines: list[Line]

        @field_serializer("day")
        def _day(self, day):
            return day.strftime("%d/%m")

        @computed_field
        def double(self) -> Decimal:
            return 2 * self.total

    label = Bill.model_validate({"sum": "12.50", "deadline": "2025-03-04", "lines": [{"unitPrice": "0.10"}]})
    truth = gather(Extractor(Bill)._pipeline.task.plan, ["a"], [label]).truths[0]
    found = {field.pointer: value for field, value in truth.values.items() if field.path}
    assert found == {"/sum": 12.5, "/due": "2025-03-04", "/paid": False, "/count": None, "/lines": [{"unitPrice": 0.1}]}


def test_a_default_is_a_label_and_leaving_the_field_out_gives_it():
    class Note(BaseModel):
        kind: Literal["memo", "bill"] = "memo"

    extractor, texts = Extractor(Note, model=stub_model(wants('{"kind": null}'))), tickets.rows(12)[0]
    results = list(extractor.predict_many(texts))
    assert results[0].to_dict()["value"] == {}
    assert extractor.evaluate(texts, [result.value for result in results]).record["accuracy"] == 1
    assert extractor.evaluate(texts, [Note(kind="bill")] * 12).record["accuracy"] == 0
    assert extractor.fit(texts, [Note()] * 12).predict(texts[0]).to_dict()["value"] == {"kind": "memo"}


def test_a_fitted_extractor_pickles_without_its_model(extractor):
    again, before = pickle.loads(pickle.dumps(extractor)), extractor.predict("refund now 1")
    assert (again.predict("refund now 1").fields, again.fit_report) == (before.fields, extractor.fit_report)
    assert again.predict("refund now 1").value == Ticket(queue="billing", urgent=True)
    assert copy.copy(extractor)._pipeline is extractor._pipeline


def test_another_process_opens_the_same_model(tiny_model):
    extractor = Extractor(tickets.schema("urgent"), model=tiny_model, embedder=None)
    found, _ = joblib.Parallel(n_jobs=2)(joblib.delayed(call)("abc") for call in (extractor.predict, len))
    assert found.fields == extractor.predict("abc").fields


@pytest.mark.parametrize("frame", [pd.DataFrame, pl.DataFrame, pa.table])
def test_a_frame_comes_back_with_the_columns_of_a_run(frame, extractor):
    given = frame({"queue": [7, 8, 9], "body": ["refund now 1", None, "crash soon 2"]})
    found = extractor.predict_frame(given, text="body")
    assert type(found) is type(given)
    table = pa.table(found)
    assert table.column_names[:4] == ["queue", "body", "fieldwise_queue", "queue_probability"]
    assert table.select(["queue", "fieldwise_queue", "urgent", "needs_review"]).to_pydict() == {
        "queue": [7, 8, 9],
        "fieldwise_queue": ["billing", None, "tech"],
        "urgent": [True, None, False],
        "needs_review": [False, True, False],
    }
    assert "row 1: the text is empty" in table["error"][1].as_py()
    assert len(extractor.predict_frame(given[:0], text="body")) == 0
    with pytest.raises(InputError, match=r"no column 'text'.*body"):
        extractor.predict_frame(given)


def test_a_pandas_frame_keeps_its_index_and_types(extractor):
    index = pd.Index(["b", "a", "b"], name="key")
    given = pd.DataFrame(
        {0: ["refund", "parcel", "crash"], "when": pd.Categorical(["now", "soon", "now"])}, index=index
    )
    found = extractor.predict_frame(given, text=[0, "when"])
    pd.testing.assert_frame_equal(found[given.columns], given)
    assert (list(found["queue"]), found["urgent"].dtype) == (["billing", "shipping", "tech"], "boolean")


def test_apredict_leaves_the_loop_free_and_a_cancelled_one_stops():
    entered, released, passes = threading.Event(), threading.Event(), []

    def logits(runtime, written):
        passes.append(entered.set() or released.wait(60))
        return [20.0 * (piece == b"x") for piece in runtime.pieces]

    schema = {"type": "object", "properties": {"s": {"type": "string", "minLength": 200}}, "required": ["s"]}

    async def main():
        task = asyncio.create_task(Extractor(schema, model=stub_model(logits)).apredict("abc"))
        await asyncio.to_thread(entered.wait, 60)
        task.cancel()
        await asyncio.wait([task])
        released.set()
        assert task.cancelled()
        return await Extractor(tickets.schema("odd"), model=tickets.model()).apredict("abc")

    assert asyncio.run(main()).value == {"odd": tickets.answer("abc")["odd"]}  # it waits for the threads
    assert all(passes)
    assert len(passes) < 50
