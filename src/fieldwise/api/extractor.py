"""Turns texts into typed objects."""

from __future__ import annotations

import os
from collections.abc import Iterable, Iterator, Mapping
from dataclasses import replace
from typing import Any, Generic, Literal, Self, overload

from typing_extensions import TypeVar

from fieldwise.api.model import Model, engine_of
from fieldwise.core.arguments import Text, check_many
from fieldwise.core.errors import GenerationError, InputError, SchemaError
from fieldwise.core.results import Report, Result
from fieldwise.core.runtime import DEFAULT_EMBEDDER, DEFAULT_MODEL
from fieldwise.fit import labelled
from fieldwise.fit.truth import choose_gate
from fieldwise.schema.plan import compile_plan
from fieldwise.scoring.predict import unwrapped
from fieldwise.scoring.spec import make_spec
from fieldwise.task.file import read_task, write_task
from fieldwise.task.format import outline
from fieldwise.task.pipeline import Pipeline
from fieldwise.task.task import EmbedderStamp, Task

T = TypeVar("T", default=Any)  # a JSON Schema gives no type

Path = str | os.PathLike[str]


class Extractor(Generic[T]):
    """Fills a schema from a text, with a probability for every field.

    `schema` is a Pydantic class or a JSON Schema. `model` is a name, a folder or a `Model`; a name is loaded on
    first use. `examples` are (text, answer) pairs for the cached prompt. A record whose confidence is below
    `threshold` is flagged for review. `truncate` reads the beginning of a text that is too long instead of
    refusing it. `embedder` names the sentence embedder for long option lists, or is None for none. With
    `independent`, no field sees another's description. `effort` says how many fields are asked in full.
    `locale` settles printed amounts and dates, and `evidence` gives each field the passages that support it.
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
        embedder: Path | None = DEFAULT_EMBEDDER,
        independent: bool = False,
        effort: Literal["fast", "auto", "careful"] = "auto",
        locale: str | None = None,
        evidence: bool = False,
    ) -> None:
        if not isinstance(embedder, str | os.PathLike | None):
            raise InputError(f"embedder is a name, a folder, or None for none, not {embedder!r}")
        spec = make_spec(
            schema,
            instructions=instructions,
            examples=examples,
            threshold=threshold,
            truncate=truncate,
            independent=independent,
            effort=effort,
            locale=locale,
            evidence=evidence,
        )
        self._pipeline = Pipeline(
            Task(spec, EmbedderStamp(os.fspath(embedder)) if embedder else None), engine_of(model)
        )
        self.fit_report: Report | None = None

    def predict(self, text: Text) -> Result[T]:
        """Reads one text: a string, or a dict or list, which is shown as JSON."""
        return self._pipeline.predict(text)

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
        outcomes = self._pipeline.predict_many(iter(texts))
        return outcomes if errors == "return" else (unwrapped(outcome) for outcome in outcomes)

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
        if max_error is not None and not (isinstance(max_error, float) and 0 < max_error < 1):
            raise InputError(f"max_error must be a share between 0 and 1, such as 0.05, not {max_error!r}")
        plan = self._pipeline.spec.plan
        self._pipeline = self._pipeline.fit(labelled.gather(plan, texts, labels), choose_gate(plan, gate), max_error)
        self.fit_report = self._pipeline.task.report
        return self

    def evaluate(self, texts: Iterable[Text] | Path, labels: Iterable[Any] | None = None) -> Report:
        """Scores the answers against labels, given as for `fit`. A row that fails counts as wrong."""
        return self._pipeline.evaluate(labelled.gather(self._pipeline.spec.plan, texts, labels))[0]

    def save(self, path: Path) -> None:
        """Writes one task file, atomically."""
        write_task(path, replace(self._pipeline.pinned(), report=self.fit_report))

    @classmethod
    def load(
        cls, path: Path, *, model: Model | Path | None = None, schema: type[T] | Mapping[str, Any] | None = None
    ) -> Extractor[T]:
        """Opens a task file. `schema` restores the Pydantic type.

        The task's own model is loaded when it is first needed, which may be never. `model` must have the same
        weights; on another runtime or precision, results are marked `stale_calibration`.
        """
        task = read_task(path)
        if schema is not None:
            plan, given = task.spec.plan, compile_plan(schema)
            if outline(given) != outline(plan):
                name = os.fspath(path)
                raise SchemaError(f"the schema has other fields or options than {name} was made with; fit it again")
            plan = replace(plan, schema=replace(plan.schema, python_type=given.schema.python_type))
            task = replace(task, spec=replace(task.spec, plan=plan))
        loaded: Extractor[Any] = cls(task.spec.plan.schema.document)
        loaded._pipeline, loaded.fit_report = Pipeline(task, engine_of(model)), task.report
        if model is not None:
            loaded._pipeline.engine()  # other weights are refused now
        return loaded
