"""The parts of a page whose text, if they have any, only OCR can read."""

import zlib
from typing import Any

from fieldwise.documents.pdf.drawing import Drawing
from fieldwise.documents.pdf.geometry import Box, union

_SCAN_PIXELS = 2000  # on a page's longer side
_MOST_SCALE = 4.0  # pixels to a point
_LEAST_SIDE, _LEAST_LENGTH = 5.0, 25.0  # points; a smaller picture is a rule or an icon
_MANY_OUTLINES = 20  # fewer are an emblem
_LETTER_GAP = 12.0  # points, between outlines that belong together
_MOST_REGIONS = 8  # on a page; more are read as one


def regions(drawing: Drawing, layer: list[Box]) -> list[Box]:
    """Pictures that touch are one, since a scan may come in strips. One under a `layer` of text has been read."""
    outlines = drawing.outlines if len(drawing.outlines) >= _MANY_OUTLINES else []
    merged: list[Box] = []
    for box in [*(box.grown(1) for box in drawing.pictures), *(box.grown(_LETTER_GAP) for box in outlines)]:
        while touching := [other for other in merged if other.meets(box)]:
            merged, box = [other for other in merged if other not in touching], union([box, *touching])
        merged.append(box)
    boxes = [box.within(drawing.box) for box in merged if not any(map(box.holds_middle, layer))]
    boxes = [b for b in boxes if min(b.width, b.height) >= _LEAST_SIDE and max(b.width, b.height) >= _LEAST_LENGTH]
    return boxes if len(boxes) <= _MOST_REGIONS else [union(boxes)]


def picture(
    page: Any, drawing: Drawing, box: Box, turns: int, *, with_text: bool = False
) -> tuple[tuple[int, int], bytes] | None:
    """Its size and packed pixels, turned anticlockwise by quarters. None where nothing in it looks like text."""
    import numpy as np

    from fieldwise.documents.ink import may_hold_text
    from fieldwise.documents.pdf.view import View

    scale = min(_SCAN_PIXELS / max(drawing.box.width, drawing.box.height, 1), _MOST_SCALE)
    pixels = np.rot90(View(page, drawing.box, box, scale).render([] if with_text else drawing.texts), turns)
    if not may_hold_text(pixels):
        return None
    return (pixels.shape[1], pixels.shape[0]), zlib.compress(pixels.tobytes(), 1)
