"""Turns texts into typed objects."""

from __future__ import annotations

import hashlib
import os
import threading
from collections.abc import Iterable, Iterator, Mapping, Sequence
from dataclasses import replace
from typing import Any, Generic, Literal, Self, overload

from typing_extensions import TypeVar

from fieldwise.api.model import Model, engine_of
from fieldwise.backends.models import ModelOptions
from fieldwise.core.arguments import Text, check_number
from fieldwise.core.errors import GenerationError, InputError, SchemaError
from fieldwise.core.results import Report, Result
from fieldwise.core.runtime import DEFAULT_EMBEDDER, DEFAULT_MODEL
from fieldwise.engine.loaded import Engine
from fieldwise.labels import labelled
from fieldwise.labels.splitting import text_key
from fieldwise.predict.pipeline import UNCOVERED, Pipeline, unwrapped
from fieldwise.read.facts import Today, check_today
from fieldwise.read.task import EmbedderStamp, make_task
from fieldwise.schema.plan import compile_plan
from fieldwise.schema.sources.reading import Stored
from fieldwise.store.pickling import pack, unpack
from fieldwise.store.task_document import pinned
from fieldwise.store.task_file import is_task_file, read_task, write_task

T = TypeVar("T", default=Any)  # a JSON Schema gives no type
Frame = TypeVar("Frame")

Path = str | os.PathLike[str]


class Extractor(Generic[T]):
    """Fills a schema from a text, with a probability for every field.

    `schema` is a Pydantic class or a JSON Schema. `model` is a name, a folder or a `Model`; a name is loaded on
    first use. `examples` are (text, answer) pairs for the cached prompt. A record whose confidence is below
    `threshold` is flagged for review; with none, each doubtful field is.
    `truncate` reads only the beginning of a long text. `embedder` names the sentence embedder for long option lists,
    long texts and `fit`, or is None for none; "auto" suits the texts' language. With `independent`, no field sees
    another's description. `effort` says how many layers read the text, unless the schema has an open field; with no
    adapter, it says how many fields are asked in full. `locale` settles printed amounts and dates, and `evidence`
    gives each field the passages that support it. `today` is the date that "tomorrow" and `x-computed` count from,
    or the column of a record that holds it.
    """

    def __init__(
        self,
        schema: type[T] | Mapping[str, Any] | bool,
        *,
        model: Model | Path = DEFAULT_MODEL,
        instructions: str | None = None,
        examples: Iterable[tuple[Text, Any]] = (),
        threshold: float | None = None,
        truncate: bool = False,
        embedder: Path | None = "auto",
        independent: bool = False,
        effort: Literal["fast", "auto", "careful"] = "auto",
        locale: str | None = None,
        evidence: bool = False,
        today: Today = None,
    ) -> None:
        if not isinstance(embedder, str | os.PathLike | None):
            raise InputError(f"embedder is a name, a folder, or None for none, not {embedder!r}")
        named = EmbedderStamp(os.fspath(embedder)) if embedder else None
        task = make_task(
            schema,
            instructions=instructions,
            examples=examples,
            threshold=threshold,
            truncate=truncate,
            independent=independent,
            effort=effort,
            locale=locale,
            today=today,
            evidence=evidence,
            embedder=EmbedderStamp(DEFAULT_EMBEDDER, by_language=True) if embedder == "auto" else named,
        )
        self._pipeline = Pipeline(task, engine_of(model))
        self.fit_report: Report | None = None
        self._suggested: frozenset[bytes] = frozenset()

    def predict(self, text: Text, *, today: Today = None) -> Result[T]:
        """Reads one text: a string, a dict or list, which is shown as JSON, a `Document`, or the `Path` of one."""
        return unwrapped(*self._pipeline.predict_many([text], today=check_today(today)))

    @overload
    def predict_many(
        self, texts: Iterable[Text], *, errors: Literal["raise"] = ..., today: Today = ...
    ) -> Iterator[Result[T]]: ...

    @overload
    def predict_many(
        self, texts: Iterable[Text], *, errors: Literal["return"], today: Today = ...
    ) -> Iterator[Result[T] | InputError | GenerationError]: ...

    def predict_many(self, texts: Iterable[Text], *, errors: str = "raise", today: Today = None) -> Iterator[Any]:
        """Lazily yields a result for each text, in order. With `errors="return"`, a bad text yields its error."""
        texts = labelled.each_text(texts)
        if errors not in ("raise", "return"):
            raise InputError(f"errors must be 'raise' or 'return', not {errors!r}")
        outcomes = self._pipeline.predict_many(iter(texts), today=check_today(today))
        return outcomes if errors == "return" else (unwrapped(outcome) for outcome in outcomes)

    def predict_frame(self, frame: Frame, *, text: str | Sequence[str] = "text", today: Today = None) -> Frame:
        """A pandas, Polars or Arrow frame with the columns that `run` adds. A row that fails gets an `error`."""
        from fieldwise.api.frames import predict_frame

        answered: Frame = predict_frame(self._pipeline, frame, text, check_today(today))
        return answered

    async def apredict(self, text: Text, *, today: Today = None) -> Result[T]:
        """As `predict`, on another thread. Cancelling it stops the model after the pass that is under way."""
        import asyncio

        ended = threading.Event()
        try:
            return await asyncio.to_thread(self._pipeline.predict, text, ended.is_set, check_today(today))
        finally:
            ended.set()

    def fit(
        self,
        texts: Iterable[Text] | Path,
        labels: Iterable[Any] | None = None,
        *,
        max_error: float | None = None,
        gate: Iterable[str] | None = None,
        teacher: Extractor[Any] | Model | Path | None = None,
        blank_is_null: bool = False,
        warm_start: Extractor[Any] | Path | None = None,
    ) -> Self:
        """Learns from texts, in place of any earlier fit, and leaves its report in `fit_report`.

        A label is a dict, where a missing key is unknown (or with `blank_is_null` none), or a Pydantic object.
        `texts` may instead name a file that holds both. Texts with no label are answered by `teacher`, or else
        by the model's careful reading. `gate` names the fields that `confidence` is about. `max_error` sets the
        review threshold so that, with 90% confidence, at most that share of the accepted records has a gated
        field wrong. `warm_start` is a fitted extractor or task file whose rows are learnt from too, also under
        another schema. A fit keeps the last one's `max_error` and `gate` unless others are given.
        """
        from fieldwise.fit.refitting import kept_settings, with_embedder
        from fieldwise.fit.steps import fit

        if max_error is not None and not (isinstance(max_error, float) and 0 < max_error < 1):
            raise InputError(f"max_error must be a share between 0 and 1, such as 0.05, not {max_error!r}")
        plan, other = self._pipeline.task.plan, None if teacher is None else self._other(teacher, "teacher")
        rows = labelled.gather(plan, texts, labels, blank_is_null=blank_is_null)
        if not isinstance(warm_start, Extractor | str | os.PathLike | None):
            raise InputError(f"warm_start is a fitted Extractor or a task file, not {type(warm_start).__name__}")
        start = None
        if warm_start is not None:
            start = warm_start._pipeline.task if isinstance(warm_start, Extractor) else read_task(warm_start)  # noqa: SLF001
        gated, max_error = kept_settings(self._pipeline.task, rows, gate, max_error, start)
        pipeline = with_embedder(self._pipeline, rows, start)
        teach = None if other is None else pipeline.careful(other, "teacher")
        sampled = [
            is_drawn and _digest(text) not in self._suggested
            for is_drawn, text in zip(rows.sampled, rows.texts, strict=True)
        ]
        self._use(fit(pipeline, replace(rows, sampled=sampled), gated, max_error, teach, warm_start=start))
        return self

    def evaluate(
        self, texts: Iterable[Text] | Path, labels: Iterable[Any] | None = None, *, blank_is_null: bool = False
    ) -> Report:
        """Scores the answers against labels, given as for `fit`. A row that fails counts as wrong."""
        from fieldwise.reports.assessing import assess

        rows = labelled.gather(self._pipeline.task.plan, texts, labels, blank_is_null=blank_is_null)
        return assess(self._pipeline, rows).report

    def suggest(self, texts: Iterable[Text], n: int = 50) -> list[int]:
        """The indices of the `n` texts most worth labelling next, best first.

        They are no random sample, so this extractor's later fits learn from them but do not certify on them.
        """
        from fieldwise.fit.suggesting import suggest

        check_number("n", n, 0, whole=True)
        read = [labelled.checked_text(text, f"row {row}") for row, text in enumerate(labelled.each_text(texts))]
        picks = suggest(self._pipeline.for_texts(read), read, n)
        self._suggested |= {_digest(read[row]) for row in picks}
        return picks

    def drift(self, texts: Iterable[Text]) -> Report:
        """Compares texts with those of the fit. `to_dict()` has `drifted`, and `groups` of new texts with examples."""
        from fieldwise.reports.drift import drift

        return drift(
            self._pipeline, labelled.readable((f"row {row}", own) for row, own in enumerate(labelled.each_text(texts)))
        )

    def save(self, path: Path) -> None:
        """Writes one task file, atomically. A fallback is no part of it."""
        report = self.fit_report
        report = report and replace(report, notes=[note for note in report.notes if note != UNCOVERED])
        write_task(path, replace(pinned(self._pipeline), report=report))

    @classmethod
    def load(
        cls,
        path: Path,
        *,
        model: Model | Path | None = None,
        schema: type[T] | Mapping[str, Any] | None = None,
        fallback: Extractor[Any] | Model | Path | None = None,
        today: Today = None,
    ) -> Extractor[T]:
        """Opens a task file. `schema` restores the Pydantic type. Records that would be flagged go on to `fallback`.

        The task's own model is loaded when it is first needed, which may be never. `model` must have the same
        weights; on another runtime or precision, results are marked `stale_calibration`.
        """
        task = read_task(path)
        task = replace(task, today=check_today(today) or task.today)
        if schema is not None:
            given = compile_plan(schema)
            if given.outline() != task.plan.outline():
                name = os.fspath(path)
                raise SchemaError(f"the schema has other fields or options than {name} was made with; fit it again")
            task = task.typed_as(given.schema.python_type)
        pipeline = Pipeline(task, engine_of(model))
        if model is not None:
            pipeline.engine()  # other weights are refused now
        loaded: Extractor[Any] = cls(Stored(task.plan.schema.document))  # type: ignore[arg-type]
        loaded._use(pipeline if fallback is None else pipeline.with_fallback(cls._other(fallback, "fallback")))
        return loaded

    def __getstate__(self) -> dict[str, Any]:
        """The model is not pickled: each process loads its own, if it needs one."""
        return {**vars(self), "_pipeline": pack(self._pipeline)}

    def __setstate__(self, state: dict[str, Any]) -> None:
        vars(self).update(state, _pipeline=unpack(state["_pipeline"]))

    def __copy__(self) -> Self:
        """Shares the loaded model, which pickling would not."""
        other = object.__new__(type(self))
        vars(other).update(vars(self))
        return other

    def _use(self, pipeline: Pipeline) -> None:
        self._pipeline, report = pipeline, pipeline.task.report
        self.fit_report = report and replace(report, notes=[*report.notes, *pipeline.caveats()])

    @staticmethod
    def _other(given: Any, role: str) -> Pipeline | Engine | ModelOptions:
        if isinstance(given, Extractor):
            return given._pipeline  # noqa: SLF001
        if not isinstance(given, Model | str | os.PathLike):
            raise InputError(f"{role} is an Extractor, a Model or a model's name, not {type(given).__name__}")
        if isinstance(given, Model) or not is_task_file(given):
            return engine_of(given)
        return Pipeline(read_task(given), engine_of(None))


def _digest(text: str) -> bytes:
    """What is remembered of a text, which a pickle would otherwise give away."""
    return hashlib.sha256(text_key(text).encode()).digest()
