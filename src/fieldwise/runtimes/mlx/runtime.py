"""Takes token trees through an mlx-lm model: in one masked pass, or by forking its cache."""

import copy
from collections.abc import Callable, Iterable, Iterator, Sequence
from concurrent.futures import ThreadPoolExecutor
from itertools import pairwise
from typing import Any, TypeVar

import mlx.core as mx
import numpy as np
from mlx.utils import tree_flatten
from mlx_lm.models.cache import RotatingKVCache, make_prompt_cache
from mlx_lm.models.rope_utils import DynamicNTKScalingRoPE
from numpy.typing import NDArray

from fieldwise.core.adapter import Adapter
from fieldwise.core.errors import ModelError
from fieldwise.core.runtime import RuntimeInfo
from fieldwise.core.tree import Group, Segment
from fieldwise.runtimes.checkpoint import Checkpoint
from fieldwise.runtimes.checks import check_choice, check_tokens, checked_logprobs, stated_context_length
from fieldwise.runtimes.forks import Forks, Snapshot
from fieldwise.runtimes.memory import SPARE_BYTES, reporting_exhaustion
from fieldwise.runtimes.mlx.hooks import AdaptedLayers, intercept, widen_logits
from fieldwise.runtimes.mlx.weights import load_model, precision_of
from fieldwise.runtimes.rows import ADAPTABLE_FAMILIES, Pass, SharedRows
from fieldwise.runtimes.tokenizer import load_tokenizer

T = TypeVar("T")

# These take their mask from the cache and their positions from `rope` alone. The tests hold each against transformers.
SHARING_FAMILIES = frozenset({"gemma3", "gemma3_text", "granite", "llama", "mistral", "qwen2", "qwen3", "smollm3"})
_PASS_TOKENS = 512
_FEW_TOKENS = 16  # for so few, the output matrix on every token costs less than a second pass


class MlxRuntime:
    """Implements `Runtime`, `Chunks` and `Adapts`.

    An MLX stream belongs to the thread that made it, so one thread does all the work.
    """

    def __init__(self, checkpoint: Checkpoint, *, precision: str, device: str | None, threads: int | None) -> None:
        check_choice("mlx", "precision", precision, ("bfloat16", "float16", "float32"))
        check_choice("mlx", "device", device or "auto", ("cpu", "gpu"))
        if device == "gpu" and not mx.is_available(mx.gpu):
            raise ModelError("MLX finds no GPU here; use device='cpu'")
        self._device = {"cpu": mx.cpu, "gpu": mx.gpu}.get(device or "auto", mx.default_device())
        self._thread = ThreadPoolExecutor(1, thread_name_prefix="fieldwise-mlx")
        self.tokenizer = load_tokenizer(checkpoint)
        # It is the whole process's, so a lower limit of the caller's own stays.
        mx.set_cache_limit(min(mx.set_cache_limit(SPARE_BYTES), SPARE_BYTES))
        self._model = model = self._call(load_model, checkpoint, precision)
        widen_logits(model)
        config = checkpoint.read_json("config.json")
        self._family = family = config["model_type"]
        config = config | (config.get("text_config") or {})

        self._tree: SharedRows | Forks = Forks(self._continue_copy, _PASS_TOKENS)
        if family in SHARING_FAMILIES:
            self._decoder = getattr(model, "language_model", model).model
            ropes = {id(layer.self_attn.rope): layer.self_attn.rope for layer in model.layers}.values()
            if not any(isinstance(rope, DynamicNTKScalingRoPE) for rope in ropes):
                self._tree = SharedRows(self._run_masked, _PASS_TOKENS)
                for rope in ropes:
                    intercept(rope, _rotate_each_token)
        self._adapted = AdaptedLayers(model.layers, config.get("residual_multiplier", 1.0))
        self.info = RuntimeInfo(
            runtime="mlx",
            model=checkpoint.name,
            revision=checkpoint.revision,
            recipe=f"mlx-{precision_of(model)}",
            context_length=min(stated_context_length(config), _ignored_window(config, model) or 2**31),
            vocabulary_size=self._call(lambda: int(model(mx.array([[0]])).shape[-1])),  # lazy: nothing is computed
            pass_tokens=_PASS_TOKENS,
            feature_layers=len(model.layers) - 1 if self._call(self._has_one_residual_stream) else 0,
        )

    def prepare_adapter(self, adapter: Adapter) -> bool:
        if self._family not in ADAPTABLE_FAMILIES or not isinstance(self._tree, SharedRows):
            return False
        for part in adapter.parts.values():
            self._call(self._adapted.add, part)
        return True

    def extend(self, groups: Sequence[Group]) -> None:
        segments = [segment for group in groups for segment in group]
        check_tokens(self.info, (segment.tokens for segment in segments))
        self._call(self._tree.extend, segments)

    def extend_prefix(self, prefix: Segment) -> Iterator[None]:
        check_tokens(self.info, [prefix.tokens])
        chunks = self._tree.extend_prefix(prefix)
        while not self._call(next, chunks, "done"):
            yield

    def release(self, segments: Iterable[Segment]) -> None:
        self._tree.release(segments)

    def held_bytes(self, prefix: Segment) -> int:
        return self._tree.held_bytes(prefix)

    def features(self, texts: Sequence[Sequence[int]], layer: int) -> NDArray[np.float32]:
        check_tokens(self.info, texts)

        def mean_state(text: Sequence[int]) -> NDArray[np.float32]:
            states = self._states_after(layer, text)[0, 1:].astype(mx.float32)
            return np.array((states * mx.rsqrt(states.square().mean(-1, keepdims=True) + 1e-12)).mean(0))

        return np.array([self._call(mean_state, text) for text in texts], np.float32)

    def _call(self, function: Callable[..., T], *arguments: Any) -> T:
        def on_device() -> T:
            with reporting_exhaustion("MLX"), mx.stream(self._device):
                return function(*arguments)

        future = self._thread.submit(on_device)
        try:
            return future.result()
        except KeyboardInterrupt:
            future.exception()  # the caller is about to release what the pass is still writing
            raise

    def _run_masked(self, step: Pass) -> None:
        rows, positions = mx.array(step.rows), mx.array(step.positions.astype(np.int32))
        caches = [_BufferCache(step, layer, rows, positions) for layer in range(len(self._model.layers))]
        kept = mx.array(list(step.read_at) or [0])
        restore = intercept(self._decoder, lambda decode, *inputs, **named: decode(*inputs, **named)[:, kept])
        try:
            with self._adapted.applied(step):
                logits = self._model(mx.array([list(step.tokens)]), cache=caches)[0]
        finally:
            restore()
        _read(step.readers, logits, list(step.buffer.layers.values()))

    def _continue_copy(self, caches: Any, tokens: Sequence[int], segment: Segment) -> Snapshot:
        caches = make_prompt_cache(self._model) if caches is None else copy.deepcopy(caches)
        # Logits that nothing asks for are never computed, so a long segment's last token goes alone.
        last = len(tokens) - 1 if len(tokens) > _FEW_TOKENS and segment.read is not None else len(tokens)
        cuts = sorted({*range(0, last, _PASS_TOKENS), last, len(tokens)})
        for start, end in pairwise(cuts):
            logits = self._model(mx.array([list(tokens[start:end])]), cache=caches)[0, -1:]
            held = [part for _, part in tree_flatten([cache.state for cache in caches]) if isinstance(part, mx.array)]
            _read([segment] if end == len(tokens) and segment.read is not None else [], logits, held)
        return Snapshot(caches, sum(array.nbytes for array in held))

    def _states_after(self, layer: int, text: Sequence[int]) -> Any:
        """Lazy, so the layers after it are never computed."""
        states = []

        def keep(run: Callable[..., Any], *inputs: Any, **named: Any) -> Any:
            states.append(run(*inputs, **named))
            return states[-1]

        restore = intercept(self._model.layers[layer - 1], keep)
        try:
            self._model(mx.array([list(text)]))
        finally:
            restore()
        return states[0] if states else None

    def _has_one_residual_stream(self) -> bool:
        states = self._states_after(1, [0, 0])
        return isinstance(states, mx.array) and tuple(states.shape[:-1]) == (1, 2)


class _BufferCache:
    """One layer's view of the prefix's buffer, with the methods that mlx-lm asks of a cache."""

    def __init__(self, step: Pass, layer: int, rows: Any, positions: Any) -> None:
        self._step = step
        self._layer = layer
        self._rows = rows
        self.offset = positions  # only handed on to `_rotate_each_token`

    def make_mask(self, _count: int, return_array: bool = False, window_size: int | None = None) -> Any:
        return mx.array(self._step.mask(window_size))

    def update_and_fetch(self, keys: Any, values: Any) -> tuple[Any, ...]:
        buffer = self._step.buffer
        held = buffer.layers.setdefault(self._layer, [keys[:, :, :0], values[:, :, :0]])
        for index, new in enumerate((keys, values)):
            if (lacking := len(buffer.positions) - held[index].shape[2]) > 0:
                held[index] = mx.pad(held[index], [(0, 0), (0, 0), (0, lacking), (0, 0)])
            held[index][:, :, self._rows] = new
        return tuple(array[:, :, : self._step.width] for array in held)


def _rotate_each_token(rotate: Callable[..., Any], heads: Any, offset: Any = 0) -> Any:
    """RoPE takes one offset for each row of a batch, so the tokens stand in for the rows."""
    if isinstance(offset, int):
        return rotate(heads, offset=offset)
    return rotate(heads.swapaxes(0, 2), offset=offset).swapaxes(0, 2)


def _read(readers: Sequence[Segment], logits: Any, caches: Any) -> None:
    """Computes the caches, and the readers' rows of `logits`, in one go."""
    logits = logits.astype(mx.float32)
    logprobs = logits - mx.logsumexp(logits, axis=-1, keepdims=True)
    wanted = [
        logprobs[row][reader.read if isinstance(reader.read, slice) else mx.array(reader.read)]
        for row, reader in enumerate(readers)
    ]
    mx.eval(wanted, caches)
    for reader, scores in zip(readers, wanted, strict=True):
        reader.logprobs = checked_logprobs(np.array(scores))


def _ignored_window(config: dict[str, Any], model: Any) -> int | None:
    """mlx-lm runs some families (Mistral, Gemma 2) without their sliding window, so they are right only within it."""
    kinds = config.get("layer_types")
    slides = "sliding_attention" in kinds if kinds else config.get("use_sliding_window", True)
    if slides and not any(isinstance(cache, RotatingKVCache) for cache in make_prompt_cache(model)):
        return config.get("sliding_window")
    return None
