"""A table as text: a row on each line, with every cell in its column.

A small model does not count separators well, so in a row with a blank cell the figures also name their heading:

    Date | Details | Debit | Credit
    3 May | Salary |  | Credit: 2,100.00
"""

import re
from collections.abc import Sequence
from typing import NamedTuple

from fieldwise.documents.limits import check_limit
from fieldwise.documents.text import BETWEEN_CELLS, PAGE, SIGNS, split_notes, unmarked

_MOST_CELLS = 2_000_000  # with those that merged cells cover
_LONGEST_HEADING = 60  # characters; a longer cell is a sentence
_TOTAL = re.compile(
    r"((sub|sous|grand|net|gross|invoice|order)[ -]?)?(tota(l|ls|le|li|al|ux)|sum|suma|summa)\b"
    r"|(zwischen|gesamt|end)?summe|gesamt|razem|итого|合計|合计|小計|小计",
    re.IGNORECASE,
)


class Cell(NamedTuple):
    """As in HTML, a row does not list the places that a cell from above or from the left covers."""

    text: str
    columns: int = 1
    rows: int = 1
    holds_table: bool = False


class _Place(NamedTuple):
    """One place of the grid, and the cell that covers it."""

    text: str = ""
    is_first_column: bool = True
    is_first_row: bool = True
    holds_table: bool = False


def table_text(rows: Sequence[Sequence[Cell | str]], heading_rows: int | None = None) -> str:
    """`heading_rows` counts the rows at the top that the file marks as headings. With None they are looked for."""
    grid, marks = _grid(rows)
    start, end = _heading_range(grid, heading_rows)
    headings = [_heading(column) for column in zip(*grid[start:end], strict=True)]
    cells = [[place.text if place.is_first_column else "" for place in row] for row in grid]
    named = _named_columns(headings, cells[end:], is_marked=bool(heading_rows))
    is_last_full = all(row[-1] for row in cells[end:] if any(row[1:]))  # then it is the amount, and needs no name
    total_headings = [*headings[:-1], ""] if is_last_full else headings
    lines, in_totals = [], False
    for index, row in enumerate(cells):
        filled = [cell for cell in row if cell]
        if start <= index < end:
            line = _joined(headings) if index == start else ""
        elif any(place.holds_table for place in grid[index]) or (not headings and all("\n" in c for c in filled)):
            line = "\n".join(filled)  # blocks that are only set side by side, as in emails and letterheads
        elif not any(row[1:]) and not (index >= end and 0 in named and _is_datum(unmarked(row[0]))):
            line = " ".join(row[0].split()) if row else ""
        elif not headings and len(filled) == 2 and row[-1] and _is_total(row, []):
            line = _joined(filled)
        elif index < end or not headings:
            line = _joined(row[: len(row) - row[::-1].index(filled[-1])])
        else:
            following = cells[index + 1 : index + 2]
            is_beside_total = in_totals or (not row[0] and any(_is_total(other, []) for other in following))
            is_total = _is_total(row, following) or (is_beside_total and len(filled) == 2 < len(row))
            line = _total_line(row, total_headings) if is_total else _line(row, headings, named)
            line, in_totals = ("\n" + line if is_total != in_totals else line), is_total
        lines.append(marks[index] + (line + "\n" if line else ""))
    return "".join(lines).removesuffix("\n")


def is_figure(cell: str) -> bool:
    digits = sum(map(str.isdigit, cell))
    return digits > 0 and digits + 3 * any(map(str.isupper, cell[:1] + cell[-1:])) >= sum(map(str.isalpha, cell))


def _grid(rows: Sequence[Sequence[Cell | str]]) -> tuple[list[list[_Place]], list[str]]:
    """Without the columns in which no text begins, and for each row the marks that were taken out of its cells."""
    places: list[dict[int, _Place]] = [{} for _ in rows]
    marks, covered = [], 0
    for index, row in enumerate(rows):
        column, pages, notes = 0, 0, ""
        for cell in (Cell(cell) if isinstance(cell, str) else cell for cell in row):
            while column in places[index]:
                column += 1
            text, note = split_notes(cell.text)
            pages, notes = max(pages, text.count(PAGE)), notes + note  # each cell records the same break
            text, below = text.replace(PAGE, "").strip(), places[index : index + cell.rows]
            check_limit("a table", covered := covered + len(below) * cell.columns, _MOST_CELLS, "cells")
            for down, line in enumerate(below):
                shown = "" if down and ("\n" in text or cell.holds_table) else text  # a block is not repeated
                for across in range(cell.columns):
                    line[column + across] = _Place(shown, not across, not down, cell.holds_table and not down)
            column += cell.columns
        marks.append(PAGE * pages + notes)
    used = sorted({c for row in places for c, place in row.items() if place.text and place.is_first_column})
    check_limit("a table", len(used) * len(rows), _MOST_CELLS, "cells")
    return [[row.get(column, _Place()) for column in used] for row in places], marks


def _heading_range(grid: list[list[_Place]], marked: int | None) -> tuple[int, int]:
    """Titles may stand above the headings, and a heading that spans columns has others under it."""
    texts = [[unmarked(place.text) for place in row if place.text and place.is_first_column] for row in grid]
    start = next((i for i, row in enumerate(grid) if any(p.text and p.is_first_column for p in row[1:])), len(grid))
    if marked and start < marked < len(grid):
        return start, marked

    def is_heading(index: int) -> bool:
        return index < len(grid) - 1 and not any(p.holds_table for p in grid[index]) and all(map(_heads, texts[index]))

    if marked == 0 or not is_heading(start):
        return 0, 0
    end = start + 1
    while is_heading(end) and any(place.text and not place.is_first_column for place in grid[end - 1]):
        if not any(
            b.text and b.is_first_row and not a.is_first_column for a, b in zip(*grid[end - 1 : end + 1], strict=True)
        ):
            break
        end += 1
    has_data = any(_is_datum(text) for row in texts[end:] for text in row)
    # Two columns are more often labels and their values, unless the first has figures too.
    is_form = len(grid[0]) == 2 and not any(_is_datum(unmarked(row[0].text)) for row in grid[end:])
    return (start, end) if has_data and not is_form else (0, 0)


def _heads(text: str) -> bool:
    is_numbered = re.fullmatch(r"(\w+ )?(19|20)\d\d(/\d\d)?|[A-Z]\d|[^\W\d]{3,} \(?\d\d? ?%?\)?", text)
    return len(text) <= _LONGEST_HEADING and not text.endswith(":") and bool(is_numbered or not _is_datum(text))


def _is_datum(text: str) -> bool:
    return is_figure(text) or text in ("x", "X", *SIGNS)


def _heading(column: Sequence[_Place]) -> str:
    return " ".join(" ".join(place.text for place in column if place.is_first_row).split())


def _named_columns(headings: list[str], body: list[list[str]], *, is_marked: bool) -> set[int]:
    """Those of figures or ticks. Words are named only under sure headings: a form's first row looks like them."""
    named = set()
    for column, heading in enumerate(headings):
        filled = [unmarked(row[column]) for row in body if row[column]]
        is_sparse = any(not row[column] and sum(map(bool, row)) > 2 for row in body)
        is_label = not column and all(row[0] for row in body if any(row))
        if (
            heading
            and not is_label
            and (2 * sum(map(_is_datum, filled)) > len(filled) or (is_marked and is_sparse and column))
        ):
            named.add(column)
    return named


def _line(row: list[str], headings: list[str], named: set[int]) -> str:
    if all(row):
        return _joined(row)
    return _joined([f"{headings[c]}: {cell}" if cell and c in named else cell for c, cell in enumerate(row)])


def _is_total(row: list[str], following: list[list[str]]) -> bool:
    """An item that is only called "Total care" has the same cells as the row after it, or has them all."""
    label = next((unmarked(cell) for cell in row if cell), "")
    if not (found := _TOTAL.match(label)):
        return False
    is_bare = not any(map(str.isalpha, label[found.end() :]))
    is_like_next = any(
        list(map(bool, other)) == list(map(bool, row)) and sum(map(bool, row)) > 2 for other in following
    )
    return is_bare or not (all(row) or is_like_next)


def _total_line(row: list[str], headings: list[str]) -> str:
    """Not in the shape of an item."""
    label, *figures = (column for column, cell in enumerate(row) if cell)
    return _joined([row[label], *(f"{headings[c]}: {row[c]}" if headings[c] else row[c] for c in figures)])


def _joined(cells: list[str]) -> str:
    """A bar inside a cell is broken, so that it does not start a column."""
    return BETWEEN_CELLS.join(" ".join(cell.split()).replace(BETWEEN_CELLS, " ¦ ") for cell in cells).strip()
