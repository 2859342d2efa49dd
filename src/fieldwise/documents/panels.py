"""Parts of a page that only stand side by side: two tables, or a sidebar and the main text.

The file must draw one whole before the other, and each must have headings of its own. Labels and their values do not.
"""

from collections.abc import Iterator
from itertools import pairwise, takewhile
from statistics import median

from fieldwise.documents.pieces import Line, Piece, is_datum, lines_of

_LARGER = 1.1  # times as tall as the usual line, at least, is a heading
_SAME_SIZE = 0.02  # of their height, by which headings of one style may differ


def panels(pieces: list[Piece]) -> Iterator[list[Piece]]:
    """In reading order, with what lies above and below them."""
    for left, right in _side_by_side(pieces):
        sides = lines_of(left), lines_of(right)
        if not (all(map(_is_table, sides)) or _have_sections(*sides)):
            continue
        top, bottom = min(p.top for p in left + right), max(p.bottom for p in left + right)
        gutter = (max(p.right for p in left) + min(p.left for p in right)) / 2
        level = [piece for piece in pieces if top < piece.bottom and piece.top < bottom]
        if level and not any(piece.left < gutter < piece.right for piece in level):
            yield [piece for piece in pieces if piece.bottom <= top]
            yield [piece for piece in level if piece.left < gutter]
            yield [piece for piece in level if piece.left >= gutter]
            pieces = [piece for piece in pieces if piece.top >= bottom]
    yield pieces


def _side_by_side(pieces: list[Piece]) -> Iterator[tuple[list[Piece], list[Piece]]]:
    """Wherever the file goes back up the page, to the right of what it has just drawn."""
    runs: list[list[Piece]] = []
    for piece in sorted(pieces, key=lambda piece: piece.drawn):
        if not runs or piece.bottom < runs[-1][-1].top:
            runs.append([])
        runs[-1].append(piece)
    for before, after in pairwise(runs):
        left = [piece for piece in before if piece.bottom > after[0].top]
        if right := _right_of(left, after):
            yield left, right


def _right_of(left: list[Piece], following: list[Piece]) -> list[Piece]:
    edge = max((piece.right + piece.height for piece in left), default=float("inf"))
    return list(takewhile(lambda piece: piece.left > edge, following))


def _is_table(lines: list[Line]) -> bool:
    """Headings, and rows that go from a name to a figure. Titles may stand between them."""
    rows = [line for line in lines if len(line) > 1]
    if len(rows) < 2 or any(is_datum(cell.text) for cell in rows[0]):
        return False
    return all(is_datum(row[-1].text) and not is_datum(row[0].text) for row in rows[1:])


def _have_sections(left: list[Line], right: list[Line]) -> bool:
    """Each has several headings, and one style of heading is in both."""
    ones, others = _heading_heights(left), _heading_heights(right)
    if min(len(ones), len(others)) < 2 or any(line[-1].text.endswith(":") for line in left):
        return False
    return any(abs(one - other) < _SAME_SIZE * one for one in ones for other in others)


def _heading_heights(lines: list[Line]) -> list[float]:
    usual = median(line[0].height for line in lines)
    alone = (line[0] for line in lines[:-1] if len(line) == 1)
    return [cell.height for cell in alone if cell.height > _LARGER * usual and not is_datum(cell.text)]
