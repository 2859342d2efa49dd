"""From scores to a valid value, a confidence and the reasons for review. Nothing here touches a model."""

import math
from collections.abc import Collection, Iterator, Mapping
from dataclasses import replace
from typing import Any, NamedTuple

import numpy as np
from numpy.typing import NDArray

from fieldwise.core.document import Document
from fieldwise.core.results import FieldResult, Option, Result, ReviewReason
from fieldwise.core.values import to_pointer
from fieldwise.engine.trie import Scores
from fieldwise.learn.softmax import Stacking, apply_platt
from fieldwise.read import review
from fieldwise.read.computing import computed_results, failed_checks
from fieldwise.read.gate import is_prose
from fieldwise.read.reading import Reading
from fieldwise.read.readout import hedged
from fieldwise.read.task import Task
from fieldwise.schema.fields import ABSENT, ChoiceField, Field, ObjectField, OpenField, SetField
from fieldwise.schema.plan import Plan
from fieldwise.values.written import DOUBT, Written

Evidence = Mapping[Field, list[tuple[int, int]]]


class Calibration(NamedTuple):
    """What labels vouch for in one reading."""

    fields: Collection[Field] = ()
    record: Stacking | None = None  # from the gated fields' product to the confidence
    is_stale: bool = False  # it was fitted on other arithmetic, or on another reading


def decide(
    task: Task, reading: Reading, document: Document | None, calibration: Calibration, evidence: Evidence | None
) -> Result[Any]:
    """Runs the caller's validators, so it belongs on the caller's thread and never inside a job.

    With no `document`, the result has no offsets.
    """
    reading = _with_imposed_ends(reading, calibration) if task.uncertain_below else reading
    reading = _with_misreadings(reading, document).finished(task.plan.computed)
    value = reading.value_of(task.plan.root)
    typed = task.plan.schema.typed(value)
    results = field_results(reading, with_spans=document is not None)
    gate = task.gate if task.fitted else task.gate - _prose(reading)  # a fit has judged that by its labels
    confidence = gated_probability(reading, results, gate)
    if calibration.record:
        confidence = apply_platt(calibration.record, confidence)
    reasons = [*reading.reasons, *review.warnings(reading, results), *failed_checks(reading)]
    if task.uncertain_below:
        reasons += review.guessed_rules(reading, results)
    if calibration.is_stale:
        reasons.insert(0, ReviewReason("stale_calibration"))
    if document and document.left_out:
        reasons.insert(0, ReviewReason("partly_read"))
    results |= computed_results(reading)
    results = {field: results[field] for field in task.plan.all_fields if field in results}
    threshold = task.threshold if task.certified_threshold is None else task.certified_threshold
    if threshold is None:
        flagged = {reason.field for reason in reasons if reason.code in ("not_stated", "uncertain")}
        watched = {f: r for f, r in results.items() if f.pointer not in flagged and _rests_on(task.plan, f, gate)}
        reasons += review.doubts(reading, watched, task.uncertain_below)
    elif confidence < threshold:
        reasons.insert(0, ReviewReason("below_threshold"))
    return Result(
        value=typed,
        fields=dict(_entries(reading, results, document, calibration, evidence)),
        confidence=confidence,
        review_reasons=tuple(dict.fromkeys(reasons)),
        usage=reading.usage,
        _json_value=value,
    )


def _rests_on(plan: Plan, target: Field, fields: Collection[Field]) -> bool:
    """Whether it is among them, or is computed from nothing else."""
    premises = plan.with_needs([target]) if target.expression else [target]
    return all(premise in fields for premise in premises)


def _prose(reading: Reading) -> set[Field]:
    plain = (field for field in reading.written if isinstance(field, OpenField) and field.is_prose)
    return {field for field in plain if is_prose(reading.written[field].value, reading.facts.text)}


def _with_imposed_ends(reading: Reading, calibration: Calibration) -> Reading:
    """A token that a grammar forces is certain, whatever the model meant to write. Only labels can vouch for it."""

    def doubted(written: Written) -> Written:
        sureness = DOUBT ** sum(part.is_imposed for part in (written, *written.cells.values()))
        cells = {path: doubted(cell) for path, cell in written.cells.items()}
        return replace(written, probability=written.probability * sureness, cells=cells)

    unfitted = {
        field: doubted(written) for field, written in reading.written.items() if field not in calibration.fields
    }
    return replace(reading, written=reading.written | unfitted)


def _with_misreadings(reading: Reading, document: Document | None) -> Reading:
    """A value is right only if OCR read each of its places rightly. A decision may rest on any word."""
    if document is None or not document.doubts:
        return reading

    def doubted(written: Written) -> Written:
        sureness = math.prod(map(document.confidence_of, set(written.spans())))
        cells = {path: doubted(cell) for path, cell in written.cells.items()}
        return replace(written, probability=written.probability * sureness, cells=cells)

    placed, doubt = {field.key for field in reading.written}, 1 - document.mean_confidence
    scores = {key: each if key in placed else hedged(each, doubt) for key, each in reading.scores.items()}
    return replace(reading, scores=scores, written={field: doubted(each) for field, each in reading.written.items()})


def field_results(reading: Reading, *, with_spans: bool) -> dict[Field, FieldResult]:
    """For each field that applies. An object has an entry only where it could have been null or left out."""
    marginals: dict[Field, NDArray[Any]] = {}
    for coupling in reading.plan.couplings:
        rows, logprobs = reading.combinations(coupling)
        for column, member in enumerate(coupling.fields):
            marginals[member] = np.bincount(rows[:, column], np.exp(logprobs), len(member.options))
    results = {}
    for target in reading.plan.fields:
        if target.applies(reading.picks) and not (isinstance(target, ObjectField) and len(target.options) == 1):
            results[target] = _field_result(reading, target, marginals.get(target), with_spans)
    return results


def _entries(
    reading: Reading,
    results: dict[Field, FieldResult],
    document: Document | None,
    calibration: Calibration,
    evidence: Evidence | None,
) -> Iterator[tuple[str, FieldResult]]:
    """By pointer, each field and then the cells of its lists and objects."""

    def placed(result: FieldResult) -> FieldResult:
        place = result.span or (result.evidence[0] if result.evidence else None)
        return replace(result, page=document.page_of(place[0])) if document and place else result

    for target, result in results.items():
        passages = tuple(evidence.get(target, ())) if evidence is not None and document else None
        is_calibrated = bool(calibration.fields) and _rests_on(reading.plan, target, calibration.fields)
        yield target.pointer, placed(replace(result, calibrated=is_calibrated, evidence=passages))
        for path, cell in reading.written[target].cells.items() if target in reading.written else ():
            entry = FieldResult(value=cell.value, probability=cell.probability, span=cell.span if document else None)
            yield target.pointer + to_pointer(path), placed(entry)


def gated_probability(reading: Reading, results: dict[Field, FieldResult], gated: Collection[Field]) -> float:
    """The product of the gated fields' probabilities, with coupled choices counted jointly."""
    confidence = math.prod(result.probability for target, result in results.items() if target in gated)
    for coupling in reading.plan.couplings:
        rows, logprobs = reading.combinations(coupling)
        columns = [c for c, member in enumerate(coupling.fields) if member in gated and member in results]
        agrees = rows[:, columns] == [reading.picks[coupling.fields[column]] for column in columns]
        apart = math.prod(np.exp(logprobs) @ agrees)
        confidence *= np.exp(logprobs[agrees.all(axis=1)]).sum() / apart if apart > 0 else 0.0
    return min(float(confidence), 1.0)


def _field_result(
    reading: Reading, target: Field, marginal: NDArray[np.float64] | None, with_spans: bool
) -> FieldResult:
    scores = reading.scores[target.key] if len(target.options) > 1 else Scores(np.zeros(1), np.ones(1, np.bool_))
    shares = np.minimum(np.exp(scores.logprobs) if marginal is None else marginal, 1.0)
    probability, value = float(shares[reading.picks[target]]), reading.value_of(target)
    extras: dict[str, Any] = {}
    if isinstance(target, ChoiceField):
        listed = scores.exact.copy()
        listed[reading.picks[target]] = True
        extras["options"] = _ranked([target.options[i] for i in np.flatnonzero(listed)], shares[listed])
        extras["other_probability"] = None if listed.all() else float(shares[~listed].sum())
    elif isinstance(target, SetField) and reading.is_stated(target):
        members, held = reading.membership(target)
        probability *= float(np.prod(np.where(held, members, 1 - members)))
        extras["options"] = _ranked(list(target.members), members)
    elif target in reading.written:
        written = reading.written[target]
        probability *= written.probability * (1 - written.unstated)
        extras["span"] = written.span if with_spans and written.shows_span else None
    return FieldResult(
        value=None if value is ABSENT else value, probability=probability, present=value is not ABSENT, **extras
    )


def _ranked(values: list[Any], probabilities: NDArray[np.float64]) -> tuple[Option, ...]:
    order = np.argsort(-probabilities, kind="stable")
    return tuple(
        Option(None if values[i] is ABSENT else values[i], float(probabilities[i]), values[i] is not ABSENT)
        for i in order
    )
