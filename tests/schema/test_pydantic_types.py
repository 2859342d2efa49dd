"""What Pydantic checks but leaves out of its JSON Schema, against a model that means to break it."""

import dataclasses
import json
import math
from decimal import Decimal
from typing import Annotated, Literal

import pytest
from pydantic import AfterValidator, BaseModel, BeforeValidator, Field, HttpUrl, create_model
from support.stub import stub_model, wants

from fieldwise import Extractor, SchemaError, Span


def read(annotation, *wanted, text="A note.", default=...):
    model = stub_model(wants(*(json.dumps({"x": value}) for value in wanted)))
    return Extractor(create_model("Record", x=(annotation, default)), model=model).predict(text).value.x


@pytest.mark.parametrize("validator", [BeforeValidator, AfterValidator])
@pytest.mark.parametrize("kind", [int, float, Decimal])
def test_a_bound_after_a_validator_is_enforced(kind, validator):
    assert 10 <= read(Annotated[kind, validator(lambda value: value), Field(ge=10, lt=kind(100))], 4200) < 100


def test_a_web_address_gets_its_scheme():
    assert str(read(HttpUrl, "htt:longer", "http://a.example/b")) == "http://a.example/b"


def test_whole_number_keys():
    assert read(dict[int, bool], {"seven": True}, {"7": True}) == {7: True}


def test_a_default_need_not_be_json():
    assert read(float, 2.5, default=math.inf) == 2.5


class Card(BaseModel):
    kind: Literal["card"] = "card"
    number: int


class Cash(BaseModel):
    kind: Literal["cash"] = "cash"
    coins: bool


def test_a_tag_with_a_default_is_still_written():
    payments = list[Annotated[Card | Cash, Field(discriminator="kind")]]
    assert read(payments, [{"number": 4}], [{"kind": "card", "number": 4}]) == [Card(number=4)]


@pytest.mark.parametrize("annotation", [Annotated[list[str], Span()], Annotated[list[str] | None, Span]])
def test_a_span_on_a_list_speaks_of_its_items(annotation):
    assert read(annotation, ["rope", "tarp"], ["rope", "tar"], text="Send rope and tar.") == ["rope", "tar"]


def test_a_pattern_between_word_boundaries():
    annotation = Annotated[str, Span(), Field(pattern=r"\bINV-\d+\b")]
    assert read(annotation, "Pay INV-12 now", text="Pay INV-12 now.") == "INV-12"
    assert read(Annotated[str, Field(pattern=r"^\b[-a]{2}\b$")], "--") == "aa"
    with pytest.raises(SchemaError, match="/pattern: pattern cannot be enforced"):
        read(Annotated[str | None, Field(pattern=r"\b\d+%\b")])


@pytest.mark.parametrize(
    ("source", "remedy"),
    [
        (dataclasses.make_dataclass("Plain", ["a"]), "not Plain; .*RootModel"),
        (list[Card], r"not list\[.*RootModel"),
        (BaseModel, "not BaseModel"),
        (Card(number=4), "the class Card itself"),
    ],
)
def test_another_kind_of_type_is_refused_with_the_remedy(source, remedy):
    with pytest.raises(SchemaError, match=remedy):
        Extractor(source)
