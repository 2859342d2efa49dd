"""Word's formatting, which a run takes from itself, from its style or from its paragraph's."""

from collections.abc import Iterator
from typing import Any

from docx.oxml.ns import qn

_HIGHLIGHTS = {"black": "000000", "white": "FFFFFF", "red": "FF0000", "yellow": "FFFF00", "blue": "0000FF"}
_SMALLEST_HALF_POINTS = 3


def kind(element: Any) -> str:
    """An element's name without its namespace."""
    return str(element.tag).rpartition("}")[2]


def child(element: Any, *path: str) -> Any:
    for name in path:
        if element is None:
            break
        element = next(element.iterchildren("{*}" + name), None)
    return element


def attribute(element: Any, name: str = "val") -> str | None:
    """In whichever namespace."""
    pairs = () if element is None else element.items()
    return next((str(value) for key, value in pairs if key.rpartition("}")[2] == name), None)


def number(element: Any, default: int, name: str = "val") -> int:
    value = attribute(element, name) or ""
    return int(value) if value.isdecimal() and len(value) < 10 else default


def is_on(element: Any) -> bool:
    return element is not None and attribute(element) not in ("0", "false", "off")


class Styles:
    def __init__(self, root: Any, *, is_page_white: bool) -> None:
        styles = () if root is None else root.iter(qn("w:style"))
        self._by_id = {attribute(style, "styleId"): style for style in styles}
        self._inherited: dict[tuple[str | None, str], dict[str, Any]] = {}
        self._is_page_white = is_page_white

    def of_paragraph(self, paragraph: Any) -> dict[str, Any]:
        """Its properties' elements, by their names."""
        given = _by_kind(child(paragraph, "pPr"))
        return self._of_style(attribute(given.get("pStyle")), "pPr") | given

    def of_run(self, run: Any, paragraph: dict[str, Any]) -> dict[str, Any]:
        given = _by_kind(child(run, "rPr"))
        styles = [self._of_style(attribute(style), "rPr") for style in (paragraph.get("pStyle"), given.get("rStyle"))]
        return styles[0] | styles[1] | given

    def is_hidden(self, run: Any, settings: dict[str, Any], paragraph: dict[str, Any]) -> bool:
        if is_on(settings.get("vanish")) or number(settings.get("sz"), 20) < _SMALLEST_HALF_POINTS:
            return True
        colour = (attribute(settings.get("color")) or "auto").upper()
        if (highlight := attribute(settings.get("highlight"))) not in (None, "none"):
            return _HIGHLIGHTS.get(highlight or "") == colour.replace("AUTO", "000000")
        return colour != "AUTO" and colour == self._background(run, settings, paragraph)

    def _background(self, run: Any, settings: dict[str, Any], paragraph: dict[str, Any]) -> str | None:
        """None where a table's style or a shape may colour it."""
        cell = next(run.iterancestors(qn("w:tc")), None)
        for shading in (settings.get("shd"), paragraph.get("shd"), child(cell, "tcPr", "shd")):
            if attribute(shading) not in (None, "clear", "nil"):
                return None
            if (fill := attribute(shading, "fill")) not in (None, "auto"):
                return str(fill).upper()
        return "FFFFFF" if cell is None and self._is_page_white else None

    def _of_style(self, style_id: str | None, group: str) -> dict[str, Any]:
        if (style_id, group) not in self._inherited:
            chain = reversed(list(self._chain(style_id)))
            self._inherited[style_id, group] = {
                kind(one): one for style in chain for one in _by_kind(child(style, group)).values()
            }
        return self._inherited[style_id, group]

    def _chain(self, style_id: str | None) -> Iterator[Any]:
        seen = set()
        while style_id is not None and style_id in self._by_id and style_id not in seen:
            seen.add(style_id)
            yield self._by_id[style_id]
            style_id = attribute(child(self._by_id[style_id], "basedOn"))


def _by_kind(properties: Any) -> dict[str, Any]:
    return {} if properties is None else {kind(setting): setting for setting in properties}
