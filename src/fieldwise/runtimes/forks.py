"""Token trees for models whose state no mask can divide: each segment continues a copy of its parent's state."""

from collections import OrderedDict
from collections.abc import Callable, Iterable, Iterator, Sequence
from typing import Any, NamedTuple

from fieldwise.core.tree import Segment

_BUDGET_BYTES = 2 << 30
_FEWEST_KEPT = 4
_COSTLY_TOKENS = 32


class Snapshot(NamedTuple):
    """A model's state after a path. It is never changed."""

    state: Any
    nbytes: int


# Continues a state (None at the start) by some tokens, and sets the segment's `logprobs` if it is read.
Advance = Callable[[Any, Sequence[int], Segment], Snapshot]


def is_costly(segment: Segment) -> bool:
    """Whether the state after a segment should outlast those of the short branches below it."""
    return segment.parent is None or len(segment.tokens) >= _COSTLY_TOKENS


class Forks:
    """Prefixes keep their state. Branches share a budget, and one that lost its state is computed again."""

    def __init__(self, advance: Advance, pass_tokens: int) -> None:
        self._advance = advance
        self._pass_tokens = pass_tokens
        self._branches: OrderedDict[Segment, None] = OrderedDict()  # least recently used first
        self._branch_bytes = 0

    def extend(self, segments: Sequence[Segment]) -> None:
        for segment in segments:
            path = segment.path()
            done = max((depth + 1 for depth, step in enumerate(path) if step.state is not None), default=0)
            for step in [*filter(is_costly, path[:done]), *path[:done][-1:]]:
                if step in self._branches:
                    self._branches.move_to_end(step)
            tokens = [token for step in path[done:] for token in step.tokens]
            segment.state = self._advance(path[done - 1].state.state if done else None, tokens, segment)
            if segment.parent is not None:
                self._branches[segment] = None
                self._branch_bytes += segment.state.nbytes
            while self._branch_bytes > _BUDGET_BYTES and len(self._branches) > _FEWEST_KEPT:
                self.release([next(iter(self._branches))])

    def extend_prefix(self, prefix: Segment) -> Iterator[None]:
        state = None
        for start in range(0, prefix.end, self._pass_tokens):
            if start:
                yield
            end = start + self._pass_tokens
            so_far = prefix if end >= prefix.end else Segment(None, prefix.tokens[:end])
            state = self._advance(state and state.state, prefix.tokens[start:end], so_far)
        prefix.state = state

    def release(self, segments: Iterable[Segment]) -> None:
        for segment in segments:
            if segment in self._branches:
                del self._branches[segment]
                self._branch_bytes -= segment.state.nbytes
            segment.state = None

    def held_bytes(self, prefix: Segment) -> int:
        return int(prefix.state.nbytes)
