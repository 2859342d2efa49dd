"""Tables with no rules between their columns, which are known by how their cells line up under a row of headings."""

from collections.abc import Iterator
from dataclasses import dataclass, field
from itertools import pairwise, takewhile

from fieldwise.documents.pieces import BULLETS, LEADER, Line, Piece, gap_between, is_datum
from fieldwise.documents.tables import table_text
from fieldwise.documents.text import unmarked

# In heights of the text.
_IN_LINE = 0.35  # by which edges that line up may differ
_FIRST_GAP = 2.5  # at most, under the headings
_LOOSER = 0.6  # by which a row may lie farther off than those before it
_FARTHEST = 6.0  # of a row that lines up with the others: blank rows may lie between
_WRAPPED = 0.35  # at most, between the lines of one heading

_MOST_LONE_LINES = 6  # in a row, of one cell each: wrapped text, or the title of a section
_MOST_LEADING_LINES = 4  # without a figure
_KEPT_ROWS = 30  # that later rows are compared with
_LONGEST_HEADING = 60  # characters
_MOST_COLUMNS = 60


@dataclass
class _Column:
    left: float
    right: float
    cells: dict[int, Piece] = field(default_factory=dict)  # by the index of their line

    def overlap(self, cell: Piece) -> float:
        return min(self.right, cell.right) - max(self.left, cell.left)

    def take(self, other: "_Column") -> None:
        self.left, self.right = min(self.left, other.left), max(self.right, other.right)
        self.cells |= other.cells


class AlignedTables:
    """It remembers a page's last table, which may go on over the next."""

    def __init__(self) -> None:
        self._last: list[list[Line]] = []  # its headings with some rows, and then any headings that have no rows yet
        self._carried: list[list[Line]] = []

    def turn_page(self) -> None:
        self._carried, self._last = self._last, []

    def split(self, lines: list[Line]) -> Iterator[tuple[list[Line], str]]:
        """Each table's lines with its text, and each other line alone with no text."""
        start = 0
        while start < len(lines):
            line, before = lines[start], self._continued(lines[start : start + _MOST_LONE_LINES], is_first=not start)
            end = _end(lines, start, before) if before or _is_heading(line) else start
            whole = before + lines[start:end]
            first, count = _heading_lines(whole) if len(whole) > 1 else (0, 0)
            if count and not first and (text := _table(whole, count, len(before))):
                self._carried, self._last = [], [whole[:count] + whole[count:][-_KEPT_ROWS:]]
                yield lines[start:end], text
                start = end
            else:
                if len(line) > 2 and _is_heading(line):
                    self._last = [*self._last[:1], [line]]
                yield [line], ""
                start += 1

    def _continued(self, lines: list[Line], *, is_first: bool) -> list[Line]:
        """The table of the page before that the first line is a row of. A running title stands alone."""
        line = lines[0]
        if not (self._carried and _is_row(line) and _has_datum(line)):
            return []
        if len(line) == 2 and (len(lines) < 2 or gap_between(line, lines[1]) > _FIRST_GAP or _is_heading(lines[1])):
            return []
        # Two cells may line up by chance, so under other text it takes a fuller row to show that the table goes on.
        is_sure = is_first or any(len(other) > 2 for other in lines)
        tables = (table for table in reversed(self._carried) if is_sure or len(table[0]) == 2)
        return next((table for table in tables if _lines_up(line, table)), [])


def _is_row(line: Line) -> bool:
    return 1 < len(line) <= _MOST_COLUMNS and not (line[0].text in BULLETS or any(LEADER.search(c.text) for c in line))


def _has_datum(line: Line) -> bool:
    return any(is_datum(cell.text) for cell in line)


def _is_heading(line: Line) -> bool:
    texts = (unmarked(cell.text) for cell in line)
    return _is_row(line) and all(len(t) <= _LONGEST_HEADING and not t.endswith(":") and not is_datum(t) for t in texts)


def _offset(one: Piece, other: Piece) -> float:
    """Of their nearest left edges, right edges or middles."""
    left, right = one.left - other.left, one.right - other.right
    return min(abs(left), abs(right), abs(left + right) / 2) / max(one.height, 1e-6)


def _lines_up(line: Line, rows: list[Line]) -> bool:
    """The label of a total may stand anywhere, and so may any one cell of several."""
    rows = rows[:_MOST_LEADING_LINES] + rows[_MOST_LEADING_LINES:][-_KEPT_ROWS:]
    strays = [cell for cell in line if not any(_offset(cell, other) < _IN_LINE for row in rows for other in row)]
    if len(line) <= 2:
        return not strays
    # A column's first figure has only its heading to go by, which may be set otherwise.
    return sum(not (is_datum(c.text) and sum(_is_under(c, word) for word in rows[0]) == 1) for c in strays) <= 1


def _is_under(cell: Piece, word: Piece) -> bool:
    return cell.left < word.right and word.left < cell.right


def _end(lines: list[Line], start: int, before: list[Line]) -> int:
    """Of the table whose first line on this page is at `start`."""
    rows, end = [*before, lines[start]], start + 1
    has_data, usual = bool(before), None
    for index in range(start + 1, len(lines)):
        line, gap = lines[index], gap_between(lines[index - 1], lines[index])
        is_near = gap < (_FIRST_GAP if usual is None else usual + _LOOSER)
        may_be_amount = len(rows[0]) == 2 or line[0].left > rows[0][0].right  # else it is a row's code, wrapped
        if len(line) == 1 and not (is_near and may_be_amount and is_datum(line[0].text)):
            is_across = line[0].left < rows[0][0].right and line[0].right > rows[0][-1].left and len(rows[0]) > 2
            if index - end >= _MOST_LONE_LINES or gap > _FARTHEST or (is_across and not is_near):
                break
            continue
        is_heading, is_next = _is_heading(line), index == end
        if len(line) > 1 and not _is_row(line):
            break
        if is_heading and has_data and len(line) > 2:
            over_figures = sum(_is_over_figures(cell, rows[-_KEPT_ROWS:]) for cell in line[1:])
            if over_figures > 1 or not (is_near and is_next):
                break
        is_narrower = is_heading and len(line) == 2 and line[1].right < rows[0][-1].left  # not "Shipping | Free"
        if is_narrower and has_data and not is_near and _is_over_figures(line[1], rows[1:][-_KEPT_ROWS:]):
            break
        is_taken_as_near = is_near and (not has_data or (is_next and not is_heading))
        if not (is_taken_as_near or (gap < _FARTHEST and _lines_up(line, rows))):
            break
        rows.append(line)
        has_data, end = has_data or _has_datum(line), index + 1
        usual = max(gap, usual or 0.0) if is_near and has_data else usual
    return end


def _heading_lines(lines: list[Line]) -> tuple[int, int]:
    """Where the headings start and end. Their last line is the last that has a word over a column of figures."""
    leading = list(takewhile(lambda line: not _has_datum(line), lines[: _MOST_LEADING_LINES + 1]))
    body = lines[len(leading) :][:_KEPT_ROWS]
    if len(leading) > _MOST_LEADING_LINES or not body:
        return 0, 1
    over_figures = (i for i, line in enumerate(leading) if any(_is_over_figures(cell, body) for cell in line[1:]))
    last = max(over_figures, default=0)
    if len(leading) > last + 1:  # a heading may wrap alone
        above, line, below = lines[last : last + 3]
        last += gap_between(above, line) < min(_WRAPPED, gap_between(line, below) - _WRAPPED / 2)
    first = last
    while first and _is_above(lines[first - 1], lines[first]):
        first -= 1
    return first, last + 1


def _is_over_figures(word: Piece, rows: list[Line]) -> bool:
    under = [is_datum(c.text) for row in rows for c in row if _is_under(c, word)]
    return 3 * sum(under) >= 2 * len(under) > 0


def _is_above(upper: Line, lower: Line) -> bool:
    """Whether both are lines of the same headings."""
    gap = gap_between(upper, lower)
    if gap < _WRAPPED and all(any(_offset(cell, other) < _IN_LINE for other in upper) for cell in lower):
        return True
    if gap < _WRAPPED and all(any(_offset(cell, other) < _IN_LINE for other in lower) for cell in upper):
        return True
    return gap < _FIRST_GAP / 2 and (upper[0].right < lower[0].left or lower[0].right < upper[0].left)


def _table(lines: list[Line], heading_lines: int, earlier: int) -> str:
    """Without the rows that stood on the page before. Empty where the lines make no table."""
    body = range(heading_lines, len(lines))
    columns = _columns(lines, heading_lines - 1)
    if len(columns) < 2 or not body:
        return ""
    if len(columns) == 2 and not all(is_datum(cell.text) for i, cell in columns[0].cells.items() if i in body):
        return ""  # labels and their values
    if not any(_has_datum(lines[index]) for index in body) and not _are_in_line(columns):
        return ""
    headings = _headings(columns, lines[: heading_lines - 1], heading_lines - 1)
    rows = [[column.cells[i].text if i in column.cells else "" for column in columns] for i in body if i >= earlier]
    return table_text([headings, *rows])


def _are_in_line(columns: list[_Column]) -> bool:
    """Words alone make a table only where they are set exactly."""
    cells = [list(column.cells.values()) for column in columns]
    return all(len(found) > 1 and all(_offset(cell, found[0]) < _IN_LINE for cell in found) for found in cells)


def _columns(lines: list[Line], heading: int) -> list[_Column]:
    """Narrow cells mark the columns out first, so that one that spans several is known for that."""
    columns: list[_Column] = []
    cells = [(index, cell) for index in range(heading, len(lines)) for cell in lines[index]]
    for index, cell in sorted(cells, key=lambda pair: (len(lines[pair[0]]) == 1, pair[1].right - pair[1].left)):
        met = sorted((c for c in columns if c.overlap(cell) > 0 and index not in c.cells), key=lambda c: c.left)
        joined = _Column(cell.left, cell.right, {index: cell})
        if len(set().union(*(column.cells for column in met))) < sum(len(column.cells) for column in met):
            _spanned(met, cell).cells[index] = cell
        elif met and len(lines[index]) == 1:
            met[0].cells[index] = cell
        else:
            for column in met:
                joined.take(column)
            columns = [column for column in columns if all(column is not other for other in met)] + [joined]
        if len(columns) > _MOST_COLUMNS:
            return []
    return _paired(sorted(columns, key=lambda column: column.left), heading)


def _spanned(columns: list[_Column], cell: Piece) -> _Column:
    """Words belong to the first of the columns that they span, and a figure to the one that it lines up with."""
    if not is_datum(cell.text):
        return columns[0]
    return min(columns, key=lambda column: min(_offset(cell, other) for other in column.cells.values()))


def _paired(columns: list[_Column], heading: int) -> list[_Column]:
    """A heading that is set to the left or in the middle may not reach its figures, which are set to the right."""
    for index in reversed(range(len(columns))):
        column = columns[index] if index < len(columns) else None
        if column is None or heading in column.cells:
            continue
        beside = [other for other in columns[max(index - 1, 0) : index + 2] if not other.cells.keys() & column.cells]
        beside = [other for other in beside if heading in other.cells]
        bare = [other for other in beside if len(other.cells) == 1]
        if bare and (index or len(columns) < 3 or heading in columns[2].cells):
            bare[0].take(columns.pop(index))
        elif beside and index:  # a stray, such as a cell in the middle of the columns that it spans
            beside[0].cells |= columns.pop(index).cells
    return columns


def _headings(columns: list[_Column], upper_lines: list[Line], heading: int) -> list[str]:
    """A heading of an upper line is put before each of those under it."""
    lower = [column.cells[heading].text if heading in column.cells else "" for column in columns]
    repeated = [index for index, text in enumerate(lower) if text and lower.count(text) > 1]
    parts: list[list[str]] = [[] for _ in columns]
    for line in upper_lines:
        owners: dict[int, list[Piece]] = {}
        for cell in line:
            under = [index for index, column in enumerate(columns) if column.overlap(cell) > 0]
            pairs = enumerate(pairwise(columns))
            between = [[i, i + 1] for i, (a, b) in pairs if a.right <= cell.left and cell.right <= b.left]
            for index in under or (between[0] if between else [0 if cell.right <= columns[0].left else len(lower) - 1]):
                owners.setdefault(index, []).append(cell)
        for index in repeated:  # "Paid" and "Due" under each of two years
            group = _group(lower, repeated, index)
            owners.setdefault(index, next((owners[other] for other in group if other in owners), []))
        for index, cells in owners.items():
            parts[index] += [cell.text for cell in cells]
    return [" ".join([*above, text]).strip() for above, text in zip(parts, lower, strict=True)]


def _group(headings: list[str], repeated: list[int], index: int) -> list[int]:
    """The columns that are the same repeat of their headings: the second "Paid" goes with the second "Due"."""
    repeat = headings[:index].count(headings[index])
    return [other for other in repeated if headings[:other].count(headings[other]) == repeat]
