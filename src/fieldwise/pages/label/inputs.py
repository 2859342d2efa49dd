"""The input that suits an open value, and what to tell a person whose entry does not fit."""

from typing import Any

from jsonschema.exceptions import best_match

from fieldwise.core.errors import InputError
from fieldwise.files.cells import parsed_json, read_number
from fieldwise.schema.fields import Field, OpenField
from fieldwise.schema.keywords import Schema
from fieldwise.schema.merge import intended_types
from fieldwise.schema.narrow.formats import FORMAT_PATTERNS
from fieldwise.schema.validation import validator_for

# What a format is called, and an example.
_FORMATS = {
    "date": ("a date", "2025-03-14"),
    "date-time": ("a date and time with its zone", "2025-03-14T09:30:00+01:00"),
    "date-time-local": ("a date and time", "2025-03-14T09:30:00"),
    "iso-date-time": ("a date and time", "2025-03-14T09:30:00"),
    "time": ("a time with its zone", "09:30:00+01:00"),
    "time-local": ("a time", "09:30:00"),
    "iso-time": ("a time", "09:30:00"),
    "email": ("an email address", "name@example.com"),
    "ipv4": ("an IPv4 address", "192.0.2.1"),
    "ipv6": ("an IPv6 address", "2001:db8::1"),
    "uuid": ("a UUID", "123e4567-e89b-42d3-a456-426614174000"),
}
_PICKERS = {
    "date": "date",
    "date-time-local": "datetime-local",
    "iso-date-time": "datetime-local",
    "time-local": "time",
    "iso-time": "time",
}
_LIMITS = {
    "minimum": "Give {} or more.",
    "maximum": "Give {} or less.",
    "exclusiveMinimum": "Give more than {}.",
    "exclusiveMaximum": "Give less than {}.",
    "multipleOf": "Give a multiple of {}.",
    "minLength": "Give at least {} characters.",
    "maxLength": "Give at most {} characters.",
    "minItems": "Give at least {} items.",
    "maxItems": "Give at most {} items.",
}


def input_for(field: OpenField) -> dict[str, Any]:
    """`kind` is the type of an HTML input."""
    name, types = _format_of(field.schema), intended_types(field.schema)
    if types <= {"integer", "number"}:
        return {"kind": "number"}
    example = _FORMATS[name][1] if name else '["first", "second"]' if types == {"array"} else ""
    return {"kind": _PICKERS.get(name, "text"), "example": example}


def plain_problem(field: Field, cell: str, error: InputError) -> str:
    """`error` is the cell reader's, which may quote a pattern or speak of JSON."""
    sentence = f"{str(error)[:1].upper()}{str(error)[1:]}."
    if not isinstance(field, OpenField):
        return sentence
    types, value = intended_types(field.schema), parsed_json(cell.strip())
    if types <= {"integer", "number"}:
        try:
            value = read_number(cell.strip(), decimal_commas=False)
        except InputError:
            return sentence
    if (violation := best_match(validator_for(field.schema).iter_errors(value))) is None:
        return sentence
    steps = [f"item {step + 1}" if isinstance(step, int) else step for step in violation.absolute_path]
    place, keyword = f"In {', '.join(steps)}: " if steps else "", str(violation.validator)
    if keyword in _LIMITS:
        return place + _LIMITS[keyword].format(violation.validator_value)
    if keyword in ("pattern", "format") and isinstance(violation.schema, dict):
        if name := _format_of(violation.schema):
            return place + "Write {}, as in {}.".format(*_FORMATS[name])
        return f"{place}This does not have the form that the schema asks for."
    if keyword == "type" and not steps:
        return "Give a whole number." if types == {"integer"} else f"Write this as a JSON {' or '.join(sorted(types))}."
    return f"{place}{violation.message[:200]}."


def _format_of(schema: Schema) -> str:
    """Narrowing leaves most formats as patterns. Blank for one that has no example here."""
    patterns = [part.get("pattern") for part in (schema, *schema.get("allOf", ()))]
    found = (name for name in _FORMATS if schema.get("format") == name or FORMAT_PATTERNS.get(name, "") in patterns)
    return next(found, "")
