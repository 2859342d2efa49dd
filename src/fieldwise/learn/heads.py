"""Fitted heads: from a text's words, embedding and hidden state to scores for each option."""

from collections.abc import Mapping
from dataclasses import dataclass
from functools import cached_property

import numpy as np
from numpy.typing import NDArray

from fieldwise.learn.softmax import Floats, Indexes, Stacking
from fieldwise.learn.terms import Terms

Singles = NDArray[np.float32]

WORDS, EMBEDDING, HIDDEN = "words", "embedding", "hidden"


@dataclass(frozen=True)
class Space:
    """The labelled texts as points, centred and scaled to a mean squared length of one."""

    centre: Singles
    scale: Singles
    points: NDArray[np.float16]  # [labelled texts, width]

    @classmethod
    def around(cls, vectors: Singles, *, evenly: bool) -> "Space":
        """`evenly` gives every dimension the same spread; hidden states have a few that would drown the rest."""
        centre, spread = vectors.mean(axis=0), vectors.std(axis=0)
        spread = spread + 1e-3 * spread.mean() + 1e-6 if evenly else np.ones_like(spread)
        scale = 1 / spread / (np.sqrt(np.square((vectors - centre) / spread).sum(axis=1).mean()) + 1e-3)
        return cls(centre, scale, ((vectors - centre) * scale).astype(np.float16))

    @cached_property
    def wide(self) -> Singles:
        return self.points.astype(np.float32)

    @cached_property
    def squares(self) -> Singles:
        squares: Singles = np.square(self.wide).sum(axis=1)
        return squares

    def place(self, vector: Singles) -> Singles:
        return (vector - self.centre) * self.scale

    def likeness(self, point: Singles) -> Singles:
        # einsum, unlike a matrix product, wakes no BLAS threads to compete with the model's.
        return gaussian(np.einsum("ij,j->i", self.wide, point), self.squares, np.square(point).sum())


def gaussian(products: Singles, squares: Singles, other_squares: Singles) -> Singles:
    kernel: Singles = 2 * np.exp(products - squares / 2 - other_squares / 2)
    return kernel


@dataclass(frozen=True, slots=True)
class Head:
    """Kernel ridge regression on the options that the labels show, blended with what needs no labels."""

    sources: tuple[str, ...]
    seen: Indexes  # the options that have a column below
    offsets: Singles  # [seen]
    by_text: Singles | None  # [labelled texts, seen], for the likeness in each space
    by_term: Singles | None  # [terms, seen]
    centroids: Singles | None  # [seen, embedding width], unit rows
    uses_retrieval: bool
    stacking: Stacking  # over the ridge's scores, then the centroids' and the retrieval where they are used


@dataclass(frozen=True, slots=True)
class Heads:
    terms: Terms
    spaces: Mapping[str, Space]
    by_question: Mapping[str, Head]

    def only(self, keys: set[str]) -> "Heads":
        """Without the other heads, and without what only they needed."""
        heads = {key: head for key, head in self.by_question.items() if key in keys}
        sources = {source for head in heads.values() for source in head.sources}
        spaces = {name: space for name, space in self.spaces.items() if name in sources}
        return Heads(self.terms if WORDS in sources else Terms.commonest([]), spaces, heads)

    def logprobs(self, text: str, vectors: Mapping[str, Singles], retrieval: Mapping[str, Floats]) -> dict[str, Floats]:
        """By question. `vectors` has one for each space, and `retrieval` an entry for each head that uses it."""
        points = {name: space.place(vectors[name]) for name, space in self.spaces.items()}
        likeness = {name: space.likeness(points[name]) for name, space in self.spaces.items()}
        columns, values = self.terms.weigh(text)
        found = {}
        for key, head in self.by_question.items():
            tables = np.zeros((len(head.stacking.weights), len(head.stacking.bias)))
            tables[0, head.seen] = head.offsets
            if head.by_text is not None:
                summed = sum(likeness[name] for name in head.sources if name != WORDS)
                tables[0, head.seen] += np.einsum("i,ij->j", summed, head.by_text, dtype=np.float64)
            if head.by_term is not None:
                tables[0, head.seen] += np.einsum("i,ij->j", values, head.by_term[columns], dtype=np.float64)
            if head.centroids is not None:
                tables[1, head.seen] = np.einsum("ij,j->i", head.centroids, points[EMBEDDING])
            if head.uses_retrieval:
                tables[-1] = retrieval[key]
            found[key] = head.stacking.logprobs(tables)
        return found
