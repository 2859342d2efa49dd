"""Compares answers with labels, and sums the comparison up."""

from collections import Counter
from collections.abc import Callable, Iterator, Mapping, Sequence
from dataclasses import dataclass
from typing import Any

import numpy as np

from fieldwise.core.errors import RowError
from fieldwise.core.progress import progress
from fieldwise.core.results import FieldResult, Result
from fieldwise.core.values import identity
from fieldwise.labels.truth import Truth, is_answer
from fieldwise.learn import metrics
from fieldwise.learn.softmax import Floats
from fieldwise.schema.fields import ChoiceField, Field, ObjectField, SetField, empty_option

Answer = Callable[[Sequence[str]], Iterator[Result[Any] | RowError]]

_CONFUSIONS = 5


@dataclass(frozen=True, slots=True)
class Verdict:
    """`probability` is None where the field got no answer: its row failed, or an object around it was null."""

    expected: Any
    found: Any
    probability: float | None
    right: bool


@dataclass(frozen=True, slots=True)
class Judged:
    verdicts: Mapping[Field, Verdict]  # for the labelled fields
    right: bool | None  # whether every gated field is; None where one of them has no label
    confidence: float | None  # None where the row failed
    accepted: bool


def comparable(target: Field, value: Any) -> Any:
    """An object counts only for being there, since its fields count for themselves. A set has no order."""
    if isinstance(target, ObjectField) and value is not None:
        return {}
    if isinstance(target, SetField) and len(target.options) == 1 and value is None:
        return []
    if isinstance(target, SetField) and value is not None:
        return [member for _, member in sorted({identity(member): member for member in value}.items())]
    return value


def judge(
    truth: Truth, answers: Mapping[str, FieldResult], gated: frozenset[Field], confidence: float | None, accepted: bool
) -> Judged:
    verdicts = {}
    for target in filter(is_answer, truth.values):
        expected, answer = comparable(target, truth.values[target]), answers.get(target.pointer)
        defaulted = (answers.get(outer.pointer) for outer in target.line() if outer in truth.defaults)
        if truth.defaults and (left_out := [own for own in defaulted if own and not own.present]):
            verdicts[target] = Verdict(expected, expected, left_out[0].probability, True)
        elif answer is None or (isinstance(target, SetField) and not isinstance(answer.value, list | None)):
            verdicts[target] = Verdict(expected, None, None, False)
        else:
            found = comparable(target, answer.value)
            verdicts[target] = Verdict(expected, found, answer.probability, identity(found) == identity(expected))
    right = all(verdict.right for target, verdict in verdicts.items() if target in gated)
    is_known = truth.covers(gated) and not gated.isdisjoint(verdicts)
    return Judged(verdicts, right if is_known else None, confidence, accepted)


def judge_outcome(truth: Truth, outcome: Result[Any] | RowError, gated: frozenset[Field]) -> Judged:
    if isinstance(outcome, Result):
        return judge(truth, outcome.fields, gated, outcome.confidence, not outcome.needs_review)
    return judge(truth, {}, gated, None, False)


def predict_all(answer: Answer, texts: Sequence[str], description: str) -> list[Result[Any] | RowError]:
    outcomes = []
    with progress(description, len(texts)) as advance:
        for outcome in answer(texts):
            outcomes.append(outcome)
            advance(1)
    return outcomes


def _claims(target: Field, value: Any) -> set[str]:
    """What F1 counts: a set's members, true, or a stated value."""
    if isinstance(target, SetField):
        return set(map(identity, value or ()))
    is_no = value is False and target.options[-1] is False and empty_option(target.options) is not None
    return set() if is_no or value is None else {identity(value)}


def field_summary(verdicts: Sequence[tuple[Field, Verdict]], weights: Floats) -> dict[str, Any]:
    """The verdicts are those of one pointer, which the variants of a union may share."""
    right = np.array([verdict.right for _, verdict in verdicts])
    accuracy, interval = metrics.share(right, weights)
    first = verdicts[0][0]
    macro = isinstance(first, ChoiceField) and empty_option(first.options) is None
    expected = [_claims(target, verdict.expected) for target, verdict in verdicts]
    found = [_claims(target, verdict.found) for target, verdict in verdicts]
    stated = np.array([verdict.probability for _, verdict in verdicts], np.float64)
    given = ~np.isnan(stated)
    mistakes = [verdict for _, verdict in verdicts if not verdict.right and verdict.probability is not None]
    examples = {identity([verdict.expected, verdict.found]): verdict for verdict in mistakes}
    counts = Counter(identity([verdict.expected, verdict.found]) for verdict in mistakes)
    error = metrics.calibration(stated[given], right[given], weights[given])[0] if given.any() else None
    return {
        "rows": len(verdicts),
        "accuracy": accuracy,
        "interval": interval,
        "f1": metrics.f1(expected, found, weights, macro=macro),
        "calibration_error": error,
        "confusions": [
            {"expected": examples[pair].expected, "found": examples[pair].found, "rows": count}
            for pair, count in counts.most_common(_CONFUSIONS)
        ],
    }


def field_summaries(fields: Sequence[Field], rows: Sequence[Judged]) -> dict[str, dict[str, Any]]:
    by_pointer: dict[str, list[tuple[Field, Verdict]]] = {}
    for target in fields:
        by_pointer.setdefault(target.pointer, []).extend(
            (target, row.verdicts[target]) for row in rows if target in row.verdicts
        )
    return {pointer: field_summary(own, np.ones(len(own))) for pointer, own in by_pointer.items() if own}


def record_summary(rows: Sequence[Judged], weights: Floats | None = None) -> dict[str, Any] | None:
    """Over the rows that have every gated label. A failed row is wrong, with no confidence."""
    known = np.array([row.right is not None for row in rows], np.bool_)
    if not known.any():
        return None
    weights = (np.ones(len(rows)) if weights is None else weights)[known]
    rows = [row for row in rows if row.right is not None]
    right, confidences = np.array([row.right for row in rows]), np.array([row.confidence or 0.0 for row in rows])
    accuracy, interval = metrics.share(right, weights)
    error, bins = metrics.calibration(confidences, right, weights)
    return {
        "rows": len(rows),
        "accuracy": accuracy,
        "interval": interval,
        "calibration_error": error,
        "reliability": bins,
        "coverage": metrics.coverage(confidences, right, weights),
        "review": metrics.acceptance(np.array([row.accepted for row in rows]), right, weights),
    }


def gate_pointers(fields: Sequence[Field], gated: frozenset[Field]) -> list[str]:
    return list(dict.fromkeys(target.pointer for target in fields if target in gated and is_answer(target)))
