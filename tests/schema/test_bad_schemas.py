import random
import socket

import pytest
from support.random_schemas import random_schema

from fieldwise import Extractor, SchemaError
from fieldwise.api.model import generation_request

FLAG = {"type": "boolean"}


def paths_refused(schema):
    with pytest.raises(SchemaError) as caught:
        Extractor(schema, model="never loaded")
    return [path for path, _ in caught.value.problems]


def test_every_bad_path_is_listed_at_once():
    properties = {
        "a": {"type": "text"},
        "b": {"type": "string", "pattern": "(x"},
        "c": {"$ref": "#/$defs/lost"},
        "d": {"enum": []},
        "e": {"type": "string", "pattern": "^(?!no)"},
        "f": {"type": "array", "items": {"$ref": "#/$defs/held"}},
        "g/h": {"type": "string", "required": True},
        "i": FLAG | {"x-depends-on": ["nobody"]},
        "j": "string",
    }
    schema = {"properties": properties, "required": ["d"], "$defs": {"held": {"minItems": 1, "contains": FLAG}}}
    places = ["a/type", "b/pattern", "c/$ref", "d", "e/pattern", "g~1h/required", "i/x-depends-on", "j"]
    assert set(paths_refused(schema)) == {"#/$defs/held/contains", *(f"#/properties/{place}" for place in places)}


def nested(depth, wrap):
    schema = FLAG
    for _ in range(depth):
        schema = wrap(schema)
    return schema


def flags(count):
    return {"properties": {f"f{index}": FLAG for index in range(count)}}


def doubling(levels):
    step = {f"d{n}": {"allOf": [{"$ref": f"#/$defs/d{n + 1}"}] * 2} for n in range(levels)}
    return {"$ref": "#/$defs/d0", "$defs": step | {f"d{levels}": FLAG}}


def shared(count, schema):
    return {"properties": {f"f{index}": {"$ref": "#/$defs/one"} for index in range(count)}, "$defs": {"one": schema}}


def test_work_that_no_size_shows_runs_out_of_time(monkeypatch):
    """Checking this one value takes 2 ** 40 steps."""
    monkeypatch.setattr("fieldwise.schema.budget.COMPILE_SECONDS", 0.2)
    either = {"anyOf": [{"type": "array", "items": {"$ref": "#/$defs/either"}}] * 2}
    schema = {"enum": [nested(40, lambda inner: [inner])], "$ref": "#/$defs/either", "$defs": {"either": either}}
    with pytest.raises(SchemaError, match="seconds to compile"):
        Extractor(schema)


def test_the_limits_themselves_are_allowed():
    Extractor({"type": "string", "pattern": "^([a-z]{50}){40}(-[0-9]{60}){50}(:x{9}){60}$"})
    Extractor({"type": "string", "pattern": "^(x{100}){1000}$"})
    assert len(Extractor(flags(1000))._pipeline.task.plan.questions) == 1000
    assert len(Extractor({"enum": list(range(10_000))})._pipeline.task.plan.root.options) == 10_000
    deep = nested(32, lambda inner: {"anyOf": [{"properties": {"x": inner}, "type": "object"}, {"type": "null"}]})
    assert len(Extractor(deep["anyOf"][0]["properties"]["x"])._pipeline.task.plan.fields) == 32
    assert len(Extractor(nested(32, lambda inner: {"properties": {"x": inner}}))._pipeline.task.plan.fields) == 33


@pytest.mark.parametrize(
    ("schema", "limit"),
    [
        (flags(1001), "1,000"),
        ({"properties": {"a": flags(600), "b": flags(600)}}, "1,000"),
        ({"enum": list(range(10_001))}, "10,000"),
        (nested(33, lambda inner: {"properties": {"x": inner}}), "32 deep"),
        (nested(33, lambda inner: {"items": inner}), "32 deep"),
        (nested(3000, lambda inner: {"not": inner}), "too deeply"),
        (doubling(30), "subschemas"),
        ({"type": "string", "minLength": 10**9}, "10,000"),
        ({"type": "string", "pattern": "(x{9999}){9999}"}, "repeats too often"),
        ({"type": "integer", "multipleOf": 123456789}, "10,000"),
        ({"type": "array", "items": {"const": 2**70}, "prefixItems": [{}]}, "this large"),
        (flags(8) | {"maxProperties": 4}, "4,096"),
        (shared(11, {"enum": list(range(10_000))}), "100,000 options"),
        (shared(200, {"description": "long " * 12_000}), "10,000,000 characters"),
        ({"type": "string", "pattern": "x{60000}y{60000}"}, "100,000"),
        ({"type": "string", "pattern": "(" * 40 + "x" + ")+" * 40}, "100,000"),
        ({"type": "string", "pattern": "[" * 90_000}, "not a valid pattern"),
        ({"enum": ["b" * 27 + str(n) for n in range(2000)], "pattern": "^(b|bb)+$"}, "takes too long"),
    ],
    ids=range(18),
)
def test_more_is_refused_with_the_limit(schema, limit):
    with pytest.raises(SchemaError, match=limit):
        Extractor(schema)


def test_a_remote_reference_is_never_fetched():
    with socket.create_server(("127.0.0.1", 0)) as server:
        server.setblocking(False)
        assert paths_refused({"$ref": f"http://127.0.0.1:{server.getsockname()[1]}/schema.json"}) == ["#/$ref"]
        with pytest.raises(BlockingIOError):
            server.accept()


@pytest.mark.parametrize(
    "schema",
    [
        {"$ref": "#"},
        {"type": "object", "properties": {"again": {"$ref": "#"}}, "required": ["again"]},
        {"type": "number", "minimum": 2, "maximum": 1},
        {"type": "string", "pattern": "^ab$", "minLength": 3},
        {"type": "number", "minimum": float("nan")},
        {"enum": ["\ud800"]},
        {"enum": {1, 2}},
        False,
        ["type"],
        int,
    ],
    ids=ascii,
)
def test_a_schema_that_cannot_give_a_value_is_refused(schema):
    assert paths_refused(schema)
    with pytest.raises(SchemaError):
        generation_request("A note.", schema)


def test_a_damaged_schema_raises_nothing_but_a_schema_error():
    keywords = ["type", "items", "properties", "required", "enum", "$ref", "$id", "id", "$defs", "allOf", "if"]
    keywords += ["pattern", "minimum", "exclusiveMinimum", "maxLength", "dependencies", "x-span", "$schema", "schema"]
    junk = [None, True, -1, 1.5, "", "#", "#x", "http://[", [], [[]], [None], {}, {"a": 1}, {"a": {}}, 10**400]
    refused = 0
    for seed in range(500):
        chance = random.Random(seed)
        target = schema = random_schema(chance)
        while (inner := [value for value in target.values() if isinstance(value, dict)]) and chance.random() < 0.6:
            target = chance.choice(inner)
        target |= {chance.choice(keywords): chance.choice(junk) for _ in range(2)}
        try:
            Extractor(schema) if seed % 2 else generation_request("A note.", schema)
        except SchemaError:
            refused += 1
    assert 100 < refused < 500
