"""Takes token trees through a transformers model: in one masked pass, by forking its cache, or path by path."""

import copy
import inspect
from collections.abc import Iterable, Iterator, Sequence
from contextlib import contextmanager, suppress
from typing import Any

import numpy as np
import torch
import transformers
from numpy.typing import NDArray
from torch.nn.attention import SDPBackend, sdpa_kernel

from fieldwise.core.adapter import Adapter
from fieldwise.core.runtime import RuntimeInfo
from fieldwise.core.tree import Group, Segment
from fieldwise.runtimes.checkpoint import Checkpoint
from fieldwise.runtimes.checks import check_tokens, checked_logprobs, stated_context_length
from fieldwise.runtimes.cores import usable_cores
from fieldwise.runtimes.forks import Forks, Snapshot
from fieldwise.runtimes.memory import SPARE_BYTES, reporting_exhaustion
from fieldwise.runtimes.rows import ADAPTABLE_FAMILIES, Pass, SharedRows
from fieldwise.runtimes.tokenizer import load_tokenizer
from fieldwise.runtimes.torch.families import FORKING_FAMILIES, SHARING_FAMILIES
from fieldwise.runtimes.torch.hooks import AdaptedLayers, widen_logits
from fieldwise.runtimes.torch.weights import choose_device, choose_precision, load_model

# cuDNN is left out: it compiles a plan for each new shape, and shapes rarely repeat.
_ATTENTION_KERNELS = [SDPBackend.FLASH_ATTENTION, SDPBackend.EFFICIENT_ATTENTION, SDPBackend.MATH]


class TorchRuntime:
    """Implements `Runtime`, `Chunks` and `Adapts`."""

    def __init__(self, checkpoint: Checkpoint, *, precision: str, device: str | None, threads: int | None) -> None:
        self._device = choose_device(device)
        precision = choose_precision(precision, self._device)
        self.tokenizer = load_tokenizer(checkpoint)
        if threads is not None or usable_cores() < torch.get_num_threads():
            torch.set_num_threads(threads or usable_cores())
        self._model = model = load_model(checkpoint, precision, self._device)
        self._config = config = model.config.get_text_config(decoder=True)
        self._parameters = inspect.signature(model.forward).parameters
        if "logits_to_keep" in self._parameters:  # otherwise every token's logits would be computed again
            widen_logits(model.get_output_embeddings())
        # transformers renamed this argument during version 5.
        self._cache_name = "cache" if "cache" in self._parameters else "past_key_values"
        pass_tokens = 2048 if self._device.type == "cuda" else 512

        family = model.config.model_type
        self._tree: SharedRows | Forks
        if family in SHARING_FAMILIES and (windows := _windows(config)):
            self._windows = windows
            self._tree = SharedRows(self._run_masked, pass_tokens)
        else:
            self._tree = Forks(
                self._continue_copy if family in SHARING_FAMILIES | FORKING_FAMILIES else self._reread, pass_tokens
            )
        self._layers = _decoder_layers(model, config) if family in SHARING_FAMILIES | FORKING_FAMILIES else []
        self._adapted = AdaptedLayers(self._layers, getattr(config, "residual_multiplier", 1.0), self._device)
        self.info = RuntimeInfo(
            runtime="torch",
            model=checkpoint.name,
            revision=checkpoint.revision,
            recipe=f"torch-{precision}",
            context_length=stated_context_length(config.to_dict()),
            vocabulary_size=config.vocab_size,
            pass_tokens=pass_tokens,
            feature_layers=max(len(self._layers) - 1, 0),
        )

    def prepare_adapter(self, adapter: Adapter) -> bool:
        if self._model.config.model_type not in ADAPTABLE_FAMILIES or not isinstance(self._tree, SharedRows):
            return False
        for part in adapter.parts.values():
            self._adapted.add(part)
        return True

    def extend(self, groups: Sequence[Group]) -> None:
        segments = [segment for group in groups for segment in group]
        check_tokens(self.info, (segment.tokens for segment in segments))
        with self._computing():
            self._tree.extend(segments)

    def extend_prefix(self, prefix: Segment) -> Iterator[None]:
        check_tokens(self.info, [prefix.tokens])
        chunks = self._tree.extend_prefix(prefix)
        while True:
            with self._computing():  # the thread's own settings, so they must not span a pause
                if next(chunks, "done"):
                    return
            yield

    def release(self, segments: Iterable[Segment]) -> None:
        self._tree.release(segments)

    def held_bytes(self, prefix: Segment) -> int:
        return self._tree.held_bytes(prefix)

    def features(self, texts: Sequence[Sequence[int]], layer: int) -> NDArray[np.float32]:
        check_tokens(self.info, texts)
        means = np.zeros((len(texts), self._config.hidden_size), np.float32)
        waiting = sorted(range(len(texts)), key=lambda index: -len(texts[index]))
        while waiting:
            longest = len(texts[waiting[0]])
            count = max(1, self.info.pass_tokens // longest)
            batch, waiting = waiting[:count], waiting[count:]
            padded = [[*texts[index], *[0] * (longest - len(texts[index]))] for index in batch]  # no token looks right
            with self._computing():
                states = self._states_after(layer, padded).float()
                states = states * torch.rsqrt(states.square().mean(-1, keepdim=True) + 1e-12)
                rows = [states[row, 1 : len(texts[index])].mean(0) for row, index in enumerate(batch)]
                means[batch] = torch.stack(rows).cpu().numpy()
        return means

    def _run_masked(self, step: Pass) -> None:
        masks = {kind: self._additive(step.mask(window)) for kind, window in self._windows.items()}
        with self._adapted.applied(step):
            logits = self._logits(
                step.tokens,
                step.read_at,
                attention_mask=masks if len(masks) > 1 else next(iter(masks.values())),
                position_ids=self._tensor(step.positions)[None],
                use_cache=True,
                **{self._cache_name: _BufferCache(step, self._tensor(step.rows))},
            )
        self._read(step.readers, logits)

    def _continue_copy(self, cache: Any, tokens: Sequence[int], segment: Segment) -> Snapshot:
        # Recurrent layers write their state in place.
        cache = transformers.DynamicCache(config=self._model.config) if cache is None else copy.deepcopy(cache)
        for start in range(0, len(tokens), self.info.pass_tokens):
            chunk = tokens[start : start + self.info.pass_tokens]
            first = segment.end - len(tokens) + start
            positions = self._tensor(range(first, first + len(chunk)))[None]
            given = {"position_ids": positions} if "position_ids" in self._parameters else {}
            logits = self._logits(chunk, [len(chunk) - 1], use_cache=True, **given, **{self._cache_name: cache})
        self._read([segment] if segment.read is not None else [], logits)
        return Snapshot(cache, _tensor_bytes([vars(layer) for layer in cache.layers]))

    def _reread(self, earlier: tuple[int, ...] | None, tokens: Sequence[int], segment: Segment) -> Snapshot:
        """Right for any causal model, at the cost of computing the whole path for each read."""
        path = (*(earlier or ()), *tokens)
        if segment.read is not None:
            self._read([segment], self._logits(path, [len(path) - 1], use_cache=False))
        return Snapshot(path, 8 * len(path))

    def _logits(self, tokens: Sequence[int], read_at: Sequence[int], **inputs: Any) -> Any:
        """[reads, vocabulary], on the device. The output matrix is applied to no other token where that can be."""
        ids, kept = self._tensor(tokens)[None], self._tensor(read_at or [0])
        if "logits_to_keep" in self._parameters:
            return self._model(input_ids=ids, logits_to_keep=kept, **inputs).logits[0]
        return self._model(input_ids=ids, **inputs).logits[0, kept]

    def _read(self, readers: Sequence[Segment], logits: Any) -> None:
        """One transfer from the device, of only what is read."""
        if not readers:
            return
        logprobs = logits.float().log_softmax(-1)
        size = logprobs.shape[1]
        listed = [(row, reader) for row, reader in enumerate(readers) if isinstance(reader.read, np.ndarray)]
        whole = [(row, reader) for row, reader in enumerate(readers) if isinstance(reader.read, slice)]
        places = [row * size + np.asarray(reader.read) for row, reader in listed]
        picked = logprobs.flatten()[self._tensor(np.concatenate([np.zeros(0, np.int64), *places]))]
        rows = logprobs[self._tensor([row for row, _ in whole])]
        moved = checked_logprobs(torch.cat([picked, rows.flatten()]).cpu().numpy())
        ends = np.cumsum([*map(len, places), *[size] * len(whole)])
        for (_, reader), scores in zip([*listed, *whole], np.split(moved, ends[:-1]), strict=True):
            reader.logprobs = scores[reader.read] if isinstance(reader.read, slice) else scores

    def _states_after(self, layer: int, batch: Sequence[Sequence[int]]) -> Any:
        states = []

        def stop(_module: Any, _inputs: Any, output: Any) -> None:
            states.append(output[0] if isinstance(output, tuple | list) else output)
            raise _DeepEnough

        with self._layers[layer - 1].register_forward_hook(stop), suppress(_DeepEnough):
            self._model(input_ids=self._tensor(batch), use_cache=False)
        return states[0]

    def _additive(self, visible: NDArray[np.bool_]) -> Any:
        """Eager attention adds its mask, so a boolean one would be silently wrong there."""
        dtype = self._model.dtype
        mask = torch.full(visible.shape, torch.finfo(dtype).min, dtype=dtype, device=self._device)
        return mask.masked_fill_(torch.from_numpy(visible).to(self._device), 0)[None, None]

    def _tensor(self, indexes: Any) -> Any:
        return torch.from_numpy(np.asarray(indexes, np.int64)).to(self._device)

    @contextmanager
    def _computing(self) -> Iterator[None]:
        try:
            with reporting_exhaustion(self._device), torch.inference_mode(), sdpa_kernel(_ATTENTION_KERNELS):
                yield
        finally:
            if self._device.type == "mps":  # its memory is the whole machine's
                trim_mps_cache()


def trim_mps_cache() -> None:
    if torch.mps.driver_allocated_memory() - torch.mps.current_allocated_memory() > SPARE_BYTES:
        torch.mps.empty_cache()


class _DeepEnough(Exception):
    """Ends a forward pass early."""


class _BufferCache(transformers.DynamicCache):  # type: ignore[misc]
    """Gives a model's layers the prefix's buffer in place of a cache that grows by copying."""

    def __init__(self, step: Pass, rows: Any) -> None:
        super().__init__()
        self._step = step
        self._rows = rows

    def update(self, keys: Any, values: Any, layer_idx: int, *_args: Any, **_options: Any) -> tuple[Any, ...]:
        buffer = self._step.buffer
        held = buffer.layers.setdefault(layer_idx, [keys[:, :, :0], values[:, :, :0]])
        for index, new in enumerate((keys, values)):
            if (lacking := len(buffer.positions) - held[index].shape[2]) > 0:
                held[index] = torch.nn.functional.pad(held[index], (0, 0, 0, lacking))
            held[index].index_copy_(2, self._rows, new)
        return tuple(array[:, :, : self._step.width] for array in held)


def _windows(config: Any) -> dict[str, int | None] | None:
    """How far each kind of layer sees, or None where a layer is neither full nor sliding attention."""
    window = getattr(config, "sliding_window", None)
    kinds = getattr(config, "layer_types", None) or ["sliding_attention" if window else "full_attention"]
    known = {"full_attention": None, "sliding_attention": window}
    return {kind: known[kind] for kind in kinds} if known.keys() >= set(kinds) else None


def _decoder_layers(model: Any, config: Any) -> Any:
    decoder = getattr(model.base_model, "language_model", model.base_model)
    lists = (module for module in decoder.modules() if isinstance(module, torch.nn.ModuleList))
    return next((layers for layers in lists if len(layers) == config.num_hidden_layers), [])


def _tensor_bytes(held: Any) -> int:
    if isinstance(held, dict | list | tuple):
        return sum(map(_tensor_bytes, held.values() if isinstance(held, dict) else held))
    return int(held.untyped_storage().nbytes()) if isinstance(held, torch.Tensor) else 0
