"""A request is a tree of tokens. A token sees only its ancestors, and its position is its depth."""

from __future__ import annotations

from collections.abc import Iterable, Sequence
from itertools import count
from typing import TYPE_CHECKING, Any

if TYPE_CHECKING:
    import numpy as np
    from numpy.typing import NDArray

    from fieldwise.core.adapter import LowRank

WHOLE_VOCABULARY = slice(None)

_serials = count()


class Segment:
    """A run of tokens with no branching inside. The tree forks, and is read, only at a segment's end.

    A segment with no parent is a prefix. A segment is also the handle to its own cached keys and values,
    from `Runtime.extend` until `Runtime.release`.
    """

    __slots__ = (
        "adapter", "end", "exit_layer", "logprobs", "parent", "prefix", "read", "serial", "shallow", "start", "state",
        "tokens",
    )  # fmt: skip

    def __init__(
        self, parent: Segment | None, tokens: Sequence[int], read: NDArray[np.int64] | slice | None = None
    ) -> None:
        assert len(tokens) > 0
        self.parent = parent
        self.tokens = tokens
        self.start: int = parent.end if parent else 0  # the position of the first token
        self.end: int = self.start + len(tokens)
        self.prefix: Segment = parent.prefix if parent else self
        self.serial = next(_serials)  # parents sort before their children
        self.read = read  # the next tokens whose log-probabilities are wanted
        # Lets a runtime exit early for the tokens that are not read: above some layer they only offer keys and
        # values, made from the state that they had there.
        self.shallow = False
        # Only for a runtime that implements `Adapts`. `exit_layer` is alike throughout a request.
        self.exit_layer: int | None = None  # where the tokens that are not read must exit
        self.adapter: LowRank | None = None
        self.logprobs: NDArray[np.float32] | None = None  # log_softmax(next-token logits)[read]
        self.state: Any = None  # the runtime's own

    def path(self) -> list[Segment]:
        """The segments from the prefix to this one, both included."""
        chain = [self]
        while chain[-1].parent is not None:
            chain.append(chain[-1].parent)
        return chain[::-1]


# Segments under one prefix that belong to one request, parents first; or a prefix alone.
Group = Sequence[Segment]


def token_count(segments: Iterable[Segment]) -> int:
    return sum(len(segment.tokens) for segment in segments)


def earlier_ancestors(group: Group) -> list[Segment]:
    """The segments outside `group` that it attends to, without the prefix, oldest first."""
    seen, found = set(group), []
    for segment in group:
        ancestor = segment.parent
        while ancestor is not None and ancestor.parent is not None and ancestor not in seen:
            seen.add(ancestor)
            found.append(ancestor)
            ancestor = ancestor.parent
    return sorted(found, key=lambda segment: segment.serial)
