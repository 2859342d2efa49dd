"""The back end for a model on a server: the same prompts as in this process, with a request for each branch."""

import threading
from collections.abc import Callable, Generator, Mapping, Sequence
from contextlib import closing
from dataclasses import replace
from functools import partial
from typing import TypeVar

import numpy as np

from fieldwise.backends.remote.answers import closed_object, one_of
from fieldwise.backends.remote.engine import RemoteEngine
from fieldwise.backends.remote.options import Choice, score_choice
from fieldwise.backends.remote.schemas import portable
from fieldwise.backends.remote.server import Ask, Messages, Reply, estimate_tokens
from fieldwise.backends.remote.threads import in_threads
from fieldwise.backends.remote.values import RemoteValue, beginnings
from fieldwise.core.errors import ROW_ERRORS, PromptTooLongError, RowError, TextTooLongError
from fieldwise.core.results import Usage
from fieldwise.engine.scheduler import Job, Steps
from fieldwise.engine.trie import Scores
from fieldwise.learn.softmax import Floats
from fieldwise.read import wording as prompt
from fieldwise.read.backend import Keyed, Seen
from fieldwise.read.demonstrations import NEUTRAL_TEXTS
from fieldwise.read.questions import Asked, asking_wording
from fieldwise.read.task import Task
from fieldwise.schema.fields import ABSENT, STATED, Field, OpenField, Question
from fieldwise.values.aligning import loosened
from fieldwise.values.written import Written

K = TypeVar("K")
T = TypeVar("T")


class RemoteBackend:
    def __init__(self, task: Task, wording: prompt.Wording, engine: RemoteEngine, *, prunes: bool = True) -> None:
        self.task, self.server, self.prunes, self._arrays = task, engine.server, prunes, engine.arrays
        self._wording, self._asking = wording, asking_wording(task.plan.root, task.instructions)
        self._measuring, self._running = threading.Lock(), threading.local()

    def open(self, text: str, usage: Usage, cancelled: Callable[[], bool] | None) -> "_Session":
        return _Session(self, text, usage, self._running.cancelled)

    def run(self, jobs: list[Job[T]]) -> Generator[T | RowError, None, None]:
        ended = threading.Event()

        def cancelled() -> bool:
            return ended.is_set() or any(job.cancelled and job.cancelled() for job in jobs)

        def finish(job: Job[T]) -> T | RowError:
            self._running.cancelled = cancelled
            with self.server.turn:
                job.advance()  # to its end, since a session here never waits for a pass
            return job.error if isinstance(job.error, ROW_ERRORS) else job.outcome()

        try:
            with closing(
                in_threads([partial(finish, job) for job in jobs], self.server.texts_at_once, cancelled)
            ) as run:
                yield from run
        finally:
            ended.set()

    def show(self, text: str, *, asked: bool) -> str:
        lines = [f"{message['role']}: {message['content']}" for message in self.messages(text, asked=asked)]
        return "\n".join(
            [f"Messages for {self.server.name} at {self.server.connection.root} ({self.server.kind}):", *lines]
        )

    def messages(self, text: str, note: str = "", *, asked: bool = False) -> Messages:
        *earlier, last = (self._asking if asked else self._wording).messages()
        return [*earlier, {"role": "user", "content": last["content"] + text.strip() + note}]

    def note(self, field: Field, *, is_begun: bool) -> str:
        """A model whose answer is not begun for it has to be told which field is wanted."""
        if self.task.independent:
            return prompt.field_note(field, self.task.examples)
        return "" if is_begun else prompt.field_note(field, ())

    def choice(self, question: Question, text: str, seen: Seen) -> Choice:
        field, alone = question.field, self.task.independent
        messages = self.messages(text, self.note(field, is_begun=self.server.continues))
        start = prompt.opening(field, seen, question.member)
        if question.options[0] is not STATED:
            endings = prompt.endings(question, alone=alone)
            schema = one_of([None if option is ABSENT else option for option in question.options])
            return Choice(messages, start, endings, range(len(endings)), schema, prompt.may_be_unstated(field))
        stated, schema = [" {"], closed_object({"_": {"type": "null"}})
        if isinstance(field, OpenField):
            loose = loosened(field) or field.schema
            stated, schema = beginnings(loose), dict(portable(loose))
        definitions = {"$defs": schema.pop("$defs")} if "$defs" in schema else {}
        endings, options = [*stated, f" null{prompt.closing(field, alone=alone)}"], [0] * len(stated) + [1]
        return Choice(messages, start, endings, options, definitions | {"anyOf": [schema, {"type": "null"}]})

    def priors(self, questions: Sequence[Question], cancelled: Callable[[], bool]) -> dict[Question, Floats]:
        keys = {q: ("priors", NEUTRAL_TEXTS, self.prunes, self.choice(q, "", {})) for q in questions}
        with self._measuring:
            rows = {question: self._arrays.load(key) or [] for question, key in keys.items()}
            missing = [question for question in questions if not rows[question]]
            for text in NEUTRAL_TEXTS:
                choices = {question: self.choice(question, text, {}) for question in missing}
                try:
                    found = _Session(self, text, Usage(), cancelled).choose(choices, prunes=self.prunes)
                except TextTooLongError as error:
                    remedy = f"shorten the descriptions and examples, or {self.server.context_remedy}"
                    raise PromptTooLongError(f"the schema's prompt leaves no room for a text; {remedy}") from error
                for question in missing:
                    rows[question].append(found[question].logprobs)
            for question in missing:
                self._arrays.save(keys[question], rows[question])
        return {question: np.array(logprobs) for question, logprobs in rows.items()}


class _Session:
    """One text's requests, counted as they are made."""

    def __init__(self, backend: RemoteBackend, text: str, usage: Usage, cancelled: Callable[[], bool]) -> None:
        self.text, self.question_tokens = text, 0
        self._backend, self._server, self._usage, self._cancelled = backend, backend.server, usage, cancelled
        self._slot, self._lock = -1, threading.Lock()

    def priors(self, questions: Sequence[Question]) -> Steps[Mapping[Question, Floats]]:
        return _at_once(self._backend.priors(questions, self._cancelled))

    def score(self, keyed: Sequence[Keyed]) -> Steps[dict[Question, Scores]]:
        choices = {question: self._backend.choice(question, self.text, seen) for question, seen, *_ in keyed}
        return _at_once(self.choose(choices, prunes=self._backend.prunes))

    def ask(self, questions: Mapping[K, Asked]) -> Steps[dict[K, Scores]]:
        self.question_tokens += sum(estimate_tokens(asked.note) for asked in questions.values())
        choices = {
            key: Choice(self._backend.messages(self.text, note, asked=True), "", answers, range(len(answers)))
            for key, (note, answers) in questions.items()
        }
        return _at_once(self.choose(choices, prunes=True))

    def write(self, fields: Mapping[OpenField, Seen]) -> Steps[dict[OpenField, Written]]:
        return _at_once(self._together({field: partial(self._write, field, seen) for field, seen in fields.items()}))

    def shortened(self, error: TextTooLongError) -> "_Session":
        """Only the server knows how much fits, so a text is cut by trying."""
        if len(self.text) < 32:
            raise error
        kept = int(len(self.text) * min(0.9 * error.limit / error.tokens, 0.8))
        return _Session(self._backend, self.text[:kept], self._usage, self._cancelled)

    def close(self) -> None:
        """The server frees its own cache."""

    def choose(self, choices: Mapping[K, Choice], *, prunes: bool) -> dict[K, Scores]:
        self.question_tokens += sum(estimate_tokens(choice.start) for choice in choices.values())
        work = {key: partial(score_choice, self._server, self._send, c, prunes=prunes) for key, c in choices.items()}
        return {key: Scores(np.log(shares), exact, mass) for key, (shares, exact, mass) in self._together(work).items()}

    def _write(self, field: OpenField, seen: Seen) -> Written:
        backend, task = self._backend, self._backend.task
        begun, told = (backend.messages(self.text, backend.note(field, is_begun=flag)) for flag in (True, False))
        is_last = prompt.closing(field, alone=task.independent) == "}"
        value = RemoteValue(self._server, self._send, begun, told, prompt.opening(field, seen), is_last)
        return value.write(field, self.text, task.locale)

    def _send(self, method: Callable[..., Reply], ask: Ask) -> Reply:
        reply = method(replace(ask, slot=self._slot), self._cancelled)
        with self._lock:
            self._slot = reply.slot
            self._usage.input_tokens += reply.input_tokens
            self._usage.cached_tokens += reply.cached_tokens
            self._usage.output_tokens += reply.output_tokens
            self._usage.passes += 1
        return reply

    def _together(self, work: Mapping[K, Callable[[], T]]) -> dict[K, T]:
        """All under one prompt. The first goes alone, to wherever the server has that prompt, and leaves the text."""
        calls, self._slot = list(work.values()), -1
        first = list(in_threads(calls[:1], 1, self._cancelled))
        rest = list(in_threads(calls[1:], self._server.requests_at_once, self._cancelled))
        return dict(zip(work, first + rest, strict=True))


def _at_once(outcome: T) -> Steps[T]:
    yield from ()
    return outcome
