"""Reads the model's branches for a few labelled rows, chosen to say the most."""

from collections.abc import Callable, Mapping, Sequence
from dataclasses import replace

import numpy as np
from numpy.typing import NDArray

from fieldwise.core.errors import RowError
from fieldwise.core.progress import progress
from fieldwise.engine.trie import Scores
from fieldwise.labels.truth import Truth
from fieldwise.learn.softmax import FLOOR, Floats, Indexes
from fieldwise.predict.pipeline import Pipeline
from fieldwise.read.reader import Request
from fieldwise.read.reading import Reading
from fieldwise.schema.fields import STATED, ChoiceField, Field, Question
from fieldwise.values.written import Written

Flags = NDArray[np.bool_]


class BranchSample:
    """Priority sampling: a row's chance grows with its `importance`, and its weight undoes that.

    A larger sample holds every smaller one, so no branch is read twice.
    """

    def __init__(
        self,
        pipeline: Pipeline,
        texts: Sequence[str],
        truths: Sequence[Truth],
        importance: Floats,
        guess: Callable[[Question, int], Scores | None],
    ) -> None:
        """`guess` stands in, where it can, for a question that the wanted ones depend on."""
        self._plan = plan = pipeline.task.plan
        self._pipeline, self._texts, self._truths, self._guess = pipeline, texts, truths, guess
        self._importance = importance
        self._priority = importance / (1 - np.random.default_rng(0).random(len(texts)))
        self._tags = {field.variant[0] for field in plan.fields if field.variant}
        self.scores: dict[Question, dict[int, Scores]] = {question: {} for question in plan.questions}
        self.written: dict[Field, dict[int, Written]] = {}
        self.failures: dict[int, RowError] = {}

    def take(self, known: Flags, count: int) -> tuple[Indexes, Floats]:
        """At most `count` of the known rows, and their weights, whose mean is one."""
        ranked = np.array([row for row in np.argsort(-self._priority) if known[row]], np.int64)
        cut = self._priority[ranked[count]] if len(ranked) > count else 0.0
        rows = np.array([row for row in ranked[:count] if row not in self.failures], np.int64)
        weights = np.maximum(1.0, cut / self._importance[rows])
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
        order = sorted(asked)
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
