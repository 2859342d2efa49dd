"""Accuracy, calibration and coverage, as plain JSON. Weights undo the bias of a sample; they are otherwise ones."""

from collections import Counter
from collections.abc import Hashable, Sequence, Set
from typing import Any

import numpy as np
from numpy.typing import NDArray

from fieldwise.learn.softmax import Floats

Flags = NDArray[np.bool_]

_BINS = 5
_COVERAGE_POINTS = 20
_Z = 1.959964  # for 95% intervals


def share(flags: Flags, weights: Floats) -> tuple[float, list[float]]:
    """The weighted share that is true, and Wilson's interval for it."""
    rate = float(weights[flags].sum() / weights.sum())
    rows = weights.sum() ** 2 / np.square(weights).sum()
    middle = (rate + _Z**2 / (2 * rows)) / (1 + _Z**2 / rows)
    half = _Z * np.sqrt(rate * (1 - rate) / rows + _Z**2 / (4 * rows**2)) / (1 + _Z**2 / rows)
    return rate, [float(np.clip(middle - half, 0, rate)), float(np.clip(middle + half, rate, 1))]


def calibration(probabilities: Floats, right: Flags, weights: Floats) -> tuple[float, list[dict[str, Any]]]:
    """The calibration error over five bins of equal count, and the bins. Equal probabilities share a bin."""
    order = np.argsort(probabilities, kind="stable")
    before = (np.cumsum(weights[order]) - weights[order]) / weights.sum()
    places = np.floor(before[np.searchsorted(probabilities[order], probabilities)] * _BINS + 1e-9)
    error, bins = 0.0, []
    for inside in (places == place for place in np.unique(places)):
        stated = float(np.average(probabilities[inside], weights=weights[inside]))
        accuracy, interval = share(right[inside], weights[inside])
        error += abs(stated - accuracy) * weights[inside].sum() / weights.sum()
        bins.append({"rows": int(inside.sum()), "probability": stated, "accuracy": accuracy, "interval": interval})
    return float(error), bins


def acceptance(accepted: Flags, right: Flags, weights: Floats) -> dict[str, Any]:
    error, interval = share(~right[accepted], weights[accepted]) if accepted.any() else (None, None)
    return {"accepted": share(accepted, weights)[0], "error": error, "interval": interval}


def coverage(confidences: Floats, right: Flags, weights: Floats) -> list[dict[str, Any]]:
    """The error among the rows at or above each of a falling series of thresholds."""
    thresholds = np.quantile(confidences, np.arange(_COVERAGE_POINTS) / _COVERAGE_POINTS, method="higher")
    return [
        {"threshold": float(threshold), **acceptance(confidences >= threshold, right, weights)}
        for threshold in np.unique(thresholds)[::-1]
    ]


def f1(
    expected: Sequence[Set[Hashable]], found: Sequence[Set[Hashable]], weights: Floats, *, macro: bool
) -> float | None:
    """Over each row's set of claims: pooled, or with `macro` the mean over the claims. None where there are none."""
    hits: Counter[Hashable] = Counter()
    claims: Counter[Hashable] = Counter()
    for wanted, given, weight in zip(expected, found, weights, strict=True):
        for claim in [*wanted, *given]:
            claims[claim if macro else None] += weight
            hits[claim if macro else None] += weight * (claim in wanted and claim in given)
    return float(np.mean(sorted(hits[claim] / claims[claim] for claim in claims))) if claims else None
