"""A walk over a page's elements, which writes what each shows."""

import re
from collections.abc import Iterator, Mapping
from dataclasses import dataclass
from typing import Any
from xml.etree.ElementTree import Element, TreeBuilder

import cssselect2
from lxml import etree

from fieldwise.documents.embedded import Embedded
from fieldwise.documents.html import css
from fieldwise.documents.html.flow import Flow
from fieldwise.documents.html.pictures import Resolver, image_text
from fieldwise.documents.limits import check_limit
from fieldwise.documents.numerals import numeral
from fieldwise.documents.symbols import in_font
from fieldwise.documents.tables import Cell
from fieldwise.documents.text import BOXES, RAISED, SIGNED, in_capitals, left_out, plain, struck, unmarked

_UNSEEN = {"script", "style", "template", "datalist", "desc", "defs", "metadata", "annotation", "xml", "rp"}
_UNREAD = {"iframe": "a frame", "frame": "a frame", "object": "an object", "embed": "an object", "canvas": "a drawing"}
_PARAGRAPHS = {"p", "h1", "h2", "h3", "h4", "h5", "h6", "blockquote", "pre", "table", "title", "hr"}
_BLOCKS = {
    *("div", "li", "ul", "ol", "dl", "dt", "dd", "caption", "address", "section", "article", "aside", "header"),
    *("footer", "main", "nav", "form", "fieldset", "legend", "figure", "figcaption", "details", "summary", "center"),
    *("option", "textarea", "dialog", "text", "tr", "td", "th"),
}
_TABLE_PARTS = {"table": "table", "tr": "table-row", "td": "table-cell", "th": "table-cell"}
_NO_VALUE = ("hidden", "password", "file", "image", "submit", "reset", "button", "range", "color")
_MATH_SIGNS = {"mfrac": "/", "msup": "^", "msub": "_"}  # between the two children
_TICKED = ("checkbox", "radio", "switch")  # as an input's type, or as a role
_SIGNATURES = {"Signature", "ms-outlook-mobile-signature", "gmail_signature", "moz-signature"}  # as an id or a class
_LIST_TYPES = {"a": "lower-alpha", "A": "upper-alpha", "i": "lower-roman", "I": "upper-roman"}
_NUMERALS = {
    "decimal": "decimal",
    "decimal-leading-zero": "decimalZero",
    **{f"{case}-{name}": f"{case}Letter" for case in ("lower", "upper") for name in ("alpha", "latin")},
    **{f"{case}-roman": f"{case}Roman" for case in ("lower", "upper")},
}
_MOST_DEPTH = 5000
_MOST_ELEMENTS = 1_000_000
_MOST_SPAN = 1000
_WHITE = (1.0, 1.0, 1.0, 1.0)


def html_text(markup: str, name: str, embedded: Embedded, resolve: Resolver = lambda source: None) -> str:
    parser = etree.HTMLParser(target=_Builder(name), encoding="utf-8", no_network=True, huge_tree=True)
    # The parser may drop what follows these tags, which a browser shows.
    parser.feed(plain(re.sub(r"(?i)</(body|html)>", "", markup)).encode(errors="replace") or b" ")
    text = _Writer(parser.close(), embedded, resolve).text()
    lower = markup.lower()
    ends_in_tag = re.match(r"</?[a-z][^>]*\Z", lower[lower.rfind("<") :])
    is_cut = ends_in_tag or ("</head>" in lower and "<body" in lower and not re.search("</(body|html)", lower))
    return text + left_out("the end of the page (it is cut short)") if is_cut else text


class _Builder:
    """The parser's target. It is given an end for every start, and builds a deeper tree than lxml would."""

    def __init__(self, name: str) -> None:
        self._name, self._tree, self._depth, self._count = name, TreeBuilder(), 0, 0
        self._root = self._tree.start("document", {})

    def start(self, tag: str, attributes: Mapping[str, str]) -> None:
        self._depth, self._count = self._depth + 1, self._count + 1
        check_limit(self._name, self._depth, _MOST_DEPTH, "elements inside one another")
        check_limit(self._name, self._count, _MOST_ELEMENTS, "elements")
        self._tree.start(tag, dict(attributes))

    def end(self, tag: str) -> None:
        self._depth -= 1
        self._tree.end(tag)

    def data(self, text: str) -> None:
        self._tree.data(text)

    def close(self) -> Element:
        self._tree.end("document")
        return self._root


@dataclass
class _List:
    """A numbered list that is open."""

    number: int  # the next item's
    step: int
    form: str


@dataclass
class _Box:
    """An element that is open."""

    look: css.Look
    variables: css.Declarations
    flow: Flow
    cells: list[Cell] | None = None  # of the table's row that it is or stands in
    lays_out_cells: bool = False  # each child is a cell, as in a flex row or a grid
    numbering: _List | None = None
    readings: Flow | None = None  # of a ruby, which are shown above its words


class _Writer:
    def __init__(self, root: Element, embedded: Embedded, resolve: Resolver) -> None:
        self._root, self._embedded, self._resolve = root, embedded, resolve
        self._sheets = css.StyleSheets((sheet.get("media", ""), sheet.text or "") for sheet in root.iter("style"))

    def text(self) -> str:
        has_linked_sheet = any("stylesheet" in link.get("rel", "").lower() for link in self._root.iter("link"))
        has_linked_sheet |= any("@import" in (sheet.text or "") for sheet in self._root.iter("style"))
        page = _Box(css.Look(background=None if has_linked_sheet else _WHITE), {}, Flow())
        # Each generator yields those of its children, so the depth of a page does not use up Python's stack.
        stack = [self._element(cssselect2.ElementWrapper.from_html_root(self._root), page)]
        while stack:
            if (child := next(stack[-1], None)) is None:
                stack.pop()
            else:
                stack.append(child)
        return page.flow.text()

    def _element(self, wrapper: Any, parent: _Box) -> Iterator[Any]:
        element: Element = wrapper.etree_element
        styles, variables = self._sheets.styles(wrapper, parent.variables)
        tag, attributes, style = element.tag, element.attrib, styles[None]
        if _is_unseen(element, style) and not _is_restyled_box(wrapper, style):
            return
        display = _TABLE_PARTS.get(tag) or style.get("display", "")
        box = _Box(parent.look.inside(tag, attributes, style), variables, parent.flow, parent.cells)
        is_cell = parent.cells is not None and (display == "table-cell" or parent.lays_out_cells)
        is_quote = tag == "blockquote" and (attributes.get("type") == "cite" or "gmail_quote" in wrapper.classes)
        columns = css.grid_columns(style) if display.endswith("grid") else 0
        box.lays_out_cells = columns > 1 or (
            display.endswith("flex") and "column" not in style.get("flex-direction", style.get("flex-flow", ""))
        )
        is_row = display == "table-row" or box.lays_out_cells
        if is_cell or is_quote:
            box.flow = Flow()
        elif tag == "rt" and parent.readings:
            box.flow = parent.readings
        box.readings = Flow() if tag == "ruby" else parent.readings
        if is_cell or is_row or display == "table":
            box.cells = [] if is_row else None
        if tag == "ol" and (form := _numeral_form(element, style, "decimal")):
            step, first = (-1, len(element.findall("li"))) if "reversed" in attributes else (1, 1)
            box.numbering = _List(_count(attributes.get("start", str(first)), 1_000_000), step, form)
        self._edge(box.flow, tag, display, style)
        if is_signature := not _SIGNATURES.isdisjoint({wrapper.id, *wrapper.classes}):
            box.flow.label += SIGNED
        if box.look.is_visible:
            box.flow.write(self._opening(element, style, box.look, parent))
            box.flow.holds_icon |= _is_icon(wrapper)
        self._write(box, css.generated_text(styles.get("before")))
        self._write(box, element.text)
        children = list(wrapper.iter_children()) if tag not in _UNREAD and not _is_drop_down(element) else []
        if tag == "table":  # a footer is shown last, wherever it is written
            children.sort(key=lambda child: child.etree_element.tag == "tfoot")
        for index, child in enumerate(children):
            if tag in _MATH_SIGNS and index:
                box.flow.write(_MATH_SIGNS[tag])
            if not (tag == "svg" and child.etree_element.tag == "title"):
                yield self._element(child, box)
            self._write(box, child.etree_element.tail)
        self._write(box, css.generated_text(styles.get("after")))
        if tag == "ruby" and box.readings and (readings := box.readings.text().strip()):
            box.flow.write(f" ({readings})")
        if is_row:
            _add_rows(box, element, columns)
        self._edge(box.flow, tag, display, style)
        if is_signature:  # it may be empty
            box.flow.label = box.flow.label.removesuffix(SIGNED)
        if is_cell:
            assert parent.cells is not None
            text = box.flow.text()
            if tag == "td" and box.flow.holds_icon and not text.strip():  # a tick or a cross, as likely as not
                text += left_out("an icon that stands alone in a table's cell")
            is_block = box.flow.holds_table or (parent.lays_out_cells and text.strip().count("\n") > 2)
            across = _count(attributes.get("colspan"), _MOST_SPAN)
            parent.cells.append(Cell(text, across, _count(attributes.get("rowspan"), _MOST_SPAN), is_block))
        elif is_quote:
            parent.flow.end_line()
            parent.flow.write("\n".join(f"> {line}" for line in box.flow.text().strip("\n").split("\n")))
            parent.flow.end_line(2)

    def _write(self, box: _Box, text: str | None) -> None:
        if not text or not box.look.shows_text:
            return
        text = text.replace("\f", "\n") if box.look.is_preformatted else re.sub(r"[ \t\r\n\f]+", " ", text)
        text = in_font(text, box.look.font)
        text = in_capitals(text) if box.look.is_in_capitals else text
        text = struck(text) if box.look.is_struck else text
        if not box.lays_out_cells:
            box.flow.write(text)
        elif text.strip() and box.cells is not None:
            box.cells.append(Cell(text))

    def _edge(self, flow: Flow, tag: str, display: str, style: css.Declarations) -> None:
        """What keeps an element apart from its neighbours."""
        if display == "table":
            flow.end_table()
        if display.startswith("inline") and tag not in _PARAGRAPHS:
            flow.write(" " if display != "inline" or tag in _BLOCKS else "")
        elif tag in _PARAGRAPHS or tag in _BLOCKS or display in ("block", "flex", "grid", "table", "list-item"):
            flow.end_line(2 if tag in _PARAGRAPHS else 1)
        elif "float" in style or any(
            css.pixels(style.get(f"{kind}-{side}", "")) for kind in ("margin", "padding") for side in ("left", "right")
        ):
            flow.write(" ")

    def _opening(self, element: Element, style: css.Declarations, look: css.Look, parent: _Box) -> str:
        """What an element shows beside the text inside it."""
        tag, attributes = element.tag, element.attrib
        if tag == "br":
            parent.flow.line_ends += 1
        elif tag == "img":
            text = image_text(attributes, style, self._embedded, self._resolve)
            return f"\n{text}\n" if "\n" in text else f" {text} " if unmarked(text) else text
        elif tag in _UNREAD:
            is_dot = any(css.pixels(attributes.get(side, "")) in (0, 1) for side in ("width", "height"))
            return "" if is_dot else left_out(f"{_UNREAD[tag]} in the page")
        elif tag == "input":
            kind = attributes.get("type", "text").lower()
            if kind in ("checkbox", "radio"):
                return f" {BOXES['checked' in attributes]} "
            return "" if kind in _NO_VALUE else f" {attributes.get('value', '')} "
        elif _is_drop_down(element):
            return f" {_choice(element)} "
        elif tag == "option" and "selected" in attributes:
            return f" {BOXES[True]} "
        elif attributes.get("role") in _TICKED and attributes.get("aria-checked") in ("true", "false"):
            is_written = any(inner.tag == "input" for inner in element.iter())
            is_written |= any(mark in text for text in element.itertext() for mark in BOXES.values())
            return "" if is_written else f" {BOXES[attributes['aria-checked'] == 'true']} "
        elif tag == "li" and (numbering := parent.numbering):
            number = _count(attributes["value"], 1_000_000) if "value" in attributes else numbering.number
            numbering.number = number + numbering.step
            if look.shows_text and (form := _numeral_form(element, style, numbering.form)):
                parent.flow.label = f"{numeral(number, form)}. "
        elif tag == "msqrt":
            return "√"
        return RAISED if tag == "sup" or style.get("vertical-align") == "super" else ""


def _is_unseen(element: Element, style: css.Declarations) -> bool:
    is_closed = "hidden" in element.attrib or (element.tag == "dialog" and "open" not in element.attrib)
    is_closed |= "popover" in element.attrib
    if element.tag in ("html", "body"):  # hidden only until a script has run
        return False
    return element.tag in _UNSEEN or (is_closed and "display" not in style) or css.is_removed(style)


def _is_restyled_box(wrapper: Any, style: css.Declarations) -> bool:
    """Pages hide the browser's own check box, and draw another in its place."""
    element = wrapper.etree_element
    if element.tag != "input" or element.get("type", "").lower() not in _TICKED or element.get("aria-hidden") == "true":
        return False
    takes_room = style.get("display") != "none" and "hidden" not in element.attrib
    return takes_room or wrapper.parent.etree_element.tag == "label"


def _is_icon(wrapper: Any) -> bool:
    """A drawing, or a sign of an icon font. That of a link or a button is no value."""
    element = wrapper.etree_element
    is_drawn = element.tag == "svg" or (element.tag == "i" and "class" in element.attrib)
    return is_drawn and wrapper.parent.etree_element.tag not in ("a", "button")


def _numeral_form(element: Element, style: css.Declarations, usual: str) -> str | None:
    """Of a list or its item. None where it has bullets, or no markers."""
    given = style.get("list-style-type", style.get("list-style", _LIST_TYPES.get(element.get("type", ""), "")))
    names = [name for name in given.split() if name not in ("inside", "outside")]
    return _NUMERALS.get(names[0]) if names else usual


def _is_drop_down(element: Element) -> bool:
    return element.tag == "select" and "multiple" not in element.attrib and _count(element.get("size"), 2) == 1


def _choice(select: Element) -> str:
    """With none selected, the first is shown. One that has an empty value, or is disabled, is a prompt to choose."""
    options = list(select.iter("option"))
    shown = [option for option in options if "selected" in option.attrib][-1:]
    for option in shown or [option for option in options if "disabled" not in option.attrib][:1]:
        if option.get("value") != "" and "disabled" not in option.attrib:
            return " ".join((option.get("label") or "".join(option.itertext())).split())
    return ""


def _add_rows(box: _Box, element: Element, columns: int) -> None:
    cells = box.cells or []
    if box.lays_out_cells:
        width = columns or max(len(cells), 1)
        if box.flow.rows and len(box.flow.rows[-1]) != width:  # flex rows are one table while they are alike
            box.flow.end_table()
        for start in range(0, len(cells), width):
            box.flow.add_row(cells[start : start + width])
    else:
        tags = [child.tag for child in element if child.tag == "th" or len(child) or (child.text or "").strip()]
        box.flow.add_row(cells, is_heading=set(tags) == {"th"})


def _count(value: str | None, most: int) -> int:
    digits = re.match(r"\s*([0-9]{1,9})", value or "")
    return min(max(int(digits[1]), 1), most) if digits else 1
