"""Opens the model and the embedder that a task was made with, and checks that they are the same."""

import os
from contextlib import suppress
from dataclasses import dataclass, field
from typing import Any

from fieldwise.core.errors import ModelError
from fieldwise.core.runtime import DEFAULT_MODEL, Embedder, RuntimeInfo
from fieldwise.engine.loaded import Engine
from fieldwise.runtimes.loading import open_embedder, open_runtime, revisions_compare
from fieldwise.task.task import ModelStamp

_PRECISIONS = ("float32", "bfloat16", "float16")


@dataclass(frozen=True, slots=True)
class ModelOptions:
    """With no name, the model is the task's own, or else the default."""

    name: str | None = None
    runtime: str = "auto"
    precision: str = "auto"
    threads: int | None = None
    revision: str | None = None
    device: str | None = None
    cache_bytes: int = 2 << 30
    base_url: str | None = None  # only ever the caller's own: a task file names no server
    api_key: str | None = field(default=None, repr=False)


def lasting_name(name: str) -> str:
    """A folder's name must still find it from another working directory."""
    return os.path.abspath(name) if os.path.exists(name) else name


def stamp_of(info: RuntimeInfo) -> ModelStamp:
    return ModelStamp(lasting_name(info.model), info.revision, info.runtime, info.recipe)


def open_engine(options: ModelOptions, stamp: ModelStamp | None = None) -> Engine:
    """What `options` leaves open follows the task where this machine can, which keeps its calibration."""
    name = options.name or (stamp.name if stamp else DEFAULT_MODEL)
    is_own = stamp and name == stamp.name and not os.path.exists(name)
    revision = options.revision or (stamp.revision if stamp and is_own else None)

    def opened(runtime: str, precision: str) -> Engine:
        how: dict[str, Any] = {"revision": revision, "device": options.device, "threads": options.threads}
        return Engine(
            open_runtime(name, runtime=runtime, precision=precision, **how), options.cache_bytes, options.threads
        )

    if stamp and options.runtime in ("auto", stamp.runtime):
        own = next((known for known in _PRECISIONS if known in stamp.recipe), "auto")
        with suppress(ModelError):
            return opened(stamp.runtime, own if options.precision == "auto" else options.precision)
    return opened(options.runtime, options.precision)


def has_weights_of(stamp: ModelStamp, info: RuntimeInfo) -> bool:
    """As far as can be told."""
    return info.revision == stamp.revision or not revisions_compare(stamp.runtime, info.runtime)


def check_weights(stamp: ModelStamp, info: RuntimeInfo) -> None:
    if not has_weights_of(stamp, info):
        raise ModelError(
            f"the task was made with the model {stamp.name} (revision {stamp.revision[:12]}), not {info.model} "
            f"(revision {info.revision[:12]}); use that model, or fit again with this one"
        )


def open_pinned_embedder(name: str, revision: str | None, threads: int | None) -> Embedder:
    if revision is None:
        return open_embedder(name, threads=threads)
    embedder = open_embedder(name, revision=revision, threads=threads)
    if embedder.revision != revision:
        raise ModelError(f"the embedder {name} has changed since the task was made; restore it, or fit again")
    return embedder
