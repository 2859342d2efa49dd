"""Boxes that are ticked, or left empty."""

import re
from typing import Any

from fieldwise.documents.pdf.annotations import tick_piece
from fieldwise.documents.pdf.drawing import Drawing, Square
from fieldwise.documents.pdf.geometry import Box, union
from fieldwise.documents.pdf.letters import Letters
from fieldwise.documents.pieces import Piece
from fieldwise.documents.text import BOXES

_TICKS = "xX✓✔✕✖✗✘×●•"
_EMPTY_BOX = re.compile("[☐□❏❐❑❒◻]")
_MOST_SQUARES = 1000  # a page with more is a chart


def tick_printed_boxes(drawing: Drawing, letters: Letters, fields: list[Piece]) -> None:
    """An empty box that is a character may have a cross typed or drawn over it, or a form's own box."""
    candidates = {*letters.changes, *(found.start() for found in _EMPTY_BOX.finditer(letters.text))}
    empty = [i for i in sorted(candidates) if _EMPTY_BOX.match(letters.changes.get(i, letters.text[i]))]
    typed = [i for i in letters.inked() if letters.changes.get(i, letters.text[i]) in _TICKS] if empty else []
    for index in empty[:_MOST_SQUARES]:
        box = letters.box(index)
        crosses = [other for other in typed if box.holds_middle(letters.ink_box(other))]
        letters.changes |= dict.fromkeys(crosses, "")
        if any(map(box.holds_middle, fields)):
            letters.changes[index] = ""
        elif crosses or any(map(box.holds_middle, drawing.marks)):
            letters.changes[index] = BOXES[True]


def with_drawn_boxes(page: Any, drawing: Drawing, pieces: list[Piece]) -> list[Piece]:
    """Adds a box, ticked or not, for each small square or circle on a line with text. A printed form has no other."""
    squares = _apart(drawing.squares) if len(drawing.squares) <= _MOST_SQUARES else []
    squares = [s for s in squares if any(p.top < s.box.top + s.box.height / 2 < p.bottom for p in pieces)]
    if not squares:
        return pieces
    from fieldwise.documents.ink import CONTRAST, has_contrast
    from fieldwise.documents.pdf.view import View

    view = View(page, drawing.box, union([square.box for square in squares]).grown(2), scale=4)
    pixels = view.render()
    found: list[tuple[Square, bool, list[Piece]]] = []
    for square in squares:
        inner = square.box.grown(-square.box.width / 4)
        typed = [piece for piece in pieces if inner.meets(piece)]
        inside, whole = pixels[view.window(inner)], pixels[view.window(square.box.grown(1))]
        if not (inside.size and has_contrast(whole)) or any(piece.text not in _TICKS for piece in typed):
            continue
        is_ticked = has_contrast(inside) or (square.is_round and has_contrast(_diameter(pixels, view, square.box)))
        if is_ticked or int(inside.min()) > int(whole.min()) + CONTRAST:  # else it is solid: a bullet or a legend
            found.append((square, is_ticked, typed))
    if not any(square.is_round and not is_ticked for square, is_ticked, _ in found):  # round icons, and no choice
        found = [entry for entry in found if not entry[0].is_round]
    used = {piece for _, _, typed in found for piece in typed}
    boxes = [tick_piece(BOXES[is_ticked], square.box) for square, is_ticked, _ in found]
    return [piece for piece in pieces if piece not in used] + boxes


def _diameter(pixels: Any, view: Any, box: Box) -> Any:
    """A line of pixels across a circle, inside its rim. A chosen one's dot may fill all of its middle."""
    middle, rim = box.top + box.height / 2, box.width / 8
    return pixels[view.window(Box(box.left + rim, middle, box.right - rim, middle))]


def _apart(squares: list[Square]) -> list[Square]:
    """The outermost of those that lie on one another, without rows of boxes that touch, which take a letter each."""
    outer: list[Square] = []
    for square in sorted(squares, key=lambda square: -square.box.width):
        if not any(other.box.holds_middle(square.box) for other in outer):
            outer.append(square)
    beside = [square.box._replace(left=square.box.left - 3, right=square.box.right + 3) for square in outer]
    return [s for s, box in zip(outer, beside, strict=True) if sum(box.grown(-1).meets(o.box) for o in outer) == 1]
