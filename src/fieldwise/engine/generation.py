"""Token-by-token generation: a tree with one branch."""

import codecs
import json
from collections import deque
from collections.abc import Callable, Iterator, Sequence
from contextlib import closing
from dataclasses import dataclass

from fieldwise.core.errors import GenerationError, TextTooLongError
from fieldwise.core.results import Generation, Usage
from fieldwise.core.values import to_json
from fieldwise.engine.branches import RequestTree
from fieldwise.engine.chat import Frame, Message
from fieldwise.engine.grammar import Constraint
from fieldwise.engine.loaded import Engine
from fieldwise.engine.lookup import write_step
from fieldwise.engine.scheduler import Job, Steps
from fieldwise.engine.writer import JsonWriter, Sampler, Writer
from fieldwise.schema.keywords import Schema
from fieldwise.schema.narrow.narrowed import without_repeats
from fieldwise.schema.plan import Checked


@dataclass(frozen=True, slots=True)
class GenerationRequest:
    messages: Sequence[Message]
    max_tokens: int
    grammar: str | None = None
    # For a JSON Schema: the caller's own, and a narrower grammar to start again under if need be.
    schema: Checked | None = None
    fallback_grammar: str = ""
    sampler: Sampler | None = None
    # The narrowed schema, where it has `uniqueItems`. Repeats are dropped at the end, so nothing is streamed sooner.
    unique_in: Schema | None = None
    closes: bool = True  # whether JSON that runs out of tokens is closed; if not, it is returned as far as it got


def generation_job(
    engine: Engine,
    request: GenerationRequest,
    cancelled: Callable[[], bool] | None = None,
    on_text: Callable[[str], None] | None = None,
) -> Job[Generation]:
    """`on_text` is given the output piece by piece, in whole characters."""
    usage = Usage()
    return Job(_generate(engine, request, usage, on_text), usage, cancelled)


def stream(
    engine: Engine, request: GenerationRequest, cancelled: Callable[[], bool] | None = None
) -> Iterator[str | Generation]:
    """The pieces of text, and last the whole `Generation`."""
    pieces: deque[str] = deque()
    job = engine.scheduler.submit(generation_job(engine, request, cancelled, pieces.append))
    try:
        while not job.done or pieces:
            engine.scheduler.wait(lambda: job.done or bool(pieces))
            while pieces:
                yield pieces.popleft()
    finally:
        engine.scheduler.abandon([job])
    yield validated(request, job.outcome())


def validated(request: GenerationRequest, generation: Generation) -> Generation:
    """Runs the caller's own validators, which must not run inside a job."""
    if request.schema is not None and request.schema.python_type is not None:
        request.schema.typed(json.loads(generation.text))
    return generation


def _generate(
    engine: Engine, request: GenerationRequest, usage: Usage, on_text: Callable[[str], None] | None
) -> Steps[Generation]:
    *earlier, last = request.messages
    frame = Frame(engine.chat, [*earlier, {"role": last["role"], "content": ""}])
    text, path = frame.text_tokens(last["content"]), frame.branch_tokens("", "")
    if not path:  # a template with nothing after the message
        text, path = text[:-1], tuple(text[-1:] or frame.prefix[-1:])
    needed, limit = len(frame.prefix) + len(text) + len(path), engine.info.context_length
    if needed >= limit:
        raise TextTooLongError(
            f"the prompt has {needed:,} tokens and the model holds {limit:,}; shorten it", needed, limit
        )
    usage.input_tokens += len(text) + len(path)
    budget = min(request.max_tokens, limit - needed)
    writer = _writer(engine, request, may_restart=on_text is None or request.unique_in is not None)
    decoder, sent = codecs.getincrementaldecoder("utf-8")("replace"), 0

    def flush() -> None:
        nonlocal sent
        if on_text and (piece := decoder.decode(writer.text[sent:])):
            on_text(piece)
        sent = len(writer.text)

    yield from engine.prefixes.prepare(frame.prefix, usage)
    with engine.prefixes.use(frame.prefix, usage) as prefix, closing(RequestTree(engine.runtime, prefix, text)) as tree:
        writer.feed_forced(budget)
        while not writer.done and len(writer.tokens) < budget:
            if request.unique_in is None:
                flush()
            yield from tree.together({0: write_step(writer, path, budget)})
    usage.output_tokens += len(writer.tokens)
    cut_short = writer.cut_short or not writer.done
    if not request.closes and not writer.done and not writer.may_end:
        flush()
        return Generation(writer.text.decode(errors="ignore"), "length", usage)
    if not writer.done and not writer.may_end and not (isinstance(writer, JsonWriter) and writer.close()):
        remedy = "raise max_tokens" if budget == request.max_tokens else "shorten the prompt"
        raise GenerationError(f"the budget of {budget:,} tokens ran out before the output was valid; {remedy}")
    if request.schema is not None and isinstance(writer, JsonWriter):
        value = writer.value()
        if request.unique_in is not None and without_repeats(value, request.unique_in) != writer.value():
            writer.text = to_json(value).encode()
        request.schema.check(value)
    flush()
    whole = codecs.getincrementaldecoder("utf-8")("replace").decode(writer.text)  # drops half a last character
    return Generation(whole, "length" if cut_short else "stop", usage)


def _writer(engine: Engine, request: GenerationRequest, *, may_restart: bool) -> Writer:
    constraint = Constraint(engine.vocabulary, request.grammar) if request.grammar else None
    if constraint is not None and request.schema is not None:
        fallback = request.fallback_grammar if may_restart else ""
        return JsonWriter(engine.vocabulary, constraint, request.sampler, fallback=fallback)
    return Writer(engine.vocabulary, constraint, request.sampler)
