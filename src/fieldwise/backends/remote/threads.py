"""Requests side by side, on threads that hold up neither a cancelled caller nor the end of the process."""

import threading
from collections import deque
from collections.abc import Callable, Generator, Sequence
from concurrent.futures import Future, wait
from contextlib import suppress
from typing import TypeVar

from fieldwise.core.errors import CancelledError

T = TypeVar("T")


def in_threads(
    calls: Sequence[Callable[[], T]], width: int, cancelled: Callable[[], bool] | None = None
) -> Generator[T, None, None]:
    """The results in order, `width` calls at a time. After a failure, or closing this, no other call starts."""
    futures = [Future[T]() for _ in calls]
    waiting = deque(zip(calls, futures, strict=True))

    def work() -> None:
        with suppress(IndexError):
            while True:
                call, future = waiting.popleft()
                try:
                    future.set_result(call())
                except BaseException as error:
                    waiting.clear()
                    future.set_exception(error)

    for _ in range(min(width, len(calls))):
        threading.Thread(target=work, daemon=True).start()
    try:
        for future in futures:
            while not wait([future], 0.1).done:
                if cancelled and cancelled():
                    raise CancelledError("the request was cancelled")
            yield future.result()
    finally:
        waiting.clear()
