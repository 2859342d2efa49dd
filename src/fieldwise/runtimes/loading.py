"""Chooses a runtime for a model and opens it."""

import logging
import os
import re
from collections.abc import Callable
from functools import lru_cache
from importlib import import_module
from importlib.util import find_spec
from pathlib import Path
from typing import NamedTuple

from fieldwise.core.errors import ModelError
from fieldwise.core.runtime import Embedder, Runtime
from fieldwise.runtimes.checkpoint import find_checkpoint, find_gguf, names_gguf
from fieldwise.runtimes.checks import first_line
from fieldwise.runtimes.choosing import choose_runtime

log = logging.getLogger("fieldwise.runtimes")


class _Implementation(NamedTuple):
    class_name: str  # in runtimes/<name>/runtime.py
    libraries: tuple[str, ...]  # what the extra of the same name installs


_IMPLEMENTATIONS = {
    "onnx": _Implementation("OnnxRuntime", ()),
    "mlx": _Implementation("MlxRuntime", ("mlx", "mlx_lm")),
    "torch": _Implementation("TorchRuntime", ("torch", "transformers")),
    "llamacpp": _Implementation("LlamaCppRuntime", ("llama_cpp",)),
}
RUNTIMES = ("auto", *_IMPLEMENTATIONS)
_TAGGED_NAME = re.compile(r"[\w.-][\w./-]+:[\w.-]+")  # llama3:8b, owner/repository:Q4_K_M
_NAME_A_GGUF = "name a GGUF file by its path, or as owner/repository:file.gguf"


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
    if not isinstance(precision, str) or not isinstance(device, str | None):
        raise ModelError("precision and device are strings, such as 'float32' and 'cpu'")
    options = {"precision": precision, "device": device, "threads": threads}
    if names_gguf(name):
        if runtime not in ("auto", "llamacpp"):
            raise ModelError(f"the {runtime} runtime cannot read {name}, a GGUF file; use runtime='llamacpp' or 'auto'")
        return _implementation("llamacpp", name)(find_gguf(name, revision, refresh=refresh), **options)
    _refuse_near_gguf(name)
    if runtime == "llamacpp":
        raise ModelError(f"{name} is no GGUF file; name one by its path, or as owner/repository:file.gguf")
    if runtime != "auto":
        _implementation(runtime, name)  # a missing extra is reported before anything is downloaded
    checkpoint = find_checkpoint(name, revision, refresh=refresh)
    if not (checkpoint.folder / "config.json").is_file():
        raise ModelError(f"{name} has no config.json; name a safetensors checkpoint, or {_NAME_A_GGUF}")
    if runtime == "auto":
        choice = choose_runtime(checkpoint, precision=precision, device=device)
        runtime, options["device"] = choice.runtime, choice.device
        level = logging.WARNING if choice.passes_gpu_over else logging.INFO
        log.log(level, "%s runs on %s, since %s", name, runtime, choice.reason)
    return _implementation(runtime, name)(checkpoint, **options)


def _refuse_near_gguf(name: str) -> None:
    """Other tools take a tag or a folder for a GGUF file. Read as a checkpoint, those get a misleading error."""
    path = Path(name).expanduser()
    if _TAGGED_NAME.fullmatch(name) and not os.path.exists(path):
        raise ModelError(f"{name} ends in a tag, and tags are not looked up; {_NAME_A_GGUF}")
    if os.path.isdir(path) and not (path / "config.json").is_file() and (files := sorted(path.glob("*.gguf"))):
        raise ModelError(f"{name} is a folder; name the GGUF file in it, such as {files[0]}")


def revisions_compare(first_runtime: str, second_runtime: str) -> bool:
    """A GGUF file and the checkpoint that it came from have no revision in common."""
    return (first_runtime == "llamacpp") == (second_runtime == "llamacpp")


def has_devices(runtime: str) -> bool:
    """Whether it runs in this process, on a GPU as well as on the CPU."""
    return runtime in _IMPLEMENTATIONS and runtime != "onnx"


def reserves_gpu(runtime: str, name: str | None = None, precision: str = "auto") -> bool:
    """Whether a cluster should give each worker a GPU. `auto` takes torch wherever the model fits one."""
    if runtime == "auto":
        return name is not None and precision != "int8" and not names_gguf(name) and _is_installed("torch")
    return runtime == "torch"


def _implementation(runtime: str, model: str) -> Callable[..., Runtime]:
    remedy = f'run `pip install ".[{runtime}]"` in a clone of fieldwise'
    if not _is_installed(runtime):
        raise ModelError(f"the {runtime} runtime is needed for {model} and is not installed; {remedy}")
    try:
        module = import_module(f"fieldwise.runtimes.{runtime}.runtime")
    except (ImportError, OSError, RuntimeError) as error:  # the last two from a shared library that does not load
        raise ModelError(f"the {runtime} runtime cannot be imported ({first_line(error)}); {remedy}") from error
    opener: Callable[..., Runtime] = getattr(module, _IMPLEMENTATIONS[runtime].class_name)
    return opener


def _is_installed(runtime: str) -> bool:
    return all(find_spec(library) for library in _IMPLEMENTATIONS[runtime].libraries)


@lru_cache(maxsize=4)
def open_embedder(
    name: str, *, revision: str | None = None, threads: int | None = None, refresh: bool = False
) -> Embedder:
    """Extractors that name the same embedder share it."""
    from fieldwise.runtimes.embedder import OnnxEmbedder

    return OnnxEmbedder(name, revision=revision, threads=threads, refresh=refresh)
