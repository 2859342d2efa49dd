"""The short form of a schema: `queue: [billing, tech]`, `urgent: bool`, `total: number?`."""

import re
from typing import Any

from fieldwise.core.errors import SchemaError
from fieldwise.core.values import to_json, to_pointer
from fieldwise.schema.keywords import ASSERTIONS, Schema, without
from fieldwise.schema.shapes import misshapen
from fieldwise.schema.spelling import ANNOTATIONS, KEYWORDS, closest, did_you_mean, likely_keyword

_TEXT = {"type": "string"}
_TYPES: dict[str, Schema] = {
    **{name: {"type": "boolean"} for name in ("bool", "boolean")},
    **{name: {"type": "integer"} for name in ("int", "integer")},
    **{name: {"type": "number"} for name in ("decimal", "float", "number")},
    **dict.fromkeys(("str", "string", "text"), _TEXT),
    "span": _TEXT | {"x-span": True},
    "date": _TEXT | {"format": "date"},
    "time": _TEXT | {"format": "iso-time"},
    **dict.fromkeys(("date-time", "datetime"), _TEXT | {"format": "iso-date-time"}),
    "email": _TEXT | {"format": "email"},
    "url": _TEXT | {"format": "uri"},
}
_RANGE = re.compile(r"(-?[0-9]{1,15}) ?\.\. ?(-?[0-9]{1,15})")
_REMEDY = "give bool, int, number, string, span, date, time, datetime, email, url, a range such as 1..5, or [a, b]"
# Rightly used, any of these shows a JSON Schema. The other keywords are also common names of fields.
_TELLING = frozenset({"allOf", "anyOf", "const", "enum", "if", "not", "oneOf", "properties", "required", "type"})
_KNOWN = KEYWORDS | ANNOTATIONS
_ABOUT = ("description", "title")


def is_json_schema(document: Schema) -> bool:
    wrong = dict(misshapen(document, "draft-07"))
    return any(key.startswith("$") or (key in _TELLING and key not in wrong) for key in document)


def is_short_form(document: Schema) -> bool:
    """Whether it has fields in the short form, and nothing that could only be JSON Schema."""
    if is_json_schema(document):
        return False
    wrong = dict(misshapen(document, "draft-07"))
    if any(key in ASSERTIONS and key not in wrong and not _is_short(value) for key, value in document.items()):
        return False
    document = without(document, "x-checks")
    only_types = all(isinstance(value, str) and _named(value) for value in document.values())
    has_schemas = any(
        isinstance(own := document[key], dict)
        and (is_json_schema(own) or "x-computed" in own)
        and not likely_keyword(key)
        for key in unknown_keys(document)
    )
    is_all_fields = (only_types or has_schemas) and bool(document) and ASSERTIONS.isdisjoint(document)
    return bool(short_fields(document)) or is_all_fields


def unknown_keys(document: Schema) -> list[str]:
    return [key for key in document if key not in _KNOWN and not key.startswith(("x-", "$"))]


def short_fields(document: Schema) -> list[str]:
    """The keys that mean nothing to JSON Schema and whose values are types of the short form."""
    has_rows = isinstance(rows := document.get("items"), list) and len(rows) == 1
    return [
        key
        for key in [*unknown_keys(document), *["items"] * has_rows]
        if _is_short(document[key])
        and (isinstance(document[key], str) or likely_keyword(key) not in ("enum", "properties", "required"))
    ]


def _is_short(value: Any) -> bool:
    if isinstance(value, dict):
        return not is_json_schema(value) and any(_is_short(own) for key, own in value.items() if key not in KEYWORDS)
    if isinstance(value, list):
        return bool(value) and all(_is_short(own) for own in value if isinstance(own, dict | list))
    return isinstance(value, str) and _named(value) is not None


def expand(document: Schema, *, only_fields: bool = False) -> Schema:
    """Unless `only_fields`, a title or description that is no type describes the record."""
    problems: list[tuple[str, str]] = []
    about = {key: document[key] for key in _ABOUT if not only_fields and _is_prose(document.get(key))}
    schema = _record({key: value for key, value in document.items() if key not in about}, "#", problems)
    if problems:
        raise SchemaError(problems)
    return about | schema


def why_no_type(value: Any) -> str:
    return f"{to_json(value)[:80]} is not a type{did_you_mean(_likely(value)) or f'; {_REMEDY}'}"


def _likely(value: Any) -> str | None:
    return closest(value.rstrip("?"), _TYPES, 0.75) if isinstance(value, str) else None


def _is_prose(value: Any) -> bool:
    return isinstance(value, str) and not _named(value) and not _likely(value)


def _record(fields: Schema, path: str, problems: list[tuple[str, str]]) -> Schema:
    properties = {}
    checks = {key: value for key, value in fields.items() if key == "x-checks"}
    for key, value in without(fields, *checks).items():
        name, place = key.removesuffix("?"), path + to_pointer([key])
        if name in properties:
            problems.append((place, f"there are two fields named {name!r}; drop one"))
        schema = _field(value, place, problems)
        properties[name] = schema if name == key else _nullable(schema)
    return {"type": "object", "properties": properties, "required": list(properties), **checks}


def _field(value: Any, path: str, problems: list[tuple[str, str]]) -> Schema:
    if isinstance(value, str) and (schema := _named(value)):
        return schema
    if isinstance(value, dict) and value:
        has_fields = any(isinstance(value[key], str) for key in short_fields(value))
        is_typed = "type" in value or "x-computed" in value
        is_schema = not has_fields and not is_short_form(value) and (is_json_schema(value) or is_typed)
        return value if is_schema else _record(value, path, problems)
    if isinstance(value, list) and len(value) == 1 and (isinstance(value[0], dict | list) or _named(str(value[0]))):
        return {"type": "array", "items": _field(value[0], f"{path}/0", problems)}
    if isinstance(value, list) and len(value) == 1 and _likely(value[0]):
        problems.append((f"{path}/0", why_no_type(value[0])))
    elif isinstance(value, list) and value and not any(isinstance(option, dict | list) for option in value):
        return {"enum": value}
    else:
        problems.append((path, why_no_type(value)))
    return {}


def _named(text: str) -> Schema | None:
    name = text.strip().lower()
    plain = name.removesuffix("?").rstrip()
    if bounds := _RANGE.fullmatch(plain):
        schema: Schema | None = {"type": "integer", "minimum": int(bounds[1]), "maximum": int(bounds[2])}
    else:
        schema = _TYPES.get(plain)
    return schema and (dict(schema) if plain == name else _nullable(schema))


def _nullable(schema: Schema) -> Schema:
    if "enum" in schema and "type" not in schema:
        return schema | {"enum": [*(option for option in schema["enum"] if option is not None), None]}
    return {"anyOf": [schema, {"type": "null"}]}
