"""Trains heads on the model's own answers, for texts that have no labels."""

from collections.abc import Sequence
from typing import Any

import numpy as np

from fieldwise.core.progress import progress
from fieldwise.core.results import Usage
from fieldwise.core.runtime import Embedder
from fieldwise.engine.fitted import Fitted
from fieldwise.engine.head_fitting import checked_rows, fit_heads
from fieldwise.engine.ordered import RowError, run_many
from fieldwise.engine.reader import Reader
from fieldwise.engine.reading import Reading
from fieldwise.engine.scheduler import Job
from fieldwise.learn import metrics
from fieldwise.learn.branch import is_overruled, unseen_margins
from fieldwise.schema.fields import OpenField, Question

TEACHER_ROWS = 500


def distil(
    reader: Reader, embedder: Embedder | None, texts: Sequence[str], *, truncate: bool
) -> tuple[Fitted, dict[str, dict[str, Any]], dict[str, Any] | None, dict[int, RowError]]:
    """The heads, their cross-validated agreement with the readout by field and by record, and the failed rows."""
    plan, readings, failures = reader.plan, {}, {}
    closed = [field for field in plan.fields if not isinstance(field, OpenField)]
    jobs = (Job(reader.read(text, Usage(), truncate=truncate, only=closed), Usage()) for text in texts)
    with progress("Labelling with the model", len(texts)) as advance:
        for row, outcome in enumerate(run_many(reader.engine.scheduler, jobs, return_errors=True)):
            if isinstance(outcome, Reading):
                readings[row] = outcome
            else:
                failures[row] = outcome
            advance(1)
    if not readings:
        raise failures[0]
    questions = [question for question in plan.questions if question.field in closed]
    labels = {q: np.array([_pick(reading, q) for reading in readings.values()]) for q in questions}
    checked = checked_rows(plan, len(readings))
    found = fit_heads(reader.engine, embedder, labels, [texts[row] for row in readings], checked)

    margins, agrees = {}, {}
    for question in (q for q in questions if q.key in found.trained):
        trained, nearness = found.trained[question.key], found.targets[question.key].nearness
        picks = trained.logprobs.argmax(axis=1)
        if len(trained.head.seen) < len(question.options):
            # A head cannot give an answer that it never saw. On a long list nearness can, as it does for the model.
            if nearness is None or not reader.script.is_shortlisted(question.field):
                continue
            margins[question.key] = unseen_margins(nearness, trained.head.seen)
            picks = np.where([is_overruled(row, margins[question.key]) for row in nearness], nearness.argmax(1), picks)
        agrees[question] = picks == trained.labels
    heads = found.heads.only({question.key for question in agrees})
    kept_margins = {key: own for key, own in margins.items() if own is not None}
    fitted = Fitted(heads, found.layer, {}, kept_margins, {}, None, calibrated=False)

    def summary(own: list[Question]) -> dict[str, Any]:
        agreement, interval = metrics.share(np.logical_and.reduce([agrees[q] for q in own]), np.ones(checked))
        return {"rows": checked, "agreement": agreement, "interval": interval}

    fields = {
        pointer: {"method": fitted.method(plan, pointer), **summary([q for q in agrees if q.field.pointer == pointer])}
        for pointer in dict.fromkeys(question.field.pointer for question in agrees)
    }
    return fitted, fields, summary(list(agrees)) if agrees else None, failures


def _pick(reading: Reading, question: Question) -> int:
    if question.member is None:
        return reading.picks[question.field]
    return int(reading.scores[question.key].logprobs.argmax())
