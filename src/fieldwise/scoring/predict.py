"""The main loop: texts to requests, requests through a scorer, readings through `decide`."""

import os
from collections.abc import Callable, Iterable, Iterator
from contextlib import closing
from itertools import islice
from typing import Any

from fieldwise.core.arguments import Text, as_text
from fieldwise.core.document import MOST_CHARACTERS, Document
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
    while batch := [_prepared(text, spec, cancelled) for text in islice(texts, BATCH_TEXTS)]:
        with closing(scorer.score([request for _, request in batch if isinstance(request, Request)])) as readings:
            for document, request in batch:
                found = next(readings) if isinstance(request, Request) else request
                try:
                    outcome = decide(spec, found, document) if isinstance(found, Reading) else found
                except ROW_ERRORS as error:
                    outcome = error
                yield outcome


def unwrapped(outcome: Result[Any] | RowError) -> Result[Any]:
    if not isinstance(outcome, Result):
        raise outcome
    return outcome


def opened(text: Text) -> Text:
    """A path is read as a document."""
    if not isinstance(text, os.PathLike):
        return text
    from fieldwise.documents.read import read_document

    return read_document(text)


def _prepared(
    text: Text, spec: TaskSpec, cancelled: Callable[[], bool] | None
) -> tuple[Document | None, Request | InputError]:
    """A dict or list has no document, since offsets into its JSON would mean nothing to the caller."""
    try:
        text = opened(text)
        document = Document(text) if isinstance(text, str) else text if isinstance(text, Document) else None
        if document and spec.truncate:  # still far more than any context holds, so it is cut again and flagged
            text = document.text[:MOST_CHARACTERS]
        return document, Request(as_text(text), cancelled)
    except InputError as error:
        return None, error
