"""Reads what a person typed in a cell as a value of one field."""

import json
import re
import unicodedata
from collections.abc import Iterator, Sequence
from contextlib import suppress
from decimal import Decimal
from typing import Any

from fieldwise.core.errors import InputError
from fieldwise.core.values import identity
from fieldwise.files.table import StoredNumber, cell_text, listed, loose
from fieldwise.schema.decimals import json_number
from fieldwise.schema.fields import ABSENT, Field, Marker, OpenField, SetField
from fieldwise.schema.merge import intended_types
from fieldwise.schema.narrow.formats import FORMAT_PATTERNS
from fieldwise.schema.validation import first_violation, validator_for
from fieldwise.values.printed import Printed, find_printed, whole_number

_TRUE = {"true", "yes", "y", "t", "1", "1.0", "x", "on", "✓", "✔", "wahr", "ja", "vrai", "oui", "verdadero", "sí"}
_FALSE = {"false", "no", "n", "f", "0", "0.0", "off", "falsch", "nein", "faux", "non", "falso"}
_NULL = {"null", "none", "n/a", "#n/a", "nan", "\\n"}
_MIDNIGHT = re.compile(r"[ T](?:0?0:00(?::00(?:\.0+)?)?Z?|12:00(?::00)? AM)$")
_BESIDE_DATE = re.compile(r"(?i)(?:[^\W\d]+\.?,|(?:mon|tue|wed|thu|fri|sat|sun)\w*)?[\s.]*")  # a weekday
_LONGEST_VALUE = 100  # characters, of a number or a date


def as_truth(cell: Any) -> bool | None:
    word = cell_text(cell.number if isinstance(cell, StoredNumber) else cell).strip().casefold()
    return True if word in _TRUE else False if word in _FALSE else None


def means_null(cell: Any) -> bool:
    return cell is None or (isinstance(cell, str) and cell.strip().casefold() in _NULL)


def takes_null(field: Field) -> bool:
    """In a label, null also stands for an optional field that is left out."""
    return None in field.options or ABSENT in field.options


def is_date(field: OpenField) -> bool:
    return {"pattern": FORMAT_PATTERNS["date"]} in field.schema.get("allOf", ())


def parsed_json(cell: Any) -> Any:
    """The array or object that a text cell spells, or else the cell itself."""
    if isinstance(cell, str) and cell.lstrip().startswith(("[", "{")):
        with suppress(ValueError, RecursionError):
            return json.loads(cell)
    return cell


def spelt_alike(options: Sequence[Any]) -> bool:
    """Whether two options, such as 1 and "1", would be the same text. Such a field's cells hold JSON."""
    values = [option for option in options if not isinstance(option, Marker)]
    return len({cell_text(value) for value in values}) < len(values)


class _Options:
    """Looks a cell up among a list of values, by ever looser spellings."""

    def __init__(self, options: Sequence[Any], *, is_text: bool) -> None:
        self.values = [option for option in options if not isinstance(option, Marker)]
        self._exact = {identity(value): value for value in self.values}
        self._holds_json = is_text and spelt_alike(options)
        self._spellings: list[tuple[Any, dict[str, list[Any]]]] = [(_folded, {}), (loose, {})]
        for spell, index in self._spellings:
            for value in (value for value in self.values if isinstance(value, str)):
                index.setdefault(spell(value), []).append(value)

    def read(self, cell: Any) -> Any:
        if self._holds_json:
            with suppress(ValueError, KeyError, TypeError, RecursionError):
                return self._exact[identity(json.loads(cell))]
        text = cell_text(cell)
        for value in (cell, text.strip()):
            with suppress(KeyError, TypeError):
                return self._exact[identity(value)]
        for spell, index in self._spellings:
            found = index.get(spell(text), [])
            if len(found) > 1:
                raise InputError(f"{listed([text])} could be {listed(found)}; spell it exactly")
            # A minus sign is no mere joining mark.
            if found and text.strip().startswith("-") == found[0].startswith("-"):
                return found[0]
        for value in self._other_readings(cell, text):
            with suppress(KeyError, TypeError):
                return self._exact[identity(value)]
        raise InputError(f"{listed([text[:80] if cell is not None else None])} is not one of {listed(self.values)}")

    def _other_readings(self, cell: Any, text: str) -> Iterator[Any]:
        with suppress(InputError):
            number = read_number(cell if isinstance(cell, str) else text, decimal_commas=False)
            yield number
            # A spreadsheet turns the option "007" into 7.
            codes = [v for v in self.values if isinstance(v, str) and v.isdecimal() and int(v) == number]
            yield from codes if len(codes) == 1 else ()
        if (truth := as_truth(cell)) is not None:
            yield truth
        if means_null(cell):
            yield None
        yield parsed_json(cell)


class CellReader:
    """For one field that is not an object. `read` raises `InputError` with the cause alone.

    With `is_text`, a string may spell a value of any type, as in a CSV file.
    """

    def __init__(self, field: Field, *, is_text: bool, decimal_commas: bool) -> None:
        self._field = field
        self._is_text = is_text
        self._decimal_commas = decimal_commas
        self._options = _Options(field.members if isinstance(field, SetField) else field.options, is_text=is_text)
        self._validator = validator_for(field.schema) if isinstance(field, OpenField) else None

    def read(self, cell: Any) -> Any:
        field = self._field
        # In JSON null has a spelling of its own, so the word is a word.
        is_null = cell is None or (self._is_text and cell_text(cell).strip().casefold() == "null")
        if is_null and takes_null(field) and isinstance(field, SetField | OpenField):
            return None
        try:
            if isinstance(field, SetField):
                return self._set(field, cell)
            return self._open(field, cell) if isinstance(field, OpenField) else self._options.read(cell)
        except InputError:
            if takes_null(field) and means_null(cell):
                return None
            raise

    def _set(self, field: SetField, cell: Any) -> list[Any]:
        items = parsed_json(cell)
        if not isinstance(items, list):
            try:
                items = [self._options.read(cell)]
            except InputError:
                items = [] if cell_text(cell).strip().casefold() == "none" else _items(cell)
        held = {identity(self._options.read(item)) for item in items}
        if not field.fewest <= len(held) <= field.most:
            raise InputError(
                f"it has {len(held)} members; give {field.fewest} to {min(field.most, len(field.members))}"
            )
        return [member for member in field.members if identity(member) in held]

    def _open(self, field: OpenField, cell: Any) -> Any:
        causes = []
        for value in self._readings(field, cell):
            if (violation := _unwritable(value) or first_violation(self._validator, value)) is None:
                return value
            causes.append(violation.removeprefix("the value: "))
        raise InputError(causes[0])

    def _readings(self, field: OpenField, cell: Any) -> Iterator[Any]:
        types, text = intended_types(field.schema), cell_text(cell).strip()
        if cell is None or isinstance(cell, bool | int | float | list | dict):
            yield cell
        if cell is None or isinstance(cell, list | dict):
            return
        if types <= {"integer", "number"}:
            yield read_number(cell if isinstance(cell, str) else text, decimal_commas=self._decimal_commas)
            if text.endswith("%"):  # the other of 12.5 and 0.125, for a schema that takes only that
                percent = Decimal(str(read_number(str(text), decimal_commas=self._decimal_commas)))
                yield json_number(percent if isinstance(cell, StoredNumber) else percent.scaleb(-2), whole=True)
        elif self._is_text and types != {"string"}:
            with suppress(ValueError, RecursionError):
                yield json.loads(text)
        yield text
        if types == {"array"}:
            yield parsed_json(text)
            yield _items(text)
        if is_date(field):
            yield read_date(text)


def _unwritable(value: Any) -> str | None:
    try:
        json.dumps(value, allow_nan=False, default=cell_text)
    except (ValueError, RecursionError):
        return "it holds NaN or an infinity, or is nested too deeply; give a plain value"
    return None


def _folded(text: str) -> str:
    return " ".join(unicodedata.normalize("NFKC", text).casefold().split())


def _items(cell: Any) -> list[Any]:
    if cell is None:
        return [None]
    text = cell_text(cell).strip().removeprefix("[").removesuffix("]")
    parts = re.split(r"[;|\n]" if re.search(r"[;|\n]", text) else ",", text)
    return [part.strip().strip("'\"") for part in parts if part.strip()]


def read_number(text: str, *, decimal_commas: bool, locale: str | None = None) -> int | float:
    """As in a text, with nothing else beside it. A lone point is decimal, but for `decimal_commas` or a `locale`."""
    if isinstance(text, StoredNumber):
        return text.number
    text = text.strip()
    is_plain = not decimal_commas and re.fullmatch(r"[-+]?\d+\.\d+", text)
    locale = locale or ("en" if is_plain else None)
    found = whole_number(text, locale=locale) if len(text) <= _LONGEST_VALUE else None
    if found is None:
        raise InputError(f"{text[:80]!r} is not a number; write digits only, as in 1234.5")
    if found.ambiguous and re.search(r"\d[.,]\d{3}(?!\d)", text):
        raise InputError(f"{text!r} could be thousands or a decimal; drop the separator, or add a fourth decimal")
    if found.ambiguous:
        raise InputError(f"{text!r} could be {found.value} or another number; write digits only, as in 1234.5")
    return json_number(Decimal(found.value), whole=True)


def read_date(text: str, locale: str | None = None) -> str:
    """As in a text, where only one day can be meant."""
    text = _MIDNIGHT.sub("", text.strip())

    def whole_date(locale: str | None) -> Printed | None:
        dates = find_printed(text, "date", locale=locale) if len(text) <= _LONGEST_VALUE else []
        rest = text[: dates[0].start] + text[dates[0].end :] if len(dates) == 1 else None
        return dates[0] if rest is not None and _BESIDE_DATE.fullmatch(rest) else None

    if (found := whole_date(locale)) is None:
        raise InputError(f"{text[:80]!r} is not a date; write it as YYYY-MM-DD")
    if found.ambiguous:
        days = sorted({str(date.value) for date in (found, whole_date("en_GB"), whole_date("en_US")) if date})
        raise InputError(f"{text!r} could be {' or '.join([*days, 'another day'][:2])}; write it in that form")
    return str(found.value)
