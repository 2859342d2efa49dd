"""A text that was read from a file."""

from bisect import bisect_right
from dataclasses import KW_ONLY, dataclass
from typing import NamedTuple

MOST_CHARACTERS = 4_000_000  # in one text


class Doubt(NamedTuple):
    """A span that OCR was not sure of."""

    start: int
    end: int
    confidence: float


@dataclass(frozen=True, slots=True)
class Document:
    """Spans and evidence are offsets into `text`."""

    text: str
    _page_starts: tuple[int, ...] = ()  # the offset of each page's first character; empty where there are no pages
    _: KW_ONLY
    left_out: tuple[str, ...] = ()  # each part that a person would see and that was not read, with the cause
    doubts: tuple[Doubt, ...] = ()  # in order, and apart
    struck: tuple[tuple[int, int], ...] = ()  # in order, and apart; each with the `~~` on both sides

    def page_of(self, offset: int) -> int | None:
        """From 1. None where the document has no pages."""
        return max(bisect_right(self._page_starts, offset), 1) if self._page_starts else None

    def confidence_of(self, span: tuple[int, int] | None) -> float:
        """OCR's confidence in the least certain word of the span. 1 for text that was not read by OCR."""
        if span is None:
            return 1.0
        first = bisect_right(self.doubts, span[0], key=lambda doubt: doubt.end)
        last = bisect_right(self.doubts, span[1] - 1, key=lambda doubt: doubt.start)
        return min((doubt.confidence for doubt in self.doubts[first:last]), default=1.0)

    @property
    def mean_confidence(self) -> float:
        """OCR's, over all characters."""
        misread = sum((doubt.end - doubt.start) * (1 - doubt.confidence) for doubt in self.doubts)
        return 1 - misread / max(len(self.text), 1)

    @property
    def standing_text(self) -> str:
        """What a model is shown: spaces stand for what was struck out, so offsets hold and it cannot be a value."""
        parts, position = [], 0
        for start, end in self.struck:
            parts += [self.text[position:start], " " * (end - start)]
            position = end
        return "".join([*parts, self.text[position:]])
