"""What is changed in an mlx-lm model from outside: float32 logits, an adapter, and the early exit."""

from collections.abc import Callable, Iterator
from contextlib import ExitStack, contextmanager
from functools import partial
from typing import Any

import mlx.core as mx

from fieldwise.core.adapter import LowRank
from fieldwise.runtimes.rows import EXACT_LOGITS, Pass


def intercept(module: Any, around: Callable[..., Any], method: str = "__call__") -> Callable[[], None]:
    """Calls of this one module become `around(call, ...)`, until the returned function is called. MLX has no hooks."""
    plain = type(module)

    def call(self: Any, *inputs: Any, **named: Any) -> Any:
        return around(getattr(plain, method).__get__(self), *inputs, **named)

    object.__setattr__(module, "__class__", type(plain.__name__, (plain,), {method: call}))
    return lambda: object.__setattr__(module, "__class__", plain)


def widen_logits(model: Any) -> None:
    """Makes a 16-bit output matrix give float32 logits, of which at least the largest are computed in float32."""
    model = getattr(model, "language_model", model)
    is_tied = "lm_head" not in model
    head = model.get("model", {}).get("embed_tokens") if is_tied else model.lm_head
    if head is None or "weight" not in head or head.weight.dtype == mx.float32:
        return

    def widened(project: Callable[..., Any], state: Any) -> Any:
        if "scales" in head:  # quantised, so the matrix is unpacked to the state's precision as it is used
            return project(state.astype(mx.float32))
        logits = project(state).astype(mx.float32)
        count = min(EXACT_LOGITS, logits.shape[-1])
        likeliest = mx.argpartition(-logits, count - 1, axis=-1)[..., :count]  # [batch, reads, likeliest]
        exact = (head.weight[likeliest].astype(mx.float32) @ state.astype(mx.float32)[..., None])[..., 0]
        if "bias" in head:
            exact += head.bias[likeliest]
        return mx.put_along_axis(logits, likeliest, exact, axis=-1)

    intercept(head, widened, "as_linear" if is_tied else "__call__")


class AdaptedLayers:
    """Obeys a pass's `adapted` and `exit_layers`, on the layers of a plain pre-norm decoder."""

    def __init__(self, layers: Any, residual_scale: float) -> None:
        self._layers, self._residual_scale = layers, residual_scale
        self._matrices: dict[LowRank, tuple[Any, Any]] = {}

    def add(self, adapter: LowRank) -> None:
        up = adapter.up / self._residual_scale  # the layer multiplies its attention's output by that
        self._matrices[adapter] = mx.array(adapter.down), mx.array(up)

    @contextmanager
    def applied(self, step: Pass) -> Iterator[None]:
        adapted = {adapter: mx.array(rows) for adapter, rows in step.adapted.items()}
        exit_layers = mx.array(step.exit_layers)[None, :, None]
        entering: list[Any] = [None]  # [1, tokens, hidden]: the state that enters the layer under way

        def through_layer(index: int, run: Callable[..., Any], state: Any, *inputs: Any, **named: Any) -> Any:
            entering[0] = state
            return mx.where(exit_layers <= index, state, run(state, *inputs, **named))

        def through_attention(index: int, attend: Callable[..., Any], *inputs: Any, **named: Any) -> Any:
            attended = attend(*inputs, **named)
            for adapter, rows in adapted.items():
                down, up = self._matrices[adapter]
                if (place := index - len(self._layers) + len(down)) >= 0:
                    change = entering[0][:, rows].astype(mx.float32) @ down[place] @ up[place]
                    attended[:, rows] += change.astype(attended.dtype)
            return attended

        with ExitStack() as hooks:
            for index, layer in enumerate(self._layers if step.is_altered else []):
                hooks.callback(intercept(layer, partial(through_layer, index)))
                hooks.callback(intercept(layer.self_attn, partial(through_attention, index)))
            yield
