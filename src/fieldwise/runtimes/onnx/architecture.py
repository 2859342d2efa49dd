"""The shape of a checkpoint, read from its config."""

import math
from dataclasses import dataclass
from typing import Any

import numpy as np
from numpy.typing import NDArray

from fieldwise.runtimes.onnx.families import Variation, family_names, variation_of

_ROPE_TYPES = ("default", "linear", "dynamic", "llama3", "yarn")


@dataclass(frozen=True, slots=True)
class Architecture:
    layers: int
    hidden: int
    heads: int
    key_heads: int
    head_width: int
    vocabulary_size: int
    context_length: int
    norm_epsilon: float
    rope_frequencies: NDArray[np.float32]  # [head_width / 2], radians a position
    rope_gain: float
    variation: Variation

    @property
    def exit_layer(self) -> int:
        """The first layer that unread tokens of shallow segments stay out of; `layers` where there is none."""
        layer = round(self.layers * self.variation.exit_share)
        return layer if 0 < layer < self.layers - 1 else self.layers


def unsupported_feature(config: dict[str, Any]) -> str | None:
    """What keeps this checkpoint from the ONNX runtime, or None."""
    family = config.get("model_type")
    if family not in family_names():
        return f"the architecture {family!r}"
    if config.get("quantization_config") or config.get("quantization"):
        return f"{family} weights that are already quantised"
    layer_types = config.get("layer_types")
    if set(layer_types) != {"full_attention"} if layer_types else config.get("use_sliding_window"):
        return f"{family} with sliding-window attention"
    if config.get("hidden_act", "silu") != "silu":
        return f"{family} with the activation {config['hidden_act']!r}"
    rope = _rope_settings(config)
    if rope["rope_type"] not in _ROPE_TYPES:
        return f"{family} with the rope scaling {rope['rope_type']!r}"
    if rope.get("partial_rotary_factor", config.get("partial_rotary_factor", 1.0)) != 1.0:
        return f"{family} with partial rotary embeddings"
    if _head_width(config) % 8:
        return f"{family} with a head width that is no multiple of 8"
    return None


def read_architecture(config: dict[str, Any]) -> Architecture:
    rope = _rope_settings(config)
    context = config["max_position_embeddings"]
    frequencies, gain = _rope_frequencies(rope, _head_width(config), context)
    if rope["rope_type"] == "yarn":
        original = rope.get("original_max_position_embeddings") or context
        context = max(context, int(original * (rope.get("factor") or 1)))
    return Architecture(
        layers=config["num_hidden_layers"],
        hidden=config["hidden_size"],
        heads=config["num_attention_heads"],
        key_heads=config.get("num_key_value_heads") or config["num_attention_heads"],
        head_width=_head_width(config),
        vocabulary_size=config["vocab_size"],
        context_length=context,
        norm_epsilon=config.get("rms_norm_eps", 1e-6),
        rope_frequencies=frequencies.astype(np.float32),
        rope_gain=gain,
        variation=variation_of(config),
    )


def _head_width(config: dict[str, Any]) -> int:
    return int(config.get("head_dim") or config["hidden_size"] // config["num_attention_heads"])


def _rope_settings(config: dict[str, Any]) -> dict[str, Any]:
    given = config.get("rope_scaling") or config.get("rope_parameters") or {}
    return {"rope_theta": config.get("rope_theta", 10_000.0), "rope_type": given.get("type", "default"), **given}


def _rope_frequencies(rope: dict[str, Any], width: int, context: int) -> tuple[NDArray[np.float64], float]:
    theta, kind = float(rope["rope_theta"]), rope["rope_type"]
    plain = theta ** -(np.arange(0, width, 2, dtype=np.float64) / width)
    if kind in ("default", "dynamic"):  # dynamic scaling starts only past the context, which is refused
        return plain, 1.0
    original = rope.get("original_max_position_embeddings") or context
    factor = rope.get("factor") or context / original
    if kind == "linear":
        return plain / factor, 1.0

    # Both remaining kinds keep the fast frequencies, slow the slow ones by `factor`, and blend between.
    if kind == "llama3":
        turns = original * plain / (2 * math.pi)
        low, high = rope["low_freq_factor"], rope["high_freq_factor"]
        kept = np.clip((turns - low) / (high - low), 0, 1)
        return plain * (kept + (1 - kept) / factor), 1.0

    def pair_with(turns: float) -> float:
        return width * math.log(original / (turns * 2 * math.pi)) / (2 * math.log(theta))

    def gain_for(strength: float) -> float:
        return 0.1 * strength * math.log(factor) + 1 if factor > 1 else 1.0

    first, last = pair_with(rope.get("beta_fast") or 32), pair_with(rope.get("beta_slow") or 1)
    if rope.get("truncate", True):
        first, last = math.floor(first), math.ceil(last)
    first, last = max(first, 0), min(last, width - 1)
    kept = 1 - np.clip((np.arange(width // 2) - first) / (last - first or 0.001), 0, 1)
    gain = rope.get("attention_factor")
    if gain is None and rope.get("mscale") and rope.get("mscale_all_dim"):
        gain = gain_for(rope["mscale"]) / gain_for(rope["mscale_all_dim"])
    return plain * (kept + (1 - kept) / factor), gain_for(1) if gain is None else gain
