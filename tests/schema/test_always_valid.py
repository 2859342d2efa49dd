"""Whatever the model prefers, a value is valid or the schema is refused."""

import json
import random
import re
from pathlib import Path

import pytest
from support.judge import is_valid, random_model
from support.random_schemas import random_schema
from support.stub import stub_model, wants

from fieldwise import Extractor, SchemaError
from fieldwise.schema.keywords import ASSERTIONS
from fieldwise.schema.narrow.formats import FORMAT_PATTERNS, GRAMMAR_FORMATS

MODELS = [random_model(seed) for seed in range(2)]
DOCS = (Path(__file__).parents[2] / "docs" / "reference/schemas.md").read_text(encoding="utf-8")


def values_of(schema, model, max_tokens=40):
    yield Extractor(schema, model=model, embedder=None).predict("The parcel came on day 12.").value
    yield json.loads(model.generate("A note.", schema=schema, max_tokens=max_tokens).text)


def count_valid(seeds, model):
    valid = 0
    for seed in seeds:
        schema = random_schema(random.Random(seed))
        try:
            for value in values_of(schema, model, max_tokens=(5, 60)[seed % 2]):
                assert is_valid(schema, value), (seed, schema, value)
                valid += 1
        except SchemaError:
            pass
    return valid


def test_random_schemas_under_random_preferences():
    assert count_valid(range(200), MODELS[0]) > 320


def test_random_schemas_under_random_weights(tiny_model):
    assert count_valid(range(1000, 1012), tiny_model) > 16


def of(kind, **keywords):
    return {"type": kind, **keywords}


TEXT, WHOLE, FLAG = of("string", maxLength=3), of("integer"), of("boolean")
PAIR = {"type": "object", "properties": {"a": FLAG, "b": FLAG}}
# For each keyword: a schema, a value that it allows, and one that only that keyword forbids.
KEYWORDS = {
    "type": (WHOLE, 4, "4"),
    "enum": ({"enum": ["a", 2]}, 2, "b"),
    "const": ({"const": [1]}, [1], [2]),
    "$ref": ({"$ref": "#/$defs/n", "$defs": {"n": WHOLE}}, 4, "4"),
    "allOf": ({"allOf": [of("integer", minimum=3), {"maximum": 40}]}, 40, 41),
    "anyOf": ({"anyOf": [WHOLE, TEXT]}, "ab", True),
    "oneOf": (of("integer", oneOf=[{"minimum": 10}, {"maximum": 20}]), 21, 15),
    "not": (of("string", maxLength=4) | {"not": {"enum": ["no", "nope"]}}, "nop", "no"),
    "if": (WHOLE | {"if": {"minimum": 10}, "then": {"multipleOf": 5}}, 7, 17),
    "then": (WHOLE | {"if": {"minimum": 10}, "then": {"multipleOf": 5}}, 15, 17),
    "else": (WHOLE | {"if": {"minimum": 10}, "else": {"multipleOf": 5}}, 17, 7),
    "minLength": (of("string", minLength=2, maxLength=3), "é🛶", "🛶"),
    "maxLength": (TEXT, "é🛶x", "abcd"),
    "pattern": (of("string", pattern=r"^\W\d$"), "-1", "é1"),
    "format": (of("string", format="date"), "2024-02-29", "2023-02-29"),
    "minimum": (of("number", minimum=1.5), 1.5, 1.4),
    "maximum": (of("number", maximum=1.5), 1.5, 1.6),
    "exclusiveMinimum": (of("number", exclusiveMinimum=1.5), 1.6, 1.5),
    "exclusiveMaximum": (of("number", exclusiveMaximum=1.5), 1.4, 1.5),
    "multipleOf": (of("number", multipleOf=0.25), 1.75, 1.7),
    "items": (of("array", items=WHOLE), [1, 2], ["x"]),
    "prefixItems": (of("array", prefixItems=[WHOLE, TEXT], maxItems=2), [1, "x"], [1, 2]),
    "minItems": (of("array", items=WHOLE, minItems=2), [1, 2], [1]),
    "maxItems": (of("array", items=WHOLE, maxItems=1), [1], [1, 2]),
    "uniqueItems": (of("array", items=of("array", items=WHOLE, uniqueItems=True)), [[1, 2], [1, 2]], [[1, 1]]),
    "unevaluatedItems": ({"allOf": [of("array", prefixItems=[WHOLE])], "unevaluatedItems": False}, [1], [1, 2]),
    "properties": (PAIR, {"a": True}, {"a": 1}),
    "required": (PAIR | {"required": ["b"]}, {"b": True}, {}),
    "additionalProperties": (of("object", additionalProperties=WHOLE), {"k": 1}, {"k": "x"}),
    "patternProperties": (of("object", patternProperties={"^k": WHOLE}), {"k": 1}, {"k": "x"}),
    "propertyNames": (of("object", propertyNames={"pattern": "^k+$"}), {"kk": 1}, {"j": 1}),
    "minProperties": (PAIR | {"minProperties": 1}, {"b": True}, {}),
    "maxProperties": (PAIR | {"maxProperties": 1}, {"b": True}, {"a": True, "b": True}),
    "dependentRequired": (PAIR | {"dependentRequired": {"a": ["b"]}}, {"b": True}, {"a": True}),
    "dependentSchemas": (PAIR | {"dependentSchemas": {"a": {"required": ["b"]}}}, {"b": True}, {"a": True}),
    "unevaluatedProperties": ({"allOf": [PAIR], "unevaluatedProperties": False}, {"a": True}, {"c": True}),
}
REFUSED = {
    "contains": of("array", contains=WHOLE),
    "minContains": of("array", contains=WHOLE, minContains=2),
    "maxContains": of("array", contains=WHOLE, maxContains=2),
    "$dynamicRef": {"$dynamicRef": "#node"},
    "$recursiveRef": {"$recursiveRef": "#"},
}


def documented(*labels):
    lines = DOCS.partition("## Keywords")[2].splitlines()
    rows = [line.split("|")[2] for line in lines if line.startswith(tuple(f"| {x} |" for x in labels))]
    return set(re.findall(r"`([^`]+)`", " ".join(rows)))


def test_the_docs_list_every_keyword_and_format():
    assert documented("Any value", "Strings", "Numbers", "Arrays", "Objects") == set(KEYWORDS)
    assert documented("Refused") == set(REFUSED)
    assert {*KEYWORDS, *REFUSED} >= ASSERTIONS
    assert documented("Formats") == {*FORMAT_PATTERNS, *GRAMMAR_FORMATS}


@pytest.mark.parametrize("keyword", KEYWORDS)
def test_a_listed_keyword_is_enforced(keyword):
    schema, allowed, forbidden = KEYWORDS[keyword]
    assert is_valid(schema, allowed)
    assert not is_valid(schema, forbidden)
    text = json.dumps(allowed, ensure_ascii=False)
    assert stub_model(wants(text)).generate("A note.", schema=schema).text == text
    text = json.dumps(forbidden, ensure_ascii=False)
    tempted = stub_model(wants(text, f'{{"value": {text}}}'))
    assert all(is_valid(schema, value) for value in values_of(schema, tempted))


@pytest.mark.parametrize(
    ("low", "high"),
    [(0, 0.5), (17, 17.25), (1.5, 2), (1.5, 1.75), (1.5, None), (0, None), (None, 1.5), (-1.5, -1), (-0.5, 0)],
)
def test_an_exclusive_bound_is_never_written(low, high):
    bounds = {"exclusiveMinimum": low, "exclusiveMaximum": high}
    schema = of("number") | {keyword: bound for keyword, bound in bounds.items() if bound is not None}
    for text in (f"{low}", f"{high}", f"{low}0", "-0"):
        assert all(
            is_valid(schema, value) for value in values_of(schema, stub_model(wants(text, f'{{"value": {text}}}')))
        )


@pytest.mark.parametrize("keyword", REFUSED)
def test_a_refused_keyword_is_named_with_its_path(keyword):
    named = "contains" if "Contains" in keyword else keyword
    with pytest.raises(SchemaError, match=re.escape(f"#/properties/x/{named}: {named}")):
        Extractor({"properties": {"x": REFUSED[keyword]}})


@pytest.mark.parametrize("name", [*FORMAT_PATTERNS, *GRAMMAR_FORMATS])
def test_a_listed_format_is_met(name):
    schema = of("string", format=name)
    assert all(is_valid(schema, value) for value in values_of(schema, MODELS[1], max_tokens=12))


DRAFT_4, DRAFT_7 = ({"$schema": f"http://json-schema.org/draft-0{number}/schema#"} for number in (4, 7))
NODE = {"type": "object", "properties": {"next": {"anyOf": [{"$ref": "#"}, of("null")]}}, "required": ["next"]}
WILD = {
    "draft 4": DRAFT_4 | of("number", id="urn:example:n", minimum=0, exclusiveMinimum=True, maximum=1),
    "draft 7 tuple": DRAFT_7 | of("array", items=[WHOLE, TEXT], additionalItems=False, minItems=2),
    "draft 7 dependencies": DRAFT_7 | PAIR | {"required": ["a"], "dependencies": {"a": ["b"]}},
    "draft 2019": {"$schema": "https://json-schema.org/draft/2019-09/schema"} | of("array", items=[WHOLE], minItems=1),
    "definitions": {"$ref": "#/definitions/a b", "definitions": {"a b": PAIR}},
    "components": {"$ref": "#/components/schemas/Pet", "components": {"schemas": {"Pet": PAIR}}},
    "openapi": of("integer", format="int64", example=3, examples={"a": 1}, xml={"name": "n"}),
    "int64 bounds": of("integer", minimum=-(2**63), maximum=2**63 - 1),
    "double bounds": of("number", minimum=-1.7976931348623157e308, maximum=1.7976931348623157e308),
    "huge lengths": of("array", items=of("string", maxLength=2**63), maxItems=2**63),
    "careless annotations": PAIR | {"description": None, "title": 5, "required": ["a", "a"]},
    "inheritance": {"allOf": [PAIR, {"properties": {"c": TEXT}, "required": ["a", "c"]}]},
    "two patterns": {"allOf": [of("string", pattern="^a"), {"pattern": "z$"}], "maxLength": 4},
    "disjoint patterns": of("string", oneOf=[{"pattern": "^[a-z]{2}$"}, {"pattern": "^[0-9]{2}$"}]),
    "either property": {"properties": {"a": of(["string", "null"]), "b": of(["string", "null"])}}
    | {"oneOf": [{"required": ["a"]}, {"required": ["b"]}]},
    "keywords as names": {"properties": {"pattern": TEXT, "enum": TEXT, "$ref": FLAG, "type": FLAG, "": FLAG}},
    "linked list": NODE,
    "reference with siblings": of("array", items={"$ref": "#", "maxItems": 1}),
    "endless optional": {"properties": {"x": {"$ref": "#/$defs/x"}}}
    | {"$defs": {"x": of("array", items={"$ref": "#/$defs/x"}, minItems=1)}},
    "impossible variant": {"anyOf": [of("object", properties={"a": False}, required=["a"]), of("null")]},
    "unique pair": of("array", items=of("array", items={"enum": [1, 2, 3]}, uniqueItems=True, minItems=2), minItems=1),
    "closed map": of("object", patternProperties={"^k": WHOLE}, unevaluatedProperties=False),
    "anything": {},
    "true": True,
}


@pytest.mark.parametrize("name", WILD)
def test_schemas_as_they_are_found_give_a_value(name):
    assert all(is_valid(WILD[name], value) for model in MODELS for value in values_of(WILD[name], model))


def test_an_older_draft_need_not_be_named():
    for name in ("draft 4", "draft 7 tuple"):
        unnamed = {keyword: value for keyword, value in WILD[name].items() if keyword != "$schema"}
        assert all(is_valid(WILD[name], value) for value in values_of(unnamed, MODELS[0]))
