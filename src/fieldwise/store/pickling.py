"""A pipeline as plain values, for another process."""

from typing import Any, NamedTuple

from fieldwise.backends.models import ModelOptions, options_of
from fieldwise.engine.loaded import Engine
from fieldwise.predict.pipeline import Pipeline
from fieldwise.store.task_document import Arrays, Json, from_document, to_document


class Packed(NamedTuple):
    document: Json
    arrays: Arrays
    python_type: Any
    model: ModelOptions
    fallback: "Packed | None"


def pack(pipeline: Pipeline) -> Packed:
    arrays: Arrays = {}
    document, python_type = to_document(pipeline.task, arrays), pipeline.task.plan.schema.python_type
    model = options_of(pipeline.model) if isinstance(pipeline.model, Engine) else pipeline.model
    return Packed(document, arrays, python_type, model, pack(pipeline.fallback) if pipeline.fallback else None)


def unpack(packed: Packed) -> Pipeline:
    pipeline = Pipeline(from_document(packed.document, packed.arrays).typed_as(packed.python_type), packed.model)
    return pipeline.with_fallback(unpack(packed.fallback)) if packed.fallback else pipeline
