"""Writes answered rows as an Excel workbook, ready for review."""

import datetime
import errno
import math
import os
import re
import tempfile
import zipfile
from collections.abc import Iterator
from contextlib import suppress
from decimal import Decimal
from pathlib import Path
from typing import Any

import openpyxl
from lxml.etree import SerialisationError
from openpyxl.cell import WriteOnlyCell
from openpyxl.styles import Font, PatternFill
from openpyxl.utils import get_column_letter
from openpyxl.writer.excel import ExcelWriter

from fieldwise.files.columns import AnsweredRow, Columns
from fieldwise.files.layout import guard_formula
from fieldwise.files.table import StoredDate, StoredNumber, cell_text
from fieldwise.files.workbook import CONTINUED, CONTINUED_SHEET

_CELL_UNITS = 32_767  # of UTF-16
_PART_CHARACTERS = 4_000  # fits a cell even if each one is escaped
_DIGITS = 15  # that Excel keeps of a number
_UNWRITABLE = re.compile(r"[\x00-\x08\x0b-\x1f\ufffe\uffff]|_(?=x[0-9A-Fa-f]{4})")
_SHEET_END = b"</worksheet>"
_FOR_REVIEW = PatternFill("solid", fgColor="FFF2CC")
_FAILED = PatternFill("solid", fgColor="F8CBAD")


def write_workbook(path: Path, columns: Columns, rows: Iterator[AnsweredRow]) -> None:
    """The sheets wait in temporary files until they are packed."""
    book = _Book()
    try:
        _fill(book, columns, rows)
        book.close_sheets()
    except (OSError, SerialisationError) as error:
        with suppress(OSError, SerialisationError):
            book.close_sheets()
        raise OSError(errno.ENOSPC, f"no room for its rows in {tempfile.gettempdir()}; TMPDIR names another") from error
    book.save(path)


def _fill(book: "_Book", columns: Columns, rows: Iterator[AnsweredRow]) -> None:
    sheet = book.sheet
    sheet.freeze_panes = "B2"
    for number, name in enumerate(columns.names, 1):
        is_prose = name.lower().endswith(("text", "evidence", "error", "reasons"))
        sheet.column_dimensions[get_column_letter(number)].width = 40 if is_prose else min(max(len(name) + 4, 14), 40)
    header = [book.cell(name) for name in columns.names]
    for cell in header:
        cell.font = Font(bold=True)
    sheet.append(header)
    kinds, count = [None] * len(columns.given) + [columns.kind(added) for added in columns.added], 1
    for row in rows:
        cells = [book.cell(value, kind) for value, kind in zip(columns.cells(row), kinds, strict=True)]
        for cell in cells if row.record()["needs_review"] else ():
            cell.fill = _FAILED if "error" in row.outcome else _FOR_REVIEW
        sheet.append(cells)
        count += 1
    sheet.auto_filter.ref = f"A1:{get_column_letter(len(kinds))}{count}"


class _Book:
    def __init__(self) -> None:
        self._book = openpyxl.Workbook(write_only=True)
        self.sheet = self._book.create_sheet("results")
        self._rests: Any = None
        self._continued = 0

    def cell(self, value: Any, kind: str | None = None) -> Any:
        if (typed := _typed(value, kind)) is not None or value is None:
            cell = WriteOnlyCell(self.sheet, typed)
            if isinstance(value, StoredNumber):
                cell.number_format = value.number_format
            return cell
        text = cell_text(value).encode(errors="backslashreplace").decode()
        text = guard_formula(text) if text.startswith("'") else text  # `fit` takes one off, as from a CSV file
        if len(_escaped(text).encode("utf-16-le")) > 2 * _CELL_UNITS:
            text = self._shortened(text)
        return _text_cell(self.sheet, text)

    def close_sheets(self) -> None:
        for sheet in self._book.worksheets:
            if not sheet.closed:
                sheet.close()
                with open(sheet._writer.out, "rb") as file:  # noqa: SLF001
                    file.seek(-len(_SHEET_END), os.SEEK_END)
                    if file.read() != _SHEET_END:  # lxml says nothing when its last write fails
                        raise SerialisationError("the sheet is cut short")

    def save(self, path: Path) -> None:
        """`Workbook.save` leaves its archive open after an error."""
        with zipfile.ZipFile(path, "w", zipfile.ZIP_DEFLATED) as archive:
            ExcelWriter(self._book, archive).save()

    def _shortened(self, text: str) -> str:
        if self._rests is None:
            self._rests = self._book.create_sheet(CONTINUED_SHEET)
            self._rests.sheet_state = "hidden"
        first, *parts = (text[start : start + _PART_CHARACTERS] for start in range(0, len(text), _PART_CHARACTERS))
        self._rests.append([_text_cell(self._rests, part) for part in parts])
        self._continued += 1
        return first + CONTINUED.format(self._continued)


def _typed(value: Any, kind: str | None) -> Any:
    """None for what Excel would change if it were not text."""
    if isinstance(value, StoredDate) or (kind == "date" and isinstance(value, str)):
        with suppress(ValueError):
            value = datetime.date.fromisoformat(value)
    if isinstance(value, StoredNumber):
        value = value.number
    if isinstance(value, datetime.date):
        return value if value.year > 1900 and getattr(value, "tzinfo", None) is None else None
    if isinstance(value, Decimal):
        return value if len(value.as_tuple().digits) <= _DIGITS else None
    if isinstance(value, int | float):
        return value if abs(value) < 10**_DIGITS and math.isfinite(value) else None
    return None


def _escaped(text: str) -> str:
    return _UNWRITABLE.sub(lambda found: f"_x{ord(found[0]):04X}_", text)


def _text_cell(sheet: Any, text: str) -> Any:
    cell = WriteOnlyCell(sheet, _escaped(text))
    cell.data_type = "s"  # never a formula or an error, whatever it begins with
    if guard_formula(text) != text:
        cell.quotePrefix = True  # nor once somebody has edited it
    return cell
