"""Symbol and Wingdings fonts, whose codes draw other characters than Unicode gives them."""

import re
import unicodedata

from fieldwise.documents.text import BOXES

SYMBOL_FONTS = ("Symbol", "Webdings", "Wingdings", "Wingdings 2", "Wingdings 3")

_PRIVATE = 0xF000  # Windows also addresses such a font's codes from here


def symbol(font: str, code: int) -> str | None:
    """None where the font or the code is unknown. Every kind of check box is one of `BOXES`."""
    from mammoth.docx.dingbats import dingbats

    if (point := dingbats.get((font, code - _PRIVATE if code >= _PRIVATE else code))) is None:
        return None
    name = unicodedata.name(chr(point), "")
    if re.search(r"BALLOT BOX WITH|X IN A RECTANGLE", name):
        return BOXES[True]
    return BOXES[False] if name.endswith(("WHITE SQUARE", "BALLOT BOX")) else chr(point)


def in_font(text: str, font: str | None) -> str:
    return "".join(symbol(font, ord(letter)) or letter for letter in text) if font in SYMBOL_FONTS else text
