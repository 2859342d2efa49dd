"""Runs many jobs, and hands their outcomes back in order."""

from collections import deque
from collections.abc import Iterator
from itertools import islice
from typing import TypeVar

from fieldwise.core.errors import CancelledError, GenerationError, InputError
from fieldwise.engine.scheduler import Job, Scheduler

T = TypeVar("T")

RowError = InputError | GenerationError

_JOBS_AHEAD = 32  # how far reading runs ahead of what has been yielded


def run_one(scheduler: Scheduler | None, job: Job[T]) -> T:
    """A job that uses no runtime needs no scheduler."""
    if scheduler is not None:
        return scheduler.run(job)
    if job.cancelled is not None and job.cancelled():
        job.fail(CancelledError("the request was cancelled"))
    while not job.done:
        job.advance()
    return job.outcome()


def run_many(scheduler: Scheduler | None, jobs: Iterator[Job[T]], *, return_errors: bool) -> Iterator[T | RowError]:
    started: deque[Job[T]] = deque()
    try:
        while True:
            if scheduler is None:
                started.extend(islice(jobs, 1))
            else:
                started.extend(map(scheduler.submit, islice(jobs, _JOBS_AHEAD - len(started))))
                scheduler.wait(lambda: not started or started[0].done)
            if not started:
                return
            # Everything finished is handed over before more is read, so that full passes form again.
            while started and (scheduler is None or started[0].done):
                job = started.popleft()
                try:
                    outcome: T | RowError = job.outcome() if job.done else run_one(None, job)
                except (InputError, GenerationError) as error:
                    if not return_errors:
                        raise
                    outcome = error
                yield outcome
    finally:
        if scheduler is not None:
            scheduler.abandon(list(started))
