"""Checks a schema's size and draft, and values against schemas. Nothing here touches the network."""

from collections.abc import Callable, Iterator
from fractions import Fraction
from functools import cache
from itertools import filterfalse
from typing import Any

import jsonschema
from jsonschema import validators
from referencing import Registry

from fieldwise.core.errors import SchemaError
from fieldwise.core.values import to_pointer
from fieldwise.schema.budget import check_time
from fieldwise.schema.keywords import MAX_DEPTH, MAX_FIELDS, MAX_OPTIONS, Schema
from fieldwise.schema.patterns import matches

_DRAFTS = (jsonschema.Draft202012Validator, jsonschema.Draft7Validator, jsonschema.Draft4Validator)
_FORMATS = jsonschema.FormatChecker(())
_FORMATS.checkers = {
    name: check
    for name, check in jsonschema.Draft202012Validator.FORMAT_CHECKER.checkers.items()
    if name in ("date", "date-time", "email", "ipv4", "ipv6", "time", "uuid")
}


def possible_drafts(document: Schema | bool) -> tuple[Any, ...]:
    """The validator class of the draft that the document names, or else those to try, newest first."""
    _check_size(document, "#", 0)
    named = None
    if isinstance(document, dict) and isinstance(uri := document.get("$schema"), str):
        address = uri.partition("://")[2].rstrip("#/")
        found = (validators.validator_for({"$schema": f"{s}://{address}"}, default=None) for s in ("http", "https"))  # type: ignore[arg-type]
        named = next((draft for draft in found if draft is not None), None) if address.startswith("json-") else None
    if named is jsonschema.Draft3Validator:
        raise SchemaError([("#/$schema", "draft 3 is not supported; use draft 4 or later")])
    return (named,) if named else _DRAFTS


def _check_size(value: Any, path: str, depth: int) -> None:
    """Refuses an oversized document before the slower checks see it."""
    if depth > 4 * MAX_DEPTH:  # a level of fields takes up to four levels of JSON
        raise SchemaError([(path, f"the schema is nested more than {MAX_DEPTH} deep; flatten it")])
    if isinstance(value, list) and len(value) > MAX_OPTIONS + 1:  # one may be null
        raise SchemaError([(path, f"{len(value):,} options are more than the limit of {MAX_OPTIONS:,}")])
    if isinstance(value, dict) and path.endswith("/properties") and len(value) > MAX_FIELDS:
        raise SchemaError([(path, f"{len(value):,} fields are more than the limit of {MAX_FIELDS:,}")])
    for key, item in value.items() if isinstance(value, dict) else enumerate(value) if isinstance(value, list) else ():
        if isinstance(item, dict | list):
            _check_size(item, path + to_pointer([key]), depth + 1)


def _pattern(validator: Any, pattern: str, value: Any, schema: Schema) -> Iterator[Exception]:
    if isinstance(value, str) and not matches(pattern, value):
        yield jsonschema.ValidationError(f"{value!r} does not match {pattern!r}")


def _pattern_properties(validator: Any, members: Schema, value: Any, schema: Schema) -> Iterator[Exception]:
    for name in value if isinstance(value, dict) else ():
        for pattern in (pattern for pattern in members if matches(pattern, name)):
            yield from validator.descend(value[name], members[pattern], path=name, schema_path=pattern)


def _additional_properties(validator: Any, member: Any, value: Any, schema: Schema) -> Iterator[Exception]:
    for name in value if isinstance(value, dict) else ():
        if name in schema.get("properties", ()) or any(matches(p, name) for p in schema.get("patternProperties", ())):
            continue
        if member is False:
            yield jsonschema.ValidationError(f"the property {name!r} is not in the schema")
        else:
            yield from validator.descend(value[name], member, path=name)


def _multiple_of(validator: Any, step: float, value: Any, schema: Schema) -> Iterator[Exception]:
    # In decimal, as written: in binary floating point, 19.99 is no multiple of 0.01.
    if validator.is_type(value, "number") and Fraction(str(value)) % Fraction(str(step)):
        yield jsonschema.ValidationError(f"{value!r} is not a multiple of {step}")


def _timed(keyword: Callable[..., Any]) -> Callable[..., Any]:
    def check(*arguments: Any) -> Any:
        check_time()
        return keyword(*arguments)

    return check


@cache
def _exact(draft: Any) -> Any:
    """Patterns go through `matches`, which knows Unicode classes and cannot hang."""
    keywords: dict[str, Callable[..., Any]] = {
        "additionalProperties": _additional_properties,
        "multipleOf": _multiple_of,
        "pattern": _pattern,
        "patternProperties": _pattern_properties,
    }
    keywords |= {
        name: _timed(draft.VALIDATORS[name]) for name in ("$ref", "allOf", "anyOf", "enum", "oneOf", "properties")
    }
    return validators.extend(draft, keywords)  # type: ignore[no-untyped-call]


def validator_for(schema: Schema | bool, draft: Any = jsonschema.Draft202012Validator) -> Any:
    if isinstance(schema, dict):  # a `$schema` reached again through `$ref` would undo the exact keywords
        schema = {keyword: value for keyword, value in schema.items() if keyword != "$schema"}
    return _exact(draft)(schema, registry=Registry(), format_checker=_FORMATS)


def first_violation(validator: Any, value: Any, is_excused: Callable[[Any], bool] = lambda error: False) -> str | None:
    error = jsonschema.exceptions.best_match(filterfalse(is_excused, validator.iter_errors(value)))
    return None if error is None else f"{to_pointer(error.absolute_path) or 'the value'}: {_short(error.message)}"


def _short(message: str) -> str:
    return message if len(message) <= 200 else f"{message[:120]} ... {message[-70:]}"
