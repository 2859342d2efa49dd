"""The scorer that reads with a model on a server: the token tree's prompts, and a request for each branch."""

import threading
import time
from collections.abc import Callable, Mapping, Sequence
from contextlib import closing
from dataclasses import replace
from functools import partial
from typing import Any, TypeVar

import numpy as np

from fieldwise.core.errors import ROW_ERRORS, PromptTooLongError, RowError, TextTooLongError
from fieldwise.core.results import Usage
from fieldwise.core.runtime import Embedder
from fieldwise.engine.loaded import Engine
from fieldwise.engine.remote import RemoteEngine
from fieldwise.engine.trie import Scores
from fieldwise.prompts import wording as prompt
from fieldwise.prompts.wording import Wording
from fieldwise.remote.answers import closed_object
from fieldwise.remote.options import Choice, score_choice
from fieldwise.remote.schemas import portable
from fieldwise.remote.server import Ask, Messages, Reply
from fieldwise.remote.threads import in_threads
from fieldwise.schema.fields import STATED, ChoiceField, Field, OpenField, Question
from fieldwise.scoring.contests import contested
from fieldwise.scoring.label_bias import Corrections, Floats, has_label_bias
from fieldwise.scoring.open_fields import Written
from fieldwise.scoring.reading import Reading
from fieldwise.scoring.remote_values import RemoteValue, beginnings
from fieldwise.scoring.scorer import Readings, Request
from fieldwise.scoring.script import Seen
from fieldwise.scoring.shortlist import OptionIndex, narrowed_to
from fieldwise.scoring.spec import TaskSpec
from fieldwise.scoring.tree import TreeScorer, needed_by

K = TypeVar("K")
T = TypeVar("T")


class _Call:
    """One text's requests, counted as they are made."""

    def __init__(self, text: str, usage: Usage, cancelled: Callable[[], bool]) -> None:
        self.text, self.cancelled, self._usage, self._lock = text, cancelled, usage, threading.Lock()
        self._slot = -1

    def send(self, method: Callable[..., Reply], ask: Ask) -> Reply:
        reply = method(replace(ask, slot=self._slot), self.cancelled)
        with self._lock:
            self._slot = reply.slot
            self._usage.input_tokens += reply.input_tokens
            self._usage.cached_tokens += reply.cached_tokens
            self._usage.output_tokens += reply.output_tokens
            self._usage.passes += 1
        return reply


class RemoteScript:
    """A schema as a server sees it: the messages, and what each question may be answered with."""

    def __init__(self, spec: TaskSpec, wording: Wording, *, continues: bool) -> None:
        self._spec, self.wording, self._continues = spec, wording, continues

    def is_shortlisted(self, field: Field) -> bool:
        return field.key in self.wording.shortlisted

    def is_last(self, field: Field) -> bool:
        return prompt.verbalizers(field, [None], alone=self._spec.independent)[0].endswith("}")

    def note(self, field: Field, *, is_begun: bool) -> str:
        """A model whose answer is not begun for it has to be told which field is wanted."""
        if self._spec.independent:
            return prompt.field_note(field, self._spec.examples)
        return "" if is_begun else prompt.field_note(field, ())

    def messages(self, text: str, note: str) -> Messages:
        *earlier, last = self.wording.messages()
        return [*earlier, {"role": "user", "content": last["content"] + text.strip() + note}]

    def choice(self, question: Question, text: str, seen: Seen, shortlist: Sequence[int] | None = None) -> Choice:
        field = shown = question.field
        note, options, schema = "", question.options, None
        if isinstance(field, ChoiceField) and shortlist:
            shown = narrowed_to(field, shortlist)
            note, options = prompt.shortlist_note(shown), shown.options
        endings, owners = prompt.verbalizers(field, options, alone=self._spec.independent), [*range(len(options))]
        if options[0] is STATED:
            stated = beginnings(field) if isinstance(field, OpenField) else [" {"]
            endings, owners = [*stated, endings[-1]], [0] * len(stated) + [1]
            own = (
                dict(portable(field.schema)) if isinstance(field, OpenField) else closed_object({"_": {"type": "null"}})
            )
            schema = ({"$defs": own.pop("$defs")} if "$defs" in own else {}) | {"anyOf": [own, {"type": "null"}]}
        start = prompt.opening(field, seen, question.member)
        return Choice(
            self.messages(text, self.note(shown, is_begun=self._continues) or note), start, endings, owners, schema
        )


class RemoteScorer:
    def __init__(
        self, spec: TaskSpec, wording: Wording, engine: RemoteEngine, embedder: Embedder | None, *, prunes: bool = True
    ) -> None:
        self.spec, self.engine, self._embedder, self._prunes = spec, engine, embedder, prunes
        self.script, self._corrections = (
            RemoteScript(spec, wording, continues=engine.server.continues),
            Corrections(spec),
        )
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
        server, script = self.engine.server, self.script
        lines = [f"Messages for {server.name} at {server.connection.root} ({server.kind}):"]
        lines += [f"{message['role']}: {message['content']}" for message in script.messages(text, "")]
        lines.append("Fields, each in requests of its own after that:")
        for field in self.spec.plan.fields:
            count = sum(question.field is field for question in self.spec.plan.questions)
            how = ["scored from the tokens that the server shows"] * bool(count)
            how += ["written under the server's constraint, and checked here"] * isinstance(field, OpenField)
            lines += [f"  {field.pointer or '(root)'}  {prompt.opening(field, {})}  {', then '.join(how)}"] * bool(how)
        return "\n".join(lines)

    def _outcome(self, request: Request, cancelled: Callable[[], bool]) -> Reading | RowError:
        """Only the server knows how much fits, so a text is truncated by trying."""
        text, started = request.text, time.perf_counter()
        try:
            while True:
                try:
                    with self.engine.server.turn:
                        return self._read(request, _Call(text, request.usage, cancelled))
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
        reading.question_tokens = sum(self.engine.count_tokens(prompt.opening(q.field, {}, q.member)) for q in asked)
        self._measure_biases(asked, call.cancelled)
        for level in plan.levels:
            now = [field for field in fields if field.level == level]
            seen = {f: {n: reading.value_of(n) for n in f.needs if n.applies(reading.picks)} for f in now}
            self._read_fields(request, call, reading, asked, seen)
            losers, settled = contested(reading, [] if self.spec.independent else now)
            for field in losers:
                del reading.picks[field], reading.written[field]
            self._read_fields(request, call, reading, asked, {f: {**seen[f], **settled} for f in losers})
        return reading

    def _read_fields(
        self, request: Request, call: _Call, reading: Reading, asked: list[Question], seen: Mapping[Field, Seen]
    ) -> None:
        """Picks the fields that are the keys of `seen`, and then writes those that are open and stated."""
        questions = {q: partial(self._score, call, q, seen[q.field]) for q in asked if q.field in seen}
        for question, scores in self._together(call, questions).items():
            reading.scores[question.key] = request.revise(question, scores) if request.revise else scores
        reading.pick(seen)
        stated = [field for field in seen if isinstance(field, OpenField) and reading.is_stated(field)]
        reading.written |= self._together(call, {f: partial(self._write, call, f, seen[f]) for f in stated})

    def _together(self, call: _Call, work: Mapping[K, Callable[[], T]]) -> dict[K, T]:
        """The first goes alone, so that the others find the text in the server's cache."""
        first, rest = [*work.values()][:1], [*work.values()][1:]
        found = [
            *in_threads(first, 1, call.cancelled),
            *in_threads(rest, self.engine.server.requests_at_once, call.cancelled),
        ]
        return dict(zip(work, found, strict=True))

    def _score(self, call: _Call, question: Question, seen: Seen) -> Scores:
        field, corrected = question.field, self._corrections.corrected
        if field not in self._indexes:
            return corrected(self._ask(call, question, seen), question.options, self._biases.get(question))
        index = self._indexes[field]
        retrieval = index.retrieval_scores(call.text, self._embedder.embed([call.text])[0] if self._embedder else None)
        picks, votes = index.shortlist(retrieval), Scores(np.zeros(1), np.ones(1, np.bool_))
        if len(picks) > 1:
            votes = corrected(self._ask(call, question, seen, picks), [field.options[pick] for pick in picks])
        scores = index.combine(retrieval, picks, votes)
        scores.exact[picks] = votes.exact
        return scores

    def _ask(self, call: _Call, question: Question, seen: Seen, shortlist: list[int] | None = None) -> Scores:
        choice = self.script.choice(question, call.text, seen, shortlist)
        shares = score_choice(self.engine.server, call.send, choice, prunes=self._prunes)
        return Scores(np.log(shares.probabilities), shares.exact, shares.allowed_mass)

    def _write(self, call: _Call, field: OpenField, seen: Seen) -> Written:
        script, value = (
            self.script,
            RemoteValue(self.engine.server, call.send, field, call.text, prompt.opening(field, seen)),
        )
        begun, told = (script.messages(call.text, script.note(field, is_begun=own)) for own in (True, False))
        return value.continued(begun) or value.constrained(told, is_last=script.is_last(field))

    def _measure_biases(self, asked: list[Question], cancelled: Callable[[], bool]) -> None:
        """Once for each question, from its answers to texts about nothing."""
        biased = [
            q for q in asked if has_label_bias(q.options) and not (q.field.read_as_is or q.field in self._indexes)
        ]
        with self._measuring:
            keys = {q: self._bias_key(q) for q in biased if q not in self._biases}
            neutral = {question: self.engine.arrays.load(key) or [] for question, key in keys.items()}
            missing = [question for question in keys if not neutral[question]]
            for text in self.spec.profile.neutral_texts if missing else ():
                call = _Call(text, Usage(), cancelled)
                try:
                    found = self._together(call, {q: partial(self._ask, call, q, {}) for q in missing})
                except TextTooLongError as error:
                    remedy = f"shorten the descriptions and examples, or {self.engine.server.context_remedy}"
                    raise PromptTooLongError(f"the schema's prompt leaves no room for a text; {remedy}") from error
                for question in missing:
                    neutral[question].append(found[question].logprobs)
            for question in missing:
                self.engine.arrays.save(keys[question], neutral[question])
            self._biases |= {q: self._corrections.bias(q.options, np.array(own)) for q, own in neutral.items()}

    def _bias_key(self, question: Question) -> Any:
        return "label bias", self.spec.profile.neutral_texts, self._prunes, self.script.choice(question, "", {})


ModelScorer = TreeScorer | RemoteScorer


def model_scorer(
    spec: TaskSpec, wording: Wording, engine: Engine, embedder: Embedder | None, *, prunes: bool = True
) -> ModelScorer:
    """The scorer that reads with this model, here or on a server."""
    if isinstance(engine, RemoteEngine):
        return RemoteScorer(spec, wording, engine, embedder, prunes=prunes)
    return TreeScorer(spec, wording, engine, embedder, prunes=prunes)
