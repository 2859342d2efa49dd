"""The scorer that reads with a model on a server: the token tree's prompts and steps, with requests for branches."""

import threading
import time
from collections.abc import Callable, Mapping, Sequence
from contextlib import closing
from dataclasses import replace
from functools import partial
from typing import TypeVar

import numpy as np

from fieldwise.core.errors import ROW_ERRORS, PromptTooLongError, RowError, TextTooLongError
from fieldwise.core.results import Usage
from fieldwise.core.runtime import Embedder
from fieldwise.engine.loaded import Engine
from fieldwise.engine.remote import RemoteEngine
from fieldwise.engine.scheduler import Steps
from fieldwise.engine.trie import Scores
from fieldwise.prompts import wording as prompt
from fieldwise.prompts.questions import Asked
from fieldwise.prompts.wording import Wording
from fieldwise.remote.options import Choice, score_choice
from fieldwise.remote.server import Ask, Reply, Server, estimate_tokens
from fieldwise.remote.threads import in_threads
from fieldwise.schema.fields import ChoiceField, Field, OpenField, Question
from fieldwise.scoring.careful import Interview
from fieldwise.scoring.contests import contested
from fieldwise.scoring.effort import Effort
from fieldwise.scoring.label_bias import Corrections, Floats, is_measured
from fieldwise.scoring.reading import Reading
from fieldwise.scoring.remote_script import RemoteScript
from fieldwise.scoring.remote_values import RemoteValue
from fieldwise.scoring.scorer import Readings, Request
from fieldwise.scoring.script import Seen
from fieldwise.scoring.shortlist import OptionIndex, Shortlist
from fieldwise.scoring.spec import TaskSpec
from fieldwise.scoring.strings import is_nearly_stated, weigh_strings, with_unstated
from fieldwise.scoring.tree import TreeScorer, needed_by
from fieldwise.scoring.written import Written

K = TypeVar("K")
T = TypeVar("T")


class _Call(Interview):
    """One text's requests, counted as they are made."""

    def __init__(
        self, server: Server, script: RemoteScript, text: str, usage: Usage, cancelled: Callable[[], bool]
    ) -> None:
        self.text, self.cancelled, self.question_tokens = text, cancelled, 0
        self._server, self._script, self._usage = server, script, usage
        self._slot, self._lock = -1, threading.Lock()

    def send(self, method: Callable[..., Reply], ask: Ask) -> Reply:
        reply = method(replace(ask, slot=self._slot), self.cancelled)
        with self._lock:
            self._slot = reply.slot
            self._usage.input_tokens += reply.input_tokens
            self._usage.cached_tokens += reply.cached_tokens
            self._usage.output_tokens += reply.output_tokens
            self._usage.passes += 1
        return reply

    def together(self, work: Mapping[K, Callable[[], T]]) -> dict[K, T]:
        """All under one prompt. The first goes alone, to wherever the server has that prompt, and leaves the text."""
        first, rest, self._slot = [*work.values()][:1], [*work.values()][1:], -1
        found = [
            *in_threads(first, 1, self.cancelled),
            *in_threads(rest, self._server.requests_at_once, self.cancelled),
        ]
        return dict(zip(work, found, strict=True))

    def scores(self, choices: Mapping[K, Choice], *, prunes: bool) -> dict[K, Scores]:
        self.question_tokens += sum(estimate_tokens(choice.start) for choice in choices.values())
        work = {key: partial(score_choice, self._server, self.send, own, prunes=prunes) for key, own in choices.items()}
        return {key: Scores(np.log(shares), exact, mass) for key, (shares, exact, mass) in self.together(work).items()}

    def ask(self, questions: Mapping[K, Asked]) -> Steps[dict[K, Scores]]:
        yield from ()  # there are no passes to wait for
        return self.in_full(questions)

    def in_full(self, questions: Mapping[K, Asked]) -> dict[K, Scores]:
        self.question_tokens += sum(estimate_tokens(asked.note) for asked in questions.values())
        return self.scores({key: self._script.in_full(own, self.text) for key, own in questions.items()}, prunes=True)


class RemoteScorer:
    def __init__(
        self, spec: TaskSpec, wording: Wording, engine: RemoteEngine, embedder: Embedder | None, *, prunes: bool = True
    ) -> None:
        self.spec, self.engine, self._embedder, self._prunes = spec, engine, embedder, prunes
        self.script = RemoteScript(spec, wording, continues=engine.server.continues)
        self._corrections, self._effort = Corrections(spec), Effort(spec) if spec.profile.asking else None
        self._indexes: dict[Field, OptionIndex] = {
            field: OptionIndex(field, spec.profile, embedder, engine.arrays)
            for field in spec.plan.fields
            if isinstance(field, ChoiceField) and self.script.is_shortlisted(field)
        }
        self._biases: dict[Question, Floats] = {}
        self._measuring = threading.Lock()

    def score(self, requests: Sequence[Request]) -> Readings:
        ended = threading.Event()

        def cancelled() -> bool:
            return ended.is_set() or any(own.cancelled and own.cancelled() for own in requests)

        calls = [partial(self._outcome, own, cancelled) for own in requests]
        try:
            with closing(in_threads(calls, self.engine.server.texts_at_once, cancelled)) as outcomes:
                yield from outcomes
        finally:
            ended.set()

    def explanation(self, text: str) -> str:
        server = self.engine.server
        lines = [f"Messages for {server.name} at {server.connection.root} ({server.kind}):"]
        lines += [f"{message['role']}: {message['content']}" for message in self.script.messages(text)]
        lines.append("Fields, each in requests of its own after that:")
        for field in self.spec.plan.fields:
            is_scored = any(question.field is field for question in self.spec.plan.questions)
            how = ["scored from the tokens that the server shows"] * is_scored
            how += ["written by the server, and checked here"] * isinstance(field, OpenField)
            lines += [f"  {field.pointer or '(root)'}  {prompt.opening(field, {})}  {', then '.join(how)}"] * bool(how)
        return "\n".join(lines)

    def _outcome(self, request: Request, cancelled: Callable[[], bool]) -> Reading | RowError:
        """Only the server knows how much fits, so a text is truncated by trying."""
        server, text, started = self.engine.server, request.text, time.perf_counter()
        try:
            while True:
                try:
                    with server.turn:
                        return self._read(request, _Call(server, self.script, text, request.usage, cancelled))
                except TextTooLongError as error:
                    if not self.spec.truncate or len(text) < 32:
                        raise
                    text = text[: int(len(text) * min(0.9 * error.limit / error.tokens, 0.8))]
        except ROW_ERRORS as error:
            return error
        finally:
            request.usage.seconds += time.perf_counter() - started

    def _read(self, request: Request, call: _Call) -> Reading:
        plan, only = self.spec.plan, request.only
        reading = Reading(plan, dict(request.given), usage=request.usage, truncated=call.text != request.text)
        fields = dict.fromkeys(f for f in plan.fields if only is None or f in only or needed_by(only, f))
        asked = [q for q in plan.questions if q.field in fields and q.key not in reading.scores]
        self._measure_biases(asked, call.cancelled)
        for level in plan.levels:
            now = [field for field in fields if field.level == level]
            seen = {f: {n: reading.value_of(n) for n in f.needs if n.applies(reading.picks)} for f in now}
            self._read_fields(request, call, reading, asked, seen)
            losers, settled = contested(reading, [] if self.spec.independent else now)
            losers = [field for field in losers if len(field.options) == 1 or not request.weighs(self.spec, field)]
            for field in losers:
                del reading.picks[field], reading.written[field]
            self._read_fields(request, call, reading, asked, {f: {**seen[f], **settled} for f in losers})
        reading.question_tokens = call.question_tokens
        return reading

    def _read_fields(
        self, request: Request, call: _Call, reading: Reading, asked: list[Question], seen: Mapping[Field, Seen]
    ) -> None:
        """Scores and picks the fields that are the keys of `seen`, and then writes those that are open and stated."""
        questions, opened = [q for q in asked if q.field in seen], [f for f in seen if isinstance(f, OpenField)]
        cheap = self._read_cheaply(call, questions, [field for field in opened if len(field.options) == 1], seen)
        scores = {question: cheap[question] for question in questions if question in cheap}
        if self._effort:
            retrieved = [question for question in questions if question.field in self._indexes]
            in_full, conclude = self._effort.plan({q: cheap.get(q) for q in questions}, seen, retrieved)
            reading.careful.update(question.field for question, _ in in_full)
            scores = conclude(call.in_full(in_full))
        reading.scores |= {q.key: request.revise(q, own) if request.revise else own for q, own in scores.items()}
        reading.pick(seen)
        weighed = [field for field in opened if request.weighs(self.spec, field)]
        stated = [
            f for f in opened if reading.is_stated(f) or (f in weighed and is_nearly_stated(self.spec, reading, f))
        ]
        for field, written in call.together({f: partial(self._write, call, f, seen[f]) for f in stated}).items():
            reading.written[field] = with_unstated(self.spec, field, written, cheap.get(field))
        if weighed and self._effort:
            list(weigh_strings(self.spec, self._effort, call, reading, weighed, list(seen)))

    def _read_cheaply(
        self, call: _Call, questions: list[Question], required: list[OpenField], seen: Mapping[Field, Seen]
    ) -> dict[Question | Field, Scores]:
        """By question, and by field for whether the text gives the `required` ones at all."""
        script, corrected, lists = self.script, self._corrections.corrected, self._shortlists(questions, call.text)
        keyed = [question for question in questions if self._is_keyed(question)]
        choices: dict[Question | Field, Choice] = {q: script.choice(q, call.text, seen[q.field]) for q in keyed}
        if self._effort:
            choices |= {field: script.presence(field, call.text, seen[field]) for field in required}
        else:
            voted = ((q, own.picks) for q, own in lists.items() if len(own.picks) > 1)
            choices |= {q: script.choice(q, call.text, seen[q.field], picks) for q, picks in voted}
        found = call.scores(choices, prunes=self._prunes)
        found |= {q: corrected(found[q], q.options, self._biases.get(q)) for q in keyed}
        for q, (retrieval, picks, _) in lists.items():
            votes = Scores(np.zeros(1), np.ones(1, np.bool_))
            votes = corrected(found[q], [q.options[pick] for pick in picks]) if q in found else votes
            found[q] = lists[q].scores() if self._effort else self._indexes[q.field].combine(retrieval, picks, votes)
            found[q].exact[picks] = votes.exact
        return found

    def _is_keyed(self, question: Question) -> bool:
        """Whether it is read from its key. Independent choices are only asked in full, where the profile does that."""
        only_asks = self.spec.independent and self._effort and not isinstance(question.field, OpenField)
        return not (only_asks or question.field in self._indexes)

    def _shortlists(self, questions: list[Question], text: str) -> dict[Question, Shortlist]:
        indexes = {question: self._indexes[question.field] for question in questions if question.field in self._indexes}
        embedding = self._embedder.embed([text])[0] if self._embedder and indexes else None
        retrieved = {question: index.retrieval_scores(text, embedding) for question, index in indexes.items()}
        return {q: Shortlist(own, indexes[q].shortlist(own), None) for q, own in retrieved.items()}

    def _write(self, call: _Call, field: OpenField, seen: Seen) -> Written:
        script, spec = self.script, self.spec
        begun, told = (script.messages(call.text, script.note(field, is_begun=own)) for own in (True, False))
        value = RemoteValue(
            self.engine.server, call.send, begun, told, prompt.opening(field, seen), script.is_last(field)
        )
        return value.write(field, call.text, spec.locale, copies=bool(spec.profile.copying))

    def _measure_biases(self, asked: list[Question], cancelled: Callable[[], bool]) -> None:
        """Once for each question, from its answers to texts about nothing."""
        script, arrays, texts = self.script, self.engine.arrays, self.spec.profile.neutral_texts
        with self._measuring:
            biased = (q for q in asked if q not in self._biases and self._is_keyed(q) and is_measured(self.spec, q))
            keys = {q: ("label bias", texts, self._prunes, script.choice(q, "", {})) for q in biased}
            neutral = {question: arrays.load(key) or [] for question, key in keys.items()}
            missing = [question for question in keys if not neutral[question]]
            for text in texts:
                call = _Call(self.engine.server, script, text, Usage(), cancelled)
                try:
                    found = call.scores({q: script.choice(q, text, {}) for q in missing}, prunes=self._prunes)
                except TextTooLongError as error:
                    remedy = f"shorten the descriptions and examples, or {self.engine.server.context_remedy}"
                    raise PromptTooLongError(f"the schema's prompt leaves no room for a text; {remedy}") from error
                for question in missing:
                    neutral[question].append(found[question].logprobs)
            for question in missing:
                arrays.save(keys[question], neutral[question])
            self._biases |= {q: self._corrections.bias(q.options, np.array(own)) for q, own in neutral.items()}


ModelScorer = TreeScorer | RemoteScorer


def model_scorer(
    spec: TaskSpec, wording: Wording, engine: Engine, embedder: Embedder | None, *, prunes: bool = True
) -> ModelScorer:
    """The scorer that reads with this model, here or on a server."""
    if isinstance(engine, RemoteEngine):
        return RemoteScorer(spec, wording, engine, embedder, prunes=prunes)
    return TreeScorer(spec, wording, engine, embedder, prunes=prunes)
