"""Trains heads, and scores each on rows that it has not seen."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from functools import cached_property
from typing import Any

import numpy as np

from fieldwise.learn.heads import EMBEDDING, HIDDEN, WORDS, Head, Heads, Singles, Space, gaussian
from fieldwise.learn.softmax import Floats, Indexes, Prior, cross_validated, fit_stacking, losses
from fieldwise.learn.terms import Terms

UNKNOWN = -1

_PENALTIES = (0.03, 0.1, 0.3, 1.0, 3.0)
_PART_ROWS = 3000  # solving costs the cube of the rows, so more than this are split and the solutions averaged
_SLIGHT_LOSS = 0.01  # nats a row


@dataclass(frozen=True, slots=True)
class Target:
    """One question. The first `validation` rows of a `Trainer` are those that validate and calibrate."""

    labels: Indexes  # [rows]: an option, or UNKNOWN
    options: int
    retrieval: Floats | None = None  # [validation, options]: log-probabilities that need no labels


@dataclass(frozen=True)
class Trained:
    head: Head
    tables: Floats  # [tables, validation, options], each row made without its own label
    labels: Indexes  # [validation]
    prior: Prior

    @cached_property
    def row_losses(self) -> Floats:
        """Zero where the label is unknown."""
        return np.where(self.labels == UNKNOWN, 0.0, losses(self.head.stacking.logprobs(self.tables), self.labels))

    @cached_property
    def logprobs(self) -> Floats:
        """[validation, options], with the stacking too made without the row."""
        logprobs, known = self.head.stacking.logprobs(self.tables), self.labels != UNKNOWN
        logprobs[known] = cross_validated(self.tables[:, known], self.labels[known], self.prior)
        return logprobs

    @cached_property
    def skill(self) -> float:
        """The share of the labels' entropy that the head explains."""
        counts = np.bincount(self.labels[self.labels != UNKNOWN])
        entropy = -(counts * np.log(np.maximum(counts, 1) / counts.sum())).sum()
        return float(1 - self.row_losses.sum() / entropy) if entropy > 0 else 0.0


def mean_and_error(values: Floats, weights: Floats | None = None) -> tuple[float, float]:
    """The weighted mean and its standard error."""
    shares = np.full(len(values), 1 / len(values)) if weights is None else weights / weights.sum()
    mean = float(shares @ values)
    return mean, float(np.sqrt(np.square(shares * (values - mean)).sum()))


def is_clear_gain(gains: Floats, weights: Floats | None = None) -> bool:
    mean, error = mean_and_error(gains, weights)
    return mean > max(error, _SLIGHT_LOSS)


class Trainer:
    def __init__(self, texts: Sequence[str], validation: int) -> None:
        from scipy.sparse import csr_array

        self._validation = validation
        self._terms = Terms.commonest(texts)
        columns, values = zip(*map(self._terms.weigh, texts), strict=True)
        self._words: Any = csr_array(
            (np.concatenate(values), np.concatenate(columns), np.cumsum([0, *map(len, columns)])),
            shape=(len(texts), len(self._terms.codes)),
        )
        self._spaces: dict[str, Space] = {}

    def add(self, source: str, vectors: Singles) -> None:
        self._spaces[source] = Space.around(vectors, evenly=source == HIDDEN)

    def heads(self, trained: Mapping[str, Trained]) -> Heads:
        return Heads(self._terms, self._spaces, {key: own.head for key, own in trained.items()}).only(set(trained))

    def train(self, sources: tuple[str, ...], targets: Mapping[str, Target]) -> dict[str, Trained]:
        """Questions that are labelled on the same rows share one decomposition."""
        groups: dict[bytes, list[str]] = {}
        for key, target in targets.items():
            groups.setdefault((target.labels != UNKNOWN).tobytes(), []).append(key)
        trained = {}
        for keys in groups.values():
            rows = np.flatnonzero(targets[keys[0]].labels != UNKNOWN)
            seen = [np.unique(targets[key].labels[rows]) for key in keys]
            hot = [targets[key].labels[:, None] == own for key, own in zip(keys, seen, strict=True)]
            solved = self._ridge(sources, rows, np.hstack(hot, dtype=np.float32))
            duals, scores = (np.split(both, np.cumsum([len(own) for own in seen])[:-1], axis=1) for both in solved)
            for index, key in enumerate(keys):
                trained[key] = self._stacked(sources, targets[key], seen[index], duals[index], scores[index])
        return trained

    def _kernel(self, sources: tuple[str, ...], rows: Indexes, others: Indexes) -> Floats:
        total = np.zeros((len(rows), len(others)))
        for source in sources:
            if source == WORDS:
                total += self._words[rows] @ self._words[others].T.toarray()
            else:
                wide, squares = self._spaces[source].wide, self._spaces[source].squares
                total += gaussian(wide[rows] @ wide[others].T, squares[rows, None], squares[others])
        return total / len(sources) + 1  # the constant stands for an intercept

    def _ridge(self, sources: tuple[str, ...], rows: Indexes, hot: Singles) -> tuple[Floats, Floats]:
        """Dual weights for every row, and the validation rows' scores with their own label left out."""
        from scipy.linalg import eigh

        count = -(-len(rows) // _PART_ROWS)
        duals, scores = np.zeros(hot.shape), np.zeros((self._validation, hot.shape[1]))
        for part in (rows[start::count] for start in range(count)):
            values, vectors = eigh(self._kernel(sources, part, part), driver="evd")
            projected, squared = vectors.T @ hot[part], np.square(vectors)
            solutions = []
            for penalty in _PENALTIES:
                dual = vectors @ (projected / (values + penalty)[:, None])
                solutions.append((dual, dual / (squared @ (1 / (values + penalty)))[:, None]))
            duals[part], misses = min(solutions, key=lambda solution: np.square(solution[1]).sum())
            inside, outside = part < self._validation, np.setdiff1d(np.arange(self._validation), part)
            scores[part[inside]] += (hot[part] - misses)[inside]
            if len(outside):
                scores[outside] += self._kernel(sources, outside, part) @ duals[part]
        return duals / count, scores / count

    def _centroids(self, hot: Singles) -> tuple[Singles, Singles]:
        """Each option's mean direction, and the validation rows' products with them, their own point left out."""
        points = self._spaces[EMBEDDING].wide
        sums, own, own_hot = hot.T @ points, points[: self._validation], hot[: self._validation]
        products, squares = own @ sums.T, np.square(own).sum(axis=1, keepdims=True)
        lengths = np.square(sums).sum(axis=1)
        without = np.sqrt(np.maximum(lengths + own_hot * (squares - 2 * products), 1e-3))
        return sums / np.sqrt(np.maximum(lengths, 1e-3))[:, None], (products - own_hot * squares) / without

    def _stacked(
        self, sources: tuple[str, ...], target: Target, seen: Indexes, duals: Floats, scores: Floats
    ) -> Trained:
        has_centroids, uses_retrieval = EMBEDDING in sources and target.options > 2, target.retrieval is not None
        tables = np.zeros((1 + has_centroids + uses_retrieval, self._validation, target.options))
        tables[0][:, seen], beliefs, centroids = scores, [(4.0, 3.0)], None
        if has_centroids:
            centroids, tables[1][:, seen] = self._centroids((target.labels[:, None] == seen).astype(np.float32))
            beliefs.append((1.0, 3.0))
        if uses_retrieval:
            tables[-1] = target.retrieval
            beliefs.append((0.4, 0.4))
        weights, spreads = zip(*beliefs, strict=True)
        prior = Prior(weights, spreads, bias_spread=min(1.0, max(0.2, 4 / target.options)))
        labels = target.labels[: self._validation]
        shared = (duals / len(sources)).astype(np.float32)
        head = Head(
            sources=sources,
            seen=seen,
            offsets=duals.sum(axis=0).astype(np.float32),
            by_text=None if sources == (WORDS,) else shared,
            by_term=self._words.T @ shared if WORDS in sources else None,
            centroids=centroids,
            uses_retrieval=uses_retrieval,
            stacking=fit_stacking(tables[:, labels != UNKNOWN], labels[labels != UNKNOWN], prior),
        )
        return Trained(head, tables, labels, prior)


def better_of(usual: Mapping[str, Trained], rival: Mapping[str, Trained]) -> dict[str, Trained]:
    """For each question the usual head, unless its rival is clearly better."""
    return {
        key: rival[key] if is_clear_gain((own.row_losses - rival[key].row_losses)[own.labels != UNKNOWN]) else own
        for key, own in usual.items()
    }


def is_worth_it(cheap: Mapping[str, Trained], costly: Mapping[str, Trained]) -> bool:
    """A source is paid for once a text, so it is judged on the whole record, or on any field that it transforms."""
    gains = [cheap[key].row_losses - costly[key].row_losses for key in cheap]
    return is_clear_gain(np.sum(gains, axis=0)) or any(
        mean > 0.05 + 2 * error for mean, error in map(mean_and_error, gains)
    )
