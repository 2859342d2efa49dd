"""Word's docx, with tracked changes accepted."""

import io
import zipfile
from collections.abc import Iterator
from typing import Any

import docx
from docx.oxml import parse_xml
from docx.oxml.ns import qn

from fieldwise.core.errors import InputError
from fieldwise.documents.limits import check_unpacked
from fieldwise.documents.text import BETWEEN_CELLS, BOXES, PAGE, RAISED, row_text

_LAID_OUT_BREAK = qn("w:lastRenderedPageBreak")
_MARKS = {"tab": "\t", "ptab": "\t", "br": "\n", "cr": "\n", "noBreakHyphen": "-"}
_WINGDINGS = {"F0FE": BOXES[True], "F0FD": BOXES[True], "F078": BOXES[True], "F0A8": BOXES[False], "F06F": BOXES[False]}
# Deleted text, formatting, and the second copy of a text box.
_UNSEEN = {"del", "moveFrom", "pPr", "rPr", "sdtPr", "Fallback"}


def word_text(content: bytes, name: str) -> str:
    with zipfile.ZipFile(io.BytesIO(content)) as archive:
        check_unpacked(name, archive)
    try:
        document = docx.Document(io.BytesIO(content))
    except (KeyError, ValueError) as error:
        raise InputError(
            f"{name} is not a readable docx file (it is damaged, a template or Strict Open XML); "
            "open it and save it as a Word Document"
        ) from error
    body = document.element.body

    def parts(*kinds: str) -> str:
        links = (link for link in document.part.rels.values() if link.reltype.endswith(kinds) and not link.is_external)
        texts = (_text(parse_xml(link.target_part.blob), None).strip() for link in links)
        return "\n".join(dict.fromkeys(texts))

    # Word records where it last began each page. Other programs record only the breaks that were asked for.
    is_laid_out = next(body.iter(_LAID_OUT_BREAK), None) is not None
    main = _text(body, "lastRenderedPageBreak" if is_laid_out else "br")
    text = "\n\n".join([parts("/header"), main, parts("/footnotes", "/endnotes", "/footer")]).strip("\n")
    return PAGE * (PAGE in main) + text


def _text(element: Any, page_break: str | None) -> str:
    kind = _kind(element)
    if kind in _UNSEEN or (kind == "r" and _is_on(element, "w:rPr", "w:vanish")):
        return ""
    if kind == "t":
        return element.text or ""
    if kind == "checkBox":
        state = "w:default" if element.find(qn("w:checked")) is None else "w:checked"
        return BOXES[_is_on(element, state)]
    if kind == "sym" and element.get(qn("w:font")) == "Wingdings":
        return _WINGDINGS.get(element.get(qn("w:char"), "").upper(), "")
    if kind == page_break and (kind != "br" or element.get(qn("w:type")) == "page"):
        return _MARKS.get(kind, "") + PAGE
    if kind in _MARKS:
        return _MARKS[kind]
    if kind == "tr":
        cells = [_text(cell, page_break) for cell in _cells(element)]
        return row_text(cells, holds_table=next(element.iter(qn("w:tbl")), None) is not None) + "\n"
    inner = "".join(_text(child, page_break) for child in element)
    if kind == "r":
        return RAISED * (_setting(element, "w:rPr", "w:vertAlign") == "superscript") + inner
    if kind != "p":
        return f"\n{inner}" if kind == "txbxContent" else inner
    begins_page = page_break == "br" and _is_on(element, "w:pPr", "w:pageBreakBefore")
    return PAGE * begins_page + BETWEEN_CELLS.join(filter(None, (part.strip(" ") for part in inner.split("\t")))) + "\n"


def _cells(element: Any) -> Iterator[Any]:
    for child in element:
        yield from [child] if _kind(child) == "tc" else _cells(child)


def _kind(element: Any) -> str:
    return str(element.tag).rpartition("}")[2]


def _setting(element: Any, *path: str) -> str:
    found = element.find("/".join(map(qn, path)))
    return "off" if found is None else found.get(qn("w:val"), "on")


def _is_on(element: Any, *path: str) -> bool:
    return _setting(element, *path) not in ("0", "false", "off")
