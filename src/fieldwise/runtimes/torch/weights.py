"""Loads a checkpoint with transformers' own code for its family, onto the best device."""

from collections.abc import Iterator
from contextlib import contextmanager
from typing import Any

import torch
import transformers

from fieldwise.core.errors import ModelError
from fieldwise.runtimes.checkpoint import Checkpoint
from fieldwise.runtimes.checks import check_choice, first_line
from fieldwise.runtimes.memory import does_not_fit, is_out_of_memory

_PRECISIONS = ("bfloat16", "float16", "float32")


def has_gpu() -> bool:
    return bool(torch.cuda.is_available() or torch.backends.mps.is_available())


def gpu_room(device: Any) -> int:
    """The bytes that can still be had there."""
    if device.type == "mps":
        return int(torch.mps.recommended_max_memory() - torch.mps.current_allocated_memory())
    free, _ = torch.cuda.mem_get_info(device)
    return int(free + torch.cuda.memory_reserved(device) - torch.cuda.memory_allocated(device))


def choose_device(name: str | None) -> Any:
    if name in (None, "auto", "gpu") and (name == "gpu" or has_gpu()):
        name = "mps" if torch.backends.mps.is_available() else "cuda"
    try:
        device = torch.device("cpu" if name in (None, "auto") else name)
        torch.zeros(1, device=device).cpu()
    except (RuntimeError, AssertionError, ImportError) as error:
        raise ModelError(
            f"torch cannot use the device {name!r} ({first_line(error)}); use cpu, cuda, cuda:1 or mps"
        ) from error
    # With no index, "cuda" would mean whichever card is current in the thread that drives a pass.
    return torch.zeros(1, device=device).device


def choose_precision(precision: str, device: Any) -> str:
    check_choice("torch", "precision", precision, _PRECISIONS)
    if precision != "auto":
        return precision
    if device.type == "cuda":
        with torch.cuda.device(device):
            native = torch.cuda.is_bf16_supported(including_emulation=False)
    elif device.type == "mps":
        native = torch.backends.mps.is_macos_or_newer(14, 0)
    else:
        native = device.type == "cpu" and getattr(torch.cpu, "_is_avx512_bf16_supported", bool)()
    return "bfloat16" if native else "float32"


def load_model(checkpoint: Checkpoint, precision: str, device: Any) -> Any:
    settings = checkpoint.read_json("config.json")
    family = settings.get("model_type")
    if family not in transformers.models.auto.modeling_auto.MODEL_FOR_CAUSAL_LM_MAPPING_NAMES:
        raise ModelError(
            f"the torch runtime cannot run {checkpoint.name}: transformers {transformers.__version__} has no causal "
            f"model {family!r}, and a checkpoint's own code is never run; upgrade transformers or use another model"
        )
    if "quantization" in settings:
        raise ModelError(
            f"the torch runtime cannot run {checkpoint.name}, which is quantised for MLX; use runtime='mlx'"
        )
    checkpoint.weight_files()
    try:
        with _quietly():
            config = transformers.AutoConfig.from_pretrained(checkpoint.folder, trust_remote_code=False)
            # Naming the attention keeps a config from naming a kernel to download. SDPA drops Gemma 2's soft cap.
            is_capped = getattr(config.get_text_config(), "attn_logit_softcapping", None)
            has_sdpa = transformers.MODEL_FOR_CAUSAL_LM_MAPPING[type(config)]._supports_sdpa  # noqa: SLF001
            model, report = transformers.AutoModelForCausalLM.from_pretrained(
                checkpoint.folder,
                dtype=getattr(torch, precision),
                attn_implementation="sdpa" if has_sdpa and not is_capped else "eager",
                trust_remote_code=False,
                use_safetensors=True,
                local_files_only=True,
                output_loading_info=True,
            )
        model = model.to(device).eval()
    except Exception as error:  # transformers, safetensors and torch share no narrower base
        if is_out_of_memory(error):
            raise does_not_fit(checkpoint.name, device) from error
        remedy = "run `pip install accelerate`" if "accelerate" in str(error).lower() else "mend that"
        raise ModelError(
            f"the torch runtime cannot load {checkpoint.name} ({first_line(error)}); {remedy}, or use another model"
        ) from error
    if missing := sorted(report["missing_keys"]):  # transformers would fill them with random numbers
        raise ModelError(f"{checkpoint.name} has no weights for {missing[0]}; name a whole causal language model")
    if getattr(config, "is_decoder", None) is False and hasattr(model.base_model, "encoder"):
        raise ModelError(f"{checkpoint.name} is a {family} encoder, which reads both ways; name a causal model")
    return model


@contextmanager
def _quietly() -> Iterator[None]:
    logs = transformers.utils.logging
    had_bars, verbosity = logs.is_progress_bar_enabled(), logs.get_verbosity()
    logs.disable_progress_bar()
    logs.set_verbosity_error()
    try:
        yield
    finally:
        logs.set_verbosity(verbosity)
        if had_bars:
            logs.enable_progress_bar()
