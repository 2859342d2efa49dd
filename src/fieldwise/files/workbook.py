"""Reads Excel workbooks."""

import datetime
import math
import re
import warnings
import zipfile
from collections import deque
from collections.abc import Iterable, Iterator
from decimal import Decimal
from itertools import islice
from typing import IO, Any

import openpyxl
from openpyxl.cell.read_only import ReadOnlyCell
from openpyxl.utils import get_column_letter
from openpyxl.utils.escape import unescape
from openpyxl.worksheet._reader import FORMULA_TAG, WorkSheetParser

from fieldwise.core.errors import InputError
from fieldwise.files.grid import SAMPLE_ROWS, Line, Wanted, find_header, grid_table
from fieldwise.files.number_formats import shown_number
from fieldwise.files.table import StoredDate, StoredNumber, Table, cell_text, listed

# A text too long for one cell ends in this mark, and goes on in that row of a hidden sheet.
CONTINUED_SHEET = "continued"
CONTINUED = " [continued in the hidden sheet, row {}]"

_CONTINUED = re.compile(re.escape(CONTINUED).replace(r"\{\}", r"(\d{1,7})") + r"\Z")
_MOST_INFLATION = 300  # real sheets unpack to about ten times their size
_SMALL_BYTES = 20_000_000
_WORKBOOK = "xl/workbook.xml"
_UNSAVED = "the cell {} has a formula with no saved value; open the workbook in a spreadsheet and save it again"

Filled = tuple[int, dict[int, str]]  # a row's number, and what it holds by the column's number


class _Unsaved(str):
    """The empty cell of a formula that was never calculated."""


class _Parser(WorkSheetParser):  # type: ignore[misc]
    """Libraries save a formula with no value, or with 0 and a request to calculate it on opening."""

    is_uncalculated = False

    def parse_cell(self, element: Any) -> Any:
        cell = super().parse_cell(element)
        is_zero = self.is_uncalculated and element.findtext("{*}v") == "0"
        if element.find(FORMULA_TAG) is not None and (is_zero or (cell["value"] is None and element.get("t") != "str")):
            cell["value"] = _Unsaved()
        return cell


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
    merged: list[Any] = []
    used = _used(_filled(name, sheet, merged))
    header = find_header(_lines(samples[sheet], used), wanted)
    top = header.line.number if header and not header.is_data else 0
    merged = sorted((block for block in merged if top < block.min_row < block.max_row), key=lambda block: block.min_row)

    def lines() -> Iterator[Line]:
        for line in _lines(_unmerged(_filled(name, sheet), merged), used):
            yield line._replace(cells=[_whole(cell, rests) for cell in line.cells])

    return grid_table(name, lines, header, numbers=used)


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


def _filled(name: str, sheet: Any, merged: list[Any] | None = None) -> Iterator[Filled]:
    """openpyxl's own `iter_rows` makes every empty cell and row up to the last that has a format.

    The ranges of merged cells come after the last row, and are then added to `merged`.
    """
    book = sheet.parent
    formats = {"date_formats": book._date_formats, "timedelta_formats": book._timedelta_formats}  # noqa: SLF001
    try:
        with sheet._get_source() as source:  # noqa: SLF001
            strings = sheet._shared_strings  # noqa: SLF001
            parser = _Parser(source, strings, data_only=True, epoch=book.epoch, **formats)
            parser.is_uncalculated = _is_uncalculated(book)
            for number, cells in parser.parse():
                filled = (cell for cell in cells if cell["value"] not in (None, "") or type(cell["value"]) is _Unsaved)
                if texts := {cell["column"]: _shown(ReadOnlyCell(sheet, **cell)) for cell in filled}:
                    yield number, texts
            if merged is not None and parser.merged_cells:
                merged += parser.merged_cells.mergeCell
    except Exception as error:
        raise InputError(f"the sheet {sheet.title!r} of {name} is damaged ({error}); save it again") from error


def _is_uncalculated(book: Any) -> bool:
    """openpyxl's own `fullCalcOnLoad` is true wherever the file does not say."""
    archive = book._archive  # noqa: SLF001
    settings = archive.read(_WORKBOOK) if _WORKBOOK in archive.namelist() else b""
    return re.search(rb'fullCalcOnLoad="(?:1|true)"', settings) is not None


def _unmerged(rows: Iterable[Filled], merged: list[Any]) -> Iterator[Filled]:
    """A merged cell counts for each of its rows that holds anything else. `merged` is in order of first rows."""
    waiting = deque(merged)
    running: dict[int, tuple[int, str]] = {}  # by column, the last row and the value
    for number, texts in rows:
        while waiting and waiting[0].min_row <= number:
            block = waiting.popleft()
            if block.min_row == number and block.min_col in texts:
                running[block.min_col] = block.max_row, texts[block.min_col]
        yield number, texts | {column: text for column, (last, text) in running.items() if number <= last}


def _used(rows: Iterable[Filled]) -> list[int]:
    return sorted({column for _, texts in rows for column in texts})


def _lines(rows: Iterable[Filled], used: list[int]) -> Iterator[Line]:
    for number, texts in rows:
        unsaved = next((column for column, text in texts.items() if isinstance(text, _Unsaved)), None)
        error = _UNSAVED.format(f"{get_column_letter(unsaved)}{number}") if unsaved else None
        yield Line(number, [texts.get(column, "") for column in used], error)


def _rests(name: str, book: Any) -> dict[int, str]:
    sheets = (sheet for sheet in book.worksheets if sheet.title == CONTINUED_SHEET and sheet.sheet_state != "visible")
    return {number: "".join(texts.values()) for sheet in sheets for number, texts in _filled(name, sheet)}


def _whole(cell: str, rests: dict[int, str]) -> str:
    mark = _CONTINUED.search(cell) if rests else None
    return cell[: mark.start()] + rests[int(mark[1])] if mark and int(mark[1]) in rests else cell


def _shown(cell: Any) -> str:
    value = cell.value
    if isinstance(value, _Unsaved):
        return value
    if isinstance(value, str):
        return str(unescape(value)).replace("\r\n", "\n")
    if isinstance(value, datetime.datetime) and value.time() == datetime.time() and "h" not in cell.number_format:
        return StoredDate(value.date().isoformat())
    if isinstance(value, float) and value.is_integer():
        value = int(Decimal(repr(value)))  # the digits that the file has, and not those of the nearest double
    if type(value) in (int, float) and math.isfinite(value):
        return StoredNumber(shown_number(value, cell.number_format or "General"), value, cell.number_format)
    return cell_text(value)
