"""A task to the JSON document and arrays of its file, and back.

The stored names are those of the records' attributes, so renaming one takes a new format and a migration.
"""

import hashlib
import json
from dataclasses import fields, replace
from functools import cache
from typing import Any, get_type_hints

import numpy as np
import pydantic

from fieldwise.backends import models
from fieldwise.predict.pipeline import Pipeline
from fieldwise.read.facts import today_column
from fieldwise.read.task import EmbedderStamp, Task
from fieldwise.schema.plan import compile_plan
from fieldwise.schema.sources.reading import Stored

FORMAT = 3

Arrays = dict[str, Any]
Json = dict[str, Any]

_SETTINGS = [field.name for field in fields(Task) if field.name not in ("plan", "gate", "is_lone")]


@cache
def _settings_model() -> type[pydantic.BaseModel]:
    hints = get_type_hints(Task)
    members: dict[str, Any] = {name: (hints[name], ...) for name in _SETTINGS}
    config = pydantic.ConfigDict(arbitrary_types_allowed=True, extra="forbid", allow_inf_nan=False)
    return pydantic.create_model("Settings", __config__=config, **members)


def to_document(task: Task, arrays: Arrays) -> Json:
    """Each array is moved into `arrays`, under a digest of its content, and leaves `{"array": name}`."""

    def stored(value: Any) -> Any:
        if not isinstance(value, np.ndarray):
            return value.item()
        name = hashlib.sha256(f"{value.dtype}{value.shape}".encode() + value.tobytes()).hexdigest()[:32]
        arrays[name] = np.ascontiguousarray(value)
        return {"array": name}

    settings = _settings_model().model_construct(**{name: getattr(task, name) for name in _SETTINGS})
    document = {
        "format": FORMAT,
        "schema": task.plan.schema.document,
        "outline": task.plan.outline(),
        "gate": [field.key for field in task.plan.fields if field in task.gate],
        **settings.model_dump(mode="json", fallback=stored, warnings=False),
    }
    document["today"] = today_column(task.today)
    if (fitted := document["fitted"]) and not fitted["id"]:
        fitted["id"] = digest(fitted)
    return document


def from_document(document: Json, arrays: Arrays) -> Task:
    """Raises `ValueError`, or `LookupError`, for one that is damaged."""
    plan = compile_plan(Stored(document["schema"]))
    if plan.outline() != document["outline"]:
        raise ValueError("the schema is not the one that was fitted")
    stored = {name: document[name] for name in _SETTINGS}
    stored["fitted"] = json.loads(
        json.dumps(stored["fitted"]), object_hook=lambda node: arrays[node["array"]] if "array" in node else node
    )
    gate = frozenset(field for field in plan.fields if field.key in document["gate"])
    task = Task(plan=plan, gate=gate, **dict(_settings_model()(**stored)))
    # No other independent task is given an adapter, and a refit must give it one again.
    return replace(task, is_lone=bool(task.independent and task.wording and task.wording.adapter))


def pinned(pipeline: Pipeline) -> Task:
    """Its task, tied to its model, its wording and its embedder's revision."""
    task, stamp = pipeline.task, pipeline.task.embedder
    wording = pipeline.wording() if task.needs_prompt else task.wording
    if stamp:
        is_used = (wording and wording.shortlisted) or (task.fitted and task.fitted.needs_embedder)
        embedder = pipeline.embedder() if is_used and stamp.revision is None else None
        stamp = EmbedderStamp(models.lasting_name(stamp.name), embedder.revision if embedder else stamp.revision)
    return replace(task, wording=wording, embedder=stamp, model=task.model or models.stamp_of(pipeline.engine().info))


def digest(value: Any) -> str:
    return hashlib.sha256(json.dumps(value, sort_keys=True).encode()).hexdigest()
