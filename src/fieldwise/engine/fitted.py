"""What `fit` learns, and how a text is read with it."""

from collections.abc import Callable, Mapping
from dataclasses import dataclass, replace
from functools import partial

import numpy as np

from fieldwise.core.results import Usage
from fieldwise.core.runtime import Embedder
from fieldwise.decode.lean import has_lean
from fieldwise.decode.trie import Scores
from fieldwise.engine.features import HiddenStates, Nearness
from fieldwise.engine.loaded import Engine
from fieldwise.engine.reader import Reader
from fieldwise.engine.reading import Calibration, Reading
from fieldwise.engine.scheduler import Steps
from fieldwise.learn.branch import branch_tables, is_overruled
from fieldwise.learn.heads import EMBEDDING, HIDDEN, WORDS, Heads
from fieldwise.learn.softmax import Blend, Floats, apply_platt
from fieldwise.schema.fields import OpenField, Question
from fieldwise.schema.plan import Plan

_MOST_LISTED = 256


@dataclass(frozen=True, slots=True)
class Fitted:
    """A question with a head and no entry in `branches` is answered by the head alone."""

    heads: Heads
    layer: int  # where the heads read the hidden state
    branches: Mapping[str, Blend]  # by question: over the model's scores, then the head's if it has one
    margins: Mapping[str, Floats]  # by question, where the labels never showed some option
    values: Mapping[str, Blend]  # by open field: from a written value's probability to its chance of being right
    record: Blend | None  # the same for the product of the gated fields' probabilities
    calibrated: bool

    def without_hidden_states(self) -> "Fitted":
        """The questions that needed them go back to the model's own scores."""
        lost = {key for key, head in self.heads.by_question.items() if HIDDEN in head.sources}
        return replace(
            self,
            heads=self.heads.only(set(self.heads.by_question) - lost),
            branches={key: blend for key, blend in self.branches.items() if key not in lost},
        )

    def needs_prompt(self, plan: Plan) -> bool:
        return any(isinstance(field, OpenField) for field in plan.fields) or any(
            q.key in self.branches or q.key not in self.heads.by_question for q in plan.questions
        )

    def needs_model(self, plan: Plan) -> bool:
        return HIDDEN in self.heads.spaces or self.needs_prompt(plan)

    def method(self, plan: Plan, pointer: str) -> list[str]:
        """What a field's answer is made from: "words", "embedding", "hidden" and the model's own "branch"."""
        keys, heads = [q.key for q in plan.questions if q.field.pointer == pointer], self.heads.by_question
        used = {source for key in keys if key in heads for source in heads[key].sources}
        is_open = any(isinstance(field, OpenField) and field.pointer == pointer for field in plan.fields)
        has_branch = is_open or any(key in self.branches or key not in heads for key in keys)
        return [source for source in (WORDS, EMBEDDING, HIDDEN) if source in used] + ["branch"] * has_branch

    def calibration(self, plan: Plan, *, stale: bool = False) -> Calibration:
        learnt = {*self.branches, *self.heads.by_question}
        unlearnt = {question.field for question in plan.questions if question.key not in learnt}
        fields = frozenset(plan.fields) - unlearnt if self.calibrated and not stale else frozenset()
        unchecked = frozenset(f for f in plan.fields if isinstance(f, OpenField) and f.key not in self.values)
        return Calibration(fields, unchecked, partial(apply_platt, self.record) if self.record else None, stale)


def as_scores(logprobs: Floats, allowed_mass: float = 1.0) -> Scores:
    listed = np.zeros(len(logprobs), np.bool_)
    listed[np.argsort(-logprobs, kind="stable")[:_MOST_LISTED]] = True
    return Scores(logprobs, listed, allowed_mass)


def corrected_scores(model: Scores, logprobs: Floats, margins: Floats | None, *, uses_head: bool) -> Scores:
    """`logprobs` are the model's after their blend."""
    if is_overruled(model.logprobs, margins):
        return model
    return as_scores(logprobs, model.allowed_mass) if uses_head else replace(model, logprobs=logprobs)


class FittedReader:
    def __init__(
        self,
        plan: Plan,
        fitted: Fitted,
        *,
        open_embedder: Callable[[], Embedder | None],
        open_engine: Callable[[], Engine],
        open_reader: Callable[[], Reader],
    ) -> None:
        """Opens only what `fitted` needs. `engine` is None where that leaves the model out."""
        self.engine = open_engine() if fitted.needs_model(plan) else None
        if self.engine and self.engine.info.feature_layers < fitted.layer:
            fitted = fitted.without_hidden_states()
        self._plan, self._fitted = plan, fitted
        self.reader = open_reader() if fitted.needs_prompt(plan) else None
        self._hidden = HiddenStates(open_engine(), fitted.layer) if HIDDEN in fitted.heads.spaces else None
        self._embedder = open_embedder() if EMBEDDING in fitted.heads.spaces else None
        heads = fitted.heads.by_question
        self._nearness = {
            q.key: Nearness(q, self._embedder) for q in plan.questions if q.key in heads and heads[q.key].uses_nearness
        }

    def read(self, text: str, usage: Usage, *, truncate: bool) -> Steps[Reading]:
        fitted, vectors = self._fitted, {}
        if self._hidden:
            vectors[HIDDEN] = yield from self._hidden.of_one(text, usage)
        if self._embedder:
            vectors[EMBEDDING] = self._embedder.embed([text])[0]
        nearness = {key: near(text, vectors.get(EMBEDDING)) for key, near in self._nearness.items()}
        heads = fitted.heads.logprobs(text, vectors, nearness)
        given = {
            key: as_scores(nearness[key] if key in nearness and is_overruled(nearness[key], margins) else logprobs)
            for key, logprobs in heads.items()
            if key not in fitted.branches
            for margins in [fitted.margins.get(key)]
        }
        if self.reader is None:
            reading = Reading(self._plan, given)
            reading.decide(self._plan.fields)
            return reading

        novel: list[Question] = []

        def revise(question: Question, scores: Scores) -> Scores:
            key = question.key
            if key not in fitted.branches:
                return scores
            if has_lean(question.options) and is_overruled(scores.logprobs, fitted.margins.get(key)):
                novel.append(question)
            logprobs = fitted.branches[key].logprobs(branch_tables(scores.logprobs, heads.get(key)))
            return corrected_scores(scores, logprobs, fitted.margins.get(key), uses_head=key in heads)

        reading = yield from self.reader.read(text, usage, truncate=truncate, given=given, revise=revise)
        if novel and len(self._plan.questions) > 1:
            return (yield from self._hedged(self.reader, text, usage, truncate, reading.scores))
        for field, written in reading.written.items():
            if field.key in fitted.values:
                chance = apply_platt(fitted.values[field.key], written.probability)
                reading.written[field] = replace(written, probability=chance)
        return reading

    def _hedged(
        self, reader: Reader, text: str, usage: Usage, truncate: bool, fitted: Mapping[str, Scores]
    ) -> Steps[Reading]:
        """Reads again a text whose answer is an option that no label showed.

        Such a text is unlike those that the heads learnt from, in its other fields too. Nothing says whether they
        or the model's branches are right about it, so each gets half the say.
        """

        def hedge(question: Question, model: Scores) -> Scores:
            if question.key in self._fitted.margins:  # anything fitted votes against this one's unseen options
                return model
            own = fitted[question.key]
            mean = np.logaddexp(model.logprobs, own.logprobs) - np.log(2)
            return Scores(mean, model.exact | own.exact, model.allowed_mass)

        reading = yield from reader.read(text, usage, truncate=truncate, revise=hedge)
        reading.unfamiliar = True
        return reading
