"""Reads Excel workbooks."""

import datetime
import re
import warnings
import zipfile
from collections.abc import Iterable, Iterator
from decimal import Decimal
from itertools import islice
from typing import IO, Any

import openpyxl
from openpyxl.cell.read_only import ReadOnlyCell
from openpyxl.utils.escape import unescape
from openpyxl.worksheet._reader import WorkSheetParser

from fieldwise.core.errors import InputError
from fieldwise.files.grid import SAMPLE_ROWS, Line, Wanted, find_header, grid_table
from fieldwise.files.table import StoredDate, StoredNumber, Table, cell_text, listed

# A text too long for one cell ends in this mark, and goes on in that row of a hidden sheet.
CONTINUED_SHEET = "continued"
CONTINUED = " [continued in the hidden sheet, row {}]"

_CONTINUED = re.compile(re.escape(CONTINUED).replace(r"\{\}", r"(\d{1,7})") + r"\Z")
_MOST_INFLATION = 300  # real sheets unpack to about ten times their size
_SMALL_BYTES = 20_000_000

Filled = tuple[int, dict[int, str]]  # a row's number, and what it holds by the column's number


def workbook_table(name: str, stream: IO[bytes], wanted: Wanted) -> Table:
    """The one visible sheet that has rows or, among several, the one that has the text's column."""
    book = _opened(name, stream)
    visible = [sheet for sheet in book.worksheets if sheet.sheet_state == "visible"]
    samples = {sheet: list(islice(_filled(name, sheet), SAMPLE_ROWS)) for sheet in visible}
    headers = {
        sheet: header for sheet, rows in samples.items() if (header := find_header(_lines(rows, _used(rows)), wanted))
    }
    if not headers:
        raise InputError(f"{name} is empty; give a file with a header and rows")
    sheets = (
        [sheet for sheet, header in headers.items() if header.is_known]
        or [sheet for sheet, header in headers.items() if header.below]
        or list(headers)
    )
    if len(sheets) > 1:
        titles = listed([sheet.title for sheet in sheets])
        raise InputError(f"{name} has rows on the sheets {titles}; hide the others, or save one as its own file")
    (sheet,), rests = sheets, _rests(name, book)
    used = _used(_filled(name, sheet))

    def lines() -> Iterator[Line]:
        for line in _lines(_filled(name, sheet), used):
            yield line._replace(cells=[_whole(cell, rests) for cell in line.cells])

    return grid_table(name, lines, find_header(_lines(samples[sheet], used), wanted), numbers=used)


def _opened(name: str, stream: IO[bytes]) -> Any:
    try:
        members = zipfile.ZipFile(stream).infolist()
        size, packed = sum(m.file_size for m in members), sum(m.compress_size for m in members)
        if size <= max(_SMALL_BYTES, _MOST_INFLATION * packed):
            with warnings.catch_warnings(action="ignore"):  # about styles and extensions, which are not read
                return openpyxl.load_workbook(stream, read_only=True, data_only=True)
    except Exception as error:  # a damaged archive fails in the zip, XML and openpyxl layers alike
        raise InputError(f"{name} is not a readable xlsx workbook ({error}); save it again as xlsx or CSV") from error
    raise InputError(f"{name} unpacks to more than {_MOST_INFLATION} times its size; save its rows as CSV")


def _filled(name: str, sheet: Any) -> Iterator[Filled]:
    """openpyxl's own `iter_rows` makes every empty cell and row up to the last that has a format."""
    book = sheet.parent
    formats = {"date_formats": book._date_formats, "timedelta_formats": book._timedelta_formats}  # noqa: SLF001
    try:
        with sheet._get_source() as source:  # noqa: SLF001
            strings = sheet._shared_strings  # noqa: SLF001
            for number, cells in WorkSheetParser(source, strings, data_only=True, epoch=book.epoch, **formats).parse():
                held = (ReadOnlyCell(sheet, **cell) for cell in cells if cell["value"] not in (None, ""))
                if texts := {cell.column: _shown(cell) for cell in held}:
                    yield number, texts
    except Exception as error:
        raise InputError(f"the sheet {sheet.title!r} of {name} is damaged ({error}); save it again") from error


def _used(rows: Iterable[Filled]) -> list[int]:
    return sorted({column for _, texts in rows for column in texts})


def _lines(rows: Iterable[Filled], used: list[int]) -> Iterator[Line]:
    return (Line(number, [texts.get(column, "") for column in used]) for number, texts in rows)


def _rests(name: str, book: Any) -> dict[int, str]:
    sheets = (sheet for sheet in book.worksheets if sheet.title == CONTINUED_SHEET and sheet.sheet_state != "visible")
    return {number: "".join(texts.values()) for sheet in sheets for number, texts in _filled(name, sheet)}


def _whole(cell: str, rests: dict[int, str]) -> str:
    mark = _CONTINUED.search(cell) if rests else None
    return cell[: mark.start()] + rests[int(mark[1])] if mark and int(mark[1]) in rests else cell


def _shown(cell: Any) -> str:
    value = cell.value
    if isinstance(value, str):
        return str(unescape(value)).replace("\r\n", "\n")
    if isinstance(value, datetime.datetime) and value.time() == datetime.time() and "h" not in cell.number_format:
        return StoredDate(value.date().isoformat())
    if isinstance(value, float) and value.is_integer():
        value = int(Decimal(repr(value)))  # the digits that the file has, and not those of the nearest double
    if type(value) is int and re.fullmatch("00+", cell.number_format or ""):  # an id shown with leading zeros
        return str(value).zfill(len(cell.number_format))
    return StoredNumber(value) if type(value) in (int, float) else cell_text(value)
