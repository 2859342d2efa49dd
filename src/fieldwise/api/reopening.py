"""Opens the model and the embedder that a task was made with, and checks that they are the same."""

import os
from contextlib import suppress

from fieldwise.api.model import Model
from fieldwise.api.task_file import ModelStamp
from fieldwise.core.errors import ModelError
from fieldwise.core.runtime import Embedder, RuntimeInfo
from fieldwise.runtimes.loading import open_embedder, revisions_compare

_PRECISIONS = ("float32", "bfloat16", "float16")


def lasting_name(name: str) -> str:
    """A folder's name must still find it from another working directory."""
    return os.path.abspath(name) if os.path.exists(name) else name


def stamp_of(info: RuntimeInfo) -> ModelStamp:
    return ModelStamp(lasting_name(info.model), info.revision, info.runtime, info.recipe)


def open_stamped(
    stamp: ModelStamp,
    name: str | os.PathLike[str] | None = None,
    *,
    runtime: str = "auto",
    precision: str = "auto",
    threads: int | None = None,
) -> Model:
    """What is left to auto follows the task where this machine can, which keeps its calibration."""
    name = stamp.name if name is None else os.fspath(name)
    revision = stamp.revision if name == stamp.name and not os.path.exists(name) else None
    if runtime in ("auto", stamp.runtime):
        own = next((known for known in _PRECISIONS if known in stamp.recipe), "auto")
        with suppress(ModelError):
            wanted = own if precision == "auto" else precision
            return Model(name, runtime=stamp.runtime, revision=revision, precision=wanted, threads=threads)
    return Model(name, runtime=runtime, revision=revision, precision=precision, threads=threads)


def is_stale(stamp: ModelStamp, info: RuntimeInfo) -> bool:
    """Whether the arithmetic differs from the task's. Other weights are an error."""
    if info.revision != stamp.revision and revisions_compare(stamp.runtime, info.runtime):
        raise ModelError(
            f"the task was made with the model {stamp.name} (revision {stamp.revision[:12]}), not {info.model} "
            f"(revision {info.revision[:12]}); use that model, or fit again with this one"
        )
    return (info.runtime, info.recipe) != (stamp.runtime, stamp.recipe)


def open_pinned_embedder(name: str, revision: str | None, threads: int | None) -> Embedder:
    if revision is None:
        return open_embedder(name, threads=threads)
    embedder = open_embedder(name, revision=revision, threads=threads)
    if embedder.revision != revision:
        raise ModelError(f"the embedder {name} has changed since the task was made; restore it, or fit again")
    return embedder
