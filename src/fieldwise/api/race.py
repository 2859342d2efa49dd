"""Reads a text in parallel, then has the same model write the same JSON token by token, and times both.

The token-by-token side gets every advantage that does not change its method: a cached prompt, the same shortlists,
a grammar compiled beforehand, and no pass of their own for the tokens that it forces. Its prompt is the frozen
model's, which the parallel side shares unless an adapter has its own.
"""

import json
import time
from collections.abc import Callable, Sequence
from dataclasses import asdict, dataclass, replace
from functools import partial
from statistics import median, median_low
from typing import Any

from fieldwise.api.model import generation_request
from fieldwise.backends.local import LocalBackend
from fieldwise.core.arguments import Text, as_text
from fieldwise.core.errors import InputError, SchemaError, TextTooLongError
from fieldwise.core.results import Generation, Result, Usage
from fieldwise.core.values import identity
from fieldwise.engine.chat import Frame
from fieldwise.engine.generation import stream
from fieldwise.engine.loaded import Engine
from fieldwise.engine.scheduler import Job, Steps
from fieldwise.predict.pipeline import Pipeline
from fieldwise.read.reader import Request
from fieldwise.read.task import make_task
from fieldwise.read.wording import field_note, is_one_question, shortlist_note
from fieldwise.schema.computed import CHECKS, COMPUTED
from fieldwise.schema.fields import ABSENT, ChoiceField, ObjectField, SetField, narrowed_to

BASELINE = (
    "Token by token is the same model and runtime, with its prompt cached too, constrained to the schema. "
    "It skips forced tokens: keys and punctuation take no pass of their own."
)

_BUDGET, _BUDGET_PER_FIELD = 1024, 32  # tokens
_WARM_UP_SCHEMA, _WARM_UP_TEXT = {"is_greeting": "bool", "is_question": "bool"}, "Hello."


@dataclass(frozen=True, slots=True)
class Lap:
    """One side's JSON value for one text. `seconds` is wall-clock time around the whole call."""

    value: Any
    seconds: float
    usage: Usage
    cut_short: bool


@dataclass(frozen=True, slots=True)
class Comparison:
    """One field's value on each side; ABSENT where it is left out."""

    pointer: str
    parallel: Any
    token_by_token: Any
    agrees: bool


class Race:
    def __init__(self, pipeline: Pipeline) -> None:
        """Raises `SchemaError` where only the parallel side can keep to the schema. Needs no model."""
        if pipeline.task.independent and not is_one_question(pipeline.task.plan.fields):
            raise InputError("independent fields share no prompt that could be raced; give the task's schema instead")
        self._pipeline = pipeline
        plan = pipeline.task.plan
        budget = _BUDGET + _BUDGET_PER_FIELD * (len(plan.fields) + len(plan.questions))
        try:
            self._request = generation_request("text", _for_generation(plan.schema.document), max_tokens=budget)
        except SchemaError as error:
            prefix = "no race is possible, since token by token, "
            raise SchemaError((path, prefix + problem) for path, problem in error.problems) from error

    def check_length(self, text: str) -> None:
        """Takes no pass. The parallel side would read a long text in windows, which the other side cannot."""
        engine, (*earlier, last) = self._pipeline.engine(), self._messages(text)
        frame = Frame(engine.chat, [*earlier, last | {"content": ""}])
        needed = len(frame.prefix) + len(frame.text_tokens(last["content"])) + len(frame.branch_tokens("", ""))
        if needed >= (limit := engine.info.context_length):
            raise TextTooLongError(
                f"this text cannot be raced: with the schema it has {needed:,} tokens, and token by token the model "
                f"holds {limit:,}; shorten it, or extract without a race",
                needed,
                limit,
            )

    def cache_prompts(self, cancelled: Callable[[], bool] | None = None) -> None:
        """All that either side may read under, whatever the text."""
        backend = self._backend()
        asking = () if backend.adapter else (backend.asking_frame,)
        for frame in (*asking, backend.frame, self._writing_frame()):
            _cache(backend.engine, frame, cancelled)
        _ = backend.engine.vocabulary

    def parallel(self, text: Text, cancelled: Callable[[], bool] | None = None) -> tuple[Lap, Result[Any]]:
        started = time.perf_counter()
        result = self._pipeline.predict(text, cancelled)
        seconds = time.perf_counter() - started
        cut_short = any(reason.code == "cut_short" for reason in result.review_reasons)
        return Lap(result.to_dict()["value"], seconds, result.usage, cut_short), result

    def token_by_token(
        self,
        text: str,
        cancelled: Callable[[], bool] | None = None,
        on_text: Callable[[str], None] = lambda piece: None,
    ) -> Lap:
        started = time.perf_counter()
        request = replace(self._request, messages=self._messages(as_text(text)))
        for piece in stream(self._pipeline.engine(), request, cancelled):
            if isinstance(piece, str):
                on_text(piece)
        assert isinstance(piece, Generation)
        seconds = time.perf_counter() - started
        return Lap(json.loads(piece.text), seconds, piece.usage, piece.finish_reason == "length")

    def compare(self, parallel: Lap, token_by_token: Lap) -> list[Comparison]:
        """Every field that holds a value of its own, in declared order. A set's order does not count."""
        compared = {}
        for field in self._pipeline.task.plan.fields:
            ours, theirs = _at(parallel.value, field.path), _at(token_by_token.value, field.path)
            is_opened = isinstance(field, ObjectField) and isinstance(ours, dict) and isinstance(theirs, dict)
            is_reached = all(isinstance(_at(lap.value, field.path[:-1]), dict) for lap in (parallel, token_by_token))
            is_other_variant = field.variant is not None and ours is theirs is ABSENT
            if not is_opened and not is_other_variant and (is_reached or not field.path):
                same = _key(ours, isinstance(field, SetField)) == _key(theirs, isinstance(field, SetField))
                compared[field.pointer] = Comparison(field.pointer, ours, theirs, same)
        return list(compared.values())

    def measure(self, first_text: str, warm_texts: Sequence[str], on_lap: Callable[[], None]) -> dict[str, Any]:
        """Times a first call and the warm ones, the sides taking turns. The schema must be new to the model.

        A first call counts all that its side needs for a schema, and nothing that a model needs only once.
        What both sides need is done once, and counts for both.
        """
        engine = self._load(first_text)
        set_up = _seconds(self._backend)
        shortlists = _seconds(lambda: self.check_length(max(first_text, *warm_texts, key=len)))
        frames = (self._backend().frame, self._writing_frame())
        distinct = {frame.prefix: frame for frame in frames}
        prompts = {prefix: _seconds(partial(_cache, engine, frame, None)) for prefix, frame in distinct.items()}
        ours, theirs = list[Lap](), list[Lap]()
        for text in (first_text, *warm_texts):
            if len(ours) == 1:  # a later text may be the first to need one of them
                self.cache_prompts()
            ours.append(self.parallel(text)[0])
            on_lap()
            theirs.append(self.token_by_token(text))
            on_lap()
        compared = [field for laps in zip(ours, theirs, strict=True) for field in self.compare(*laps)]

        def shared(first: Lap, frame: Frame) -> float:
            """Fitted heads may not use the prompt, and one too large to keep is part of every lap."""
            return shortlists + (prompts[frame.prefix] if first.usage.cached_tokens >= len(frame.prefix) else 0.0)

        parallel = _summary(ours, set_up + shared(ours[0], frames[0]))
        token_by_token = _summary(theirs, shared(theirs[0], frames[1]))
        return {
            "fields": sum(not isinstance(field, ObjectField) for field in self._pipeline.task.plan.fields),
            "parallel": parallel,
            "token_by_token": token_by_token,
            "speedup": token_by_token["warm_seconds"] / parallel["warm_seconds"],
            "agreement": {
                "agreed": sum(field.agrees for field in compared),
                "compared": len(compared),
                "differing_fields": list(dict.fromkeys(field.pointer for field in compared if not field.agrees)),
            },
        }

    def _load(self, text: str) -> Engine:
        """Runtimes ready their weights and kernels on first use, so a small schema is raced beforehand."""
        engine = self._pipeline.engine()
        small = Race(Pipeline(make_task(_WARM_UP_SCHEMA, effort="fast"), engine))
        small.token_by_token(_WARM_UP_TEXT)
        small.parallel(_WARM_UP_TEXT)
        if self._pipeline.wording().shortlisted and (embedder := self._pipeline.embedder_for(text)):
            embedder.embed([_WARM_UP_TEXT])
        return engine

    def _backend(self) -> LocalBackend:
        if not isinstance(backend := self._pipeline.reader().backend, LocalBackend):
            raise InputError("a race needs a model on this machine; leave --base-url out")
        return backend

    def _writing_frame(self) -> Frame:
        return Frame(self._pipeline.engine().chat, self._pipeline.reader().wording.messages())

    def _messages(self, text: str) -> list[dict[str, str]]:
        task, reader, notes = self._backend().task, self._pipeline.reader(), ""
        if task.independent:
            notes = "".join(field_note(question.field, task.examples) for question in task.plan.questions)
        for question, scores in reader.retrieve(Request(text, self._pipeline.readout)).items():
            assert isinstance(question.field, ChoiceField)
            notes += shortlist_note(narrowed_to(question.field, scores.exact.nonzero()[0].tolist()))
        *earlier, last = reader.wording.messages()
        return [*earlier, last | {"content": last["content"] + text.strip() + notes}]


def _cache(engine: Engine, frame: Frame, cancelled: Callable[[], bool] | None) -> None:
    def steps() -> Steps[None]:
        yield from engine.prefixes.prepare(frame.prefix, usage)
        with engine.prefixes.use(frame.prefix, usage):
            return

    usage = Usage()
    engine.scheduler.run(Job(steps(), usage, cancelled))


def _seconds(work: Callable[[], object]) -> float:
    started = time.perf_counter()
    work()
    return time.perf_counter() - started


def _for_generation(schema: Any) -> Any:
    """A grammar for the whole object cannot hold a value to the text, so spans are written as plain strings.

    Computed fields and checks are code's work on either side, and cost this one no tokens.
    """
    if isinstance(schema, list):
        return [_for_generation(item) for item in schema]
    if not isinstance(schema, dict):
        return schema
    if isinstance(properties := schema.get("properties"), dict):
        computed = [name for name, part in properties.items() if isinstance(part, dict) and COMPUTED in part]
        schema = schema | {"properties": {name: part for name, part in properties.items() if name not in computed}}
        if isinstance(required := schema.get("required"), list):
            schema["required"] = [name for name in required if name not in computed]
    return {
        key: value if key in ("const", "enum") and not isinstance(value, dict) else _for_generation(value)
        for key, value in schema.items()
        if key not in ("x-span", COMPUTED, CHECKS) or isinstance(value, dict)  # a dict is a field of that name
    }


def _at(value: Any, path: Sequence[str]) -> Any:
    for step in path:
        value = value.get(step, ABSENT) if isinstance(value, dict) else ABSENT
    return value


def _key(value: Any, is_set: bool) -> object:
    if is_set and isinstance(value, list):
        return set(map(identity, value))
    return value if value is ABSENT else identity(value)


def _summary(laps: Sequence[Lap], seconds_before: float) -> dict[str, Any]:
    """The first lap is the first call. Times and counts are medians over the others."""
    first, *warm = laps
    seconds = [lap.seconds for lap in warm]
    counts = ("input_tokens", "cached_tokens", "output_tokens", "passes")
    return {
        "first_seconds": seconds_before + first.seconds,
        "warm_seconds": median(seconds),
        "warm_range_seconds": [min(seconds), max(seconds)],
        **{name: median_low(asdict(lap.usage)[name] for lap in warm) for name in counts},
        "cut_short": any(lap.cut_short for lap in laps),
    }
