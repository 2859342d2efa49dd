"""The text that every reader writes, with marks that `as_document` turns into offsets.

The marks travel inside the string, so they stay with their words through any joining, table or pipe.
"""

import re
import unicodedata
from collections.abc import Iterable

from fieldwise.core.document import Document, Doubt

PAGE = "\f"
RAISED = "\x0e"  # before a superscript: 450 with the footnote 1 must not read as 4501
SIGNED = "\x0f"  # before the first words of what a mail program wrote as the signature
BOXES = {True: "\u2612", False: "\u2610"}  # ticked or not, as Word's own check boxes are written
SIGNS = {*BOXES.values(), "✓", "✔", "✗", "✘"}  # that say yes or no in a cell
BETWEEN_CELLS = " | "  # with a space alone, a quantity of 2 and a price of 100 would read as 2 100
_NOTE, _END_NOTE, _STRIKE, _END_STRIKE = "\ufdd0\ufdd1\ufdd2\ufdd3"  # Unicode keeps these for a program's own use
_NO_CONFIDENCE = 0x10FC00  # this code point plus a confidence in thousandths follows a doubted word
_DOUBT = "[\U0010fc00-\U0010ffe7]"
_LEFT_OUT = re.compile(f"{_NOTE}([^{_NOTE}{_END_NOTE}]*){_END_NOTE}")
_MARK = re.compile(f"([{_NOTE}-{_END_STRIKE}{PAGE}]|{_DOUBT})")
_CURRENCY = "[$£¥\u20a0-\u20bf]"
_SUPERSCRIPTS = str.maketrans("0123456789-−", "⁰¹²³⁴⁵⁶⁷⁸⁹⁻⁻")


def joined_pages(pages: Iterable[str]) -> str:
    return "\n\n".join(PAGE + page for page in pages)


def plain(text: str) -> str:
    """A file's text without the characters that would pass for marks."""
    return text if text.isascii() else re.sub(f"[{_NOTE}-{_END_STRIKE}]|{_DOUBT}", "", text)


def normalised(text: str) -> str:
    """One spelling for what looks the same: composed accents (NFC), and plain spaces except inside a number."""
    return text if text.isascii() else re.sub(r"(?<!\d)\xa0|\xa0(?!\d)", " ", unicodedata.normalize("NFC", text))


def in_capitals(text: str) -> str:
    """The sign for micro stays, since its capital looks like that for mega."""
    return "".join(letter if letter in "\u00b5\u03bc" else letter.upper() for letter in text)


def without_colours(text: str) -> str:
    """A terminal's codes, as in a log."""
    return re.sub(r"\x1b\[[0-9;]*m", "", text)


def left_out(part: str) -> str:
    """A mark that adds nothing to the text. `part` says what was not read and why: "a picture on page 2 (no OCR)"."""
    printable = part.encode(errors="replace").decode()  # a damaged header leaves lone surrogates
    return _NOTE + " ".join(_MARK.sub("", printable).split()) + _END_NOTE


def doubted(text: str, confidence: float) -> str:
    """Marks each word with OCR's confidence in it. The marks are neither letters, digits nor white space."""
    thousandths = max(round(1000 * confidence), 0)
    return text if thousandths >= 1000 else re.sub(r"(?<=\S)(?!\S)", chr(_NO_CONFIDENCE + thousandths), text)


def struck(text: str) -> str:
    """Marks each line as struck out. Neighbours with only spaces between them are joined later."""
    text = text.replace(_STRIKE, "").replace(_END_STRIKE, "")
    return re.sub(r"\S(?:[^\n\f\t]*\S)?", lambda line: _STRIKE + line[0] + _END_STRIKE, text)


def split_notes(marked: str) -> tuple[str, str]:
    """The text without the marks of `left_out`, and those marks."""
    if _NOTE not in marked:
        return marked, ""
    return _LEFT_OUT.sub("", marked), "".join(found[0] for found in _LEFT_OUT.finditer(marked))


def unmarked(marked: str) -> str:
    """The words alone, to measure or match."""
    return _MARK.sub("", _LEFT_OUT.sub("", marked))


def as_document(marked: str) -> Document:
    """Tidies the white space, and turns the marks into offsets. A text with pages begins with one."""
    missing = tuple(dict.fromkeys(_LEFT_OUT.findall(marked)))
    marked = normalised(without_colours(_LEFT_OUT.sub("", marked)))
    marked = _with_raised_digits(marked) if RAISED in marked else marked
    marked = re.sub(r"[\x00-\x08\x0b\x0e-\x1f\xad\u200b\ufeff\ud800-\udfff]", "", marked)
    marked = re.sub(rf"{_END_STRIKE}( *){_STRIKE}", r"\1", marked)
    lines = "\n".join(line.rstrip(" \t\r\xa0") for line in marked.split("\n"))
    first, *rest = _MARK.split(re.sub(r"\n{3,}", "\n\n", lines).strip("\n"))
    parts, length, strike_start = [first], len(first), None
    pages: list[int] = []
    doubts: list[Doubt] = []
    strikes: list[tuple[int, int]] = []
    for mark, following in zip(rest[::2], rest[1::2], strict=True):
        if mark == PAGE:
            pages.append(length)
        elif mark == _STRIKE and strike_start is None:
            strike_start, following = length, "~~" + following
        elif mark == _END_STRIKE and strike_start is not None:
            strikes.append((strike_start, length + 2))
            strike_start, following = None, "~~" + following
        elif ord(mark) >= _NO_CONFIDENCE and parts[-1][-1:].strip():
            word = parts[-1].rsplit(maxsplit=1)[-1]
            doubts.append(Doubt(length - len(word), length, (ord(mark) - _NO_CONFIDENCE) / 1000))
        parts.append(following)
        length += len(following)
    text = "".join(parts).rstrip()
    return Document(text, tuple(pages), left_out=missing, doubts=tuple(doubts), struck=tuple(strikes))


def _with_raised_digits(marked: str) -> str:
    """After a number they are a fraction's numerator, or else they stay raised.

    Whether $450¹² has cents or a footnote is for the reader of numbers, which can flag the value.
    """

    def raised(found: re.Match[str]) -> str:
        is_decimal = found["mark"] and len(found["digits"]) == 2 and not found["price"]  # 34,95 with small cents
        return found[0] if is_decimal else found[0].split(RAISED)[0] + found["digits"].translate(_SUPERSCRIPTS)

    marked = re.sub(rf"(?<=\d){RAISED}(?=\d{{1,3}}[/⁄]\d)", " ", marked)
    price = rf"(?P<price>{_CURRENCY}\s?[\d.,]{{1,20}}(?=\.))"
    return re.sub(rf"{price}?(?<=\d)(?P<mark>[.,])?{RAISED}(?P<digits>[-−]?\d+)", raised, marked)
