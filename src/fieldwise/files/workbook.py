"""Excel workbooks."""

import datetime
import re
import warnings
from collections.abc import Collection, Iterator
from functools import partial
from typing import IO, Any

import openpyxl
from openpyxl.utils.escape import unescape

from fieldwise.core.errors import InputError
from fieldwise.files.grid import Line, find_header, grid_table
from fieldwise.files.table import StoredNumber, Table, cell_text, listed


def workbook_table(name: str, stream: IO[bytes], wanted: Collection[str]) -> Table:
    """The one visible sheet that has rows or, among several, the one that has the text's column."""
    try:
        with warnings.catch_warnings(action="ignore"):  # about styles and extensions, which are not read
            book = openpyxl.load_workbook(stream, read_only=True, data_only=True)
    except Exception as error:  # a damaged archive fails in the zip, XML and openpyxl layers alike
        raise InputError(f"{name} is not a readable xlsx workbook ({error}); save it again as xlsx or CSV") from error
    visible = [sheet for sheet in book.worksheets if sheet.sheet_state == "visible"]
    headers = {sheet: header for sheet in visible if (header := find_header(_lines(name, sheet), wanted))}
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
    header = headers[sheets[0]]
    width = max(len(line.cells) for line in _lines(name, sheets[0]))
    header.line.cells.extend([""] * (width - len(header.line.cells)))
    return grid_table(name, partial(_lines, name, sheets[0]), header)


def _lines(name: str, sheet: Any) -> Iterator[Line]:
    sheet.reset_dimensions()  # some programs record a size that is too small
    try:
        for number, cells in enumerate(sheet.iter_rows(), 1):
            yield Line(number, [_shown(cell) for cell in cells])
    except Exception as error:
        raise InputError(f"the sheet {sheet.title!r} of {name} is damaged ({error}); save it again") from error


def _shown(cell: Any) -> str:
    value = cell.value
    if isinstance(value, str):
        return str(unescape(value)).replace("\r\n", "\n")
    if isinstance(value, datetime.datetime) and value.time() == datetime.time() and "h" not in cell.number_format:
        value = value.date()
    if isinstance(value, float) and value.is_integer():
        value = int(value)
    if type(value) is int and re.fullmatch("0+", cell.number_format or ""):  # an id shown with leading zeros
        return str(value).zfill(len(cell.number_format))
    return StoredNumber(value) if isinstance(value, float) else cell_text(value)
