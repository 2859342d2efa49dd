"""What was added on top of a page: form fields, typed-on text, strokes of the pen and comments."""

import ctypes
from contextlib import closing
from typing import Any, NamedTuple

import pypdfium2 as pdfium
from pypdfium2 import raw

from fieldwise.documents.pdf.drawing import utf16
from fieldwise.documents.pdf.geometry import Box, around, box_of
from fieldwise.documents.pieces import Piece
from fieldwise.documents.text import BOXES, left_out

_UNSEEN = raw.FPDF_ANNOT_FLAG_HIDDEN | raw.FPDF_ANNOT_FLAG_NOVIEW
_PASSWORD, _COMB = 1 << 13, 1 << 24  # flags of a text field; a comb has a box for each character
_LONGEST_SHOWN = 40  # characters; a longer value may scroll out of its field
_LINE = 12.0  # points
_DRAWN_LAST = 1 << 30
_TINTS = (raw.FPDF_ANNOT_HIGHLIGHT, raw.FPDF_ANNOT_UNDERLINE, raw.FPDF_ANNOT_SQUIGGLY)


class Added(NamedTuple):
    pieces: list[Piece]
    strikes: list[Box]
    notes: str


def flatten(pdf: Any, page: Any, number: int) -> Added | None:
    """Makes the annotations part of the page once it is loaded again, but for those whose meaning is given here.

    None where there are only links, and the page stays as it is.
    """
    pieces: list[Piece] = []
    strikes: list[Box] = []
    notes, is_changed = "", False
    for index in range(raw.FPDFPage_GetAnnotCount(page)):
        if not (annotation := raw.FPDFPage_GetAnnot(page, index)):
            continue
        kind, flags = raw.FPDFAnnot_GetSubtype(annotation), raw.FPDFAnnot_GetFlags(annotation)
        is_changed |= kind != raw.FPDF_ANNOT_LINK
        is_drawn = not flags & _UNSEEN and kind not in (*_TINTS, raw.FPDF_ANNOT_LINK, raw.FPDF_ANNOT_POPUP)
        if is_drawn and (text := _stated(pdf, annotation, kind)) is not None:
            pieces += [_placed(text, annotation)] if text else []
            is_drawn = False
        elif is_drawn and kind == raw.FPDF_ANNOT_STRIKEOUT:
            strikes += _quads(annotation)
            is_drawn = False
        if kind == raw.FPDF_ANNOT_FILEATTACHMENT and not flags & _UNSEEN:
            notes += left_out(f"a file attached to page {number} (save it, and read it on its own)")
        elif kind in (*_TINTS, raw.FPDF_ANNOT_TEXT, raw.FPDF_ANNOT_CARET, raw.FPDF_ANNOT_STRIKEOUT):
            if not flags & _UNSEEN and _string(annotation, b"Contents"):
                notes += left_out(f"a comment on page {number} (comments are not read)")
            is_drawn = False
        if not is_drawn:
            raw.FPDFAnnot_SetFlags(annotation, flags | raw.FPDF_ANNOT_FLAG_HIDDEN)
        raw.FPDFPage_CloseAnnot(annotation)
    if not is_changed:
        return None
    # Showing a page makes PDFium draw the annotations that the file only describes.
    with closing(pdfium.PdfBitmap.new_native(1, 1, raw.FPDFBitmap_Gray)) as bitmap:
        raw.FPDF_RenderPageBitmap(bitmap, page, 0, 0, 1, 1, 0, raw.FPDF_ANNOT)
        raw.FPDFPage_Flatten(page, raw.FLAT_NORMALDISPLAY)
    return Added(pieces, strikes, notes)


def _stated(pdf: Any, annotation: Any, kind: int) -> str | None:
    """What it says, where its appearance would not be read rightly. None where it would."""
    has_appearance = raw.FPDFAnnot_GetAP(annotation, raw.FPDF_ANNOT_APPEARANCEMODE_NORMAL, None, 0) > 2
    if kind == raw.FPDF_ANNOT_FREETEXT:
        return None if has_appearance else _string(annotation, b"Contents")
    if kind != raw.FPDF_ANNOT_WIDGET or not (form := pdf.formenv):
        return None
    field = raw.FPDFAnnot_GetFormFieldType(form, annotation)
    if field in (raw.FPDF_FORMFIELD_CHECKBOX, raw.FPDF_FORMFIELD_RADIOBUTTON):
        state = _string(annotation, b"AS") or ("Off" if not raw.FPDFAnnot_IsChecked(form, annotation) else "On")
        return BOXES[state != "Off"]
    value = " ".join(utf16(raw.FPDFAnnot_GetFormFieldValue, form, annotation).split())
    if field == raw.FPDF_FORMFIELD_LISTBOX or (field == raw.FPDF_FORMFIELD_COMBOBOX and not has_appearance):
        options = range(raw.FPDFAnnot_GetOptionCount(form, annotation))
        chosen = [index for index in options if raw.FPDFAnnot_IsOptionSelected(form, annotation, index)]
        return ", ".join(utf16(raw.FPDFAnnot_GetOptionLabel, form, annotation, index) for index in chosen) or value
    flags = raw.FPDFAnnot_GetFormFieldFlags(form, annotation)
    if field != raw.FPDF_FORMFIELD_TEXTFIELD or flags & _PASSWORD or not value:
        return None
    return value if not has_appearance or flags & _COMB or len(value) > _LONGEST_SHOWN else None


def _string(annotation: Any, key: bytes) -> str:
    return " ".join(utf16(raw.FPDFAnnot_GetStringValue, annotation, key).split())


def _placed(text: str, annotation: Any) -> Piece:
    """On the first line of its box."""
    rectangle = raw.FS_RECTF()
    raw.FPDFAnnot_GetRect(annotation, rectangle)
    box = box_of(rectangle)
    if text in BOXES.values():
        return tick_piece(text, box)
    return Piece(text, box.left + 2, box.top, box.right, min(box.bottom, box.top + 2 * _LINE), _DRAWN_LAST)


def tick_piece(text: str, box: Box) -> Piece:
    """Narrower than its box, so that it is never a part of the word beside it."""
    return Piece(text, box.left + box.width / 5, box.top, box.right - box.width / 5, box.bottom, _DRAWN_LAST)


def _quads(annotation: Any) -> list[Box]:
    boxes, quad, rectangle = [], raw.FS_QUADPOINTSF(), raw.FS_RECTF()
    for index in range(raw.FPDFAnnot_CountAttachmentPoints(annotation)):
        raw.FPDFAnnot_GetAttachmentPoints(annotation, index, ctypes.byref(quad))
        boxes.append(around([(quad.x1, quad.y1), (quad.x2, quad.y2), (quad.x3, quad.y3), (quad.x4, quad.y4)]))
    raw.FPDFAnnot_GetRect(annotation, rectangle)
    return boxes or [box_of(rectangle)]
