"""Whether a text, or a whole sample of texts, is like those that a task was fitted on. Points are unit vectors."""

from dataclasses import dataclass
from functools import cached_property

import numpy as np
from numpy.typing import NDArray

from fieldwise.learn.heads import Singles
from fieldwise.learn.softmax import Indexes
from fieldwise.learn.tokens import unit

FEWEST_POINTS, MOST_POINTS = 20, 3000
FALSE_ALARMS = 0.01  # the share of the fitted kind of text that is called unfamiliar

_NEAREST = 3
_SLACK = 0.01  # of a cosine: where all texts are near copies, the smallest difference is still no news
_NEIGHBOURS = 40
_SHUFFLES = 499
_TIE = 1e-3  # cosines this near differ by rounding: stored points have 16 bits
_CROWDING = 0.75  # the weight of a point's closeness to the new points, beside its distance from the fitted ones
_TAIL = 0.2  # the share of the fitted kind of point that counts as novel: a topic near an old one shows no further out


@dataclass(frozen=True)
class Familiar:
    """A sample of the fitted texts, all distinct. The first `labelled` of them had labels."""

    points: NDArray[np.float16]
    labelled: int
    least: float  # the closeness below which a text is unfamiliar
    by_words: bool  # the points are hashed words, for lack of an embedder
    is_latest: NDArray[np.bool_] | None = None  # [points]: of the new sample, where a warm start had one

    @classmethod
    def around(cls, points: Singles, labelled: int, *, by_words: bool) -> "Familiar":
        """The threshold is a conformal one: a low quantile of each point's closeness to the others."""
        own = np.sort(_closeness(_among(points))) if len(points) >= FEWEST_POINTS else [-1.0]
        rank = max(int(FALSE_ALARMS * (len(own) + 1)), 1)
        return cls(points.astype(np.float16), labelled, float(own[rank - 1]) - _SLACK, by_words)

    @cached_property
    def wide(self) -> Singles:
        return self.points.astype(np.float32)

    def knows(self, point: Singles) -> bool:
        is_known = len(self.points) < FEWEST_POINTS or _closeness(np.einsum("ij,j->i", self.wide, point)) >= self.least
        return bool(is_known)


@dataclass(frozen=True, slots=True)
class Comparison:
    chance: float  # of so great a difference, were both samples of one kind
    excess: float  # the share of the new points that are novel, beyond what chance makes so


def _among(points: Singles) -> Singles:
    cosines: Singles = points @ points.T
    np.fill_diagonal(cosines, -1)
    return cosines


def _closeness(cosines: Singles) -> Singles:
    mean: Singles = np.partition(cosines, -_NEAREST, axis=-1)[..., -_NEAREST:].mean(axis=-1)
    return mean


def _centred(fitted: Singles, new: Singles, *others: Singles) -> list[Singles]:
    """What all the texts of one trade share says nothing of their topics."""
    centre = np.concatenate([fitted, new]).mean(axis=0)
    return [unit(points - centre) for points in (fitted, new, *others)]


def _novelty(to_new: Singles, to_fitted: Singles) -> Singles:
    """From cosines, [points, others]. A new topic's points crowd together, and lie far from the fitted ones."""
    return _CROWDING * _closeness(to_new) - _closeness(to_fitted)


def compare(fitted: Singles, new: Singles, alike: NDArray[np.bool_] | None = None) -> Comparison:
    """A permutation test of the upper tail of the new points' novelty.

    `alike` marks the fitted points that the new ones are shuffled with, where that is not all of them.
    """
    cosines = _among(np.concatenate(_centred(fitted, new)))
    nearest = np.argsort(-cosines, axis=1)[:, : min(_NEIGHBOURS, len(cosines) - 1)]
    cosines = np.take_along_axis(cosines, nearest, axis=1)

    def novelties(is_new: NDArray[np.bool_]) -> Singles:
        kinds, near = is_new[nearest[is_new]], cosines[is_new]
        return _novelty(np.where(kinds, near, near[:, -1:]), np.where(kinds, near[:, -1:], near))

    is_new, generator = np.arange(len(cosines)) >= len(fitted), np.random.default_rng(0)
    moves = np.append(np.ones(len(fitted), np.bool_) if alike is None else alike, np.ones(len(new), np.bool_))
    splits = np.tile(is_new, (1 + _SHUFFLES, 1))
    splits[1:, moves] = generator.permuted(splits[1:, moves], axis=1)
    found = np.array(list(map(novelties, splits)))
    beyond = np.maximum(found - np.quantile(found, 1 - _TAIL) - _TIE, 0)  # [shuffles, points], the true split first
    sizes, shares = beyond.mean(axis=1), (beyond > 0).mean(axis=1)
    return Comparison(float((sizes >= sizes[0]).mean()), float(shares[0] - shares[1:].mean()))


def in_crowds(fitted: Singles, new: Singles, points: Singles) -> NDArray[np.bool_]:
    """Whether each point is more novel than most fitted ones would be among the `new`. It may be one of those."""
    fitted, new, points = _centred(fitted, new, points)
    cosines = points @ new.T
    is_itself = np.flatnonzero(cosines.max(axis=1) > 1 - _TIE)
    cosines[is_itself, cosines[is_itself].argmax(axis=1)] = -1
    usual = np.quantile(_novelty(fitted @ new.T, _among(fitted)), 1 - _TAIL)
    is_novel: NDArray[np.bool_] = _novelty(cosines, points @ fitted.T) > usual + _TIE
    return is_novel


def groups(points: Singles) -> list[Indexes]:
    """Points that are alike, the largest group first, and in each the most typical point first."""
    from scipy.cluster.hierarchy import fcluster, linkage

    if len(points) < 2:
        return [np.arange(len(points))] * len(points)
    names = fcluster(linkage(points + 1e-6, "average", metric="cosine"), 0.55, "distance")
    found = [np.flatnonzero(names == name) for name in np.unique(names)]
    found = [rows[np.argsort(-points[rows] @ points[rows].sum(axis=0), kind="stable")] for rows in found]
    return sorted(found, key=len, reverse=True)
