"""Trains heads on the model's own answers, for texts that have no labels."""

from collections.abc import Sequence
from typing import Any

import numpy as np

from fieldwise.core.errors import RowError
from fieldwise.core.progress import progress
from fieldwise.core.runtime import Embedder
from fieldwise.fit.head_fitting import fit_heads, validation_rows
from fieldwise.learn import metrics
from fieldwise.learn.branch import is_overruled, unseen_margins
from fieldwise.schema.fields import OpenField, Question
from fieldwise.scoring.fitted import Fitted
from fieldwise.scoring.reading import Reading
from fieldwise.scoring.scorer import Request
from fieldwise.scoring.tree import TreeScorer

TEACHER_ROWS = 500


def distil(
    tree: TreeScorer, embedder: Embedder | None, texts: Sequence[str]
) -> tuple[Fitted, dict[str, dict[str, Any]], dict[str, Any] | None, dict[int, RowError]]:
    """The heads, their cross-validated agreement with the model by field and by record, and the failed rows."""
    plan, readings, failures = tree.spec.plan, {}, {}
    closed = [field for field in plan.fields if not isinstance(field, OpenField)]
    with progress("Labelling with the model", len(texts)) as advance:
        for row, outcome in enumerate(tree.score([Request(text, only=closed) for text in texts])):
            if isinstance(outcome, Reading):
                readings[row] = outcome
            else:
                failures[row] = outcome
            advance(1)
    if not readings:
        raise failures[0]
    questions = [question for question in plan.questions if question.field in closed]
    labels = {q: np.array([_pick(reading, q) for reading in readings.values()]) for q in questions}
    validation = validation_rows(plan, len(readings))
    found = fit_heads(tree, embedder, labels, [texts[row] for row in readings], validation)

    margins, agrees = {}, {}
    for question in (q for q in questions if q.key in found.trained):
        trained, retrieval = found.trained[question.key], found.targets[question.key].retrieval
        picks = trained.logprobs.argmax(axis=1)
        if len(trained.head.seen) < len(question.options):
            # A head cannot give an answer that it never saw. On a long list the retrieval score can.
            if retrieval is None or not tree.script.is_shortlisted(question.field):
                continue
            margins[question.key] = unseen_margins(retrieval, trained.head.seen)
            picks = np.where(
                [is_overruled(row, margins[question.key]) for row in retrieval], retrieval.argmax(1), picks
            )
        agrees[question] = picks == trained.labels
    heads = found.heads.only({question.key for question in agrees})
    kept_margins = {key: own for key, own in margins.items() if own is not None}
    fitted = Fitted(heads, found.layer, {}, kept_margins, {}, None, calibrated=False)

    def summary(own: list[Question]) -> dict[str, Any]:
        agreement, interval = metrics.share(np.logical_and.reduce([agrees[q] for q in own]), np.ones(validation))
        return {"rows": validation, "agreement": agreement, "interval": interval}

    fields = {
        pointer: {"method": fitted.method(plan, pointer), **summary([q for q in agrees if q.field.pointer == pointer])}
        for pointer in dict.fromkeys(question.field.pointer for question in agrees)
    }
    return fitted, fields, summary(list(agrees)) if agrees else None, failures


def _pick(reading: Reading, question: Question) -> int:
    if question.member is None:
        return reading.picks[question.field]
    return int(reading.scores[question.key].logprobs.argmax())
