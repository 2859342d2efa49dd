"""A loaded language model."""

import os
from collections.abc import Iterable, Iterator, Mapping, Sequence
from typing import Any

import numpy as np

from fieldwise.backends.models import ModelOptions, open_engine
from fieldwise.backends.remote.engine import RemoteEngine
from fieldwise.core.arguments import check_number, check_unicode
from fieldwise.core.errors import InputError, SchemaError
from fieldwise.core.results import Generation
from fieldwise.core.runtime import DEFAULT_MODEL, Runtime
from fieldwise.engine import grammar as grammars
from fieldwise.engine.generation import GenerationRequest, generation_job, stream, validated
from fieldwise.engine.loaded import Engine
from fieldwise.engine.writer import Sampler
from fieldwise.schema.narrow.narrowed import has_unique_items
from fieldwise.schema.plan import compile_whole

Prompt = str | Sequence[Mapping[str, str]]

_MAX_TOKENS = 1024


class Model:
    """A language model, loaded once and shared by extractors and threads.

    `name` is a Hugging Face name, a folder or a GGUF file. `cache_bytes` bounds the memory kept for the
    prompts of schemas that are not in use. `runtime` is a runtime's name, or one that is loaded already.

    With `base_url`, nothing is loaded: texts go to that Ollama, llama-server, vLLM or OpenAI-compatible server,
    with `api_key` where it wants one. `name` is then the server's name for the model, and may be left out
    where it has only one.
    """

    def __init__(
        self,
        name: str | os.PathLike[str] = DEFAULT_MODEL,
        *,
        runtime: str | Runtime = "auto",
        revision: str | None = None,
        precision: str = "auto",
        device: str | None = None,
        threads: int | None = None,
        cache_bytes: int = 2 << 30,
        base_url: str | None = None,
        api_key: str | None = None,
    ) -> None:
        check_number("cache_bytes", cache_bytes, 0)
        if threads is not None:
            check_number("threads", threads, 1, whole=True)
        if base_url is None and api_key is not None:
            raise InputError("api_key is for a server; give its base_url too")
        if isinstance(runtime, Runtime):
            if base_url is not None:
                raise InputError("give either a loaded runtime or a base_url")
            self._engine = Engine(runtime, cache_bytes, threads)
        else:
            # Only the default itself is this very object, so a caller who writes the same name still means it.
            named = None if base_url is not None and name is DEFAULT_MODEL else _checked_name(name)
            options = ModelOptions(named, runtime, precision, threads, revision, device, cache_bytes, base_url, api_key)
            self._engine = open_engine(options)

    def __repr__(self) -> str:
        return f"Model({self._engine.info.model!r}, runtime={self._engine.info.runtime!r})"

    def generate(
        self,
        prompt: Prompt,
        *,
        schema: Any = None,
        regex: str | None = None,
        grammar: str | None = None,
        choices: Sequence[str] | None = None,
        temperature: float = 0.0,
        top_p: float = 1.0,
        seed: int | None = None,
        max_tokens: int = _MAX_TOKENS,
    ) -> Generation:
        """Writes one output for a prompt or chat messages, under at most one constraint.

        When `max_tokens` runs out, JSON is closed validly and `finish_reason` is "length"; an output that
        cannot be made valid raises `GenerationError`.
        """
        request = generation_request(prompt, schema, regex, grammar, choices, temperature, top_p, seed, max_tokens)
        return generated(self._engine, request)

    def stream(
        self,
        prompt: Prompt,
        *,
        schema: Any = None,
        regex: str | None = None,
        grammar: str | None = None,
        choices: Sequence[str] | None = None,
        temperature: float = 0.0,
        top_p: float = 1.0,
        seed: int | None = None,
        max_tokens: int = _MAX_TOKENS,
    ) -> Iterator[str]:
        """As `generate`, yielding the text as it is written."""
        request = generation_request(prompt, schema, regex, grammar, choices, temperature, top_p, seed, max_tokens)
        return (piece for piece in streamed(self._engine, request) if isinstance(piece, str))


def generated(engine: Engine, request: GenerationRequest) -> Generation:
    if isinstance(engine, RemoteEngine):
        return engine.generate(request)
    return validated(request, engine.scheduler.run(generation_job(engine, request)))


def streamed(engine: Engine, request: GenerationRequest) -> Iterator[str | Generation]:
    return engine.stream(request) if isinstance(engine, RemoteEngine) else stream(engine, request)


def engine_of(model: Model | str | os.PathLike[str] | None) -> Engine | ModelOptions:
    """The one way from a `Model` to what it holds. A name is left to be loaded when it is needed."""
    if isinstance(model, Model):
        return model._engine  # noqa: SLF001
    return ModelOptions(None if model is None else _checked_name(model))


def _checked_name(name: Any) -> str:
    if not isinstance(name, str | os.PathLike) or not os.fspath(name):
        raise InputError(f"a model is a Hugging Face name or a path, not {name!r}")
    return str(os.fspath(name))


def generation_request(
    prompt: Prompt,
    schema: Any = None,
    regex: str | None = None,
    grammar: str | None = None,
    choices: Sequence[str] | None = None,
    temperature: float = 0.0,
    top_p: float = 1.0,
    seed: int | None = None,
    max_tokens: int = _MAX_TOKENS,
) -> GenerationRequest:
    """Checks the arguments and compiles the constraint. Needs no model."""
    constraints = {"schema": schema, "regex": regex, "grammar": grammar, "choices": choices}
    if len(given := [name for name, value in constraints.items() if value is not None]) > 1:
        raise InputError(f"{' and '.join(given)} were given together; give one constraint")
    check_number("temperature", temperature, 0)
    check_number("top_p", top_p, 0, 1)
    check_number("max_tokens", max_tokens, 1, whole=True)
    if seed is not None:
        check_number("seed", seed, -(2**63), 2**64, whole=True)
    generator = np.random.default_rng(None if seed is None else seed % 2**64)
    sampler = Sampler(temperature, top_p, generator) if temperature > 1e-6 else None
    messages = _messages(prompt)
    if schema is not None:
        checked, narrowed = compile_whole(schema)
        if found := grammars.schema_problem(narrowed):
            raise SchemaError([(f"#{found[0]}", f"this cannot be enforced: {found[1]}")])
        written, fallback = grammars.from_schema(narrowed), grammars.from_schema(grammars.anchored(narrowed))
        unique_in = narrowed if has_unique_items(narrowed) else None
        return GenerationRequest(messages, max_tokens, written, checked, fallback, sampler, unique_in)
    compiled = None
    if choices is not None:
        listed = list(choices) if isinstance(choices, Iterable) and not isinstance(choices, str) else []
        if not listed or not all(isinstance(choice, str) for choice in listed):
            raise InputError("choices must be a list of one or more strings")
        compiled = grammars.from_choices([check_unicode(choice, "a choice") for choice in listed])
    for name, source, compile_source in (
        ("regex", regex, grammars.from_regex),
        ("grammar", grammar, grammars.from_text),
    ):
        if source is not None:
            if not isinstance(source, str):
                raise InputError(f"{name} must be a string, not {type(source).__name__}")
            compiled = compile_source(check_unicode(source, f"the {name}"))
    return GenerationRequest(messages, max_tokens, compiled, sampler=sampler)


def _messages(prompt: Prompt) -> list[dict[str, str]]:
    messages = [{"role": "user", "content": prompt}] if isinstance(prompt, str) else prompt
    if not isinstance(messages, Sequence) or not messages or prompt == "":
        raise InputError("the prompt must be a non-empty string or a list of chat messages")
    for index, message in enumerate(messages):
        if not isinstance(message, Mapping) or not isinstance(message.get("content"), str):
            raise InputError(f"message {index} must be a dict with a role and a string content")
        if message.get("role") not in ("system", "user", "assistant"):
            raise InputError(f"message {index} has the role {message.get('role')!r}; use system, user or assistant")
    return [{"role": m["role"], "content": check_unicode(m["content"], "the prompt")} for m in messages]
