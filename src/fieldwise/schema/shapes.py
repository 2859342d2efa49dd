"""What each keyword's value must be. Annotations may be anything, as they often are in real schemas."""

from collections.abc import Callable, Iterator
from typing import Any

from fieldwise.core.values import to_json
from fieldwise.schema.keywords import ALL_TYPES, COUNTS, LIST_OF_SUBSCHEMAS, MAP_OF_SUBSCHEMAS, ONE_SUBSCHEMA, Schema
from fieldwise.schema.spelling import did_you_mean, likely_type

Shape = tuple[Callable[[Any], bool], str]


def _is_schema(value: Any) -> bool:
    return isinstance(value, dict | bool)


def _is_number(value: Any) -> bool:
    return type(value) in (int, float)


def _is_names(value: Any) -> bool:
    return isinstance(value, list) and all(isinstance(name, str) for name in value)


def _is_types(value: Any) -> bool:
    names = [value] if isinstance(value, str) else value
    return _is_names(names) and bool(names) and ALL_TYPES.issuperset(names)


def _map_of(fits: Callable[[Any], bool]) -> Callable[[Any], bool]:
    return lambda value: isinstance(value, dict) and all(map(fits, value.values()))


_TEXT: Shape = (lambda value: isinstance(value, str), "a string")
_FLAG: Shape = (lambda value: isinstance(value, bool), "true or false")
_LATEST: dict[str, Shape] = {
    **dict.fromkeys((*ONE_SUBSCHEMA, "additionalItems"), (_is_schema, "one schema")),
    **dict.fromkeys(LIST_OF_SUBSCHEMAS, (lambda value: isinstance(value, list) and bool(value), "a list of schemas")),
    **dict.fromkeys(MAP_OF_SUBSCHEMAS, (lambda value: isinstance(value, dict), "an object of schemas")),
    **dict.fromkeys(COUNTS, (lambda value: _is_number(value) and value >= 0 and not value % 1, "a count")),
    **dict.fromkeys(("exclusiveMaximum", "exclusiveMinimum", "maximum", "minimum"), (_is_number, "a number")),
    **dict.fromkeys(("$id", "$ref", "format", "pattern"), _TEXT),
    **dict.fromkeys(("uniqueItems", "x-ordered", "x-span"), _FLAG),
    "dependencies": (_map_of(lambda value: _is_schema(value) or _is_names(value)), "an object of schemas or lists"),
    "dependentRequired": (_map_of(_is_names), "an object of lists of names"),
    "enum": (lambda value: isinstance(value, list), "a list of values"),
    "multipleOf": (lambda value: _is_number(value) and value > 0, "a number above 0"),
    "required": (_is_names, "a list of names, on the object that holds them"),
    "type": (_is_types, f"one or more of {', '.join(sorted(ALL_TYPES))}"),
    "x-checks": (lambda value: isinstance(value, str) or _is_names(value), "a list of expressions, each in quotes"),
    "x-computed": (lambda value: isinstance(value, str), "an expression in quotes"),
    "x-depends-on": (lambda value: isinstance(value, str) or _is_names(value), "a list of field names or pointers"),
}
_TUPLES = _LATEST | {"items": (lambda value: isinstance(value, dict | bool | list), "a schema or a list of them")}
_DRAFT_4 = _TUPLES | dict.fromkeys(("exclusiveMaximum", "exclusiveMinimum"), _FLAG) | {"id": _TEXT}


def misshapen(schema: Schema, draft: str) -> Iterator[tuple[str, str]]:
    """Each keyword of this one subschema whose value is of the wrong kind, and what it should be."""
    shapes = {"draft2020-12": _LATEST, "draft-04": _DRAFT_4}.get(draft, _TUPLES)
    for keyword, value in schema.items():
        if keyword in shapes and not shapes[keyword][0](value):
            yield keyword, f"{keyword} must be {shapes[keyword][1]}, not {to_json(value)[:80]}{_hint(keyword, value)}"


def _hint(keyword: str, value: Any) -> str:
    names = [value] if isinstance(value, str) else value if _is_names(value) else []
    return did_you_mean(next(filter(None, map(likely_type, names)), None)) if keyword == "type" else ""
