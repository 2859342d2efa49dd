"""Cuts a text into passages, and scores how near each is to what a field asks."""

import re
from collections.abc import Iterator, Sequence
from itertools import islice

import numpy as np
from numpy.typing import NDArray

from fieldwise.core.runtime import Embedder
from fieldwise.core.values import to_json
from fieldwise.prompts.wording import plain_words
from fieldwise.schema.fields import Field

Place = tuple[int, int]

_SHORTEST, _LONGEST = 12, 600  # characters
# A sentence's end, or a line's, unless the next line carries the sentence on.
_BREAK = re.compile(r"(?<=\w\w[.!?;])\s+(?![a-z])|(?<=[。！？])|\n\s*\n\s*|\n(?![ \t]*[a-z])\s*")
_WORD = re.compile(r"[^\W_]{3,}")
_STEM = 5  # letters
_AT_ONCE = 256
_WORDS_WEIGHT = 0.3  # of sharing all of a query's words, beside the cosine of the embeddings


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


def query_for(field: Field, *answers: object) -> str:
    words = [field.description or plain_words(field.path[-1] if field.path else "")]
    return " ".join([*words, *(plain_words(own) if isinstance(own, str) else to_json(own) for own in answers)])


def stems(text: str) -> set[str]:
    return {word[:_STEM] for word in _WORD.findall(text.casefold())}


class Queries:
    def __init__(self, queries: Sequence[str], embedder: Embedder | None) -> None:
        self._embedder, self._stems = embedder, list(map(stems, queries))
        self._vectors = embedder.embed(queries) if embedder and queries else None

    def nearness(self, text: str, places: Iterator[Place]) -> Iterator[tuple[Place, NDArray[np.float32]]]:
        """Each passage with a score for each query, from 0 to a little over 1. Memory does not grow with the text."""
        while batch := list(islice(places, _AT_ONCE)):
            pieces = [text[start:end] for start, end in batch]
            shared = [[len(own & query) / (len(query) or 1) for query in self._stems] for own in map(stems, pieces)]
            scores = np.array(shared, np.float32)
            if self._embedder and self._vectors is not None:
                scores = _WORDS_WEIGHT * scores + np.einsum("pw,qw->pq", self._embedder.embed(pieces), self._vectors)
            yield from zip(batch, scores, strict=True)
