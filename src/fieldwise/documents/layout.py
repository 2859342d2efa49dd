"""Puts the pieces of text on a page, from a PDF or a scan, into reading order."""

import math
import re
from collections.abc import Iterator
from itertools import groupby, pairwise, product
from statistics import median
from typing import NamedTuple
from unicodedata import bidirectional

from fieldwise.documents.text import BETWEEN_CELLS, RAISED

# Gaps, in heights of the text beside them.
_WORD_GAP = 0.15
_FIGURE_GAP = 0.45  # wider than the space in 1 000
_CELL_GAP = 0.7
_PARAGRAPH_GAP = 1.0
_WRAP_GAP = 0.6  # at most, between the lines of one cell
_ROW_PADDING = 0.2  # at least, by which rows lie farther apart than those lines

_MOST_WRAPS = 6  # lines of a cell, above its row's figures or below them
_PROSE_CHARACTERS = 24  # in the usual line of a column of prose
_LEADER = re.compile(r"\.(?: ?\.){4,}")  # dots that lead the eye to the next cell
_BULLETS = {"\u2022", "\u25cf", "\u25aa", "\uf0b7"}


class Piece(NamedTuple):
    """`top` grows down the page. `drawn` is its place in the file's own order, where there is one."""

    text: str
    left: float
    top: float
    right: float
    bottom: float
    drawn: int = 0

    @property
    def height(self) -> float:
        return self.bottom - self.top


Line = list[Piece]  # its cells, from the left


def turned(text: str, corners: list[tuple[float, float]], angle: float, drawn: int = 0) -> Piece:
    """The piece as it lies once a page whose lines run clockwise by `angle` is put upright."""
    cos, sin = math.cos(angle), math.sin(angle)
    xs, ys = [x * cos + y * sin for x, y in corners], [y * cos - x * sin for x, y in corners]
    return Piece(text, min(xs), min(ys), max(xs), max(ys), drawn)


def page_text(pieces: list[Piece]) -> str:
    """Row by row, except that columns of prose and addresses side by side are read one after another."""
    lines: list[Line | None] = []
    # A row that ends in an amount is no part of the columns of small print below it.
    stretches = groupby(_unwrapped(_lines(pieces)), key=lambda line: len(line) > 1 and _is_figure(line[-1]))
    for band in (band for _, stretch in stretches for band in _bands(list(stretch), math.inf)):
        for part in [band] if _is_prose(_columns(band)) else _bands(band, _PARAGRAPH_GAP):
            columns = _columns(part)
            if _is_prose(columns) or _are_blocks(columns):
                lines += [line for column in columns for line in (None, *_lines(column))] + [None]
            else:
                lines += part
    return "".join(
        "\n" * (1 + bool(above and _gap(above, line) > _PARAGRAPH_GAP)) + _line_text(line)
        if line
        else "\n" * bool(above)
        for above, line in pairwise([None, *lines])
    ).strip("\n")


def _line_text(line: Line) -> str:
    cells = [part for cell in line for part in map(str.strip, _LEADER.split(cell.text)) if part]
    bullet = cells.pop(0) + " " if len(cells) > 1 and cells[0] in _BULLETS else ""
    return bullet + BETWEEN_CELLS.join(cells)


def _lines(pieces: list[Piece]) -> list[Line]:
    lines: list[Line] = []
    for piece in sorted(pieces, key=lambda piece: piece.top + piece.bottom):
        if lines and _is_level(lines[-1][0], piece):
            lines[-1].append(piece)
        else:
            lines.append([piece])
    return [_cells(line) for line in lines]


def _is_level(one: Piece, other: Piece) -> bool:
    low, high = sorted((one.height, other.height))
    # A watermark or a logo must not gather all the lines that it spans.
    return min(one.bottom, other.bottom) - max(one.top, other.top) > max(low / 2, high / 5)


def _cells(line: Line) -> Line:
    cells: Line = []
    for piece in sorted(line, key=lambda piece: piece.left):
        last = cells[-1] if cells else piece
        gap = (piece.left - last.right) / max(min(last.height, piece.height), 1e-6)
        are_figures = last.text[-1].isdigit() and piece.text[0].isdigit()
        if not cells or gap > (_FIGURE_GAP if are_figures else _CELL_GAP):
            cells.append(piece)
        elif piece.text != last.text or piece.left - last.left > piece.height / 5:  # else drawn twice, to look bold
            is_leftward = all(bidirectional(letter) in ("R", "AL") for letter in (last.text[0], piece.text[-1]))
            words = (piece.text, last.text) if is_leftward else (last.text, piece.text)
            is_raised = are_figures and last.bottom - piece.bottom > last.height / 5
            text = (RAISED * is_raised if -_FIGURE_GAP < gap < _WORD_GAP else " ").join(words)
            cells[-1] = last._replace(text=text, right=max(last.right, piece.right))
    return cells


def _unwrapped(lines: list[Line]) -> list[Line]:
    """A row of figures takes in the lines that its other cells wrap onto, however they are aligned."""
    # gaps[i] is above line i. A word in lower case goes on from the line before, even in a table with no padding.
    between = (_gap(a, b) - 1.5 * _ROW_PADDING * b[0].text.split()[0].islower() for a, b in pairwise(lines))
    gaps = [math.inf, *between, math.inf]
    joined: list[Line] = []
    done = 0
    for index, row in enumerate(lines):
        figures = [_is_figure(cell) and any(map(str.isdigit, cell.text)) for cell in row]
        if index < done or not figures[-1] or sum(figures) < 2:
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
        own = [cell for cell in column if cell in row]
        if len(own) > 1 or (len(column) > 1 and any(map(_is_figure, own))):
            return None
        if not own and (len(column) < 2 or index == len(columns) - 1 or all(map(_is_figure, column))):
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


def _gap(above: Line, below: Line) -> float:
    space = min(cell.top for cell in below) - max(cell.bottom for cell in above)
    return space / max(below[0].height, 1e-6)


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
        if band and (len(spans) < 2 or _gap(band[-1], line) > most_gap):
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
        is_single = len(_lines(column)) == len(column) > 1
        return is_single and has_digits and 2 * sum(map(_is_figure, column)) < len(column)

    return len(columns) == 2 and _are_drawn_in_turn(columns) and all(map(is_block, columns))


def _is_figure(cell: Piece) -> bool:
    return sum(map(str.isdigit, cell.text)) >= sum(map(str.isalpha, cell.text))


def _are_drawn_in_turn(columns: list[list[Piece]]) -> bool:
    """But for a few cells, such as a running title."""
    orders = sorted(sorted(cell.drawn for cell in column) for column in columns)
    return all(one[-1 - len(one) // 4] < other[len(other) // 4] for one, other in pairwise(orders))
