"""Text that was struck out, which documents put between `~~`."""

import re
from bisect import bisect_right

Span = tuple[int, int]

_STRUCK = re.compile(r"(?<!~)~~(?=[^\s~])(?:[^~]|~(?!~))++(?<=\S)~~(?!~)")


class Struck:
    def __init__(self, text: str) -> None:
        self._text = text
        self._runs = [found.span() for found in _STRUCK.finditer(text)] if "~~" in text else []

    def around(self, span: Span | None) -> Span | None:
        """The struck run, with its marks, that holds the whole span."""
        index = bisect_right(self._runs, span[0], key=lambda run: run[0]) if span else 0
        return self._runs[index - 1] if span and index and span[1] <= self._runs[index - 1][1] else None

    def overlaps(self, span: Span) -> bool:
        return any(start < span[1] and span[0] < end for start, end in self._runs)

    def standing(self, span: Span) -> str:
        """The words of the span that are not struck."""
        pieces, position = [], span[0]
        for start, end in self._runs:
            if start < span[1] and span[0] < end:
                pieces.append(self._text[position:start])
                position = end
        return " ".join("".join([*pieces, self._text[position : span[1]]]).split())
