"""What each page shows, through PDFium, which runs no script and fetches nothing. It runs in the capped process."""

import math
import re
from collections import Counter
from collections.abc import Iterator
from contextlib import closing, suppress
from typing import Any, NamedTuple

import pypdfium2 as pdfium
from pypdfium2 import raw

from fieldwise.core.errors import InputError
from fieldwise.documents.limits import (
    MOST_ATTACHMENTS,
    MOST_BYTES,
    MOST_PAGES,
    MOST_SCANNED_PAGES,
    check_characters,
    check_limit,
)
from fieldwise.documents.pdf.annotations import Added, flatten
from fieldwise.documents.pdf.combs import with_combs_joined
from fieldwise.documents.pdf.drawing import Drawing, utf16
from fieldwise.documents.pdf.geometry import Box
from fieldwise.documents.pdf.letters import Letters
from fieldwise.documents.pdf.marks import drawn_signs, tick_printed_boxes, with_drawn_boxes
from fieldwise.documents.pdf.pictures import picture, regions
from fieldwise.documents.pdf.strikes import crossed_letters, struck_letters
from fieldwise.documents.pdf.visibility import unseen
from fieldwise.documents.pieces import Page, Picture, Piece, turned
from fieldwise.documents.text import left_out

_STAMP_CHARACTERS = 80  # a scan may have this much real text: a page number, or the scanner's name
_LEVEL = math.cos(math.radians(25))  # PDFium counts the slant of italics as an angle too
_UNREADABLE = re.compile("[\x7f-\x9f\ue000-\uf8ff\ufffd]")
_FAR_AWAY = 100_000  # points, which is off the largest page
_SAME_CONTENT = ("Alternative", "Data", "Source")  # how an e-invoice's XML is related to its pages


class _Seen(NamedTuple):
    pieces: list[Piece]
    angles: dict[int, float]  # by `drawn`
    layer: list[Box]  # of the pieces that are an OCR layer
    has_unclear_stroke: bool


def read_pages(content: bytes, name: str) -> Iterator[Page]:
    try:
        with pdfium.PdfDocument(content) as pdf:
            yield from _pages(pdf, name)
    except pdfium.PdfiumError as error:
        if error.err_code in (raw.FPDF_ERR_PASSWORD, raw.FPDF_ERR_SECURITY):
            raise InputError(f"{name} is encrypted; open it with its password and save a copy without one") from None
        raise InputError(f"{name} is a damaged PDF; download or export it again") from error


def _pages(pdf: Any, name: str) -> Iterator[Page]:
    check_limit(name, len(pdf), MOST_PAGES, "pages")
    if pdf.get_formtype() == raw.FORMTYPE_XFA_FULL:
        raise InputError(f"{name} is an XFA form, whose pages hold none of its text; print it to a new PDF")
    pdf.init_forms()
    characters, scans, pictures = 0, 0, set[bytes]()
    for index in range(len(pdf)):
        page = pdf[index]
        if added := flatten(pdf, page, index + 1):
            page.close()
            page = pdf[index]
        with closing(page):
            read = _page(page, added or Added([], [], ""), index + 1, name)
        check_characters(name, characters := characters + sum(len(piece.text) for piece in read.pieces))
        check_limit(name, scans := scans + read.is_scan, MOST_SCANNED_PAGES, "scanned pages")
        if not read.is_scan and len(pictures | {p.packed for p in read.pictures}) > MOST_SCANNED_PAGES:
            note = left_out(f"the pictures after the first {MOST_SCANNED_PAGES}")
            read = read._replace(pictures=[], notes=read.notes + note)
        pictures.update(p.packed for p in read.pictures if not read.is_scan)
        yield read._replace(files=list(_files(pdf, name))) if index == len(pdf) - 1 else read


def _files(pdf: Any, name: str) -> Iterator[tuple[str, bytes]]:
    """Those inside, as in a portfolio."""
    check_limit(name, pdf.count_attachments(), MOST_ATTACHMENTS, "attachments")
    size = 0
    for attachment in map(pdf.get_attachment, range(pdf.count_attachments())):
        title = utf16(raw.FPDFAttachment_GetName, attachment)
        relation = utf16(raw.FPDFAttachment_GetAFRelationship, attachment)
        if not (relation in _SAME_CONTENT and title.lower().endswith(".xml")):
            content = b""
            with suppress(pdfium.PdfiumError):
                content = bytes(attachment.get_data())
            check_limit(name, size := size + len(content), MOST_BYTES, "bytes of attachments")
            yield title, content


def _page(page: Any, added: Added, number: int, name: str) -> Page:
    drawing = Drawing(page)
    pieces, angles, layer, has_unclear_stroke = _seen_text(page, drawing, added, name)
    text = "".join("".join(piece.text for piece in pieces).split())
    is_garbled = 3 * len(_UNREADABLE.findall(text)) > len(text)
    if is_garbled:  # the fonts do not say which letters they draw
        pieces = added.pieces
    boxes = [drawing.box] if is_garbled else regions(drawing, layer)
    is_picture = 2 * sum(box.width * box.height for box in boxes) > drawing.box.width * drawing.box.height

    # The page is turned so that most of its text runs across. On a scan, a stamp does not decide that.
    shown = -raw.FPDFPage_GetRotation(page) % 4 * math.pi / 2
    votes = Counter({round(shown / (math.pi / 2)): 3 * _STAMP_CHARACTERS * is_picture})
    for piece in pieces:
        votes[round(angles.get(piece.drawn, shown) / (math.pi / 2)) % 4] += len(piece.text)
    turns = max(votes, key=votes.__getitem__)
    usual = turns * math.pi / 2

    def upright(label: str, box: Box | Piece, drawn: int = 0) -> Piece:
        if not turns:
            return Piece(label, box.left, box.top, box.right, box.bottom, drawn)
        return turned(label, [(box.left, box.top), (box.right, box.bottom)], usual, drawn)

    level, aside, end = [], "", -1
    for piece in pieces:
        if math.cos(angles.get(piece.drawn, usual) - usual) > _LEVEL:
            level.append(upright(piece.text, piece, piece.drawn))
        else:
            aside, end = aside + " " * (piece.drawn != end) + piece.text, piece.drawn + len(piece.text)
    seen = [(box, picture(page, drawing, box, turns, with_text=is_garbled)) for box in boxes]
    pictures = [Picture(upright("", box), *pixels) for box, pixels in seen if pixels]
    notes = added.notes
    if "\ufffd" in text and not (is_garbled and pictures):
        notes += left_out(f"some letters of page {number} (their font does not say which they are)")
    if has_unclear_stroke:
        notes += left_out(f"a stroke through words on page {number} (it may strike them out)")
    is_scan = bool(pictures) and (is_garbled or not text or (is_picture and len(text) <= _STAMP_CHARACTERS))
    return Page(level, [upright("", rule.box) for rule in drawing.rules], aside.strip(), notes, pictures, is_scan)


def _seen_text(page: Any, drawing: Drawing, added: Added, name: str) -> _Seen:
    for is_last in (False, True):
        text_page = page.get_textpage()  # closed with the page
        check_characters(name, text_page.count_chars())
        letters = Letters(text_page, drawing.marked)
        hidden = unseen(page, drawing, letters)
        if is_last or not hidden.texts:
            break
        # PDFium gives a text that is drawn twice only once, and the copy that it dropped may be the one that is seen.
        # It compares a text with inactive ones too, so they are also moved away.
        for text in hidden.texts:
            raw.FPDFPageObj_SetIsActive(text.handle, False)
            raw.FPDFPageObj_Transform(text.handle, 1, 0, 0, 1, _FAR_AWAY, _FAR_AWAY)
        gone = {text.order for text in hidden.texts}
        drawing.texts = [text for text in drawing.texts if text.order not in gone]
    letters.changes |= dict.fromkeys(hidden.letters, "")
    letters.name_symbols(drawing.fonts)
    letters.join_accents()
    tick_printed_boxes(drawing, letters, added.pieces)
    pieces = list(letters.pieces())
    by_pen = crossed_letters(page, drawing, letters, pieces)
    if crossed := by_pen.letters | struck_letters(page, drawing, letters, pieces, added.strikes):
        pieces = list(letters.pieces(crossed))
    angles = {piece.drawn: letters.angle(piece.drawn) for piece in pieces}
    fields = [piece for piece in added.pieces if drawing.box.meets(piece)]
    pieces = with_drawn_boxes(page, drawing, with_combs_joined(drawing, pieces) + fields)
    return _Seen(pieces + drawn_signs(page, drawing, pieces), angles, hidden.layer, by_pen.is_unclear)
