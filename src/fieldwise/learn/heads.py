"""Fitted heads: from a text's words, embedding and hidden state to scores for each option."""

from collections.abc import Iterator, Mapping
from dataclasses import dataclass
from functools import cached_property
from typing import Any

import numpy as np
from numpy.typing import NDArray

from fieldwise.learn.softmax import Floats, Indexes, Stacking, log_softmax
from fieldwise.learn.terms import Terms
from fieldwise.learn.tokens import directions, peaks

Singles = NDArray[np.float32]

WORDS, EMBEDDING, TOKENS, HIDDEN = "words", "embedding", "tokens", "hidden"

_FEWEST_POINTS = 10  # fewer tell neither a centre nor a spread
_NARROW = 1.7  # for unit vectors: a paraphrase is about half alike, and another topic a tenth


@dataclass(frozen=True)
class Space:
    """The labelled texts as points, centred and scaled to a mean squared length of one."""

    centre: Singles
    scale: Singles
    points: NDArray[np.float16]  # [labelled texts, width]

    @classmethod
    def around(cls, vectors: Singles, *, evenly: bool) -> "Space":
        """`evenly` gives every dimension the same spread; hidden states have a few that would drown the rest."""
        if len(vectors) < _FEWEST_POINTS and not evenly:
            scale = np.full(vectors.shape[1], _NARROW, np.float32)
            return cls(np.zeros_like(scale), scale, (vectors * scale).astype(np.float16))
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

    def vectors(self) -> Singles:
        """Those that the points were made from."""
        return self.wide / self.scale + self.centre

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
    cue: Singles | None = None  # its largest product with a token is added to the first option's logit


@dataclass(frozen=True)
class Heads:
    terms: Terms
    spaces: Mapping[str, Space]
    by_question: Mapping[str, Head]
    anchors: NDArray[np.float16] | None = None  # a text's point among `TOKENS` is its peak at each of them

    @property
    def reads_tokens(self) -> bool:
        return TOKENS in self.spaces or any(head.cue is not None for head in self.by_question.values())

    @cached_property
    def _wide_anchors(self) -> Singles:
        return np.asarray(self.anchors, np.float32)

    def only(self, keys: set[str]) -> "Heads":
        """Without the other heads, and without what only they needed."""
        heads = {key: head for key, head in self.by_question.items() if key in keys}
        sources = {source for head in heads.values() for source in head.sources}
        spaces = {name: space for name, space in self.spaces.items() if name in sources}
        terms = self.terms if WORDS in sources else Terms.commonest([])
        return Heads(terms, spaces, heads, self.anchors if TOKENS in sources else None)

    @cached_property
    def _banks(self) -> list["_Bank"]:
        alike: dict[tuple[Any, ...], dict[str, Head]] = {}
        for key, head in self.by_question.items():
            shape = (
                head.sources,
                len(head.stacking.bias),
                head.centroids is None,
                head.uses_retrieval,
                head.cue is None,
            )
            alike.setdefault(shape, {})[key] = head
        return [_Bank(heads) for heads in alike.values()]

    def logprobs(self, text: str, vectors: Mapping[str, Singles], retrieval: Mapping[str, Floats]) -> dict[str, Floats]:
        """By question. `vectors` has one for each space, but for `TOKENS` all their states, which cues read too."""
        tokens = directions(vectors[TOKENS]) if TOKENS in vectors else None
        if tokens is not None and TOKENS in self.spaces:
            vectors = {**vectors, TOKENS: peaks(self._wide_anchors, tokens)}
        points = {name: space.place(vectors[name]) for name, space in self.spaces.items()}
        likeness = {name: space.likeness(points[name]) for name, space in self.spaces.items()}
        terms = self.terms.weigh(text)
        found = (bank.logprobs(points, likeness, terms, retrieval, tokens) for bank in self._banks)
        return {key: row for rows in found for key, row in rows}


class _Bank:
    """Heads of one shape side by side, so that a text takes one product for all of them."""

    def __init__(self, heads: Mapping[str, Head]) -> None:
        def joined(part: str, axis: int) -> Any:
            parts = [getattr(head, part) for head in heads.values()]
            return parts[0] if parts[0] is None or len(parts) == 1 else np.concatenate(parts, axis)

        self._keys, self._first = list(heads), next(iter(heads.values()))
        self._weights = np.array([head.stacking.weights for head in heads.values()])  # [heads, tables]
        self._bias = np.array([head.stacking.bias for head in heads.values()])  # [heads, options]
        self._cells = np.repeat(np.arange(len(heads)), [len(h.seen) for h in heads.values()]), joined("seen", 0)
        self._offsets, self._centroids = joined("offsets", 0), joined("centroids", 0)
        self._by_text, self._by_term = joined("by_text", 1), joined("by_term", 1)
        self._cues = None if self._first.cue is None else np.array([head.cue for head in heads.values()])

    def logprobs(
        self,
        points: Mapping[str, Singles],
        likeness: Mapping[str, Singles],
        terms: tuple[Indexes, Singles],
        retrieval: Mapping[str, Floats],
        tokens: Singles | None,
    ) -> Iterator[tuple[str, Floats]]:
        tables = np.zeros((self._weights.shape[1], *self._bias.shape))
        tables[0][self._cells] = self._offsets
        if self._by_text is not None:
            summed = sum(likeness[name] for name in self._first.sources if name != WORDS)
            tables[0][self._cells] += np.einsum("i,ij->j", summed, self._by_text, dtype=np.float64)
        if self._by_term is not None:
            tables[0][self._cells] += np.einsum("i,ij->j", terms[1], self._by_term[terms[0]], dtype=np.float64)
        if self._centroids is not None:
            tables[1][self._cells] = np.einsum("ij,j->i", self._centroids, points[EMBEDDING])
        if self._first.uses_retrieval:
            tables[-1] = [retrieval[key] for key in self._keys]
        logits = np.einsum("ht,tho->ho", self._weights, tables) + self._bias
        if self._cues is not None:
            assert tokens is not None
            logits[:, 0] += peaks(self._cues, tokens)
        return zip(self._keys, log_softmax(logits), strict=True)
