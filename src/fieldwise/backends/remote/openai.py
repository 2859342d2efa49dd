"""Chat completions, as any OpenAI-compatible server has them. It cannot be given the beginning of an answer."""

from collections.abc import Callable, Iterator, Sequence
from dataclasses import replace
from typing import Any

from fieldwise.backends.remote.connection import Connection
from fieldwise.backends.remote.server import TOP_TOKENS, Ask, Reply, SchemaRefusedError, Server, read_steps
from fieldwise.core.errors import GenerationError, ModelError

_ASSUMED_CONTEXT = 32_768
_MOST_STOPS = 4  # of OpenAI and of vLLM. Any others are applied here.
_LOOSE = {"patternProperties", "prefixItems", "allOf"}


class OpenAiServer(Server):
    kind = "openai"
    continues = False
    texts_at_once = 4
    requests_at_once = 8

    def __init__(self, connection: Connection, card: dict[str, Any], api: str = "/v1") -> None:
        """`card` is the model's entry in the server's list, and `api` the path before its routes."""
        stated = (card.get(key) for key in ("max_model_len", "context_length", "context_window"))
        context = next((length for length in stated if isinstance(length, int)), _ASSUMED_CONTEXT)
        super().__init__(connection, card["id"], card.get("root") or card["id"], context)
        self._api, self._most_shown, self._budget_key = api, TOP_TOKENS, "max_tokens"

    def complete(self, ask: Ask, cancelled: Callable[[], bool] | None = None) -> Reply:
        try:
            reply = self._negotiated(ask, cancelled)
        except SchemaRefusedError:
            if not (ask.strict and _is_strict(ask.schema)):
                raise
            # Strict mode has many limits: formats, quotes in an enum, sizes. What is written is checked here anyway.
            reply = self._negotiated(replace(ask, strict=False), cancelled)
        if not reply.text and reply.steps and reply.steps[0].taken.text == b"<|channel|>":
            raise ModelError(
                f"{self.name} reasons before it answers, and {self.connection.root} cannot be told to skip that; "
                "serve it with llama-server or Ollama, or use another model"
            )
        return _until_stop(reply, ask.stop[_MOST_STOPS:])

    def stream(self, ask: Ask, cancelled: Callable[[], bool] | None = None) -> Iterator[Reply]:
        replies = super().stream(ask, cancelled)
        try:
            first = next(replies)
        except SchemaRefusedError:
            replies = super().stream(replace(ask, strict=False), cancelled)
            first = next(replies)
        yield first
        yield from replies

    def _negotiated(self, ask: Ask, cancelled: Callable[[], bool] | None) -> Reply:
        """Some servers show only five tokens, or know the budget only by its newer name. Their refusals say so."""
        while True:
            most_shown, budget_key = self._most_shown, self._budget_key
            try:
                return super().complete(ask, cancelled)
            except ModelError as error:
                if "top_logprobs" in str(error) and most_shown > 5:
                    self._most_shown = 5
                elif "max_completion_tokens" in str(error) and budget_key == "max_tokens":
                    self._budget_key = "max_completion_tokens"
                else:
                    raise

    def request(self, ask: Ask, *, stream: bool) -> tuple[str, dict[str, Any]]:
        body: dict[str, Any] = {"model": self.name, "messages": ask.messages, self._budget_key: ask.max_tokens}
        body |= {"temperature": ask.temperature, "top_p": ask.top_p}
        if ask.seed is not None:
            body["seed"] = ask.seed
        if ask.stop:
            body["stop"] = ask.stop[:_MOST_STOPS]
        if ask.top:
            body |= {"logprobs": True, "top_logprobs": min(ask.top, self._most_shown)}
        if ask.schema is not None:
            shape = {"name": "answer", "schema": ask.schema, "strict": ask.strict and _is_strict(ask.schema)}
            body["response_format"] = {"type": "json_schema", "json_schema": shape}
        if stream:
            body |= {"stream": True, "stream_options": {"include_usage": True}}
        return f"{self._api}/chat/completions", body

    def reply(self, ask: Ask, body: dict[str, Any]) -> Reply:
        choice, usage = (body["choices"] or [{}])[0], body.get("usage") or {}
        message = choice.get("message") or choice.get("delta") or {}
        if message.get("refusal") or choice.get("finish_reason") == "content_filter":
            raise GenerationError(f"{self.name} declined to answer; read this text with another model")
        read = usage.get("prompt_tokens") or 0
        # The protocol cannot forbid cutting the prompt. But a word takes a token at least, so a deep cut shows.
        if 1000 < read < 0.9 * sum(len(message["content"].split()) for message in ask.messages):
            raise self.too_long(ask, limit=read)
        return Reply(
            message.get("content") or "",
            read_steps((choice.get("logprobs") or {}).get("content")),
            choice.get("finish_reason"),
            read,
            (usage.get("prompt_tokens_details") or {}).get("cached_tokens") or 0,
            usage.get("completion_tokens") or 0,
        )


def _until_stop(reply: Reply, stops: Sequence[str]) -> Reply:
    ends = [reply.text.index(stop) for stop in stops if stop in reply.text]
    return replace(reply, text=reply.text[: min(ends)], finish="stop") if ends else reply


def _is_strict(schema: Any) -> bool:
    """OpenAI enforces only a strict schema, and refuses to call one strict that has optional or unknown keys."""
    if not isinstance(schema, dict) or not schema or not _LOOSE.isdisjoint(schema):
        return False
    members = schema.get("properties", {})
    is_closed = schema.get("additionalProperties") is False and set(schema.get("required", ())) == set(members)
    inner = [*members.values(), *schema.get("$defs", {}).values(), *schema.get("anyOf", ())]
    inner += [schema["items"]] if "items" in schema else []
    return (is_closed or "object" not in schema.get("type", ())) and all(map(_is_strict, inner))
