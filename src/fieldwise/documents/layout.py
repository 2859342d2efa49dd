"""Puts the pieces of text on a page, from a PDF or a scan, into reading order."""

import math
from collections.abc import Iterable, Iterator
from itertools import groupby, pairwise, product
from statistics import median

from fieldwise.documents.columns import AlignedTables
from fieldwise.documents.grids import RuledTables
from fieldwise.documents.panels import panels
from fieldwise.documents.pieces import BULLETS, LEADER, Line, Page, Piece, gap_between, lines_of
from fieldwise.documents.text import BETWEEN_CELLS

# Gaps, in heights of the text beside them.
_PARAGRAPH_GAP = 1.0
_WRAP_GAP = 0.6  # at most, between the lines of one cell
_ROW_PADDING = 0.2  # at least, by which rows lie farther apart than those lines

_MOST_WRAPS = 6  # lines of a cell, above its row's figures or below them
_PROSE_CHARACTERS = 24  # in the usual line of a column of prose


def page_texts(pages: Iterable[Page]) -> Iterator[str]:
    """A table that goes on over a page has its headings there again."""
    ruled, aligned = RuledTables(), AlignedTables()
    for page in pages:
        aligned.turn_page()
        parts = [
            part if isinstance(part, str) else _flowing_text(part, aligned)
            for part in ruled.split(page.pieces, page.rules)
        ]
        yield "\n\n".join(filter(None, [*parts, page.aside])) + page.notes


def page_text(pieces: list[Piece]) -> str:
    return next(page_texts([Page(pieces)]))


def _flowing_text(pieces: list[Piece], tables: AlignedTables) -> str:
    paragraphs = []
    for run in (run for panel in panels(pieces) for run in _runs(panel)):
        text, above = "", None
        for lines, table in tables.split(run):
            if above:
                text += "\n\n" if gap_between(above, lines[0]) > _PARAGRAPH_GAP else "\n"
            text, above = text + (table or _line_text(lines[0])), lines[-1]
        paragraphs.append(text)
    return "\n\n".join(filter(None, paragraphs))


def _runs(pieces: list[Piece]) -> list[list[Line]]:
    """Row by row, except that columns of prose and addresses side by side are read one after another."""
    runs: list[list[Line]] = [[]]
    # A row that ends in an amount is no part of the columns of small print below it.
    stretches = groupby(_unwrapped(lines_of(pieces)), key=lambda line: len(line) > 1 and _is_figure(line[-1]))
    for band in (band for _, stretch in stretches for band in _bands(list(stretch), math.inf)):
        for part in [band] if _is_prose(_columns(band)) else _bands(band, _PARAGRAPH_GAP):
            columns = _columns(part)
            if _is_prose(columns) or _are_blocks(columns):
                runs += [*map(lines_of, columns), []]
            else:
                runs[-1] += part
    return runs


def _line_text(line: Line) -> str:
    cells = [part for cell in line for part in map(str.strip, LEADER.split(cell.text)) if part]
    bullet = cells.pop(0) + " " if len(cells) > 1 and cells[0] in BULLETS else ""
    return bullet + BETWEEN_CELLS.join(cells)


def _unwrapped(lines: list[Line]) -> list[Line]:
    """A row of figures takes in the lines that its other cells wrap onto, however they are aligned."""
    # gaps[i] is above line i. A word in lower case goes on from the line before, even in a table with no padding.
    between = (gap_between(a, b) - 1.5 * _ROW_PADDING * b[0].text.split()[0].islower() for a, b in pairwise(lines))
    gaps = [math.inf, *between, math.inf]
    joined: list[Line] = []
    done = 0
    for index, row in enumerate(lines):
        figures = [_is_figure(cell) and any(map(str.isdigit, cell.text)) for cell in row]
        if index < done or not figures[-1] or (sum(figures) < 2 and len(row) < 3):
            continue
        starts = range(max(done, index - _MOST_WRAPS), index + 1)
        ends = range(min(len(lines), index + 1 + _MOST_WRAPS), index, -1)
        for start, end in product(starts, ends):
            widest = min(_WRAP_GAP, gaps[start] - _ROW_PADDING, gaps[end] - _ROW_PADDING)
            is_tight = end - start > 1 and max(gaps[start + 1 : end]) < widest
            if is_tight and (whole := _as_one_row(lines[start:end], row)):
                joined += [*lines[done:start], whole]
                done = end
                break
    return joined + lines[done:]


def _as_one_row(lines: list[Line], row: Line) -> Line | None:
    """None unless the other lines only add to the row's words, or give it the name that it lacks."""
    columns = [sorted(column, key=lambda cell: cell.top) for column in _columns(lines)]
    for index, column in enumerate(columns):
        in_row = [cell for cell in column if cell in row]
        if len(in_row) > 1 or (len(column) > 1 and any(map(_is_figure, in_row))):
            return None
        if in_row and any(_juts_out(cell, in_row[0]) for cell in column):
            return None
        if not in_row and (len(column) < 2 or index == len(columns) - 1 or all(map(_is_figure, column))):
            return None
    return [
        row[0]._replace(
            text=" ".join(cell.text for cell in column),
            left=min(cell.left for cell in column),
            top=column[0].top,
            right=max(cell.right for cell in column),
            bottom=column[-1].bottom,
        )
        for column in columns
    ]


def _juts_out(line: Piece, cell: Piece) -> bool:
    """On the left, as a paragraph under the table does, and no line that is centred or set to the right."""
    left, right = cell.left - line.left, line.right - cell.right
    return line.top > cell.top and left > 2 * cell.height and min(abs(right), abs(right - left)) > cell.height / 5


def _covered(spans: list[tuple[float, float]], cells: Line) -> list[tuple[float, float]]:
    """The stretches of the page's width that have text in them."""
    merged: list[tuple[float, float]] = []
    for left, right in sorted([*spans, *((cell.left, cell.right) for cell in cells)]):
        if merged and left <= merged[-1][1]:
            merged[-1] = (merged[-1][0], max(right, merged[-1][1]))
        else:
            merged.append((left, right))
    return merged


def _bands(lines: list[Line], most_gap: float) -> Iterator[list[Line]]:
    """Runs of lines with a gutter that goes through them all."""
    band: list[Line] = []
    spans: list[tuple[float, float]] = []
    for line in lines:
        spans = _covered(spans, line)
        if band and (len(spans) < 2 or gap_between(band[-1], line) > most_gap):
            yield band
            band, spans = [], _covered([], line)
        band.append(line)
    if band:
        yield band


def _columns(band: list[Line]) -> list[list[Piece]]:
    columns: list[list[Piece]] = []
    edge = -math.inf
    for cell in sorted((cell for line in band for cell in line), key=lambda cell: cell.left):
        if cell.left > edge:
            columns.append([])
        columns[-1].append(cell)
        edge = max(edge, cell.right)
    return columns


def _is_prose(columns: list[list[Piece]]) -> bool:
    """Long lines, which the file draws column by column, or which mostly begin in the middle of a sentence."""
    if len(columns) < 2 or any(len(c) < 3 or median(len(cell.text) for cell in c) < _PROSE_CHARACTERS for c in columns):
        return False
    long = [[cell for cell in column if len(cell.text) >= _PROSE_CHARACTERS] for column in columns]
    return _are_drawn_in_turn(long) or all(2 * sum(cell.text[0].islower() for cell in c) > len(c) for c in columns)


def _are_blocks(columns: list[list[Piece]]) -> bool:
    """Two addresses, say. Labels have no digits and amounts little else, and those belong to their rows."""

    def is_block(column: list[Piece]) -> bool:
        has_digits = any(letter.isdigit() for cell in column for letter in cell.text)
        is_single = len(lines_of(column)) == len(column) > 1
        return is_single and has_digits and 2 * sum(map(_is_figure, column)) < len(column)

    return len(columns) == 2 and _are_drawn_in_turn(columns) and all(map(is_block, columns))


def _is_figure(cell: Piece) -> bool:
    return sum(map(str.isdigit, cell.text)) >= sum(map(str.isalpha, cell.text))


def _are_drawn_in_turn(columns: list[list[Piece]]) -> bool:
    """But for a few cells, such as a running title."""
    orders = sorted(sorted(cell.drawn for cell in column) for column in columns)
    return all(one[-1 - len(one) // 4] < other[len(other) // 4] for one, other in pairwise(orders))
