"""Which typical tokens a text has one like. A mean over its tokens blurs the single word that decides a question.

Task files depend on `MOST_TOKENS` and on `directions`.
"""

from collections.abc import Sequence

import numpy as np
from numpy.typing import NDArray

Singles = NDArray[np.float32]

MOST_TOKENS = 128

_LONG_TEXT = 40  # words; in a longer text some token is near anything
_ANCHORS, _ROUNDS = 512, 4


def are_short(texts: Sequence[str]) -> bool:
    """Six characters count as a word, for scripts without spaces."""
    return bool(np.median([max(len(text.split()), len(text) / 6) for text in texts]) <= _LONG_TEXT)


def unit(vectors: Singles) -> Singles:
    scaled: Singles = vectors / (np.linalg.norm(vectors, axis=1, keepdims=True) + np.float32(1e-6))
    return scaled


def directions(states: Singles) -> Singles:
    """A text's token states as unit vectors. Each leans toward the whole text, so half of that is taken off."""
    return unit(states - states.mean(axis=0) / 2)


def find_anchors(tokens: Singles) -> NDArray[np.float16]:
    """Spherical k-means of the tokens' directions."""
    anchors = np.random.default_rng(0).permutation(tokens)[:_ANCHORS]
    for _ in range(_ROUNDS):
        sums = anchors * np.float32(1e-3)
        np.add.at(sums, (tokens @ anchors.T).argmax(axis=1), tokens)
        anchors = unit(sums)
    return anchors.astype(np.float16)


def peaks(vectors: Singles, tokens: Singles) -> Singles:
    """For each vector, its largest product with any of one text's tokens."""
    products: Singles = np.einsum("vj,tj->vt", vectors, tokens).max(axis=1)
    return products
