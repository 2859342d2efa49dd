"""Cuts a text into passages, and scores how near each is to what a field asks."""

import math
import re
from collections import Counter
from collections.abc import Iterator, Sequence
from itertools import islice

import numpy as np
from numpy.typing import NDArray

from fieldwise.core.runtime import Embedder
from fieldwise.core.words import stems

Place = tuple[int, int]

_SHORTEST, _LONGEST = 12, 600  # characters
# A sentence's end, or a line's, unless the next line carries the sentence on.
_BREAK = re.compile(r"(?<=\w\w[.!?;])\s+(?![a-z])|(?<=[。！？])|\n\s*\n\s*|\n(?![ \t]*[a-z])\s*")
_AT_ONCE = 256
_LENGTH_WEIGHT, _USUAL = 0.04, 60  # headings are near to everything, and say nothing


def passages(text: str) -> Iterator[Place]:
    """Sentences and lines, in order, with no white space at their ends. A very short one joins the next."""
    start = len(text) - len(text.lstrip())
    ends = ((found.start(), found.end()) for found in _BREAK.finditer(text, start))
    for end, following in _then(ends, (len(text), len(text))):
        while end - start > _LONGEST:
            cut = text.rfind(" ", start + _LONGEST // 2, start + _LONGEST) + 1 or start + _LONGEST
            yield from _trimmed(text, start, cut)
            start = cut
        if end - start >= _SHORTEST or following == len(text):
            yield from _trimmed(text, start, end)
            start = following


def _then(places: Iterator[Place], last: Place) -> Iterator[Place]:
    yield from places
    yield last


def _trimmed(text: str, start: int, end: int) -> Iterator[Place]:
    piece = text[start:end]
    if piece.strip():
        yield end - len(piece.lstrip()), start + len(piece.rstrip())


def size_of(text: str) -> int:
    """In bytes, which follow tokens better than characters do, across scripts."""
    return len(text) if text.isascii() else len(text.encode())


class Queries:
    def __init__(self, queries: Sequence[str], embedder: Embedder | None) -> None:
        self._embedder, self._stems = embedder, list(map(stems, queries))
        self._vectors = embedder.embed(queries) if embedder and queries else None
        self.by_meaning = embedder is not None

    def nearness(self, text: str) -> Iterator[tuple[Place, NDArray[np.float64]]]:
        """Each passage with a score for each query, from about 0 to 2. Memory does not grow with the text.

        The score is the cosine of their embeddings, plus the share of the query's words that the passage has, where
        a word counts for more the fewer passages have it.
        """
        wanted, holders, count = set().union(*self._stems), Counter[str](), 0
        for start, end in passages(text):
            holders.update(stems(text[start:end]) & wanted)
            count += 1
        rarity = {stem: math.log((2 + count) / (1 + holders[stem])) for stem in wanted}
        totals = np.array([math.fsum(map(rarity.__getitem__, query)) or 1.0 for query in self._stems])
        places = passages(text)
        while batch := list(islice(places, _AT_ONCE)):
            pieces = [text[start:end] for start, end in batch]
            shared = [
                [math.fsum(map(rarity.__getitem__, own & query)) for query in self._stems] for own in map(stems, pieces)
            ]
            scores = shared / totals + _LENGTH_WEIGHT * np.log([[len(piece) / _USUAL] for piece in pieces])
            if self._embedder and self._vectors is not None:
                scores += np.einsum("pw,qw->pq", self._embedder.embed(pieces), self._vectors)
            yield from zip(batch, scores, strict=True)
