"""The paragraphs, tables and pictures of one part of a docx."""

from collections.abc import Iterator
from itertools import groupby
from typing import Any

from docx.oxml import parse_xml
from docx.oxml.ns import qn

from fieldwise.core.errors import InputError
from fieldwise.documents.embedded import Embedded
from fieldwise.documents.symbols import in_font, symbol
from fieldwise.documents.tables import Cell, table_text
from fieldwise.documents.text import (
    BETWEEN_CELLS,
    BOXES,
    PAGE,
    RAISED,
    in_capitals,
    left_out,
    plain,
    split_notes,
    struck,
)
from fieldwise.documents.word.equations import equation_text
from fieldwise.documents.word.numbering import Numbering
from fieldwise.documents.word.styles import Styles, attribute, child, is_on, kind, number

_MARKS = {"tab": "\t", "ptab": "\t", "br": "\n", "cr": "\n", "noBreakHyphen": "-"}
# Deleted text, formatting, a reading aid above the letters, and the second copy of a text box.
_UNSEEN = {"del", "moveFrom", "pPr", "rPr", "sdtPr", "tcPr", "sectPr", "rt", "Fallback"}
_UNREAD = {
    "chart": "a chart",
    "object": "an embedded object",
    "subDoc": "a linked document",
    "contentPart": "handwriting",
}
_MOST_SPAN = 1000
_LEAST_RISE = 4  # half points; converters from PDF nudge ordinary text by less


def related(part: Any, link_id: str | None) -> Any:
    """None for what is missing or outside the file."""
    link = part.rels.get(link_id)
    return None if link is None or link.is_external else link.target_part


class Body:
    def __init__(
        self, part: Any, styles: Styles, numbering: Numbering, embedded: Embedded, page_break: str | None = None
    ) -> None:
        """`page_break` names the element that begins a page."""
        self._part, self._styles, self._numbering = part, styles, numbering
        self._embedded, self._page_break = embedded, page_break
        self._paragraph: dict[str, Any] = {}
        self._fields: list[bool] = []  # for each that is open, whether its instruction is still being given
        self.references: set[tuple[str, str | None]] = set()  # to notes and comments, from the text that is shown

    def text(self, element: Any) -> str:
        """Of a container of paragraphs. Lines with the same tab stops and three or more columns are a table."""
        blocks = [(self._text(block), self._tab_stops(block)) for block in element]
        texts = []
        for (stops, tabs), group in groupby(blocks, lambda block: (block[1], block[0].count("\t"))):
            lines = [text for text, _ in group]
            if stops and tabs > 1 and len(lines) > 1:
                texts.append(table_text([line.removesuffix("\n").split("\t") for line in lines]) + "\n")
            else:
                texts += map(_without_tabs, lines)
        return "".join(texts)

    def _tab_stops(self, block: Any) -> list[str | None]:
        stops = self._styles.of_paragraph(block).get("tabs") if kind(block) == "p" else None
        return [] if stops is None else [attribute(stop, "pos") for stop in stops]

    def _text(self, element: Any) -> str:
        match name := kind(element):
            case "t":
                return plain(element.text or "")
            case "r":
                return self._run(element)
            case "p":
                return self._paragraph_text(element)
            case "tbl":
                return self._table(element) + "\n"
            case "sdt" if _is_placeholder(element):
                return "\n" if next(element.iter(qn("w:p")), None) is not None else ""
            case "txbxContent":
                return "\n" + self.text(element)
            case "oMath":
                return equation_text(element)
            case "fldChar":
                return self._field(element)
            case "sym" | "symEx":
                return _symbol(element)
            case "blip" | "imagedata":
                return self._picture(element)
            case "textpath":  # a watermark, or WordArt
                return f"\n{attribute(element, 'string') or ''}\n"
            case "altChunk":
                return self._inserted(element)
            case "relIds":
                return self._diagram(element)
            case "footnoteReference" | "endnoteReference" | "commentReference":
                self.references.add((name, attribute(element, "id")))
        if name in _UNREAD:
            return left_out(_UNREAD[name])
        if name == self._page_break and (name != "br" or attribute(element, "type") == "page"):
            return _MARKS.get(name, "") + PAGE
        return "" if name in _UNSEEN else _MARKS.get(name) or "".join(map(self._text, element))

    def _paragraph_text(self, paragraph: Any) -> str:
        outer, settings = self._paragraph, self._styles.of_paragraph(paragraph)
        is_gone = child(paragraph, "pPr", "rPr", "del") is not None
        label = "" if is_gone else self._numbering.label(settings.get("numPr"))
        self._paragraph = settings
        inner = "".join(map(self._text, paragraph))
        self._paragraph = outer
        page = PAGE if self._page_break == "br" and is_on(child(paragraph, "pPr", "pageBreakBefore")) else ""
        if inner.startswith(PAGE):
            page, inner = page + PAGE, inner[1:]
        return page + (label if inner.strip() else "") + inner + "\n"

    def _run(self, run: Any) -> str:
        settings = self._styles.of_run(run, self._paragraph)
        is_hidden, font = (
            self._styles.is_hidden(run, settings, self._paragraph),
            attribute(settings.get("rFonts"), "ascii"),
        )
        is_struck = is_on(settings.get("strike")) or is_on(settings.get("dstrike"))
        text = ""
        for part in run:
            inner = self._text(part)
            if kind(part) not in ("t", "sym", "noBreakHyphen"):
                text += PAGE * inner.count(PAGE) if is_on(settings.get("vanish")) else inner
            elif not is_hidden and not any(self._fields):
                inner, notes = split_notes(in_font(inner, font) if kind(part) == "t" else inner)
                inner = in_capitals(inner) if is_on(settings.get("caps")) else inner
                text += (struck(inner) if is_struck else inner) + notes
        is_raised = attribute(settings.get("vertAlign")) == "superscript"
        return RAISED + text if text and (is_raised or number(settings.get("position"), 0) >= _LEAST_RISE) else text

    def _field(self, mark: Any) -> str:
        """A form's check box or drop-down has its state in the mark that begins its field."""
        stage = attribute(mark, "fldCharType")
        if stage == "begin":
            self._fields.append(True)
        elif self._fields:
            self._fields[-1:] = [False] if stage == "separate" else []
        if (box := child(mark, "ffData", "checkBox")) is not None:
            state = child(box, "checked")
            return BOXES[is_on(child(box, "default") if state is None else state)]
        if (choices := child(mark, "ffData", "ddList")) is not None:
            entries = [attribute(entry) or "" for entry in choices.iterchildren(qn("w:listEntry"))]
            chosen = number(child(choices, "result"), number(child(choices, "default"), 0))
            return "" if chosen >= len(entries) or _has_result(mark) else entries[chosen]
        return ""

    def _table(self, table: Any) -> str:
        rows: list[list[Cell]] = []
        above: dict[int, tuple[list[Cell], int]] = {}  # by column: the row and the index of the last cell to begin
        heading_rows = 0
        for row in _members(table, "tr"):
            if child(row, "trPr", "del") is not None:
                continue
            heading_rows += heading_rows == len(rows) and is_on(child(row, "trPr", "tblHeader"))
            column = min(number(child(row, "trPr", "gridBefore"), 0), _MOST_SPAN)
            cells, begun = [Cell("", column)] if column else [], {}
            for cell in _members(row, "tc"):
                span = min(max(number(child(cell, "tcPr", "gridSpan"), 1), 1), _MOST_SPAN)
                merge = child(cell, "tcPr", "vMerge")
                if merge is not None and attribute(merge) != "restart" and column in above:
                    first_row, index = begun[column] = above[column]
                    first_row[index] = first_row[index]._replace(rows=first_row[index].rows + 1)
                else:
                    text = "" if any(map(_is_placeholder, cell.iterancestors(qn("w:sdt")))) else self.text(cell)
                    begun[column] = cells, len(cells)
                    cells.append(Cell(text, span, holds_table=next(cell.iter(qn("w:tbl")), None) is not None))
                column += span
            rows.append(cells)
            above = begun
        return table_text(rows, heading_rows or None)

    def _picture(self, element: Any) -> str:
        part = related(self._part, attribute(element, "embed") or attribute(element, "id"))
        if part is None:
            is_linked = any(attribute(element, name) for name in ("embed", "id", "link", "href", "src"))
            return left_out("a picture (it is not in the file)") if is_linked else ""
        text, notes = split_notes(self._embedded.picture(part.blob, f"the picture {part.partname.filename}"))
        return (f"\n{text}\n" if text.strip() else "") + notes

    def _inserted(self, chunk: Any) -> str:
        """Another file, which Word shows in this place."""
        if (part := related(self._part, attribute(chunk, "id"))) is None:
            return left_out("an inserted part (it is not in the file)")
        suffixes = {
            "text/html": ".html",
            "application/xhtml+xml": ".html",
            "text/plain": ".txt",
            "message/rfc822": ".mht",
        }
        try:
            return self._embedded.file(part.blob, part.partname.filename + suffixes.get(part.content_type, "")) + "\n"
        except InputError as error:
            return left_out(f"an inserted part: {error}")

    def _diagram(self, links: Any) -> str:
        """SmartArt's words, a box on each line."""
        if (part := related(self._part, attribute(links, "dm"))) is None:
            return left_out("a diagram")
        lines = ("".join(t.text or "" for t in line.iter(qn("a:t"))) for line in parse_xml(part.blob).iter(qn("a:p")))
        return "\n" + "\n".join(filter(None, lines)) + "\n"


def _without_tabs(block: str) -> str:
    lines = (filter(None, (cell.strip(" ") for cell in line.split("\t"))) for line in block.split("\n"))
    return "\n".join(map(BETWEEN_CELLS.join, lines))


def _members(element: Any, name: str) -> Iterator[Any]:
    """Rows or cells, also where a content control wraps them."""
    for inner in element:
        yield from [inner] if kind(inner) == name else _members(inner, name)


def _is_placeholder(control: Any) -> bool:
    """A prompt to type, which a control shows until it is filled in."""
    return is_on(child(control, "sdtPr", "showingPlcHdr")) and child(control, "sdtPr", "checkbox") is None


def _has_result(mark: Any) -> bool:
    """Whether the field that begins here also holds its value as text."""
    for run in mark.getparent().itersiblings(qn("w:r")):
        if attribute(child(run, "fldChar"), "fldCharType") == "end":
            break
        if any(text.text for text in run.iterchildren(qn("w:t"))):
            return True
    return False


def _symbol(element: Any) -> str:
    font, code = attribute(element, "font") or "", int(attribute(element, "char") or "0", 16)
    if known := symbol(font, code):
        return known
    return chr(code) if chr(code).isprintable() else "\ufffd" + left_out(f"a symbol of the font {font}")
