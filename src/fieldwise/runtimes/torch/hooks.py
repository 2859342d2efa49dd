"""What is changed in a transformers model from outside: float32 logits, an adapter, and the early exit."""

from collections.abc import Iterator, Mapping
from contextlib import ExitStack, contextmanager
from functools import partial
from typing import Any

import torch

from fieldwise.core.adapter import LowRank
from fieldwise.runtimes.rows import EXACT_LOGITS, Pass


def widen_logits(head: Any) -> None:
    """Makes a 16-bit output matrix give float32 logits, of which the largest are computed in float32."""

    def widened(_module: Any, inputs: Any, logits: Any) -> Any:
        likeliest = logits.topk(min(EXACT_LOGITS, logits.shape[-1])).indices  # [batch, reads, likeliest]
        exact = (head.weight[likeliest].float() @ inputs[0].float()[..., None])[..., 0]
        if head.bias is not None:
            exact += head.bias[likeliest]
        return logits.float().scatter(-1, likeliest, exact)

    if type(head) is torch.nn.Linear and head.weight.dtype in (torch.bfloat16, torch.float16):
        head.register_forward_hook(widened)


class AdaptedLayers:
    """Obeys a pass's `adapted` and `exit_layers`, on the layers of a plain pre-norm decoder."""

    def __init__(self, layers: Any, residual_scale: float, device: Any) -> None:
        self._layers, self._residual_scale, self._device = layers, residual_scale, device
        self._matrices: dict[LowRank, tuple[Any, Any]] = {}

    def add(self, adapter: LowRank) -> None:
        up = adapter.up / self._residual_scale  # the layer multiplies its attention's output by that
        self._matrices[adapter] = self._tensor(adapter.down), self._tensor(up)

    @contextmanager
    def applied(self, step: Pass) -> Iterator[None]:
        adapted = {adapter: self._tensor(rows) for adapter, rows in step.adapted.items()}
        exit_layers = self._tensor(step.exit_layers)[None, :, None]
        entering: list[Any] = [None]  # [1, tokens, hidden]: the state that enters the layer under way

        def enter(_layer: Any, inputs: Any) -> None:
            entering[0] = inputs[0]

        def attended(index: int, _attention: Any, _inputs: Any, outputs: Any) -> Any:
            return self._with_changes(outputs[0], entering[0], adapted, index), *outputs[1:]

        def leave(index: int, _layer: Any, _inputs: Any, state: Any) -> Any:
            return torch.where(exit_layers <= index, entering[0], state)

        with ExitStack() as hooks:
            for index, layer in enumerate(self._layers if step.is_altered else []):
                hooks.enter_context(layer.register_forward_pre_hook(enter))
                hooks.enter_context(layer.self_attn.register_forward_hook(partial(attended, index)))
                hooks.enter_context(layer.register_forward_hook(partial(leave, index)))
            yield

    def _with_changes(self, attended: Any, state: Any, adapted: Mapping[LowRank, Any], index: int) -> Any:
        for adapter, rows in adapted.items():
            down, up = self._matrices[adapter]
            if (place := index - len(self._layers) + len(down)) >= 0:
                change = state[:, rows].float() @ down[place] @ up[place]
                attended = attended.index_add(1, rows, change.to(attended.dtype))
        return attended

    def _tensor(self, array: Any) -> Any:
        return torch.from_numpy(array).to(self._device)
