"""The numbers that Word puts before clauses and the items of lists."""

import re
from collections import defaultdict
from typing import Any

from docx.oxml.ns import qn

from fieldwise.documents.numerals import numeral
from fieldwise.documents.symbols import in_font
from fieldwise.documents.text import BOXES
from fieldwise.documents.word.styles import attribute, child, is_on, number


class Numbering:
    """Ask for each paragraph once, in order."""

    def __init__(self, root: Any) -> None:
        def by_id(tag: str, key: str) -> dict[str | None, Any]:
            return {} if root is None else {attribute(found, key): found for found in root.iter(qn(tag))}

        self._lists, self._definitions = by_id("w:num", "numId"), by_id("w:abstractNum", "abstractNumId")
        self._counts: dict[str | None, dict[int, int]] = defaultdict(dict)  # by definition, and then by level
        self._begun: set[str | None] = set()

    def label(self, properties: Any) -> str:
        """With a space after it. A bullet is left out, unless it is a check box."""
        list_id, depth = attribute(child(properties, "numId")), number(child(properties, "ilvl"), 0)
        if list_id is None or (used := self._lists.get(list_id)) is None:
            return ""
        definition_id = attribute(child(used, "abstractNumId"))
        sources = [source for source in (self._definitions.get(definition_id), used) if source is not None]
        levels = {number(level, 0, "ilvl"): level for source in sources for level in source.iter(qn("w:lvl"))}
        counts, level = self._counts[definition_id], levels.get(depth)
        if list_id not in self._begun:
            self._begun.add(list_id)
            for restart in used.iter(qn("w:startOverride")):
                counts[number(restart.getparent(), 0, "ilvl")] = number(restart, 1) - 1
        counts[depth] = counts[depth] + 1 if depth in counts else number(child(level, "start"), 0)
        for deeper in [other for other in counts if other > depth]:
            del counts[deeper]
        pattern = (attribute(child(level, "lvlText")) or "")[:100]
        if attribute(child(level, "numFmt")) == "bullet":
            bullet = in_font(pattern, attribute(child(level, "rPr", "rFonts"), "ascii"))
            return f"{bullet} " if bullet in BOXES.values() else ""

        def spelt(found: re.Match[str]) -> str:
            outer = levels.get(index := int(found[1]) - 1)
            form = None if is_on(child(level, "isLgl")) else attribute(child(outer, "numFmt"))
            return numeral(counts.get(index, number(child(outer, "start"), 1)), form or "decimal")

        return re.sub(r"%([1-9])", spelt, pattern) + " " if pattern else ""
