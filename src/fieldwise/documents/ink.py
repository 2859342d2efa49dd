"""What the pixels of a picture say without OCR: whether it may hold text, and where its letters stand."""

from typing import Any, NamedTuple

import numpy as np
from numpy.typing import NDArray

Grey = NDArray[np.uint8]  # [rows, columns], 0 for black

CONTRAST = 24  # shades of 255, by which ink differs from its ground at the least
_EDGES = 6  # along one row of pixels, which is three upright strokes
_ROWS = 4  # of pixels, in the smallest letters that OCR reads
_TALLEST_LETTER = 0.02  # of the longer side, on each side of a row; what runs straight for longer is a rule or a bar


class Blot(NamedTuple):
    """The columns of pixels that a letter covers, or several letters that touch."""

    left: int
    right: int


def has_contrast(pixels: Grey) -> bool:
    return pixels.size > 0 and int(pixels.max()) - int(pixels.min()) > CONTRAST


def may_hold_text(pixels: Grey) -> bool:
    """False for plain and shaded grounds, frames, grids and bars."""
    edges = np.abs(pixels[:, 2:].astype(np.int16) - pixels[:, :-2]) > 2 * CONTRAST
    starts = edges[:, 1:] & ~edges[:, :-1]
    reach = max(int(_TALLEST_LETTER * max(pixels.shape)), 3 * _ROWS)
    straight = edges[: -2 * reach] & edges[reach:-reach] & edges[2 * reach :]
    for shift in (0, reach, 2 * reach):
        starts[shift : shift + len(straight)] &= ~straight[:, 1:]
    return int((starts.sum(axis=1) >= _EDGES).sum()) >= _ROWS


def letter_blots(line: Grey) -> list[Blot]:
    """In a picture of one line. Dots, accents, rules and the ends of neighbouring lines are none."""
    from scipy import ndimage

    ground = float(np.median(line))
    distance = np.abs(line - ground)
    labels, _ = ndimage.label(distance > max(np.percentile(distance, 98) / 2.5, CONTRAST), np.ones((3, 3)))
    height = len(line)
    boxes: list[Any] = ndimage.find_objects(labels)
    spans = sorted(
        (columns.start, columns.stop)
        for rows, columns in boxes
        if rows.start < height / 2 < rows.stop
        and height / 5 < rows.stop - rows.start < height - 1
        and columns.start > 0
        and columns.stop < line.shape[1]
    )
    return [Blot(*span) for span in spans]
