"""Qwen2 and Qwen2.5: Llama with biases on the queries, keys and values."""

from typing import Any

from fieldwise.runtimes.onnx.families import Variation


def variation(config: dict[str, Any]) -> Variation:
    return Variation()
