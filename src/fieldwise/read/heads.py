"""Reads with what `fit` learnt: heads answer what they can, and correct the model on the rest."""

import time
from collections.abc import Mapping, Sequence
from dataclasses import replace
from functools import partial
from typing import NamedTuple

import numpy as np

from fieldwise.core.errors import CancelledError, RowError
from fieldwise.core.results import ReviewReason
from fieldwise.core.runtime import Embedder
from fieldwise.engine.loaded import Engine
from fieldwise.engine.trie import Scores
from fieldwise.learn.branch import branch_tables, is_overruled
from fieldwise.learn.heads import EMBEDDING, HIDDEN, Singles
from fieldwise.learn.softmax import Floats, apply_platt
from fieldwise.learn.terms import hashed
from fieldwise.read.decide import Calibration
from fieldwise.read.features import HiddenStates, Retrieval, embedded
from fieldwise.read.fitted import Fitted, as_scores, corrected_scores
from fieldwise.read.reader import Read, Request
from fieldwise.read.reading import Reading
from fieldwise.read.tagging import Copy, CopyReader
from fieldwise.read.task import Task
from fieldwise.schema.fields import Field, OpenField, stated_count


class Prepared(NamedTuple):
    request: Request  # with the fitted readout
    unfitted: set[Field]  # won by an option that no label showed
    is_familiar: bool


class FittedHeads:
    def __init__(self, task: Task, fitted: Fitted, engine: Engine | None, embedder: Embedder | None) -> None:
        """The last two may be None where `fitted` does not need them."""
        plan, heads = task.plan, fitted.heads.by_question
        self._plan, self._fitted, self._embedder = plan, fitted, embedder
        self._hidden = None
        if engine and HIDDEN in fitted.heads.spaces:
            self._hidden = HiddenStates(engine, fitted.layer, whole=fitted.whole_texts)
        self._copies = fitted.tagging and CopyReader.of(plan, fitted.tagging)
        self._by_heads = [q for q in plan.questions if q.key in heads and q.key not in fitted.branches]
        retrieved = (q for q in plan.questions if q.key in heads and heads[q.key].uses_retrieval)
        self._retrieval = {
            q.key: Retrieval(q, task.weights, embedder, fitted.option_vectors.get(q.key)) for q in retrieved
        }
        learnt = {*heads, *fitted.branches, *fitted.copied}
        self._open_fields = [field for field in plan.fields if isinstance(field, OpenField)]
        self._settled = {field for field in self._open_fields if field.key in learnt}
        # The model writes nothing for a field that it is told has no value.
        copied = (field for field in self._open_fields if field.key in fitted.copied and len(field.options) > 1)
        self._left_to_tagger = {field.key: as_scores(Copy(0.0, None).logprobs(field, None)) for field in copied}
        unlearnt = {q.field for q in plan.questions if q.key not in learnt or q.key in fitted.uncalibrated}
        self.needs_prompt = fitted.needs_prompt(plan)
        made_on = task.model and (task.model.runtime, task.model.recipe)
        is_other_arithmetic = engine is not None and (engine.info.runtime, engine.info.recipe) != made_on
        adapter = task.wording and task.wording.adapter
        is_other_adapter = bool(adapter and engine and adapter != (engine.adapter and engine.adapter.id))
        self._is_stale = is_other_arithmetic or ((task.stale or is_other_adapter) and self.needs_prompt)
        self._calibrated = set(plan.fields) - unlearnt if fitted.calibrated and not self._is_stale else set()

    def prepare(self, requests: Sequence[Request]) -> list[Prepared]:
        if any(request.cancelled and request.cancelled() for request in requests):
            raise CancelledError("the request was cancelled")
        texts, started = [request.text for request in requests], time.perf_counter()
        vectors = embedded(texts, self._embedder, self._fitted.heads) if self._embedder and texts else {}
        if self._hidden and texts:
            vectors[HIDDEN] = self._hidden.of_many(texts)
            for request in requests:
                request.usage.input_tokens += self._hidden.count_tokens(request.text)
                request.usage.passes += 1
        prepared = [self._prepare(r, {s: rows[row] for s, rows in vectors.items()}) for row, r in enumerate(requests)]
        for request in requests:
            request.usage.seconds += (time.perf_counter() - started) / len(requests)
        return prepared

    def finish(self, prepared: Prepared, reading: Reading, read: Read) -> tuple[Reading | RowError, Calibration]:
        """Adds the tagger's values, and says what the labels vouch for."""
        fitted, request = self._fitted, prepared.request
        overruled = [
            question
            for question in self._plan.questions
            if question.key in fitted.branches
            and question.key in reading.uncorrected
            and is_overruled(reading.uncorrected[question.key].logprobs, fitted.margins.get(question.key))
        ]
        is_enum = (stated_count(q.options) > 1 and not isinstance(q.options[0], bool) for q in overruled)
        if is_hedged := any(is_enum) and len(self._plan.questions) > 1:
            (again,) = read([self._hedged(request, reading)])
            if not isinstance(again, Reading):
                return again, Calibration()
            reading = again
        self._copy(reading, request.text)
        reading.pick([field for field in self._plan.fields if field not in reading.picks])
        if not prepared.is_familiar:
            reading.reasons.append(ReviewReason("unfamiliar_text"))
        if is_hedged or not prepared.is_familiar:
            return reading, Calibration(is_stale=self._is_stale)
        for field, written in reading.written.items():
            if field.key in fitted.values:
                chance = apply_platt(fitted.values[field.key], written.probability)
                reading.written[field] = replace(written, probability=chance)
        unfitted = {*prepared.unfitted, *(question.field for question in overruled)}
        unfitted |= {field for field in reading.written if field.key not in fitted.values}
        return reading, Calibration(self._calibrated - unfitted, fitted.record, self._is_stale)

    def _prepare(self, request: Request, vectors: Mapping[str, Singles]) -> Prepared:
        fitted, text = self._fitted, request.text
        retrieval = {key: score(text, vectors.get(EMBEDDING)) for key, score in self._retrieval.items()}
        heads, known, unfitted = fitted.heads.logprobs(text, vectors, retrieval), dict(self._left_to_tagger), set()
        for question in self._by_heads:
            key = question.key
            known[key] = as_scores(heads[key])
            if key in retrieval and is_overruled(retrieval[key], fitted.margins.get(key)):
                known[key] = as_scores(retrieval[key])
                unfitted.add(question.field)
        corrections = {key: partial(self._corrected, key, heads.get(key)) for key in fitted.branches}
        readout = replace(request.readout, known=known, corrections=corrections, settled=self._settled)
        familiar = fitted.familiar
        is_familiar = familiar is None or familiar.knows(hashed(text) if familiar.by_words else vectors[EMBEDDING])
        return Prepared(replace(request, readout=readout), unfitted, is_familiar)

    def _corrected(self, key: str, head: Floats | None, scores: Scores) -> Scores:
        logprobs = self._fitted.branches[key].logprobs(branch_tables(scores.logprobs, head))
        return corrected_scores(scores, logprobs, self._fitted.margins.get(key), uses_head=head is not None)

    def _hedged(self, request: Request, reading: Reading) -> Request:
        """For a text where the model chose an option of an enum that no label showed.

        Such a text is unlike those that the heads learnt from, in its other fields too. Nothing says whether they
        or the model are right about it, so each gets half the say.
        """

        def mean(fitted: Scores, scores: Scores) -> Scores:
            logprobs = np.logaddexp(scores.logprobs, fitted.logprobs) - np.log(2)
            return replace(scores, logprobs=logprobs, exact=scores.exact | fitted.exact)

        # Anything fitted votes against a question's unseen options, so those questions are the model's alone.
        means = {
            key: partial(mean, fitted) for key, fitted in reading.scores.items() if key not in self._fitted.margins
        }
        return replace(
            request, readout=replace(request.readout, known={}, corrections=means, settled=self._open_fields)
        )

    def _copy(self, reading: Reading, text: str) -> None:
        tagging, started = self._fitted.tagging, time.perf_counter()
        if tagging is None or not self._copies:
            return
        for field, copy in self._copies.read(tagging.tagger, text).items():
            if field.key in tagging.presence:
                if len(field.options) > 1:
                    reading.scores[field.key] = as_scores(copy.logprobs(field, tagging.presence[field.key]))
                reading.picks.pop(field, None)
                reading.pick([field])
                if copy.written and not reading.picks[field]:
                    reading.written[field] = copy.written
        reading.usage.seconds += time.perf_counter() - started
