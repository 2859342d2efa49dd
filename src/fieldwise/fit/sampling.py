"""Reads the model's branches for a few labelled rows, chosen to say the most."""

from collections.abc import Callable, Mapping
from dataclasses import replace

import numpy as np
from numpy.typing import NDArray

from fieldwise.core.errors import RowError
from fieldwise.core.progress import progress
from fieldwise.engine.trie import Scores
from fieldwise.fit.head_fitting import Examples
from fieldwise.learn.softmax import FLOOR, Floats, Indexes
from fieldwise.predict.pipeline import Pipeline
from fieldwise.read.fitted import as_scores
from fieldwise.read.reader import Request
from fieldwise.read.reading import Reading
from fieldwise.schema.fields import STATED, ChoiceField, Field, Question
from fieldwise.values.written import Written

Flags = NDArray[np.bool_]


class BranchSample:
    """Priority sampling: a row's chance grows with its `importance`, and its weight undoes that.

    A larger sample holds every smaller one, so no branch is read twice. A row's draw comes from its digest, so the
    next fit wants mostly the same rows. Of those with no text, only the ones that were read before can be taken.
    """

    def __init__(
        self,
        pipeline: Pipeline,
        examples: Examples,
        importance: Floats,
        guess: Callable[[Question, int], Scores | None],
    ) -> None:
        """`guess` stands in, where it can, for a question that the wanted ones depend on."""
        self._plan = plan = pipeline.task.plan
        self._pipeline, self._texts, self._truths, self._guess = pipeline, examples.texts, examples.truths, guess
        self._importance = importance
        low_bits = np.array(examples.digests[: len(importance)]) % 2**24  # the high ones order the rows
        self._draws = (low_bits + 1) / 2**24
        self._is_textless = np.isin(np.arange(len(importance)), list(examples.textless))
        self._tags = {field.variant[0] for field in plan.fields if field.variant}
        self.scores: dict[Question, dict[int, Scores]] = {question: {} for question in plan.questions}
        self.written: dict[Field, dict[int, Written]] = {}
        self.failures: dict[int, RowError] = {}
        self._was_read = np.zeros(len(importance), np.bool_)
        for row in np.flatnonzero(self._is_textless).tolist():
            old = examples.textless[row]
            self._was_read[row] = bool(old.scores or old.written)
            for question in (question for question in plan.questions if question.key in old.scores):
                self.scores[question][row] = as_scores(old.scores[question.key])
            for field, written in old.written.items():
                self.written.setdefault(field, {})[row] = written

    def take(self, known: Flags, count: int, question: Question | None = None) -> tuple[Indexes, Floats]:
        """At most `count` of the known rows, and their weights, whose mean is one."""
        was_read = self._was_read if question is None else np.isin(np.arange(len(known)), list(self.scores[question]))
        textless, stands_for = known & self._is_textless, np.ones(len(known))
        if (stand_ins := textless & was_read).any():  # an earlier sample, which stands for all the rows of its fit
            stands_for[stand_ins] = 1 / self._importance[stand_ins]
            stands_for[stand_ins] *= textless.sum() / stands_for[stand_ins].sum()
        if (stand_ins == textless).all():
            stands_for[:] = 1
        priority, is_readable = stands_for * self._importance / self._draws, (known & ~textless) | stand_ins
        ranked = np.array([row for row in np.argsort(-priority) if is_readable[row]], np.int64)
        cut = priority[ranked[count]] if len(ranked) > count else 0.0
        rows = np.array([row for row in ranked[:count] if row not in self.failures], np.int64)
        weights = np.maximum(stands_for[rows], cut / self._importance[rows])
        return rows, weights / weights.mean() if len(rows) else weights

    def read(self, description: str, questions: Mapping[Question, Indexes], values: Mapping[Field, Indexes]) -> None:
        """Scores each question, and writes each open field whose label is not null, on the rows given for it."""
        asked: dict[int, tuple[list[Question], list[Field]]] = {}
        for question, rows in questions.items():
            for row in set(rows.tolist()) - self.scores[question].keys():
                asked.setdefault(row, ([], []))[0].append(question)
        for field, rows in values.items():
            for row in set(rows.tolist()) - self.written.setdefault(field, {}).keys():
                if field.options[self._truths[row].picks[field]] is STATED:
                    asked.setdefault(row, ([], []))[1].append(field)
        order = [row for row in sorted(asked) if not self._is_textless[row]]
        with progress(description, len(order)) as advance:
            outcomes = self._pipeline.read([self._request(row, *asked[row]) for row in order])
            for row, outcome in zip(order, outcomes, strict=True):
                if isinstance(outcome, Reading):
                    for question in (q for q in self._plan.questions if q.key in outcome.uncorrected):
                        self.scores[question].setdefault(row, outcome.uncorrected[question.key])
                    for field, written in outcome.written.items():
                        self.written.setdefault(field, {})[row] = written
                else:
                    self.failures[row] = outcome
                advance(1)

    def _request(self, row: int, questions: list[Question], values: list[Field]) -> Request:
        picks = self._truths[row].picks

        def as_labelled(question: Question) -> Scores | None:
            """Whether a field is there follows the label: a value is calibrated on the rows that have one."""
            field = question.field
            if question.member is None and field in picks and (field.options[0] is STATED or field in self._tags):
                is_label = np.arange(len(field.options)) == picks[field]
                return Scores(np.where(is_label, 0.0, FLOOR), np.ones(len(is_label), np.bool_))
            return None

        def instead(label: Scores) -> Callable[[Scores], Scores]:
            return lambda scores: label

        corrections = {q.key: instead(label) for q in self._plan.questions if (label := as_labelled(q))}
        others = (question for question in self._plan.questions if question not in questions)
        given = {q.key: scores for q in others if (scores := as_labelled(q) or self._guess(q, row))}
        only = {*values, *(question.field for question in questions)}
        only |= {outer.variant[0] for field in only for outer in field.line() if outer.variant}
        if values:  # a written value may be contested by any answer that is known already
            only |= {field for field in self._plan.fields if isinstance(field, ChoiceField) and field.key in given}
        readout = replace(self._pipeline.readout, known=given, corrections=corrections, settled=self._plan.fields)
        return Request(self._texts[row], readout, fields=only)
