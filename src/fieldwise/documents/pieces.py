"""Pieces of text on a page, from a PDF or a scan, and the lines and cells that they make."""

import math
import re
from collections.abc import Sequence
from typing import NamedTuple
from unicodedata import bidirectional

from fieldwise.documents.tables import is_figure
from fieldwise.documents.text import BOXES, RAISED, SIGNS, unmarked

# Gaps, in heights of the text beside them.
_WORD_GAP = 0.15
_SPACE = 0.35  # at most, in text that is not justified
_FIGURE_GAP = 0.45  # wider than the space in 1 000
_CELL_GAP = 0.7
_LABEL_GAP = 1.5  # after a check box
_FLUSH = 0.05  # by which the edges of one column's cells may differ

_LONGEST_SUBSCRIPT = 3  # characters
_NEAR_ROWS = 12  # above and below, that show where a row's columns are

LEADER = re.compile(r"\.(?: ?\.){4,}")  # dots that lead the eye to the next cell
_WHOLE_AMOUNT = re.compile(r"(?<![\d.])(\d+([,. ]\d{3})*)[.,]\d\d$")  # no more digits can belong to it
_GROUP = re.compile(r"\d{3}(?!\d)")  # as after the space in 1 000
_TITLE = re.compile(r"([A-Za-z]\w* )?(19|20)\d\d(/\d\d)?|[A-Z]\d|[A-Z][a-z]{3,} \d\d?")  # 2025, Q1, Page 2
BULLETS = {"\u2022", "\u25cf", "\u25aa", "\uf0b7"}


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


class Picture(NamedTuple):
    place: Piece
    size: tuple[int, int]  # in pixels
    packed: bytes  # its shades of grey, deflated


class Page(NamedTuple):
    """Upright. `rules` are the lines that are drawn on it, as pieces with no text."""

    pieces: list[Piece]
    rules: Sequence[Piece] = ()
    aside: str = ""  # text at another angle: a watermark, or a note up the margin
    notes: str = ""  # marks for what was left out
    pictures: Sequence[Picture] = ()  # those that may hold text
    is_scan: bool = False  # it has next to nothing but them
    files: Sequence[tuple[str, bytes]] = ()  # the name and content of each that is attached


def turned(text: str, corners: list[tuple[float, float]], angle: float, drawn: int = 0) -> Piece:
    """The piece as it lies once a page whose lines run clockwise by `angle` is put upright."""
    cos, sin = math.cos(angle), math.sin(angle)
    xs, ys = [x * cos + y * sin for x, y in corners], [y * cos - x * sin for x, y in corners]
    return Piece(text, min(xs), min(ys), max(xs), max(ys), drawn)


def lines_of(pieces: list[Piece]) -> list[Line]:
    lines: list[Line] = []
    for piece in sorted(pieces, key=lambda piece: piece.top + piece.bottom):
        if lines and (_is_level(lines[-1][0], piece) or _is_subscript(piece, lines[-1])):
            lines[-1].append(piece)
        else:
            lines.append([piece])
    rows = [_cells(line) for line in lines]
    return [
        _cells(line, rows[max(index - _NEAR_ROWS, 0) : index + _NEAR_ROWS + 1]) if 1 < len(row) < len(line) else row
        for index, (line, row) in enumerate(zip(lines, rows, strict=True))
    ]


def _is_level(one: Piece, other: Piece) -> bool:
    low, high = sorted((one.height, other.height))
    # A watermark or a logo must not gather all the lines that it spans.
    return min(one.bottom, other.bottom) - max(one.top, other.top) > max(low / 2, high / 5)


def _is_subscript(piece: Piece, line: Line) -> bool:
    """It may miss the level of the line's highest piece, which can be a superscript."""
    return len(piece.text) <= _LONGEST_SUBSCRIPT and any(
        abs(piece.left - other.right) < _WORD_GAP * piece.height < _WORD_GAP * other.height and _is_level(other, piece)
        for other in line
    )


def _cells(line: Line, near: Sequence[Line] = ()) -> Line:
    """Columns may stand hardly farther apart than words do. Then the cells of the `near` rows tell."""
    cells: Line = []
    for piece in sorted(line, key=lambda piece: piece.left):
        last = cells[-1] if cells else piece
        gap = (piece.left - last.right) / max(min(last.height, piece.height), 1e-6)
        are_figures = unmarked(last.text[-2:])[-1:].isdigit() and piece.text[0].isdigit()
        if last.text in BOXES.values() and piece.text[0].isalpha():  # a box goes with the nearer words
            is_nearer = len(cells) < 2 or piece.left - last.right < last.left - cells[-2].right
            is_apart = gap > (_LABEL_GAP if is_nearer else _CELL_GAP)
        elif are_figures:
            is_apart = gap > (_WORD_GAP if _WHOLE_AMOUNT.search(unmarked(last.text[-40:])) else _FIGURE_GAP)
            is_apart |= gap > _SPACE and not _GROUP.match(piece.text) and _is_gutter(last, piece, near)
        else:
            is_apart = gap > _CELL_GAP or (gap > _SPACE and _is_gutter(last, piece, near))
        if not cells or is_apart:
            cells.append(piece)
        elif piece.text != last.text or piece.left - last.left > piece.height / 5:  # else drawn twice, to look bold
            is_leftward = all(bidirectional(letter) in ("R", "AL") for letter in (last.text[0], piece.text[-1]))
            words = (piece.text, last.text) if is_leftward else (last.text, piece.text)
            follows_figure = piece.text[0].isdigit() and unmarked(last.text[-3:]).rstrip(".,")[-1:].isdigit()
            is_raised = follows_figure and last.bottom - piece.bottom > last.height / 5
            text = (RAISED * is_raised if -_FIGURE_GAP < gap < _WORD_GAP else " ").join(words)
            cells[-1] = last._replace(text=text, right=max(last.right, piece.right))
    return cells


def _is_gutter(before: Piece, after: Piece, rows: Sequence[Line]) -> bool:
    """Whether a cell of another row begins where the gap ends, or a figure ends where it begins."""
    slack = _FLUSH * after.height
    return any(
        abs(cell.left - after.left) < slack or (abs(cell.right - before.right) < slack and is_datum(cell.text))
        for row in rows
        if len(row) > 1
        for cell in row
    )


def gap_between(above: Line, below: Line) -> float:
    space = min(cell.top for cell in below) - max(cell.bottom for cell in above)
    return space / max(below[0].height, 1e-6)


def is_datum(text: str) -> bool:
    """A figure or a tick, which no heading is."""
    text = unmarked(text)
    return text in SIGNS or (is_figure(text) and not _TITLE.fullmatch(text))
