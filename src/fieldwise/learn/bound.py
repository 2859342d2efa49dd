"""Learn-then-Test: a confidence threshold above which the error rate is bounded, with an exact binomial test."""

import math
from dataclasses import dataclass

import numpy as np
from numpy.typing import NDArray

from fieldwise.learn.softmax import Floats

RISK = 0.1  # the chance that a certified threshold does not keep its bound
_STEPS = 40


@dataclass(frozen=True, slots=True)
class Certificate:
    """`threshold` is None where none passed; the counts are then those of the first one tried."""

    threshold: float | None
    accepted: int
    wrong: int


def fewest_rows(max_error: float) -> int:
    """How many accepted rows, all right, it takes to certify."""
    return math.ceil(math.log(RISK) / math.log1p(-max_error))


def plan_thresholds(
    confidences: Floats, wrong: NDArray[np.bool_], weights: Floats, test_rows: int, max_error: float
) -> list[float]:
    """Descending thresholds, made from other rows than those that will test them.

    Testing stops at the first failure, so the sequence starts where a pass is likeliest: a stricter threshold
    would accept too few of the `test_rows` to prove anything.
    """
    from scipy.stats import binom

    if not len(confidences):
        return [float(threshold) for threshold in np.linspace(1 - max_error, 0, _STEPS)]
    order = np.argsort(-confidences, kind="stable")
    ranked, totals = confidences[order], np.cumsum(weights[order])
    picks = np.searchsorted(totals, totals[-1] * np.arange(1, _STEPS) / _STEPS)
    thresholds = np.unique([0.0, *ranked[picks]])[::-1]
    last = np.searchsorted(-ranked, -thresholds, side="right") - 1
    # The errors that were seen and those that the confidences expect are both rough; their mean is less so.
    errors = np.cumsum((weights * (wrong + 1 - confidences) / 2)[order])[last] / totals[last]
    accepted = np.round(test_rows * totals[last] / totals[-1])
    allowed = np.where(accepted > 0, binom.ppf(RISK, np.maximum(accepted, 1), max_error) - 1, -1)
    chances = binom.cdf(allowed, np.maximum(accepted, 1), np.clip(errors, 1e-6, 1 - 1e-6))
    # With barely enough rows expected, the test's own rows may well fall short.
    chances *= binom.sf(fewest_rows(max_error) - 1, test_rows, np.minimum(totals[last] / totals[-1], 1))
    return [float(threshold) for threshold in thresholds[int(chances.argmax()) :]]


def certify(thresholds: list[float], confidences: Floats, wrong: NDArray[np.bool_], max_error: float) -> Certificate:
    """The last threshold before the first that fails. The rows must have had no part in anything tested."""
    from scipy.stats import binom

    passed = None
    for threshold in thresholds:
        accepted = confidences >= threshold
        count, errors = int(accepted.sum()), int(wrong[accepted].sum())
        if count == 0 or binom.cdf(errors, count, max_error) > RISK:
            return passed or Certificate(None, count, errors)
        passed = Certificate(threshold, count, errors)
    return passed or Certificate(None, 0, 0)
