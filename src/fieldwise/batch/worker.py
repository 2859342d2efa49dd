"""Answers batches of rows with one loaded model, in this process or in a Ray actor."""

import time
from collections.abc import Callable, Generator, Iterator, Sequence
from typing import Any, NamedTuple

from fieldwise.core.document import Document
from fieldwise.core.results import Result
from fieldwise.files.columns import UNFAMILIAR
from fieldwise.predict.pipeline import Pipeline
from fieldwise.store.identity import identity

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
    notes: Sequence[str] = ()  # for the user


# The facts of the run that is being resumed, if there is one, settle what the command leaves open.
Resumed = dict[str, Any] | None
# Yields at least once, even for no batches, so that a finished journal is checked as well.
Answerer = Callable[[Iterator[list[Item]], Resumed], Generator[Answers, None, None]]


class Worker:
    def __init__(self, pipeline: Pipeline) -> None:
        self._pipeline, self._facts = pipeline, identity(pipeline)

    def answers(self, outcomes: list[tuple[int, dict[str, Any]]]) -> Answers:
        return Answers(self._facts, outcomes, self._pipeline.caveats())

    def outcomes(self, batch: list[Item]) -> Iterator[tuple[int, dict[str, Any]]]:
        yield from ((item.row, {"error": item.error}) for item in batch if item.error)
        readable = [item for item in batch if not item.error]
        replaced: list[Any] = []  # the task's own outcome, where the next is a fallback's
        options: dict[str, Any] = {"passed_on": replaced.append} if self._pipeline.fallback else {}
        results = self._pipeline.predict_many((item.text for item in readable), **options)
        for item, result in zip(readable, results, strict=True):
            outcome: dict[str, Any] = (
                result.to_dict() if isinstance(result, Result) else {"error": f"{item.place}: {result}"}
            )
            own = replaced.pop() if replaced else None
            if isinstance(own, Result) and any(reason.code == "unfamiliar_text" for reason in own.review_reasons):
                outcome[UNFAMILIAR] = True
            if isinstance(item.text, Document):  # reading it again is slow, and another version might move the spans
                outcome["text"] = item.text.text
            yield item.row, outcome


def answer_here(
    open_pipeline: Callable[..., Pipeline], batches: Iterator[list[Item]], resumed: Resumed
) -> Generator[Answers, None, None]:
    worker = Worker(open_pipeline(resumed=resumed))
    yield worker.answers([])
    for batch in batches:
        ready, since = [], time.monotonic()
        for outcome in worker.outcomes(batch):
            ready.append(outcome)
            if time.monotonic() - since > _SAVE_SECONDS:
                yield worker.answers(ready)
                ready, since = [], time.monotonic()
        yield worker.answers(ready)
