"""The scheduler under what a server does to it: many threads, long and short jobs, failures and cancellation."""

import random
import threading
from concurrent.futures import ThreadPoolExecutor
from types import SimpleNamespace

import pytest

from fieldwise.core.errors import CancelledError
from fieldwise.core.results import Usage
from fieldwise.core.tree import Segment, token_count
from fieldwise.engine.scheduler import Job, Scheduler

PASS = 100


class Rig:
    """A runtime that records its passes, and jobs whose tokens are their names."""

    def __init__(self):
        self.info = SimpleNamespace(pass_tokens=PASS, context_length=1_000)
        self.scheduler = Scheduler(self)
        self.prefix = Segment(None, [0])
        self.passes, self.held, self.finished = [], set(), []
        self.in_pass = lambda: None
        self._alone = threading.Lock()

    def extend(self, groups):
        assert self._alone.acquire(blocking=False)
        try:
            self.in_pass()
            assert sum(map(token_count, groups)) <= PASS
            for (segment,) in groups:
                assert segment not in self.held
                self.held.add(segment)
                if segment.tokens[0] == "poison":
                    raise ValueError("poison")
            self.passes.append([segment.tokens[0] for (segment,) in groups])
        finally:
            self._alone.release()

    def release(self, segments):
        self.held.difference_update(segments)

    def job(self, name, *rounds, prefix=None, cancelled=None, raises=None):
        """Each round is a list of group sizes."""

        def steps():
            own = []
            try:
                for sizes in rounds:
                    own += (new := [Segment(prefix or self.prefix, [name] * size) for size in sizes])
                    yield [[segment] for segment in new]
                    assert self.held.issuperset(own)
                if raises:
                    raise raises
                self.finished.append(name)
                return name
            finally:
                self.release(own)

        return Job(steps(), Usage(), cancelled)

    def run_all(self, *callers):
        """Submits each list of jobs as a thread of its own would."""
        for number, jobs in enumerate(callers):
            for job in jobs:
                self.scheduler.submit(job).caller = number
        self.scheduler.wait(lambda: all(job.done for jobs in callers for job in jobs))


@pytest.fixture
def rig():
    return Rig()


def test_a_short_job_overtakes_long_ones_which_go_one_at_a_time(rig):
    rig.run_all([rig.job("a", [PASS] * 9)], [rig.job("b", [PASS] * 9)], [rig.job("short", [10])])
    order = [names[0] for names in rig.passes]
    assert order.index("short") <= 2
    assert order.index("b") >= 9


def test_a_full_pass_of_text_does_not_wait_for_a_generation_to_end(rig):
    rig.run_all([rig.job("writer", *[[1]] * 50)], [rig.job("reader", [PASS] * 3)])
    assert rig.finished == ["reader", "writer"]


def test_a_batch_does_not_keep_another_caller_waiting(rig):
    rig.run_all([rig.job(number, [PASS]) for number in range(32)], [rig.job("single", [PASS])])
    assert rig.finished == [0, "single", *range(1, 32)]


def test_prompts_in_use_at_once_are_bounded(rig):
    rig.run_all(*([rig.job(number, [1], [1], prefix=Segment(None, [0] * 600))] for number in range(10)))
    assert max(map(len, rig.passes)) == 2


def test_only_the_job_to_blame_fails(rig):
    class Panic(BaseException):
        pass

    jobs = [rig.job("a", [5]), rig.job("poison", [5]), rig.job("p", [5], raises=Panic()), rig.job("b", [5], [5])]
    rig.run_all([*jobs, rig.job("c", [5], cancelled=lambda: 1 / 0)])
    assert rig.finished == ["a", "b"]
    with pytest.raises(ValueError, match="poison"):
        jobs[1].outcome()
    assert not rig.held


def test_a_job_abandoned_during_the_last_pass_is_freed(rig):
    other = rig.scheduler.submit(rig.job("other", [5], [5], [5]))
    rig.in_pass = lambda: rig.scheduler.abandon([other])
    rig.scheduler.run(rig.job("mine", [5]))
    assert not rig.held
    with pytest.raises(CancelledError):
        other.outcome()


def test_holding_the_runtime_again_and_again_leaves_turns_for_passes(rig, until):
    with ThreadPoolExecutor(1) as threads:
        with rig.scheduler.runtime_alone():
            running = threads.submit(rig.scheduler.run, rig.job("job", *[[1]] * 5))
            until(lambda: rig.scheduler._waiting_for_jobs)
        for _ in range(5):
            with rig.scheduler.runtime_alone():
                seen = len(rig.passes)
        assert (seen, running.result()) == (5, "job")


def test_every_thread_gets_its_own_outcome_and_nothing_is_left(rig):
    def caller(number):
        chance = random.Random(number)
        for turn in range(40):
            rounds = [
                [chance.randint(1, PASS) for _ in range(chance.randint(0, 4))] for _ in range(chance.randint(0, 3))
            ]
            name, fate = (number, turn), chance.choice(["run", "run", "cancel", "abandon", "poison", "alone"])
            if fate == "run":
                assert rig.scheduler.run(rig.job(name, *rounds)) == name
            elif fate == "cancel":
                with pytest.raises(CancelledError):
                    rig.scheduler.run(rig.job(name, *[[1]] * 99, cancelled=lambda: chance.random() < 0.3))
            elif fate == "abandon":
                rig.scheduler.abandon([rig.scheduler.submit(rig.job(name, *rounds))])
            elif fate == "poison":
                with pytest.raises(ValueError, match="poison"):
                    rig.scheduler.run(rig.job("poison", [1]))
            else:
                with rig.scheduler.runtime_alone() as runtime:
                    runtime.extend([])

    rig.in_pass = lambda: threading.Event().wait(0.0001)  # lets other threads in, as a real pass does
    with ThreadPoolExecutor(16) as threads:
        list(threads.map(caller, range(16)))
    assert not rig.held
    assert any(len(set(names)) > 1 for names in rig.passes)
