import json
import random
import re
from typing import Annotated

import pytest
from pydantic import BaseModel, Field
from support.judge import random_model
from support.stub import stub_model, wants
from support.tiny import sentencepiece_tokenizer

from fieldwise import Extractor, GenerationError, SchemaError, Span

SPAN = {"type": "string", "x-span": True}
TEXT = '  Cafe\u0301 Århus 👨‍👩‍👧 sent "a", "b"} C:\\tmp\\n\nto '
TEXT += "札幌市中央区\ton <|im_end|> day ORD-104233, see x@example.org. "


def read(schema, model, text=TEXT):
    return Extractor({"properties": {"x": schema}, "required": ["x"]}, model=model, embedder=None).predict(text)


def meaning(piece, **options):
    return stub_model(wants(json.dumps({"x": piece}, ensure_ascii=False)), **options)


@pytest.mark.parametrize("tokenizer", [None, sentencepiece_tokenizer()], ids=["bytes", "sentencepiece"])
@pytest.mark.parametrize(
    "piece",
    ["Cafe\u0301", "Århus 👨‍👩‍👧", "幌市", 'sent "a', '"a"', "C:\\tmp\\n\nto", "<|im_end|> day", "example.org."],
)
def test_a_span_is_the_text_at_its_offsets(piece, tokenizer):
    answer = read(SPAN, meaning(piece, tokenizer=tokenizer)).fields["/x"]
    assert (answer.value, answer.span) == (piece, (TEXT.index(piece), TEXT.index(piece) + len(piece)))


@pytest.mark.parametrize(("wanted", "given"), [("Cafe", "Cafe\u0301"), ("👨", "👨‍👩‍👧"), ("Årh", "Århus")])
def test_a_span_splits_no_word_accent_or_emoji(wanted, given):
    assert read(SPAN, meaning(wanted)).value["x"].startswith(given)


def test_offsets_prefer_the_place_where_the_words_stand_alone():
    assert read(SPAN, meaning("art"), "A party for art.").fields["/x"].span == (12, 15)


@pytest.mark.parametrize(
    ("limits", "piece"),
    [
        ({"pattern": r"^ORD-\d{6}$"}, "ORD-104233"),
        ({"pattern": r"(^ORD-\d{6}$)|(^INV$)"}, "ORD-104233"),
        ({"pattern": r"^04\d$"}, "042"),
        ({"pattern": r"^\p{Han}{6}$"}, "札幌市中央区"),
        ({"format": "email", "pattern": "org$"}, "x@example.org"),
    ],
)
def test_a_pattern_leaves_only_the_piece_that_matches(limits, piece):
    assert {read(SPAN | limits, random_model(seed)).value["x"] for seed in range(3)} == {piece}


def test_random_texts_and_preferences_give_verbatim_pieces():
    letters = [
        '"',
        ",",
        "}",
        "\\",
        "\n",
        "\r",
        " ",
        " ",
        "a",
        "b",
        "7",
        "é",
        "e\u0301",
        "札",
        "🛶",
        "\x00",
        "\x7f",
        "\u2028",
        "]",
    ]
    models = [random_model(seed) for seed in range(2)]
    for seed in range(60):
        chance = random.Random(seed)
        text = "".join([*chance.choices(letters, k=12), " a7 ", *chance.choices(letters, k=12)])
        limits = chance.choice([{}, {"maxLength": 3}, {"minLength": 2}, {"pattern": "7"}, {"pattern": r"^\w\d$"}])
        answer = read(SPAN | limits, models[seed % 2], text).fields["/x"]
        assert answer.value == text[slice(*answer.span)] == answer.value.strip() != ""
        pieces = read({"type": "array", "items": SPAN | limits, "minItems": 1, "maxItems": 3}, models[0], text).value[
            "x"
        ]
        assert all(piece in text and re.search(limits.get("pattern", "(?s:.)"), piece) for piece in pieces)


@pytest.mark.parametrize("pattern", [r"^ORD-\d{6}$", r"\d{6}", r"^[a-z ]+ORD-\d+$"])
def test_a_match_is_found_in_a_long_text(pattern):
    chance = random.Random(0)
    words = ["".join(chance.choices("abcdefgh", k=5)) for _ in range(4000)]
    text = " ".join([*words[:2000], "ORD-104233", *words[2000:]])
    model = stub_model(wants(f'{{"x": "{words[1999]} ORD-104233"}}'), context_length=40_000)
    assert read(SPAN | {"pattern": pattern}, model, text).value["x"].endswith("ORD-104233")


class Ticket(BaseModel):
    order: Annotated[str | None, Span()] = Field(pattern=r"^ORD-\d{6}$")
    towns: list[Annotated[str, Span()]]
    codes: list[Annotated[str, Span(), Field(pattern=r"^INV-\d+$")]]


def test_with_no_match_a_span_is_null_or_an_error():
    model = stub_model(wants('{"order": "ORD-999999",', '{"towns": [],', '{"codes": ["INV-1"]}'))
    result = Extractor(Ticket, model=model).predict("No number is given.")
    assert result.value == Ticket(order=None, towns=[], codes=[])
    assert result.fields["/order"].probability == 1
    with pytest.raises(GenerationError, match=r"/x: no piece of the text.*nullable"):
        read(SPAN | {"pattern": "INV"}, model)


def test_a_list_of_spans_is_verbatim():
    towns = ["Århus", 'sent "a", "b"', "C:\\tmp\\n\nto", "札幌"]
    model = stub_model(wants(json.dumps({"towns": towns}, ensure_ascii=False)))
    assert Extractor(Ticket, model=model).predict(TEXT).value.towns == towns
    assert all(
        town in TEXT
        for town in Extractor(Ticket, model=stub_model(wants('{"towns": ["Oslo"]}'))).predict(TEXT).value.towns
    )


def test_a_span_that_outlasts_its_budget_is_closed_and_flagged():
    text = "札幌 qzj " * 100
    result = read(SPAN, meaning(text.strip()), text)
    assert text.startswith(result.value["x"])
    assert "cut_short" in [reason.code for reason in result.review_reasons]


def test_a_text_given_as_json_has_no_offsets():
    answer = read(SPAN, meaning("Ribe"), {"town": "Ribe"}).fields["/x"]
    assert (answer.value, answer.span) == ("Ribe", None)


@pytest.mark.parametrize("schema", [SPAN | {"type": "integer"}, SPAN | {"enum": ["a"]}])
def test_a_span_elsewhere_is_refused_by_name(schema):
    with pytest.raises(SchemaError, match="/x-span: x-span"):
        read(schema, stub_model())
