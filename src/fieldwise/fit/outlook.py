"""How far some labels are from a certificate, by the rules that `fit` will apply to them."""

import math
from typing import Literal, NamedTuple

import numpy as np

from fieldwise.labels.labelled import Labelled
from fieldwise.labels.splitting import labels_needed, split_rows
from fieldwise.learn import bound
from fieldwise.learn.metrics import Flags
from fieldwise.learn.softmax import Floats
from fieldwise.schema.fields import Field

_FEWEST_JUDGED = 20
_SHARES = (0.25, 0.5, 0.75, 1.0)  # of the rows, that a threshold may accept
_HOPEFUL, _WARY = 0.25, 0.9  # quantiles of the error rate
_LADDER = (1, 1.5, 2, 3, 5, 7.5, 10)  # totals are rounded to these, times a power of ten, so that they seldom move


class Outlook(NamedTuple):
    """`fewest` and `most` count checked rows in all. `most` is None where no number is known to be enough."""

    state: Literal["early", "more", "ready", "skipped", "unlikely"]
    fewest: int | None
    most: int | None
    message: str


def outlook(
    rows: Labelled,
    gate: frozenset[Field],
    max_error: float,
    right: Flags,
    confidences: Floats,
    sampled_share: float,
    earlier: Outlook | None = None,
) -> Outlook:
    """`right` and `confidences` are of the sampled rows that have every gated label, from a task that never saw them.

    `sampled_share` is that of the random rows among those that will be checked. `earlier` is what was said last.
    """
    split, percent = split_rows(rows, gate, max_error), f"{max_error * 100:g}%"
    least = labels_needed(bound.fewest_rows(max_error), sampled_share, max_error)
    if len(right) < _FEWEST_JUDGED:
        return Outlook("early", least, None, f"A bound of {percent} takes at least {least:,} checked rows.")

    def held_out_needed(quantile: float, skipped: int) -> int | None:
        return _held_out_needed(right, confidences, skipped / split.sample_size, max_error, quantile)

    def total(held_out: int | None) -> int | None:
        return None if held_out is None else labels_needed(held_out, sampled_share, max_error)

    hopeful, wary = (held_out_needed(quantile, split.skipped) for quantile in (_HOPEFUL, _WARY))
    if wary is not None and wary <= len(split.calibration):
        return Outlook("ready", None, None, f"These rows are likely to be enough for a bound of {percent}. Run fit.")
    if split.skipped and wary is None and held_out_needed(_HOPEFUL, 0) is not None:
        message = f"fit counts skipped random rows as wrong, and there are {split.skipped:,}. Check those first."
        return Outlook("skipped", None, None, message)
    if (fewest := total(hopeful)) is None:
        message = (
            f"A bound of {percent} is out of reach while even the surest answers are wrong this often. "
            "More labels help only as they raise accuracy; or raise --max-error, or gate fewer fields."
        )
        return Outlook("unlikely", None, None, message)
    checked = sum(map(rows.is_labelled, range(len(rows.texts))))
    fewest, most = max(_rungs(max(fewest, checked))[0], least or 0), total(wary)
    most = most and _rungs(max(most, checked, fewest))[1]
    if earlier and earlier.state == "more":
        fewest, most = _steadied(fewest, most, earlier)
        fewest = max(fewest, _rungs(checked)[0])
    count = f"more than {fewest:,}" if most is None else f"{fewest:,} to {most:,}"
    return Outlook("more", fewest, most, f"A bound of {percent} is likely to take {count} checked rows in all.")


def _steadied(fewest: int, most: int | None, earlier: Outlook) -> tuple[int, int | None]:
    """Each fit's estimate is noisy. So a range only falls until it is ruled out, and a floor alone only rises."""
    assert earlier.fewest is not None
    if earlier.most is None:
        return (fewest, most) if most else (max(fewest, earlier.fewest), None)
    if fewest >= earlier.most:
        return fewest, most
    return min(fewest, earlier.fewest), min(most or earlier.most, earlier.most)


def _held_out_needed(
    right: Flags, confidences: Floats, skipped_share: float, max_error: float, quantile: float
) -> int | None:
    """With the error rate at that quantile of what the rows allow. A skipped row is wrong at any threshold."""
    from scipy.stats import beta, binom

    fewest, order, needs = bound.fewest_rows(max_error), np.argsort(-confidences, kind="stable"), []
    counts = np.arange(fewest, 20 * fewest)
    for share in _SHARES:
        surest = right[order[: math.ceil(share * len(order))]]
        error = beta.ppf(quantile, (~surest).sum() + 0.5, surest.sum() + 0.5)
        error += skipped_share * (1 - error)
        passes = binom.cdf(np.round(error * counts), counts, max_error) <= bound.RISK
        if error < max_error and passes.any():
            needs.append(math.ceil(counts[passes.argmax()] / share))
    return min(needs, default=None)


def _rungs(count: int) -> tuple[int, int]:
    """The round numbers at or below it, and above it."""
    rungs = [round(rung * 10 ** (len(str(count)) - 1)) for rung in _LADDER]
    return max(rung for rung in rungs if rung <= count), min(rung for rung in rungs if rung > count)
