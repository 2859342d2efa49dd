"""Keeps computed prompts within a byte budget, least recently used out first."""

from collections import Counter, OrderedDict
from collections.abc import Iterator
from contextlib import contextmanager

from fieldwise.core.results import Usage
from fieldwise.core.runtime import Runtime, Snapshots
from fieldwise.core.tree import Segment
from fieldwise.engine.disk import DiskCache


class PrefixCache:
    """Used only by jobs, which hold the runtime. A prefix in use is never evicted, whatever its size."""

    def __init__(self, runtime: Runtime, budget_bytes: int) -> None:
        self._runtime = runtime
        self._budget_bytes = budget_bytes
        self._prefixes: OrderedDict[tuple[int, ...], Segment] = OrderedDict()
        self._users: Counter[Segment] = Counter()

    @property
    def held_bytes(self) -> int:
        return sum(map(self._runtime.held_bytes, self._prefixes.values()))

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
        if disk and isinstance(runtime, Snapshots) and (snapshot := disk.load(("prefix", tokens))):
            runtime.restore(prefix, snapshot)
            usage.cached_tokens += len(tokens)
            return prefix
        try:
            runtime.extend([[prefix]])
        except BaseException:
            runtime.release([prefix])
            raise
        usage.passes += -(-len(tokens) // runtime.info.pass_tokens)
        if disk and isinstance(runtime, Snapshots):
            disk.save(("prefix", tokens), runtime.snapshot(prefix))
        return prefix

    def _evict(self) -> None:
        excess = self.held_bytes - self._budget_bytes
        for tokens, prefix in list(self._prefixes.items()):
            if excess > 0 and prefix not in self._users:
                excess -= self._runtime.held_bytes(prefix)
                self._runtime.release([self._prefixes.pop(tokens)])
