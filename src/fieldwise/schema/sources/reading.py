"""Turns a caller's schema (a Pydantic class, a dict, the short form, a preset, a file) into JSON Schema."""

import datetime
import importlib.util
import json
import re
import sys
from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from decimal import Decimal
from pathlib import Path
from typing import Any, get_origin

import pydantic

from fieldwise.core.errors import InputError, SchemaError
from fieldwise.core.text import read_text
from fieldwise.schema.keywords import ASSERTIONS, Schema, without
from fieldwise.schema.sources.openapi import with_nulls
from fieldwise.schema.sources.pydantic_types import ExactTypes
from fieldwise.schema.sources.short_form import expand, is_json_schema, is_short_form
from fieldwise.schema.sources.syntax import parse_schema as parse_schema

_WRAPPERS = ("function", "json_schema", "schema", "parameters", "input_schema")
_PYTHON_TYPES = (bool, int, float, str, Decimal, datetime.date, datetime.time, datetime.datetime)
_MAX_VALUES = 2_000_000  # YAML aliases can make a small file stand for a huge document


def is_pydantic_class(source: object) -> bool:
    return isinstance(source, type) and issubclass(source, pydantic.BaseModel) and source is not pydantic.BaseModel


@dataclass(frozen=True, slots=True)
class Stored:
    """A schema from a task file or an unfinished run. It is plain JSON Schema, whatever else it may look like."""

    document: Schema | bool
    python_type: type[pydantic.BaseModel] | None = None


def python_type_of(source: Any) -> type[pydantic.BaseModel] | None:
    return source.python_type if isinstance(source, Stored) else source if is_pydantic_class(source) else None


def as_given(source: Any) -> Schema | bool:
    """As JSON, before the short form or `nullable` is read."""
    document = _document(source)
    return _unwrapped(document) if isinstance(document, dict) else document


def to_document(source: Any) -> Schema | bool:
    """A JSON Schema of plain JSON values that shares nothing with `source`."""
    if isinstance(source, Stored):
        return source.document
    document = _document(source)
    if isinstance(document, bool) or is_pydantic_class(source):
        return document
    inner = _unwrapped(document)
    if not is_json_schema(inner) and is_short_form(without(document, *_WRAPPERS)):  # a field has a wrapper's name
        inner = document
    return dict(with_nulls(expand(inner) if is_short_form(inner) else inner))


def _document(source: Any) -> Schema | bool:
    if is_pydantic_class(source):
        try:
            source = source.model_json_schema(schema_generator=ExactTypes)
        except (pydantic.PydanticUserError, pydantic.PydanticUndefinedAnnotation) as error:
            raise SchemaError(f"{source.__name__} has no JSON Schema: {error.message}") from error
    if not isinstance(source, Mapping | bool):
        raise SchemaError(f"a schema is a Pydantic class or a JSON Schema dict, {_what_instead(source)}")
    try:
        document: Schema | bool = _plain(source, "#", [_MAX_VALUES])
    except RecursionError:
        raise SchemaError("the schema is nested too deeply or contains itself; use $ref for that") from None
    if isinstance(document, bool):
        return document
    return _from_preset(document) if _is_preset(document) else document


def _what_instead(source: object) -> str:
    if isinstance(source, pydantic.BaseModel):
        return f"not an instance; give the class {type(source).__name__} itself"
    if isinstance(source, type) or get_origin(source) is not None:
        name = source.__name__ if isinstance(source, type) else source
        return f"not {name}; make it a field of a BaseModel, or wrap it in pydantic.RootModel"
    return f"not {type(source).__name__}; read a schema file with json.load first"


def _unwrapped(document: Schema) -> Schema:
    """The schema inside a tool definition or response format, which on its own would allow any value."""
    for key in _WRAPPERS if ASSERTIONS.isdisjoint(document) or document.get("type") in _WRAPPERS else ():
        if isinstance(document.get(key), dict):
            return _unwrapped(document[key])
    return document


def _plain(value: Any, path: str, budget: list[int]) -> Any:
    budget[0] -= 1
    if budget[0] < 0:
        raise SchemaError(f"the schema holds more than {_MAX_VALUES:,} values; split it")
    if isinstance(value, Mapping):
        keys = [key if isinstance(key, str) else json.dumps(key, default=str) for key in value]
        return {
            _plain(key, path, budget): _plain(item, f"{path}/{key}", budget)
            for key, item in zip(keys, value.values(), strict=True)
        }
    if isinstance(value, list | tuple):
        return [_plain(item, f"{path}/{index}", budget) for index, item in enumerate(value)]
    if isinstance(value, type) and value in _PYTHON_TYPES:  # as in {"urgent": bool}
        return value.__name__.lower()
    try:
        text = json.dumps(value, allow_nan=False, ensure_ascii=False).encode()
    except (TypeError, ValueError):
        place = path.encode(errors="replace").decode()
        raise SchemaError([(place, f"{value!r} is not a JSON value; write it as one")]) from None
    return value if type(value) in (str, int, float, bool) else json.loads(text)


def _is_preset(document: Schema) -> bool:
    """A preset of the Parallel Constrained Decoding demo, or just its map of fields."""
    fields = document.get("schema", document)
    return (
        isinstance(fields, dict)
        and bool(fields)
        and all(isinstance(field, dict) and _preset_type(field) for field in fields.values())
        and ("schema" not in document or "properties" not in document)
        and (
            any(_preset_type(field) == "enum" for field in fields.values())
            or not any(name in ASSERTIONS or name in _WRAPPERS or name == "contentSchema" for name in fields)
        )
    )


def _preset_type(field: Schema) -> str | None:
    """The demo takes a type in any case, and has three more ways to say `enum`."""
    kind = field.get("type", "enum" if isinstance(field.get("choices"), list) else None)
    if not isinstance(kind, str):
        return None
    return "enum" if kind.lower() in ("choice", "selection") else kind.lower()


def _from_preset(preset: Schema) -> Schema:
    fields = preset.get("schema", preset)
    properties = {}
    for name, field in fields.items():
        properties[name] = {key: value for key, value in field.items() if key not in ("choices", "type")}
        if (kind := _preset_type(field)) != "enum":
            properties[name]["type"] = kind
        if kind == "enum" or ("choices" in field and kind != "boolean"):
            properties[name]["enum"] = field.get("choices", [])
    schema = {"type": "object", "properties": properties, "required": list(properties)}
    return schema | ({"description": preset["description"]} if "schema" in preset and "description" in preset else {})


def schema_from_fields(fields: Sequence[str]) -> Schema:
    """Each is a line of the short form, as `total: number?`, or else `total=number?` or `queue=billing,tech`."""
    document = {}
    for field in fields:
        name, written = (part.strip() for part in [*re.split("[:=]", field, maxsplit=1), ""][:2])
        if not name or not written:
            raise SchemaError(f"the field {field!r} needs a name and a type, as in urgent:bool or queue:billing,tech")
        if name in document:
            raise SchemaError(f"there are two fields named {name!r}; drop one")
        is_bare_list = "," in written and written[0] not in "[{"
        if written.endswith("?") and (is_bare_list or written[0] in "[{"):
            name, written = f"{name.removesuffix('?')}?", written[:-1]
        try:
            document[name] = parse_schema(f"[{written}]" if is_bare_list else written)
        except SchemaError as error:
            raise SchemaError(f"the field {field!r} is {error}") from error
    return expand(_plain(document, "#", [_MAX_VALUES]), only_fields=True)


def read_schema(place: str) -> Any:
    """The content of a JSON or YAML file, or the class that `file.py:Class` names."""
    file_name, _, class_name = place.rpartition(":")
    if file_name.endswith(".py"):
        return _import_class(Path(file_name), class_name)
    if place.endswith(".py"):
        raise SchemaError(f"name the Pydantic class too, as {place}:ClassName")
    try:
        content = parse_schema(read_text(Path(place)), is_json=place.lower().endswith(".json"))
    except SchemaError as error:
        raise SchemaError(f"{place}: {error}") from error
    if not isinstance(content, dict | bool):
        raise SchemaError(f"{place} does not hold a schema; it should be a JSON or YAML object")
    return content


def preset_text(place: str) -> str | None:
    """The sample text that a preset carries; None for any other kind of schema."""
    try:
        content = parse_schema(read_text(Path(place)))
    except (InputError, SchemaError):
        return None
    text = content.get("context") if isinstance(content, dict) and _is_preset(content) else None
    return text if isinstance(text, str) else None


def _import_class(path: Path, class_name: str) -> Any:
    spec = importlib.util.spec_from_file_location(f"_fieldwise_schema_{path.stem}", path)
    if spec is None or spec.loader is None or not path.is_file():
        raise SchemaError(f"there is no file {path}; check the path")
    module = sys.modules[spec.name] = importlib.util.module_from_spec(spec)
    sys.path.insert(0, str(path.parent))
    try:
        spec.loader.exec_module(module)
    except (Exception, SystemExit) as error:
        raise SchemaError(f"importing {path} failed with {type(error).__name__}: {error}") from error
    finally:
        sys.path.remove(str(path.parent))
    found = getattr(module, class_name, None)
    if not is_pydantic_class(found):
        raise SchemaError(f"{path} has no Pydantic class {class_name}; check the name")
    return found
