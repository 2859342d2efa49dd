"""What `runtime="auto"` takes for a safetensors checkpoint: a GPU where the model fits one, and else the CPU."""

import os
import platform
import sys
from collections.abc import Callable
from importlib.util import find_spec
from typing import Any, NamedTuple

from fieldwise.core.errors import ModelError
from fieldwise.runtimes.checkpoint import Checkpoint
from fieldwise.runtimes.onnx.architecture import unsupported_feature

_LINUX_GPU_FILES = ("/dev/nvidiactl", "/dev/kfd", "/dev/dxg")  # NVIDIA, AMD, WSL
_WIDTHS = {"bfloat16": 2, "float16": 2, "float32": 4}
_WORKING_BYTES = 1 << 30  # beside the weights: a pass, and the keys and values of some thousands of tokens


class Choice(NamedTuple):
    runtime: str  # it may be one that is not installed
    device: str | None
    reason: str
    passes_gpu_over: bool = False


class Gpu(NamedTuple):
    runtime: str
    room: int  # bytes
    precision: str  # that the weights would have there; "auto" for as they are stored


def choose_runtime(checkpoint: Checkpoint, *, precision: str = "auto", device: str | None = None) -> Choice:
    config = checkpoint.read_json("config.json")
    if "quantization" in config:
        return Choice("mlx", device, "the weights are quantised for it")
    if precision == "int8":
        return Choice("onnx", device, "only it has int8")
    lacking = f"precision {precision}" if precision in ("bfloat16", "float16") else unsupported_feature(config)
    on_cpu, why = ("torch", f", and onnx cannot run {lacking}") if lacking else ("onnx", "")
    if device == "cpu":
        return Choice(on_cpu, device, f"the CPU was asked for{why}")
    if device not in (None, "auto"):
        return Choice(
            "mlx" if device == "gpu" and _mlx_gpu(config, precision) else "torch", device, "a GPU was asked for"
        )
    gpu = _mlx_gpu(config, precision) or _torch_gpu(precision)
    if gpu is None:
        return Choice(on_cpu, device, f"no installed runtime finds a GPU{why}")
    needed = _weight_bytes(checkpoint, config, gpu.precision) + _WORKING_BYTES
    sizes = f"the model takes about {needed / 1e9:.1f} GB on the GPU, which has room for {gpu.room / 1e9:.1f} GB"
    if needed <= gpu.room:
        return Choice(gpu.runtime, device, sizes)
    return Choice(on_cpu, "cpu", f"{sizes}{why}; device='gpu' (--device gpu) tries it there anyway", True)


def _weight_bytes(checkpoint: Checkpoint, config: dict[str, Any], precision: str) -> int:
    stated = checkpoint.read_json("model.safetensors.index.json").get("metadata", {}).get("total_size")
    stored = int(stated or sum(path.stat().st_size for path in checkpoint.weight_files()))
    if precision not in _WIDTHS or "quantization_config" in config:
        return stored
    return stored * _WIDTHS[precision] // _WIDTHS.get(config.get("dtype") or config.get("torch_dtype") or "", 2)


def _mlx_gpu(config: dict[str, Any], precision: str) -> Gpu | None:
    if (platform.system(), platform.machine()) != ("Darwin", "arm64") or not find_spec("mlx_lm"):
        return None

    def ask() -> Gpu | None:
        from fieldwise.runtimes.mlx import weights

        room = None if weights.unsupported_feature(config) else weights.gpu_room()
        return Gpu("mlx", room, precision) if room else None

    return _unless_broken(ask)


def _torch_gpu(precision: str) -> Gpu | None:
    """Importing torch takes seconds, so it is asked only where there may be a GPU."""
    if not find_spec("transformers") or (sys.platform == "linux" and not any(map(os.path.exists, _LINUX_GPU_FILES))):
        return None

    def ask() -> Gpu | None:
        from fieldwise.runtimes.torch import weights

        if not weights.has_gpu():
            return None
        device = weights.choose_device("gpu")
        return Gpu("torch", weights.gpu_room(device), weights.choose_precision(precision, device))

    return _unless_broken(ask)


def _unless_broken(ask: Callable[[], Gpu | None]) -> Gpu | None:
    """A library or a card that does not work should not stop the runtime that needs neither."""
    try:
        return ask()
    except (ImportError, OSError, RuntimeError, ModelError):
        return None
