"""llama.cpp reading every field at once: the text in one call, then all the branches in a second.

The branches are fieldwise's own, laid out as one tree. A token that branches share is computed once, tagged with
the sequence id of each leaf below it, and logits are computed only where options part.
"""

from typing import Any

import numpy as np

from fieldwise.engine.trie import Fork, Tokens
from peers.case import Case
from peers.llama_context import MOST_SEQUENCES, Context


def leaf_paths(case: Case) -> list[Tokens]:
    """Each needs a sequence id of its own."""
    paths = sorted({fork.path for choice in case.choices for fork in choice.trie.walk()})
    leaves = [path for path, after in zip(paths, [*paths[1:], ()], strict=True) if after[: len(path)] != path]
    if len(leaves) > MOST_SEQUENCES:
        raise SystemExit(f"this schema has {len(leaves)} branches and llama.cpp holds {MOST_SEQUENCES}")
    return leaves


class ParallelFields:
    def __init__(self, context: Context, case: Case) -> None:
        self._context, self._case = context, case
        leaves = leaf_paths(case)
        below: dict[Tokens, list[int]] = {}  # parents come before their children
        for sequence, leaf in enumerate(leaves):
            for depth in range(1, len(leaf) + 1):
                below.setdefault(leaf[:depth], []).append(sequence)
        read = {fork.path for choice in case.choices for fork in choice.trie.walk()}
        self._sequences = len(leaves)
        self._nodes = [(path[-1], len(path) - 1, sequences, path in read) for path, sequences in below.items()]
        self._rows = {path: row for row, path in enumerate(below)}

    def __call__(self, text: str) -> dict[str, Any]:
        context = self._context
        context.rewind()
        context.append(self._case.frame.text_tokens(text))
        context.share(self._sequences)
        start = context.position
        context.decode([(token, start + depth, sequences, read) for token, depth, sequences, read in self._nodes])
        value = {own.name: own.options[self._best(own.trie, len(own.options))[1]] for own in self._case.choices}
        return {"value": value, **context.counts()}

    def _best(self, node: Fork | int, count: int) -> tuple[float, int]:
        """The log-probability and index of the likeliest of `count` options below `node`. A further one is null."""
        if not isinstance(node, Fork):
            return (0.0 if node < count else -np.inf), node
        logits = self._context.logits(self._rows[node.path])[node.tokens]
        steps = logits - np.logaddexp.reduce(logits)
        below = (self._best(child, count) for child in node.children)
        return max((step + rest, option) for step, (rest, option) in zip(steps, below, strict=True))
