"""PDF, through PDFium, which runs no script and fetches nothing."""

import ctypes
import math
import threading
from collections import Counter
from collections.abc import Iterator
from contextlib import closing
from typing import Any

import pypdfium2 as pdfium
from pypdfium2 import raw

from fieldwise.core.errors import InputError
from fieldwise.documents.layout import Piece, page_text, turned
from fieldwise.documents.limits import MOST_PAGES, MOST_SCANNED_PAGES, check_characters, check_inflated, check_limit
from fieldwise.documents.scans import require_ocr, scanned_text
from fieldwise.documents.text import joined_pages

_LOCK = threading.Lock()  # PDFium is not thread-safe, even across documents
_STAMP_CHARACTERS = 80  # a scan may have this much real text: a page number, or the scanner's name
_SCAN_PIXELS = 2000  # on the longer side
_RUN_GAP = 0.95  # of a letter's size; justified text has spaces almost as wide
_LEVEL = math.cos(math.radians(25))  # PDFium counts the slant of italics as an angle too
_LINE_END_HYPHENS = "\x02\ufffe"


def pdf_text(content: bytes, name: str) -> str:
    check_inflated(name, content)
    try:
        with _LOCK, pdfium.PdfDocument(content) as pdf:
            return joined_pages(_pages(pdf, name))
    except pdfium.PdfiumError as error:
        if error.err_code in (raw.FPDF_ERR_PASSWORD, raw.FPDF_ERR_SECURITY):
            raise InputError(f"{name} is encrypted; open it with its password and save a copy without one") from None
        raise InputError(f"{name} is a damaged PDF; download or export it again") from error


def _pages(pdf: Any, name: str) -> list[str]:
    check_limit(name, len(pdf), MOST_PAGES, "pages")
    if pdf.get_formtype() == raw.FORMTYPE_XFA_FULL:
        raise InputError(f"{name} is an XFA form, whose pages hold none of its text; print it to a new PDF")
    if pdf.get_formtype() == raw.FORMTYPE_ACRO_FORM:
        pdf.init_forms()
    texts, scans, characters = [], [], 0
    for index in range(len(pdf)):
        if pdf.formenv:  # what was typed into a form becomes part of the page
            with closing(pdf[index]) as page:
                raw.FPDFPage_Flatten(page, raw.FLAT_NORMALDISPLAY)
        with closing(pdf[index]) as page, closing(page.get_textpage()) as letters:
            check_characters(name, characters := characters + letters.count_chars())
            texts.append(_page_text(letters))
            if _is_scan(page, texts[-1]):
                scans.append(index)
    if scans:
        require_ocr(f"page {scans[0] + 1} of {name} is a scan, with no text to copy")
        check_limit(name, len(scans), MOST_SCANNED_PAGES, "scanned pages")
    for index in scans:
        with closing(pdf[index]) as page, closing(page.render(_SCAN_PIXELS / max(*page.get_size(), 1))) as bitmap:
            texts[index] = scanned_text(bitmap.to_pil())
    return texts


def _pieces(letters: Any) -> Iterator[Piece]:
    """Runs of characters that touch, in the order that they are drawn."""
    box, handle = raw.FS_RECTF(), letters.raw
    run: list[str] = []
    first, left, top, right, bottom = 0, 0.0, 0.0, 0.0, 0.0

    def stroke(index: int) -> int | None:
        return ctypes.cast(raw.FPDFText_GetTextObject(handle, index), ctypes.c_void_p).value

    def ended() -> Iterator[Piece]:
        text = "".join(run).encode("utf-16", "surrogatepass").decode("utf-16", "replace").strip()
        run.clear()
        if text and math.isfinite(left + top + right + bottom):
            yield Piece(text, left, top, right, bottom, first)

    for index in range(letters.count_chars()):
        code = raw.FPDFText_GetUnicode(handle, index)
        letter = chr(code) if 0 < code <= 0x10FFFF else "\ufffd"
        if letter.isspace():
            # PDFium's own spaces and line ends are guesses, and the layout makes those.
            if raw.FPDFText_IsGenerated(handle, index):
                yield from ended()
            elif run and run[-1] != " ":
                run.append(" ")
            continue
        raw.FPDFText_GetLooseCharBox(handle, index, box)
        x0, y0, x1, y1 = box.left, -box.top, box.right, -box.bottom
        gap = max(x0 - right, left - x1, y0 - bottom, top - y1)
        is_apart = gap > _RUN_GAP * max(y1 - y0, x1 - x0)
        # Text that slants or stands on end leaves the level too, but in one stroke of the pen.
        if run and (is_apart or (abs(y1 - bottom) > (y1 - y0) / 3 and stroke(index) != stroke(first))):
            yield from ended()
        if run:
            left, top, right, bottom = min(left, x0), min(top, y0), max(right, x1), max(bottom, y1)
        else:
            first, left, top, right, bottom = index, x0, y0, x1, y1
        run.append("-" if letter in _LINE_END_HYPHENS else letter)
        if letter in _LINE_END_HYPHENS:
            yield from ended()
    yield from ended()


def _page_text(letters: Any) -> str:
    """Turned so that most of the text runs across. A watermark, or a note up the margin, comes after the rest."""
    pieces = list(_pieces(letters))
    angles = [raw.FPDFText_GetCharAngle(letters, piece.drawn) for piece in pieces]
    turns: Counter[int] = Counter()
    for piece, angle in zip(pieces, angles, strict=True):
        turns[round(angle / (math.pi / 2)) % 4] += len(piece.text)
    usual = max(turns, key=turns.__getitem__, default=0) * math.pi / 2
    upright, aside, end = [], "", -1
    for (text, left, top, right, bottom, drawn), angle in zip(pieces, angles, strict=True):
        if math.cos(angle - usual) > _LEVEL:
            upright.append(turned(text, [(left, top), (right, bottom)], usual, drawn))
        else:
            aside, end = aside + " " * (drawn != end) + text, drawn + len(text)
    return f"{page_text(upright)}\n\n{aside.strip()}".strip()


def _is_scan(page: Any, text: str) -> bool:
    """Also where the fonts do not say which letters they draw, or the letters are outlines."""
    letters = "".join(text.split())
    if 3 * sum(letter == "\ufffd" or not letter.isprintable() for letter in letters) > len(letters):
        return True
    if len(letters) > _STAMP_CHARACTERS:
        return False
    kinds = Counter(item.type for item in page.get_objects())
    if not letters:
        return bool(kinds[raw.FPDF_PAGEOBJ_IMAGE]) or kinds[raw.FPDF_PAGEOBJ_PATH] > _STAMP_CHARACTERS
    boxes = map(_bounds, page.get_objects([raw.FPDF_PAGEOBJ_IMAGE]))
    return bool(2 * sum((x1 - x0) * (y1 - y0) for x0, y0, x1, y1 in boxes) > math.prod(page.get_size()))


def _bounds(item: Any) -> Any:
    box = item.get_bounds()
    while (item := item.container) is not None:
        box = item.get_matrix().on_rect(*box)
    return box
