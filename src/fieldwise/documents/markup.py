"""HTML, as a browser would show its text."""

import re
from collections.abc import Mapping
from dataclasses import dataclass, field

from lxml import etree

from fieldwise.documents.text import BOXES, RAISED, row_text

_UNSEEN = {"script", "style", "template", "svg", "datalist"}
_PARAGRAPHS = {"p", "h1", "h2", "h3", "h4", "h5", "h6", "blockquote", "pre", "table", "title", "hr"}
_BLOCKS = {
    *("div", "li", "ul", "ol", "dl", "dt", "dd", "tr", "caption", "address", "section", "article", "aside", "header"),
    *("footer", "main", "nav", "form", "fieldset", "legend", "figure", "figcaption", "details", "summary", "center"),
    *("option", "textarea", "td", "th"),
}
_STRUCK = {"del", "s", "strike"}  # marked as in Markdown, or an old price would run into the new one
_HIDING = re.compile(r"display\s*:\s*none|visibility\s*:\s*hidden", re.IGNORECASE)


def html_text(markup: str) -> str:
    parser = etree.HTMLParser(target=_Writer(), encoding="utf-8", no_network=True, huge_tree=True)
    # The parser may drop what follows these tags, which a browser shows.
    parser.feed(re.sub(r"(?i)</(body|html)>", "", markup).encode(errors="replace") or b" ")
    return str(parser.close())


def _opening(tag: str, attributes: Mapping[str, str]) -> str:
    """What an element shows beside the text inside it."""
    kind = attributes.get("type", "text").lower() if tag == "input" else None
    if kind in ("text", "number", "date", "email", "tel"):
        return f" {attributes.get('value', '')} "
    if kind in ("checkbox", "radio") or (tag == "option" and "selected" in attributes):
        return f" {BOXES[tag == 'option' or 'checked' in attributes]} "
    return RAISED if tag == "sup" else "~~" * (tag in _STRUCK)


@dataclass
class _Flow:
    """The text of the page or of one cell."""

    parts: list[str] = field(default_factory=list)
    line_ends: int = 0  # owed before the next text
    row: list[str] | None = None  # the cells so far of the row that is open in it
    holds_table: bool = False

    def write(self, text: str) -> None:
        if self.line_ends or not self.parts or self.parts[-1].endswith(" "):
            text = text.lstrip(" ")
        if text:
            self.parts += ["\n" * self.line_ends, text]
            self.line_ends = 0


class _Writer:
    """The parser's target. It is given an end for every start, whatever the markup left out."""

    def __init__(self) -> None:
        self._flows = [_Flow()]
        self._unseen = 0  # how deep inside an element that is not shown
        self._preformatted = 0
        self._opened_flow: list[bool] = []

    def start(self, tag: str, attributes: Mapping[str, str]) -> None:
        if self._unseen or tag in _UNSEEN or "hidden" in attributes or _HIDING.search(attributes.get("style", "")):
            self._unseen += 1
            return
        flow = self._flows[-1]
        self._break(tag)
        self._preformatted += tag == "pre"
        self._opened_flow.append(tag in ("td", "th") and flow.row is not None)
        if self._opened_flow[-1]:
            self._flows.append(_Flow())
        elif tag == "tr":
            self._end_row()
            flow.row = []
        elif tag == "br":
            flow.line_ends += 1
        else:
            flow.write(_opening(tag, attributes))

    def end(self, tag: str) -> None:
        if self._unseen:
            self._unseen -= 1
            return
        self._preformatted -= tag == "pre"
        if self._opened_flow.pop():
            cell, flow = self._flows.pop(), self._flows[-1]
            assert flow.row is not None
            flow.row.append("".join(cell.parts))
            flow.holds_table |= cell.holds_table or cell.row is not None
        elif tag == "tr":
            self._end_row()
        elif tag in _STRUCK:
            self._flows[-1].write("~~")
        self._break(tag)

    def data(self, text: str) -> None:
        if not self._unseen:
            self._flows[-1].write(text if self._preformatted else re.sub(r"[ \t\r\n\f]+", " ", text))

    def close(self) -> str:
        return "".join(part for flow in self._flows for part in flow.parts).replace("\f", "\n")

    def _break(self, tag: str) -> None:
        flow = self._flows[-1]
        flow.line_ends = max(flow.line_ends, 2 if tag in _PARAGRAPHS else int(tag in _BLOCKS))

    def _end_row(self) -> None:
        flow = self._flows[-1]
        if flow.row:
            flow.write(row_text(flow.row, holds_table=flow.holds_table))
            flow.row, flow.holds_table = [], False
