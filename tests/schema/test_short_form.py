"""The short form, and typos in either form."""

import datetime
import json
import re
import warnings
from pathlib import Path

import pytest
from support.stub import stub_model, wants

from fieldwise import Extractor, SchemaError
from fieldwise.schema.plan import compile_plan
from fieldwise.schema.sources.reading import Stored, parse_schema, schema_from_fields, to_document
from fieldwise.store.migrations import as_resumed

TEXT, FLAG, NUMBER, NULL = ({"type": kind} for kind in ("string", "boolean", "number", "null"))


def record(**properties):
    return {"type": "object", "properties": properties, "required": list(properties)}


def test_the_example_in_the_docs():
    page = (Path(__file__).parents[2] / "docs" / "reference/schemas.md").read_text(encoding="utf-8")
    schema = parse_schema(re.search(r"## The short form\s+```yaml\n(.*?)```", page, re.DOTALL)[1])
    plan = compile_plan(schema)
    assert [field.pointer for field in plan.fields[1:]] == ["/queue", "/urgent", "/total", "/rating", "/items"]
    plan.schema.check(
        {"queue": "tech", "urgent": True, "total": None, "rating": 5, "items": [{"name": "a", "price": 2}]}
    )
    del schema["items"]
    value = Extractor(schema, model=stub_model(wants(json.dumps({"queue": "tech"})))).predict("A note.").value
    assert value["queue"] == "tech"
    assert list(value) == list(schema)


@pytest.mark.parametrize(
    ("text", "expected"),
    [
        ("a: Bool\nb: number?", record(a=FLAG, b={"anyOf": [NUMBER, NULL]})),
        ("a?: [yes, no]\nb: [x, null]", record(a={"enum": ["yes", "no", None]}, b={"enum": ["x", None]})),
        ("```yaml\r\na: str\r\n```\r\n", record(a=TEXT)),
        ("a: [[x, y]]", record(a={"type": "array", "items": {"enum": ["x", "y"]}})),
        ("items: [{n: number?}]", record(items={"type": "array", "items": record(n={"anyOf": [NUMBER, NULL]})})),
        ("a: str\nphone: {type: string, number: string}", record(a=TEXT, phone=record(type=TEXT, number=TEXT))),
        ("a: str\nb: {type: boolean, title: B}", record(a=TEXT, b=FLAG | {"title": "B"})),
        ("title: string\ndescription: text", record(title=TEXT, description=TEXT)),
        (
            "type: [bill, memo]\nformat: [pdf, eml]\nn: float",
            record(type={"enum": ["bill", "memo"]}, format={"enum": ["pdf", "eml"]}, n=NUMBER),
        ),
        ("description: A ticket\nlate: bool", {"description": "A ticket"} | record(late=FLAG)),
        ("name: str\nparameters: {n: float}", record(name=TEXT, parameters=record(n=NUMBER))),
        ("name: tool\nparameters: {n: float}", record(n=NUMBER)),
    ],
)
def test_what_it_stands_for(text, expected):
    assert to_document(parse_schema(text)) == expected == to_document(expected)


@pytest.mark.parametrize("field", [{"type": "boolean"}, {"enum": ["a", "b"], "description": "Which"}])
def test_every_field_may_be_json_schema(field):
    assert compile_plan({"first": field}).schema.document == record(first=field)


def test_python_types_in_a_dict():
    assert to_document({"a": bool, "b": [float], "c": datetime.date}) == to_document(
        {"a": "bool", "b": ["number"], "c": "date"}
    )


@pytest.mark.parametrize(
    "schema",
    [
        {},
        {"description": "Anything"},
        {"format": "date"},
        {"type": "string", "title": "text"},
        {"enum": ["a", "b"], "enumNames": ["A", "B"]},
        {"minimum": 1, "units": ["kg"]},
        {"items": [{"type": "string"}], "examples": [["a"]]},
        {"items": {"format": "date"}},
        {"$schema": "https://json-schema.org/draft/2020-12/schema", "tags": ["a"]},
        {"type": "string", "nullable": False, "x-formats": 1, "enumDescriptions": [], "propertyOrder": 1},
    ],
)
def test_json_schema_stays_json_schema_with_no_warning(schema):
    with warnings.catch_warnings(action="error"):
        assert compile_plan(schema).schema.document == schema


def test_a_stored_schema_keeps_the_meaning_that_it_had():
    schema = {"queue": ["billing", "tech"]}
    for source in (Stored(schema), as_resumed(schema, schema)):
        assert compile_plan(source).root.schema == {}
    assert len(compile_plan(as_resumed(schema, to_document(schema))).questions) == 1


@pytest.mark.parametrize(
    ("fields", "text"),
    [
        (["q: [a, b]", "u:bool", "t=number?", "r: 1..5"], "{q: [a, b], u: bool, t: number?, r: 1..5}"),
        (["q=a, no", "p: a,b?", "s: [a, b]?"], "{q: [a, no], p?: [a, b], s?: [a, b]}"),
    ],
)
def test_fields_from_the_command_line(fields, text):
    assert schema_from_fields(fields) == to_document(parse_schema(text))
    assert schema_from_fields(["type: string"]) == record(type=TEXT)


@pytest.mark.parametrize(
    ("fields", "cause"),
    [
        (["urgent"], "needs a name and a type"),
        (["a: int", "a=bool"], "two fields named 'a'"),
        (["a: int", "a?: bool"], "two fields named 'a'"),
        (["title: A note"], "is not a type; give bool"),
        (["a: [x"], "closing bracket is missing"),
    ],
)
def test_a_bad_field(fields, cause):
    with pytest.raises(SchemaError, match=cause):
        schema_from_fields(fields)


@pytest.mark.parametrize(
    ("schema", "message"),
    [
        ({"type": "object", "propertes": {"a": FLAG}}, "#/propertes: .* did you mean properties?"),
        ({"propertes": {"a": FLAG}, "requird": ["a"]}, "did you mean (properties|required)?"),
        (record(a=TEXT | {"max_length": 3}), "#/properties/a/max_length: .* did you mean maxLength?"),
        (record(a={"tpye": "string"}), "did you mean type?"),
        (record(a=TEXT | {"x-spam": True, "x-spans": True}), "did you mean x-span?"),
    ],
)
def test_a_misspelt_keyword_is_an_error(schema, message):
    with pytest.raises(SchemaError, match=message):
        compile_plan(schema)


@pytest.mark.parametrize(
    ("schema", "message"),
    [
        ({"total": "nmber"}, "allows any value.* did you mean number?"),
        ({"type": "string", "number": "int"}, "#/number: this is ignored"),
    ],
)
def test_a_typo_in_a_schema_that_works_is_a_warning(schema, message):
    with pytest.warns(UserWarning, match=message):
        assert compile_plan(schema).schema.document == schema


@pytest.mark.parametrize(
    ("schema", "message"),
    [
        ({"type": "bool"}, "did you mean boolean?"),
        (record(a={"type": ["Strng", "null"]}), "did you mean string?"),
        ({"type": "objct", "propertes": {}}, "did you mean object.*did you mean properties"),
        ({"a": "bool", "b": "nmber?"}, "#/b: .* did you mean number?"),
        ({"a": "bool", "b": ["strng"]}, "did you mean string?"),
        ({"a": "bool", "title": "strng"}, "did you mean string?"),
        ({"a": "bool", "b": {"type": "bool", "description": "B"}}, "did you mean boolean?"),
        ({"a": "bool", "b": None}, "#/b: null is not a type"),
    ],
)
def test_any_other_typo_is_an_error(schema, message):
    with pytest.raises(SchemaError, match=message):
        compile_plan(schema)


@pytest.mark.parametrize(
    ("text", "message"),
    [
        ('{"a": 1\n "b": 2}', "JSON at line 2, column 2: a comma or a closing bracket is missing"),
        ('{"pattern": "\\d"}', "JSON at line 1, column 14: a backslash must be written twice"),
        ("a:\n\tb: int", "YAML at line 2, column 1: a tab is used"),
        ("a: int\nb bool\nc: int", "YAML at line 2, column 1: a colon is missing"),
        ("a: int\nb: 'x\n\n", "YAML at line 2, column 4: a closing quote is missing"),
        ("a: int\nb: \0", "YAML at line 2, column 4: there is a control character"),
        ("```yaml\na:\u00a0int\nb: int\n```\n", "YAML at line 3, .* a no-break space"),
        ('{"a": 1 // one\n}', "line 1, column 9: JSON has no comments"),
        ("a: !!bool maybe", "a value cannot be read"),
    ],
)
def test_broken_text_gets_its_line_and_cause(text, message):
    with pytest.raises(SchemaError, match=message):
        parse_schema(text)
