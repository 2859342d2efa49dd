"""The scorer that says what labels vouch for in another's readings."""

from collections.abc import Sequence
from dataclasses import replace
from functools import partial

from fieldwise.learn.softmax import apply_platt
from fieldwise.schema.plan import Plan
from fieldwise.scoring.fitted import Fitted
from fieldwise.scoring.reading import Reading
from fieldwise.scoring.scorer import Readings, Request, Scorer


class CalibratedScorer:
    def __init__(self, plan: Plan, fitted: Fitted, inner: Scorer, *, stale: bool = False) -> None:
        """`stale`: `inner` reads with other arithmetic than `fitted` was made on."""
        self._fitted, self._inner, self._stale = fitted, inner, stale
        learnt = {*fitted.branches, *fitted.heads.by_question, *fitted.copied} - set(fitted.uncalibrated)
        unlearnt = {question.field for question in plan.questions if question.key not in learnt}
        self._fields = set(plan.fields) - unlearnt if fitted.calibrated and not stale else set()

    def score(self, requests: Sequence[Request]) -> Readings:
        for reading in self._inner.score(requests):
            if isinstance(reading, Reading):
                reading.stale = self._stale
                if not reading.unfamiliar:
                    self._calibrate(reading)
            yield reading

    def _calibrate(self, reading: Reading) -> None:
        values, record = self._fitted.values, self._fitted.record
        for field, written in reading.written.items():
            if field.key in values:
                reading.written[field] = replace(
                    written, probability=apply_platt(values[field.key], written.probability)
                )
        reading.calibrated = self._fields - reading.unfitted - {f for f in reading.written if f.key not in values}
        reading.record_calibration = partial(apply_platt, record) if record else None
