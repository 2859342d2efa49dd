"""Takes token trees through the converted stages."""

from collections.abc import Iterable, Iterator, Mapping, Sequence
from functools import partial

import numpy as np
from numpy.typing import NDArray

from fieldwise.core.adapter import Adapter, LowRank
from fieldwise.core.errors import ModelError
from fieldwise.core.runtime import RuntimeInfo
from fieldwise.core.tree import Group, Segment, token_count
from fieldwise.runtimes.checkpoint import Checkpoint
from fieldwise.runtimes.checks import check_tokens
from fieldwise.runtimes.onnx.adapter import RotatedAdapter
from fieldwise.runtimes.onnx.architecture import read_architecture, unsupported_feature
from fieldwise.runtimes.onnx.attention import Attention, KeyValueBuffer, Layout, SparseLayout
from fieldwise.runtimes.onnx.convert import RECIPES, converted_exit, converted_folder
from fieldwise.runtimes.onnx.loading import Stages, damaged
from fieldwise.runtimes.onnx.rotation import RESIDUAL_BLOCK, hadamard
from fieldwise.runtimes.tokenizer import load_tokenizer

Floats = NDArray[np.float32]
Adapted = Mapping[RotatedAdapter, NDArray[np.bool_]]  # the rows of a pass that each one changes
_PASS_TOKENS = 512


class OnnxRuntime:
    """Implements `Runtime`, `Snapshots`, `Chunks`, `QuickStart` and `Adapts`."""

    def __init__(self, checkpoint: Checkpoint, *, precision: str, device: str | None, threads: int | None) -> None:
        config = checkpoint.read_json("config.json")
        if feature := unsupported_feature(config):
            raise ModelError(
                f"the onnx runtime cannot run {checkpoint.name}, which has {feature}; "
                "use runtime='torch' (--runtime torch) after installing the torch extra"
            )
        precision = "int8" if precision == "auto" else precision
        if precision not in RECIPES:
            raise ModelError(f"the onnx runtime has no precision {precision!r}; use auto, int8 or float32")
        if device not in (None, "auto", "cpu"):
            raise ModelError(f"the onnx runtime runs on the CPU only; use runtime='torch' for {device!r}")
        self._shape = shape = read_architecture(config)
        self.tokenizer = load_tokenizer(checkpoint)
        self.info = RuntimeInfo(
            runtime="onnx",
            model=checkpoint.name,
            revision=checkpoint.revision,
            recipe=RECIPES[precision],
            context_length=shape.context_length,
            vocabulary_size=shape.vocabulary_size,
            pass_tokens=_PASS_TOKENS,
            feature_layers=shape.layers - 1,
        )
        self._folder = converted_folder(checkpoint, shape, precision)
        self._converted_exit = partial(converted_exit, checkpoint, shape, precision)
        self._adapters: dict[LowRank, RotatedAdapter] = {}
        self._stages = Stages(self._folder, shape, threads)
        try:
            self._attention = Attention(self._folder, threads)
            self._embedding = np.load(self._folder / "embedding.npy", mmap_mode="r")
        except Exception as error:  # ONNX Runtime's errors share no narrower base
            raise damaged(self._folder) from error

    def expect_little_work(self) -> None:
        if self.info.recipe == RECIPES["int8"]:  # sums of floats would come out in another order
            self._stages.put_off_packing()

    def prepare_adapter(self, adapter: Adapter) -> bool:
        last, folders = self._shape.layers - 1, self._stages.exit_folders
        exits = {*adapter.exit_layers.values(), adapter.writing_exit or self._shape.layers}
        folders |= {layer: self._converted_exit(layer) for layer in exits if layer < last and layer not in folders}
        self._adapters |= {part: RotatedAdapter(part, self._shape) for part in adapter.parts.values()}
        return last not in exits  # which would leave the upper keys' graph with no output

    def extend(self, groups: Sequence[Group]) -> None:
        if groups[0][0].parent is None:
            list(self.extend_prefix(groups[0][0]))
            return
        for exit_layer in dict.fromkeys(group[0].exit_layer for group in groups):
            alike = [group for group in groups if group[0].exit_layer == exit_layer]
            self._extend_branches(alike, exit_layer or self._shape.exit_layer)

    def _extend_branches(self, groups: Sequence[Group], exit_layer: int) -> None:
        self._stages.load(self._shape.layers, sum(map(token_count, groups)), exit_layer)
        layouts, row = [], 0
        for group in groups:
            prefix, count = group[0].prefix, token_count(group)
            layouts.append(Layout(prefix.state, row, count, prefix.end, group))
            row += count
        segments = [segment for group in groups for segment in group]
        for segment in segments:
            segment.state = [None] * self._shape.layers  # a layer's rows, once they leave the buffer
        tokens = [token for segment in segments for token in segment.tokens]
        positions = [position for segment in segments for position in range(segment.start, segment.end)]
        readers = [segment for segment in segments if segment.read is not None]
        lengths = [len(segment.tokens) for segment in segments]
        read_rows = np.cumsum(lengths)[[segment.read is not None for segment in segments]] - 1
        live = np.repeat([not (segment.shallow or segment.exit_layer) for segment in segments], lengths)
        live[read_rows] = True
        adapters = {segment.adapter for segment in segments if segment.adapter}
        adapted = {
            self._adapters[a]: np.repeat([segment.adapter is a for segment in segments], lengths) for a in adapters
        }
        if exit_layer == self._shape.layers or live.all():
            hidden, attended = self._attend(tokens, positions, layouts, self._shape.layers, adapted)
        else:
            hidden, attended = self._attend_live(tokens, positions, layouts, exit_layer, live, adapted)
            read_rows = np.cumsum(live)[read_rows] - 1
        self._read(readers, hidden[read_rows], attended[read_rows])

    def release(self, segments: Iterable[Segment]) -> None:
        prefixes = set()
        for segment in segments:
            segment.state = None
            prefixes.add(segment.prefix)
        for prefix in prefixes:
            if prefix.state is not None:
                prefix.state.tidy()

    def held_bytes(self, prefix: Segment) -> int:
        return sum(layer.nbytes for layer in prefix.state.layers)

    def snapshot(self, prefix: Segment) -> list[Floats]:
        return [layer[:, :, : prefix.end] for layer in prefix.state.layers]

    def restore(self, prefix: Segment, snapshot: list[Floats]) -> None:
        prefix.state = KeyValueBuffer(self._shape, self._shape.layers, prefix.end)
        for layer in prefix.state.layers:
            layer[:, :, : prefix.end] = snapshot.pop(0)

    def features(self, texts: Sequence[Sequence[int]], layer: int) -> Floats:
        self._stages.load(layer, sum(map(len, texts)))
        sums = np.zeros((len(texts), self._shape.hidden), np.float32)
        # Short texts take turns in one buffer. A text that is cut between passes is last in one and first in
        # the next, so its rows are still there.
        buffer = KeyValueBuffer(self._shape, layer, 0, spare=max(map(len, texts), default=0))
        pieces = [
            (index, range(start, min(start + _PASS_TOKENS, len(text))))
            for index, text in enumerate(texts)
            for start in range(0, len(text), _PASS_TOKENS)
        ]
        while pieces:
            taken = max(1, int(np.searchsorted(np.cumsum([len(p) for _, p in pieces[:_PASS_TOKENS]]), _PASS_TOKENS)))
            batch, pieces = pieces[:taken], pieces[taken:]
            rows = np.cumsum([0, *(len(places) for _, places in batch)]).tolist()
            layouts = [Layout(buffer, row, len(p), p.start) for row, (_, p) in zip(rows, batch, strict=False)]
            tokens = [texts[index][place] for index, places in batch for place in places]
            positions = [place for _, places in batch for place in places]
            hidden, attended = self._attend(tokens, positions, layouts, layer, {})
            states = self._stages.run(layer, {"hidden": hidden, "attended": attended, **self._rope(positions)})[3]
            states = states / np.sqrt(np.mean(states * states, axis=1, keepdims=True) + 1e-12)
            for row, (index, places) in zip(rows, batch, strict=False):
                sums[index] += states[row + (places.start == 0) : row + len(places)].sum(axis=0)
        means = sums / np.array([[len(text) - 1] for text in texts], np.float32).reshape(-1, 1)
        # einsum, unlike a matrix product, wakes no BLAS threads to compete with the next pass.
        block = hadamard(self._shape.hidden, RESIDUAL_BLOCK)
        unrotated: Floats = np.einsum("ij,jk->ik", means.reshape(-1, len(block)), block)
        return unrotated.reshape(means.shape)

    def extend_prefix(self, prefix: Segment) -> Iterator[None]:
        self._stages.load(self._shape.layers, prefix.end)
        prefix.state = KeyValueBuffer(self._shape, self._shape.layers, prefix.end)
        for start in range(0, prefix.end, _PASS_TOKENS):
            if start:
                yield
            tokens = prefix.tokens[start : start + _PASS_TOKENS]
            layouts = [Layout(prefix.state, 0, len(tokens), start)]
            hidden, attended = self._attend(tokens, range(start, start + len(tokens)), layouts, self._shape.layers, {})
        self._read([prefix] * (prefix.read is not None), hidden[-1:], attended[-1:])

    def _attend(
        self,
        tokens: Sequence[int],
        positions: Sequence[int],
        layouts: Sequence[Layout],
        layers: int,
        adapted: Adapted,
    ) -> tuple[Floats, Floats]:
        """The residual stream before the last of `layers` layers, and that layer's attention output."""
        check_tokens(self.info, [tokens])
        inputs = {"hidden": self._embedding[list(tokens)].astype(np.float32), **self._rope(positions)}
        for layer in range(layers):
            queries, keys, values, *hidden = self._stages.run(layer, inputs)
            if hidden:
                inputs["hidden"] = hidden[0]
            for adapter, rows in adapted.items():
                adapter.apply(inputs["hidden"], rows, layer)
            inputs["attended"] = self._attention(layer, layouts, queries, keys, values)
        return inputs["hidden"], inputs["attended"]

    def _attend_live(
        self,
        tokens: Sequence[int],
        positions: Sequence[int],
        layouts: Sequence[Layout],
        first: int,
        live: NDArray[np.bool_],
        adapted: Adapted,
    ) -> tuple[Floats, Floats]:
        """As `_attend` through all layers, with rows only for the `live` tokens: the others exit at `first`."""
        rope = self._rope(positions)
        hidden, attended = self._attend(tokens, positions, layouts, first, adapted)
        queries, keys, values, hidden = self._stages.run(first, {"hidden": hidden, "attended": attended, **rope})
        exited = [keys, values, *self._stages.run_upper_keys(first, {"hidden": hidden, **rope})]
        upper: list[Layout | SparseLayout] = []
        for layout in layouts:
            row, kept = int(live[: layout.rows.start].sum()), np.flatnonzero(live[layout.rows])
            if len(kept) == token_count(layout.group):
                upper.append(Layout(layout.buffer, row, len(kept), layout.buffer.length, layout.group))
            else:
                upper.append(SparseLayout(layout, row, kept))
        inputs = {"hidden": hidden[live], **{name: angles[live] for name, angles in rope.items()}}
        projected = [np.ascontiguousarray(array[:, live]) for array in (queries, keys, values)]
        for layer in range(first, self._shape.layers):
            if layer > first and live.any():
                *projected, inputs["hidden"] = self._stages.run(layer, inputs)
            for adapter, rows in adapted.items():
                adapter.apply(inputs["hidden"], rows[live], layer)
            (queries, keys, values), place = projected, 2 * (layer - first)
            inputs["attended"] = self._attention(layer, upper, queries, keys, values, exited[place : place + 2])
        return inputs["hidden"], inputs["attended"]

    def _read(self, readers: Sequence[Segment], hidden: Floats, attended: Floats) -> None:
        """Finishes the last layer, given a row for each reader."""
        if readers:
            (logprobs,) = self._stages.run(self._shape.layers, {"hidden": hidden, "attended": attended})
            for reader, scores in zip(readers, logprobs, strict=True):
                reader.logprobs = np.array(scores[reader.read])

    def _rope(self, positions: Sequence[int]) -> dict[str, Floats]:
        angles = np.asarray(positions, np.float32)[:, None] * self._shape.rope_frequencies
        gain = np.float32(self._shape.rope_gain)
        return {"cos": np.cos(angles) * gain, "sin": np.sin(angles) * gain}
