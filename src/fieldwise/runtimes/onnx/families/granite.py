"""Granite 3: Llama with four multipliers."""

from typing import Any

from fieldwise.runtimes.onnx.families import Variation


def variation(config: dict[str, Any]) -> Variation:
    return Variation(
        embedding_scale=config.get("embedding_multiplier", 1.0),
        attention_scale=config.get("attention_multiplier", 1.0),
        residual_scale=config.get("residual_multiplier", 1.0),
        logit_scale=1 / config.get("logits_scaling", 1.0),
    )
