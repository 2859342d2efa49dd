"""Runs jobs from any number of threads through one runtime, packing whatever is ready into shared passes.

There is no background thread. A caller that waits for a job drives the passes, for everyone, until its own
job is done, and then another waiting caller takes over.
"""

import threading
import time
from collections import deque
from collections.abc import Callable, Generator, Iterator
from contextlib import contextmanager
from typing import Any, Generic, TypeVar

from fieldwise.core.errors import CancelledError
from fieldwise.core.results import Usage
from fieldwise.core.runtime import Runtime
from fieldwise.core.tree import Group, token_count

T = TypeVar("T")

# A job yields the groups that it wants computed, in order, and is resumed when they all have been; it yields
# none to sit a pass out. It runs only while the runtime is held, so it may call the runtime itself, and it
# releases its segments on closing.
Steps = Generator[list[Group], None, T]

_MOST_ACTIVE = 32  # bounds the keys and values that unfinished jobs hold
_MOST_ACTIVE_PASSES = 2  # no job starts while those under way hold more than this many passes' worth of tokens


class Job(Generic[T]):
    """`cancelled` is asked between passes, from whichever thread is driving."""

    def __init__(self, steps: Steps[T], usage: Usage, cancelled: Callable[[], bool] | None = None) -> None:
        self.steps = steps
        self.usage = usage
        self.cancelled = cancelled
        self.done = False
        self.abandoned = False
        self.pending: deque[Group] = deque()
        self.held_tokens = 0
        self.started: float | None = None
        self._value: T
        self._error: BaseException | None = None

    def outcome(self) -> T:
        if self._error is not None:
            raise self._error
        return self._value

    def advance(self) -> None:
        self.started = self.started or time.perf_counter()
        try:
            self.pending.extend(next(self.steps))
        except StopIteration as stop:
            self._value = stop.value
            self._finish()
        except Exception as error:
            self.fail(error)

    def fail(self, error: BaseException) -> None:
        self._error = error
        self.steps.close()
        self._finish()

    def _finish(self) -> None:
        self.usage.seconds += time.perf_counter() - self.started if self.started else 0.0
        self.pending.clear()
        self.done = True


class Scheduler:
    def __init__(self, runtime: Runtime) -> None:
        self._runtime = runtime
        self._turn = threading.Condition()
        self._busy = False
        self._queued_for_runtime = 0
        self._arrivals: deque[Job[Any]] = deque()
        self._active: list[Job[Any]] = []

    def submit(self, job: Job[T]) -> Job[T]:
        self._arrivals.append(job)
        return job

    def run(self, job: Job[T]) -> T:
        self.submit(job)
        try:
            self.wait(lambda: job.done)
        finally:
            self.abandon([job])
        return job.outcome()

    def wait(self, ready: Callable[[], bool]) -> None:
        """Returns once `ready()`, which some submitted job must bring about."""
        while True:
            with self._turn:
                self._turn.wait_for(lambda: ready() or not (self._busy or self._queued_for_runtime))
                if ready():
                    return
                self._busy = True
            try:
                self._step()
            finally:
                self._hand_over()

    def abandon(self, jobs: list[Job[Any]]) -> None:
        """Stops unfinished jobs. It never blocks, since the garbage collector may call it from inside a pass."""
        unfinished = [job for job in jobs if not job.done]
        for job in unfinished:
            job.abandoned = True
        with self._turn:
            if self._busy or not unfinished:
                return
            self._busy = True
        try:
            self._drop_cancelled()
        finally:
            self._hand_over()

    @contextmanager
    def runtime_alone(self) -> Iterator[Runtime]:
        """Holds the runtime between two passes."""
        with self._turn:
            self._queued_for_runtime += 1
            try:
                self._turn.wait_for(lambda: not self._busy)
            finally:
                self._queued_for_runtime -= 1
            self._busy = True
        try:
            yield self._runtime
        finally:
            self._hand_over()

    def _hand_over(self) -> None:
        with self._turn:
            self._busy = False
            self._turn.notify_all()

    def _step(self) -> None:
        try:
            self._drop_cancelled()
            self._admit()
            groups, riders = self._pack()
            if groups:
                try:
                    self._runtime.extend(groups)
                except Exception as error:
                    for job in riders:
                        job.fail(error)
            for job in riders:
                job.usage.passes += 1
            for job in self._active:
                if not job.done and not job.pending:
                    job.advance()
        except BaseException as interrupt:  # Ctrl-C in mid-pass leaves every job under way in doubt
            for job in self._active:
                if not job.done:
                    job.fail(CancelledError(f"a shared pass was interrupted by {type(interrupt).__name__}"))
            raise
        finally:
            self._active = [job for job in self._active if not job.done]

    def _drop_cancelled(self) -> None:
        for job in [*self._active, *self._arrivals.copy()]:
            if not job.done and (job.abandoned or (job.cancelled is not None and job.cancelled())):
                job.fail(CancelledError("the request was cancelled"))
        self._active = [job for job in self._active if not job.done]

    def _admit(self) -> None:
        budget = self._runtime.info.pass_tokens
        while self._arrivals and len(self._active) < _MOST_ACTIVE:
            waiting = sum(token_count(group) for job in self._active for group in job.pending)
            held = sum(job.held_tokens for job in self._active)
            if waiting >= budget or (held > _MOST_ACTIVE_PASSES * budget and len(self._active) > 1):
                break
            job = self._arrivals.popleft()
            if not job.done:
                self._active.append(job)
                job.advance()

    def _pack(self) -> tuple[list[Group], list[Job[Any]]]:
        """Oldest job first. A group is never split, so a job's arithmetic does not depend on its company."""
        groups: list[Group] = []
        riders = []
        room = self._runtime.info.pass_tokens
        for job in self._active:
            before = len(groups)
            while job.pending and (token_count(job.pending[0]) <= room or not groups):
                groups.append(job.pending.popleft())
                room -= token_count(groups[-1])
                job.held_tokens += token_count(groups[-1])
            if len(groups) > before:
                riders.append(job)
        return groups, riders
