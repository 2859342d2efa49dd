"""The main loop: texts to requests, requests through a scorer, readings through `decide`."""

from collections.abc import Callable, Iterable, Iterator
from contextlib import closing
from itertools import islice
from typing import Any

from fieldwise.core.arguments import Text, as_text
from fieldwise.core.errors import ROW_ERRORS, InputError, RowError
from fieldwise.core.results import Result
from fieldwise.scoring.decide import decide
from fieldwise.scoring.reading import Reading
from fieldwise.scoring.scorer import BATCH_TEXTS, Request, Scorer
from fieldwise.scoring.spec import TaskSpec


def predict(
    spec: TaskSpec, scorer: Scorer, texts: Iterable[Text], cancelled: Callable[[], bool] | None = None
) -> Iterator[Result[Any] | RowError]:
    """Lazy and in order. A bad text yields its error."""
    texts = iter(texts)
    while batch := [(text, _request(text, cancelled)) for text in islice(texts, BATCH_TEXTS)]:
        with closing(scorer.score([request for _, request in batch if isinstance(request, Request)])) as readings:
            for text, request in batch:
                found = next(readings) if isinstance(request, Request) else request
                try:
                    outcome = (
                        decide(spec, found, with_spans=isinstance(text, str)) if isinstance(found, Reading) else found
                    )
                except ROW_ERRORS as error:
                    outcome = error
                yield outcome


def unwrapped(outcome: Result[Any] | RowError) -> Result[Any]:
    if not isinstance(outcome, Result):
        raise outcome
    return outcome


def _request(text: Text, cancelled: Callable[[], bool] | None) -> Request | InputError:
    try:
        return Request(as_text(text), cancelled)
    except InputError as error:
        return error
