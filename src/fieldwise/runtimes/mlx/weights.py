"""Loads a checkpoint with mlx-lm's own code for its family."""

from typing import Any

import mlx.core as mx
from mlx.utils import tree_flatten
from mlx_lm import utils

from fieldwise.core.errors import ModelError
from fieldwise.runtimes.checkpoint import Checkpoint
from fieldwise.runtimes.checks import first_line
from fieldwise.runtimes.memory import does_not_fit, is_out_of_memory


def unsupported_feature(config: dict[str, Any]) -> str | None:
    """What keeps this checkpoint from the MLX runtime, or None."""
    if config.get("model_file") is not None:
        return "code of its own, which is never run"
    try:
        utils._get_classes(config)  # noqa: SLF001
    except (ValueError, KeyError, AttributeError):
        return f"the architecture {config.get('model_type')!r}"
    text = config.get("text_config") or config
    if text.get("model_type") == "gemma3_text" and (kinds := text.get("layer_types")):
        period = _window_period(kinds)
        if any((kind == "full_attention") != ((index + 1) % period == 0) for index, kind in enumerate(kinds)):
            return "sliding-window layers in no regular order"
    return None


def gpu_room() -> int | None:
    """The bytes that can still be had on Apple's GPU, which may take only a share of the machine's memory."""
    if not mx.metal.is_available():
        return None
    return int(mx.device_info(mx.gpu)["max_recommended_working_set_size"]) - int(mx.get_active_memory())


def load_model(checkpoint: Checkpoint, precision: str) -> Any:
    config = checkpoint.read_json("config.json")
    if feature := unsupported_feature(config):
        raise ModelError(
            f"the mlx runtime cannot run {checkpoint.name}, which has {feature}; use runtime='torch' or another model"
        )
    checkpoint.weight_files()
    settings = _older_names(config)
    if text := config.get("text_config"):
        settings["text_config"] = text | _older_names(text)
    try:
        model, _ = utils.load_model(checkpoint.folder, lazy=True, model_config=settings | {"model_file": None})
        if precision not in ("auto", precision_of(model)):
            model.set_dtype(getattr(mx, precision))  # packed weights are integers, and stay as they are
        mx.eval(model.parameters())
    except Exception as error:  # mlx-lm passes on whatever its dataclasses and MLX raise
        if is_out_of_memory(error):
            raise does_not_fit(checkpoint.name, "MLX") from error
        raise ModelError(
            f"the mlx runtime cannot load {checkpoint.name} ({first_line(error)}); use runtime='torch' or another model"
        ) from error
    return model


def precision_of(model: Any) -> str:
    """That of the largest array of floats. A few small ones may be kept wider."""
    floats = [array for _, array in tree_flatten(model.parameters()) if mx.issubdtype(array.dtype, mx.floating)]
    return str(max(floats, key=lambda array: array.size).dtype).rpartition(".")[2]


def _older_names(config: dict[str, Any]) -> dict[str, Any]:
    """Settings that transformers 5 renamed. Many of mlx-lm's models would silently use defaults in their place."""
    older: dict[str, Any] = {}
    rope = config.get("rope_parameters") or {}
    if "sliding_attention" in rope:
        older["rope_local_base_freq"] = rope["sliding_attention"].get("rope_theta")
    rope = rope.get("full_attention", rope)
    older["rope_theta"] = rope.get("rope_theta")
    older["partial_rotary_factor"] = rope.get("partial_rotary_factor")
    if rope.get("rope_type", "default") != "default":
        older["rope_scaling"] = {"type": rope["rope_type"]} | {k: v for k, v in rope.items() if k != "rope_theta"}
    if config.get("model_type") == "gemma3_text" and config.get("layer_types"):
        older["sliding_window_pattern"] = _window_period(config["layer_types"])
    if config.get("model_type") == "lfm2":
        older["block_dim"] = config.get("hidden_size")
    return {name: value for name, value in older.items() if value is not None and config.get(name) is None}


def _window_period(kinds: list[str]) -> int:
    return [*kinds, "full_attention"].index("full_attention") + 1
