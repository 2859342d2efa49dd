"""A model on a server, in an engine's place. It has no tokens, so `backend.py` reads with it."""

import json
import time
from collections.abc import Callable, Iterator
from typing import TYPE_CHECKING

from fieldwise.backends.remote.schemas import portable
from fieldwise.backends.remote.server import Ask, Reply, Server, estimate_tokens
from fieldwise.core.errors import GenerationError, InputError, ModelError
from fieldwise.core.results import Generation, Usage
from fieldwise.core.runtime import RuntimeInfo
from fieldwise.core.values import to_json
from fieldwise.engine.disk import ArrayCache
from fieldwise.engine.generation import GenerationRequest, validated
from fieldwise.engine.loaded import Engine
from fieldwise.schema.narrow.narrowed import without_repeats
from fieldwise.schema.plan import compile_whole

RECIPE = "server-1"  # raise it when options come to be read differently, since calibration is tied to it


class RemoteEngine(Engine):
    def __init__(self, server: Server, threads: int | None = None) -> None:
        self.server, self.threads, self.arrays = server, threads, ArrayCache()
        self.info = RuntimeInfo(
            runtime=server.kind,
            model=server.name,
            revision=server.revision,
            recipe=RECIPE,
            context_length=server.context_length,
            vocabulary_size=0,
            pass_tokens=0,
            feature_layers=0,
        )

    if not TYPE_CHECKING:  # or any attribute would pass the type check

        def __getattr__(self, name: str) -> None:
            if name in ("runtime", "chat", "scheduler", "prefixes"):
                raise ModelError("this needs a model's own tokens, which a server does not give; leave base_url out")
            raise AttributeError(name)

    def count_tokens(self, text: str) -> int:
        return estimate_tokens(text)

    def generate(self, request: GenerationRequest, cancelled: Callable[[], bool] | None = None) -> Generation:
        *_, generation = self.stream(request, cancelled)
        assert isinstance(generation, Generation)
        return generation

    def stream(
        self, request: GenerationRequest, cancelled: Callable[[], bool] | None = None
    ) -> Iterator[str | Generation]:
        """The pieces of text, and last the whole `Generation`, once it has been checked."""
        if request.grammar and request.schema is None:
            raise InputError(
                "a server is held only to a JSON Schema; give one, such as an enum, or use a model on this machine"
            )
        schema = request.schema and portable(compile_whole(request.schema.document)[1])
        how = request.sampler
        sampling = (how.temperature, how.top_p, int(how.generator.integers(2**31))) if how else (0.0, 1.0, None)
        ask = Ask(request.messages, "", (), schema, request.max_tokens, 0, *sampling)
        return self._written(request, self.server.stream(ask, cancelled))

    def _written(self, request: GenerationRequest, replies: Iterator[Reply]) -> Iterator[str | Generation]:
        text, cut_short, usage, started = "", False, Usage(passes=1), time.perf_counter()
        for reply in replies:
            text, cut_short = text + reply.text, cut_short or reply.finish == "length"
            if reply.input_tokens:
                usage = Usage(reply.input_tokens, reply.cached_tokens, reply.output_tokens, 1)
            if reply.text and request.unique_in is None:
                yield reply.text
        usage.seconds = time.perf_counter() - started
        if request.schema is not None:
            try:
                value = json.loads(text)
            except (ValueError, RecursionError):
                cause = "ran out of tokens; raise max_tokens" if cut_short else "ignored the schema; use another"
                raise GenerationError(f"no valid JSON was written, since the server {cause}") from None
            if request.unique_in is not None:
                yield (text := to_json(value := without_repeats(value, request.unique_in)))
            request.schema.check(value)
        yield validated(request, Generation(text, "length" if cut_short else "stop", usage))
