"""The questions that only a teacher has answered: which of their heads can stand alone, and how they agree with it."""

from collections.abc import Collection, Sequence
from typing import Any, NamedTuple

import numpy as np

from fieldwise.fit.head_fitting import WELL_TAUGHT, TrainedHeads
from fieldwise.learn import metrics
from fieldwise.learn.branch import is_overruled, unseen_margins
from fieldwise.learn.softmax import Floats
from fieldwise.learn.training import UNKNOWN
from fieldwise.schema.fields import Question

_FAIR_AGREEMENT, _FAIR_SKILL = 0.85, 0.4  # a head that falls short of both would be far worse than its teacher


class Distilled(NamedTuple):
    agrees: dict[Question, Floats]  # [validation], cross-validated: 1 or 0, and NaN where the teacher did not answer
    margins: dict[str, Floats]

    def summary(self, pointer: str | None = None) -> dict[str, Any]:
        """For one field, or for the whole record."""
        agrees = np.min([own for q, own in self.agrees.items() if pointer in (None, q.field.pointer)], axis=0)
        agrees = agrees[~np.isnan(agrees)]
        agreement, interval = metrics.share(agrees == 1, np.ones(len(agrees)))
        return {"rows": len(agrees), "agreement": agreement, "interval": interval}


def distil(questions: Sequence[Question], found: TrainedHeads, shortlisted: Collection[str]) -> Distilled:
    distilled = Distilled({}, {})
    for question in questions:
        target, trained = found.targets.get(question.key), found.trained.get(question.key)
        if target is None or trained is None or target.judged_by is None:
            continue
        known, picks = trained.labels != UNKNOWN, trained.logprobs.argmax(axis=1)
        if len(given := np.unique(trained.labels[known])) < len(question.options):
            # A head hardly gives an answer that it never saw. On a long list the retrieval score can.
            if target.retrieval is not None and question.field.key in shortlisted:
                margins = unseen_margins(target.retrieval[known], given)
                assert margins is not None
                distilled.margins[question.key] = margins
                overruled = [is_overruled(row, margins) for row in target.retrieval]
                picks = np.where(overruled, target.retrieval.argmax(axis=1), picks)
            elif len(target.taught) < WELL_TAUGHT:
                continue
        if (picks == trained.labels)[known].mean() < _FAIR_AGREEMENT and trained.skill < _FAIR_SKILL:
            distilled.margins.pop(question.key, None)
            continue
        distilled.agrees[question] = np.where(known, picks == trained.labels, np.nan)
    return distilled
