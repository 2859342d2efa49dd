"""A PDF's text. PDFium and the layout run in a capped process, and OCR in this one, on pictures of a bounded size."""

import zlib
from collections.abc import Iterator

from fieldwise.documents.capped import capped
from fieldwise.documents.embedded import Embedded
from fieldwise.documents.layout import page_texts
from fieldwise.documents.ocr import require_ocr
from fieldwise.documents.pieces import Page, Picture, Piece
from fieldwise.documents.scans import picture_pieces
from fieldwise.documents.text import joined_pages


def pdf_text(content: bytes, name: str, embedded: Embedded) -> str:
    pages = capped(name, _read_pages, content, name)
    if scan := next((number for number, page in enumerate(pages, 1) if page.is_scan), None):
        require_ocr(f"page {scan} of {name} is a scan, with no text to copy")
    files = [file for page in pages for file in page.files]
    known: dict[bytes, tuple[list[Piece], str]] = {}  # a letterhead is read once
    for index, page in enumerate(pages):
        pieces, notes = page.pieces, page.notes
        for picture in page.pictures:
            if picture.packed not in known:
                known[picture.packed] = _picture_pieces(picture, f"a picture on page {index + 1}")
            found, note = known[picture.packed]
            pieces, notes = pieces + [_placed(piece, picture) for piece in found], notes + note
        pages[index] = page._replace(pieces=pieces, notes=notes, pictures=(), files=())
    attached = [embedded.attachment(file, title) for title, file in files]
    return "\n\n".join([joined_pages(capped(name, page_texts, pages)), *attached])


def _read_pages(content: bytes, name: str) -> Iterator[Page]:
    from fieldwise.documents.pdf.pages import read_pages  # so that only the capped process loads PDFium

    return read_pages(content, name)


def _picture_pieces(picture: Picture, label: str) -> tuple[list[Piece], str]:
    from PIL import Image

    return picture_pieces(Image.frombytes("L", picture.size, zlib.decompress(picture.packed)), label)


def _placed(piece: Piece, picture: Picture) -> Piece:
    """From the picture's pixels to the page's points."""
    place, scale = picture.place, picture.place.height / picture.size[1]
    left, right = (place.left + scale * x for x in (piece.left, piece.right))
    top, bottom = (place.top + scale * y for y in (piece.top, piece.bottom))
    return Piece(piece.text, left, top, right, bottom)
