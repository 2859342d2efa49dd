"""Text in, a valid typed object out, with a probability for every field."""

import os
from importlib import import_module
from typing import TYPE_CHECKING, Any

from fieldwise.core.errors import (
    FieldwiseError,
    GenerationError,
    InputError,
    InvalidValueError,
    ModelError,
    SchemaError,
    TextTooLongError,
)

if TYPE_CHECKING:
    from fieldwise.api.extractor import Extractor
    from fieldwise.api.model import Model
    from fieldwise.core.document import Document
    from fieldwise.core.results import FieldResult, Generation, Report, Result
    from fieldwise.documents.read import read_document
    from fieldwise.schema.span import Span

# Both libraries report usage by default, and read these switches when they are first imported.
os.environ.setdefault("ORT_DISABLE_TELEMETRY", "1")
os.environ.setdefault("HF_HUB_DISABLE_TELEMETRY", "1")

__all__ = [
    "Document",
    "Extractor",
    "FieldResult",
    "FieldwiseError",
    "Generation",
    "GenerationError",
    "InputError",
    "InvalidValueError",
    "Model",
    "ModelError",
    "Report",
    "Result",
    "SchemaError",
    "Span",
    "TextTooLongError",
    "read_document",
]

# Imported on first use, so that `import fieldwise` and `--help` load no heavy library.
_HOMES = {
    "Document": "core.document",
    "Extractor": "api.extractor",
    "FieldResult": "core.results",
    "Generation": "core.results",
    "Model": "api.model",
    "Report": "core.results",
    "Result": "core.results",
    "Span": "schema.span",
    "read_document": "documents.read",
}


def __getattr__(name: str) -> Any:
    if name not in _HOMES:
        raise AttributeError(f"module 'fieldwise' has no attribute {name!r}")
    return getattr(import_module(f"fieldwise.{_HOMES[name]}"), name)


def __dir__() -> list[str]:
    return list(__all__)
