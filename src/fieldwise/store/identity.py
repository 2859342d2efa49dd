"""All that decides a pipeline's answers, as an unfinished run and a teacher's cache know it."""

from dataclasses import replace
from typing import Any

from fieldwise.backends.models import stamp_of
from fieldwise.engine.loaded import Engine
from fieldwise.predict.pipeline import Pipeline
from fieldwise.read.retrieval import usable_wording
from fieldwise.store.task_document import pinned, to_document

_SETTINGS = ("schema", "instructions", "examples", "independent", "effort", "locale", "evidence", "truncate")


def identity(pipeline: Pipeline) -> dict[str, Any]:
    """The entries of its task document. `reading` holds those that a new release may change."""
    task = pinned(pipeline)
    if task.wording and task.needs_prompt:
        task = replace(task, wording=usable_wording(task.wording, pipeline.engine()))
    document = to_document(task, {})
    is_loaded = task.needs_model or isinstance(pipeline.model, Engine)
    model = stamp_of(pipeline.engine().info) if is_loaded or task.model is None else task.model
    reading = {name: document[name] if task.needs_prompt else None for name in ("wording", "weights")}
    fallback = pipeline.fallback and identity(pipeline.fallback)
    return {
        **{name: document[name] for name in _SETTINGS},
        "model": model.name,
        "revision": model.revision,
        "runtime": model.runtime,
        "recipe": model.recipe,
        "embedder": pipeline.task.embedder and pipeline.task.embedder.name,
        "fitted": document["fitted"] and document["fitted"]["id"],
        "gate": document["gate"],
        "threshold": task.threshold if task.certified_threshold is None else task.certified_threshold,
        "uncertain_below": task.uncertain_below,
        "today": task.today,
        "fallback": bool(fallback),
        "fallback_task": fallback and fallback | {"reading": None},
        "reading": reading,
    }
