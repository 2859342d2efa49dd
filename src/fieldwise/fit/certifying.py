"""Tests thresholds on the held-out rows, and says in words what was proved or why nothing was."""

import math
from collections.abc import Sequence
from typing import Any, NamedTuple

import numpy as np

from fieldwise.core.errors import RowError
from fieldwise.core.results import Result
from fieldwise.fit.fitting import Learnt
from fieldwise.labels.splitting import MOST_HELD_OUT, Split
from fieldwise.learn import bound
from fieldwise.learn.softmax import Floats
from fieldwise.predict.pipeline import Pipeline
from fieldwise.reports.evaluation import Judged, judge_outcome, predict_all
from fieldwise.schema.fields import Field

FLAG_EVERYTHING = math.nextafter(1.0, 2.0)  # a threshold that no confidence reaches
BLANKS = "If a blank means none, pass blank_is_null=True (--blank-is-null)"


class Certificate(NamedTuple):
    threshold: float
    summary: dict[str, Any]  # the report's `bound`
    note: str
    failures: dict[int, RowError]


def certify(pipeline: Pipeline, split: Split, learnt: Learnt, limit: float, tries: int) -> Certificate:
    """The cross-validated rows plan the thresholds. The held-out ones test them, read just as users' texts will be.

    A row that was skipped counts as wrong wherever it is accepted, since people skip the hard ones. `tries` counts
    the different fits that have been tested on any of these rows, with this one.
    """
    rows, gated, seen, weights = split.rows, pipeline.task.gate, learnt.rows, learnt.weights
    # With no threshold at all, doubtful rows would be flagged here, and accepted later.
    answer = pipeline.with_settings(certified_threshold=0.0, evidence=False).predict_many
    read = predict_all(answer, [rows.texts[row] for row in split.calibration], "Testing the threshold")
    outcomes = dict(zip(split.calibration, read, strict=True))
    failures = {row: error for row, error in outcomes.items() if not isinstance(error, Result)}
    tested = [judge_outcome(rows.truths[row], outcome, gated) for row, outcome in outcomes.items()]
    confidences = np.array([row.confidence for row in seen], np.float64)
    wrong = np.array([not row.right for row in seen], np.bool_)
    thresholds = bound.plan_thresholds(confidences, wrong, weights, len(tested), limit)
    # A row that is flagged for another reason is accepted at no threshold.
    scores = np.array([row.confidence if row.accepted else -1.0 for row in tested], np.float64)
    found = bound.certify(thresholds, scores, np.array([not row.right for row in tested], np.bool_), limit)
    summary = {
        "max_error": limit,
        "confidence_level": 1 - bound.RISK,
        "threshold": found.threshold,
        "rows": len(tested),
        "accepted": found.accepted,
        "wrong": found.wrong,
        "skipped": split.skipped,
        "tries": tries,
    }
    if found.threshold is None:
        cause = _cause(split, gated, tested, scores, limit)
        note = f"No threshold could be certified, so every record is flagged. {cause}"
        return Certificate(FLAG_EVERYTHING, summary, note, failures)
    note = (
        f"With {1 - bound.RISK:.0%} confidence, at most {limit * 100:g}% of the records accepted at threshold "
        f"{found.threshold:.3f} have a gated field wrong ({found.accepted:,} of {len(tested):,} held-out rows were "
        f"accepted and {found.wrong:,} of those wrong)."
    )
    if tries > 1:
        note += (
            f" This is try {tries} on these held-out rows, and each try runs the {bound.RISK:.0%} risk anew: if you "
            f"fitted until one passed, the confidence may be as low as {max(1 - tries * bound.RISK, 0):.0%}. "
            "A warm start on a new random sample is a first try."
        )
    return Certificate(found.threshold, summary, note, failures)


def _cause(split: Split, gated: frozenset[Field], tested: Sequence[Judged], scores: Floats, limit: float) -> str:
    if censored := sorted(field.pointer for field in split.rows.censored & gated):
        return f"Only rows with a value have a label for {', '.join(censored)}, which is no fair sample. {BLANKS}."
    if not tested and split.unasked and not split.sample_size:
        names = ", ".join(sorted(field.pointer for field in split.unasked))
        return f"No file of sampled rows has labels for {names}. Label it, or gate (--gate) the other fields. {BLANKS}."
    if not tested:
        needed = math.ceil(bound.fewest_rows(limit) / MOST_HELD_OUT)
        return (
            f"More labels could help: it takes at least {needed:,} fairly sampled, new and distinct rows, "
            f"and there are {split.sample_size:,}."
        )
    if (flagged := int((scores < 0).sum())) > len(tested) / 2:
        return (
            f"More labels would not help: {flagged:,} of {len(tested):,} held-out rows failed or were flagged "
            "whatever their confidence; see the review_reasons of a few."
        )
    surest = np.argsort(-scores, kind="stable")[: max(len(tested) // 5, bound.fewest_rows(limit) // 2)]
    wrong = sum(tested[row].right is False for row in surest)
    evidence = f"of the {len(surest):,} most confident held-out rows, {wrong:,} were wrong"
    if wrong > limit * len(surest):
        return (
            f"More labels are unlikely to help unless they raise accuracy: {evidence}. "
            "Raise max_error, or gate fewer fields."
        )
    if split.skipped:
        return f"Labelling the skipped rows could help: {evidence}."
    return f"More labels could help: {evidence}, which is too few rows to prove the bound."


def sample_notes(split: Split, *, is_certified: bool) -> list[str]:
    """What is amiss with the sample."""
    notes = []
    if censored := sorted(field.pointer for field in split.rows.censored):
        notes.append(f"No label says none for {', '.join(censored)}, and blanks are read as unknown. {BLANKS}.")
    elif split.skipped and is_certified:
        notes.append(
            f"{split.skipped:,} of the {split.sample_size:,} sampled rows were skipped or lack a gated label, and the "
            f"bound counts those as wrong. Label them, or gate fewer fields. {BLANKS}."
        )
    if split.unasked and split.sample_size and is_certified:
        names = ", ".join(sorted(field.pointer for field in split.unasked))
        notes.append(f"The rows of a file with no labels for {names} train the other fields, and certify nothing.")
    return notes
