"""The course of a pen: paths that slant or curve, as the points that they pass."""

import math
from collections.abc import Iterator
from itertools import pairwise

from pypdfium2 import raw

from fieldwise.documents.pdf.geometry import Point

_STEP = 1.5  # points, between those of a trail
_MOST_STEPS = 600  # along one segment
_CURVE_STEPS = 6
_SLANT = 0.05  # points, by which the ends of a level or upright segment may differ


def subpaths(points: list[Point], kinds: list[int]) -> Iterator[list[Point]]:
    """The corners of each, with its curves made of short lines. `kinds` are PDFium's types of segment."""
    corners: list[Point] = []
    controls: list[Point] = []
    for point, kind in zip(points, kinds, strict=True):
        if kind == raw.FPDF_SEGMENT_MOVETO or not corners:
            if len(corners) > 1:
                yield corners
            corners, controls = [point], []
        elif kind != raw.FPDF_SEGMENT_BEZIERTO:
            corners.append(point)
        elif len(controls := [*controls, point]) == 3:
            corners += [_on_curve([corners[-1], *controls], (i + 1) / _CURVE_STEPS) for i in range(_CURVE_STEPS)]
            controls = []
    if len(corners) > 1:
        yield corners


def trail(corners: list[Point]) -> list[Point]:
    """Points close together along it. Its level and upright parts are rules, and have none."""
    points = []
    for start, end in pairwise(corners):
        if min(abs(end[0] - start[0]), abs(end[1] - start[1])) > _SLANT:
            steps = math.ceil(min(math.dist(start, end) / _STEP, _MOST_STEPS))
            points += [_between(start, end, step / steps) for step in range(steps + 1)]
    return points


def filled_width(corners: list[Point]) -> float:
    """Of a long shape, from its area and its edge. Tablets save a stroke as its filled outline."""
    sides = list(pairwise([*corners, corners[0]]))
    edge = sum(math.dist(start, end) for start, end in sides)
    return abs(sum(x0 * y1 - x1 * y0 for (x0, y0), (x1, y1) in sides)) / max(edge, 1e-6)


def _on_curve(controls: list[Point], share: float) -> Point:
    while len(controls) > 1:
        controls = [_between(start, end, share) for start, end in pairwise(controls)]
    return controls[0]


def _between(start: Point, end: Point, share: float) -> Point:
    return start[0] + share * (end[0] - start[0]), start[1] + share * (end[1] - start[1])
