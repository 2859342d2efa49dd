"""Words that are struck out: by a level line, by an annotation, or by a stroke that slants or waves."""

import math
from bisect import bisect_left
from typing import Any, NamedTuple

from fieldwise.documents.pdf.drawing import Drawing, Drawn, Stroke
from fieldwise.documents.pdf.geometry import Box, Point, around, union
from fieldwise.documents.pdf.letters import Letters
from fieldwise.documents.pdf.strokes import trail
from fieldwise.documents.pieces import Piece

_STRIKE_BAND = 0.3, 0.7  # of a line's height from its top; an underline is lower
_OVERSHOOT = 1.5  # heights, by which a strike may be longer than its words; a line to write on is longer still
_TALLEST_STROKE = 1.6  # heights; a taller one may as well be a signature, or a line of a chart
_FLAT = 1.5  # times as wide as tall, at least, is a stroke that bends; a tick is not
_MOST_STROKES, _MOST_POINTS = 300, 10_000  # among the words of a page; more make a map or a plan


class Crossed(NamedTuple):
    letters: set[int]
    is_unclear: bool  # a stroke goes through words, and not along them


def struck_letters(page: Any, drawing: Drawing, letters: Letters, pieces: list[Piece], marked: list[Box]) -> set[int]:
    """`marked` has the boxes that annotations strike out."""
    lines = _lines_through(drawing.rules + drawing.bands, pieces, letters)
    if not lines and not marked:
        return set()
    boxes = {index: letters.box(index) for index in letters.inked()}
    crossed = {index for index, box in boxes.items() if any(area.holds_middle(box) for area in marked)}
    if lines:
        from fieldwise.documents.pdf.view import View

        view = View(page, drawing.box, union([line.box for line in lines]).grown(2))
        changed = view.render() != view.render(lines)
    for line in lines:
        is_level = line.box.width > line.box.height
        under = {index: box for index, box in boxes.items() if _crosses(line.box, box, is_level)}
        if under and changed[view.window(line.box.grown(0.5))].any(axis=0 if is_level else 1).mean() > 0.3:
            words = union(list(under.values()))
            if words.grown(_OVERSHOOT * (words.height if is_level else words.width)).holds(line.box):
                crossed.update(under)
    return crossed


def _lines_through(rules: list[Drawn], pieces: list[Piece], letters: Letters) -> list[Drawn]:
    """Those that run along a piece, through its middle."""
    pieces = sorted(pieces, key=lambda piece: piece.top)
    tops, tallest = [piece.top for piece in pieces], max((piece.height for piece in pieces), default=0)
    lines = []
    for rule in rules:
        box, is_level = rule.box, rule.box.width > rule.box.height
        for piece in pieces[bisect_left(tops, box.top - tallest) : bisect_left(tops, box.bottom)]:
            is_through = box.meets(piece) and _is_in_band(box, piece, is_level)
            if is_through and _is_level(letters, piece.drawn) == is_level:
                lines.append(rule)
                break
    return lines


def _is_in_band(line: Box, text: Box | Piece, is_level: bool) -> bool:
    if is_level:
        middle, start, end = (line.top + line.bottom) / 2, text.top, text.bottom
    else:
        middle, start, end = (line.left + line.right) / 2, text.left, text.right
    return _STRIKE_BAND[0] * (end - start) < middle - start < _STRIKE_BAND[1] * (end - start)


def _crosses(line: Box, letter: Box, is_level: bool) -> bool:
    if is_level:
        return line.left <= (letter.left + letter.right) / 2 <= line.right and _is_in_band(line, letter, is_level)
    return line.top <= (letter.top + letter.bottom) / 2 <= line.bottom and _is_in_band(line, letter, is_level)


def crossed_letters(page: Any, drawing: Drawing, letters: Letters, pieces: list[Piece]) -> Crossed:
    """By the strokes that are not level."""
    if not (strokes := _strokes_among(drawing.strokes, pieces)):
        return Crossed(set(), is_unclear=False)
    if len(strokes) > _MOST_STROKES or sum(len(points) for _, points in strokes) > _MOST_POINTS:
        return Crossed(set(), is_unclear=True)
    from fieldwise.documents.pdf.view import View

    view = View(page, drawing.box, union([around(points) for _, points in strokes]).grown(2))
    changed = view.render() != view.render([stroke.path for stroke, _ in strokes])
    boxes = {index: letters.box(index) for index in letters.inked()}
    crossed: set[int] = set()
    is_unclear = False
    for stroke, points in strokes:
        if not (seen := [point for point in points if changed[view.window(around([point]).grown(1))].any()]):
            continue
        area = around(seen)
        near = {index: box for index, box in boxes.items() if box.meets(area)}
        cores = {index: _core(box, _is_level(letters, index)) for index, box in near.items()}
        hit = [i for i, core in cores.items() if letters.text[i].isalnum() and any(map(core.holds_point, seen))]
        under = {i: box for i, box in near.items() if _is_level(letters, i) and _crosses(area, box, is_level=True)}
        if hit and under and _runs_along(seen, union(list(under.values())), is_straight=len(stroke.corners) == 2):
            crossed.update(under)
        else:
            is_unclear |= len(hit) > 1
    return Crossed(crossed, is_unclear)


def _strokes_among(strokes: list[Stroke], pieces: list[Piece]) -> list[tuple[Stroke, list[Point]]]:
    """Those that enter a piece, each with its trail."""
    pieces = sorted(pieces, key=lambda piece: piece.top)
    tops, tallest = [piece.top for piece in pieces], max((piece.height for piece in pieces), default=0)
    found = []
    for stroke in strokes:
        box = around(stroke.corners)
        level = pieces[bisect_left(tops, box.top - tallest) : bisect_left(tops, box.bottom)]
        near = [Box(piece.left, piece.top, piece.right, piece.bottom) for piece in level if box.meets(piece)]
        points = trail(stroke.corners) if near else []
        if any(text.holds_point(point) for text in near for point in points):
            found.append((stroke, points))
    return found


def _runs_along(points: list[Point], words: Box, *, is_straight: bool) -> bool:
    """A ring around the words does not go through their middle."""
    area = around(points)
    middle = _core(words, is_level=True)._replace(left=area.left + area.width / 3, right=area.right - area.width / 3)
    return (
        area.height < _TALLEST_STROKE * words.height
        and (is_straight or area.width > _FLAT * area.height)
        and words.grown(_OVERSHOOT * words.height).holds(area)
        and any(map(middle.holds_point, points))
    )


def _core(text: Box, is_level: bool) -> Box:
    """The band that a strike goes through."""
    start, end = _STRIKE_BAND
    if is_level:
        return text._replace(top=text.top + start * text.height, bottom=text.top + end * text.height)
    return text._replace(left=text.left + start * text.width, right=text.left + end * text.width)


def _is_level(letters: Letters, index: int) -> bool:
    return abs(math.cos(letters.angle(index))) > 0.9
