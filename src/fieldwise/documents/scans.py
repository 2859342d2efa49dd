"""Scans, photographs and the pictures inside other documents."""

import io
import math
import warnings
from collections.abc import Iterator
from typing import Any

from fieldwise.core.errors import InputError
from fieldwise.documents.layout import page_text
from fieldwise.documents.limits import MOST_PIXELS, MOST_SCANNED_PAGES, check_limit
from fieldwise.documents.ocr import LACKING, REMEDY, has_ocr, recognised, require_ocr
from fieldwise.documents.pieces import Piece
from fieldwise.documents.text import joined_pages, left_out

_FORMATS = ("PNG", "JPEG", "TIFF", "WEBP", "BMP", "GIF")
_LEAST_SIDE, _LEAST_LENGTH = 8, 65  # pixels; a smaller picture is a rule, a spacer or an icon


def image_text(content: bytes, name: str) -> str:
    """Of a file that is a picture."""
    require_ocr(f"{name} is an image")
    pages = []
    for number, image in enumerate(_frames(content, name), 1):
        pieces, note = picture_pieces(image, f"page {number}")
        pages.append(page_text(pieces) + note)
    return joined_pages(pages)


def picture_text(content: bytes, label: str) -> str:
    """Of a picture inside a document, such as "the picture logo.png". It never raises: what fails is left out."""
    from fieldwise.documents.ink import may_hold_text

    texts = []
    try:
        for image in _frames(content, "it"):
            if min(image.size) >= _LEAST_SIDE and max(image.size) >= _LEAST_LENGTH and may_hold_text(_grey(image)):
                pieces, note = picture_pieces(image, label)
                texts.append(page_text(pieces) + note)
    except InputError as error:
        texts.append(left_out(f"{label} ({error})"))
    except Exception:  # Pillow's decoders fail in many ways
        texts.append(left_out(f"{label} (it is damaged, or not PNG, JPEG, TIFF, WebP, BMP or GIF)"))
    return "\n\n".join(texts)


def picture_pieces(image: Any, label: str) -> tuple[list[Piece], str]:
    """The text of one of Pillow's images, placed in pixels, and a mark for what was left out of it."""
    if not has_ocr():
        return [], left_out(f"{label} ({REMEDY})")
    pieces, skips_letters = recognised(image)
    return pieces, left_out(f"some letters of {label} ({LACKING})") if skips_letters else ""


def _grey(image: Any) -> Any:
    import numpy as np

    return np.asarray(image.convert("L"))


def _frames(content: bytes, name: str) -> Iterator[Any]:
    """Each page, turned as its camera says, on white."""
    from PIL import Image, ImageOps

    try:
        with warnings.catch_warnings(action="ignore"):
            image = Image.open(io.BytesIO(content), formats=_FORMATS)
        frames = getattr(image, "n_frames", 1) if image.format == "TIFF" else 1
        check_limit(name, frames, MOST_SCANNED_PAGES, "scanned pages")
        for frame in range(frames):
            with warnings.catch_warnings(action="ignore"):
                image.seek(frame)
                if math.prod(image.size) > MOST_PIXELS:
                    raise Image.DecompressionBombError
                page = ImageOps.exif_transpose(image)
            if page.mode.startswith("I;16"):  # `convert` would clip nearly every shade to white
                page = page.convert("I").point(lambda shade: shade / 256)
            page = page.convert("RGBA")
            yield Image.alpha_composite(Image.new("RGBA", page.size, "white"), page)
    except Image.DecompressionBombError:
        raise InputError(f"{name} is past the limit of {MOST_PIXELS:,} pixels; scale it down") from None
