"""What `fit` learns, and how a text is read with it."""

import dataclasses
import time
from collections.abc import Collection, Iterable, Mapping, Sequence
from dataclasses import dataclass, replace
from functools import partial

import numpy as np

from fieldwise.core.errors import CancelledError, RowError
from fieldwise.core.results import ReviewReason
from fieldwise.core.runtime import Embedder
from fieldwise.engine.loaded import Engine
from fieldwise.engine.trie import Scores
from fieldwise.learn.branch import branch_tables, is_overruled
from fieldwise.learn.heads import EMBEDDING, HIDDEN, WORDS, Heads, Singles
from fieldwise.learn.novelty import Familiar
from fieldwise.learn.softmax import Floats, Stacking
from fieldwise.learn.terms import hashed
from fieldwise.schema.fields import Field, OpenField, Question
from fieldwise.schema.plan import Plan
from fieldwise.scoring.copying import Copier, Copy, CopyReader
from fieldwise.scoring.features import HiddenStates, Retrieval, embedded
from fieldwise.scoring.label_bias import has_label_bias
from fieldwise.scoring.reading import Reading
from fieldwise.scoring.scorer import Readings, Request, Scorer
from fieldwise.scoring.spec import TaskSpec

_MOST_LISTED = 256


@dataclass(frozen=True, slots=True)
class Fitted:
    """A question with a head and no entry in `branches` is answered by the head alone."""

    heads: Heads
    layer: int  # where the heads read the hidden state
    branches: Mapping[str, Stacking]  # by question: over the model's scores, then the head's if it has one
    margins: Mapping[str, Floats]  # by question, where the labels never showed some option
    values: Mapping[str, Stacking]  # by open field: from a written value's probability to its chance of being right
    record: Stacking | None  # the same for the product of the gated fields' probabilities
    calibrated: bool
    # The rest is not in format 1.
    uncalibrated: tuple[str, ...] = ()  # the questions with too few labels to vouch for what was learnt
    whole_texts: bool = False  # hidden states are those of a whole text, and not of its beginning
    familiar: Familiar | None = None
    copier: Copier | None = None
    option_vectors: Mapping[str, Singles] = dataclasses.field(default_factory=dict)  # by question, for retrieval

    @property
    def copied(self) -> Collection[str]:
        """The keys of the open fields that the tagger answers."""
        return self.copier.presence if self.copier else ()

    @property
    def needs_embedder(self) -> bool:
        return EMBEDDING in self.heads.spaces or bool(self.familiar and not self.familiar.by_words)

    def without_hidden_states(self) -> "Fitted":
        """The questions that needed them go back to the model's own scores."""
        lost = {key for key, head in self.heads.by_question.items() if HIDDEN in head.sources}
        return replace(
            self,
            heads=self.heads.only(set(self.heads.by_question) - lost),
            branches={key: stacking for key, stacking in self.branches.items() if key not in lost},
        )

    def needs_prompt(self, plan: Plan) -> bool:
        answered = {*self.heads.by_question, *self.copied} - set(self.branches)
        is_open = any(isinstance(field, OpenField) and field.key not in self.copied for field in plan.fields)
        return is_open or any(question.key not in answered for question in plan.questions)

    def needs_model(self, plan: Plan) -> bool:
        return HIDDEN in self.heads.spaces or self.needs_prompt(plan)

    def method(self, plan: Plan, pointer: str) -> list[str]:
        """What a field's answer is made from: "words", "embedding", "hidden", the model's "branch", or the "tagger"."""
        if all(field.key in self.copied for field in plan.fields if field.pointer == pointer):
            return ["tagger"]
        keys, heads = [q.key for q in plan.questions if q.field.pointer == pointer], self.heads.by_question
        used = {source for key in keys if key in heads for source in heads[key].sources}
        is_open = any(isinstance(field, OpenField) and field.pointer == pointer for field in plan.fields)
        has_branch = is_open or any(key in self.branches or key not in heads for key in keys)
        return [source for source in (WORDS, EMBEDDING, HIDDEN) if source in used] + ["branch"] * has_branch


def as_scores(logprobs: Floats) -> Scores:
    if len(logprobs) <= _MOST_LISTED:
        return Scores(logprobs, np.ones(len(logprobs), np.bool_))
    listed = np.zeros(len(logprobs), np.bool_)
    listed[np.argsort(-logprobs, kind="stable")[:_MOST_LISTED]] = True
    return Scores(logprobs, listed)


def corrected_scores(model: Scores, logprobs: Floats, margins: Floats | None, *, uses_head: bool) -> Scores:
    """`logprobs` are the model's after their stacking."""
    if is_overruled(model.logprobs, margins):
        return model
    return replace(model, logprobs=logprobs, exact=as_scores(logprobs).exact if uses_head else model.exact)


class FittedScorer:
    """Answers with heads where it can, and has `model` read the rest, with the fitted corrections."""

    def __init__(
        self, spec: TaskSpec, fitted: Fitted, model: Scorer | None, engine: Engine | None, embedder: Embedder | None
    ) -> None:
        """Each of the last three may be None where `fitted` does not need it."""
        self._plan, self._fitted, self._model = spec.plan, fitted, model
        self._embedder = embedder = embedder if fitted.needs_embedder else None
        is_read = engine and HIDDEN in fitted.heads.spaces
        self._hidden = HiddenStates(engine, fitted.layer, whole=fitted.whole_texts) if engine and is_read else None
        self._copies = CopyReader.of(spec.plan, fitted.copier) if fitted.copier else None
        heads = fitted.heads.by_question
        retrieved = (q for q in spec.plan.questions if q.key in heads and heads[q.key].uses_retrieval)
        self._by_heads = [q for q in spec.plan.questions if q.key in heads and q.key not in fitted.branches]
        # The model writes nothing for a field that it is told has no value.
        copied = (f for f in spec.plan.fields if isinstance(f, OpenField) and f.key in fitted.copied and f.options[1:])
        self._left_to_tagger = {field.key: as_scores(Copy(0.0, None).logprobs(field, None)) for field in copied}
        learnt = {*heads, *fitted.branches, *fitted.copied}
        self._as_unfitted = {f for f in spec.plan.fields if isinstance(f, OpenField) and f.key not in learnt}
        self._retrieval = {
            q.key: Retrieval(q, spec.profile, embedder, fitted.option_vectors.get(q.key)) for q in retrieved
        }

    def score(self, requests: Sequence[Request]) -> Readings:
        unfitted: list[set[Field]] = [set() for _ in requests]
        vectors, familiar = self._vectors(requests), self._fitted.familiar
        prepared = list(map(self._with_heads, requests, vectors, unfitted))
        readings: Iterable[Reading | RowError]
        if self._model is None:
            readings = [Reading(self._plan, dict(own.given), usage=own.usage) for own in prepared]
        elif self._fitted.margins and len(self._plan.questions) > 1:
            readings = self._hedged(self._model, requests, list(self._model.score(prepared)), unfitted)
        else:
            readings = self._model.score(prepared)
        for reading, own, request, found in zip(readings, unfitted, requests, vectors, strict=True):
            if isinstance(reading, Reading):
                self._copy(reading, request.text)
                reading.pick([field for field in self._plan.fields if field not in reading.picks])
                reading.unfitted = own
                if familiar and not familiar.knows(hashed(request.text) if familiar.by_words else found[EMBEDDING]):
                    reading.unfamiliar = True
                    reading.reasons.append(ReviewReason("unfamiliar_text"))
            yield reading

    def _copy(self, reading: Reading, text: str) -> None:
        copier, started = self._fitted.copier, time.perf_counter()
        if copier is None or self._copies is None:
            return
        for field, copy in self._copies.read(copier.tagger, text).items():
            if field.key in copier.presence:
                if len(field.options) > 1:
                    reading.scores[field.key] = as_scores(copy.logprobs(field, copier.presence[field.key]))
                reading.picks.pop(field, None)
                reading.pick([field])
                if copy.written and not reading.picks[field]:
                    reading.written[field] = copy.written
        reading.usage.seconds += time.perf_counter() - started

    def _vectors(self, requests: Sequence[Request]) -> list[dict[str, Singles]]:
        if any(request.cancelled and request.cancelled() for request in requests):
            raise CancelledError("the request was cancelled")
        texts, started = [request.text for request in requests], time.perf_counter()
        found = embedded(texts, self._embedder, self._fitted.heads) if self._embedder and texts else {}
        found |= {HIDDEN: self._hidden.of_many(texts)} if self._hidden and texts else {}
        for request in requests:
            request.usage.seconds += (time.perf_counter() - started) / len(texts)
            request.usage.input_tokens += self._hidden.count_tokens(request.text) if self._hidden else 0
            request.usage.passes += bool(self._hidden)
        return [{source: rows[row] for source, rows in found.items()} for row in range(len(texts))]

    def _with_heads(self, request: Request, vectors: Mapping[str, Singles], unfitted: set[Field]) -> Request:
        """Adds to `unfitted`, now and as the model reads, each field that an option with no labels wins."""
        fitted, started = self._fitted, time.perf_counter()
        retrieval = {key: own(request.text, vectors.get(EMBEDDING)) for key, own in self._retrieval.items()}
        heads, given = fitted.heads.logprobs(request.text, vectors, retrieval), dict(self._left_to_tagger)
        for question in self._by_heads:
            key = question.key
            overruled = key in retrieval and is_overruled(retrieval[key], fitted.margins.get(key))
            given[key] = as_scores(retrieval[key] if overruled else heads[key])
            unfitted.update([question.field] * overruled)
        request.usage.seconds += time.perf_counter() - started

        def revise(question: Question, scores: Scores) -> Scores:
            key = question.key
            if key not in fitted.branches:
                return scores
            unfitted.update([question.field] * is_overruled(scores.logprobs, fitted.margins.get(key)))
            logprobs = fitted.branches[key].logprobs(branch_tables(scores.logprobs, heads.get(key)))
            return corrected_scores(scores, logprobs, fitted.margins.get(key), uses_head=key in heads)

        return replace(request, given=given, revise=revise, as_unfitted=self._as_unfitted)

    def _hedged(
        self, model: Scorer, requests: Sequence[Request], first: list[Reading | RowError], unfitted: list[set[Field]]
    ) -> list[Reading | RowError]:
        """Reads again each text where the model's branch chose an option of an enum that no label showed.

        Such a text is unlike those that the heads learnt from, in its other fields too. Nothing says whether they
        or the model's branches are right about it, so each gets half the say.
        """

        def hedge(fitted: Mapping[str, Scores], question: Question, scores: Scores) -> Scores:
            if question.key in self._fitted.margins:  # anything fitted votes against this one's unseen options
                return scores
            own = fitted[question.key]
            mean = np.logaddexp(scores.logprobs, own.logprobs) - np.log(2)
            return replace(scores, logprobs=mean, exact=scores.exact | own.exact)

        again = {
            row: replace(requests[row], revise=partial(hedge, reading.scores))
            for row, reading in enumerate(first)
            if isinstance(reading, Reading)
            and any(f.key in self._fitted.branches and has_label_bias(f.options) for f in unfitted[row])
        }
        for row, reading in zip(again, model.score(list(again.values())), strict=True):
            first[row] = replace(reading, unfamiliar=True) if isinstance(reading, Reading) else reading
        return first
