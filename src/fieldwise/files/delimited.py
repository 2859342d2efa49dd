"""CSV and its relatives, and plain lines of text."""

import csv
import re
from collections import deque
from collections.abc import Callable, Iterator
from functools import partial
from itertools import count, islice

from fieldwise.files.grid import Header, Line, Wanted, find_header, grid_table
from fieldwise.files.table import Row, Table

TextLines = Callable[[], Iterator[str]]

_DELIMITERS = ",;\t|"
_NO_DELIMITER = "\uffff"
_LONGEST_CELL = 1 << 24  # also bounds how much a quote that is never closed can swallow


def delimited_table(name: str, text: TextLines, wanted: Wanted, *, may_be_lines: bool) -> Table:
    """With `may_be_lines`, a file that does not look like a table is one text a line."""
    csv.field_size_limit(max(csv.field_size_limit(), _LONGEST_CELL))
    headers = {delimiter: find_header(_records(text, delimiter), wanted) for delimiter in _DELIMITERS}
    delimiter = max(headers, key=lambda delimiter: _merit(headers[delimiter]))
    header = headers[delimiter]
    if may_be_lines and header and not _is_table(header, delimiter, text):
        return Table(name=name, columns=["text"], rows=partial(_plain_lines, text))
    # With one column, nobody quotes commas.
    if header and (len(header.line.cells) == 1 or (header.is_data and not _is_table(header, delimiter, text))):
        delimiter, header = (
            _NO_DELIMITER,
            find_header(_records(text, _NO_DELIMITER), wanted) if header.is_data else header,
        )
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
    if not header.is_known and _are_sentences(header, delimiter, text):
        return False
    if header.is_data:
        return delimiter == "\t" or header.regularity > 0.5
    has_names = delimiter == "\t" or all(len(cell.split(maxsplit=2)) <= 2 for cell in cells)
    if header.is_known:
        return has_names or header.regularity > 0.5
    return has_names and bool(header.below) and header.regularity > 0.9


def _are_sentences(header: Header, delimiter: str, text: TextLines) -> bool:
    """People put a space after a comma, and programs do not. A column of numbers still makes a table."""
    lines = "".join(islice(text(), header.below[-1].number if header.below else header.line.number))
    if delimiter not in ",;" or re.search(rf'(?<!\d){delimiter}\S|{delimiter}[^\s\d]|{delimiter} "', lines):
        return False
    columns = zip(*(line.cells for line in header.below or [header.line]), strict=False)
    return not any(all(re.fullmatch(r"\S*\d\S*", cell[:100]) for cell in column) for column in columns)


def _plain_lines(text: TextLines) -> Iterator[Row]:
    for number, line in enumerate(text(), 1):
        if line.strip():
            yield Row(f"row {number}", {"text": line.rstrip()})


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
            if len(taken) > 1 and _are_rows(taken, delimiter):
                raise csv.Error
            yield Line(number, cells if taken[0].strip() else [])
        except StopIteration:
            return
        except csv.Error:
            again.extendleft(reversed(taken[1:]))
            yield _misquoted(number, taken[0].removesuffix("\n"), delimiter)
            reader = start()


def _are_rows(lines: list[str], delimiter: str) -> bool:
    """Whether the lines of one record are whole rows, between a stray quote and a later one, such as an inch mark."""
    rows = [line.split(delimiter) for line in lines if line.strip()]
    if len(rows) < 2 or len(rows[0]) < 2:
        return False
    ids = [int(row[0]) if re.fullmatch(r"\d{1,18}", row[0]) else None for row in rows]
    is_even = all(len(row) == len(rows[0]) for row in rows)
    if delimiter == "\t":  # a cell seldom holds a tab
        return is_even and all(row[0].strip() for row in rows) and (ids[0] is None or None not in ids)
    return is_even and ids[0] is not None and ids == list(range(ids[0], ids[0] + len(ids)))


def _misquoted(number: int, line: str, delimiter: str) -> Line:
    if len(line) >= _LONGEST_CELL:
        cells = line[:100].split(delimiter)
        return Line(number, cells, f"it has more than {_LONGEST_CELL:,} characters; shorten it")
    if delimiter == "\t":  # most programs write TSV with no quoting at all
        return Line(number, line.split(delimiter))
    cells = next(csv.reader([line], delimiter=delimiter, skipinitialspace=True))
    if line.count('"') % 2:
        return Line(number, cells, "a quote is never closed; close it, and double the quotes inside a quoted cell")
    # As in `"Great" product`: the quotes are part of the text, where they hide no delimiter.
    plain = line.split(delimiter)
    if len(plain) == len(cells):
        cells = [cell if raw.strip() == f'"{cell}"' else raw for raw, cell in zip(plain, cells, strict=True)]
    return Line(number, cells)
