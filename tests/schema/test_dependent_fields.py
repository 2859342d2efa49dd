import itertools
import json
import math
from typing import Annotated, Literal

import pytest
from pydantic import BaseModel, Field
from support.judge import is_valid, random_model
from support.stub import stub_model, wants

from fieldwise import Extractor, SchemaError, Span

FLAG = {"type": "boolean"}


def record(**properties):
    return {"type": "object", "properties": properties, "required": list(properties)}


def predict(schema, *answers, text="A note."):
    return Extractor(schema, model=stub_model(wants(*answers))).predict(text)


@pytest.mark.parametrize(("country", "town"), [("DK", "Ribe"), ("FR", "Arles")])
def test_a_later_wave_sees_the_named_answers(country, town):
    schema = record(town={"type": "string", "x-depends-on": ["country"]}, country={"enum": ["DK", "FR"]})
    answers = ['{"town": "Nowhere",', '{"country": "DK", "town": "Ribe",', '{"country": "FR", "town": "Arles",']

    def logits(runtime, written):
        return wants(f'{{"country": "{country}"}}', *(answers if b'", "town"' in written[-40:] else ()))(
            runtime, written
        )

    assert Extractor(schema, model=stub_model(logits)).predict("A note.").value == {"town": town, "country": country}


def test_a_choice_can_wait_for_an_open_field_in_another_object():
    schema = record(why=record(text={"type": "string"}), late=FLAG | {"x-depends-on": "/why/text"})
    result = predict(schema, '{"why": {"text": "fog"}, "late": false}', '{"late": true}')
    assert result.value == {"why": {"text": "fog"}, "late": False}


@pytest.mark.parametrize("other", ["a", "b"])
def test_a_cycle_is_a_schema_error(other):
    with pytest.raises(SchemaError, match=r"x-depends-on: /. -> .*is a cycle"):
        Extractor(record(a=FLAG | {"x-depends-on": [other]}, b=FLAG | {"x-depends-on": ["a"]}))


BASE = record(size={"enum": ["s", "m", "l"]}, cold=FLAG)
BASE["properties"] |= {"van": {"enum": ["own", "hired"]}, "ice": FLAG}
RULES = [
    {
        "if": {"properties": {"size": {"const": "l"}}},
        "then": {"required": ["van"]},
        "else": {"not": {"required": ["van"]}},
    },
    {
        "dependentRequired": {"van": ["ice"]},
        "if": {"required": ["ice"]},
        "then": {"properties": {"cold": {"const": True}}},
    },
    {"oneOf": [{"required": ["van"]}, {"properties": {"cold": {"const": False}}}]},
]


@pytest.mark.parametrize("rule", RULES)
@pytest.mark.parametrize("seed", range(4))
def test_coupled_fields_take_the_likeliest_valid_combination(rule, seed):
    model = random_model(seed)
    free = Extractor(BASE, model=model).predict("A note.").fields
    combinations = {}
    for options in itertools.product(*(answer.options for answer in free.values())):
        value = {pointer[1:]: option.value for pointer, option in zip(free, options, strict=True) if option.present}
        if is_valid(BASE | rule, value):
            combinations[json.dumps(value)] = math.prod(option.probability for option in options)
    result = Extractor(BASE | rule, model=model).predict("A note.")
    assert json.dumps(result.value) == max(combinations, key=combinations.get)
    assert result.confidence == pytest.approx(max(combinations.values()) / sum(combinations.values()))


@pytest.mark.parametrize(("country", "code"), [('"DK"', "6760"), ('"NL"', "6760 AB"), ("null", "6760")])
def test_then_and_else_shape_an_open_field(country, code):
    schema = {
        "properties": {"country": {"enum": ["DK", "NL"]}, "code": {"type": "string"}},
        "required": ["code"],
        "if": {"properties": {"country": {"const": "NL"}}, "required": ["country"]},
        "then": {"properties": {"code": {"pattern": "^[0-9]{4} [A-Z]{2}$"}}},
        "else": {"properties": {"code": {"pattern": "^[0-9]{4}$"}}},
    }
    codes = (f'{{"country": {tag}, "code": "6760 AB"}}' for tag in ('"DK"', '"NL"', "null"))
    choosing, writing = wants(f'{{"country": {country},'), wants(*codes)
    model = stub_model(lambda runtime, path: (writing if b'"code":' in path[-20:] else choosing)(runtime, path))
    result = Extractor(schema, model=model).predict("A note.")
    assert result.value["code"] == code
    assert list(result.fields) == ["/country", "/code"]


def test_a_rule_that_tests_an_open_value_makes_its_object_one_field():
    claim = {"properties": {"sum": {"type": "integer"}, "signed": {"const": True}}, "required": ["sum"]}
    claim |= {"if": {"properties": {"sum": {"minimum": 1000}}}, "then": {"required": ["signed"]}}
    for total, expected in ((999, {"sum": 999}), (1000, {"sum": 1000, "signed": True})):
        answers = (f'{{"claim": {{"sum": {total}}},', f'{{"claim": {{"sum": {total},' * (total > 999))
        result = predict(record(claim=claim, late=FLAG), *answers)
        assert result.value["claim"] == expected
        assert list(result.fields) == ["/claim", *(f"/claim/{cell}" for cell in result.value["claim"]), "/late"]


class Card(BaseModel):
    kind: Literal["card"]
    digits: Annotated[str, Span()] = Field(pattern=r"^\d{4}$")
    state: Literal["paid", "declined"]


class Cash(BaseModel):
    kind: Literal["cash"]
    coins: int
    state: Literal["paid", "owed"]


class Sale(BaseModel):
    payment: Annotated[Card | Cash, Field(discriminator="kind")] | None


@pytest.mark.parametrize(
    "payment", [Card(kind="card", digits="4417", state="declined"), Cash(kind="cash", coins=31, state="owed"), None]
)
def test_a_discriminated_union_reads_the_chosen_variant_only(payment):
    members = payment.model_dump() if payment else {}
    answers = [json.dumps({"payment": members or None}), json.dumps({"payment": {"state": members.get("state")}})]
    result = predict(Sale, *answers[: 1 + bool(payment)], text="Paid with 4417.")
    assert result.value == Sale(payment=payment)
    assert set(result.fields) == {"/payment", *(f"/payment/{name}" for name in members)}
