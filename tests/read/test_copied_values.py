"""A copied value is never the prompt's words, and doubt about its ends shows."""

import json

import pytest
from support.stub import stub_model, wants

from fieldwise import Extractor

ORDER = {"type": "string", "description": "The order's id, e.g. ORD-10422."}


def read(field, text, *written, **options):
    """The model writes a byte at a time, and is torn evenly between the values."""
    torn = wants(*(json.dumps({"order_id": value}) for value in written))
    model = stub_model(lambda runtime, so_far: 2 * torn(runtime, so_far) * [len(p) == 1 for p in runtime.pieces])
    result = Extractor({"order_id": field}, model=model, effort="fast", **options).predict(text)
    return result.value["order_id"], [str(reason) for reason in result.review_reasons], result.confidence


@pytest.mark.parametrize(
    "echo",
    ["string or null", "String", "order_id", "The order's id, e.g. ORD-10422.", "ORD-10422", "Lyon", "27 Mill Lane"],
)
def test_the_prompts_words_are_no_value(echo):
    assert read(ORDER, "Refund my order.", echo) == ("", ["not_stated /order_id"], 0)
    assert read(ORDER | {"type": ["string", "null"]}, "Refund my order.", echo)[:2] == (None, [])
    assert read(ORDER, f"It says {echo} here", echo)[:2] == (echo, [])


def test_a_blank_keeps_to_the_schema():
    assert read(ORDER | {"minLength": 2}, "Refund it.", "string or null")[:2] == ("??", ["not_stated /order_id"])
    assert read(ORDER | {"pattern": r"^ORD-\d+$"}, "Refund it.", "ORD-10422")[1] == ["not_stated /order_id"]


def test_the_callers_examples_lend_no_number_but_may_lend_a_class():
    examples = [("Where is A-7731?", {"order_id": "A-7731"}), ("A taxi.", {"order_id": "6100"})]
    assert read("string", "Refund it.", "A-7731", examples=examples)[0] == ""
    assert read("string", "Refund it.", "B-555", instructions="Ids look like B-555.")[0] == ""
    assert read("string", "A train.", "6100", examples=examples)[:2] == ("6100", [])


@pytest.mark.parametrize(
    ("description", "value"),
    [("The mood, such as calm or angry.", "angry"), ('The id, or "none".', "none"), ("8471 for computers.", "8471")],
)
def test_a_description_may_offer_a_value(description, value):
    assert read({"type": "string", "description": description}, "My laptop!", value)[:2] == (value, [])


def test_an_echo_leaves_a_list_and_is_blank_in_a_row():
    assert read(["string"], "Figs and plums", ["Figs", "list of string", "plums"])[:2] == (["Figs", "plums"], [])
    row = {"name": "string", "note": "string?", "kind": ["name", "other"]}
    value, reasons, _ = read([row], "Figs", [{"name": "string", "note": "string", "kind": "name"}])
    assert value == [{"name": "", "note": None, "kind": "name"}]
    assert reasons == ["not_stated /order_id/0/name", "uncertain /order_id"]


TOP, ADDRESS = "Orchard Supplies Ltd", "Unit 9, Long Acre Park, 12 Quarry Road, Little Horwood, Bucks"
TEXT = f"{TOP}\n{ADDRESS}\nTel 555 0100"


@pytest.mark.parametrize("field", ["string", "span", "string?", "span?"])
@pytest.mark.parametrize("rival", [f"{ADDRESS} Tel 555 0100", f"{TOP} {ADDRESS}", ADDRESS.removesuffix(", Bucks")])
def test_doubt_about_either_end_is_flagged(field, rival):
    assert read(field, TEXT, ADDRESS)[:2] == (ADDRESS, [])
    _, reasons, confidence = read(field, TEXT, ADDRESS, rival)
    assert (reasons, confidence < 0.6) == (["uncertain /order_id"], True)


def test_a_long_copy_with_a_slip_is_not_taken_for_prose():
    slipped = ADDRESS.replace("Long Acre ", "")
    assert read("string", TEXT, slipped, f"{slipped} Tel")[1] == ["uncertain /order_id"]


@pytest.mark.parametrize(
    ("field", "written", "is_imposed"),
    [
        ({"type": "string", "maxLength": 20}, ADDRESS, True),
        ({"type": "string", "maxLength": 17}, ADDRESS, True),
        ({"type": "string", "maxLength": len(TOP)}, TOP, False),
        ({"type": "string", "maxLength": 3}, "Tel", False),
        ("span", "Quarry Road West End", True),
        ([{"street": "span"}], [{"street": "the Quarry Road area"}], True),
    ],
)
def test_an_end_that_the_model_did_not_choose_is_in_doubt(field, written, is_imposed):
    assert read(field, TEXT, written)[1] == ["uncertain /order_id"] * is_imposed
