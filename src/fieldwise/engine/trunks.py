"""Keeps computed prompts within a byte budget, least recently used out first."""

from collections import Counter, OrderedDict
from collections.abc import Iterator
from contextlib import contextmanager

from fieldwise.core.results import Usage
from fieldwise.core.runtime import Runtime, Snapshots
from fieldwise.core.tree import Segment
from fieldwise.engine.disk import DiskCache


class TrunkCache:
    """Used only by jobs, which hold the runtime. A trunk in use is never evicted, whatever its size."""

    def __init__(self, runtime: Runtime, budget_bytes: int) -> None:
        self._runtime = runtime
        self._budget_bytes = budget_bytes
        self._trunks: OrderedDict[tuple[int, ...], Segment] = OrderedDict()
        self._users: Counter[Segment] = Counter()

    @property
    def held_bytes(self) -> int:
        return sum(map(self._runtime.held_bytes, self._trunks.values()))

    @contextmanager
    def use(self, tokens: tuple[int, ...], usage: Usage, disk: DiskCache | None = None) -> Iterator[Segment]:
        trunk = self._trunks.get(tokens)
        usage.input_tokens += len(tokens)
        if trunk is None:
            trunk = self._trunks[tokens] = self._compute(tokens, usage, disk)
        else:
            usage.cached_tokens += len(tokens)
        self._trunks.move_to_end(tokens)
        self._users[trunk] += 1
        try:
            self._evict()
            yield trunk
        finally:
            self._users -= Counter([trunk])
            self._evict()

    def _compute(self, tokens: tuple[int, ...], usage: Usage, disk: DiskCache | None) -> Segment:
        runtime, trunk = self._runtime, Segment(None, tokens)
        if disk and isinstance(runtime, Snapshots) and (snapshot := disk.load(("trunk", tokens))):
            runtime.restore(trunk, snapshot)
            usage.cached_tokens += len(tokens)
            return trunk
        try:
            runtime.extend([[trunk]])
        except BaseException:
            runtime.release([trunk])
            raise
        usage.passes += -(-len(tokens) // runtime.info.pass_tokens)
        if disk and isinstance(runtime, Snapshots):
            disk.save(("trunk", tokens), runtime.snapshot(trunk))
        return trunk

    def _evict(self) -> None:
        excess = self.held_bytes - self._budget_bytes
        for tokens, trunk in list(self._trunks.items()):
            if excess > 0 and trunk not in self._users:
                excess -= self._runtime.held_bytes(trunk)
                self._runtime.release([self._trunks.pop(tokens)])
