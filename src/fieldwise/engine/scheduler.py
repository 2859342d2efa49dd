"""Runs jobs from any number of threads through one runtime, packing whatever is ready into shared passes.

There is no background thread. A caller that waits for a job drives the passes, for everyone, until its own
job is done, and then another waiting caller takes over.

Nobody starves. Threads take turns to have a job started, and a pass goes first to the jobs that have waited
longest for one. Jobs with more than a pass of work go one after another, with short ones in between.
"""

import threading
import time
from collections import OrderedDict, deque
from collections.abc import Callable, Generator, Iterator
from contextlib import contextmanager
from functools import partial
from typing import Any, Generic, TypeVar

from fieldwise.core.errors import ROW_ERRORS, CancelledError, RowError
from fieldwise.core.results import Usage
from fieldwise.core.runtime import Runtime
from fieldwise.core.tree import Group, Segment, token_count

T = TypeVar("T")

# A job yields the groups that it wants computed, in order, and is resumed when they all have been; it yields
# none to sit a pass out. It runs only while the runtime is held, so it may call the runtime itself, and it
# releases its segments on closing.
Steps = Generator[list[Group], None, T]

_MOST_ACTIVE = 32  # bounds the keys and values that unfinished jobs hold
_MOST_ACTIVE_PASSES = 2  # no job starts while all but the largest hold more than this many passes' worth of tokens
_MOST_LONG = 4  # how many jobs with more than a pass of work a short one can overtake


class PrefixChunk(list[Segment]):
    """A group that holds a prefix, and stands for its next chunk. That has a pass to itself."""

    def __init__(self, prefix: Segment, chunks: Iterator[None]) -> None:
        super().__init__([prefix])
        self.chunks = chunks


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
        self.prefix: Segment | None = None
        self.caller = 0  # the thread that submitted it
        self.started: float | None = None
        self._value: T
        self.error: BaseException | None = None

    @property
    def pending_tokens(self) -> int:
        return sum(map(token_count, self.pending))

    def outcome(self) -> T:
        if self.error is not None:
            raise self.error
        return self._value

    def advance(self) -> None:
        self.started = self.started or time.perf_counter()
        try:
            self.pending.extend(next(self.steps))
            self.prefix = self.pending[0][0].prefix if self.pending else self.prefix
        except StopIteration as stop:
            self._value = stop.value
            self._finish()
        except (KeyboardInterrupt, SystemExit):
            raise
        except BaseException as error:  # a panic in a Rust extension is no Exception, yet is this job's alone
            self.fail(error)

    def stop_if_cancelled(self) -> None:
        try:
            if not self.done and (self.abandoned or (self.cancelled is not None and self.cancelled())):
                self.fail(CancelledError("the request was cancelled"))
        except Exception as error:
            self.fail(error)

    def fail(self, error: BaseException) -> None:
        self.error = error
        try:
            self.steps.close()
        except Exception as in_closing:
            error.add_note(f"cleaning up also failed, with {in_closing!r}")
        finally:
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
        self._waiting_for_jobs = 0
        self._queued_for_runtime = 0
        self._pass_is_due = False  # the last turn went to `runtime_alone`
        self._has_abandoned = False
        self._submitted: deque[Job[Any]] = deque()
        # The rest belongs to whoever has the turn.
        self._arrivals: OrderedDict[int, deque[Job[Any]]] = OrderedDict()  # by thread, next to be served first
        self._active: list[Job[Any]] = []  # longest without a pass first
        self._chunked: Job[Any] | None = None  # whose prefix had the last pass

    def submit(self, job: Job[T]) -> Job[T]:
        job.caller = threading.get_ident()
        self._submitted.append(job)
        return job

    def run(self, job: Job[T]) -> T:
        self.submit(job)
        try:
            self.wait(lambda: job.done)
        finally:
            self.abandon([job])
        return job.outcome()

    def run_many(self, jobs: list[Job[T]]) -> Generator[T | RowError, None, None]:
        """In order. An error that is one text's alone takes the place of its outcome. Closing this stops the jobs."""
        try:
            for job in [*map(self.submit, jobs)]:
                self.wait(partial(getattr, job, "done"))
                yield job.error if isinstance(job.error, ROW_ERRORS) else job.outcome()
        finally:
            self.abandon(jobs)

    def wait(self, ready: Callable[[], bool]) -> None:
        """Returns once `ready()`, which some submitted job must bring about."""
        with self._turn:
            self._waiting_for_jobs += 1
        try:
            while True:
                with self._turn:
                    self._turn.wait_for(lambda: ready() or self._may_pass())
                    if ready():
                        return
                    self._busy, self._pass_is_due = True, False
                try:
                    self._step()
                finally:
                    self._hand_over()
        finally:
            with self._turn:
                self._waiting_for_jobs -= 1
                if self._queued_for_runtime:
                    self._turn.notify_all()

    def abandon(self, jobs: list[Job[Any]]) -> None:
        """Stops unfinished jobs. It never blocks, since the garbage collector may call it from inside a pass."""
        unfinished = [job for job in jobs if not job.done]
        if not unfinished:
            return
        for job in unfinished:
            job.abandoned = True
        with self._turn:
            self._has_abandoned = True
            if self._busy:
                return
            self._busy = True
        self._hand_over()

    @contextmanager
    def runtime_alone(self) -> Iterator[Runtime]:
        """Holds the runtime between two passes."""
        with self._turn:
            self._queued_for_runtime += 1
            try:
                self._turn.wait_for(lambda: not self._busy and not (self._pass_is_due and self._waiting_for_jobs))
                self._busy = self._pass_is_due = True
            finally:
                self._queued_for_runtime -= 1
                self._turn.notify_all()
        try:
            yield self._runtime
        finally:
            self._hand_over()

    def _may_pass(self) -> bool:
        return not self._busy and (self._pass_is_due or not self._queued_for_runtime)

    def _hand_over(self) -> None:
        """Frees what was abandoned during this turn first, since there may never be another."""
        while True:
            with self._turn:
                if not self._has_abandoned:
                    self._busy = False
                    self._turn.notify_all()
                    return
                self._has_abandoned = False
            try:
                self._drop_cancelled()
            except BaseException:
                self._hand_over()
                raise

    def _step(self) -> None:
        try:
            self._drop_cancelled()
            self._admit()
            self._drop_cancelled()  # starting a job computes its prompt, which takes time
            riders = self._pack()
            self._extend(riders)
            self._active.sort(key=riders.__contains__)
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
        while self._submitted:
            job = self._submitted.popleft()
            self._arrivals.setdefault(job.caller, deque()).append(job)
        for job in [*self._active, *(job for jobs in self._arrivals.values() for job in jobs)]:
            job.stop_if_cancelled()
        self._active = [job for job in self._active if not job.done]
        left = ((caller, deque(job for job in jobs if not job.done)) for caller, jobs in self._arrivals.items())
        self._arrivals = OrderedDict((caller, jobs) for caller, jobs in left if jobs)

    def _admit(self) -> None:
        budget = self._runtime.info.pass_tokens
        for _ in range(_MOST_ACTIVE):
            behind = {job.caller for job in self._active if job.pending_tokens > budget}
            caller = next((caller for caller in self._arrivals if caller not in behind), None)
            if caller is None or not self._has_room():
                return
            job = self._arrivals[caller].popleft()
            self._arrivals.move_to_end(caller)
            if not self._arrivals[caller]:
                del self._arrivals[caller]
            job.stop_if_cancelled()
            if not job.done:
                self._active.append(job)
                job.advance()

    def _has_room(self) -> bool:
        budget = self._runtime.info.pass_tokens
        active = [job for job in self._active if not job.done]
        pending = [job.pending_tokens for job in active]
        prefixes = {job.prefix for job in active if job.prefix is not None}  # in use, so the cache cannot evict them
        return (
            len(active) < _MOST_ACTIVE
            and sum(count for count in pending if count <= budget) < budget
            and sum(count > budget for count in pending) <= _MOST_LONG
            and sum(sorted(job.held_tokens for job in active)[:-1]) <= _MOST_ACTIVE_PASSES * budget
            and token_count(prefixes) <= self._runtime.info.context_length
        )

    def _pack(self) -> dict[Job[Any], list[Group]]:
        """A group is never split, so a job's arithmetic does not depend on its company."""
        riders: dict[Job[Any], list[Group]] = {}
        room = self._runtime.info.pass_tokens
        # Interleaving long jobs would finish none sooner, and would hold the keys and values of all.
        long = sorted((job for job in self._active if job.pending_tokens > room), key=lambda job: job.started or 0.0)
        # Whoever arrived during a prefix's chunk goes before the next one.
        waiting, self._chunked = sorted(self._active, key=lambda job: job is self._chunked), None
        for job in (job for job in waiting if job not in long[1:]):
            while job.pending and (token_count(job.pending[0]) <= room or not riders):
                group = job.pending.popleft()
                if isinstance(group, PrefixChunk):  # it counts as more than a pass, so there is no other rider
                    self._chunked = job
                    return {job: [group]}
                riders.setdefault(job, []).append(group)
                room -= token_count(group)
                job.held_tokens += token_count(group)
        return riders

    def _extend(self, riders: dict[Job[Any], list[Group]]) -> None:
        """A pass that fails is tried again for each job alone, so that only the one to blame fails."""
        groups = [group for own in riders.values() for group in own]
        if not groups:
            return
        try:
            if isinstance(groups[0], PrefixChunk):
                next(groups[0].chunks, None)
            else:
                self._runtime.extend(groups)
        except Exception as error:
            if len(riders) == 1:
                next(iter(riders)).fail(error)
                return
        else:
            for job in riders:
                job.usage.passes += 1
            return
        self._runtime.release([segment for group in groups for segment in group][::-1])
        for job, own in riders.items():
            self._extend({job: own})
