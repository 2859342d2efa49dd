"""Grows one request's tree from the token paths that it wants read, computing shared beginnings once."""

from collections.abc import Generator, Mapping, Sequence
from typing import NamedTuple, TypeVar

import numpy as np
from numpy.typing import NDArray

from fieldwise.core.adapter import Adapter, LowRank
from fieldwise.core.errors import TextTooLongError
from fieldwise.core.runtime import Runtime
from fieldwise.core.tree import WHOLE_VOCABULARY, Group, Segment, token_count
from fieldwise.engine.scheduler import Steps
from fieldwise.engine.trie import Fork, Scores, Tokens, TrieSearch

K = TypeVar("K")
T = TypeVar("T")
Logprobs = NDArray[np.float32]
DECIDING_LANE, WRITING_LANE = -1, -2  # these get the parts of the tree's adapter, and all others the frozen model


class Read(NamedTuple):
    """The log-probabilities of `tokens` (None for all) after `path`, which starts where the text ends."""

    path: Tokens
    tokens: NDArray[np.int64] | None = None
    # Reads in different lanes share no new segment and no group, so neither can move the other's last bits.
    lane: int = 0


# Yields the reads that it needs next, and is sent their log-probabilities.
Routine = Generator[list[Read], list[Logprobs], T]


class RequestTree:
    """The text is computed in the same pass as the first reads. `close` must be called."""

    def __init__(
        self,
        runtime: Runtime,
        prefix: Segment,
        text: Sequence[int],
        *,
        text_apart: bool = False,
        shallow: bool = False,
        exit_layer: int | None = None,
        adapter: Adapter | None = None,
    ) -> None:
        """`text_apart` gives the text groups of its own, so that it is computed alike whatever is read.

        `shallow` is that of the text, and of the branches until it is set otherwise.
        """
        self._runtime = runtime
        self._group_tokens = runtime.info.pass_tokens
        self._segments: list[Segment] = []
        self._text_apart, self.shallow = text_apart, shallow
        self._exit_layer, self._adapter = exit_layer, adapter
        self._adapters = {DECIDING_LANE: adapter.deciding, WRITING_LANE: adapter.writing} if adapter else {}
        self._unsent = self._chain(prefix, text, None)
        self._text_segments = len(self._segments)
        self._base = self._unsent[-1] if self._unsent else prefix
        # For each lane, a computed segment's children by their first token.
        self._children: dict[tuple[int, Segment, int], list[Segment]] = {}

    @property
    def room(self) -> int:
        """The longest path that fits the context."""
        return self._runtime.info.context_length - self._base.end

    def together(self, routines: Mapping[K, Routine[T]]) -> Steps[dict[K, T]]:
        """Runs routines side by side, so that they share passes. It takes as many rounds as the longest."""
        outcomes: dict[K, T] = {}
        replies: dict[K, list[Logprobs] | None] = dict.fromkeys(routines)
        while replies:
            wanted: dict[K, list[Read]] = {}
            for key, reply in replies.items():
                try:
                    wanted[key] = next(routines[key]) if reply is None else routines[key].send(reply)
                except StopIteration as stop:
                    outcomes[key] = stop.value
            reads = [read for asked in wanted.values() for read in asked]
            answers = iter((yield from self.read(reads)) if reads else ())
            replies = {key: [next(answers) for _ in asked] for key, asked in wanted.items()}
        return {key: outcomes[key] for key in routines}

    def read(self, reads: Sequence[Read]) -> Steps[list[NDArray[np.float32]]]:
        longest = max((len(read.path) for read in reads), default=0)
        if longest > self.room:
            needed, limit = self._base.end + longest, self._runtime.info.context_length
            message = f"the prompt, text and answers take {needed:,} tokens and the model holds {limit:,}"
            raise TextTooLongError(f"{message}; shorten the text", needed, limit)
        starts: dict[tuple[int, Segment], list[tuple[Tokens, int]]] = {}
        for index, read in enumerate(reads):
            parent, rest = self._deepest(read)
            starts.setdefault((read.lane, parent), []).append((rest, index))
        lanes: dict[int, list[Segment]] = {}
        readers: dict[Segment, list[int]] = {}
        for (lane, parent), paths in starts.items():
            self._grow(lane, parent, sorted(paths), lanes.setdefault(lane, []), readers)
        for segment, indexes in readers.items():
            wanted = [tokens for index in indexes if (tokens := reads[index].tokens) is not None]
            segment.read = np.concatenate(wanted) if len(wanted) == len(indexes) else WHOLE_VOCABULARY

        text, self._unsent = self._unsent, []
        runs = list(lanes.values())
        runs = [text, *runs] if self._text_apart or not runs else [text + runs[0], *runs[1:]]
        yield [group for run in runs for group in self._groups(run)]

        answers: dict[int, NDArray[np.float32]] = {}
        for segment, indexes in readers.items():
            logprobs, segment.logprobs, start = segment.logprobs, None, 0
            assert logprobs is not None
            for index in indexes:
                tokens = reads[index].tokens
                if tokens is None or segment.read is WHOLE_VOCABULARY:
                    answers[index] = logprobs if tokens is None else logprobs[tokens]
                else:
                    answers[index], start = logprobs[start : start + len(tokens)], start + len(tokens)
        return [answers[index] for index in range(len(reads))]

    def drop_branches(self) -> None:
        """Frees everything after the text."""
        self._runtime.release(self._segments[self._text_segments :][::-1])
        del self._segments[self._text_segments :]
        self._children.clear()

    def close(self) -> None:
        self._runtime.release(self._segments[::-1])
        self._segments.clear()

    def _deepest(self, read: Read) -> tuple[Segment, Tokens]:
        """The last computed segment on the path that leaves at least one token to compute, and those tokens."""
        segment, done = self._base, 0
        while True:
            for child in self._children.get((read.lane, segment, read.path[done]), ()):
                end = done + len(child.tokens)
                if end < len(read.path) and read.path[done:end] == child.tokens:
                    segment, done = child, end
                    break
            else:
                return segment, read.path[done:]

    def _grow(
        self,
        lane: int,
        parent: Segment,
        paths: list[tuple[Tokens, int]],
        grown: list[Segment],
        readers: dict[Segment, list[int]],
    ) -> None:
        """Adds the sorted `paths` below `parent`, depth first, cutting segments at forks and at reads."""
        stack = [(parent, paths)]
        while stack:
            parent, paths = stack.pop()
            same_start = sum(path[0] == paths[0][0][0] for path, _ in paths)
            if same_start < len(paths):
                stack.append((parent, paths[same_start:]))
            paths = paths[:same_start]
            first, last = paths[0][0], paths[-1][0]
            shared = next((i for i, (a, b) in enumerate(zip(first, last, strict=False)) if a != b), len(first))
            for segment in self._chain(parent, first[:shared], self._adapters.get(lane)):
                self._children.setdefault((lane, parent, segment.tokens[0]), []).insert(0, segment)
                grown.append(parent := segment)
            if ending := [index for path, index in paths if len(path) == shared]:
                readers[parent] = ending
            if longer := [(path[shared:], index) for path, index in paths if len(path) > shared]:
                stack.append((parent, longer))

    def _chain(self, parent: Segment, tokens: Sequence[int], adapter: LowRank | None) -> list[Segment]:
        chain = []
        for start in range(0, len(tokens), self._group_tokens):
            chain.append(parent := Segment(parent, tuple(tokens[start : start + self._group_tokens])))
            parent.shallow, parent.exit_layer, parent.adapter = self.shallow, self._exit_layer, adapter
        self._segments += chain
        return chain

    def _groups(self, segments: list[Segment]) -> list[Group]:
        groups: list[list[Segment]] = []
        room = 0
        for segment in segments:
            if len(segment.tokens) > room:
                groups.append([])
                room = self._group_tokens
            groups[-1].append(segment)
            room -= token_count([segment])
        return list(groups)


def score_options(
    trie: Fork,
    lane: int = 0,
    *,
    bias: NDArray[np.float64] | None = None,
    prune: bool = True,
    sharpness: float = 1.0,
) -> Routine[Scores]:
    search = TrieSearch(trie, bias=bias, prune=prune)
    while forks := search.wanted():
        answers = yield [Read(fork.path, fork.tokens, lane) for fork in forks]
        for fork, logprobs in zip(forks, answers, strict=True):
            search.accept(fork, sharpness * logprobs)
    return search.scores()
