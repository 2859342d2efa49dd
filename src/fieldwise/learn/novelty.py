"""Whether a text, or a whole sample of texts, is like those that a task was fitted on. Points are unit vectors."""

from dataclasses import dataclass
from functools import cached_property

import numpy as np
from numpy.typing import NDArray

from fieldwise.learn.heads import Singles
from fieldwise.learn.softmax import Floats, Indexes

FEWEST_POINTS, MOST_POINTS = 20, 3000
FALSE_ALARMS = 0.01  # the share of the fitted kind of text that is called unfamiliar

_NEAREST = 3
_SLACK = 0.01  # of a cosine: where all texts are near copies, the smallest difference is still no news
_NEIGHBOURS = 40
_SHUFFLES = 499
_GROUP_GAP = 0.05  # of a cosine


@dataclass(frozen=True)
class Familiar:
    """A sample of the fitted texts, all distinct. The first `labelled` of them had labels."""

    points: NDArray[np.float16]
    labelled: int
    least: float  # the closeness below which a text is unfamiliar
    by_words: bool  # the points are hashed words, for lack of an embedder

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
    chance: float  # of so much crowding, were both samples of one kind
    excess: float  # the share of the new points that lie in crowds of their own, beyond what chance puts there


def _among(points: Singles) -> Singles:
    cosines: Singles = points @ points.T
    np.fill_diagonal(cosines, -1)
    return cosines


def _closeness(cosines: Singles) -> Singles:
    mean: Singles = np.partition(cosines, -_NEAREST, axis=-1)[..., -_NEAREST:].mean(axis=-1)
    return mean


def compare(fitted: Singles, new: Singles) -> Comparison:
    """A permutation test. A new topic shows as new points that are closer to one another than to any fitted point."""
    cosines = _among(np.concatenate([new, fitted]))
    nearest = np.argsort(-cosines, axis=1)[:, : min(_NEIGHBOURS, len(cosines) - 1)]
    cosines = np.take_along_axis(cosines, nearest, axis=1)

    def gaps(is_new: NDArray[np.bool_]) -> Floats:
        kinds, own = is_new[nearest[is_new]], cosines[is_new]

        def mean_of(flags: NDArray[np.bool_], count: int) -> Floats:
            first = flags & (np.cumsum(flags, axis=1) <= count)
            return ((own * first).sum(axis=1) + (count - first.sum(axis=1)) * own[:, -1]) / count  # type: ignore[no-any-return]

        return np.maximum(mean_of(kinds, _NEAREST) - mean_of(~kinds, 1), 0)

    is_new, generator = np.arange(len(cosines)) < len(new), np.random.default_rng(0)
    found, usual = gaps(is_new), np.array([gaps(generator.permutation(is_new)) for _ in range(_SHUFFLES)])
    chance = (1 + (usual.mean(axis=1) >= found.mean()).sum()) / (1 + _SHUFFLES)
    return Comparison(float(chance), float((found > 0).mean() - (usual > 0).mean()))


def in_crowds(fitted: Singles, new: Singles, points: Singles) -> NDArray[np.bool_]:
    """Whether each point is closer to the `new` ones, itself apart, than to any fitted one."""
    cosines = points @ new.T
    is_itself = (new[cosines.argmax(axis=1)] == points).all(axis=1)
    cosines[is_itself, cosines.argmax(axis=1)[is_itself]] = -1
    gaps: Singles = _closeness(cosines) - (points @ fitted.T).max(axis=1)
    return gaps > _GROUP_GAP


def groups(points: Singles) -> list[Indexes]:
    """Points that are alike, the largest group first, and in each the most typical point first."""
    from scipy.cluster.hierarchy import fcluster, linkage

    if len(points) < 2:
        return [np.arange(len(points))] * len(points)
    names = fcluster(linkage(points + 1e-6, "average", metric="cosine"), 0.55, "distance")
    found = [np.flatnonzero(names == name) for name in np.unique(names)]
    found = [rows[np.argsort(-points[rows] @ points[rows].sum(axis=0), kind="stable")] for rows in found]
    return sorted(found, key=len, reverse=True)
