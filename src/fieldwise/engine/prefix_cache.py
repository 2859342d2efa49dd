"""Keeps computed prompts within a byte budget, least recently used out first."""

from collections import Counter, OrderedDict
from collections.abc import Iterator
from contextlib import contextmanager

from fieldwise.core.results import Usage
from fieldwise.core.runtime import Chunks, Runtime, Snapshots
from fieldwise.core.tree import Segment
from fieldwise.engine.disk import DiskCache
from fieldwise.engine.scheduler import PrefixChunk, Steps


class PrefixCache:
    """Used only by jobs, which hold the runtime. A prefix in use is never evicted, whatever its size."""

    def __init__(self, runtime: Runtime, budget_bytes: int) -> None:
        self._runtime = runtime
        self._budget_bytes = budget_bytes
        self._prefixes: OrderedDict[tuple[int, ...], Segment] = OrderedDict()
        self._users: Counter[Segment] = Counter()
        self._under_way: set[tuple[int, ...]] = set()

    @property
    def held_bytes(self) -> int:
        return sum(map(self._runtime.held_bytes, self._prefixes.values()))

    def prepare(self, tokens: tuple[int, ...], usage: Usage, disk: DiskCache | None = None) -> Steps[None]:
        """Computes a long prefix between other jobs' passes. `use` must follow with no yield in between."""
        runtime = self._runtime
        while tokens in self._under_way:
            yield []
        chunk_count = -(-len(tokens) // runtime.info.pass_tokens)
        if tokens in self._prefixes or chunk_count == 1 or not isinstance(runtime, Chunks):
            return
        prefix = Segment(None, tokens)
        if not self._restore(prefix, disk):
            self._under_way.add(tokens)
            try:
                chunks = runtime.extend_prefix(prefix)
                for _ in range(chunk_count):
                    yield [PrefixChunk(prefix, chunks)]
            except BaseException:
                runtime.release([prefix])
                raise
            finally:
                self._under_way.discard(tokens)
            usage.cached_tokens -= len(tokens)  # `use` will find it here
            self._store(prefix, disk)
        if self._prefixes.setdefault(tokens, prefix) is not prefix:  # `use` alone was called for it meanwhile
            runtime.release([prefix])

    @contextmanager
    def use(self, tokens: tuple[int, ...], usage: Usage, disk: DiskCache | None = None) -> Iterator[Segment]:
        prefix = self._prefixes.get(tokens)
        usage.input_tokens += len(tokens)
        if prefix is None:
            prefix = self._prefixes[tokens] = self._compute(tokens, usage, disk)
        else:
            usage.cached_tokens += len(tokens)
        self._prefixes.move_to_end(tokens)
        self._users[prefix] += 1
        try:
            self._evict()
            yield prefix
        finally:
            self._users -= Counter([prefix])
            self._evict()

    def _compute(self, tokens: tuple[int, ...], usage: Usage, disk: DiskCache | None) -> Segment:
        runtime, prefix = self._runtime, Segment(None, tokens)
        if self._restore(prefix, disk):
            usage.cached_tokens += len(tokens)
            return prefix
        try:
            runtime.extend([[prefix]])
        except BaseException:
            runtime.release([prefix])
            raise
        usage.passes += -(-len(tokens) // runtime.info.pass_tokens)
        self._store(prefix, disk)
        return prefix

    def _restore(self, prefix: Segment, disk: DiskCache | None) -> bool:
        if disk and isinstance(self._runtime, Snapshots) and (snapshot := disk.load(("prefix", prefix.tokens))):
            self._runtime.restore(prefix, snapshot)
        return prefix.state is not None

    def _store(self, prefix: Segment, disk: DiskCache | None) -> None:
        if disk and isinstance(self._runtime, Snapshots):
            disk.save(("prefix", prefix.tokens), self._runtime.snapshot(prefix))

    def _evict(self) -> None:
        excess = self.held_bytes - self._budget_bytes
        for tokens, prefix in list(self._prefixes.items()):
            if excess > 0 and prefix not in self._users:
                excess -= self._runtime.held_bytes(prefix)
                self._runtime.release([self._prefixes.pop(tokens)])
