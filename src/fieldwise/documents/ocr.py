"""The pieces of text in a picture, through RapidOCR, which the `ocr` extra installs."""

import math
import re
from functools import cache
from importlib.util import find_spec
from pathlib import Path
from statistics import fmean, median
from typing import Any, NamedTuple

from fieldwise.core.errors import InputError
from fieldwise.documents.pieces import Piece, turned
from fieldwise.documents.text import doubted

REMEDY = 'install the ocr extra with pip install ".[ocr]" in a clone of fieldwise'
LACKING = (
    "OCR reads Latin, Greek, Chinese and Japanese print, and these are illegible or in a script that it lacks:"
    " Cyrillic, Vietnamese, Korean, Arabic, Hebrew, Thai or an Indic one"
)

_SURE = 0.85  # the mean score of a page that is the right way up
_LEGIBLE = 0.5  # the score of a line worth keeping
_OFF_LEVEL = 0.2  # of their height, by which the middles of the boxes in one row may differ
_BOX_MARGIN = 0.12  # of its height, which the detector adds on each side of the letters
_LEAST_SIDE = 736  # pixels, on the longer side; the detector misses small letters in less
_SLACK = 0.15  # of a line's height, by which the recogniser may miss a letter's place
_STROKE = 0.22  # of a line's height; a narrower blot is one of `_STROKES`, or a bit of a broken letter
_STROKES = "iíìîïıjlłftrIJ1!|/\\()[]{}:;"
_BELOW_THE_MIDDLE = ".,_"
_MANY_BLOTS = re.compile("[%‰©®@«»¼½¾ΘΞ\u2100-\u9fff\uff00-\uffef]")  # with symbols, kana and ideographs

Box = list[tuple[float, float]]  # four corners, clockwise from the top left


class Recognised(NamedTuple):
    pieces: list[Piece]  # in pixels, once the picture is upright
    skips_letters: bool


class _Line(NamedTuple):
    text: str  # with OCR's confidence in each word
    box: Box
    score: float
    skips_letters: bool = False


def has_ocr() -> bool:
    return find_spec("rapidocr") is not None


def require_ocr(cause: str) -> None:
    if not has_ocr():
        raise InputError(f"{cause}; {REMEDY}")


def recognised(image: Any) -> Recognised:
    """`image` is Pillow's, and may lie on its side or upside down."""
    scale = max(_LEAST_SIDE / max(image.size), 1)
    image = image.convert("RGB").resize((round(image.width * scale), round(image.height * scale)))
    best: list[_Line] = []
    best_score = -1.0
    for degrees in (0, 180, 90, 270):
        if not (lines := _lines(image.rotate(degrees, expand=True))):
            break
        across = fmean(math.dist(a, b) > math.dist(b, c) for a, b, c, _ in (line.box for line in lines))
        score = fmean([line.score for line in lines if line.text] or [0.0]) * min(2 * across, 1)
        if score > best_score:
            best, best_score = lines, score
        if score > _SURE:
            break
    lines = [line._replace(box=[(x / scale, y / scale) for x, y in line.box]) for line in best]
    return Recognised(_pieces(lines) if lines else [], any(line.skips_letters for line in lines))


def _lines(image: Any) -> list[_Line]:
    """The two models are called in turn, since RapidOCR's own loop drops the lines that it cannot read."""
    import numpy as np

    engine, pixels = _engine(), np.ascontiguousarray(np.asarray(image)[:, :, ::-1])
    boxes = getattr(engine(pixels), "boxes", None)
    if boxes is None or not len(boxes):
        return []
    crops = engine.crop_text_regions(pixels, np.asarray(boxes, np.float32))
    found = engine.recognize_txt(crops)
    lines = []
    for box, crop, text, score, words in zip(boxes, crops, found.txts, found.scores, found.word_results, strict=True):
        # The recogniser steps along the line, and notes the step at which it saw each character.
        steps = [step for word in words.word_cols for step in word] if score >= _LEGIBLE else []
        places = [(step + 0.5) * crop.shape[1] / words.line_txt_len for step in steps]
        marked = " ".join(doubted(word[0], min(words.confs[slice(*word.span())])) for word in re.finditer(r"\S+", text))
        lines.append(_Line(marked, box.tolist(), score, _skips_letters(crop, text, places)))
    return lines


def _skips_letters(crop: Any, text: str, places: list[float]) -> bool:
    """The recogniser passes over a letter that it does not know, and is no less sure of the rest. The ink tells."""
    from fieldwise.documents.ink import letter_blots

    blots, height = letter_blots(crop.mean(axis=2).astype("uint8")), len(crop)
    if not places and crop.shape[1] < 2 * height:  # an emblem or a stain
        return False
    waiting = list(zip(places, "".join(text.split()), strict=False))
    of_many_blots = [place for place, character in waiting if _MANY_BLOTS.match(character)]
    waiting = [(place, character) for place, character in waiting if character not in _BELOW_THE_MIDDLE]
    slack = _SLACK * height
    for left, right in blots:  # each takes the next character, and any others that it touches
        waiting = [(place, character) for place, character in waiting if place >= left - slack]
        is_stroke = right - left < _STROKE * height
        if waiting and waiting[0][0] <= right + slack and (not is_stroke or waiting[0][1] in _STROKES):
            waiting = [(place, character) for place, character in waiting[1:] if place > right - slack]
        elif not is_stroke and all(abs(place - (left + right) / 2) > height for place in of_many_blots):
            return True
    return False


def _pieces(lines: list[_Line]) -> list[Piece]:
    skew = _skew([line.box for line in lines])
    pieces = [turned(line.text, line.box, skew) for line in lines if line.text and line.score >= _LEGIBLE]
    # Two boxes are never parts of one word, so they must not touch.
    return [
        p._replace(left=p.left + 2 * _BOX_MARGIN * p.height, right=p.right - 2 * _BOX_MARGIN * p.height) for p in pieces
    ]


def _skew(boxes: list[Box]) -> float:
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
        raise InputError(f"the models of RapidOCR are missing from {folder}; {REMEDY}")
    settings = {
        "Global.log_level": "critical",
        "Global.use_cls": False,
        "Global.use_rec": False,
        "Global.return_word_box": True,
        "Det.limit_side_len": 32,  # by default a strip is enlarged until it is as tall as a page
    }
    return RapidOCR(params=settings | {f"{part}.model_path": str(found[-1]) for part, found in models.items()})
