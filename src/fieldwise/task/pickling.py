"""A pipeline as plain values, for another process."""

from typing import Any, NamedTuple

from fieldwise.task.format import Arrays, Json, from_document, to_document
from fieldwise.task.models import ModelOptions
from fieldwise.task.pipeline import Pipeline


class Packed(NamedTuple):
    document: Json
    arrays: Arrays
    python_type: Any
    model: ModelOptions
    fallback: "Packed | None"


def pack(pipeline: Pipeline) -> Packed:
    arrays: Arrays = {}
    document, python_type = to_document(pipeline.task, arrays), pipeline.spec.plan.schema.python_type
    return Packed(
        document, arrays, python_type, pipeline.model_options(), pack(pipeline.fallback) if pipeline.fallback else None
    )


def unpack(packed: Packed) -> Pipeline:
    pipeline = Pipeline(from_document(packed.document, packed.arrays).typed_as(packed.python_type), packed.model)
    return pipeline.with_fallback(unpack(packed.fallback)) if packed.fallback else pipeline
