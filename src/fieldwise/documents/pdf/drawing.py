"""One pass over what a page draws: its texts, and the paint, rules, squares and pictures around them."""

import ctypes
import math
from collections.abc import Callable
from itertools import pairwise
from typing import Any, NamedTuple

from pypdfium2 import raw

from fieldwise.documents.pdf.geometry import Box, Matrix, Point, around, box_of, composed, moved
from fieldwise.documents.pdf.strokes import filled_width, subpaths

_THIN = 3.0  # points; a filled box that is no thicker is a rule
_WIDEST_PEN = 4.5  # points; a wider stroke is a highlighter's, or a shape
_SQUARE_SIDES = 6.5, 24.0  # points, of a box to tick
_LETTER_HEIGHT = 40.0  # points, at most, of a letter that is drawn as an outline
_LETTER_SEGMENTS = 10  # at least, in such a letter
_MOST_SEGMENTS = 5000  # of a path that is searched for rules
_DARK, _LIGHT, _WHITE = 150, 200, 250  # shades of 255


class Drawn(NamedTuple):
    handle: Any  # PDFium's
    box: Box
    order: int


class Placed(NamedTuple):
    """A text in a form: its box in the form's own space, and the matrix from there to the page."""

    box: Box
    matrix: Matrix


class Square(NamedTuple):
    box: Box
    is_round: bool


class Stroke(NamedTuple):
    """What a pen could draw without being lifted."""

    path: Drawn
    corners: list[Point]


def address(handle: Any) -> int:
    return ctypes.addressof(handle.contents) if handle else 0


def utf16(get: Callable[..., int], *arguments: Any) -> str:
    """From one of PDFium's functions that fill a buffer and give its length."""
    buffer = ctypes.create_string_buffer(get(*arguments, None, 0))
    get(*arguments, ctypes.cast(buffer, ctypes.POINTER(raw.FPDF_WCHAR)), len(buffer))
    return buffer.raw[:-2].decode("utf-16-le", "replace")


class Drawing:
    def __init__(self, page: Any) -> None:
        rectangle = raw.FS_RECTF()
        raw.FPDF_GetPageBoundingBox(page, rectangle)
        self.box = box_of(rectangle)  # what is left by cropping
        self.texts: list[Drawn] = []
        self.unusual: set[int] = set()  # the order of each text that is not plain dark ink inside the page
        self.fonts: dict[int, Any] = {}  # by address
        self.marked: dict[int, Placed] = {}  # by address, the texts in forms that may have an ActualText
        self.paint: list[tuple[Drawn, bool]] = []  # whatever may hide a text, and whether it is light
        self.rules: list[Drawn] = []
        self.bands: list[Drawn] = []  # thicker than rules: a browser fills one with the pattern of a wavy line
        self.strokes: list[Stroke] = []
        self.squares: list[Square] = []
        self.marks: list[Stroke] = []  # small paths of any other shape, such as ticks
        self.outlines: list[Box] = []
        self.pictures: list[Box] = []
        self._order = 0
        self._clips: dict[tuple[int, int], Box] = {}
        self._floats = [ctypes.c_float() for _ in range(4)]
        self._channels = [ctypes.c_uint() for _ in range(4)]
        self._name, self._length = (raw.FPDF_WCHAR * 3)(), ctypes.c_ulong()
        for index in range(raw.FPDFPage_CountObjects(page.raw)):
            self._add(raw.FPDFPage_GetObject(page.raw, index), None)

    def _add(self, handle: Any, matrix: Matrix | None) -> None:
        """`matrix` is that of the forms around it, if any."""
        kind = raw.FPDFPageObj_GetType(handle)
        if kind == raw.FPDF_PAGEOBJ_FORM:
            matrix = composed(_matrix(handle), matrix)
            for index in range(raw.FPDFFormObj_CountObjects(handle)):
                self._add(raw.FPDFFormObj_GetObject(handle, index), matrix)
            return
        raw.FPDFPageObj_GetBounds(handle, *self._floats)
        x0, y0, x1, y1 = [number.value for number in self._floats]
        box = around([(x0, y0), (x0, y1), (x1, y0), (x1, y1)], matrix) if matrix else Box(x0, -y1, x1, -y0)
        if not math.isfinite(sum(box)):
            return
        self._order += 1
        drawn = Drawn(handle, box, self._order)
        if kind == raw.FPDF_PAGEOBJ_TEXT:
            self.texts.append(drawn)
            font = raw.FPDFTextObj_GetFont(handle)
            self.fonts[address(font)] = font
            if matrix and raw.FPDFPageObj_CountMarks(handle) > 0:
                self.marked[address(handle)] = Placed(Box(x0, -y1, x1, -y0), matrix)
            if matrix or not self._is_plain(drawn):  # a form may be hidden as a whole, which PDFium does not tell
                self.unusual.add(drawn.order)
        elif kind == raw.FPDF_PAGEOBJ_PATH:
            self._add_path(drawn, matrix)
        else:
            self.paint.append((drawn, False))
            if kind == raw.FPDF_PAGEOBJ_IMAGE and box.meets(self.box):
                self.pictures.append(box.within(self.box))

    def _is_plain(self, text: Drawn) -> bool:
        handle = text.handle
        return (
            raw.FPDFTextObj_GetTextRenderMode(handle) == raw.FPDF_TEXTRENDERMODE_FILL
            and self._shade(raw.FPDFPageObj_GetFillColor, handle, unknown=255) < _DARK
            and not raw.FPDFPageObj_HasTransparency(handle)
            and self.box.holds(text.box)
            and not self._is_on_layer(handle)
            and not self._is_clipped(text)
        )

    def _shade(self, get: Callable[..., int], handle: Any, unknown: int) -> float:
        if not get(handle, *self._channels):
            return unknown
        red, green, blue, _ = self._channels
        return 0.3 * red.value + 0.59 * green.value + 0.11 * blue.value

    def _is_on_layer(self, handle: Any) -> bool:
        for index in range(raw.FPDFPageObj_CountMarks(handle)):
            raw.FPDFPageObjMark_GetName(raw.FPDFPageObj_GetMark(handle, index), self._name, 6, self._length)
            if self._length.value == 6 and bytes(self._name) == "OC\0".encode("utf-16-le"):
                return True
        return False

    def _is_clipped(self, text: Drawn) -> bool:
        clip = raw.FPDFPageObj_GetClipPath(text.handle)
        for path in range(raw.FPDFClipPath_CountPaths(clip)):
            key = path, address(raw.FPDFClipPath_GetPathSegment(clip, path, 0))  # texts share their clips' points
            if key not in self._clips:
                count = raw.FPDFClipPath_CountPathSegments(clip, path)
                points = [self._point(raw.FPDFClipPath_GetPathSegment(clip, path, i)) for i in range(count)]
                self._clips[key] = around(points or [(0.0, 0.0)]).grown(1)
            if not self._clips[key].holds(text.box):
                return True
        return False

    def _point(self, segment: Any) -> tuple[float, float]:
        x, y = self._floats[:2]
        raw.FPDFPathSegment_GetPoint(segment, x, y)
        return x.value, y.value

    def _add_path(self, path: Drawn, matrix: Matrix | None) -> None:
        handle, box, fills, strokes = path.handle, path.box, ctypes.c_int(), ctypes.c_int()
        raw.FPDFPath_GetDrawMode(handle, fills, strokes)
        fill = self._shade(raw.FPDFPageObj_GetFillColor, handle, unknown=0) if fills else 255
        stroke = self._shade(raw.FPDFPageObj_GetStrokeColor, handle, unknown=0) if strokes else 255
        if min(box.width, box.height) <= _THIN:
            if min(fill, stroke) < _WHITE:
                self.rules.append(path)
            return
        matrix = composed(_matrix(handle), matrix)
        raw.FPDFPageObj_GetStrokeWidth(handle, self._floats[0])
        pen = self._floats[0].value * math.hypot(*matrix[:2]) if strokes else 0.0
        if pen > _THIN:
            self.paint.append((path, False))
        elif fills:
            self.paint.append((path, fill > _LIGHT))
        count = raw.FPDFPath_CountSegments(handle)
        if fills and count >= _LETTER_SEGMENTS and box.height < _LETTER_HEIGHT and fill < _LIGHT:
            self.outlines.append(box)
        is_small = max(box.width, box.height) <= _SQUARE_SIDES[1]
        is_ground = not strokes and count <= 5 and not is_small
        if fill < _LIGHT and min(box.width, box.height) <= _WIDEST_PEN < max(box.width, box.height) / 2:
            self.bands.append(path)
        if min(fill, stroke) >= (_LIGHT if is_ground else _WHITE) or not 0 < count <= _MOST_SEGMENTS:
            return
        segments = [raw.FPDFPath_GetPathSegment(handle, index) for index in range(count)]
        points = list(map(self._point, segments))
        kinds = list(map(raw.FPDFPathSegment_GetType, segments))
        courses = list(subpaths(moved(points, matrix), kinds))
        if min(fill, stroke) < _LIGHT and pen <= _WIDEST_PEN:
            self.strokes += [Stroke(path, corners) for corners in courses if not fills or _is_outline_of_pen(corners)]
        if is_ground:
            return
        if is_small and (square := _square(points, matrix)):
            self.squares.append(square)
            return
        if is_small:
            self.marks += [Stroke(path, corners) for corners in courses]
        if strokes:
            ends = zip(pairwise(points), kinds[1:], strict=True)
            parts = [around(list(pair), matrix) for pair, kind in ends if kind == raw.FPDF_SEGMENT_LINETO]
        else:  # several thin boxes may be filled at once
            starts = [0, *(index for index, kind in enumerate(kinds) if index and kind == raw.FPDF_SEGMENT_MOVETO)]
            parts = [around(points[start:end], matrix) for start, end in pairwise([*starts, count])]
        thin = (part for part in parts if min(part.width, part.height) <= _THIN < max(part.width, part.height))
        self.rules += [path._replace(box=part) for part in thin]


def _is_outline_of_pen(corners: list[Point]) -> bool:
    """Longer than the outline of a letter is."""
    box = around(corners)
    return max(box.width, box.height) > _SQUARE_SIDES[1] and filled_width(corners) <= _WIDEST_PEN


def _square(points: list[tuple[float, float]], matrix: Matrix) -> Square | None:
    """A square or a circle, of the size that is ticked."""
    box, places = around(points, matrix), [around([point], matrix) for point in points]
    if len(set(points)) < 4 or box.width < _SQUARE_SIDES[0] or abs(box.width - box.height) > box.width / 5:
        return None
    if any(map(box.grown(-box.width / 4).holds, places)):
        return None
    to_corner = min(abs(place.left - box.left) + abs(place.top - box.top) for place in places)
    return Square(box, is_round=to_corner > box.width / 6)


def _matrix(handle: Any) -> Matrix:
    matrix = raw.FS_MATRIX()
    raw.FPDFPageObj_GetMatrix(handle, matrix)
    return matrix.a, matrix.b, matrix.c, matrix.d, matrix.e, matrix.f
