"""`POST /v1/extract`: texts through a schema or a task, as the library's own result JSON."""

import threading
from collections import OrderedDict
from typing import Any, Self

from pydantic import BaseModel, ConfigDict, Field, model_validator

from fieldwise.core.arguments import as_text
from fieldwise.core.errors import InputError, TextTooLongError
from fieldwise.core.results import Result
from fieldwise.scoring.spec import make_spec
from fieldwise.serve.errors import InvalidBody, Problem, Refusal, as_refusal, compiling_schema
from fieldwise.serve.schemas import checked_source
from fieldwise.serve.service import Service
from fieldwise.serve.system_one import Content
from fieldwise.serve.work import Call
from fieldwise.task.pipeline import Pipeline
from fieldwise.task.task import EmbedderStamp, Task

_MAX_TEXTS = 1_000
_CACHED_SCHEMAS = 64
_CACHED_CHARACTERS = 2 << 20  # a compiled schema's memory grows with its source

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
    threshold: float | None = Field(None, ge=0, le=1, description="With schema: flag results below this confidence.")
    truncate: bool | None = Field(None, description="With schema: read the beginning of a text that is too long.")

    @model_validator(mode="after")
    def _one_of_each(self) -> Self:
        if (self.text is None) == (self.texts is None):
            raise ValueError("give either text or texts")
        if (self.document is None) == (self.task is None):
            raise ValueError("give either schema or task")
        if self.task is not None and (self.instructions, self.threshold, self.truncate) != (None, None, None):
            raise ValueError("a task has its own instructions, threshold and truncate; leave them out")
        return self


class Extraction:
    """The route's handler. It keeps the schemas most recently sent, compiled and with their label bias measured."""

    def __init__(self, service: Service) -> None:
        self._service = service
        self._lock = threading.Lock()
        self._compiled: OrderedDict[str, Pipeline] = OrderedDict()

    def __call__(self, request: ExtractRequest, call: Call) -> dict[str, Any]:
        pipeline = self._from_schema(request) if request.task is None else self._task(request.task)
        try:
            if request.texts is not None:
                return {"results": self._many(pipeline, request, call)}
            return self._report(pipeline.predict(self._within_reach(pipeline, request.text), call.cancelled), request)
        except TextTooLongError:
            raise
        except InputError as error:
            raise InvalidBody(Problem(["text"], str(error))) from error

    def _many(self, pipeline: Pipeline, request: ExtractRequest, call: Call) -> list[dict[str, Any]]:
        """A bad text has its error in its place, and costs the others nothing."""
        texts: list[Any] = []
        for text in request.texts or ():
            try:
                texts.append(self._within_reach(pipeline, text))
            except InputError as error:
                texts.append(error)
        usable = (text for text in texts if not isinstance(text, InputError))
        results = pipeline.predict_many(usable, call.cancelled)
        outcomes = (text if isinstance(text, InputError) else next(results) for text in texts)
        return [
            {"error": as_refusal(outcome).typed()} if isinstance(outcome, Exception) else self._report(outcome, request)
            for outcome in outcomes
        ]

    def _within_reach(self, pipeline: Pipeline, text: Any) -> Any:
        if pipeline.spec.truncate and isinstance(text, str):
            return text[: self._service.longest_text]  # still far too long, so it is cut again and flagged
        self._service.check_length("the text", len(as_text(text)))
        return text

    def _report(self, result: Result[Any], request: ExtractRequest) -> dict[str, Any]:
        self._service.metrics.count_tokens(result.usage)
        self._service.metrics.results.labels(request.task or "", str(result.needs_review).lower()).inc()
        return result.to_dict()

    def _task(self, name: str) -> Pipeline:
        if name not in self._service.tasks:
            known = ", ".join(self._service.tasks)
            remedy = f"use one of {known}" if known else "name task files when starting the server, or send a schema"
            raise Refusal(404, "task_not_found", f"there is no task {name[:100]!r}; {remedy}")
        return self._service.tasks[name]

    def _from_schema(self, request: ExtractRequest) -> Pipeline:
        service = self._service
        service.check_length("the instructions", len(request.instructions or ""))
        settings: dict[str, Any] = {
            "instructions": request.instructions,
            "threshold": service.threshold if request.threshold is None else request.threshold,
            "truncate": service.truncate if request.truncate is None else request.truncate,
        }
        key = checked_source(request.document, "schema") + repr(settings)
        with self._lock:
            pipeline = self._compiled.get(key)
        service.metrics.schema_lookups.labels("hit" if pipeline else "miss").inc()
        if pipeline is None:
            with compiling_schema("schema"):
                embedder = EmbedderStamp(service.embedder_name) if service.embedder_name else None
                pipeline = Pipeline(Task(make_spec(request.document, **settings), embedder), service.engine)
                pipeline.scorer()
        with self._lock:
            pipeline = self._compiled.setdefault(key, pipeline)  # requests that raced go on with the same one
            self._compiled.move_to_end(key)
            while len(self._compiled) > _CACHED_SCHEMAS or sum(map(len, self._compiled)) > _CACHED_CHARACTERS:
                self._compiled.popitem(last=False)
        return pipeline
