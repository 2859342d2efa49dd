"""Opens the model and the embedder that a task was made with, and checks that they are the same."""

import os
from contextlib import suppress
from dataclasses import dataclass, field, replace
from typing import Any
from weakref import WeakKeyDictionary

from fieldwise.backends.local import LocalBackend
from fieldwise.backends.remote.engine import RemoteEngine
from fieldwise.core.errors import InputError, ModelError
from fieldwise.core.runtime import DEFAULT_MODEL, Embedder, RuntimeInfo
from fieldwise.engine.loaded import Engine
from fieldwise.read.backend import Backend
from fieldwise.read.raw_scores import CachedBackend, RawScoreStore
from fieldwise.read.task import ModelStamp, Task
from fieldwise.read.wording import Wording
from fieldwise.runtimes.adapters import adapter_for
from fieldwise.runtimes.fingerprint import fingerprint, same_weights
from fieldwise.runtimes.loading import open_embedder, open_runtime, revisions_compare

_PRECISIONS = ("float32", "bfloat16", "float16")
_SERVERS = ("ollama", "llama-server", "vllm", "openai")  # what a stamp has for its runtime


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
    base_url: str | None = field(default=None, repr=False)  # only ever the caller's own: a task file names no server
    api_key: str | None = field(default=None, repr=False)


_OPENED = WeakKeyDictionary[Engine, ModelOptions]()


def lasting_name(name: str) -> str:
    """A folder's name must still find it from another working directory."""
    return os.path.abspath(name) if os.path.exists(name) else name


def stamp_of(info: RuntimeInfo) -> ModelStamp:
    if info.runtime in _SERVERS:
        return ModelStamp(info.model, info.revision, info.runtime, info.recipe)
    content = fingerprint(info.model, info.revision)
    return ModelStamp(lasting_name(info.model), info.revision, info.runtime, info.recipe, content)


def is_served(stamp: ModelStamp | None) -> bool:
    return stamp is not None and stamp.runtime in _SERVERS


def options_of(engine: Engine) -> ModelOptions:
    """What opens the same model again, in another process."""
    return _OPENED.get(engine) or ModelOptions(engine.info.model, engine.info.runtime, threads=engine.threads)


def open_engine(options: ModelOptions, stamp: ModelStamp | None = None) -> Engine:
    """What `options` leaves open follows the task where this machine can, which keeps its calibration."""
    if options.base_url is not None and (options.name or not stamp or is_served(stamp)):
        engine = _connect(options, options.base_url, options.name or (stamp.name if stamp else None))
        options = replace(options, name=engine.info.model)
    elif stamp and is_served(stamp) and options.name in (None, stamp.name):
        raise ModelError(
            f"this was made with {stamp.name} on a server ({stamp.runtime}), whose address is never stored; "
            f"give it with --base-url, or pass model=Model({stamp.name!r}, base_url=...)"
        )
    else:
        engine, options = _load(options, None if is_served(stamp) else stamp)
    _OPENED[engine] = options
    return engine


def open_backend(
    task: Task, wording: Wording, engine: Engine, *, prunes: bool = True, store: RawScoreStore | None = None
) -> Backend:
    """With a `store`, the model is asked nothing twice."""
    backend: Backend
    if isinstance(engine, RemoteEngine):
        from fieldwise.backends.remote.backend import RemoteBackend

        backend = RemoteBackend(task, wording, engine, prunes=prunes)
    else:
        backend = LocalBackend(task, wording, engine, prunes=prunes)
    if store is None:
        return backend
    model = engine.info.model, engine.info.revision, engine.info.runtime, engine.info.recipe
    scope = model, wording, task.plan.schema.document, task.examples, task.locale, prunes
    return CachedBackend(backend, store, (scope, task.effort) if wording.adapter else scope)  # which sets the exit


def _connect(options: ModelOptions, base_url: str, name: str | None) -> Engine:
    from fieldwise.backends.remote.connect import connect

    for option in ("runtime", "precision", "revision", "device"):
        if getattr(options, option) not in (None, "auto"):
            raise InputError(f"{option} is for a model on this machine, and a server has its own; leave it out")
    return RemoteEngine(connect(name, base_url, options.api_key), options.threads)


def _load(options: ModelOptions, stamp: ModelStamp | None) -> tuple[Engine, ModelOptions]:
    """Also the options with nothing left open."""
    name = options.name or (stamp.name if stamp else DEFAULT_MODEL)
    if not (stamp and name == stamp.name and not os.path.exists(name)) or options.revision:
        return _load_revision(replace(options, name=name), stamp)
    try:
        return _load_revision(replace(options, name=name, revision=stamp.revision), stamp)
    except ModelError:  # that commit is out of reach, but the same weights may be at hand under another
        with suppress(ModelError):
            engine, settled = _load_revision(replace(options, name=name), stamp)
            if has_weights_of(stamp, engine.info):
                return engine, settled
        raise


def _load_revision(options: ModelOptions, stamp: ModelStamp | None) -> tuple[Engine, ModelOptions]:
    name = options.name or DEFAULT_MODEL

    def opened(runtime: str, precision: str) -> tuple[Engine, ModelOptions]:
        how: dict[str, Any] = {"revision": options.revision, "device": options.device, "threads": options.threads}
        loaded = open_runtime(name, runtime=runtime, precision=precision, **how)
        how["revision"] = None if os.path.exists(os.path.expanduser(name)) else loaded.info.revision
        settled = ModelOptions(
            lasting_name(name), loaded.info.runtime, precision, cache_bytes=options.cache_bytes, **how
        )
        return Engine(loaded, options.cache_bytes, options.threads, adapter_for(loaded.info)), settled

    if stamp and options.runtime in ("auto", stamp.runtime):
        own = next((known for known in _PRECISIONS if known in stamp.recipe), "auto")
        with suppress(ModelError):
            return opened(stamp.runtime, own if options.precision == "auto" else options.precision)
    return opened(options.runtime, options.precision)


def has_weights_of(stamp: ModelStamp, info: RuntimeInfo) -> bool:
    """As far as can be told."""
    if is_served(stamp) or info.runtime in _SERVERS:
        return info.revision == stamp.revision or info.runtime != stamp.runtime
    if not revisions_compare(stamp.runtime, info.runtime):
        return True
    return same_weights(stamp.name, stamp.revision, stamp.fingerprint, info.model, info.revision)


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
