"""Finds texts that are one text sent again: with a greeting, a signature, another number or a typo."""

import math
from collections import Counter
from collections.abc import Iterator, Sequence

import numpy as np

from fieldwise.learn.tagging import tokens_of

_SHARED_WORDS = 0.7  # of the words of both texts
_COSINE = 0.5  # of their words, weighted by rarity: what all the texts of one form share counts for little
_BLOCK = 500


def near_copies(texts: Sequence[str]) -> Iterator[tuple[int, int]]:
    """Pairs of a text and an earlier one, by the later one's index.

    Their shared words must also be too rare to meet by chance in any pair of so many texts, as short ones do.
    """
    from scipy.sparse import csr_array

    words = list(map(_words, texts))
    holders = Counter(word for each in words for word in each)
    columns = {word: column for column, word in enumerate(holders)}
    rarity = {word: math.log(len(texts) / count) for word, count in holders.items()}
    lengths = [math.hypot(*(rarity[word] for word in each)) or 1.0 for each in words]
    vectors = csr_array(
        (
            np.array([rarity[word] / length for each, length in zip(words, lengths, strict=True) for word in each]),
            np.array([columns[word] for each in words for word in each], np.int64),
            np.cumsum([0, *map(len, words)]),
        ),
        shape=(len(texts), len(columns)),
    )
    for start in range(0, len(texts), _BLOCK):
        cosines = (vectors[start : start + _BLOCK] @ vectors[: start + _BLOCK].T).toarray()
        for row, earlier in np.argwhere(np.tril(cosines >= _COSINE, start - 1)).tolist():
            shared, both = words[start + row] & words[earlier], words[start + row] | words[earlier]
            is_rare = sum(rarity[word] for word in shared) >= 2 * math.log(len(texts))
            if is_rare and len(shared) >= _SHARED_WORDS * len(both):
                yield start + row, earlier


def _words(text: str) -> set[str]:
    return {word for start, end in tokens_of(text) if (word := text[start:end].casefold()).isalnum()}
