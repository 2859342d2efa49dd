"""Runs a parser in another process, under a cap on memory and time. A crash there is an `InputError` here.

A process is kept for the next call, since it takes longer to start than a page takes to read. It watches itself, so
the caps hold even if its parent is killed, and it ends when its input is closed.
"""

import atexit
import os
import pickle
import signal
import subprocess
import sys
import threading
import time
from collections.abc import Callable, Iterator
from contextlib import suppress
from typing import Any, TypeVar

from fieldwise.core.errors import InputError
from fieldwise.documents import limits

T = TypeVar("T")

_AT_ONCE = 4  # processes
_POLL_SECONDS = 0.02
_KEPT_BYTES = 300_000_000  # a process that has grown past this gives its memory back by ending
_OUT_OF_MEMORY, _OUT_OF_TIME = 90, 91  # exit codes
_SERVE = "import sys; sys.path[:] = sys.argv[1:]; from fieldwise.documents.capped import serve; serve()"

_idle: list["subprocess.Popen[bytes]"] = []
_slots = threading.BoundedSemaphore(_AT_ONCE)


def capped(name: str, parse: Callable[..., Iterator[T]], *arguments: Any) -> list[T]:
    """What `parse(*arguments)` yields, which is a page at a time: each item earns a little more time."""
    with _slots:
        process = _take()
        try:
            items, failure, is_reusable = _exchange(process, parse, arguments)
        except (EOFError, OSError, pickle.UnpicklingError):
            raise _cause(name, _stop(process, is_ending=True)) from None
        except BaseException:
            _stop(process)
            raise
        if is_reusable:
            _idle.append(process)
        else:
            _stop(process)
    if failure:
        raise failure
    return items


def _exchange(process: "subprocess.Popen[bytes]", *call: Any) -> tuple[list[Any], Exception | None, bool]:
    assert process.stdin is not None
    assert process.stdout is not None
    pickle.dump((limits.MOST_MEMORY, limits.MOST_SECONDS, *call), process.stdin)
    process.stdin.flush()
    items = []
    while len(message := pickle.load(process.stdout)) == 1:
        items.append(message[0])
    return items, message[0], message[1]


def _take() -> "subprocess.Popen[bytes]":
    with suppress(IndexError):
        while (process := _idle.pop()).poll() is not None:
            _stop(process)
        return process
    command = [sys.executable, "-c", _SERVE, *map(str, sys.path)]
    environment = os.environ | {"OPENBLAS_NUM_THREADS": "1"}  # idle threads would spend the time
    pipe = subprocess.PIPE
    return subprocess.Popen(command, stdin=pipe, stdout=pipe, stderr=subprocess.DEVNULL, env=environment)


def _stop(process: "subprocess.Popen[bytes]", *, is_ending: bool = False) -> int:
    if is_ending:  # its own exit code names the cause
        with suppress(subprocess.TimeoutExpired):
            process.wait(5)
    process.kill()
    with suppress(OSError), process:
        pass
    return process.wait()


def _cause(name: str, code: int) -> InputError:
    remedy = "print it to a new PDF, or split it into smaller files"
    if code == _OUT_OF_MEMORY:
        return InputError(f"{name} is past the limit of {limits.MOST_MEMORY:,} bytes of memory when read; {remedy}")
    if code == _OUT_OF_TIME:
        return InputError(f"{name} is past the limit of {limits.MOST_SECONDS} seconds of work on a page; {remedy}")
    return InputError(f"{name} ended the process that was reading it (exit code {code}); {remedy}")


@atexit.register
def _stop_all() -> None:
    while _idle:
        _stop(_idle.pop())


def _forget() -> None:
    """A forked child must not talk to its parent's processes."""
    global _slots
    _idle.clear()
    _slots = threading.BoundedSemaphore(_AT_ONCE)


if sys.platform != "win32":
    os.register_at_fork(after_in_child=_forget)


class _Watch(threading.Thread):
    """Time is the processor's, so a busy machine refuses no more than an idle one."""

    def __init__(self, most_memory: int, seconds: float) -> None:
        super().__init__(daemon=True)
        self.deadline, self.peak, self.done = time.process_time() + seconds, 0, threading.Event()
        self._most_memory = most_memory

    def run(self) -> None:
        import psutil

        process = psutil.Process()
        while not self.done.wait(_POLL_SECONDS):
            self.peak = max(self.peak, process.memory_info().rss)
            if self.peak > self._most_memory:
                os._exit(_OUT_OF_MEMORY)
            if time.process_time() > self.deadline:
                os._exit(_OUT_OF_TIME)


def serve() -> None:
    """Answers a call with `(item,)` for each item, and then `(failure, is_reusable)`."""
    import psutil  # noqa: F401  # without it there would be no watch, so fail here

    signal.signal(signal.SIGINT, signal.SIG_IGN)  # the parent decides
    replies = os.fdopen(os.dup(1), "wb")
    os.dup2(2, 1)  # what a library prints is no reply
    while sys.stdin.buffer.peek(1):  # type: ignore[union-attr]
        most_memory, seconds, parse, arguments = pickle.load(sys.stdin.buffer)
        watch, failure = _Watch(most_memory, seconds), None
        watch.start()
        try:
            for item in parse(*arguments):
                pickle.dump((item,), replies)
                watch.deadline = min(watch.deadline + limits.SECONDS_EARNED, time.process_time() + seconds)
        except MemoryError:
            os._exit(_OUT_OF_MEMORY)
        except Exception as error:
            failure = error if isinstance(error, InputError) else RuntimeError(f"{type(error).__name__}: {error}")
        watch.done.set()
        pickle.dump((failure, watch.peak < _KEPT_BYTES), replies)
        replies.flush()
        del arguments
