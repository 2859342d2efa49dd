"""Takes token trees through llama.cpp, whose cache knows sequences and not trees.

A sequence holds the path to one segment, its tip, and a token belongs to the sequences of all tips below it.
Sequences are few, so a wide tree goes in waves and the least recently used are given up. Nothing depends on what
is still held: a path that no sequence holds is computed again.
"""

from collections import OrderedDict
from collections.abc import Iterable, Iterator, Sequence
from dataclasses import dataclass, field

import numpy as np
from numpy.typing import NDArray

from fieldwise.core.errors import ModelError
from fieldwise.core.runtime import RuntimeInfo
from fieldwise.core.tree import Group, Segment, token_count
from fieldwise.runtimes.checkpoint import GgufFile
from fieldwise.runtimes.checks import check_choice, check_tokens, checked_logprobs
from fieldwise.runtimes.cores import usable_cores
from fieldwise.runtimes.forks import is_costly
from fieldwise.runtimes.llamacpp.native import BATCH_TOKENS, CacheFullError, Context, NativeModel, Run
from fieldwise.runtimes.llamacpp.tokenizer import GgufTokenizer

_SEQUENCES = 256  # the most that llama.cpp is compiled for
_RECURRENT_SEQUENCES = 32  # each is given a whole recurrent state from the start
_FIRST_CELLS = 4096


@dataclass(slots=True)
class _Wave:
    """Dicts serve as ordered sets."""

    segments: dict[Segment, None] = field(default_factory=dict)  # all that is computed, parents first
    tips: dict[Segment, None] = field(default_factory=dict)  # those that get a sequence
    sources: dict[Segment, int] = field(default_factory=dict)  # the held parents, with a sequence that holds each
    asked: list[Segment] = field(default_factory=list)  # without the ancestors that are computed again


class LlamaCppRuntime:
    """Implements `Runtime`. It has no hidden states to give."""

    def __init__(self, file: GgufFile, *, precision: str, device: str | None, threads: int | None) -> None:
        check_choice("llamacpp", "precision", precision, ("float16", "float32"))
        check_choice("llamacpp", "device", device or "auto", ("cpu", "gpu", "cuda", "mps"))
        self._model = model = NativeModel(file.name, file.path, device or "auto")
        self.tokenizer = GgufTokenizer(model)
        self._float32 = precision == "float32"
        self._threads = min(threads or _default_threads(), 512)  # ggml's own limit
        self._sequences = _RECURRENT_SEQUENCES if model.is_recurrent else _SEQUENCES
        # A recurrent state exists only at a tip, and llama.cpp reuses the cells that have left a tip's window.
        self._resumes_anywhere = not (model.is_recurrent or model.has_window)
        self._tips: OrderedDict[int, Segment] = OrderedDict()  # by sequence, least recently used first
        self._live: set[Segment] = set()
        self._context = self._open_context(_FIRST_CELLS)
        self.info = RuntimeInfo(
            runtime="llamacpp",
            model=file.name,
            revision=file.revision,
            recipe=f"llamacpp-type{model.setting('general.file_type')}-{'float32' if self._float32 else 'float16'}",
            context_length=model.context_length,
            vocabulary_size=model.vocabulary_size,
            pass_tokens=BATCH_TOKENS,
            feature_layers=0,
        )

    def extend(self, groups: Sequence[Group]) -> None:
        pending = [segment for group in groups for segment in group]
        check_tokens(self.info, (segment.tokens for segment in pending))
        self._live.update(pending)
        self._make_room(token_count(self._live))
        while pending:
            wave, was_empty = self._plan(pending), not self._tips
            try:
                self._compute(wave)
            except BaseException as error:  # the sequences may hold part of the wave
                self._forget()
                if not isinstance(error, CacheFullError):
                    raise
                # Only paths that were computed twice can fill the cache, and an empty one has none.
                assert not was_empty
            else:
                pending = pending[len(wave.asked) :]

    def extend_prefix(self, prefix: Segment) -> Iterator[None]:
        """Until the last chunk, the prefix's sequence holds only its beginning. Nothing is extended below it yet."""
        check_tokens(self.info, [prefix.tokens])
        self._live.add(prefix)
        for start in range(0, prefix.end, BATCH_TOKENS):
            if start:
                yield
            self._make_room(token_count(self._live))
            held = next((sequence for sequence, tip in self._tips.items() if tip is prefix), None)
            sequence, first = (self._free_sequence(set()), 0) if held is None else (held, start)
            self._tips[sequence] = prefix
            self._tips.move_to_end(sequence)
            end = min(start + BATCH_TOKENS, prefix.end)
            readers = [prefix] if end == prefix.end and prefix.read is not None else []
            try:
                _read(readers, self._context.decode([Run(prefix.tokens[first:end], first, [sequence], bool(readers))]))
            except BaseException as error:
                self._forget()
                if not isinstance(error, CacheFullError):
                    raise
        if prefix in self._tips.values():
            prefix.state = self._context.sequence_bytes(sequence)
        else:
            self.extend([[prefix]])

    def release(self, segments: Iterable[Segment]) -> None:
        self._live.difference_update(segments)
        for sequence in [sequence for sequence, tip in self._tips.items() if tip not in self._live]:
            self._give_up(sequence)

    def held_bytes(self, prefix: Segment) -> int:
        return int(prefix.state)

    def features(self, texts: Sequence[Sequence[int]], layer: int) -> NDArray[np.float32]:
        raise ModelError("the llamacpp runtime has no hidden states; use another runtime")

    def _open_context(self, cells: int) -> Context:
        return Context(
            self._model, cells=cells, sequences=self._sequences, float32=self._float32, threads=self._threads
        )

    def _make_room(self, tokens: int) -> None:
        """The cache is allocated whole, so it starts small and doubles, whatever length the model allows."""
        if tokens > self._context.cells or not self._context.close.alive:  # closed if a larger one was refused
            self._tips.clear()
            self._context.close()
            cells = _FIRST_CELLS
            while cells < tokens:
                cells *= 2
            self._context = self._open_context(cells)

    def _plan(self, pending: Sequence[Segment]) -> _Wave:
        """As many of the first pending segments as there are sequences for."""
        held = {tip: sequence for sequence, tip in self._tips.items()}
        if self._resumes_anywhere:
            for sequence, tip in self._tips.items():
                ancestor = tip.parent
                while ancestor is not None and ancestor not in held:
                    held[ancestor], ancestor = sequence, ancestor.parent
        wave = _Wave()
        for segment in pending:
            # A segment adds at most three tips and a source. The rest is left to other requests' prefixes and texts.
            if len(wave.tips) + len(wave.sources) + 4 > self._sequences * 7 // 8:
                break
            lost, parent = [], segment.parent
            while parent is not None and parent not in held and parent not in wave.segments:
                lost.append(parent)
                parent = parent.parent
            if parent is not None and parent not in wave.segments:
                wave.sources[parent] = held[parent]
            elif parent is not None and parent.parent is not None and self._resumes_anywhere:
                wave.tips.pop(parent, None)
            costly = list(filter(is_costly, lost))
            wave.segments |= dict.fromkeys([*lost[::-1], segment])
            wave.tips |= dict.fromkeys([*costly[-1:], *costly[:1], segment])
            wave.asked.append(segment)
        return wave

    def _compute(self, wave: _Wave) -> None:
        self._mark_used(wave)
        sources = set(wave.sources.values())
        members: dict[Segment, list[int]] = {segment: [] for segment in wave.segments}
        taken: set[int] = set()
        for tip in wave.tips:
            path, parent = [tip], tip.parent
            while parent is not None and parent in wave.segments:
                path.append(parent)
                parent = parent.parent
            source = wave.sources[parent] if parent else None
            may_grow = self._resumes_anywhere and parent is not tip.prefix
            if source is not None and may_grow and self._tips[source] is parent:
                sequence = source  # it grows, and so still holds its old tip
            else:
                sequence = self._free_sequence(sources | taken)
                if source is not None:
                    self._context.copy(source, sequence, path[-1].start)
            taken.add(sequence)
            self._tips[sequence] = tip
            for segment in path:
                members[segment].append(sequence)

        readers = {segment: None for segment in wave.asked if segment.read is not None}
        runs = [Run(step.tokens, step.start, members[step], step in readers) for step in wave.segments]
        _read(readers, self._context.decode(runs))
        for segment in wave.asked:
            if segment.parent is None:
                segment.state = self._context.sequence_bytes(members[segment][0])

    def _mark_used(self, wave: _Wave) -> None:
        above = {step for source in wave.sources for step in source.path() if is_costly(step)}
        for sequence in [*(own for own, tip in self._tips.items() if tip in above), *wave.sources.values()]:
            self._tips.move_to_end(sequence)

    def _free_sequence(self, needed: set[int]) -> int:
        if len(self._tips) < self._sequences:
            return next(sequence for sequence in range(self._sequences) if sequence not in self._tips)
        sequence = next(sequence for sequence in self._tips if sequence not in needed)
        self._give_up(sequence)
        return sequence

    def _forget(self) -> None:
        self._tips.clear()
        self._context.clear()

    def _give_up(self, sequence: int) -> None:
        del self._tips[sequence]
        self._context.remove(sequence)


def _read(readers: Iterable[Segment], rows: Sequence[NDArray[np.float32]]) -> None:
    for reader, logits in zip(readers, rows, strict=True):
        logits -= logits.max()
        reader.logprobs = checked_logprobs(logits[reader.read] - np.log(np.exp(logits).sum()))


def _default_threads() -> int:
    """ggml's threads spin, so they must not outnumber the real cores, which are often half of those reported."""
    usable = usable_cores()
    return usable if usable <= 4 else max(4, min(usable // 2, 16))
