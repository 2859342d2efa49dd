"""Faults that have been reported against other constrained decoders."""

import json

import numpy as np
import pytest
from support.stub import favours, stub_model, wants

from fieldwise import Extractor, GenerationError, SchemaError


def record(**properties):
    return {"type": "object", "properties": properties, "required": list(properties)}


def both_ways(schema, model):
    extracted = Extractor(schema, model=model, embedder=None).predict("A note.").value
    return extracted, json.loads(model.generate("A note.", schema=schema).text)


@pytest.mark.parametrize("spare_rows", [40, -3])
def test_logits_and_tokenizer_may_differ_in_size(spare_rows):
    model = stub_model(lambda runtime, written: np.arange(runtime.size) / 10, spare_rows=spare_rows)
    for value in both_ways(record(code={"type": "string", "maxLength": 6}), model):
        assert isinstance(value["code"], str)
        assert len(value["code"]) <= 6
    runtime = model._engine.runtime
    assert max(map(max, runtime.paths)) < min(runtime.size, runtime.size - spare_rows)


@pytest.mark.parametrize("wanted", [1, 128, 255])
def test_each_of_255_options_with_a_long_common_start_is_reached_whole(wanted):
    options = [f"depot south gate locker {number:03}" for number in range(1, 256)]
    schema, answer = record(place={"enum": options}), {"place": options[wanted - 1]}
    model, text = stub_model(wants(json.dumps(answer))), f"It is in locker {wanted}."
    assert Extractor(schema, model=model, embedder=None).predict(text).value == answer
    assert json.loads(model.generate(text, schema=schema).text) == answer


@pytest.mark.parametrize("town", ["Århus", "京都", "جنوب", "🛶"])
def test_non_ascii_options_are_shown_and_returned_as_they_are(town):
    schema = json.loads(json.dumps(record(town={"enum": ["Århus", "京都", "جنوب", "🛶"]}), ensure_ascii=True))
    model = stub_model(wants(f'{{"town": "{town}"}}'))
    assert both_ways(schema, model) == ({"town": town},) * 2
    runtime = model._engine.runtime
    assert not any(b"\\u" in runtime.spell(path) for path in runtime.paths)


MIXED = [1, True, "1", 0, False, None, "null", 7.25, '3" pipe', "c\\d"]


@pytest.mark.parametrize("option", MIXED, ids=repr)
def test_options_keep_their_json_type(option):
    answer = json.dumps({"kind": option})
    model = stub_model(wants(answer))
    assert [json.dumps(value) for value in both_ways(record(kind={"enum": MIXED}), model)] == [answer] * 2


def test_options_that_python_takes_for_equal_stay_apart():
    result = Extractor(record(kind={"enum": MIXED}, off={"const": False}), model=stub_model()).predict("A note.")
    assert len(result.fields["/kind"].options) == 10
    assert result.value["off"] is False


@pytest.mark.parametrize("step", [1, -1])
def test_a_chain_of_references_equals_the_inlined_enum(step):
    definitions = [("Y", {"$ref": "#/$defs/C"}), ("C", {"enum": ["ash", "yew"]})]
    model = stub_model(wants('{"value": "yew"}', '"yew"'))
    referring = {"$ref": "#/$defs/Y", "$defs": dict(definitions[::step])}
    results = [Extractor(schema, model=model).predict("A note.") for schema in (referring, definitions[1][1])]
    assert results[0].fields == results[1].fields
    assert both_ways(referring, model) == ("yew", "yew")


def test_optional_is_not_nullable():
    schema = record(level={"anyOf": [{"type": "integer"}, {"type": "null"}]})
    schema["properties"] |= {"side": {"enum": ["left", "right"]}, "room": {"type": "string"}}
    model = stub_model(wants('{"level": null}', '{"level": null,', '{"side": null,', '{"room": null}'))
    result = Extractor(schema, model=model).predict("Nothing is said.")
    assert result.value == {"level": None}
    assert [result.fields[pointer].present for pointer in ("/level", "/side", "/room")] == [True, False, False]
    assert json.loads(model.generate("A note.", schema=schema).text).get("side", "left") is not None


@pytest.mark.parametrize("items", [{"enum": ["soy", "rye"]}, {"type": "string", "maxLength": 3}])
@pytest.mark.parametrize("fewest", [0, 1])
def test_an_array_can_be_empty_unless_min_items_forbids_it(items, fewest):
    model = stub_model(wants('{"has": []}', '{"has": {"soy": false', '{"has": {"rye": false'))
    for value in both_ways(record(has={"type": "array", "items": items, "minItems": fewest, "maxItems": 2}), model):
        assert (value["has"] == []) == (fewest == 0)


def test_white_space_cannot_go_on_for_ever():
    generation = stub_model(favours(rb"\s+")).generate("A note.", schema=record(open={"type": "boolean"}))
    assert generation.text in ('{"open": true}', '{"open": false}')
    assert generation.finish_reason == "stop"
    assert generation.usage.passes <= 8


def test_a_budget_that_ends_inside_a_value_gives_valid_json_marked_as_cut():
    schema, model = record(a={"type": "string"}, b={"type": "string"}), stub_model(favours(rb"z"))
    generation = model.generate("A note.", schema=schema, max_tokens=8)
    assert generation.finish_reason == "length"
    assert list(json.loads(generation.text)) == ["a", "b"]
    result = Extractor(schema, model=model).predict("A note.")
    assert set(result.value["a"]) == {"z"}
    assert {reason.field for reason in result.review_reasons if reason.code == "cut_short"} == {"/a", "/b"}
    with pytest.raises(GenerationError, match="budget of 8 tokens"):
        model.generate("A note.", regex="z+!", max_tokens=8)


@pytest.mark.parametrize(
    ("number", "low", "high"),
    [
        ({"type": "integer"}, 0, 1e45),
        ({"type": "number"}, 0, 1e140),
        ({"type": "integer", "minimum": -4, "maximum": 14}, -4, 14),
        ({"type": "integer", "minimum": -40, "maximum": 140}, -40, 140),
        ({"type": "number", "minimum": 0, "exclusiveMaximum": 1}, 0, 1 - 1e-16),
        ({"type": "number", "multipleOf": 0.25}, 0, 1e15),
    ],
)
def test_digits_end_and_stay_in_range(number, low, high):
    for value in both_ways(record(n=number), stub_model(favours(rb" ?9+|\."))):
        assert low <= value["n"] <= high


def test_declared_order_is_kept():
    schema = record(why={"type": "string", "maxLength": 2}, answer={"type": "boolean"})
    ruled = schema | {"if": {"properties": {"answer": {"const": True}}}, "then": {"required": ["why"]}}
    for value in (*both_ways(schema, model := stub_model()), *both_ways(ruled, model)):
        assert list(value) == ["why", "answer"]
    turned = record(**dict(reversed(schema["properties"].items())))
    assert [list(value) for value in both_ways(turned, model)] == [["answer", "why"]] * 2


@pytest.mark.parametrize(
    ("schema", "located"),
    [
        ({"type": "string", "pattern": "[xy"}, "#/pattern"),
        ({"enum": []}, "#: no value"),
        ({"$ref": "#/$defs/lost"}, r"#/\$ref"),
        ("", "not str"),
    ],
)
def test_a_bad_schema_is_located_and_harms_nothing(schema, located):
    model = stub_model()
    with pytest.raises(SchemaError, match=located):
        Extractor(schema, model=model)
    with pytest.raises(SchemaError, match=located):
        model.generate("A note.", schema=schema)
    assert both_ways({"const": 3}, model) == (3, 3)
