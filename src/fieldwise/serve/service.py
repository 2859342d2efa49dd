"""What all requests share. Everything that can name a file or a model is fixed here, at start-up."""

import time
from collections.abc import Mapping
from dataclasses import dataclass, field
from functools import cached_property
from pathlib import Path
from typing import Any

from fieldwise.api.model import generation_request
from fieldwise.backends.remote.engine import RemoteEngine
from fieldwise.core.errors import TextTooLongError
from fieldwise.core.runtime import Embedder
from fieldwise.engine.generation import generation_job
from fieldwise.engine.loaded import Engine
from fieldwise.predict.pipeline import Pipeline
from fieldwise.read.task import make_task
from fieldwise.runtimes.loading import open_embedder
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
    max_queue: int = 64
    timeout: float = 600.0
    ready: bool = field(default=False, init=False)
    started: int = field(default_factory=lambda: int(time.time()), init=False)
    metrics: Metrics = field(default_factory=Metrics, init=False)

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
            for own in filter(None, [pipeline, pipeline.fallback]):
                list(own.predict_many(["ok"]))
        self.ready = True
