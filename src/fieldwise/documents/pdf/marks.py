"""Ticks and crosses, and the boxes that they are put in."""

import re
from collections import defaultdict
from typing import Any

from fieldwise.documents.pdf.annotations import tick_piece
from fieldwise.documents.pdf.drawing import Drawing, Square, Stroke
from fieldwise.documents.pdf.geometry import Box, Point, around, union
from fieldwise.documents.pdf.letters import Letters
from fieldwise.documents.pieces import Piece
from fieldwise.documents.text import BOXES

TICKS = "xX✓✔✕✖✗✘×●•"
_EMPTY_BOX = re.compile("[☐□❏❐❑❒◻]")
_NEAR = 0.25  # of a sign's side, by which a point may miss its place in it
_MOST_SQUARES = 1000  # a page with more is a chart


def tick_printed_boxes(drawing: Drawing, letters: Letters, fields: list[Piece]) -> None:
    """An empty box that is a character may have a cross typed or drawn over it, or a form's own box."""
    candidates = {*letters.changes, *(found.start() for found in _EMPTY_BOX.finditer(letters.text))}
    empty = [i for i in sorted(candidates) if _EMPTY_BOX.match(letters.changes.get(i, letters.text[i]))]
    typed = [i for i in letters.inked() if letters.changes.get(i, letters.text[i]) in TICKS] if empty else []
    for index in empty[:_MOST_SQUARES]:
        box = letters.box(index)
        crosses = [other for other in typed if box.holds_middle(letters.ink_box(other))]
        letters.changes |= dict.fromkeys(crosses, "")
        if any(map(box.holds_middle, fields)):
            letters.changes[index] = ""
        elif crosses or any(box.holds_middle(mark.path.box) for mark in drawing.marks):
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
        if not (inside.size and has_contrast(whole)) or any(piece.text not in TICKS for piece in typed):
            continue
        is_ticked = has_contrast(inside) or (square.is_round and has_contrast(_diameter(pixels, view, square.box)))
        if is_ticked or int(inside.min()) > int(whole.min()) + CONTRAST:  # else it is solid: a bullet or a legend
            found.append((square, is_ticked, typed))
    if not any(square.is_round and not is_ticked for square, is_ticked, _ in found):  # round icons, and no choice
        found = [entry for entry in found if not entry[0].is_round]
    used = {piece for _, _, typed in found for piece in typed}
    boxes = [tick_piece(BOXES[is_ticked], square.box) for square, is_ticked, _ in found]
    return [piece for piece in pieces if piece not in used] + boxes


def drawn_signs(page: Any, drawing: Drawing, pieces: list[Piece]) -> list[Piece]:
    """Ticks and crosses that stand free on a line with text, as in a table's cell."""
    groups: dict[Box, list[Stroke]] = defaultdict(list)  # a cross may be two paths
    for mark in drawing.marks if len(drawing.marks) <= _MOST_SQUARES else []:
        groups[next((box for box in groups if box.holds_middle(mark.path.box)), mark.path.box)].append(mark)
    found = []
    for marks in groups.values():
        points = [point for mark in marks for point in mark.corners]
        box = around(points)
        is_on_line = any(piece.top < box.top + box.height / 2 < piece.bottom for piece in pieces)
        if is_on_line and not any(map(box.meets, pieces)) and (sign := _sign(points)):
            found.append((sign, box, [mark.path for mark in marks]))
    if not found:
        return []
    from fieldwise.documents.pdf.view import View

    view = View(page, drawing.box, union([box for _, box, _ in found]).grown(2))
    changed = view.render() != view.render([path for _, _, paths in found for path in paths])
    return [tick_piece(sign, box) for sign, box, _ in found if changed[view.window(box)].any()]


def _sign(points: list[Point]) -> str | None:
    """By the corners of its line or its outline. An arrowhead is no tick, since its arms are alike."""
    box = around(points)
    if not 0 < box.height < 2 * box.width < 4 * box.height:
        return None
    places = [((x - box.left) / box.width, (-y - box.top) / box.height) for x, y in points]
    corners = {(round(x), round(y)) for x, y in places if min(x, 1 - x) < _NEAR > min(y, 1 - y)}
    if len(corners) == 4 and all(abs(abs(x - 0.5) - abs(y - 0.5)) < _NEAR for x, y in places):
        return "✗"
    start, foot = min(places), max(places, key=lambda place: place[1])
    is_hooked = _NEAR < start[1] < 0.85 and 0.15 < foot[0] < 0.5
    return "✓" if is_hooked and corners - {(0, 1)} == {(1, 0)} else None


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
