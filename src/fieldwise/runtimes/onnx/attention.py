"""Attention for one group at a time, over a prefix whose keys and values never move.

A prefix owns a buffer with room after its own keys. A group's ancestors and its new tokens are laid out in
that room, so one fused kernel sees a contiguous sequence. The layout depends on the group alone, which makes
its numbers the same to the last bit whatever else is in the pass.
"""

import math
from collections.abc import Iterable, Sequence
from dataclasses import dataclass
from itertools import pairwise
from pathlib import Path

import numpy as np
from numpy.typing import NDArray

from fieldwise.core.tree import Group, Segment, earlier_ancestors, token_count
from fieldwise.runtimes.masks import tree_visibility
from fieldwise.runtimes.onnx.architecture import Architecture
from fieldwise.runtimes.sessions import open_session

Floats = NDArray[np.float32]
_TILE = 96  # the most queries in a kernel call, which holds all their scores and skips the keys after them
_FEWEST_UNMASKED = 64  # fewer queries than this save less than a kernel call of their own costs
_FILES = {False: "attention.onnx", True: "biased_attention.onnx"}
_SPARE_TOKENS = 640  # room kept after a prefix; pages that are never written cost no memory
_HIDDEN = np.float32(-1e30)


class KeyValueBuffer:
    """A prefix's state: for each layer [2, key heads, capacity, head width], the prefix's own rows first."""

    def __init__(self, shape: Architecture, layers: int, length: int, spare: int = _SPARE_TOKENS) -> None:
        self.length = length
        self.layers = [
            np.empty((2, shape.key_heads, length + spare, shape.head_width), np.float32) for _ in range(layers)
        ]
        # The segments whose rows follow the prefix's, in order. Those rows may be a segment's only copy.
        self._guests: list[list[Segment]] = [[] for _ in range(layers)]

    def arrange(self, layer: int, earlier: list[Segment], group: Group, needed: int) -> Floats:
        """Puts `earlier` after the prefix and books the rows after them for `group`."""
        guests, rows = self._guests[layer], self.layers[layer]
        kept = len(earlier) if guests[: len(earlier)] == earlier else _common_length(guests, earlier)
        if kept < max(len(guests), len(earlier)):
            start = first = self.length + token_count(earlier[:kept])
            for guest in guests[kept:]:
                stop = start + len(guest.tokens)
                if guest.state is not None and guest.state[layer] is None:
                    guest.state[layer] = rows[:, :, start:stop].copy()
                start = stop
        if needed > rows.shape[2]:
            rows = self._resize(layer, needed + _SPARE_TOKENS)
        if kept < len(earlier):
            for segment in earlier[kept:]:
                rows[:, :, first : first + len(segment.tokens)] = segment.state[layer]
                first += len(segment.tokens)
        self._guests[layer] = [*earlier, *group]
        return rows

    def tidy(self) -> None:
        """Once every guest is released, forgets them and gives back the room that a long text took."""
        for layer, guests in enumerate(self._guests):
            if all(guest.state is None for guest in guests):
                guests.clear()
                if self.layers[layer].shape[2] > self.length + 3 * _SPARE_TOKENS:
                    self._resize(layer, self.length + _SPARE_TOKENS)

    def _resize(self, layer: int, capacity: int) -> Floats:
        old = self.layers[layer]
        self.layers[layer] = new = np.empty((*old.shape[:2], capacity, old.shape[3]), np.float32)
        both = min(capacity, old.shape[2])
        new[:, :, :both] = old[:, :, :both]
        return new


def _common_length(first: Sequence[Segment], second: Sequence[Segment]) -> int:
    pairs = enumerate(zip(first, second, strict=False))
    return next((index for index, (a, b) in pairs if a is not b), min(len(first), len(second)))


@dataclass(slots=True)
class Tile:
    rows: slice  # of the pass
    keys: int  # how many keys the last of these queries follows, itself included
    bias: Floats | None  # [1, 1, queries, keys]; None where plain causal attention is right


class Layout:
    """Where one run of a pass's rows sits in a buffer, worked out once for all layers."""

    def __init__(self, buffer: KeyValueBuffer, first_row: int, count: int, past: int, group: Group = ()) -> None:
        """With a `group`, `past` is the prefix's length. Without, the rows continue the prefix itself."""
        self.buffer, self.group, self.rows = buffer, group, slice(first_row, first_row + count)
        self.earlier = earlier_ancestors(group)
        before = past + token_count(self.earlier)
        self.needed = before + count
        # Until the tree first forks, each token sits at its own position and sees all before it: no mask.
        unforked = 0 if group else count
        for segment in group:
            if segment.start != before + unforked:
                break
            unforked += len(segment.tokens)
        if unforked < min(count, _FEWEST_UNMASKED):
            unforked = 0
        self.tiles = [
            Tile(slice(first_row + start, first_row + stop), before + stop, None) for start, stop in _cut(0, unforked)
        ]
        visible = tree_visibility(self.earlier, group) if unforked < count else np.empty((0, 0), np.bool_)
        for start, stop in _cut(unforked, count):
            bias = np.zeros((1, 1, stop - start, before + stop), np.float32)
            bias[0, 0, :, past:][~visible[start:stop, : before + stop - past]] = _HIDDEN
            self.tiles.append(Tile(slice(first_row + start, first_row + stop), before + stop, bias))


class SparseLayout:
    """A group above the exit layer, where only some of its tokens are computed.

    The kernel wants its queries last, so they are put after the group once more, where nothing sees them.
    """

    def __init__(self, whole: Layout, first_row: int, live: NDArray[np.int64]) -> None:
        """`live` counts from the group's first token, and `first_row` among the pass's live tokens."""
        self.buffer, self.group, self.earlier = whole.buffer, whole.group, whole.earlier
        self.rows, self.live, self.live_rows = whole.rows, live, slice(first_row, first_row + len(live))
        self.places = slice(whole.needed - token_count(whole.group), whole.needed)  # the group's, in the buffer
        self.needed, self.tiles = whole.needed + len(live), []
        visible = tree_visibility(self.earlier, self.group)[live] if len(live) else np.empty((0, 0), np.bool_)
        for start, stop in _cut(0, len(live)):
            bias = np.full((1, 1, stop - start, whole.needed + stop - start), _HIDDEN)
            bias[..., : self.buffer.length] = 0
            bias[0, 0, :, self.buffer.length : whole.needed][visible[start:stop]] = 0
            self.tiles.append(Tile(slice(first_row + start, first_row + stop), bias.shape[-1], bias))

    def store(self, rows: Floats, exited: Sequence[Floats], live: Sequence[Floats]) -> None:
        """Takes keys and values for all of the pass's tokens, and for its live ones."""
        for target, everyone, own in zip(rows[:, :, self.places], exited, live, strict=True):
            heads, _, width = target.shape
            target[:] = everyone[0, self.rows].reshape(-1, heads, width).swapaxes(0, 1)
            target[:, self.live] = own[0, self.live_rows].reshape(-1, heads, width).swapaxes(0, 1)


def _cut(start: int, stop: int) -> Iterable[tuple[int, int]]:
    """The fewest tiles, of about equal size."""
    edges = np.linspace(start, stop, math.ceil((stop - start) / _TILE) + 1).round()
    return pairwise(map(int, edges))


class Attention:
    def __init__(self, folder: Path, threads: int | None) -> None:
        self._causal, self._biased = (open_session(folder / name, threads) for name in _FILES.values())

    def __call__(
        self,
        layer: int,
        layouts: Iterable[Layout | SparseLayout],
        queries: Floats,
        keys: Floats,
        values: Floats,
        exited: Sequence[Floats] = (),
    ) -> Floats:
        """Takes [1, tokens, heads x width] each, stores the keys and values, and returns [tokens, ...]."""
        attended = np.empty_like(queries)
        for layout in layouts:
            rows = layout.buffer.arrange(layer, layout.earlier, layout.group, layout.needed)
            if isinstance(layout, SparseLayout):
                layout.store(rows, exited, (keys, values))
            past_keys, past_values = rows[:1], rows[1:]
            for tile in layout.tiles:
                session = self._causal if tile.bias is None else self._biased
                inputs = {
                    "queries": queries[:, tile.rows],
                    "keys": keys[:, tile.rows],
                    "values": values[:, tile.rows],
                    "past_keys": past_keys,
                    "past_values": past_values,
                    "last": np.array([tile.keys - 1], np.int32),
                    "total": np.array([tile.keys], np.int32),
                }
                if tile.bias is not None:
                    inputs["bias"] = tile.bias
                binding = session.io_binding()
                for name, array in inputs.items():
                    binding.bind_cpu_input(name, array)
                # With the same memory as past and present, the kernel appends in place.
                outputs = {"attended": attended[:, tile.rows], "all_keys": past_keys, "all_values": past_values}
                for name, array in outputs.items():
                    binding.bind_output(name, "cpu", 0, np.float32, array.shape, array.ctypes.data)
                session.run_with_iobinding(binding)
        return attended.reshape(attended.shape[1:])


def write_attention(folder: Path, shape: Architecture) -> None:
    for biased, name in _FILES.items():
        (folder / name).write_bytes(_graph(shape, biased))


def _graph(shape: Architecture, biased: bool) -> bytes:
    from onnx import TensorProto

    from fieldwise.runtimes.onnx.graph import CONTRIB, GraphBuilder

    inputs = dict.fromkeys(("queries", "keys", "values", "past_keys", "past_values"), TensorProto.FLOAT)
    inputs |= dict.fromkeys(("last", "total"), TensorProto.INT32)
    graph = GraphBuilder()
    # A sink of no weight changes no number. It turns off the kernel's flash path, which is a fifth slower on a tile.
    sink = graph.constant(np.full(shape.heads, _HIDDEN))
    names = [*inputs, "", "", "", "bias" if biased else "", sink]  # the rotary inputs are unused
    if biased:
        inputs["bias"] = TensorProto.FLOAT
    outputs = ["attended", "all_keys", "all_values"]
    heads = {"num_heads": shape.heads, "kv_num_heads": shape.key_heads}
    graph.op("GroupQueryAttention", *names, outputs=outputs, domain=CONTRIB, **heads)
    return graph.serialize({name: (kind, None) for name, kind in inputs.items()}, outputs)
