"""A part of a page as a person sees it."""

import math
from collections.abc import Iterable
from contextlib import closing
from typing import Any

import numpy as np
import pypdfium2 as pdfium
from pypdfium2 import raw

from fieldwise.documents.ink import Grey
from fieldwise.documents.pdf.drawing import Drawn
from fieldwise.documents.pdf.geometry import Box

_SCALE = 2.0  # pixels to a point, which tells a comma from nothing
_MOST_PIXELS = 3000  # on the longer side


class View:
    """Not turned by the page's own rotation, so that boxes map straight to pixels."""

    def __init__(self, page: Any, page_box: Box, region: Box, scale: float = _SCALE) -> None:
        self._page, self._page_box = page, page_box
        region = region.within(page_box)
        self._scale = min(scale, _MOST_PIXELS / max(region.width, region.height, 1))
        self._left = math.floor((region.left - page_box.left) * self._scale)
        self._top = math.floor((region.top - page_box.top) * self._scale)
        self.shape = math.ceil(region.height * self._scale) + 1, math.ceil(region.width * self._scale) + 1

    def render(self, without: Iterable[Drawn] = ()) -> Grey:
        height, width = self.shape
        size = round(self._page_box.width * self._scale), round(self._page_box.height * self._scale)
        handles = [drawn.handle for drawn in without]
        for handle in handles:
            raw.FPDFPageObj_SetIsActive(handle, False)
        with closing(pdfium.PdfBitmap.new_native(width, height, raw.FPDFBitmap_Gray)) as bitmap:
            bitmap.fill_rect((255, 255, 255, 255), 0, 0, width, height)
            turns = -raw.FPDFPage_GetRotation(self._page) % 4
            raw.FPDF_RenderPageBitmap(bitmap, self._page, -self._left, -self._top, *size, turns, 0)
            pixels = np.array(bitmap.to_numpy(), np.uint8).reshape(self.shape)
        for handle in handles:
            raw.FPDFPageObj_SetIsActive(handle, True)
        return pixels

    def window(self, box: Box) -> tuple[slice, slice]:
        """The rows and columns of pixels under a box. Empty outside the view."""
        left, right = ((x - self._page_box.left) * self._scale - self._left for x in (box.left, box.right))
        top, bottom = ((y - self._page_box.top) * self._scale - self._top for y in (box.top, box.bottom))
        return _span(top, bottom), _span(left, right)


def _span(start: float, end: float) -> slice:
    first = round(start)
    return slice(max(first, 0), max(round(end), first + 1, 0))
