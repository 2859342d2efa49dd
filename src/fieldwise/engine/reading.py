"""What is known about one text, and the `Result` that it comes to."""

import math
from collections.abc import Callable, Collection
from dataclasses import dataclass, field, replace
from typing import Any

import numpy as np
from numpy.typing import NDArray

from fieldwise.core.results import FieldResult, Option, Result, ReviewReason, Usage
from fieldwise.decode.lean import normalised
from fieldwise.decode.trie import Scores
from fieldwise.engine.open_fields import Written
from fieldwise.schema.fields import (
    ABSENT,
    STATED,
    ChoiceField,
    Coupling,
    Field,
    ObjectField,
    OpenField,
    SetField,
    build_value,
)
from fieldwise.schema.plan import Plan

LOW_MASS = 0.05  # with less than this on the allowed answers, the model meant to write something else


@dataclass(slots=True)
class Reading:
    plan: Plan
    scores: dict[str, Scores] = field(default_factory=dict)  # by question key
    picks: dict[Field, int] = field(default_factory=dict)  # an index into each decided field's options
    written: dict[Field, Written] = field(default_factory=dict)
    truncated: bool = False
    unfamiliar: bool = False  # unlike the labelled texts, so they vouch for nothing in it

    def decide(self, fields: Collection[Field]) -> None:
        """Picks each field's likeliest option; coupled fields get their likeliest valid combination."""
        for coupling in self.plan.couplings:
            if any(member in fields for member in coupling.fields):
                rows, logprobs = self._combinations(coupling)
                earlier = [c for c, member in enumerate(coupling.fields) if member in self.picks]
                kept = (rows[:, earlier] == [self.picks[coupling.fields[c]] for c in earlier]).all(axis=1)
                best = rows[kept][logprobs[kept].argmax()]
                self.picks |= {m: int(pick) for m, pick in zip(coupling.fields, best, strict=True) if m in fields}
        for target in fields:
            if target not in self.picks:
                scores = self.scores.get(target.key) if len(target.options) > 1 else None
                self.picks[target] = int(np.where(scores.exact, scores.logprobs, -np.inf).argmax()) if scores else 0

    def is_stated(self, target: Field) -> bool:
        return target.options[self.picks.get(target, 0)] is STATED and target.applies(self.picks)

    def value_of(self, target: Field) -> Any:
        found: dict[Field, Any] = {inner: written.value for inner, written in self.written.items()}
        for inner in target.walk():
            if isinstance(inner, SetField) and self.is_stated(inner):
                found[inner] = [inner.members[index] for index in np.flatnonzero(self._membership(inner)[1])]
        return build_value(target, self.picks, found)

    def field_results(self, *, with_spans: bool) -> dict[Field, FieldResult]:
        """For each field that applies. An object has an entry only where it could have been null or left out."""
        marginals: dict[Field, NDArray[Any]] = {}
        for coupling in self.plan.couplings:
            rows, logprobs = self._combinations(coupling)
            for column, member in enumerate(coupling.fields):
                marginals[member] = np.bincount(rows[:, column], np.exp(logprobs), len(member.options))
        results = {}
        for target in self.plan.fields:
            if target.applies(self.picks) and not (isinstance(target, ObjectField) and len(target.options) == 1):
                results[target] = self._field_result(target, marginals.get(target), with_spans)
        return results

    def confidence(self, results: dict[Field, FieldResult], gated: Collection[Field]) -> float:
        """The product of the gated fields' probabilities, with coupled choices counted jointly."""
        confidence = math.prod(result.probability for target, result in results.items() if target in gated)
        for coupling in self.plan.couplings:
            rows, logprobs = self._combinations(coupling)
            columns = [c for c, member in enumerate(coupling.fields) if member in gated and member in results]
            agrees = rows[:, columns] == [self.picks[coupling.fields[column]] for column in columns]
            apart = math.prod(np.exp(logprobs) @ agrees)
            confidence *= np.exp(logprobs[agrees.all(axis=1)]).sum() / apart if apart > 0 else 0.0
        return min(float(confidence), 1.0)

    def warnings(self, results: Collection[Field]) -> list[ReviewReason]:
        reasons = [ReviewReason("text_truncated")] if self.truncated else []
        reasons += [ReviewReason("cut_short", f.pointer) for f, written in self.written.items() if written.cut_short]
        masses = [(q.field, self.scores[q.key].allowed_mass) for q in self.plan.questions if q.key in self.scores]
        lost = dict.fromkeys(target for target, mass in masses if mass < LOW_MASS and target in results)
        return reasons + [ReviewReason("low_allowed_mass", target.pointer) for target in lost]

    def _combinations(self, coupling: Coupling) -> tuple[NDArray[np.int64], NDArray[np.float64]]:
        """The valid rows and their log-probabilities. A field that is not scored yet counts for nothing."""
        rows = np.array(coupling.allowed)
        total = np.zeros(len(rows))
        for column, member in enumerate(coupling.fields):
            if member.key in self.scores:
                total += np.maximum(self.scores[member.key].logprobs[rows[:, column]], -1e6)
        return rows, normalised(total)

    def _membership(self, target: SetField) -> tuple[NDArray[np.float64], NDArray[np.bool_]]:
        """Each member's probability, and the likeliest set of an allowed size."""
        asked = [q for q in self.plan.questions if q.field is target and q.member is not None]
        probabilities = np.exp([self.scores[question.key].logprobs[0] for question in asked])
        size = int(np.clip((probabilities > 0.5).sum(), target.fewest, target.most))
        held = np.zeros(len(probabilities), np.bool_)
        held[np.argsort(-probabilities, kind="stable")[:size]] = True
        return probabilities, held

    def _field_result(self, target: Field, marginal: NDArray[np.float64] | None, with_spans: bool) -> FieldResult:
        scores = self.scores[target.key] if len(target.options) > 1 else Scores(np.zeros(1), np.ones(1, np.bool_))
        shares = np.minimum(np.exp(scores.logprobs) if marginal is None else marginal, 1.0)
        probability, value = float(shares[self.picks[target]]), self.value_of(target)
        extras: dict[str, Any] = {}
        if isinstance(target, ChoiceField):
            listed = scores.exact.copy()
            listed[self.picks[target]] = True
            extras["options"] = _ranked([target.options[i] for i in np.flatnonzero(listed)], shares[listed])
            extras["other_probability"] = None if listed.all() else float(shares[~listed].sum())
        elif isinstance(target, SetField) and self.is_stated(target):
            members, held = self._membership(target)
            probability *= float(np.prod(np.where(held, members, 1 - members)))
            extras["options"] = _ranked(list(target.members), members)
        elif target in self.written:
            probability *= self.written[target].probability
            extras["span"] = self.written[target].span if with_spans else None
        return FieldResult(
            value=None if value is ABSENT else value,
            probability=probability,
            present=value is not ABSENT,
            **extras,
        )


def _ranked(values: list[Any], probabilities: NDArray[np.float64]) -> tuple[Option, ...]:
    order = np.argsort(-probabilities, kind="stable")
    return tuple(
        Option(None if values[i] is ABSENT else values[i], float(probabilities[i]), values[i] is not ABSENT)
        for i in order
    )


def default_gate(plan: Plan) -> frozenset[Field]:
    """Every field but free prose."""
    return frozenset(f for f in plan.fields if not (isinstance(f, OpenField) and f.is_prose))


@dataclass(frozen=True, slots=True)
class Calibration:
    """What labels vouch for."""

    fields: Collection[Field] = ()
    unchecked_values: Collection[Field] = ()  # open fields, of which they vouch at most for being null
    confidence: Callable[[float], float] | None = None
    stale: bool = False

    def covers(self, target: Field, reading: Reading) -> bool:
        return target in self.fields and not (target in self.unchecked_values and target in reading.written)


UNFITTED = Calibration()


def to_result(
    reading: Reading,
    usage: Usage,
    *,
    gated: Collection[Field],
    threshold: float | None,
    with_spans: bool,
    calibration: Calibration = UNFITTED,
) -> Result[Any]:
    if reading.unfamiliar:
        calibration = Calibration(stale=calibration.stale)
    value = reading.value_of(reading.plan.root)
    typed = reading.plan.schema.typed(value)
    results = reading.field_results(with_spans=with_spans)
    confidence = reading.confidence(results, gated)
    if calibration.confidence:
        confidence = calibration.confidence(confidence)
    results |= {f: replace(own, calibrated=True) for f, own in results.items() if calibration.covers(f, reading)}
    reasons = [ReviewReason("below_threshold")] if threshold is not None and confidence < threshold else []
    reasons += [ReviewReason("stale_calibration")] * calibration.stale
    return Result(
        value=typed,
        fields={target.pointer: result for target, result in results.items()},
        confidence=confidence,
        review_reasons=(*reasons, *reading.warnings(results)),
        usage=usage,
        _json_value=value,
    )
