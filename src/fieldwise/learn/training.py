"""Trains heads, and scores each on rows that it has not seen."""

from collections.abc import Collection, Mapping, Sequence
from dataclasses import dataclass, field
from functools import cached_property
from typing import Any, NamedTuple

import numpy as np
from numpy.typing import NDArray

from fieldwise.learn.heads import EMBEDDING, HIDDEN, WORDS, Head, Heads, Singles, Space, gaussian
from fieldwise.learn.softmax import Floats, Indexes, Prior, Stacking, cross_validated, fit_stacking, losses
from fieldwise.learn.terms import Terms, Worded

UNKNOWN = -1

_PENALTIES = (0.03, 0.1, 0.3, 1.0, 3.0)
_PART_ROWS = 3000  # solving costs the cube of the rows, so more than this are split and the solutions averaged
_SLIGHT_LOSS = 0.01  # nats a row
_TAUGHT_TRUST, _TAUGHT_COUNT = 0.05, 1 / 3  # what a teacher's answer is worth in labels: to a ridge, and to a centroid
_FEWEST_POOLED = 8
_SHAKY_SKILL, _SHAKY_LOSS = 0.5, 0.3  # the second in nats a row


class Cue(NamedTuple):
    vector: Singles
    peaks: Floats  # [validation]: its largest product with a token of each text

    @property
    def spread(self) -> float:
        return float(self.peaks.std()) + 0.01


@dataclass(frozen=True, slots=True)
class Target:
    """One question. The first `validation` rows of a `Trainer` are those that validate and calibrate."""

    labels: Indexes  # [rows]: an option, or UNKNOWN
    options: int
    retrieval: Floats | None = None  # [validation, options]: log-probabilities that need no labels
    taught: Mapping[int, Floats] = field(default_factory=dict)  # a teacher's log-probabilities, by row with no label
    levels: int = 0  # the first so many options are an ordered scale
    judged_by: Indexes | None = None  # [validation]: in place of the labels, where those are too few to judge a head
    cue: Cue | None = None  # for a question of yes or no


@dataclass(frozen=True)
class Trained:
    head: Head
    tables: Floats  # [tables, validation, options], each row made without its own label
    labels: Indexes  # [validation]
    prior: Prior
    stacking: Stacking  # over `tables`; the head has the ridges among them summed into one

    @cached_property
    def row_losses(self) -> Floats:
        """Zero where the label is unknown."""
        return np.where(self.labels == UNKNOWN, 0.0, losses(self.stacking.logprobs(self.tables), self.labels))

    @cached_property
    def logprobs(self) -> Floats:
        """[validation, options], with the stacking too made without the row."""
        logprobs, known = self.stacking.logprobs(self.tables), self.labels != UNKNOWN
        logprobs[known] = cross_validated(self.tables[:, known], self.labels[known], self.prior)
        return logprobs

    @cached_property
    def entropy(self) -> float:
        """Of the labels, summed over the rows."""
        counts = np.bincount(self.labels[self.labels != UNKNOWN])
        return float(-(counts * np.log(np.maximum(counts, 1) / counts.sum())).sum())

    @property
    def skill(self) -> float:
        """The share of the labels' entropy that the head explains."""
        return joint_skill([self])

    @property
    def is_shaky(self) -> bool:
        """It explains little, and not only of an answer that is rare."""
        return self.skill < _SHAKY_SKILL and bool(self.row_losses[self.labels != UNKNOWN].mean() > _SHAKY_LOSS)


def joint_skill(heads: Collection[Trained]) -> float:
    entropy = sum(own.entropy for own in heads)
    return float(1 - sum(own.row_losses.sum() for own in heads) / entropy) if entropy > 0 else 0.0


@dataclass(slots=True)
class _Regression:
    trust: Floats  # [rows]: 1 for a label, less for a teacher's answer, 0 for neither
    wanted: Singles  # [rows, seen]
    belief: float  # its weight in the stacking, before the labels are seen
    duals: Floats = field(init=False)  # [rows, seen]
    scores: Floats = field(init=False)  # [validation, seen]


class _Draft(NamedTuple):
    """A head before its stacking."""

    seen: Indexes
    duals: list[Floats]
    centroids: Singles | None
    uses_retrieval: bool
    cue: Cue | None
    tables: Floats
    labels: Indexes
    prior: Prior


def mean_and_error(values: Floats, weights: Floats | None = None) -> tuple[float, float]:
    """The weighted mean and its standard error."""
    shares = np.full(len(values), 1 / len(values)) if weights is None else weights / weights.sum()
    mean = float(shares @ values)
    return mean, float(np.sqrt(np.square(shares * (values - mean)).sum()))


def is_clear_gain(gains: Floats, weights: Floats | None = None) -> bool:
    mean, error = mean_and_error(gains, weights)
    return mean > max(error, _SLIGHT_LOSS)


class Trainer:
    def __init__(self, texts: Sequence[Worded], validation: int) -> None:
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
        """With every space, for `Heads.only` to cut down."""
        return Heads(self._terms, self._spaces, {key: own.head for key, own in trained.items()})

    def train(self, sources: tuple[str, ...], targets: Mapping[str, Target], words: float = 1.0) -> dict[str, Trained]:
        """`words` is their weight beside each other source."""
        shares = {source: words if source == WORDS else 1.0 for source in sources}
        shares = {source: share / sum(shares.values()) for source, share in shares.items()}
        seen = {key: _seen(target) for key, target in targets.items()}
        judges = {
            key: own.labels[: self._validation] if own.judged_by is None else own.judged_by
            for key, own in targets.items()
        }
        problems = {key: _regressions(target, seen[key]) for key, target in targets.items()}
        # Regressions on the same rows share one decomposition.
        groups: dict[tuple[bytes, bytes], list[tuple[str, _Regression]]] = {}
        for key, regressions in problems.items():
            for own in regressions:
                groups.setdefault((own.trust.tobytes(), (judges[key] != UNKNOWN).tobytes()), []).append((key, own))
        for group in groups.values():
            wanted = [own.wanted for _, own in group]
            solved = self._ridge(shares, group[0][1].trust, np.hstack(wanted), judges[group[0][0]] != UNKNOWN)
            ends = np.cumsum([own.shape[1] for own in wanted])[:-1]
            for (_, own), duals, scores in zip(group, *(np.split(both, ends, axis=1) for both in solved), strict=True):
                own.duals, own.scores = duals, scores
        drafts = {key: self._draft(sources, targets[key], seen[key], problems[key], judges[key]) for key in targets}
        priors = _pooled_priors(drafts)
        return {key: self._stacked(shares, draft, priors.get(key, draft.prior)) for key, draft in drafts.items()}

    def _kernel(self, shares: Mapping[str, float], rows: Indexes, others: Indexes) -> Floats:
        total = np.ones((len(rows), len(others)))  # the constant stands for an intercept
        for source, share in shares.items():
            if source == WORDS:
                total += share * (self._words[rows] @ self._words[others].T.toarray())
            else:
                wide, squares = self._spaces[source].wide, self._spaces[source].squares
                total += share * gaussian(wide[rows] @ wide[others].T, squares[rows, None], squares[others])
        return total

    def _ridge(
        self, shares: Mapping[str, float], trust: Floats, wanted: Singles, judged: NDArray[np.bool_]
    ) -> tuple[Floats, Floats]:
        """Dual weights for every row, and the validation rows' scores with their own label left out.

        A row's penalty is divided by its `trust`. It is chosen on the rows that are trusted as the `judged` are.
        """
        from scipy.linalg import eigh

        rows = np.flatnonzero(trust)
        trust = trust / np.median(trust[: self._validation][judged])
        count = -(-len(rows) // _PART_ROWS)
        duals, scores = np.zeros(wanted.shape), np.zeros((self._validation, wanted.shape[1]))
        for part in (rows[start::count] for start in range(count)):
            root = np.sqrt(trust[part])[:, None]
            values, vectors = eigh(root * self._kernel(shares, part, part) * root.T, driver="evd")
            vectors *= root
            projected, squared = vectors.T @ wanted[part], np.square(vectors)
            solutions = []
            for penalty in _PENALTIES:
                dual = vectors @ (projected / (values + penalty)[:, None])
                solutions.append((dual, dual / (squared @ (1 / (values + penalty)))[:, None]))
            duals[part], misses = min(solutions, key=lambda solution: np.square(solution[1][trust[part] >= 1]).sum())
            inside, outside = part < self._validation, np.setdiff1d(np.arange(self._validation), part)
            scores[part[inside]] += (wanted[part] - misses)[inside]
            if len(outside):
                scores[outside] += self._kernel(shares, outside, part) @ duals[part]
        return duals / count, scores / count

    def _centroids(self, hot: Singles) -> tuple[Singles, Singles]:
        """Each option's mean direction, and the validation rows' products with them, their own point left out."""
        points = self._spaces[EMBEDDING].wide
        sums, own, own_hot = hot.T @ points, points[: self._validation], hot[: self._validation]
        products, squares = own @ sums.T, np.square(own).sum(axis=1, keepdims=True)
        lengths = np.square(sums).sum(axis=1)
        without = np.sqrt(np.maximum(lengths + own_hot * (own_hot * squares - 2 * products), 1e-3))
        return sums / np.sqrt(np.maximum(lengths, 1e-3))[:, None], (products - own_hot * squares) / without

    def _draft(
        self, sources: tuple[str, ...], target: Target, seen: Indexes, ridges: list[_Regression], labels: Indexes
    ) -> _Draft:
        has_centroids, uses_retrieval = EMBEDDING in sources and target.options > 2, target.retrieval is not None
        tables = np.zeros((len(ridges) + has_centroids + uses_retrieval, self._validation, target.options))
        beliefs, centroids = [(own.belief, 3.0) for own in ridges], None
        for table, own in zip(tables, ridges, strict=False):
            table[:, seen] = own.scores
        if has_centroids:
            counts = np.where(ridges[0].trust < 1, _TAUGHT_COUNT, 1).astype(np.float32)
            centroids, tables[len(ridges)][:, seen] = self._centroids(ridges[0].wanted * counts[:, None])
            beliefs.append((1.0, 3.0))
        if uses_retrieval:
            tables[-1] = target.retrieval
            beliefs.append((0.4, 0.4))
        if cue := target.cue:
            tables = np.concatenate([tables, [np.outer((cue.peaks - cue.peaks.mean()) / cue.spread, [1, 0])]])
            beliefs.append((0.7, 0.4))
        weights, spreads = zip(*beliefs, strict=True)
        prior = Prior(weights, spreads, bias_spread=min(1.0, max(0.2, 4 / target.options)))
        return _Draft(seen, [own.duals for own in ridges], centroids, uses_retrieval, cue, tables, labels, prior)

    def _stacked(self, shares: Mapping[str, float], draft: _Draft, prior: Prior) -> Trained:
        known, count = draft.labels != UNKNOWN, len(draft.duals)
        stacking = fit_stacking(draft.tables[:, known], draft.labels[known], prior)
        duals = np.einsum("t,t...->...", stacking.weights[:count], draft.duals)
        in_space = max((share for source, share in shares.items() if source != WORDS), default=None)
        weights, bias, vector = stacking.weights[count:], stacking.bias, None
        if cue := draft.cue:  # its weight goes into its vector, and its mean into the bias
            weights, scale = weights[:-1], float(weights[-1]) / cue.spread
            bias, vector = bias - [scale * cue.peaks.mean(), 0], cue.vector * scale
        head = Head(
            sources=tuple(shares),
            seen=draft.seen,
            offsets=duals.sum(axis=0).astype(np.float32),
            by_text=None if in_space is None else (duals * in_space).astype(np.float32),
            by_term=self._words.T @ (duals * shares[WORDS]).astype(np.float32) if WORDS in shares else None,
            centroids=draft.centroids,
            uses_retrieval=draft.uses_retrieval,
            stacking=Stacking(np.append(1.0, weights), bias),
            cue=vector,
        )
        return Trained(head, draft.tables, draft.labels, prior, stacking)


def _seen(target: Target) -> Indexes:
    """The options that a label shows, or to which the teacher gives a share of some row."""
    shown = np.isin(np.arange(target.options), target.labels) | (np.arange(target.options) < target.levels)
    for logprobs in target.taught.values():
        shown |= logprobs > np.log(0.01)
    return np.flatnonzero(shown)


def _regressions(target: Target, seen: Indexes) -> list[_Regression]:
    """The first is on all that is known. With the second on labels alone, a poor teacher can be given no say."""
    hot, labelled = (target.labels[:, None] == seen).astype(np.float32), (target.labels != UNKNOWN).astype(np.float64)
    wanted, trust = hot.copy(), labelled.copy()
    for row, logprobs in target.taught.items():
        wanted[row], trust[row] = np.exp(logprobs[seen]), _TAUGHT_TRUST
    found = [_Regression(trust, wanted, 4.0)]
    if target.taught and target.judged_by is None:
        found = [_Regression(trust, wanted, 3.0), _Regression(labelled, hot, 2.0)]
    if target.levels:
        # A normal curve about the level that is expected: each label then tells of its neighbours too.
        places = np.where(seen < target.levels, 2 * seen / (target.levels - 1) - 1, 0.0)
        curve = (2 * places[:, None] * places - np.square(places)) * (seen < target.levels)[:, None]
        found.append(_Regression(trust, wanted @ curve.astype(np.float32), 2.0))
    return found


def _pooled_priors(drafts: Mapping[str, _Draft]) -> dict[str, Prior]:
    """Many yes-or-no questions each have few rows that say yes. All of them together tell what to expect of each."""
    alike: dict[tuple[float, ...], dict[str, _Draft]] = {}
    for key, draft in drafts.items():
        if draft.tables.shape[2] == 2:
            alike.setdefault(draft.prior.weights, {})[key] = draft
    priors: dict[str, Prior] = {}
    for group in (group for group in alike.values() if len(group) >= _FEWEST_POOLED):
        tables = np.concatenate([own.tables[:, own.labels != UNKNOWN] for own in group.values()], axis=1)
        labels = np.concatenate([own.labels[own.labels != UNKNOWN] for own in group.values()])
        shared = fit_stacking(tables, labels, next(iter(group.values())).prior)
        priors |= dict.fromkeys(
            group, Prior(tuple(shared.weights), tuple(0.3 * shared.weights + 0.1), 0.5, shared.bias)
        )
    return priors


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
