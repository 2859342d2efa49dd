"""Llama, and SmolLM2, which shares its architecture."""

from typing import Any

from fieldwise.runtimes.onnx.families import Variation


def variation(config: dict[str, Any]) -> Variation:
    return Variation()
