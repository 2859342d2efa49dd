"""SmolLM3: Llama with no rotary embedding in every few layers."""

from typing import Any

from fieldwise.runtimes.onnx.families import Variation


def variation(config: dict[str, Any]) -> Variation:
    layers, interval = range(config["num_hidden_layers"]), config.get("no_rope_layer_interval", 4)
    rotated = config.get("no_rope_layers") or [(layer + 1) % interval for layer in layers]  # despite its name
    return Variation(unrotated_layers=frozenset(layer for layer in layers if not rotated[layer]), exit_share=0.61)
