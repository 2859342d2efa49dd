"""Finds every number, date or time that a text prints. Which of them answers a field is for the model to say."""

from fieldwise.schema.keywords import Schema
from fieldwise.values.dates import find_dates
from fieldwise.values.locales import conventions
from fieldwise.values.mention import Printed, folded
from fieldwise.values.numbers import find_numbers, only_number
from fieldwise.values.times import find_times, with_times

__all__ = ["Printed", "check_locale", "find_printed", "printed_kind", "whole_number"]


def check_locale(locale: str | None) -> None:
    if locale is not None:
        conventions(locale)


def find_printed(text: str, kind: str, *, locale: str | None = None, description: str = "") -> list[Printed]:
    """The mentions of a "number", "date", "time" or "date-time", in order, in time linear in the text.

    Give the whole document, since one mention can settle another. Mentions overlap only where a plain space may be
    inside a number or between two, as in "2 150.00".
    """
    plain, style = folded(text), None if locale is None else conventions(locale)
    match kind:
        case "number":
            return find_numbers(plain, style, description)
        case "date":
            return find_dates(plain, style, description)
        case "time":
            return find_times(plain, style)
        case "date-time":
            return list(with_times(plain, find_dates(plain, style, description), find_times(plain, style)))
    raise ValueError(f"{kind!r} is no kind of printed value")


def whole_number(text: str, *, locale: str | None = None) -> Printed | None:
    """For a cell that holds one number, with at most a currency or a percent sign beside it."""
    return only_number(folded(text), None if locale is None else conventions(locale))


def printed_kind(schema: Schema) -> str | None:
    """For one case of a narrowed schema: "number", "date", "time" or "date-time", if it is one."""
    if "enum" in schema or "type" not in schema or schema.get("x-span"):
        return None
    if set(schema["type"]) <= {"number", "integer"}:
        return "number"
    kind = schema.get("description", "").removeprefix("iso-").removesuffix("-local")
    return kind if schema["type"] == ["string"] and kind in ("date", "time", "date-time") else None
