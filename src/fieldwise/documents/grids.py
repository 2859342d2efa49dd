"""Tables whose cells are drawn with rules. The rules say where each cell is, blank, merged or wrapped."""

from bisect import bisect_right
from collections import defaultdict
from collections.abc import Iterator, Sequence
from itertools import pairwise
from typing import NamedTuple

from fieldwise.documents.pieces import Line, Piece, is_datum, lines_of
from fieldwise.documents.tables import Cell, table_text

_SNAP = 3.5  # points; rules that lie nearer are one, as in a double border
_MOST_RULES = 400  # each way; more make a chart
_MOST_HEADING_ROWS = 3


class Rule(NamedTuple):
    at: float
    start: float
    end: float

    def covers(self, place: float, slack: float = 0.0) -> bool:
        return self.start - slack <= place <= self.end + slack


class _Grid(NamedTuple):
    xs: list[float]
    ys: list[float]
    walls: list[Rule]
    floors: list[Rule]

    def holds(self, piece: Piece) -> bool:
        x, y = _middle(piece)
        return self.xs[0] < x < self.xs[-1] and self.ys[0] < y < self.ys[-1]


class _Area(NamedTuple):
    row: int
    column: int
    rows: int
    columns: int


class RuledTables:
    """It remembers a page's last table, which may go on over the next."""

    def __init__(self) -> None:
        self._xs: list[float] = []
        self._headings: list[list[Cell]] = []

    def split(self, pieces: list[Piece], rules: Sequence[Piece]) -> Iterator[str | list[Piece]]:
        """From the top: the text of each table, and the pieces between them. Those beside a table come before it."""
        xs, headings = self._xs, self._headings
        self._xs, self._headings = [], []
        for grid in sorted(_grids(rules), key=lambda grid: grid.ys[0]):
            goes_on = bool(xs) and all(any(abs(x - old) < _SNAP for old in xs) for x in grid.xs)
            goes_on = goes_on and abs(grid.xs[0] - xs[0]) + abs(grid.xs[-1] - xs[-1]) < 2 * _SNAP
            rows = _rows(grid._replace(xs=xs) if goes_on else grid, list(filter(grid.holds, pieces)))
            if rows and goes_on and _lacks_headings(rows, headings):
                rows = headings + rows
            if max(map(len, rows), default=0) < 2:
                continue
            self._xs, self._headings = xs if goes_on else grid.xs, _heading_rows(rows)
            if len(rows) < 2:  # headings whose rows are all on the next page, or boxes in a row
                continue
            xs = []
            pieces = [piece for piece in pieces if not grid.holds(piece)]
            yield [piece for piece in pieces if _middle(piece)[1] < grid.ys[-1]]
            yield table_text(rows)
            pieces = [piece for piece in pieces if _middle(piece)[1] >= grid.ys[-1]]
        yield pieces


def walls_of(rules: Sequence[Piece]) -> list[Rule]:
    """The upright ones, each at its whole length."""
    return _joined([Rule(_middle(r)[0], r.top, r.bottom) for r in rules if r.right - r.left < r.height])


def _middle(piece: Piece) -> tuple[float, float]:
    return (piece.left + piece.right) / 2, (piece.top + piece.bottom) / 2


def _heading_rows(rows: list[list[Cell]]) -> list[list[Cell]]:
    """The first row of several cells, if it has no figure, and the next where that divides a heading."""
    start = next(index for index, row in enumerate(rows) if len(row) > 1)
    headings: list[list[Cell]] = []
    for row in rows[start : start + _MOST_HEADING_ROWS]:
        if any(is_datum(cell.text) for cell in row):
            break
        headings.append(row)
        if all(cell.columns == 1 for cell in row):
            break
    return [[cell._replace(rows=min(cell.rows, len(headings) - i)) for cell in row] for i, row in enumerate(headings)]


def _lacks_headings(rows: list[list[Cell]], headings: list[list[Cell]]) -> bool:
    """A first row that is full, and only of words, is taken for headings: the same again, or another table's."""
    first = next((row for row in rows if len(row) > 1), rows[0])
    if not headings or [cell.text for cell in first] == [cell.text for cell in headings[0]]:
        return False
    return len(first) == 1 or any(not cell.text or is_datum(cell.text) for cell in first)


def _grids(rules: Sequence[Piece]) -> Iterator[_Grid]:
    """Each set of rules that touch one another. A table need have no outer border."""
    floors = _joined([Rule(_middle(r)[1], r.left, r.right) for r in rules if r.right - r.left > r.height])
    walls = walls_of(rules)
    if max(len(floors), len(walls)) > _MOST_RULES:
        return
    groups: list[tuple[set[Rule], list[Rule]]] = []
    for wall in walls:
        met = {floor for floor in floors if floor.covers(wall.at, _SNAP) and wall.covers(floor.at, _SNAP)}
        touched = [group for group in groups if group[0] & met]
        groups = [group for group in groups if not group[0] & met]
        groups.append((met.union(*(f for f, _ in touched)), [wall, *(w for _, others in touched for w in others)]))
    for met, standing in groups:
        if met:
            xs = [wall.at for wall in standing] + [min(f.start for f in met), max(f.end for f in met)]
            ys = [floor.at for floor in met] + [min(w.start for w in standing), max(w.end for w in standing)]
            yield _Grid(_snapped(xs), _snapped(ys), standing, list(met))


def _snapped(places: list[float]) -> list[float]:
    places = sorted(places)
    return places[:1] + [after for before, after in pairwise(places) if after - before > _SNAP]


def _joined(rules: list[Rule]) -> list[Rule]:
    """Programs draw a border cell by cell."""
    levels = _snapped([rule.at for rule in rules])
    joined: list[Rule] = []
    for rule in sorted(rule._replace(at=levels[bisect_right(levels, rule.at) - 1]) for rule in rules):
        if joined and joined[-1].at == rule.at and rule.start <= joined[-1].end + _SNAP:
            joined[-1] = joined[-1]._replace(end=max(rule.end, joined[-1].end))
        else:
            joined.append(rule)
    return [rule for rule in joined if rule.end - rule.start > 2 * _SNAP]


def _areas(grid: _Grid) -> dict[tuple[int, int], _Area]:
    """For each row and column, the cell that covers it: it reaches right to a wall, and down to a floor."""

    def drawn(rules: list[Rule], lines: list[float], across: list[float]) -> set[tuple[int, int]]:
        middles = list(enumerate((start + end) / 2 for start, end in pairwise(across)))
        found = ((bisect_right(lines, rule.at + _SNAP) - 1, rule) for rule in rules)
        return {(line, index) for line, rule in found for index, middle in middles if rule.covers(middle)}

    walls, floors = drawn(grid.walls, grid.xs, grid.ys), drawn(grid.floors, grid.ys, grid.xs)
    height, width = len(grid.ys) - 1, len(grid.xs) - 1
    areas: dict[tuple[int, int], _Area] = {}
    for row, column in ((row, column) for row in range(height) for column in range(width)):
        if (row, column) not in areas:
            right, bottom = column + 1, row + 1
            while right < width and (right, row) not in walls and (row, right) not in areas:
                right += 1
            while bottom < height and not any((bottom, across) in floors for across in range(column, right)):
                bottom += 1
            area = _Area(row, column, bottom - row, right - column)
            areas |= {(down, across): area for down in range(row, bottom) for across in range(column, right)}
    return areas


def _inside(grid: _Grid, areas: dict[tuple[int, int], _Area], pieces: list[Piece]) -> dict[_Area, list[Piece]]:
    inside: dict[_Area, list[Piece]] = defaultdict(list)
    for piece in pieces:
        x, y = min(_middle(piece)[0], piece.left + piece.height), _middle(piece)[1]  # a long text may overflow
        row, column = bisect_right(grid.ys, y, 1, len(grid.ys) - 1), bisect_right(grid.xs, x, 1, len(grid.xs) - 1)
        inside[areas[row - 1, column - 1]].append(piece)
    return inside


def _without_false_floors(grid: _Grid, pieces: list[Piece]) -> _Grid:
    """The frame of a form's field adds floors. One beside a text makes a row only if it parts two others."""
    filled = _inside(grid, _areas(grid), pieces)
    starts, ends = {area.row for area in filled}, {area.row + area.rows for area in filled}
    spanned = {row for area in filled for row in range(area.row + 1, area.row + area.rows)}
    kept, has_ended = set(), False
    for row in range(len(grid.ys)):
        has_ended |= row in ends
        if row not in spanned or (has_ended and row in starts):
            kept.add(row)
            has_ended = False
    floors = [floor for floor in grid.floors if bisect_right(grid.ys, floor.at + _SNAP) - 1 in kept]
    return grid._replace(ys=[grid.ys[row] for row in sorted(kept)], floors=floors)


def _rows(grid: _Grid, pieces: list[Piece]) -> list[list[Cell]]:
    """None at all where the rules are only frames, and the text inside them has columns of its own."""
    grid = _without_false_floors(grid, pieces)
    areas = _areas(grid)
    lines = {area: lines_of(found) for area, found in _inside(grid, areas, pieces).items()}
    divided = [
        [line for line in cell if len(line) > 1 and any(is_datum(p.text) for p in line)] for cell in lines.values()
    ]
    if not lines or any(len(found) > 1 for found in divided) or 4 * sum(map(bool, divided)) > len(lines):
        return []
    by_row: list[list[_Area]] = [[] for _ in grid.ys[1:]]
    for area in sorted(set(areas.values())):
        by_row[area.row].append(area)
    is_flat = [all(areas[row, column].rows == 1 for column in range(len(grid.xs) - 1)) for row in range(len(by_row))]
    rows: list[list[Cell]] = []
    for held, may_divide in zip(by_row, is_flat, strict=True):
        cells = [lines.get(area, []) for area in held]
        for part in _unruled_rows(cells) if may_divide else [cells]:
            rows.append([Cell(_text(cell), area.columns, area.rows) for area, cell in zip(held, part, strict=True)])
    return rows


def _unruled_rows(cells: list[list[Line]]) -> list[list[list[Line]]]:
    """Invoices and statements often rule only their columns. Then a row begins at each line of figures."""
    figures = [cell for cell in cells if cell and 2 * sum(is_datum(line[-1].text) for line in cell) > len(cell)]
    levels = lines_of([line[0] for cell in figures for line in cell])
    tops = [level[0].top - level[0].height / 3 for level in levels]
    parts: list[list[list[Line]]] = [[[] for _ in cells] for _ in tops]
    for column, cell in enumerate(cells if tops else []):
        for line in cell:
            parts[max(bisect_right(tops, line[0].top) - 1, 0)][column].append(line)
    is_divided = len(parts) > 1 and all(sum(map(bool, part)) > 1 for part in parts)
    return parts if is_divided and any(all(part[c] for part in parts) for c in range(len(cells))) else [cells]


def _text(lines: list[Line]) -> str:
    """With a space alone, two figures would read as one."""
    return "\n".join(
        ("; " if all(is_datum(p.text) for p in line) else " ").join(p.text for p in line) for line in lines
    )
