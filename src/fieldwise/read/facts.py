"""What is known about a text without reading it: the record's columns, and the date."""

import datetime
import json
import re
from collections.abc import Iterable
from contextlib import suppress
from dataclasses import dataclass
from decimal import Decimal
from functools import cached_property
from typing import Any

from fieldwise.core.errors import InputError
from fieldwise.files.cells import read_date
from fieldwise.files.table import is_blank, loose

Today = datetime.date | str | None  # a date, its ISO text, or the name of the column that holds it


class Record(dict[str, Any]):
    """Columns are found whatever their case and spacing."""

    @cached_property
    def _loose(self) -> dict[str, str]:
        return {loose(column): column for column in self}

    def cell(self, name: str) -> Any:
        """None where it is missing or blank."""
        cell = self.get(name if name in self else self._loose.get(loose(name), name))
        return None if is_blank(cell) else cell


@dataclass(frozen=True)
class Facts:
    """`text` is the whole text, also where a window of it is read. `dated_by` is as `check_today` gives it."""

    text: str = ""
    dated_by: str | None = None
    locale: str | None = None
    samples: tuple[str, ...] = ()  # the caller's examples, from which no value is to be copied

    @cached_property
    def record(self) -> Record:
        """A row travels as JSON. Any other text is a record with the one column `text`."""
        if self.text.lstrip().startswith("{"):
            with suppress(ValueError, RecursionError):
                return Record(json.loads(self.text, parse_float=Decimal, parse_constant=lambda name: None))
        return Record(text=self.text)

    def today(self) -> datetime.date | None:
        if (column := today_column(self.dated_by)) is None:
            return datetime.date.fromisoformat(self.dated_by) if self.dated_by else None
        if (cell := self.record.cell(column)) is None:
            raise InputError(
                f"today is to come from the column {column!r}, which is missing or blank; "
                "fill it in, or give a date such as 2025-03-10"
            )
        try:
            return read_moment(str(cell), self.locale).date()
        except InputError as error:
            raise InputError(f"today is to come from the column {column!r}, but {error}") from None


NO_FACTS = Facts()


def read_moment(text: str, locale: str | None = None) -> datetime.datetime:
    """One with no zone counts as UTC, and a date as its midnight."""
    try:
        moment = datetime.datetime.fromisoformat(text.strip())
    except ValueError:
        moment = datetime.datetime.fromisoformat(read_date(text.strip(), locale))
    return moment if moment.tzinfo else moment.replace(tzinfo=datetime.UTC)


def check_today(today: Today) -> str | None:
    """A date in ISO form, or a column's name."""
    if isinstance(today, datetime.date):
        return today.isoformat()[:10]
    if today is None:
        return None
    if not isinstance(today, str) or not today.strip():
        raise InputError(f"today is a date, such as 2025-03-10, or the name of a column, not {today!r}")
    try:
        return today if today_column(today) else read_moment(today).date().isoformat()
    except InputError as error:
        raise InputError(f"today: {error}") from None


def today_column(today: str | None) -> str | None:
    """A date begins with a digit, and a column's name does not."""
    return None if today is None or re.match(r"\s*\d", today) else today


def shared_columns(texts: Iterable[str]) -> tuple[str, ...]:
    """Those that any of these texts has as a record."""
    records = (Facts(text).record for text in texts if text.lstrip().startswith("{"))
    return tuple(dict.fromkeys(column for record in records for column in record if column != "text"))
