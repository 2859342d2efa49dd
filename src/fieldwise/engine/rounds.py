"""Small routines that each want some paths read, run side by side so that they share passes."""

from collections.abc import Generator, Mapping
from typing import TypeVar

import numpy as np
from numpy.typing import NDArray

from fieldwise.engine.branches import Read, RequestTree
from fieldwise.engine.lookup import PromptLookup
from fieldwise.engine.scheduler import Steps
from fieldwise.engine.trie import Fork, Scores, Tokens, TrieSearch
from fieldwise.engine.writer import Writer

K = TypeVar("K")
T = TypeVar("T")
Logprobs = NDArray[np.float32]

# Yields the reads that it needs next, and is sent their log-probabilities.
Routine = Generator[list[Read], list[Logprobs], T]

_MOST_GUESSED = 64  # tokens


def together(tree: RequestTree, routines: Mapping[K, Routine[T]]) -> Steps[dict[K, T]]:
    """Takes as many rounds as the longest routine does."""
    outcomes: dict[K, T] = {}
    replies: dict[K, list[Logprobs] | None] = dict.fromkeys(routines)
    while replies:
        wanted: dict[K, list[Read]] = {}
        for key, reply in replies.items():
            try:
                wanted[key] = next(routines[key]) if reply is None else routines[key].send(reply)
            except StopIteration as stop:
                outcomes[key] = stop.value
        reads = [read for own in wanted.values() for read in own]
        answers = iter((yield from tree.read(reads)) if reads else ())
        replies = {key: [next(answers) for _ in own] for key, own in wanted.items()}
    return {key: outcomes[key] for key in routines}


def score_options(
    trie: Fork, lane: int = 0, *, bias: NDArray[np.float64] | None = None, prune: bool = True
) -> Routine[Scores]:
    search = TrieSearch(trie, bias=bias, prune=prune)
    while forks := search.wanted():
        answers = yield [Read(fork.path, fork.tokens, lane) for fork in forks]
        for fork, logprobs in zip(forks, answers, strict=True):
            search.accept(fork, logprobs)
    return search.scores()


def write_step(
    writer: Writer, path: Tokens, budget: int, lane: int = 0, lookup: PromptLookup | None = None
) -> Routine[None]:
    """One pass's worth of `writer`, which is neither done nor at its budget."""
    guess = writer.tokens_for(lookup.guess(writer.text.decode(errors="replace"))) if lookup else []
    guess = guess[: min(_MOST_GUESSED, budget - len(writer.tokens) - 1)]
    expected = [*writer.tokens, *guess[: writer.admits(guess)]] if guess else list(writer.tokens)
    first = len(writer.tokens)
    answers = yield [Read((*path, *expected[:end]), None, lane) for end in range(first, len(expected) + 1)]
    while not writer.done and writer.tokens == expected[: len(writer.tokens)]:
        writer.choose(answers[len(writer.tokens) - first])
        writer.feed_forced(budget)
