import json

import pytest

from fieldwise import FieldwiseError, SchemaError
from fieldwise.schema.plan import compile_plan
from fieldwise.schema.sources.reading import preset_text, read_schema, to_document

SCHEMA = {
    "type": "object",
    "properties": {"town": {"enum": ["Århus", "Nîmes", "São Paulo", "A Coruña"]}},
    "required": ["town"],
}
FIELDS = {
    "late": {"type": "boolean", "description": "Whether it was late"},
    "route": {"type": "enum", "choices": ["SEA", "AIR"], "description": "How it went"},
}


@pytest.mark.parametrize("encoding", ["utf-8", "utf-8-sig", "utf-16", "cp1252"])
def test_a_schema_file_as_editors_save_it(tmp_path, encoding):
    path = tmp_path / "schema.json"
    path.write_bytes(json.dumps(SCHEMA, indent="\t", ensure_ascii=False).replace("\n", "\r\n").encode(encoding))
    assert read_schema(str(path)) == SCHEMA


def test_yaml_means_what_its_author_meant(tmp_path):
    path = tmp_path / "schema.yaml"
    path.write_text("properties:\n  a: {enum: [no, on, 010, 2024-05-01, 1e3, true, null]}\n  b: {type: [string, null]}")
    assert read_schema(str(path))["properties"] == {
        "a": {"enum": ["no", "on", "010", "2024-05-01", 1000.0, True, None]},
        "b": {"type": ["string", "null"]},
    }


@pytest.mark.parametrize(
    ("name", "content", "cause"),
    [
        ("s.json", '{"type": "object",}', "not valid JSON.*line 1"),
        ("s.json", "", "not valid JSON"),
        ("s.yaml", "a: [", "not valid YAML"),
        ("s.yaml", "a: !!python/name:os.getcwd", "not valid YAML"),
        ("s.yaml", "just words", "does not hold a schema"),
        ("s.py:Missing", "", "no Pydantic class Missing"),
        ("s.py:Record", "1 / 0", "ZeroDivisionError"),
        ("s.py", "", "ClassName"),
    ],
)
def test_a_bad_file_is_named_with_the_cause(tmp_path, name, content, cause):
    (tmp_path / name.partition(":")[0]).write_text(content)
    with pytest.raises(SchemaError, match=cause) as caught:
        read_schema(str(tmp_path / name))
    assert str(tmp_path) in str(caught.value)


def test_a_missing_file(tmp_path):
    with pytest.raises(FieldwiseError, match="check the path"):
        read_schema(str(tmp_path / "lost.json"))


def test_a_class_in_a_file(tmp_path):
    source = "from __future__ import annotations\nfrom pydantic import BaseModel\n"
    source += "class Outer(BaseModel):\n    inner: Inner\nclass Inner(BaseModel):\n    late: bool\n"
    (tmp_path / "records.py").write_text(source)
    plan = compile_plan(read_schema(f"{tmp_path / 'records.py'}:Outer"))
    assert [question.key for question in plan.questions] == ["/inner/late"]


def test_a_preset_or_its_fields_alone(tmp_path):
    preset = {"id": "p", "title": "Parcels", "context": "It came by sea.", "schema": FIELDS}
    for source in (preset, FIELDS):
        late, route = compile_plan(source).fields[1:]
        assert (late.options, route.options, route.description) == ((True, False), ("AIR", "SEA"), "How it went")
    assert [question.key for question in compile_plan({"late": FIELDS["late"]}).questions] == ["/late"]
    (tmp_path / "p.json").write_text(json.dumps(preset))
    assert preset_text(str(tmp_path / "p.json")) == "It came by sea."
    (tmp_path / "p.yaml").write_text("context: It flew.\nschema:\n  late: {type: boolean}")
    assert preset_text(str(tmp_path / "p.yaml")) == "It flew."


@pytest.mark.parametrize("kind", [{}, {"type": "Enum"}, {"type": "choice"}, {"type": "selection"}, {"type": "string"}])
def test_a_preset_keeps_its_choices_however_it_names_their_type(kind):
    fields = {"late": {"type": "Boolean"}, "route": kind | {"choices": ["SEA", "AIR"]}}
    for source in ({"title": "Parcels", "schema": fields}, fields):
        assert [field.options for field in compile_plan(source).fields[1:]] == [(True, False), ("AIR", "SEA")]


@pytest.mark.parametrize(
    "wrapper",
    [
        {"name": "n", "strict": True, "schema": SCHEMA},
        {"type": "json_schema", "json_schema": {"name": "n", "schema": SCHEMA}},
        {"type": "function", "function": {"name": "n", "parameters": SCHEMA}},
        {"name": "n", "input_schema": SCHEMA},
    ],
)
def test_a_tool_definition_gives_the_schema_inside_it(wrapper):
    assert to_document(wrapper) == SCHEMA


@pytest.mark.parametrize(
    ("schema", "options"),
    [
        ({"type": "boolean"}, (True, False)),
        ({"type": ["boolean", "null"]}, (True, False, None)),
        ({"const": "x"}, ("x",)),
        ({"enum": ["b", 10, None, 9, "a"]}, (9, 10, "a", "b", None)),
        ({"enum": ["low", "high"], "x-ordered": True}, ("low", "high")),
        ({"type": "integer", "exclusiveMinimum": 0, "maximum": 3}, (1, 2, 3)),
        ({"type": "integer", "minimum": 1, "maximum": 100, "multipleOf": 50}, (50, 100)),
        ({"anyOf": [{"enum": ["a"]}, {"type": "null"}]}, ("a", None)),
        ({"oneOf": [{"const": "a"}, {"enum": ["a", "b"]}]}, ("b",)),
        ({"type": "string", "enum": ["a", 1, None]}, ("a",)),
    ],
)
def test_bounded_schemas_list_their_options(schema, options):
    assert compile_plan(schema).root.options == options


def test_options_and_members_keep_their_descriptions():
    described = {"oneOf": [{"const": "b", "description": "the\n second"}, {"const": "a", "title": "the first"}]}
    assert compile_plan(described).root.option_descriptions == ("the first", "the second")
    assert compile_plan({"type": "array", "items": described}).root.member_descriptions == ("the first", "the second")
