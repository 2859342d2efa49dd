"""Qwen3: Llama with normalised queries and keys."""

from typing import Any

from fieldwise.runtimes.onnx.families import Variation


def variation(config: dict[str, Any]) -> Variation:
    return Variation(head_norms=True)
