"""Chooses a runtime for a model and opens it."""

import os
import platform
import re
import sys
from collections.abc import Callable
from functools import lru_cache
from importlib import import_module
from importlib.util import find_spec
from pathlib import Path
from typing import Any, NamedTuple

from fieldwise.core.errors import ModelError
from fieldwise.core.runtime import Embedder, Runtime
from fieldwise.runtimes.checkpoint import find_checkpoint, find_gguf, names_gguf
from fieldwise.runtimes.checks import first_line
from fieldwise.runtimes.onnx.architecture import unsupported_feature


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
_LINUX_GPU_FILES = ("/dev/nvidiactl", "/dev/kfd", "/dev/dxg")  # NVIDIA, AMD, WSL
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
        runtime = choose_runtime(checkpoint.read_json("config.json"), precision=precision, device=device)
    return _implementation(runtime, name)(checkpoint, **options)


def _refuse_near_gguf(name: str) -> None:
    """Other tools take a tag or a folder for a GGUF file. Read as a checkpoint, those get a misleading error."""
    path = Path(name).expanduser()
    if _TAGGED_NAME.fullmatch(name) and not os.path.exists(path):
        raise ModelError(f"{name} ends in a tag, and tags are not looked up; {_NAME_A_GGUF}")
    if os.path.isdir(path) and not (path / "config.json").is_file() and (files := sorted(path.glob("*.gguf"))):
        raise ModelError(f"{name} is a folder; name the GGUF file in it, such as {files[0]}")


def choose_runtime(config: dict[str, Any], *, precision: str = "auto", device: str | None = None) -> str:
    """What `auto` takes for a safetensors checkpoint. It may name a runtime that is not installed."""
    if "quantization" in config:  # mlx-lm's own format
        return "mlx"
    onnx_can = not unsupported_feature(config) and precision not in ("bfloat16", "float16")
    if precision == "int8" or (device == "cpu" and onnx_can):
        return "onnx"
    if device in (None, "auto", "gpu") and _is_apple_silicon() and _is_installed("mlx"):
        from fieldwise.runtimes.mlx import weights

        if not weights.unsupported_feature(config):
            return "mlx"
    return "onnx" if onnx_can and device in (None, "auto") and not _torch_has_gpu() else "torch"


def revisions_compare(first_runtime: str, second_runtime: str) -> bool:
    """A GGUF file and the checkpoint that it came from have no revision in common."""
    return (first_runtime == "llamacpp") == (second_runtime == "llamacpp")


def reserves_gpu(runtime: str, name: str | None = None, precision: str = "auto") -> bool:
    """Whether a cluster should give each worker a GPU. `auto` takes torch wherever it sees one."""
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


def _is_apple_silicon() -> bool:
    return platform.system() == "Darwin" and platform.machine() == "arm64"


def _torch_has_gpu() -> bool:
    """Importing torch takes seconds, so it is asked only where there may be a GPU."""
    if not _is_installed("torch") or (sys.platform == "linux" and not any(map(os.path.exists, _LINUX_GPU_FILES))):
        return False
    try:
        from fieldwise.runtimes.torch.weights import has_gpu
    except (ImportError, OSError):  # a broken torch should not stop the runtime that needs none
        return False
    return has_gpu()


@lru_cache(maxsize=4)
def open_embedder(
    name: str, *, revision: str | None = None, threads: int | None = None, refresh: bool = False
) -> Embedder:
    """Extractors that name the same embedder share it."""
    from fieldwise.runtimes.embedder import OnnxEmbedder

    return OnnxEmbedder(name, revision=revision, threads=threads, refresh=refresh)
