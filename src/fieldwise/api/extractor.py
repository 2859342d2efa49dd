"""Turns texts into typed objects."""

from __future__ import annotations

import os
import threading
from collections.abc import Callable, Iterable, Iterator, Mapping
from dataclasses import asdict, replace
from typing import Any, Generic, Literal, Self, TypeVar, overload

from fieldwise.api import labelled, learning, reopening, task_file
from fieldwise.api.arguments import Text, as_json, as_text, check_many, check_number, check_unicode
from fieldwise.api.model import Model
from fieldwise.api.task_file import EmbedderStamp, ModelStamp, Task
from fieldwise.core.errors import GenerationError, InputError, SchemaError
from fieldwise.core.results import Report, Result, Usage
from fieldwise.core.runtime import DEFAULT_EMBEDDER, DEFAULT_MODEL, Embedder
from fieldwise.decode.prompt import Wording, is_one_question
from fieldwise.engine.fitted import Fitted, FittedReader
from fieldwise.engine.open_fields import check_grammars
from fieldwise.engine.ordered import run_many, run_one
from fieldwise.engine.reader import Reader
from fieldwise.engine.reading import UNFITTED, Calibration, default_gate, to_result
from fieldwise.engine.scheduler import Job, Scheduler, Steps
from fieldwise.engine.script import PromptSettings, write_wording
from fieldwise.engine.truth import choose_gate
from fieldwise.learn.heads import EMBEDDING
from fieldwise.schema.fields import Field
from fieldwise.schema.plan import compile_plan
from fieldwise.schema.validation import first_violation

T = TypeVar("T")

Path = str | os.PathLike[str]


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
        model: Model | Path = ...,
        instructions: str | None = ...,
        examples: Iterable[tuple[Text, Any]] = ...,
        threshold: float | None = ...,
        truncate: bool = ...,
        embedder: Path | None = ...,
        independent: bool = ...,
    ) -> None: ...

    @overload
    def __init__(
        self: Extractor[Any],
        schema: Mapping[str, Any] | bool,
        *,
        model: Model | Path = ...,
        instructions: str | None = ...,
        examples: Iterable[tuple[Text, Any]] = ...,
        threshold: float | None = ...,
        truncate: bool = ...,
        embedder: Path | None = ...,
        independent: bool = ...,
    ) -> None: ...

    def __init__(
        self,
        schema: Any,
        *,
        model: Model | Path = DEFAULT_MODEL,
        instructions: str | None = None,
        examples: Iterable[tuple[Text, Any]] = (),
        threshold: float | None = None,
        truncate: bool = False,
        embedder: Path | None = DEFAULT_EMBEDDER,
        independent: bool = False,
    ) -> None:
        if threshold is not None:
            check_number("threshold", threshold, 0, 1)
        if instructions is not None and not isinstance(instructions, str):
            raise InputError(f"instructions must be a string, not {type(instructions).__name__}")
        if not isinstance(embedder, str | os.PathLike | None):
            raise InputError(f"embedder is a name, a folder, or None for none, not {embedder!r}")
        self._plan = compile_plan(schema)
        check_grammars(self._plan.fields)
        instructions = instructions and check_unicode(instructions, "the instructions")
        worked = self._worked_examples(examples)
        independent = independent or (not worked and is_one_question(self._plan.fields))  # examples stay cached
        self._settings = PromptSettings(instructions, worked, independent)
        self._threshold = self._own_threshold = threshold
        self._certified_threshold: float | None = None
        self._truncate = truncate
        self._gated = default_gate(self._plan)
        self._model_source: Model | Path = model
        self._threads: int | None = None
        self._embedder_name = None if embedder is None else os.fspath(embedder)
        self._loading = threading.RLock()
        self._loaded_reader: Reader | None = None
        self._fitted: Fitted | None = None
        self._fitted_reading: tuple[FittedReader, Calibration] | None = None
        # What a task file holds fixed.
        self._wording: Wording | None = None
        self._stamp: ModelStamp | None = None
        self._embedder_revision: str | None = None
        self.fit_report: Report | None = None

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

    def fit(
        self,
        texts: Iterable[Text] | Path,
        labels: Iterable[Any] | None = None,
        *,
        max_error: float | None = None,
        gate: Iterable[str] | None = None,
    ) -> Self:
        """Learns from labelled texts, in place of any earlier fit, and leaves its report in `fit_report`.

        A label is a dict, where a missing key is unknown, or a Pydantic object. `texts` may instead name a
        file that holds both. With no labels, fast heads learn the model's own answers. `gate` names the fields
        that `confidence` is about. `max_error` sets the review threshold so that, with 90% confidence, at most
        that share of the accepted records has a gated field wrong.
        """
        return self._fit(labelled.gather(self._plan, texts, labels), max_error, self._checked_gate(max_error, gate))

    def evaluate(self, texts: Iterable[Text] | Path, labels: Iterable[Any] | None = None) -> Report:
        """Scores the answers against labels, given as for `fit`. A row that fails counts as wrong."""
        return learning.evaluate(self, labelled.gather(self._plan, texts, labels))[0]

    def save(self, path: Path) -> None:
        """Writes one task file, atomically."""
        with self._loading:
            wording, fitted = self._own_wording(), self._fitted
            uses_embedder = wording.shortlisted or (fitted and EMBEDDING in fitted.heads.spaces)
            revision = self._embedder_revision
            if revision is None and uses_embedder and (embedder := self._embedder()):
                revision = embedder.revision
            name = self._embedder_name
            task = Task(
                schema=self._plan.schema.document,
                outline=task_file.outline(self._plan),
                prompt=self._settings,
                wording=wording,
                model=self._stamp or reopening.stamp_of(self._model()._engine.info),
                embedder=EmbedderStamp(reopening.lasting_name(name), revision) if name else None,
                truncate=self._truncate,
                gate=[field.key for field in self._plan.fields if field in self._gated],
                threshold=self._own_threshold,
                certified_threshold=self._certified_threshold,
                fitted=fitted,
                report=asdict(self.fit_report) if self.fit_report else None,
            )
        task_file.write_task(path, task)

    @overload
    @classmethod
    def load(cls, path: Path, *, model: Model | Path | None = ..., schema: type[T]) -> Extractor[T]: ...

    @overload
    @classmethod
    def load(
        cls, path: Path, *, model: Model | Path | None = ..., schema: Mapping[str, Any] | None = ...
    ) -> Extractor[Any]: ...

    @classmethod
    def load(cls, path: Path, *, model: Model | Path | None = None, schema: Any = None) -> Extractor[Any]:
        """Opens a task file. `schema` restores the Pydantic type.

        The task's own model is loaded when it is first needed, which may be never. `model` must have the same
        weights; on another runtime or precision, results are marked `stale_calibration`.
        """
        task, name = task_file.read_task(path), os.fspath(path)
        loaded: Extractor[Any] = cls(task.schema, embedder=task.embedder.name if task.embedder else None)
        if task_file.outline(loaded._plan) != task.outline:
            raise task_file.damaged(name)
        if schema is not None:
            given = compile_plan(schema)
            if task_file.outline(given) != task.outline:
                raise SchemaError(f"the schema has other fields or options than {name} was made with; fit it again")
            loaded._plan = replace(
                loaded._plan, schema=replace(loaded._plan.schema, python_type=given.schema.python_type)
            )
        loaded._settings, loaded._wording, loaded._truncate = task.prompt, task.wording, task.truncate
        loaded._stamp, loaded._model_source, loaded._own_threshold = task.model, task.model.name, task.threshold
        loaded._embedder_revision = task.embedder.revision if task.embedder else None
        gated = frozenset(field for field in loaded._plan.fields if field.key in task.gate)
        loaded._adopt(task.fitted, gated, task.certified_threshold)
        loaded.fit_report = Report(**task.report) if task.report else None
        if model is not None:
            loaded._use(model if isinstance(model, Model) else reopening.open_stamped(task.model, model))
        return loaded

    def _predict(self, text: Text, cancelled: Callable[[], bool] | None = None) -> Result[T]:
        """`cancelled` is asked between passes, and ends the request with `CancelledError`."""
        as_text(text)  # a bad text should not have to wait for a model to load
        return run_one(self._scheduler(), self._job(text, cancelled))

    def _predict_many(
        self, texts: Iterator[Text], *, return_errors: bool, cancelled: Callable[[], bool] | None = None
    ) -> Iterator[Any]:
        jobs = (self._job(text, cancelled) for text in texts)
        yield from run_many(self._scheduler(), jobs, return_errors=return_errors)

    def _job(self, text: Text, cancelled: Callable[[], bool] | None) -> Job[Result[T]]:
        with self._loading:
            (reader, calibration), gated, threshold = self._reading(), self._gated, self._threshold
        usage, with_spans = Usage(), isinstance(text, str)

        def steps() -> Steps[Result[T]]:
            reading = yield from reader.read(as_text(text), usage, truncate=self._truncate)
            return to_result(
                reading, usage, gated=gated, threshold=threshold, with_spans=with_spans, calibration=calibration
            )

        return Job(steps(), usage, cancelled)

    def _scheduler(self) -> Scheduler | None:
        """None where heads answer everything without the model."""
        engine = self._reading()[0].engine
        return engine.scheduler if engine else None

    def _warm(self) -> None:
        """Loads what prediction needs and computes the prompt, so that the first text pays for neither."""
        for _ in self._predict_many(iter(["ok"]), return_errors=True):
            pass

    def _identity(self) -> dict[str, Any]:
        """All that decides an answer, as JSON."""
        stamp = self._stamp
        if (
            not (stamp and self._fitted)
            or self._fitted.needs_model(self._plan)
            or isinstance(self._model_source, Model)
        ):
            stamp = reopening.stamp_of(self._model()._engine.info)
        return {
            "schema": task_file.digest(self._plan.schema.document),
            "wording": task_file.digest([self._own_wording(), self._settings]),
            "model": stamp.name,
            "revision": stamp.revision,
            "runtime": stamp.runtime,
            "recipe": stamp.recipe,
            "embedder": self._embedder_name,
            "fitted": self._fitted and task_file.digest([self._fitted, sorted(field.key for field in self._gated)]),
            "threshold": self._threshold,
            "truncate": self._truncate,
        }

    def _checked_gate(self, max_error: float | None, gate: Iterable[str] | None) -> frozenset[Field]:
        if max_error is not None and not (isinstance(max_error, float) and 0 < max_error < 1):
            raise InputError(f"max_error must be a share between 0 and 1, such as 0.05, not {max_error!r}")
        if gate is None:
            return default_gate(self._plan)
        check_many(gate, "gate")
        names = list(gate)
        if not names or not all(isinstance(name, str) for name in names):
            raise InputError("gate must list one or more field names or pointers")
        return choose_gate(self._plan, names)

    def _fit(self, rows: labelled.Labelled, max_error: float | None, gated: frozenset[Field]) -> Self:
        outcome = learning.fit(self, rows, gated, max_error)
        with self._loading:
            self._adopt(outcome.fitted, gated, outcome.threshold)
            self._stamp, self.fit_report = reopening.stamp_of(self._model()._engine.info), outcome.report
        return self

    def _adopt(self, fitted: Fitted | None, gated: frozenset[Field], certified_threshold: float | None) -> None:
        self._fitted, self._fitted_reading, self._gated = fitted, None, gated
        self._certified_threshold = certified_threshold
        self._threshold = self._own_threshold if certified_threshold is None else certified_threshold

    def _use(self, model: Model) -> None:
        if self._stamp:
            reopening.is_stale(self._stamp, model._engine.info)  # raises for other weights
        self._model_source = model

    def _model(self) -> Model:
        with self._loading:
            if not isinstance(self._model_source, Model):
                stamp, threads = self._stamp, self._threads
                self._use(reopening.open_stamped(stamp, threads=threads) if stamp else Model(self._model_source))
            assert isinstance(self._model_source, Model)
            return self._model_source

    def _embedder(self) -> Embedder | None:
        threads = self._model_source._threads if isinstance(self._model_source, Model) else self._threads
        name = self._embedder_name
        return reopening.open_pinned_embedder(name, self._embedder_revision, threads) if name else None

    def _own_wording(self) -> Wording:
        with self._loading:
            if self._wording is None:
                engine, has_embedder = self._model()._engine, bool(self._embedder_name)
                self._wording = write_wording(engine, self._plan, self._settings, has_embedder=has_embedder)
            return self._wording

    def _reader(self) -> Reader:
        """Reads with the model's branches, whatever has been fitted."""
        with self._loading:
            if self._loaded_reader is None:
                engine, wording = self._model()._engine, self._own_wording()
                embedder = self._embedder() if wording.shortlisted else None
                self._loaded_reader = Reader(engine, self._plan, self._settings, wording, embedder)
            return self._loaded_reader

    def _reading(self) -> tuple[Reader | FittedReader, Calibration]:
        with self._loading:
            if self._fitted is None:
                return self._reader(), UNFITTED
            if self._fitted_reading is None:
                reader = FittedReader(
                    self._plan,
                    self._fitted,
                    open_embedder=self._embedder,
                    open_engine=lambda: self._model()._engine,
                    open_reader=self._reader,
                )
                stamp, source = self._stamp, self._model_source
                stale = bool(stamp and isinstance(source, Model) and reopening.is_stale(stamp, source._engine.info))
                self._fitted_reading = reader, self._fitted.calibration(self._plan, stale=stale)
            return self._fitted_reading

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
