"""Boxes that take a letter each, as for an IBAN, are read as the words that they spell."""

from collections import defaultdict
from itertools import pairwise
from typing import NamedTuple

from fieldwise.documents.grids import Rule, walls_of
from fieldwise.documents.pdf.drawing import Drawing
from fieldwise.documents.pdf.marks import TICKS
from fieldwise.documents.pieces import Piece
from fieldwise.documents.text import unmarked

# In heights of the text.
_WIDEST_BOX = 2.2
_TALLEST_WALL = 2.4  # one that goes on into another row is a table's

# In widths of a box.
_BETWEEN_LETTERS = 0.4
_BETWEEN_WORDS = 1.8  # a box is left blank

_MOST_WALLS = 2000


class _Boxed(NamedTuple):
    piece: Piece
    left: float
    right: float


def with_combs_joined(drawing: Drawing, pieces: list[Piece]) -> list[Piece]:
    singles = [piece for piece in pieces if len(piece.text) <= 3 and len(unmarked(piece.text)) == 1]
    if len(singles) < 2:
        return pieces
    sides = [box._replace(left=x, right=x) for box, _ in drawing.squares for x in (box.left, box.right)]
    walls = walls_of([Piece("", *box) for box in (*sides, *(rule.box for rule in drawing.rules))])
    rows: dict[int, list[_Boxed]] = defaultdict(list)
    for piece in singles if len(walls) <= _MOST_WALLS else []:
        if boxed := _boxed(piece, walls):
            rows[next((y for y in rows if piece.top < y < piece.bottom), round(_middle(piece)))].append(boxed)
    combs: list[list[_Boxed]] = []
    for row in rows.values():
        for index, boxed in enumerate(sorted(row, key=lambda boxed: boxed.left)):
            if not index or _gap(combs[-1][-1], boxed) > _BETWEEN_WORDS:
                combs.append([])
            combs[-1].append(boxed)
    combs = [comb for comb in combs if any(one.piece.text.isalnum() and one.piece.text not in TICKS for one in comb)]
    used = {boxed.piece for comb in combs for boxed in comb}
    return [piece for piece in pieces if piece not in used] + list(map(_spelled, combs))


def _boxed(piece: Piece, walls: list[Rule]) -> _Boxed | None:
    x = (piece.left + piece.right) / 2
    beside = [wall for wall in walls if wall.start < piece.bottom and _middle(piece) < wall.end]
    left = max((wall for wall in beside if wall.at < x), default=None)
    right = min((wall for wall in beside if wall.at > x), default=None)
    if left is None or right is None or right.at - left.at > _WIDEST_BOX * piece.height:
        return None
    is_low = min(wall.end - wall.start for wall in (left, right)) < _TALLEST_WALL * piece.height
    return _Boxed(piece, left.at, right.at) if is_low else None


def _middle(piece: Piece) -> float:
    return (piece.top + piece.bottom) / 2


def _gap(before: _Boxed, after: _Boxed) -> float:
    return (after.left - before.right) / (before.right - before.left)


def _spelled(comb: list[_Boxed]) -> Piece:
    rest = (" " * (_gap(before, after) > _BETWEEN_LETTERS) + after.piece.text for before, after in pairwise(comb))
    return comb[0].piece._replace(text=comb[0].piece.text + "".join(rest), right=comb[-1].piece.right)
