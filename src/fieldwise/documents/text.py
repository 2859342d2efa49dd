"""The text that every reader writes: a table's row on one line, and a mark where a page begins."""

import re
from collections.abc import Iterable
from contextlib import suppress
from itertools import accumulate

import webencodings

from fieldwise.core.document import Document
from fieldwise.core.text import decode_text

PAGE = "\f"
RAISED = "\x0e"  # before a superscript: 450 with the footnote 1 must not read as 4501
BOXES = {True: "\u2612", False: "\u2610"}  # ticked or not, as Word's own check boxes are written
BETWEEN_CELLS = " | "  # with a space alone, a quantity of 2 and a price of 100 would read as 2 100
_SUPERSCRIPTS = str.maketrans("0123456789", "⁰¹²³⁴⁵⁶⁷⁸⁹")
_UNREAD = ("replacement", "x-user-defined")  # what browsers refuse, and mail programs read


def declared_text(content: bytes, charset: str, name: str, encoding: str | None) -> str:
    """By the charset that an email or a page declares, unless its bytes do not fit it."""
    with suppress(LookupError, ValueError):
        meant = webencodings.lookup(charset) if charset.lower() not in ("ascii", "us-ascii") else None
        return content.decode(meant.codec_info.name if meant and meant.name not in _UNREAD else charset)
    return decode_text(content, name, encoding)


def row_text(cells: list[str], *, holds_table: bool) -> str:
    """A row that only sets blocks side by side, as emails and letterheads do, gives one block after another."""
    page = PAGE * max((cell.count(PAGE) for cell in cells), default=0)  # each cell records the same break
    cells = [cell.replace(PAGE, "").strip() for cell in cells]
    filled = [cell for cell in cells if cell]
    if holds_table or all("\n" in cell for cell in filled):
        return page + "\n".join(filled)
    first, last = cells.index(filled[0]), len(cells) - cells[::-1].index(filled[-1])
    return page + BETWEEN_CELLS.join(" ".join(cell.split()) for cell in cells[first:last])


def joined_pages(pages: Iterable[str]) -> str:
    return "\n\n".join(PAGE + page for page in pages)


def as_document(marked: str) -> Document:
    """Tidies the white space, and turns the marks into offsets. A text with pages begins with one."""
    marked = re.sub(rf"(?<=\d){RAISED}\d+", lambda digits: digits[0].translate(_SUPERSCRIPTS), marked)
    marked = re.sub(r"[\x00-\x08\x0b\x0e-\x1f\xad\u200b\ufeff\ud800-\udfff]", "", marked)
    lines = "\n".join(line.rstrip(" \t\r\xa0") for line in marked.split("\n"))
    before, *pages = re.sub(r"\n{3,}", "\n\n", lines).strip("\n").split(PAGE)
    starts = accumulate(map(len, [before, *pages[:-1]])) if pages else ()
    return Document((before + "".join(pages)).rstrip(), tuple(starts))
