"""Answers batches of rows with one loaded model, in this process or in a Ray actor."""

import time
from collections.abc import Callable, Generator, Iterator
from typing import Any, NamedTuple

from fieldwise.core.errors import FieldwiseError
from fieldwise.task.pipeline import Pipeline

BATCH_ROWS = 32

_SAVE_SECONDS = 1.0  # slow rows are handed over before their batch ends


class Item(NamedTuple):
    """A row's text, or else the reason why it has none."""

    row: int
    place: str
    text: Any
    error: str | None


class Answers(NamedTuple):
    """`facts` is all that the answers depend on beside the texts."""

    facts: dict[str, Any]
    outcomes: list[tuple[int, dict[str, Any]]]


# The facts of the run that is being resumed, if there is one, settle what the command leaves open.
Resumed = dict[str, Any] | None
# Yields at least once, even for no batches, so that a finished journal is checked as well.
Answerer = Callable[[Iterator[list[Item]], Resumed], Generator[Answers, None, None]]


class Worker:
    def __init__(self, pipeline: Pipeline) -> None:
        self._pipeline, self.facts = pipeline, pipeline.identity()

    def outcomes(self, batch: list[Item]) -> Iterator[tuple[int, dict[str, Any]]]:
        yield from ((item.row, {"error": item.error}) for item in batch if item.error)
        readable = [item for item in batch if not item.error]
        results = self._pipeline.predict_many(item.text for item in readable)
        for item, result in zip(readable, results, strict=True):
            failed = isinstance(result, FieldwiseError)
            yield item.row, {"error": f"{item.place}: {result}"} if failed else result.to_dict()  # type: ignore[union-attr]


def answer_here(
    open_pipeline: Callable[..., Pipeline], batches: Iterator[list[Item]], resumed: Resumed
) -> Generator[Answers, None, None]:
    worker = Worker(open_pipeline(resumed=resumed))
    yield Answers(worker.facts, [])
    for batch in batches:
        ready, since = [], time.monotonic()
        for outcome in worker.outcomes(batch):
            ready.append(outcome)
            if time.monotonic() - since > _SAVE_SECONDS:
                yield Answers(worker.facts, ready)
                ready, since = [], time.monotonic()
        yield Answers(worker.facts, ready)
