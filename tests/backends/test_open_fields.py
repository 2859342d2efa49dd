import datetime
import json
import math
import uuid
from decimal import Decimal
from typing import Literal

import pydantic
import pytest
from pydantic import BaseModel, Field, field_validator
from support.judge import random_model
from support.reading import read
from support.stub import stub_model, wants
from support.tiny import sentencepiece_tokenizer

from fieldwise import Extractor, GenerationError


def record(**properties):
    return {"type": "object", "properties": properties, "required": list(properties)}


def meaning(value, **options):
    """A model that gives each member of `value` when asked for it alone."""
    members = (json.dumps({name: member}, ensure_ascii=False) for name, member in value.items())
    return stub_model(wants(*members), **options)


class Line(BaseModel):
    item: str
    count: int = Field(gt=0)
    price: Decimal = Field(max_digits=7, decimal_places=2)


class Part(BaseModel):
    name: str
    parts: list["Part"]


class Invoice(BaseModel):
    seller: str = Field(alias="from", max_length=30)
    issued: datetime.date
    paid: datetime.datetime | None
    total: Decimal
    reference: int | str
    lines: list[Line]
    parts: list[Part]
    taxes: dict[Literal["vat", "duty"], float]
    labels: set[str]
    place: tuple[float, float]
    note: str = "none"


INVOICE = {
    "from": 'Café "Nord" 札幌',
    "issued": "2024-02-29",
    "paid": None,
    "total": 1234567.89,
    "reference": "A\\7",
    "lines": [{"item": "rope", "count": 2, "price": 19.99}, {"item": "tar\n", "count": 1, "price": 0.07}],
    "parts": [{"name": "hull", "parts": [{"name": "keel", "parts": []}]}],
    "taxes": {"duty": 0.5},
    "labels": ["sea", "sea", "air"],
    "place": [55.3, -8.75],
    "note": None,
}


@pytest.mark.parametrize("tokenizer", [None, sentencepiece_tokenizer()], ids=["bytes", "sentencepiece"])
def test_every_kind_of_open_value_comes_back_typed(tokenizer):
    result = Extractor(Invoice, model=meaning(INVOICE, tokenizer=tokenizer), threshold=0).predict("An invoice.")
    assert result.value == Invoice.model_validate_json(json.dumps(INVOICE | {"note": "none"}))
    assert (result.value.total, result.value.lines[0].price) == (Decimal("1234567.89"), Decimal("19.99"))
    assert result.to_dict()["value"]["labels"] == ["sea", "air"]
    assert [pointer for pointer in result.fields if pointer.count("/") == 1] == [f"/{name}" for name in INVOICE]
    assert result.fields["/lines/1/count"].value == 1
    assert all(0 < answer.probability <= 1 for answer in result.fields.values())
    # The text prints no date.
    assert [(reason.code, reason.field) for reason in result.review_reasons] == [("not_stated", "/issued")]


class Strict(BaseModel):
    few_digits: Decimal = Field(max_digits=4)
    cents: Decimal = Field(decimal_places=2, ge=0, le=Decimal("99.5"))
    naive: pydantic.NaiveDatetime
    clock: datetime.time
    key: pydantic.UUID4


@pytest.mark.parametrize("seed", range(6))
def test_what_pydantic_checks_beyond_its_json_schema_is_met(seed):
    assert isinstance(Extractor(Strict, model=random_model(seed)).predict("A note.").value.key, uuid.UUID)


@pytest.mark.parametrize("failure", [ValueError, KeyError])
def test_a_failing_validator_is_an_error_that_carries_the_raw_value(failure):
    class Even(BaseModel):
        count: int

        @field_validator("count")
        @classmethod
        def is_even(cls, count):
            raise failure("it is odd")

    extractor = Extractor(Even, model=meaning({"count": 31}))
    with pytest.raises(GenerationError, match=r"Even.*it is odd") as caught:
        extractor.predict("A note.")
    assert caught.value.raw_value == {"count": 31}
    assert next(extractor.predict_many(["A note."], errors="return")).raw_value == {"count": 31}


def test_the_probability_is_that_of_the_choices_made():
    def logits(runtime, written):
        odds = {b'"x":': {b" ": 1}, b'": ': {b"7": 3, b"8": 1}, b": 7": {b"}": 2, b",": 1, b"0": 1}}
        own = odds.get(written[-4:]) or odds.get(written[-3:], {})
        return [math.log(own.get(piece, 1e-12)) for piece in runtime.pieces]

    answer = Extractor(record(x={"type": "integer"}), model=stub_model(logits)).predict("A note.").fields["/x"]
    assert (answer.value, answer.probability) == (7, pytest.approx(3 / 4 * 3 / 4))


def test_passes_follow_the_longest_value_and_forced_tokens_take_none():
    value = {f"f{index}": f"qzjxkwv{index}" for index in range(8)}
    model = meaning(value)
    passes = []
    for names in (["f0"], value):
        extractor = Extractor(record(**{name: {"type": "string"} for name in names}), model=model)
        passes.append(extractor.predict("A note.").usage.passes)
    assert passes[0] == passes[1]
    forced = Extractor(record(f0={"type": "string", "pattern": "^qzjxkwvqqzjxkwvq[01]$"}), model=model)
    assert forced.predict("A note.").usage.passes <= 5 < passes[0]


def test_fields_decoded_together_equal_fields_decoded_one_at_a_time(tiny_model):

    schema = record(
        name={"type": "string", "maxLength": 20},
        code={"type": "string", "pattern": r"^[A-Z]{2}-\d{4}$"},
        day={"type": "string", "format": "date"},
        amount={"type": "number", "minimum": 0, "maximum": 5000},
        quote={"type": "string", "x-span": True},
        counts={
            "type": "array",
            "items": {"type": "integer", "minimum": 0, "maximum": 99},
            "minItems": 1,
            "maxItems": 3,
        },
        late={"type": "boolean"},
    )
    text = "The parcel came a week after the promised day and the invoice was charged twice."
    extractor = Extractor(schema, model=tiny_model)
    together = extractor.predict(text)
    for field in extractor._pipeline.task.plan.fields[1:-1]:
        reading = read(extractor, text, [field])
        assert list(reading.written) == [field]
        alone, answer = reading.written[field], together.fields[field.pointer]
        assert alone.value == answer.value
        doubt = 0.5 if alone.is_imposed else 1  # cut by maxLength, or fitted to the text
        assert doubt * alone.probability * (1 - alone.unstated) == pytest.approx(answer.probability, rel=1e-3, abs=0)


def test_a_value_is_closed_where_the_context_ends():
    endless = stub_model(
        lambda runtime, written: [20.0 * (piece == b"z") for piece in runtime.pieces], context_length=1300
    )
    result = Extractor(
        record(notes={"type": "array", "items": {"type": "string"}, "minItems": 2}), model=endless
    ).predict("A.")
    assert len(result.value["notes"]) == 2
    assert ("cut_short", "/notes") in [(reason.code, reason.field) for reason in result.review_reasons]


PLACE = record(area={"enum": ["harbour", "old town"]}, near={"type": ["string", "null"]})


@pytest.mark.parametrize(
    ("first", "second"), [("harbour", None), ("the Anchor by the harbour", "the Anchor"), ("harbour", "harbour")]
)
def test_a_nullable_field_that_took_its_neighbours_words_is_read_again_seeing_them(first, second):
    model = stub_model(wants(json.dumps({"near": first}), json.dumps({"area": "harbour", "near": second})))
    extractor = Extractor(PLACE, model=model)
    plan = extractor._pipeline.task.plan
    reading = read(extractor, "A café by the harbour.", settled=plan.fields)  # as after a fit
    assert reading.value_of(plan.root) == {"area": "harbour", "near": second}


def test_a_field_with_words_of_its_own_is_read_once():
    model = stub_model(wants('{"near": "harbourside"}', '{"area": "harbour", "near": null}'))
    assert Extractor(PLACE, model=model).predict("A café by the harbour.").value["near"] == "harbourside"


def test_a_required_field_that_copied_an_earlier_one_is_read_again():
    model = stub_model(wants('{"seller": "Nord",', '{"buyer": "Nord"}', '{"seller": "Nord", "buyer": "Sud"}'))
    schema = record(seller={"type": "string"}, buyer={"type": "string"})
    assert Extractor(schema, model=model).predict("Nord sold to Sud.").value == {"seller": "Nord", "buyer": "Sud"}
