"""The architectures that the ONNX runtime takes: one file each, named by the checkpoint's `model_type`.

A file has one function, `variation(config)`, which says how the family differs from Llama.
"""

import pkgutil
from dataclasses import dataclass
from importlib import import_module
from typing import Any


@dataclass(frozen=True, slots=True, kw_only=True)
class Variation:
    """The defaults are Llama's. Every scale is folded into the weights. Biases are used wherever there are any."""

    head_norms: bool = False  # an RMS norm on each head's queries and keys
    unrotated_layers: frozenset[int] = frozenset()  # those with no rotary embedding
    embedding_scale: float = 1.0
    attention_scale: float | None = None  # of the queries' products with the keys; None for 1 / sqrt(head width)
    residual_scale: float = 1.0  # of what each block adds to the residual stream
    logit_scale: float = 1.0
    # The share of the layers that shallow segments go through. Lower it only by measuring trained weights.
    exit_share: float = 1.0


def family_names() -> list[str]:
    return [module.name for module in pkgutil.iter_modules(__path__)]


def variation_of(config: dict[str, Any]) -> Variation:
    """For a config whose `model_type` is among `family_names()`."""
    found: Variation = import_module(f"{__name__}.{config['model_type']}").variation(config)
    return found
