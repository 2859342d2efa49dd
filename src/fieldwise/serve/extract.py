"""`POST /v1/extract`: texts through a schema or a task, as the library's own result JSON."""

import threading
from collections.abc import Callable
from functools import partial
from typing import Any, Literal, Self

from cachetools import LRUCache
from pydantic import BaseModel, ConfigDict, Field, field_validator, model_validator

from fieldwise.core.arguments import as_text
from fieldwise.core.document import MOST_CHARACTERS
from fieldwise.core.errors import InputError, TextTooLongError
from fieldwise.predict.fallback import Outcome
from fieldwise.predict.pipeline import Pipeline, unwrapped
from fieldwise.read.facts import check_today
from fieldwise.read.task import EmbedderStamp, make_task
from fieldwise.serve.errors import InvalidBody, Problem, Refusal, as_refusal, compiling_schema
from fieldwise.serve.schemas import checked_source
from fieldwise.serve.service import Service
from fieldwise.serve.system_one import Content
from fieldwise.serve.work import Call
from fieldwise.values.printed import check_locale

_MAX_TEXTS = 1_000
_CACHED_SCHEMAS = 64
_CACHED_CHARACTERS = 2 << 20  # a compiled schema's memory grows with its source
_SCHEMA_SETTINGS = ("instructions", "threshold", "truncate", "effort")  # a task has its own
_SETTINGS = {*_SCHEMA_SETTINGS, "locale", "evidence"}

_EXAMPLE = {
    "text": "I was charged twice.",
    "schema": {"type": "object", "properties": {"queue": {"enum": ["billing", "tech"]}}, "required": ["queue"]},
}


class ExtractRequest(BaseModel):
    model_config = ConfigDict(extra="forbid", json_schema_extra={"examples": [_EXAMPLE]})  # type: ignore[list-item]

    text: Content | None = Field(None, description="One text. An object or array is shown to the model as JSON.")
    texts: list[Content] | None = Field(None, max_length=_MAX_TEXTS, description="Several, in place of text.")
    # Never a string, which elsewhere would name a file.
    document: dict[str, Any] | None = Field(None, alias="schema", description="A JSON Schema.")
    task: str | None = Field(None, description="A task that the server was started with, in place of schema.")
    instructions: str | None = Field(None, description="With schema: guidance to add to the prompt.")
    threshold: float | None = Field(
        None, ge=0, le=1, description="With schema: flag results below this confidence, not doubtful fields."
    )
    truncate: bool | None = Field(None, description="With schema: read the beginning of a text that is too long.")
    effort: Literal["fast", "auto", "careful"] | None = Field(
        None,
        description="With schema: how many layers read the text, or with no adapter how many fields are asked in full.",
    )
    locale: str | None = Field(None, description="Settles amounts and dates such as 1.234 and 03/04/2025: de_DE.")
    today: str | None = Field(
        None, description="The date that 'tomorrow' and x-computed count from, or the member of the text that holds it."
    )
    evidence: bool | None = Field(None, description="Give each field the passages that support it.")

    @property
    def settings(self) -> dict[str, Any]:
        return self.model_dump(include=_SETTINGS, exclude_none=True)

    @field_validator("locale")
    @classmethod
    def _is_known(cls, locale: str | None) -> str | None:
        try:
            check_locale(locale)
        except InputError as error:
            raise ValueError(str(error)) from None
        return locale

    @field_validator("today")
    @classmethod
    def _is_date_or_column(cls, today: str | None) -> str | None:
        try:
            return check_today(today)
        except InputError as error:
            raise ValueError(str(error)) from None

    @model_validator(mode="after")
    def _one_of_each(self) -> Self:
        if (self.text is None) == (self.texts is None):
            raise ValueError("give either text or texts")
        if (self.document is None) == (self.task is None):
            raise ValueError("give either schema or task")
        if self.task is not None and not self.settings.keys().isdisjoint(_SCHEMA_SETTINGS):
            raise ValueError("a task has its own instructions, threshold, truncate and effort; leave them out")
        return self


class Extraction:
    """The route's handler. It keeps the schemas most recently sent, compiled."""

    def __init__(self, service: Service) -> None:
        self._service = service
        self._lock = threading.Lock()
        least = _CACHED_CHARACTERS // _CACHED_SCHEMAS
        self._compiled = LRUCache[str, tuple[Pipeline, int]](_CACHED_CHARACTERS, lambda kept: max(kept[1], least))

    def __call__(self, request: ExtractRequest, call: Call) -> dict[str, Any]:
        pipeline = self._from_schema(request) if request.task is None else self._task(request.task, request.settings)
        if request.texts is not None:
            return {"results": list(map(_entry, self._read(pipeline, request.texts, request, call)))}
        try:
            return unwrapped(*self._read(pipeline, [request.text], request, call)).to_dict()
        except TextTooLongError:
            raise
        except InputError as error:
            raise InvalidBody(Problem(["text"], str(error))) from error

    def _read(self, pipeline: Pipeline, given: list[Any], request: ExtractRequest, call: Call) -> list[Outcome]:
        """A bad text has its error in its place, and costs the others nothing."""
        metrics, texts, task = self._service.metrics, list[Any](), request.task
        for text in given:
            try:
                texts.append(self._within_reach(pipeline, text))
                self._service.note_text(task, texts[-1])
            except InputError as error:
                texts.append(error)
        usable = (text for text in texts if not isinstance(text, InputError))
        results = pipeline.predict_many(usable, call.cancelled, partial(metrics.count_work, task or ""), request.today)
        outcomes = [text if isinstance(text, InputError) else next(results) for text in texts]
        for outcome in outcomes:
            if not isinstance(outcome, Exception):
                metrics.count_result(task or "", outcome)
        return outcomes

    def _within_reach(self, pipeline: Pipeline, text: Any) -> Any:
        if not pipeline.task.truncate:  # the library's own limit holds
            return text
        if isinstance(text, str):
            return text[: min(self._service.longest_text, MOST_CHARACTERS)]  # still too long, so cut again and flagged
        self._service.check_length("the text", len(as_text(text)))
        return text

    def _task(self, name: str, settings: dict[str, Any]) -> Pipeline:
        if name not in self._service.tasks:
            known = ", ".join(self._service.tasks)
            remedy = f"use one of {known}" if known else "name task files when starting the server, or send a schema"
            raise Refusal(404, "task_not_found", f"there is no task {name[:100]!r}; {remedy}")
        own = self._service.tasks[name]
        changes = {key: value for key, value in settings.items() if value != getattr(own.task, key)}
        return self._kept(repr((name, changes)), lambda: own.with_settings(**changes)) if changes else own

    def _from_schema(self, request: ExtractRequest) -> Pipeline:
        service, settings = self._service, {**self._service.defaults, **request.settings}
        service.check_length("the instructions", len(request.instructions or ""))

        def compiled() -> Pipeline:
            with compiling_schema("schema"):
                embedder = EmbedderStamp(service.embedder_name) if service.embedder_name else None
                pipeline = Pipeline(make_task(request.document, embedder=embedder, **settings), service.engine)
                pipeline.reader()
            return pipeline.with_fallback(service.fallback) if service.fallback else pipeline

        return self._kept(checked_source(request.document, "schema") + repr(settings), compiled)

    def _kept(self, key: str, make: Callable[[], Pipeline]) -> Pipeline:
        with self._lock:
            kept = self._compiled.get(key)
        self._service.metrics.schema_lookups.labels("hit" if kept else "miss").inc()
        kept = kept or (make(), min(len(key), _CACHED_CHARACTERS))
        with self._lock:
            return self._compiled.setdefault(key, kept)[0]  # requests that raced go on with the same one


def _entry(outcome: Outcome) -> dict[str, Any]:
    return {"error": as_refusal(outcome).typed()} if isinstance(outcome, Exception) else outcome.to_dict()
