"""Chooses a runtime for a model and opens it."""

from functools import lru_cache

from fieldwise.core.errors import ModelError
from fieldwise.core.runtime import Embedder, Runtime
from fieldwise.runtimes.checkpoint import find_checkpoint

RUNTIMES = ("auto", "onnx")


def open_runtime(
    name: str,
    *,
    runtime: str = "auto",
    revision: str | None = None,
    precision: str = "auto",
    device: str | None = None,
    threads: int | None = None,
    refresh: bool = False,
) -> Runtime:
    """`refresh` looks for a newer revision even where one is on disk."""
    if runtime not in RUNTIMES:
        raise ModelError(f"there is no runtime {runtime!r}; use one of {', '.join(RUNTIMES)}")
    from fieldwise.runtimes.onnx.runtime import OnnxRuntime

    checkpoint = find_checkpoint(name, revision, refresh=refresh)
    return OnnxRuntime(checkpoint, precision=precision, device=device, threads=threads)


@lru_cache(maxsize=4)
def open_embedder(
    name: str, *, revision: str | None = None, threads: int | None = None, refresh: bool = False
) -> Embedder:
    """Extractors that name the same embedder share it."""
    from fieldwise.runtimes.embedder import OnnxEmbedder

    return OnnxEmbedder(name, revision=revision, threads=threads, refresh=refresh)
