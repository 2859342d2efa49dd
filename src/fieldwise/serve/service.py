"""What all requests share. Everything that can name a file or a model is fixed here, at start-up."""

import time
from collections.abc import Collection, Mapping
from dataclasses import dataclass, field
from functools import cached_property
from pathlib import Path
from typing import Any

from fieldwise.api.model import generation_request
from fieldwise.backends.remote.engine import RemoteEngine
from fieldwise.core.errors import FieldwiseError, TextTooLongError
from fieldwise.core.runtime import Embedder
from fieldwise.engine.generation import generation_job
from fieldwise.engine.loaded import Engine
from fieldwise.predict.pipeline import Pipeline
from fieldwise.read.task import make_task
from fieldwise.reports.drift import RecentTexts
from fieldwise.runtimes.loading import open_embedder
from fieldwise.serve.errors import log_fault
from fieldwise.serve.metrics import Metrics

# Tokenising happens between passes, so megabytes that cannot fit would hold everyone up. Prose has about 4.
_CHARACTERS_PER_TOKEN = 32


@dataclass(kw_only=True)
class Service:
    """`defaults` and `fallback` are for requests that bring their own schema."""

    engine: Engine
    tasks: Mapping[str, Pipeline] = field(default_factory=dict)
    embedder_name: str | None = None
    defaults: Mapping[str, Any] = field(default_factory=dict)  # arguments of `make_task`
    fallback: Engine | None = None
    api_key: str | None = field(default=None, repr=False)
    allowed_hosts: Collection[str] = ()  # names that a server with no key answers to, beside localhost
    max_queue: int = 64
    timeout: float = 600.0
    ready: bool = field(default=False, init=False)
    started: int = field(default_factory=lambda: int(time.time()), init=False)
    metrics: Metrics = field(default_factory=Metrics, init=False)
    _recent: dict[str, RecentTexts] = field(init=False, repr=False)

    def __post_init__(self) -> None:
        self._recent = {name: recent for name, task in self.tasks.items() if (recent := RecentTexts.of(task))}

    def note_text(self, task: str | None, text: Any) -> None:
        if task in self._recent:
            self._recent[task].add(text)

    def measure_drift(self) -> None:
        """It may take seconds. A failure costs only this one metric."""
        for name, recent in self._recent.items():
            try:
                self.metrics.drifted.labels(name).set(recent.status()["drifted"])
            except FieldwiseError as error:
                log_fault(error)

    @cached_property
    def model_name(self) -> str:
        """A local model goes by its last name, which keeps the server's folders out of responses."""
        name = self.engine.info.model
        return Path(name).resolve().name if Path(name).is_absolute() or Path(name).exists() else name

    def answers_to(self, name: str) -> bool:
        return name == self.model_name or name.startswith("jev-")

    @property
    def longest_text(self) -> int:
        return _CHARACTERS_PER_TOKEN * self.engine.info.context_length

    def check_length(self, what: str, characters: int) -> None:
        if characters > self.longest_text:
            limit = self.engine.info.context_length
            message = f"{what}: {characters:,} characters are too many for the model's {limit:,} tokens; send less"
            raise TextTooLongError(message, characters // _CHARACTERS_PER_TOKEN, limit)

    def embedder(self) -> Embedder | None:
        return open_embedder(self.embedder_name, threads=self.engine.threads) if self.embedder_name else None

    def warm(self) -> None:
        """Takes the first request's costs: the model's layers, its vocabulary and each task's prompt."""
        if isinstance(self.engine, RemoteEngine):  # shows at once if it gives no log-probabilities
            Pipeline(make_task({"type": "boolean"}), self.engine).predict("ok")
        else:
            self.engine.scheduler.run(generation_job(self.engine, generation_request("Hello", max_tokens=1)))
        for pipeline in self.tasks.values():
            for reader in filter(None, [pipeline, pipeline.fallback]):
                list(reader.predict_many(["ok"]))
        self.ready = True
