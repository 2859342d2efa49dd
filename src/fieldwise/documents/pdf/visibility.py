"""Which letters nobody sees. The rendered page is the judge: a letter is seen if the page changes without it.

Rendering costs more than reading, so only texts that something could hide are put to it.
"""

from __future__ import annotations

from bisect import bisect_left
from collections import defaultdict
from typing import TYPE_CHECKING, Any, NamedTuple

from pypdfium2 import raw

from fieldwise.documents.pdf.drawing import Drawing, Drawn, address
from fieldwise.documents.pdf.geometry import Box, union
from fieldwise.documents.pdf.letters import Letters

if TYPE_CHECKING:
    from fieldwise.documents.ink import Grey
    from fieldwise.documents.pdf.view import View

_FAINTEST = 12  # shades of 255, by which a letter differs from its ground
_MOST_ROUNDS = 8  # of rendering; texts that lie on one another are judged in different rounds
_SLIGHT, _SLIP = 2.0, 0.6  # points: the side of a dot or a stroke, and by how much its pixels may miss its box
_GRAZE = 1.0  # points, by which boxes may overlap and hide nothing


class Unseen(NamedTuple):
    letters: set[int]
    texts: list[Drawn]  # those with no letter that is seen
    layer: list[Box]  # texts that are not seen either, but say what the ink of a scan says


def unseen(page: Any, drawing: Drawing, letters: Letters) -> Unseen:
    if not (suspects := _suspects(drawing)):
        return Unseen(set(), [], [])
    from fieldwise.documents.pdf.view import View  # a plain page needs no NumPy

    indexes: dict[int, list[int]] = defaultdict(list)
    for index in letters.inked():
        indexes[address(letters.drawn_by(index))].append(index)
    held = {text.order: indexes[address(text.handle)] for text in suspects}
    suspects = [text for text in suspects if held[text.order]]
    if not suspects:
        return Unseen(set(), [], [])
    view = View(page, drawing.box, union([text.box for text in suspects]).grown(2))
    blank = [text for text in suspects if _is_inkless(text)]
    hidden = {index for text in blank for index in held[text.order]}
    rounds = _rounds([text for text in suspects if not _is_inkless(text)], view)
    whole = view.render() if rounds else None
    for texts in rounds:
        assert whole is not None
        changed = abs(view.render([*blank, *texts]).astype("int16") - whole) > _FAINTEST
        for text in texts:
            lost = [i for i in held[text.order] if not _shows(changed, view, letters.ink_box(i))]
            lost = [i for i in lost if not (drawing.box.holds(text.box) and _lacks_glyph(text, letters.text[i]))]
            hidden.update(lost)
            if len(lost) == len(held[text.order]):
                blank.append(text)
    layer = _layer(drawing, view, blank, {t.order: union(list(map(letters.box, held[t.order]))) for t in blank})
    hidden -= {index for order in layer for index in held[order]}
    return Unseen(hidden, [text for text in blank if text.order not in layer], list(layer.values()))


def _suspects(drawing: Drawing) -> list[Drawn]:
    """Texts of an unusual kind, those under any paint, and those on dark paint or a picture."""
    orders = set(drawing.unusual)
    texts = sorted(drawing.texts, key=lambda text: text.box.top)
    tops, tallest = [text.box.top for text in texts], max((text.box.height for text in texts), default=0)
    for paint, is_light in drawing.paint:
        box = paint.box.grown(-_GRAZE)
        for text in texts[bisect_left(tops, box.top - tallest) : bisect_left(tops, box.bottom)]:
            if (text.order < paint.order or not is_light) and box.meets(text.box):
                orders.add(text.order)
    return [text for text in drawing.texts if text.order in orders]


def _is_inkless(text: Drawn) -> bool:
    return bool(raw.FPDFTextObj_GetTextRenderMode(text.handle) == raw.FPDF_TEXTRENDERMODE_INVISIBLE)


def _rounds(texts: list[Drawn], view: View) -> list[list[Drawn]]:
    import numpy as np

    rounds: list[list[Drawn]] = [[] for _ in range(_MOST_ROUNDS)]
    latest = np.zeros(view.shape, np.uint8)  # for each pixel, how many rounds have a text on it
    for text in texts:
        under = latest[view.window(text.box.grown(-min(_GRAZE, text.box.width / 3, text.box.height / 3)))]
        number = min(int(under.max(initial=0)), _MOST_ROUNDS - 1)
        under[:] = number + 1
        rounds[number].append(text)
    return [texts for texts in rounds if texts]


def _shows(changed: Grey, view: View, letter: Box) -> bool:
    """Not just a tail or an edge, which may stick out from under a cover. Of a dot or a stroke, any trace will do."""
    across, down = (_SLIP if side < _SLIGHT else 0.0 for side in (letter.width, letter.height))
    rows, columns = view.window(
        Box(letter.left - across, letter.top - down, letter.right + across, letter.bottom + down)
    )
    # A glyph is drawn at a whole pixel, which can put the stem of an r or an L just beside its box.
    wider = slice(max(columns.start - 1, 0), columns.stop + 1)
    for is_slight, window in ((down, changed[rows, wider]), (across, changed[rows, columns].T)):
        found = window.nonzero()[0]
        if not len(found) or (not is_slight and 2 * (found[-1] - found[0] + 1) < len(window) - 1):
            return False
    return True


def _lacks_glyph(text: Drawn, letter: str) -> bool:
    """A font that is neither in the file nor on this machine draws nothing here, though its readers see it."""
    font = raw.FPDFTextObj_GetFont(text.handle)
    return raw.FPDFFont_GetIsEmbedded(font) != 1 and not raw.FPDFFont_GetGlyphPath(font, ord(letter), 12)


def _layer(drawing: Drawing, view: View, texts: list[Drawn], boxes: dict[int, Box]) -> dict[int, Box]:
    """OCR programs write their text with no ink over a scan, or put it underneath."""
    from fieldwise.documents.ink import has_contrast

    area = drawing.box.width * drawing.box.height
    scans = [box for box in drawing.pictures if 2 * box.width * box.height > area]
    inked = [*drawing.pictures, *drawing.outlines]
    texts = [t for t in texts if any(box.meets(boxes[t.order]) for box in (inked if _is_inkless(t) else scans))]
    if not texts:
        return {}
    ground = view.render(drawing.texts)
    return {text.order: boxes[text.order] for text in texts if has_contrast(ground[view.window(boxes[text.order])])}
