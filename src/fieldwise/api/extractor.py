"""Turns texts into typed objects."""

from __future__ import annotations

import os
import threading
from collections import deque
from collections.abc import Callable, Iterable, Iterator, Mapping
from itertools import islice
from typing import Any, Generic, Literal, TypeVar, overload

from fieldwise.api.arguments import Text, as_json, as_text, check_many, check_number, check_unicode
from fieldwise.api.model import Model
from fieldwise.core.errors import GenerationError, InputError
from fieldwise.core.results import Result, Usage
from fieldwise.core.runtime import DEFAULT_EMBEDDER, DEFAULT_MODEL, Embedder
from fieldwise.engine.open_fields import check_grammars
from fieldwise.engine.reader import Reader
from fieldwise.engine.reading import default_gate, to_result
from fieldwise.engine.scheduler import Job, Steps
from fieldwise.engine.script import PromptSettings, write_wording
from fieldwise.runtimes.loading import open_embedder
from fieldwise.schema.plan import compile_plan
from fieldwise.schema.validation import first_violation

T = TypeVar("T")

_TEXTS_AHEAD = 32  # how far `predict_many` reads ahead of what it has yielded
_ROW_ERRORS = (InputError, GenerationError)


class Extractor(Generic[T]):
    """Fills a schema from a text, with a probability for every field.

    `schema` is a Pydantic class or a JSON Schema. `model` is a name, a folder or a `Model`; a name is loaded on
    first use. `examples` are (text, answer) pairs for the cached prompt. A record whose confidence is below
    `threshold` is flagged for review. `truncate` reads the beginning of a text that is too long instead of
    refusing it. `embedder` names the sentence embedder for long option lists, or is None for none. With
    `independent`, no field sees another's description.
    """

    @overload
    def __init__(
        self: Extractor[T],
        schema: type[T],
        *,
        model: Model | str | os.PathLike[str] = ...,
        instructions: str | None = ...,
        examples: Iterable[tuple[Text, Any]] = ...,
        threshold: float | None = ...,
        truncate: bool = ...,
        embedder: str | os.PathLike[str] | None = ...,
        independent: bool = ...,
    ) -> None: ...

    @overload
    def __init__(
        self: Extractor[Any],
        schema: Mapping[str, Any] | bool,
        *,
        model: Model | str | os.PathLike[str] = ...,
        instructions: str | None = ...,
        examples: Iterable[tuple[Text, Any]] = ...,
        threshold: float | None = ...,
        truncate: bool = ...,
        embedder: str | os.PathLike[str] | None = ...,
        independent: bool = ...,
    ) -> None: ...

    def __init__(
        self,
        schema: Any,
        *,
        model: Model | str | os.PathLike[str] = DEFAULT_MODEL,
        instructions: str | None = None,
        examples: Iterable[tuple[Text, Any]] = (),
        threshold: float | None = None,
        truncate: bool = False,
        embedder: str | os.PathLike[str] | None = DEFAULT_EMBEDDER,
        independent: bool = False,
    ) -> None:
        if threshold is not None:
            check_number("threshold", threshold, 0, 1)
        if instructions is not None and not isinstance(instructions, str):
            raise InputError(f"instructions must be a string, not {type(instructions).__name__}")
        self._plan = compile_plan(schema)
        check_grammars(self._plan.fields)
        instructions = instructions and check_unicode(instructions, "the instructions")
        self._settings = PromptSettings(instructions, self._worked_examples(examples), independent)
        self._threshold = threshold
        self._truncate = truncate
        self._gated = default_gate(self._plan)
        self._model_source = model
        self._embedder_name = None if embedder is None else os.fspath(embedder)
        self._loading = threading.RLock()
        self._loaded_reader: Reader | None = None

    def predict(self, text: Text) -> Result[T]:
        """Reads one text: a string, or a dict or list, which is shown as JSON."""
        return self._predict(text)

    @overload
    def predict_many(self, texts: Iterable[Text], *, errors: Literal["raise"] = ...) -> Iterator[Result[T]]: ...

    @overload
    def predict_many(
        self, texts: Iterable[Text], *, errors: Literal["return"]
    ) -> Iterator[Result[T] | InputError | GenerationError]: ...

    def predict_many(self, texts: Iterable[Text], *, errors: str = "raise") -> Iterator[Any]:
        """Lazily yields a result for each text, in order. With `errors="return"`, a bad text yields its error."""
        check_many(texts)
        if errors not in ("raise", "return"):
            raise InputError(f"errors must be 'raise' or 'return', not {errors!r}")
        return self._predict_many(iter(texts), return_errors=errors == "return")

    def _predict(self, text: Text, cancelled: Callable[[], bool] | None = None) -> Result[T]:
        """`cancelled` is asked between passes, and ends the request with `CancelledError`."""
        as_text(text)  # a bad text should not have to wait for a model to load
        return self._reader().engine.scheduler.run(self._job(text, cancelled))

    def _predict_many(
        self, texts: Iterator[Text], *, return_errors: bool, cancelled: Callable[[], bool] | None = None
    ) -> Iterator[Any]:
        scheduler = self._reader().engine.scheduler
        jobs: deque[Job[Result[T]]] = deque()
        try:
            while True:
                jobs.extend(scheduler.submit(self._job(t, cancelled)) for t in islice(texts, _TEXTS_AHEAD - len(jobs)))
                if not jobs:
                    return
                # Everything finished is handed over before more is read, so that full passes form again.
                scheduler.wait(lambda: jobs[0].done)
                while jobs and jobs[0].done:
                    try:
                        outcome: Any = jobs.popleft().outcome()
                    except _ROW_ERRORS as error:
                        if not return_errors:
                            raise
                        outcome = error
                    yield outcome
        finally:
            scheduler.abandon(list(jobs))

    def _job(self, text: Text, cancelled: Callable[[], bool] | None) -> Job[Result[T]]:
        usage, reader = Usage(), self._reader()

        def steps() -> Steps[Result[T]]:
            reading = yield from reader.read(as_text(text), usage, truncate=self._truncate)
            return to_result(
                reading, usage, gated=self._gated, threshold=self._threshold, with_spans=isinstance(text, str)
            )

        return Job(steps(), usage, cancelled)

    def _model(self) -> Model:
        with self._loading:
            if not isinstance(self._model_source, Model):
                self._model_source = Model(self._model_source)
            return self._model_source

    def _embedder(self) -> Embedder | None:
        threads = self._model_source._threads if isinstance(self._model_source, Model) else None
        return open_embedder(self._embedder_name, threads=threads) if self._embedder_name else None

    def _reader(self) -> Reader:
        with self._loading:
            if self._loaded_reader is None:
                engine = self._model()._engine
                wording = write_wording(engine, self._plan, self._settings, has_embedder=bool(self._embedder_name))
                embedder = self._embedder() if wording.shortlisted else None
                self._loaded_reader = Reader(engine, self._plan, self._settings, wording, embedder)
            return self._loaded_reader

    def _worked_examples(self, examples: Iterable[tuple[Text, Any]]) -> tuple[tuple[str, Any], ...]:
        check_many(examples, "examples")
        worked = []
        for index, example in enumerate(examples):
            if not isinstance(example, tuple | list) or len(example) != 2:
                raise InputError(f"example {index} must be a (text, answer) pair")
            answer = as_json(example[1])
            if violation := first_violation(self._plan.schema.validator, answer):
                raise InputError(f"the answer of example {index} breaks the schema at {violation}")
            worked.append((as_text(example[0]), answer))
        return tuple(worked)
