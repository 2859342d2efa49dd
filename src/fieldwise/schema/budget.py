"""Bounds the time to compile one schema. Rules, unions and patterns multiply in ways that no size shows."""

import time
from collections.abc import Iterator
from contextlib import contextmanager
from contextvars import ContextVar
from dataclasses import dataclass

from fieldwise.core.errors import SchemaError

# Seconds of the thread's own CPU time, which a busy machine does not inflate.
COMPILE_SECONDS, PATTERN_SECONDS = 10.0, 1.0
_QUICK_MATCH = 0.001  # a match that takes longer is backtracking


@dataclass(slots=True)
class _Budget:
    deadline: float
    pattern_seconds: float


_CURRENT: ContextVar[_Budget | None] = ContextVar("budget", default=None)


@contextmanager
def compiling() -> Iterator[None]:
    token = _CURRENT.set(_Budget(time.thread_time() + COMPILE_SECONDS, PATTERN_SECONDS))
    try:
        yield
    except RecursionError:
        raise SchemaError("the schema's unions and references are nested too deeply; flatten them") from None
    finally:
        _CURRENT.reset(token)


def check_time() -> None:
    if (budget := _CURRENT.get()) and time.thread_time() > budget.deadline:
        raise SchemaError(
            f"the schema takes over {COMPILE_SECONDS:g} seconds to compile; simplify its unions and rules"
        )


def spend_on_pattern(seconds: float) -> bool:
    """Whether there was that much time left for patterns."""
    check_time()
    if (budget := _CURRENT.get()) and seconds > _QUICK_MATCH:
        budget.pattern_seconds -= seconds
        return budget.pattern_seconds > 0
    return True
