"""A task with its model: the main loop. It imports and loads only what the task needs."""

from __future__ import annotations

import os
import threading
from collections.abc import Callable, Generator, Iterable, Iterator, Sequence
from contextlib import closing
from dataclasses import replace
from functools import partial
from itertools import islice
from typing import Any

from fieldwise.backends import models
from fieldwise.backends.models import ModelOptions
from fieldwise.core.arguments import Text, as_text
from fieldwise.core.document import MOST_CHARACTERS, Document
from fieldwise.core.errors import ROW_ERRORS, InputError, RowError, SchemaError
from fieldwise.core.language import is_foreign, mostly_foreign
from fieldwise.core.results import Result
from fieldwise.core.runtime import DEFAULT_EMBEDDER, MULTILINGUAL_EMBEDDER, Embedder
from fieldwise.engine.loaded import Engine
from fieldwise.long.evidence import find_evidence
from fieldwise.long.verdicts import LONGEST_JUDGED_WHOLE
from fieldwise.long.windows import WindowReader
from fieldwise.predict.fallback import Outcome, cascade
from fieldwise.read.decide import Calibration, decide
from fieldwise.read.echoes import samples_in
from fieldwise.read.facts import NO_FACTS, Facts
from fieldwise.read.heads import FittedHeads
from fieldwise.read.raw_scores import CachedEmbedder, Memory
from fieldwise.read.reader import BATCH_TEXTS, Reader, Readings, Request, shipped_readout
from fieldwise.read.reading import Reading
from fieldwise.read.retrieval import usable_wording, write_wording
from fieldwise.read.task import EmbedderStamp, Task
from fieldwise.read.wording import Wording

Cancelled = Callable[[], bool] | None

UNCOVERED = "The error bound does not cover the fallback's answers, so those records stay flagged."


class Pipeline:
    """Its answers never change. Thread-safe."""

    def __init__(
        self, task: Task, model: Engine | ModelOptions, fallback: Pipeline | None = None, memory: Memory | None = None
    ) -> None:
        """With a `memory`, the models read each text once, and fits use no hidden states."""
        if task.model and isinstance(model, Engine):
            models.check_weights(task.model, model.info)
        self.task, self.model, self.fallback, self.memory = task, model, fallback, memory
        self.readout = shipped_readout(task)
        self._lock = threading.RLock()
        self._readers: tuple[Reader, WindowReader] | None = None
        self._heads: FittedHeads | None = None
        self._embedders: dict[EmbedderStamp, Embedder] = {}

    def predict(self, text: Text, cancelled: Cancelled = None, today: str | None = None) -> Result[Any]:
        return unwrapped(*self.predict_many([text], cancelled, today=today))

    def predict_many(
        self,
        texts: Iterable[Text],
        cancelled: Cancelled = None,
        passed_on: Callable[[Outcome], None] | None = None,
        today: str | None = None,
    ) -> Iterator[Outcome]:
        """Lazy and in order. `passed_on` is shown the task's own outcome for each text that the fallback answers.

        `today`, as `check_today` gives it, stands in for the task's.
        """
        options: dict[str, Any] = {"cancelled": cancelled, "today": today or self.task.today}
        if self.fallback is None:
            return self._predict(iter(texts), **options)
        first, second = (partial(each, **options) for each in (self._predict, self.fallback.predict_many))
        is_certified = self.task.certified_threshold is not None
        return cascade(self.task.plan, first, second, texts, passed_on, is_certified=is_certified)

    def _predict(self, texts: Iterable[Text], cancelled: Cancelled, today: str | None) -> Iterator[Outcome]:
        texts = iter(texts)
        while batch := [self._opened(text) for text in islice(texts, BATCH_TEXTS)]:
            facts = [self._facts(text, today) for _, text in batch if isinstance(text, str)]
            requests = [Request(each.text, self.readout, cancelled, facts=each) for each in facts]
            known = iter(facts)
            with closing(self.readings(requests)) as readings:  # no model is loaded for a batch of bad texts
                for document, text in batch:
                    yield self._decide(*next(readings), next(known), document) if isinstance(text, str) else text

    def readings(self, requests: Sequence[Request]) -> Generator[tuple[Reading | RowError, Calibration], None, None]:
        """With what was fitted, if anything was."""
        if self.task.is_all_computed:
            for request in requests:
                reading = Reading(self.task.plan, usage=request.usage)
                reading.pick(self.task.plan.fields)
                yield reading, Calibration(self.task.plan.fields)
            return
        if self.task.fitted is None:
            with closing(self.read(requests)) as readings:
                yield from ((found, Calibration(is_stale=self.task.stale)) for found in readings)
            return
        heads, plan = self._fitted_heads(), self.task.plan
        prepared = heads.prepare(requests)
        requests = [each.request for each in prepared]
        unread = (Reading(plan, dict(request.readout.known), usage=request.usage) for request in requests)
        with closing(self.read(requests) if heads.needs_prompt else unread) as readings:
            for each, found in zip(prepared, readings, strict=True):
                yield heads.finish(each, found, self.read) if isinstance(found, Reading) else (found, Calibration())

    def _decide(
        self, reading: Reading | RowError, calibration: Calibration, facts: Facts, document: Document | None
    ) -> Outcome:
        if not isinstance(reading, Reading):
            return reading
        task, text, reading = self.task, facts.text, replace(reading, facts=facts)
        evidence = find_evidence(reading, text, self.embedder_for(text)) if task.evidence else None
        try:
            return decide(task, reading, document, calibration, evidence)
        except ROW_ERRORS as error:
            return error

    def read(self, requests: Sequence[Request]) -> Readings:
        """With the model, under each request's own readout."""
        reader, windows = self._readers or self._open_readers()
        dated = partial(self._facts, today=self.task.today)
        requests = [replace(each, facts=dated(each.text)) if each.facts is NO_FACTS else each for each in requests]
        is_short = all(len(request.text.encode()) <= LONGEST_JUDGED_WHOLE for request in requests)
        return reader.read(requests) if is_short else windows.read(requests)

    def _facts(self, text: str, today: str | None) -> Facts:
        samples = (*(example for example, _ in self.task.examples), *samples_in(self.task.instructions))
        return Facts(text, today, self.task.locale, samples)

    def reader(self) -> Reader:
        return self._open_readers()[0]

    def wording(self) -> Wording:
        return self.task.wording or write_wording(self.task, self.engine())

    def engine(self) -> Engine:
        with self._lock:
            if not isinstance(self.model, Engine):
                engine = models.open_engine(self.model, self.task.model)
                if self.task.model:
                    models.check_weights(self.task.model, engine.info)
                self.model = engine
            return self.model

    def embedder(self, stamp: EmbedderStamp | None = None) -> Embedder | None:
        if (stamp := stamp or self.task.embedder) is None:
            return None
        with self._lock:
            if stamp not in self._embedders:
                embedder = models.open_pinned_embedder(stamp.name, stamp.revision, self.model.threads)
                if self.memory:
                    embedder = CachedEmbedder(embedder, self.memory.embeddings.setdefault(stamp.name, {}))
                self._embedders[stamp] = embedder
            return self._embedders[stamp]

    def embedder_for(self, text: str) -> Embedder | None:
        """Before a fit, a text that the default embedder cannot read is searched with another."""
        is_open = not self.task.fitted and self.task.embedder and self.task.embedder.name == DEFAULT_EMBEDDER
        return self.embedder(EmbedderStamp(MULTILINGUAL_EMBEDDER) if is_open and is_foreign(text) else None)

    def with_task(self, task: Task) -> Pipeline:
        """It shares the model, if that is loaded."""
        return Pipeline(task, self.model, self.fallback, self.memory)

    def with_settings(self, **changes: Any) -> Pipeline:
        """Other fields in its task, and in its fallback's."""
        fallback = self.fallback and self.fallback.with_settings(**changes)
        return Pipeline(replace(self.task, **changes), self.model, fallback, self.memory)

    def with_fallback(self, other: Pipeline | Engine | ModelOptions) -> Pipeline:
        """A model that is not loaded yet waits for the first record that is flagged."""
        return Pipeline(self.task, self.model, self.careful(other, "fallback"), self.memory)

    def for_texts(self, texts: Sequence[str]) -> Pipeline:
        """Itself, or if nobody named its embedder, an unfitted pipeline with the one that suits the texts' language."""
        if (stamp := self.task.embedder) is None or not stamp.by_language:
            return self
        name = MULTILINGUAL_EMBEDDER if mostly_foreign(texts) else DEFAULT_EMBEDDER
        other = replace(self.task.unfitted(), embedder=replace(stamp, name=name))
        return self if name == stamp.name else self.with_task(other)

    def careful(self, other: Pipeline | Engine | ModelOptions, role: str) -> Pipeline:
        """A teacher or a fallback: another task as it is, or else a model that reads this one's schema carefully."""
        task = self.task
        if isinstance(other, Pipeline):
            if other.task.plan.outline() != task.plan.outline():
                raise SchemaError(
                    f"the {role} has other fields or options than this task; give both the same schema, or to keep "
                    "what a task learnt under another schema, use warm_start (--warm-start)"
                )
            return other
        if isinstance(other, ModelOptions) and isinstance(self.model, Engine):
            loaded = models.options_of(self.model)
            other = self.model if (loaded.name, loaded.base_url) == (other.name, other.base_url) else other
        # A certified threshold is about the fitted confidence, and says nothing of a model's own.
        bound = task.report and task.certified_threshold is not None and task.report.bound
        threshold, evidence = 1 - bound["max_error"] if bound else task.threshold, task.evidence and role == "fallback"
        return Pipeline(replace(task.untied(), effort="careful", threshold=threshold, evidence=evidence), other)

    def caveats(self) -> list[str]:
        """What to tell whoever starts a run or a server."""
        return [UNCOVERED] if self.fallback and self.task.certified_threshold is not None else []

    def _open_readers(self) -> tuple[Reader, WindowReader]:
        with self._lock:
            if self._readers is None:
                reader = self._reader_for(self.task, self.wording())
                self._readers = reader, WindowReader(reader, self._reader_for, self.embedder_for)
            return self._readers

    def _reader_for(self, task: Task, wording: Wording | None = None) -> Reader:
        engine = self.engine()
        wording = usable_wording(wording, engine) if wording else write_wording(task, engine)
        backend = models.open_backend(task, wording, engine, store=self.memory.scores if self.memory else None)
        return Reader(task, wording, backend, self.embedder_for, engine.arrays)

    def _fitted_heads(self) -> FittedHeads:
        with self._lock:
            if self._heads is None:
                fitted, engine = self.task.fitted, self.engine() if self.task.needs_model else None
                assert fitted is not None
                if engine and engine.info.feature_layers < fitted.layer:
                    fitted = fitted.without_hidden_states()
                embedder = self.embedder() if fitted.needs_embedder else None
                self._heads = FittedHeads(self.task, fitted, engine, embedder)
            return self._heads

    def _opened(self, text: Text) -> tuple[Document | None, str | InputError]:
        """A dict or list has no document, since offsets into its JSON would mean nothing to the caller."""
        try:
            text = opened(text)
            document = Document(text) if isinstance(text, str) else text if isinstance(text, Document) else None
            if document and self.task.truncate:  # still far more than any context holds, so it is cut again and flagged
                text = document.standing_text[:MOST_CHARACTERS]
            return document, as_text(text)
        except InputError as error:
            return None, error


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
