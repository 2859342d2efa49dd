"""A page's characters, gathered into pieces of text."""

import ctypes
import math
import re
import unicodedata
from collections.abc import Collection, Iterator, Mapping
from itertools import groupby, repeat
from typing import Any

from pypdfium2 import raw

from fieldwise.documents.pdf.drawing import Placed, address
from fieldwise.documents.pdf.geometry import Box, around, box_of
from fieldwise.documents.pieces import Piece
from fieldwise.documents.symbols import SYMBOL_FONTS, symbol
from fieldwise.documents.text import BOXES, struck

_RUN_GAP = 0.95  # of a letter's size; justified text has spaces almost as wide
_SMALLEST = 1.5  # points, of letters that can be made out
_ROUNDING = 0.01  # points
_LINE_END_HYPHENS = "\x02\ufffe"
_UNNAMED = re.compile("[\x00\x01\x03-\x08\x0e-\x1b\ufdd0-\ufdef\U0010fc00-\U0010ffff]")  # and the marks of text.py
_COMBINING = "\u0300\u0301\u0302\u0302\u0303\u0303\u0304\u0304\u0306\u0307\u0308\u030a\u030b\u030c\u0327\u0328"
_ACCENTS = dict(zip("`´ˆ^˜~¯ˉ˘˙¨˚˝ˇ¸˛", _COMBINING, strict=True))
_ACCENT = re.compile(f"[{re.escape(''.join(_ACCENTS))}]")
_DOTTED = {"ı": "i", "ȷ": "j"}
_STAND_IN = "OpenSymbol"  # LibreOffice draws any symbol font with it, and keeps the code but not which font it was of
_CHOICES = {*BOXES.values(), "✓", "✔"}
_ACCENT_REACH = 100  # characters, between an accent and its letter in the file's order


class Letters:
    """`text[index]` is PDFium's character of that index. `changes` says what is read in its place."""

    def __init__(self, text_page: Any, marked: Mapping[int, Placed]) -> None:
        self._handle = handle = text_page.raw
        codes = map(raw.FPDFText_GetUnicode, repeat(handle), range(text_page.count_chars()))
        self.text = _UNNAMED.sub("\ufffd", "".join([chr(code) if code <= 0x10FFFF else "\0" for code in codes]))
        self.changes: dict[int, str] = {}
        self._sides = [ctypes.c_double() for _ in range(4)]
        self._moved: dict[int, Box] = {}
        self._moved = dict(self._misplaced(marked)) if marked else {}

    def _misplaced(self, marked: Mapping[int, Placed]) -> Iterator[tuple[int, Box]]:
        """PDFium gives the letters of an ActualText, such as a ligature's, slices of their text's box in its form.

        A page becomes a form when it is fitted to other paper, or put beside another.
        """
        for index in range(len(self.text)):
            if placed := marked.get(address(self.drawn_by(index))):
                box = self.ink_box(index)
                if abs(box.height - placed.box.height) < _ROUNDING and placed.box.grown(_ROUNDING).holds(box):
                    corners = [(x, -y) for x in (box.left, box.right) for y in (box.top, box.bottom)]
                    if self.box(index).height < box.height + _ROUNDING:  # any other letter is as tall as its line
                        yield index, around(corners, placed.matrix)

    def inked(self) -> list[int]:
        return [
            index for index, letter in enumerate(self.text) if not letter.isspace() and self.changes.get(index) != ""
        ]

    def drawn_by(self, index: int) -> Any:
        return raw.FPDFText_GetTextObject(self._handle, index)

    def angle(self, index: int) -> float:
        return float(raw.FPDFText_GetCharAngle(self._handle, index))

    def box(self, index: int) -> Box:
        """As tall as its line."""
        if index in self._moved:
            return self._moved[index]
        rectangle = raw.FS_RECTF()
        raw.FPDFText_GetLooseCharBox(self._handle, index, rectangle)
        return box_of(rectangle)

    def ink_box(self, index: int) -> Box:
        if index in self._moved:
            return self._moved[index]
        left, right, bottom, top = self._sides
        raw.FPDFText_GetCharBox(self._handle, index, left, right, bottom, top)
        box = Box(left.value, -top.value, right.value, -bottom.value)
        return box if math.isfinite(sum(box)) else Box(0, 0, 0, 0)

    def name_symbols(self, fonts: dict[int, Any]) -> None:
        """Word leaves the characters of Symbol and Wingdings, ticks among them, as their codes in those fonts."""
        families = {key: family for key, font in fonts.items() if (family := _symbol_family(font))}
        for index in self.inked() if families else ():
            family, code = families.get(address(raw.FPDFTextObj_GetFont(self.drawn_by(index)))), ord(self.text[index])
            is_code = code >> 8 == 0xF0 or (code <= 0xFF and family != "Symbol")  # PDFium knows Symbol's own encoding
            if family == _STAND_IN:
                if code >> 8 == 0xF0 and any(symbol(known, code) in _CHOICES for known in SYMBOL_FONTS):
                    self.changes[index] = "\ufffd"
            elif family and is_code and (letter := symbol(family, code)):
                self.changes[index] = letter

    def join_accents(self) -> None:
        """TeX and typewriters draw an accent apart, over its letter."""
        for found in _ACCENT.finditer(self.text):
            index, accent = found.start(), self.ink_box(found.start())
            near = range(max(index - _ACCENT_REACH, 0), min(index + _ACCENT_REACH, len(self.text)))
            for other in sorted(near, key=lambda other: abs(other - index)) if index not in self.changes else ():
                letter = self.changes.get(other, self.text[other])
                if letter[:1].isalpha() and letter not in _ACCENTS:
                    box = self.box(other)
                    if box._replace(top=box.top - box.height / 5).holds_middle(accent):
                        self.changes |= {index: "", other: _DOTTED.get(letter, letter) + _ACCENTS[found[0]]}
                        break

    def pieces(self, crossed: Collection[int] = ()) -> Iterator[Piece]:
        """Runs of characters that touch, in the order that they are drawn. Those in `crossed` are struck out."""
        box, handle, changes, moved = raw.FS_RECTF(), self._handle, self.changes, self._moved
        run: list[str] = []
        indexes: list[int] = []
        left, top, right, bottom = 0.0, 0.0, 0.0, 0.0

        def ended() -> Iterator[Piece]:
            if crossed:
                parts = groupby(zip(indexes, run, strict=True), key=lambda pair: pair[0] in crossed)
                texts = [(is_crossed, "".join(letter for _, letter in part)) for is_crossed, part in parts]
                run[:] = [struck(text) if is_crossed else text for is_crossed, text in texts]
            text = "".join(run).encode("utf-16", "surrogatepass").decode("utf-16", "replace").strip()
            is_minute = 0 < bottom - top < _SMALLEST and len(text) > 3 and right - left < _SMALLEST * len(text)
            if text and not is_minute and math.isfinite(left + top + right + bottom):
                yield Piece(unicodedata.normalize("NFC", text), left, top, right, bottom, indexes[0])
            run.clear()
            indexes.clear()

        for index, letter in enumerate(self.text):
            if changes and not (letter := changes.get(index, letter)):
                continue
            if letter.isspace():
                # PDFium's own spaces and line ends are guesses, and the layout makes those.
                if raw.FPDFText_IsGenerated(handle, index):
                    yield from ended()
                elif run and run[-1] != " ":
                    run.append(" ")
                    indexes.append(index)
                continue
            raw.FPDFText_GetLooseCharBox(handle, index, box)
            x0, y0, x1, y1 = moved.get(index) or (box.left, -box.top, box.right, -box.bottom)
            # Most letters just go on from the last, and this loop is half the cost of a page.
            if run and y0 == top and y1 == bottom and left <= x0 <= right + (y1 - y0) / 2 and right <= x1:
                right = x1
            elif run:
                is_apart = max(x0 - right, left - x1, y0 - bottom, top - y1) > _RUN_GAP * max(y1 - y0, x1 - x0)
                # Text that slants or stands on end leaves the level too, but in one stroke of the pen.
                is_off_level = abs(y1 - bottom) > (y1 - y0) / 3
                if is_apart or (is_off_level and address(self.drawn_by(index)) != address(self.drawn_by(indexes[0]))):
                    yield from ended()
                left, top, right, bottom = min(left, x0), min(top, y0), max(right, x1), max(bottom, y1)
            if not run:
                left, top, right, bottom = x0, y0, x1, y1
            run.append("-" if letter in _LINE_END_HYPHENS else letter)
            indexes.append(index)
            if letter in _LINE_END_HYPHENS:
                yield from ended()
        yield from ended()


def _symbol_family(font: Any) -> str | None:
    """From a name such as ABCDEF+Wingdings2-Regular."""
    name = ctypes.create_string_buffer(256)
    raw.FPDFFont_GetBaseFontName(font, name, len(name))
    family = re.sub(r"^[A-Z]{6}\+|(MT)?([-,].*)?$| ", "", name.value.decode("latin-1"))
    return next((known for known in (*SYMBOL_FONTS, _STAND_IN) if known.replace(" ", "") == family), None)
