"""What invoices and contracts need from a schema: exact amounts, times with no zone, scales and described rows."""

import copy
import datetime
import json
import pickle
from decimal import Decimal
from typing import Annotated

import pytest
from pydantic import AwareDatetime, BaseModel, Field, NaiveDatetime, create_model
from support.stub import stub_model, wants

from fieldwise import Extractor, SchemaError, Span
from fieldwise.read.task import check_grammars
from fieldwise.schema.decimals import json_number
from fieldwise.schema.keywords import MEANING, OPTION_MEANINGS
from fieldwise.schema.plan import compile_plan, compile_whole
from fieldwise.store.migrations import as_resumed


def record(annotation):
    return create_model("Record", x=(annotation, ...))


def field(schema):
    plan = compile_plan({"properties": {"x": schema}, "required": ["x"]} if isinstance(schema, dict) else schema)
    check_grammars(plan.fields)
    return plan.fields[1]


@pytest.mark.parametrize("printed", ["0.10", "-72.35", "98765432109876543210.12", "0.1234567890123456789", "1E+30"])
def test_a_decimal_keeps_every_digit(printed):
    value = pickle.loads(pickle.dumps(copy.deepcopy({"x": [json_number(Decimal(printed))]})))
    assert compile_plan(record(list[Decimal])).schema.typed(value).x == [Decimal(printed)]
    assert compile_plan(record(list[float])).schema.typed(value).x == [float(printed)]


def test_a_decimal_as_pydantic_2_13_describes_it_is_a_number():
    text = {"type": "string", "pattern": r"^(?!^[-+.]*$)[+-]?0*\d*\.?\d*$"}
    assert field({"anyOf": [{"type": "number"}, text, {"type": "null"}]}).schema == {"type": ["number"]}


@pytest.mark.parametrize(
    ("annotation", "wanted", "has_zone"),
    [
        (datetime.datetime, "2026-02-11T09:15:00", False),
        (datetime.datetime, "2026-02-11T09:15:00+01:00", True),
        (datetime.time, "09:15:00", False),
        (datetime.time, "09:15:00Z", True),
        (AwareDatetime, "2026-02-11T09:15:00", True),
        (NaiveDatetime, "2026-02-11T09:15:00Z", False),
    ],
)
def test_a_zone_is_demanded_only_where_pydantic_demands_it(annotation, wanted, has_zone):
    model = stub_model(wants(json.dumps({"x": wanted})))
    value = Extractor(record(annotation), model=model).predict(f"Meet at {wanted}.").value.x
    assert (value.hour, value.minute, value.tzinfo is not None) == (9, 15, has_zone)


def test_a_resumed_run_keeps_the_zone_that_it_demanded():
    meeting = record(datetime.datetime)
    resumed = compile_plan(as_resumed(meeting, meeting.model_json_schema())).schema
    assert (resumed.document, resumed.python_type) == (meeting.model_json_schema(), meeting)
    assert as_resumed(meeting, record(int).model_json_schema()) is meeting


class Row(BaseModel):
    """One line of the table."""

    name: Annotated[str, Span()] = Field(description="What was sold")
    code: Annotated[str | None, Span()]
    notes: Annotated[list[str], Span()]
    unit: Annotated[str, Field(description="Such as kg")] | None


def test_a_row_keeps_its_spans_and_descriptions():
    row = field(record(list[Row])).schema["items"]
    name, code, notes, unit = row["properties"].values()
    assert (row[MEANING], name[MEANING]) == ("One line of the table.", "What was sold")
    assert name["x-span"] is code["anyOf"][0]["x-span"] is notes["items"]["x-span"] is True
    assert unit["anyOf"][0] == {"type": ["string"], MEANING: "Such as kg"}


def test_a_span_is_refused_where_nothing_would_enforce_it():
    with pytest.raises(SchemaError, match="x-span cannot be enforced"):
        compile_whole(record(list[Row]))
    with pytest.raises(SchemaError, match="x-span cannot be enforced"):
        compile_plan(record(dict[str, Row]))
    with pytest.raises(SchemaError, match="x-span needs a string"):
        field({"items": {"properties": {"n": {"type": "number", "x-span": True}}}})


def test_options_inside_an_array_keep_their_descriptions():
    unit = {"oneOf": [{"const": "ea", "description": "Each"}, {"const": "bx"}], "description": "A unit"}
    assert field({"items": {"properties": {"u": unit}}}).schema["items"]["properties"]["u"][OPTION_MEANINGS] == [
        "Each",
        "",
    ]
    assert field({"items": unit}).item_description == "A unit"


@pytest.mark.parametrize(
    ("schema", "ordered"),
    [
        ({"enum": ["low", "high"], "x-ordered": True}, True),
        ({"anyOf": [{"enum": ["low", "high"], "x-ordered": True}, {"type": "null"}]}, True),
        ({"type": ["integer", "null"], "minimum": 1, "maximum": 5}, True),
        ({"enum": [30, 10, 20]}, True),
        ({"enum": [200, 404, 500]}, False),
        ({"enum": [0, 1]}, False),
        ({"enum": ["low", "mid", "high"]}, False),
    ],
)
def test_a_scale_is_known_as_one(schema, ordered):
    assert field(schema).ordered is ordered
