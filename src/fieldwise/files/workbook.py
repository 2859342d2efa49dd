"""Reads Excel workbooks."""

import datetime
import math
import re
import warnings
import zipfile
from collections import deque
from collections.abc import Iterable, Iterator, Sequence
from dataclasses import dataclass, field, replace
from decimal import Decimal
from itertools import groupby, islice
from typing import IO, Any

from openpyxl.cell.read_only import ReadOnlyCell
from openpyxl.reader.excel import ExcelReader
from openpyxl.utils import get_column_letter
from openpyxl.utils.escape import unescape
from openpyxl.worksheet._reader import FORMULA_TAG, INLINE_STRING, WorkSheetParser
from openpyxl.xml.constants import SHARED_STRINGS
from openpyxl.xml.functions import iterparse

from fieldwise.core.errors import InputError
from fieldwise.files.grid import SAMPLE_ROWS, Line, Wanted, find_header, grid_table
from fieldwise.files.number_formats import shown_number
from fieldwise.files.table import Amended, StoredDate, StoredNumber, Table, cell_text, listed, with_struck

# A text too long for one cell ends in this mark, and goes on in that row of a hidden sheet.
CONTINUED_SHEET = "continued"
CONTINUED = " [continued in the hidden sheet, row {}]"

_CONTINUED = re.compile(re.escape(CONTINUED).replace(r"\{\}", r"(\d{1,7})") + r"\Z")
_WORDS = re.compile(r"\S(?:.*\S)?", re.DOTALL)  # without the spaces around them
_MOST_INFLATION = 300  # real sheets unpack to about ten times their size
_SMALL_BYTES = 20_000_000
_WORKBOOK = "xl/workbook.xml"
_UNSAVED = "the cell {} has a formula with no saved value; open the workbook in a spreadsheet and save it again"
_STRUCK = "it is struck out; delete the row, or take the line off it"
_MOST_NAMED = 5  # rows, columns or cells, in a note

Filled = tuple[int, dict[int, str]]  # a row's number, and what it holds by the column's number


class _Unsaved(str):
    """The empty cell of a formula that was never calculated."""


@dataclass(slots=True)
class _Survey:
    """What is known of a sheet once all its rows were read."""

    merged: list[Any] = field(default_factory=list)
    hidden_rows: list[int] = field(default_factory=list)
    hidden_columns: list[range] = field(default_factory=list)
    amended: list[str] = field(default_factory=list)  # cells, as B2


class _Reader(ExcelReader):  # type: ignore[misc]
    """openpyxl's own table of strings loses what is struck out, and the escape of a literal _x0041_."""

    def read_strings(self) -> None:
        if part := self.package.find(SHARED_STRINGS):
            with self.archive.open(part.PartName[1:]) as source:
                for _, element in iterparse(source):
                    if element.tag.endswith("}si"):
                        self.shared_strings.append(_string(element))
                        element.clear()


class _Parser(WorkSheetParser):  # type: ignore[misc]
    """Libraries save a formula with no value, or with 0 and a request to calculate it on opening."""

    is_uncalculated = False

    def parse_cell(self, element: Any) -> Any:
        cell = super().parse_cell(element)
        if element.get("t") == "inlineStr" and (inline := element.find(INLINE_STRING)) is not None:
            cell["value"] = _string(inline)
        is_zero = self.is_uncalculated and element.findtext("{*}v") == "0"
        if element.find(FORMULA_TAG) is not None and (is_zero or (cell["value"] is None and element.get("t") != "str")):
            cell["value"] = _Unsaved()
        return cell


def _string(element: Any) -> str | list[tuple[bool | None, str]]:
    """Its text or, where it has runs, each one's with whether it is struck out: None in the cell's own font."""

    def is_struck(font: Any) -> bool:
        return any(strike.get("val") not in ("0", "false") for strike in font.iterfind("{*}strike"))

    runs = [(run.find("{*}rPr"), run.findtext("{*}t", "")) for run in element.iterfind("{*}r")]
    fonts = [(None if font is None else is_struck(font), text) for font, text in runs]
    lead: str = element.findtext("{*}t", "")
    return [(None, lead), *fonts] if fonts else lead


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
    used = _used(_filled(name, sheet, survey := _Survey()))
    header = find_header(_lines(samples[sheet], used), wanted)
    top = header.line.number if header and not header.is_data else 0
    merged = sorted(
        (block for block in survey.merged if top < block.min_row < block.max_row), key=lambda block: block.min_row
    )

    def lines() -> Iterator[Line]:
        for line in _lines(_unmerged(_filled(name, sheet), merged), used):
            yield line._replace(cells=[_whole(cell, rests) for cell in line.cells])

    return replace(grid_table(name, lines, header, numbers=used), notes=tuple(_notes(name, survey, top, used)))


def _notes(name: str, survey: _Survey, top: int, used: list[int]) -> Iterator[str]:
    """Hidden rows are read, since a filter hides rows only to show others, as in a review."""

    def named(items: Sequence[object]) -> str:
        more = f" and {len(items) - _MOST_NAMED:,} more" if items[_MOST_NAMED:] else ""
        return ", ".join(map(str, items[:_MOST_NAMED])) + more

    if rows := [number for number in survey.hidden_rows if number > top]:
        yield f"{name} has hidden rows ({named(rows)}), which are read too; delete those that should not be."
    if columns := [get_column_letter(c) for c in used if any(c in hidden for hidden in survey.hidden_columns)]:
        yield f"{name} has hidden columns ({named(columns)}), which count like the others."
    if survey.amended:
        yield f"{name} has struck-out text ({named(survey.amended)}), which is not read."


def _opened(name: str, stream: IO[bytes]) -> Any:
    try:
        members = zipfile.ZipFile(stream).infolist()
        size, packed = sum(m.file_size for m in members), sum(m.compress_size for m in members)
        if size <= max(_SMALL_BYTES, _MOST_INFLATION * packed):
            with warnings.catch_warnings(action="ignore"):  # about styles and extensions, which are not read
                reader = _Reader(stream, read_only=True, data_only=True)
                reader.read()
                return reader.wb
    except Exception as error:  # a damaged archive fails in the zip, XML and openpyxl layers alike
        raise InputError(f"{name} is not a readable xlsx workbook ({error}); save it again as xlsx or CSV") from error
    raise InputError(f"{name} unpacks to more than {_MOST_INFLATION} times its size; save its rows as CSV")


def _filled(name: str, sheet: Any, survey: _Survey | None = None) -> Iterator[Filled]:
    """openpyxl's own `iter_rows` makes every empty cell and row up to the last that has a format."""
    book = sheet.parent
    formats = {"date_formats": book._date_formats, "timedelta_formats": book._timedelta_formats}  # noqa: SLF001
    try:
        with sheet._get_source() as source:  # noqa: SLF001
            strings = sheet._shared_strings  # noqa: SLF001
            parser = _Parser(source, strings, data_only=True, epoch=book.epoch, **formats)
            parser.is_uncalculated = _is_uncalculated(book)
            fonts = {index for index, font in enumerate(book._fonts) if font.strike}  # noqa: SLF001
            struck = {index for index, style in enumerate(book._cell_styles) if style.fontId in fonts}  # noqa: SLF001
            for number, cells in parser.parse():
                filled = (cell for cell in cells if cell["value"] not in (None, "") or type(cell["value"]) is _Unsaved)
                texts = {c["column"]: _standing(ReadOnlyCell(sheet, **c), c["style_id"] in struck) for c in filled}
                is_hidden = _is_hidden(parser.row_dimensions.pop(str(number), {}))
                if texts and survey:
                    survey.hidden_rows += [number] * is_hidden
                    survey.amended += [f"{get_column_letter(c)}{number}" for c in texts if type(texts[c]) is Amended]
                if texts:
                    yield number, texts
            if survey:
                survey.merged += parser.merged_cells.mergeCell if parser.merged_cells else ()
                columns = filter(_is_hidden, parser.column_dimensions.values())
                survey.hidden_columns += [range(int(c["min"]), int(c.get("max", c["min"])) + 1) for c in columns]
    except Exception as error:
        raise InputError(f"the sheet {sheet.title!r} of {name} is damaged ({error}); save it again") from error


def _is_hidden(attributes: dict[str, str]) -> bool:
    return attributes.get("hidden") in ("1", "true")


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
        cells = [texts.get(column, "") for column in used]
        if Amended in map(type, cells) and not "".join(cells).strip():  # it must not pass for a blank row
            cells, error = list(map(with_struck, cells)), _STRUCK
        yield Line(number, cells, error)


def _rests(name: str, book: Any) -> dict[int, str]:
    sheets = (sheet for sheet in book.worksheets if sheet.title == CONTINUED_SHEET and sheet.sheet_state != "visible")
    return {number: "".join(texts.values()) for sheet in sheets for number, texts in _filled(name, sheet)}


def _whole(cell: str, rests: dict[int, str]) -> str:
    mark = _CONTINUED.search(cell) if rests else None
    return cell[: mark.start()] + rests[int(mark[1])] if mark and int(mark[1]) in rests else cell


def _standing(cell: Any, is_struck: bool) -> str:
    """`is_struck` is of the cell's own font, which a run of its text may overrule."""
    if isinstance(cell.value, list):
        runs = [(is_struck if own is None else own, text) for own, text in cell.value if text]
        runs = [(key, _text("".join(text for _, text in same))) for key, same in groupby(runs, lambda run: run[0])]
    elif is_struck and not isinstance(cell.value, _Unsaved):
        runs = [(True, _shown(cell))]
    else:
        return _shown(cell)
    if not any(struck and text.strip() for struck, text in runs):
        return "".join(text for _, text in runs)
    standing = Amended("".join(_WORDS.sub("", text) if struck else text for struck, text in runs).strip())
    standing.marked = "".join(_WORDS.sub(r"~~\g<0>~~", text) if struck else text for struck, text in runs)
    return standing


def _text(stored: str) -> str:
    return str(unescape(stored)).replace("\r\n", "\n")


def _shown(cell: Any) -> str:
    value = cell.value
    if isinstance(value, _Unsaved):
        return value
    if isinstance(value, str):
        return _text(value)
    if isinstance(value, datetime.datetime) and value.time() == datetime.time() and "h" not in cell.number_format:
        return StoredDate(value.date().isoformat())
    if isinstance(value, float) and value.is_integer():
        value = int(Decimal(repr(value)))  # the digits that the file has, and not those of the nearest double
    if type(value) in (int, float) and math.isfinite(value):
        return StoredNumber(shown_number(value, cell.number_format or "General"), value, cell.number_format)
    return cell_text(value)
