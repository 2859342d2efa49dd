"""Ollama's own routes, since only there can it be told not to cut a prompt that is too long."""

from collections.abc import Callable
from contextlib import suppress
from dataclasses import replace
from typing import Any

from fieldwise.backends.remote.connection import Connection
from fieldwise.backends.remote.server import Ask, Messages, NoLogprobsError, Reply, Server, read_steps
from fieldwise.backends.remote.template import Template
from fieldwise.core.errors import ModelError

# Alike in every request, since Ollama loads a model again when `shift` changes.
_ALWAYS = {"think": False, "truncate": False, "shift": False}


class Ollama(Server):
    kind = "ollama"
    context_remedy = "start Ollama with a larger OLLAMA_CONTEXT_LENGTH"

    def __init__(self, connection: Connection, tag: dict[str, Any]) -> None:
        """`tag` is the model's entry in /api/tags."""
        if tag.get("remote_host"):
            raise ModelError(f"{tag['name']} runs in Ollama's cloud, so texts would go there; name a local model")
        super().__init__(connection, tag["name"], tag["digest"], 4096)
        self._template = Template(self._render)
        self._render([{"role": "user", "content": "a"}])  # loads the model, which settles its context
        loaded = (own for own in connection.find("/api/ps").get("models", ()) if own["digest"] == tag["digest"])
        self.context_length = next((own["context_length"] for own in loaded), self.context_length)

    def request(self, ask: Ask, *, stream: bool) -> tuple[str, dict[str, Any]]:
        options = {"num_predict": ask.max_tokens, "temperature": ask.temperature, "top_p": ask.top_p, "top_k": 0}
        options |= {"repeat_penalty": 1.0, "presence_penalty": 0.0, "seed": -1 if ask.seed is None else ask.seed}
        body: dict[str, Any] = {"model": self.name, "prompt": self._template.prompt(ask), "raw": True}
        body["options"] = {**options, "stop": ask.stop} if ask.stop else options
        body |= {"stream": stream, **_ALWAYS}
        if ask.top:
            body |= {"logprobs": True, "top_logprobs": ask.top}
        if ask.schema is not None:
            body["format"] = ask.schema
        return "/api/generate", body

    def reply(self, ask: Ask, body: dict[str, Any]) -> Reply:
        finish = body.get("done_reason", "stop") if body["done"] else None
        counts = body.get("prompt_eval_count", 0), 0, body.get("eval_count", 0)
        return Reply(body["response"], read_steps(body.get("logprobs")), finish, *counts)

    def complete(self, ask: Ask, cancelled: Callable[[], bool] | None = None) -> Reply:
        """Ollama breaks an answer off when a token repeats too often, and sends it as not done."""
        reply = super().complete(ask, cancelled)
        return reply if reply.finish else replace(reply, finish="length")

    def next_tokens(self, ask: Ask, cancelled: Callable[[], bool] | None = None) -> Reply:
        """Nothing is shown for a step that ends the turn or writes part of a character. A schema rules both out."""
        with suppress(NoLogprobsError):
            return self.complete(ask, cancelled)
        return self.complete(replace(ask, schema={"type": "integer"}), cancelled)

    def _render(self, messages: Messages) -> str:
        """Most of Ollama's templates close a begun answer, so its chat route cannot go on from one."""
        body = {"model": self.name, "messages": messages, "stream": False, "_debug_render_only": True, **_ALWAYS}
        found = self.connection.json("/api/chat", body | {"options": {"num_predict": 1}})
        if not (text := found.get("_debug_info", {}).get("rendered_template")):
            raise ModelError(f"the Ollama at {self.connection.root} does not show its prompts; update it")
        return str(text)
