"""Scans and photographs, through RapidOCR, which the `ocr` extra installs."""

import io
import math
import warnings
from functools import cache
from importlib.util import find_spec
from pathlib import Path
from statistics import fmean, median
from typing import Any

from fieldwise.core.errors import InputError
from fieldwise.documents.layout import Piece, page_text, turned
from fieldwise.documents.limits import MOST_PIXELS, MOST_SCANNED_PAGES, check_limit
from fieldwise.documents.text import joined_pages

_REMEDY = 'install the ocr extra with pip install ".[ocr]" in a clone of fieldwise'
_FORMATS = ("PNG", "JPEG", "TIFF", "WEBP", "BMP", "GIF")
_SURE = 0.85  # the mean score of a page that is the right way up
_LEGIBLE = 0.5  # the score of a line worth keeping
_OFF_LEVEL = 0.2  # of their height, by which the middles of the boxes in one row may differ
_BOX_MARGIN = 0.12  # of its height, which the detector adds on each side of the letters


def require_ocr(cause: str) -> None:
    if find_spec("rapidocr") is None:
        raise InputError(f"{cause}; {_REMEDY}")


def image_text(content: bytes, name: str) -> str:
    require_ocr(f"{name} is an image")
    from PIL import Image, ImageOps

    pages = []
    try:
        with warnings.catch_warnings(action="ignore"), Image.open(io.BytesIO(content), formats=_FORMATS) as image:
            frames = getattr(image, "n_frames", 1) if image.format == "TIFF" else 1
            check_limit(name, frames, MOST_SCANNED_PAGES, "scanned pages")
            for frame in range(frames):
                image.seek(frame)
                if math.prod(image.size) > MOST_PIXELS:
                    raise Image.DecompressionBombError
                page = ImageOps.exif_transpose(image)
                if page.mode.startswith("I;16"):  # `convert` would clip nearly every shade to white
                    page = page.convert("I").point(lambda shade: shade / 256)
                page = page.convert("RGBA")
                pages.append(scanned_text(Image.alpha_composite(Image.new("RGBA", page.size, "white"), page)))
    except Image.DecompressionBombError:
        raise InputError(f"{name} is past the limit of {MOST_PIXELS:,} pixels; scale it down") from None
    return joined_pages(pages)


def scanned_text(image: Any) -> str:
    """`image` is Pillow's, and may lie on its side or upside down."""
    image = image.convert("RGB")
    best: tuple[float, list[Piece]] = (0.0, [])
    for degrees in (0, 180, 90, 270):
        found = _engine()(image.rotate(degrees, expand=True))
        if not getattr(found, "txts", None):
            break
        boxes = found.boxes.tolist()  # [lines, 4 corners clockwise from the top left, 2]
        across = fmean(math.dist(a, b) > math.dist(b, c) for a, b, c, _ in boxes)
        score = fmean(found.scores) * min(2 * across, 1)
        if score > best[0]:
            best = score, _pieces(found.txts, boxes, found.scores)
        if score > _SURE:
            break
    return page_text(best[1])


def _pieces(texts: list[str], boxes: list[Any], scores: list[float]) -> list[Piece]:
    skew = _skew(boxes)
    pieces = [
        turned(text.strip(), box, skew)
        for text, box, score in zip(texts, boxes, scores, strict=True)
        if text.strip() and score >= _LEGIBLE
    ]
    # Two boxes are never parts of one word, so they must not touch.
    return [
        p._replace(left=p.left + 2 * _BOX_MARGIN * p.height, right=p.right - 2 * _BOX_MARGIN * p.height) for p in pieces
    ]


def _skew(boxes: list[Any]) -> float:
    """Near the boxes' own slant, the angle that puts the most of them level with one another.

    That slant alone may be a degree off, which across a page moves an amount into the next row.
    """
    import numpy as np  # every PDF loads this module, and few are scans

    longest = sorted(boxes, key=lambda box: math.dist(box[0], box[1]))[len(boxes) // 2 :]
    slant = median(math.atan2(b[1] - a[1], b[0] - a[0]) for a, b, _, _ in longest)
    height = max(median(math.dist(b, c) for _, b, c, _ in boxes), 1)
    xs, ys = np.mean(boxes, axis=1).T / height

    def alignment(angle: float) -> float:
        downs = ys * math.cos(angle) - xs * math.sin(angle)
        return float(np.exp(-(((downs[:, None] - downs) / _OFF_LEVEL) ** 2)).sum())

    return max((slant + math.radians(tenths / 10) for tenths in sorted(range(-15, 16), key=abs)), key=alignment)


@cache
def _engine() -> Any:
    try:
        import rapidocr
        from rapidocr import RapidOCR
    except ImportError as error:
        raise InputError(
            f"the ocr extra cannot be loaded ({error}); on Debian or Ubuntu, install libgl1 and libglib2.0-0"
        ) from error
    # Given no paths, it would download any model that it missed.
    folder = Path(rapidocr.__file__).with_name("models")
    models = {part: sorted(folder.glob(f"PP-OCR*_{part.lower()}_*.onnx")) for part in ("Det", "Rec")}
    if not all(models.values()):
        raise InputError(f"the models of RapidOCR are missing from {folder}; {_REMEDY}")
    settings = {"Global.log_level": "critical", "Global.use_cls": False, "Global.text_score": 0.0}
    return RapidOCR(params=settings | {f"{part}.model_path": str(found[-1]) for part, found in models.items()})
