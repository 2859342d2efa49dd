"""Token trees over one buffer of keys and values for each prefix, for models that obey a mask and positions."""

from collections.abc import Callable, Iterable, Iterator, Mapping, Sequence
from dataclasses import dataclass, field
from typing import Any

import numpy as np
from numpy.typing import NDArray

from fieldwise.core.adapter import LowRank
from fieldwise.core.tree import Segment, earlier_ancestors, token_count
from fieldwise.runtimes.masks import tree_visibility

Indexes = NDArray[np.int64]
# At 16 bits a logit of 20 is rounded by up to 0.06, which moves a probability by as many hundredths of itself. Widening
# the whole output matrix would cost a gigabyte, so only this many of each token's largest logits are computed again.
EXACT_LOGITS = 128
# Their layers add the attention's output straight to the state, which is where an adapter's change joins it.
ADAPTABLE_FAMILIES = frozenset({"granite", "llama", "qwen2", "qwen3", "smollm3"})
_SPARE_ROWS = 256
_NO_EXIT = 1 << 30


@dataclass(slots=True)
class Buffer:
    """A prefix's rows come first. Branches take the lowest free rows after them, in no order."""

    positions: Indexes  # [capacity]: the position of the token in each row, or -1 where the row is free
    layers: dict[int, list[Any]] = field(default_factory=dict)  # keys and values, [1, heads, capacity, width]


@dataclass(frozen=True, slots=True)
class Pass:
    """One call of the model: it writes the new keys and values to `rows`, then attends to the first `width`."""

    buffer: Buffer
    tokens: Sequence[int]
    rows: Indexes
    visible: NDArray[np.bool_]  # [tokens, width]
    readers: Sequence[Segment]
    read_at: Sequence[int]  # the index in `tokens` of each reader's last token
    exit_layers: Indexes  # [tokens]: the first layer that leaves a token's state as it was
    adapted: Mapping[LowRank, Indexes]  # the indexes in `tokens` that each adapter changes

    @property
    def is_altered(self) -> bool:
        return bool(self.adapted) or bool((self.exit_layers < _NO_EXIT).any())

    @property
    def positions(self) -> Indexes:
        return self.buffer.positions[self.rows]

    @property
    def width(self) -> int:
        return int(self.visible.shape[1])

    def mask(self, window: int | None) -> NDArray[np.bool_]:
        """A sliding window is measured in positions, so it follows each path and not the order of the rows."""
        if window is None:
            return self.visible
        return self.visible & (self.buffer.positions[: self.width] > self.positions[:, None] - window)


class SharedRows:
    """`run` computes a pass and sets its readers' `logprobs`. No branch copies anything from its ancestors."""

    def __init__(self, run: Callable[[Pass], None], pass_tokens: int) -> None:
        self._run = run
        self._pass_tokens = pass_tokens

    def extend(self, segments: Sequence[Segment]) -> None:
        if segments[0].parent is None:
            list(self.extend_prefix(segments[0]))
            return
        for prefix in dict.fromkeys(segment.prefix for segment in segments):
            self._extend_branches(prefix, [segment for segment in segments if segment.prefix is prefix])

    def release(self, segments: Iterable[Segment]) -> None:
        for segment in segments:
            if segment.parent is not None and segment.state is not None and segment.prefix.state is not None:
                segment.prefix.state.positions[segment.state] = -1
            segment.state = None

    def held_bytes(self, prefix: Segment) -> int:
        return sum(int(array.nbytes) for pair in prefix.state.layers.values() for array in pair)

    def extend_prefix(self, prefix: Segment) -> Iterator[None]:
        prefix.state = buffer = Buffer(np.concatenate([np.arange(prefix.end), np.full(_SPARE_ROWS, -1)]))
        for start in range(0, prefix.end, self._pass_tokens):
            if start:
                yield
            end = min(start + self._pass_tokens, prefix.end)
            readers = [prefix] if end == prefix.end and prefix.read is not None else []
            visible = np.tri(end - start, end, start, dtype=np.bool_)
            read_at = [end - start - 1] * len(readers)
            rows, exit_layers = np.arange(start, end), np.full(end - start, _NO_EXIT)
            self._run(Pass(buffer, prefix.tokens[start:end], rows, visible, readers, read_at, exit_layers, {}))

    def _extend_branches(self, prefix: Segment, segments: list[Segment]) -> None:
        buffer, count = prefix.state, token_count(segments)
        if (lacking := count - np.count_nonzero(buffer.positions < 0)) > 0:
            added = lacking + max(_SPARE_ROWS, len(buffer.positions) // 4)
            buffer.positions = np.concatenate([buffer.positions, np.full(added, -1)])
        rows = np.flatnonzero(buffer.positions < 0)[:count]
        ends = np.cumsum([len(segment.tokens) for segment in segments]).tolist()
        for segment, end in zip(segments, ends, strict=True):
            segment.state = rows[end - len(segment.tokens) : end]
            buffer.positions[segment.state] = np.arange(segment.start, segment.end)

        earlier = earlier_ancestors(segments)
        columns = np.concatenate([*(segment.state for segment in earlier), rows])
        by_row = np.zeros((columns.max() + 1, count), np.bool_)  # filled transposed, where whole rows move at once
        by_row[: prefix.end] = True
        by_row[columns] = tree_visibility(earlier, segments).T
        read = {segment: end - 1 for segment, end in zip(segments, ends, strict=True) if segment.read is not None}
        tokens = [token for segment in segments for token in segment.tokens]
        lengths, read_at = [len(segment.tokens) for segment in segments], list(read.values())
        exit_layers = np.repeat([segment.exit_layer or _NO_EXIT for segment in segments], lengths)
        exit_layers[read_at] = _NO_EXIT
        adapted = {
            adapter: np.flatnonzero(np.repeat([segment.adapter is adapter for segment in segments], lengths))
            for adapter in {segment.adapter for segment in segments if segment.adapter}
        }
        visible = np.ascontiguousarray(by_row.T)
        self._run(Pass(buffer, tokens, rows, visible, list(read), read_at, exit_layers, adapted))
