"""A text as TF-IDF weights of its words, word pairs and letter runs. Task files depend on every detail here."""

import re
from collections import Counter
from collections.abc import Sequence
from dataclasses import dataclass
from functools import lru_cache
from itertools import pairwise
from zlib import crc32

import numpy as np
from numpy.typing import NDArray

Worded = str | Counter[int]  # a text, or its terms as they were counted

_MOST_TERMS = 6000
_HASHED_WIDTH = 1024


@lru_cache(maxsize=1 << 14)
def _word_terms(word: str) -> tuple[int, ...]:
    padded = f" {word} "
    runs = [padded[start : start + size] for size in (3, 4) for start in range(len(padded) - size + 1)]
    return tuple(crc32(term.encode()) for term in [f"w:{word}", *runs])


def count_terms(text: Worded) -> Counter[int]:
    """Terms are checksums, so a task file holds no words of the labelled texts."""
    if isinstance(text, Counter):
        return text
    words = re.findall(r"\w+|[^\w\s]", text.casefold())
    counts = Counter(term for word in words for term in _word_terms(word))
    counts.update(crc32(f"p:{first} {second}".encode()) for first, second in pairwise(["^", *words]))
    return counts


def word_code(word: str) -> int:
    return _word_terms(word.casefold())[0]


def hashed(text: str) -> NDArray[np.float32]:
    """A unit vector that stands in for an embedding where there is no embedder."""
    counts = count_terms(text)
    codes, times = np.fromiter(counts, np.int64), np.fromiter(counts.values(), np.float32)
    vector = np.bincount(codes % _HASHED_WIDTH, (1 + np.log(times)) * (1 - 2 * (codes >> 31)), _HASHED_WIDTH)
    return (vector / (np.linalg.norm(vector) or 1.0)).astype(np.float32)


@dataclass(frozen=True, slots=True)
class Terms:
    codes: NDArray[np.int64]  # ascending
    rarity: NDArray[np.float32]

    @classmethod
    def commonest(cls, texts: Sequence[Worded]) -> "Terms":
        holders = Counter(term for text in texts for term in count_terms(text))
        codes = sorted(term for term, count in holders.most_common(_MOST_TERMS) if count > 1)
        rarity = 1 + np.log((1 + len(texts)) / (1 + np.array([holders[code] for code in codes])))
        return cls(np.array(codes, np.int64), rarity.astype(np.float32))

    def weigh(self, text: Worded) -> tuple[NDArray[np.int64], NDArray[np.float32]]:
        """The columns and values of a unit vector."""
        counts = count_terms(text)
        codes, times = np.fromiter(counts, np.int64), np.fromiter(counts.values(), np.float32)
        columns = np.searchsorted(self.codes, codes)
        known = np.append(self.codes, -1)[columns] == codes
        values = (1 + np.log(times[known])) * self.rarity[columns[known]]
        return columns[known], values / (np.sqrt(np.sum(values * values)) or np.float32(1))
