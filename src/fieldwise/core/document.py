"""A text that was read from a file."""

from bisect import bisect_right
from dataclasses import dataclass

MOST_CHARACTERS = 4_000_000  # in one text


@dataclass(frozen=True, slots=True)
class Document:
    """Spans and evidence are offsets into `text`."""

    text: str
    _page_starts: tuple[int, ...] = ()  # the offset of each page's first character; empty where there are no pages

    def page_of(self, offset: int) -> int | None:
        """From 1. None where the document has no pages."""
        return max(bisect_right(self._page_starts, offset), 1) if self._page_starts else None
