"""Learns from labelled rows how to answer each question, paying for the model's branches only where they help."""

import math
from dataclasses import dataclass, replace
from typing import Any

import numpy as np

from fieldwise.core.values import identity
from fieldwise.engine.trie import Scores
from fieldwise.fit.distilling import Distilled, distil
from fieldwise.fit.head_fitting import (
    FEWEST_LABELS,
    WELL_TAUGHT,
    Examples,
    TrainedHeads,
    question_labels,
    shown_options,
)
from fieldwise.fit.sampling import BranchSample, Flags
from fieldwise.fit.tagger_fitting import Tagged, fit_tagger
from fieldwise.labels.truth import is_answer
from fieldwise.learn.branch import Corrected, correct, correct_locally, is_overruled, unseen_margins
from fieldwise.learn.heads import EMBEDDING, Head, gaussian
from fieldwise.learn.softmax import Floats, Indexes, Stacking, apply_platt, fit_platt, losses
from fieldwise.learn.training import UNKNOWN, mean_and_error
from fieldwise.predict.pipeline import Pipeline
from fieldwise.read.decide import field_results, gated_probability
from fieldwise.read.fitted import Fitted, as_scores, corrected_scores
from fieldwise.read.reading import Reading
from fieldwise.read.tagging import Copy, FieldTagger
from fieldwise.reports.evaluation import Judged, field_summary, judge
from fieldwise.schema.fields import STATED, Field, OpenField, Question, stated_count
from fieldwise.values.written import Written

_PROBE_ROWS = 40  # enough to see that a branch adds nothing to a fair head
_BRANCH_ROWS = 160  # enough for a bias and a temperature
_SETTLED_SKILL = 0.7  # a head that explains this share of the labels' entropy is not challenged
_WEAK_SKILL = 0.2  # and one below this never displaces the branch
_FEW_LABELS = 50  # with fewer, no comparison is trusted to drop a branch
_SLIGHT_GAIN, _LARGE_GAIN = 0.02, 0.1  # nats a row
# Shares copied right: the model is not tried above the first, and stays below the second.
_SURE_COPIES, _FAIR_COPIES = 0.9, 0.4
_UNLABELLED = Judged({}, None, None, False)


@dataclass(frozen=True, slots=True)
class Learnt:
    """`rows` are judged by cross-validation, have every gated label, and go with `weights`."""

    fitted: Fitted
    fields: dict[str, dict[str, Any]]
    rows: list[Judged]
    weights: Floats
    distilled: Distilled
    features: TrainedHeads
    sample: BranchSample
    copies: dict[Field, dict[int, Copy]]  # by row, for the fields that the tagger answers


class Fitting:
    """Rows are those of the examples that validate."""

    def __init__(self, pipeline: Pipeline, examples: Examples, found: TrainedHeads) -> None:
        self._examples, self._plan, self._shortlisted = examples, pipeline.task.plan, pipeline.wording().shortlisted
        validation = examples.validation
        self._truths, self._found = examples.truths[:validation], found
        targets = {q: self._found.targets[q.key] for q in self._plan.questions if q.key in self._found.targets}
        self._labels = {q: own.labels[:validation] for q, own in targets.items() if own.judged_by is None}
        self._seen = {question: shown_options(targets[question]) for question in self._labels}
        self._heads = {q: self._found.trained[q.key] for q in self._labels if q.key in self._found.trained}
        self._unsettled = [q for q in self._labels if not self._is_settled(q) and self._can_try_branch(q)]
        # Half of the sample is spread evenly and half goes where the heads fail, which finds a rare answer.
        misses = sum(
            (self._heads[q].row_losses for q in self._unsettled if q in self._heads), np.full(validation, 1e-3)
        )
        self._sample = BranchSample(pipeline, examples, 1 + misses / misses.mean(), self._head_scores)
        self._branches: dict[str, Stacking] = {}
        self._margins: dict[str, Floats] = {}
        self._values: dict[str, Stacking] = {}
        self._headless: set[str] = set()
        self._copied: set[OpenField] = set()  # answered by the tagger
        self._copies: dict[Field, dict[int, Copy]] = {}  # for those, by row
        self._out_of_fold: dict[Question, dict[int, Scores]] = {}  # the fitted scores of rows that had no part in them

    def run(self, gated: frozenset[Field], layer: int, *, calibrated: bool) -> Learnt:
        open_fields = [f for f in self._plan.fields if isinstance(f, OpenField)]
        open_fields = [f for f in open_fields if self._stated(f).sum() >= FEWEST_LABELS]
        tagged = fit_tagger(self._plan, self._examples)
        copies = {f: own for f, own in tagged.copies.items() if f in open_fields and own} if tagged else {}
        sure = [field for field, own in copies.items() if self._copied_share(field, own) >= _SURE_COPIES]
        tried = [question for question in self._unsettled if question.field not in sure]
        self._read("Trying the model's branches", tried, [f for f in open_fields if f not in sure], _PROBE_ROWS)
        self._copied = {field for field, own in copies.items() if field in sure or self._copies_as_well(field, own)}
        self._copies = {field: copies[field] for field in self._copied}
        tagging = tagged and self._keep_copies(tagged)
        open_fields = [field for field in open_fields if field not in self._copied]
        promising = [q for q in self._unsettled if q.field not in self._copied and self._wants_branch(q, _PROBE_ROWS)]
        self._read("Reading the model's branches", promising, open_fields, _BRANCH_ROWS)
        for question in self._labels:
            if question in promising and self._wants_branch(question, _BRANCH_ROWS):
                self._keep_branch(question)
            elif question.field in self._copied or (not self._can_try_branch(question) and self._is_weak(question)):
                self._headless.add(question.key)
            else:
                self._keep_head(question)
        for field in open_fields:
            self._calibrate_value(field, *self._sample.take(self._known(field), _BRANCH_ROWS))
        distilled = distil(self._plan.questions, self._found, self._shortlisted)
        self._headless |= {q.key for q in self._plan.questions if q not in self._labels and q not in distilled.agrees}
        few = [q for q in self._plan.questions if q not in self._labels and q not in distilled.agrees]
        # Left alone, a string is weighed against its neighbours' words, which tells more than a few labels do.
        local = self._learn_from_few([q for q in few if not isinstance(q.field, OpenField)])
        judged = [self._judge(row, gated) if truth.values else _UNLABELLED for row, truth in enumerate(self._truths)]
        rows, weights = self._rows_for([f for f in self._plan.fields if f in gated and is_answer(f)], judged)
        records, record = [judged[row] for row in rows], None
        if sum(map(is_answer, gated)) + sum(q.member is not None for q in self._labels if q.field in gated) > 1:
            record, records = _calibrate_record(records, weights)
        kept = {key: head for key, head in self._found.heads.by_question.items() if key not in self._headless} | local
        fitted = Fitted(
            heads=replace(self._found.heads, by_question=kept).only(set(kept)),
            layer=layer,
            branches=self._branches,
            margins=self._margins | distilled.margins,
            values=self._values,
            record=record,
            calibrated=calibrated,
            uncalibrated=tuple(q.key for q in self._plan.questions if q not in self._labels or self._is_rough(q)),
            tagging=tagging,
        )
        summaries = self._field_summaries(judged, fitted)
        return Learnt(fitted, summaries, records, weights, distilled, self._found, self._sample, self._copies)

    def _can_try_branch(self, question: Question) -> bool:
        """Picked rows alone would fit the branch to their answers, and the kept ones cannot be read again."""
        known, textless = np.flatnonzero(self._labels[question] != UNKNOWN).tolist(), self._examples.textless
        if question not in self._heads or textless.keys().isdisjoint(known):
            return True
        was_read = sum(question.key in textless[row].scores for row in known if row in textless)
        is_fair = sum(self._examples.is_sampled[row] for row in known if row not in textless)
        is_needed = self._heads[question].is_shaky or self._is_weak(question)
        return was_read >= FEWEST_LABELS or is_fair >= (FEWEST_LABELS if is_needed else _PROBE_ROWS)

    def _is_weak(self, question: Question) -> bool:
        return self._heads[question].skill < _WEAK_SKILL

    def _is_rough(self, question: Question) -> bool:
        """Its branch was corrected on scores that the model gave under another prompt."""
        is_kept = any(question.key in old.scores for old in self._examples.textless.values())
        return is_kept and self._examples.kept.is_approximate and question.key in self._branches

    def _copied_share(self, field: OpenField, copies: dict[int, Copy]) -> float:
        """Of the rows that have a value, the share whose likeliest copy is that value."""
        rows = [row for row in np.flatnonzero(self._stated(field)).tolist() if row in copies]
        pairs = ((copies[row].written, self._truths[row].values[field]) for row in rows)
        return float(np.mean([own is not None and own.value == value for own, value in pairs] or [0]))

    def _copies_as_well(self, field: OpenField, copies: dict[int, Copy]) -> bool:
        """As the model does, on the rows that it has tried. It gets one row's grace, since it is far faster."""
        written = self._sample.written.get(field, {})
        right = sum(own.value == self._truths[row].values[field] for row, own in written.items())
        share = self._copied_share(field, copies)
        return share >= _FAIR_COPIES and (not written or share >= (right - 1) / len(written))

    def _keep_copies(self, tagged: Tagged) -> FieldTagger | None:
        presence = {}
        for field, copies in ((f, own) for f, own in tagged.copies.items() if f in self._copied):
            rows = np.intersect1d(np.flatnonzero(self._known(field)), list(copies))
            odds = np.array([copies[row].stated for row in rows.tolist()])
            presence[field.key] = fit_platt(odds, self._stated(field)[rows])
            self._sample.written[field] = {row: own.written for row, own in copies.items() if own.written}
            rows = np.flatnonzero(self._stated(field))
            self._calibrate_value(field, rows, np.ones(len(rows)))
            for question in (q for q in self._labels if q.field is field):
                scores = (as_scores(own.logprobs(field, presence[field.key])) for own in copies.values())
                self._out_of_fold[question] = dict(zip(copies, scores, strict=True))
        return FieldTagger(tagged.tagger, tuple(field.key for field in tagged.copies), presence) if presence else None

    def _learn_from_few(self, questions: list[Question]) -> dict[str, Head]:
        """Too few labels to judge a head by still correct the model's scores, most of all on texts like theirs."""
        labels = {question: question_labels(question, self._truths) for question in questions}
        wanted = {question: np.flatnonzero(own != UNKNOWN) for question, own in labels.items()}
        self._sample.read("Reading the labelled texts", wanted, {})
        space, heads = self._found.heads.spaces.get(EMBEDDING), {}
        for question, rows in wanted.items():
            if not len(rows := rows[np.isin(rows, list(self._sample.scores[question]))]):
                continue
            likeness = np.zeros((len(rows), len(rows)))
            if space:
                likeness += gaussian(
                    space.wide[rows] @ space.wide[rows].T, space.squares[rows, None], space.squares[rows]
                )
            bias, duals = correct_locally(self._model_logprobs(question, rows), labels[question][rows], likeness)
            self._branches[question.key] = Stacking(np.ones(2 if space else 1), bias)
            if space:
                by_text, zeros = np.zeros((len(space.points), len(bias)), np.float32), np.zeros(len(bias), np.float32)
                by_text[rows], as_it_is = duals, Stacking(np.ones(1), np.zeros(len(bias)))
                heads[question.key] = Head(
                    (EMBEDDING,), np.arange(len(bias)), zeros, by_text, None, None, False, as_it_is
                )
        return heads

    def _known(self, field: Field) -> Flags:
        return np.array([field in truth.picks for truth in self._truths])

    def _stated(self, field: Field) -> Flags:
        return np.array([field in t.picks and field.options[t.picks[field]] is STATED for t in self._truths])

    def _take(self, question: Question, count: int) -> tuple[Indexes, Floats]:
        return self._sample.take(self._labels[question] != UNKNOWN, count, question)

    def _read(self, description: str, questions: list[Question], open_fields: list[OpenField], count: int) -> None:
        values: dict[Field, Indexes] = {f: self._sample.take(self._known(f), count)[0] for f in open_fields}
        self._sample.read(description, {q: self._take(q, count)[0] for q in questions}, values)

    def _head_scores(self, question: Question, row: int) -> Scores | None:
        return as_scores(self._heads[question].logprobs[row]) if question in self._heads else None

    def _has_unseen(self, question: Question) -> bool:
        return len(self._seen[question]) < len(question.options)

    def _is_settled(self, question: Question) -> bool:
        if (head := self._heads.get(question)) is None:
            return False
        teacher = self._found.teacher_losses.get(question.key)
        if teacher and len(self._found.targets[question.key].taught) >= WELL_TAUGHT:
            # Teaching is for speed, so the model is tried only where the head falls far short of its teacher.
            gain, error = mean_and_error(head.row_losses[list(teacher)] - np.array(list(teacher.values())))
            return gain <= _LARGE_GAIN + error
        return not self._has_unseen(question) and head.skill >= _SETTLED_SKILL

    def _model_logprobs(self, question: Question, rows: Indexes) -> Floats:
        return np.array([self._sample.scores[question][row].logprobs for row in rows])

    def _corrected(self, question: Question, rows: Indexes, weights: Floats) -> Corrected:
        head = self._heads[question].logprobs[rows] if question in self._heads else None
        return correct(self._model_logprobs(question, rows), head, self._labels[question][rows], weights, wary=True)

    def _wants_branch(self, question: Question, count: int) -> bool:
        head, (rows, weights) = self._heads.get(question), self._take(question, count)
        if head is None or self._is_weak(question) or (head.labels != UNKNOWN).sum() < _FEW_LABELS:
            return True
        if len(rows) < FEWEST_LABELS or (self._has_unseen(question) and not self._retrieval_suffices(question, rows)):
            return True
        labels, corrected = self._labels[question][rows], self._corrected(question, rows, weights)
        gain, error = mean_and_error(losses(head.logprobs[rows], labels) - losses(corrected.logprobs, labels), weights)
        # Words seldom tell neighbouring levels apart. There, and where it often errs, the head must prove itself.
        if self._found.targets[question.key].levels or head.is_shaky:
            return gain > (-error if count == _PROBE_ROWS else 0.0)
        # Among many questions some gain by luck, so the bar rises with their number.
        luck = max(1.0, math.sqrt(2 * math.log(len(self._unsettled)))) / (2 if count == _PROBE_ROWS else 1)
        return gain > _LARGE_GAIN or gain > max(_SLIGHT_GAIN, luck * error)

    def _retrieval_suffices(self, question: Question, rows: Indexes) -> bool:
        """Leaves each row's own option out: retrieval would then answer for a head, and the branch for itself."""
        retrieval, labels = self._found.targets[question.key].retrieval, self._labels[question][rows]
        empty = set(range(stated_count(question.options), len(question.options)))
        if retrieval is None or question.field.key not in self._shortlisted:
            return False
        by_model = self._model_logprobs(question, rows).argmax(axis=1) == labels
        kept = ((retrieval[rows].argmax(axis=1) == labels) | np.isin(labels, list(empty))).sum() >= by_model.sum()
        return bool(kept) and empty <= set(self._seen[question].tolist())

    def _keep_head(self, question: Question) -> None:
        retrieval, known = self._found.targets[question.key].retrieval, self._labels[question] != UNKNOWN
        logprobs = self._heads[question].logprobs.copy()
        if retrieval is not None and (margins := unseen_margins(retrieval[known], self._seen[question])) is not None:
            self._margins[question.key] = margins
            overruled = [is_overruled(row, margins) for row in retrieval]
            logprobs[overruled] = retrieval[overruled]
        self._out_of_fold[question] = dict(enumerate(map(as_scores, logprobs)))

    def _keep_branch(self, question: Question) -> None:
        key, (rows, weights) = question.key, self._take(question, _BRANCH_ROWS)
        if len(rows) < FEWEST_LABELS:  # the others failed
            self._headless.add(key)
            return
        corrected = self._corrected(question, rows, weights)
        self._branches[key] = corrected.stacking
        if not corrected.uses_head:
            self._headless.add(key)
        margins = unseen_margins(self._model_logprobs(question, rows), self._seen[question])
        if margins is not None:
            self._margins[key] = margins
        self._out_of_fold[question] = {
            row: corrected_scores(self._sample.scores[question][row], own, margins, uses_head=corrected.uses_head)
            for row, own in zip(rows.tolist(), corrected.logprobs, strict=True)
        }

    def _calibrate_value(self, field: Field, rows: Indexes, weights: Floats) -> None:
        written = self._sample.written.setdefault(field, {})
        has_value = np.isin(rows, list(written))
        if len(rows := rows[has_value]):
            right = [identity(written[row].value) == identity(self._truths[row].values[field]) for row in rows]
            stated = np.array([written[row].probability for row in rows])
            self._values[field.key] = fit_platt(stated, np.array(right), weights[has_value])

    def _judge(self, row: int, gated: frozenset[Field]) -> Judged:
        """What this row has no scores or value for is filled in, and `_rows_for` keeps that out of every figure."""
        reading = Reading(self._plan)
        for question in self._plan.questions:
            count, out_of_fold = len(question.options), self._out_of_fold.get(question, {}).get(row)
            reading.scores[question.key] = out_of_fold or Scores(
                np.full(count, -math.log(count)), np.arange(count) == 0
            )
        reading.pick(self._plan.fields)
        for field in self._plan.fields:
            if isinstance(field, OpenField) and reading.is_stated(field):
                # Nothing was written where the label is null. Any value is wrong there.
                written = self._sample.written.get(field, {}).get(row) or Written("(some value)", 0.5)
                stacking = self._values.get(field.key)
                chance = apply_platt(stacking, written.probability) if stacking else written.probability
                reading.written[field] = replace(written, probability=chance)
        results = field_results(reading, with_spans=False)
        answers = {field.pointer: result for field, result in results.items()}
        return judge(self._truths[row], answers, gated, gated_probability(reading, results, gated), True)

    def _rows_for(self, fields: list[Field], records: list[Judged] | None = None) -> tuple[Indexes, Floats]:
        """The labelled rows on which all the fields have fitted answers, and their weights."""
        known = self._known(fields[0]) if records is None else np.array([row.right is not None for row in records])
        is_fair = np.arange(len(known)) < self._examples.sampled
        questions = [q for q in self._plan.questions if any(q.field in field.line() for field in fields)]
        open_fields = [field for field in fields if isinstance(field, OpenField)]
        if any(q not in self._out_of_fold for q in questions) or any(f.key not in self._values for f in open_fields):
            return np.zeros(0, np.int64), np.zeros(0)
        is_sampled = not self._copied.issuperset(open_fields) or any(q.key in self._branches for q in questions)
        if not is_sampled:
            rows, weights = np.flatnonzero(known), np.ones(known.sum())
        else:
            rows, weights = self._sample.take(known, _BRANCH_ROWS)
        was_read = is_fair
        for question in questions:
            was_read &= (self._labels[question] == UNKNOWN) | np.isin(
                np.arange(len(known)), list(self._out_of_fold[question])
            )
        for field in open_fields:
            read = self._copies[field] if field in self._copied else self._sample.written[field]
            was_read &= ~self._stated(field) | np.isin(np.arange(len(known)), list(read))
        return rows[was_read[rows]], weights[was_read[rows]]

    def _field_summaries(self, judged: list[Judged], fitted: Fitted) -> dict[str, dict[str, Any]]:
        found = {field: self._rows_for([field]) for field in filter(is_answer, self._plan.fields)}
        summaries = {}
        for pointer in dict.fromkeys(field.pointer for field, (rows, _) in found.items() if len(rows)):
            fields = [field for field in found if field.pointer == pointer]
            verdicts = [(field, judged[row].verdicts[field]) for field in fields for row in found[field][0]]
            summary = field_summary(verdicts, np.concatenate([found[field][1] for field in fields]))
            summaries[pointer] = {"method": fitted.method(self._plan, pointer), **summary}
        return summaries


def _calibrate_record(records: list[Judged], weights: Floats) -> tuple[Stacking | None, list[Judged]]:
    """Fields tend to go wrong together, so the product of their probabilities is not yet the record's."""
    if len(records) < FEWEST_LABELS:
        return None, records
    stacking = fit_platt(
        np.array([row.confidence for row in records]), np.array([row.right for row in records]), weights
    )
    return stacking, [replace(row, confidence=apply_platt(stacking, row.confidence or 0.0)) for row in records]
