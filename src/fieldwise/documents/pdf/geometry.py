"""Boxes on a page, in points. As in `Piece`, `top` grows down the page, so it is minus PDF's own y."""

from typing import Any, NamedTuple

from fieldwise.documents.pieces import Piece

Point = tuple[float, float]  # in PDF's own coordinates
Matrix = tuple[float, float, float, float, float, float]


class Box(NamedTuple):
    left: float
    top: float
    right: float
    bottom: float

    @property
    def width(self) -> float:
        return self.right - self.left

    @property
    def height(self) -> float:
        return self.bottom - self.top

    def grown(self, margin: float) -> "Box":
        return Box(self.left - margin, self.top - margin, self.right + margin, self.bottom + margin)

    def meets(self, other: "Box | Piece") -> bool:
        return (
            self.left < other.right and other.left < self.right and self.top < other.bottom and other.top < self.bottom
        )

    def holds(self, other: "Box | Piece") -> bool:
        across = self.left <= other.left and other.right <= self.right
        return across and self.top <= other.top and other.bottom <= self.bottom

    def holds_middle(self, other: "Box | Piece") -> bool:
        x, y = (other.left + other.right) / 2, (other.top + other.bottom) / 2
        return self.left <= x <= self.right and self.top <= y <= self.bottom

    def holds_point(self, point: Point) -> bool:
        return self.left <= point[0] <= self.right and self.top <= -point[1] <= self.bottom

    def within(self, other: "Box") -> "Box":
        """Of no size where they do not meet."""
        left, top = max(self.left, other.left), max(self.top, other.top)
        return Box(left, top, max(left, min(self.right, other.right)), max(top, min(self.bottom, other.bottom)))


def box_of(rectangle: Any) -> Box:
    """From PDFium's FS_RECTF."""
    return around([(rectangle.left, rectangle.top), (rectangle.right, rectangle.bottom)])


def moved(points: list[Point], matrix: Matrix) -> list[Point]:
    a, b, c, d, e, f = matrix
    return [(a * x + c * y + e, b * x + d * y + f) for x, y in points]


def around(points: list[Point], matrix: Matrix | None = None) -> Box:
    xs, ys = zip(*(moved(points, matrix) if matrix else points), strict=True)
    return Box(min(xs), -max(ys), max(xs), -min(ys))


def union(boxes: list[Box]) -> Box:
    lefts, tops, rights, bottoms = zip(*boxes, strict=True)
    return Box(min(lefts), min(tops), max(rights), max(bottoms))


def composed(inner: Matrix, outer: Matrix | None) -> Matrix:
    if outer is None:
        return inner
    (a, b, c, d, e, f), (p, q, r, s, t, u) = inner, outer
    return a * p + b * r, a * q + b * s, c * p + d * r, c * q + d * s, e * p + f * r + t, e * q + f * s + u
