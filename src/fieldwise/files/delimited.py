"""CSV and its relatives, and plain lines of text."""

import csv
from collections import deque
from collections.abc import Callable, Collection, Iterator
from functools import partial
from itertools import count, islice

from fieldwise.files.grid import Header, Line, find_header, grid_table
from fieldwise.files.table import Row, Table

TextLines = Callable[[], Iterator[str]]

_DELIMITERS = ",;\t|"
_NO_DELIMITER = "\uffff"
_LONGEST_CELL = 1 << 24  # also bounds how much a quote that is never closed can swallow


def delimited_table(name: str, text: TextLines, wanted: Collection[str], *, may_be_lines: bool) -> Table:
    """With `may_be_lines`, a file that does not look like a table is one text a line."""
    csv.field_size_limit(max(csv.field_size_limit(), _LONGEST_CELL))
    headers = {delimiter: find_header(_records(text, delimiter), wanted) for delimiter in _DELIMITERS}
    delimiter = max(headers, key=lambda delimiter: _merit(headers[delimiter]))
    header = headers[delimiter]
    if may_be_lines and header and not _is_table(header, delimiter, text):
        return Table(name=name, columns=["text"], rows=partial(_plain_lines, text))
    if header and len(header.line.cells) == 1:  # with one column, nobody quotes commas
        delimiter = _NO_DELIMITER
    return grid_table(name, partial(_records, text, delimiter), header, delimiter)


def _merit(header: Header | None) -> tuple[bool, float, int]:
    if header is None:
        return False, 0.0, 0
    width = header.line.filled
    return header.is_known, header.regularity if width > 1 else 0.3, width


def _is_table(header: Header, delimiter: str, text: TextLines) -> bool:
    """A word such as "review" in a list of texts must not make a title of the lines above it."""
    cells = header.line.cells
    if len(cells) == 1:
        return header.is_known and not any(line.strip() for line in islice(text(), header.line.number - 1))
    has_names = delimiter == "\t" or all(len(cell.split()) <= 2 for cell in cells)
    if header.is_known:
        return has_names or header.regularity > 0.5
    return has_names and bool(header.below) and header.regularity > 0.9


def _plain_lines(text: TextLines) -> Iterator[Row]:
    for number, line in enumerate(text(), 1):
        if line.strip():
            yield Row(f"row {number}", {"text": line.removesuffix("\n")})


def _records(text: TextLines, delimiter: str) -> Iterator[Line]:
    """A record with broken quotes costs only its first line: the lines that it swallowed are read again."""
    source = text()
    again: deque[str] = deque()
    taken: list[str] = []

    def feed() -> Iterator[str]:
        while (line := again.popleft() if again else next(source, None)) is not None:
            taken.append(line)
            yield line

    def start() -> Iterator[list[str]]:
        return csv.reader(feed(), delimiter=delimiter, skipinitialspace=True, strict=True)

    reader = start()
    for number in count(1):
        taken.clear()
        try:
            cells = next(reader)
            yield Line(number, cells if taken[0].strip() else [])
        except StopIteration:
            return
        except csv.Error:
            again.extendleft(reversed(taken[1:]))
            yield _misquoted(number, taken[0].removesuffix("\n"), delimiter)
            reader = start()


def _misquoted(number: int, line: str, delimiter: str) -> Line:
    if delimiter == "\t":  # most programs write TSV with no quoting at all
        return Line(number, line.split(delimiter))
    if len(line) >= _LONGEST_CELL:
        return Line(number, [line[:100]], f"it has more than {_LONGEST_CELL:,} characters; shorten it")
    cells = next(csv.reader([line], delimiter=delimiter, skipinitialspace=True))
    if line.count('"') % 2:
        return Line(number, cells, "a quote is never closed; close it, and double the quotes inside a quoted cell")
    # As in `"Great" product`: the quotes are part of the text, where they hide no delimiter.
    plain = line.split(delimiter)
    if len(plain) == len(cells):
        cells = [cell if raw.strip() == f'"{cell}"' else raw for raw, cell in zip(plain, cells, strict=True)]
    return Line(number, cells)
