"""llama.cpp's server. It tells its tokens and shows as many as are asked for, so options are scored exactly."""

import os
from collections.abc import Callable
from dataclasses import replace
from functools import lru_cache
from typing import Any
from urllib.parse import urlencode

from fieldwise.backends.remote.connection import Connection
from fieldwise.backends.remote.server import UNKNOWN_LOGPROB, Ask, Messages, Piece, Reply, Server, Step, read_steps
from fieldwise.backends.remote.template import Template
from fieldwise.core.errors import ModelError

_MOST_SHOWN = 4000


class LlamaServer(Server):
    kind = "llama-server"
    context_remedy = "raise llama-server's --ctx-size"

    def __init__(self, connection: Connection, card: dict[str, Any]) -> None:
        found = connection.json(f"/props?{urlencode({'model': card['id']})}")
        meta, context = card.get("meta") or {}, found["default_generation_settings"]["n_ctx"]
        identity = os.path.basename(found["model_path"]), meta.get("n_params"), meta.get("size")
        super().__init__(connection, card["id"], identity, context)
        self._template = Template(self._render)
        self._tokens = lru_cache(16_384)(self._tokenise)

    def split(self, before: str, text: str) -> tuple[Piece, ...] | None:
        pieces = self._tokens((before[-2:] or "\n") + text)
        ends = (pieces[start:] for start in range(len(pieces)))
        return next((own for own in ends if b"".join(piece.text for piece in own) == text.encode()), None)

    def request(self, ask: Ask, *, stream: bool) -> tuple[str, dict[str, Any]]:
        prompt = self._template.prompt(ask)
        body: dict[str, Any] = {
            "model": self.name,
            "prompt": [prompt, *(piece.id for piece in ask.pieces)] if ask.pieces else prompt,
            "n_predict": ask.max_tokens,
            "n_probs": ask.top,
            "samplers": ["top_p", "temperature"] if ask.temperature else ["top_k"],
            "top_k": 1,
            "temperature": ask.temperature,
            "top_p": ask.top_p,
            "seed": -1 if ask.seed is None else ask.seed,
            "stop": ask.stop,
            "cache_prompt": True,
            "return_tokens": True,
            "id_slot": ask.slot,  # slots share no cache, so each other one would compute the text again
            "stream": stream,
        }
        if ask.schema is not None:
            body["json_schema"] = ask.schema
        elif ask.top and ask.max_tokens == 1:
            # Nothing is shown for a step that writes part of a character. The bias does not reach what is shown.
            body["logit_bias"] = [["a", 1000]]
        return "/completion", body

    def reply(self, ask: Ask, body: dict[str, Any]) -> Reply:
        if body.get("model", self.name) != self.name:
            raise ModelError(f"{self.connection.root} now serves another model than {self.name}; start it as before")
        steps = read_steps(body.get("completion_probabilities"))
        if not body["stop"]:
            return Reply(body["content"], steps, None)
        finish = "length" if body["stop_type"] == "limit" else "stop"
        counts = body["tokens_evaluated"], body["timings"].get("cache_n", 0), body["tokens_predicted"]
        return Reply(body["content"], steps, finish, *counts, body["id_slot"], body.get("tokens", ()))

    def measured(self, ask: Ask, reply: Reply, cancelled: Callable[[], bool] | None) -> Reply:
        """A reply's first token is never drafted, so each placeholder is asked for as the first of a reply."""
        if not reply.ids:
            return super().measured(ask, reply, cancelled)
        steps, at = [], -1
        for step in reply.steps:
            at = reply.ids.index(step.taken.id, at + 1)  # a token that writes part of a character has no step
            if step.is_placeholder:
                before = [*ask.pieces, *(Piece(b"", token) for token in reply.ids[:at])]
                step = self._step(Ask(ask.messages, ask.answer, before, top=ask.top, slot=reply.slot), step, cancelled)
            steps.append(step)
        return replace(reply, steps=steps)

    def _step(self, ask: Ask, drafted: Step, cancelled: Callable[[], bool] | None) -> Step:
        """A constraint may have forced a token that is far down the list. One that is not on it counts as nothing."""
        for count in (ask.top, _MOST_SHOWN):
            top = self.complete(replace(ask, top=count), cancelled).steps[0].top
            if found := [token.logprob for token in top if token.id == drafted.taken.id]:
                break
        return Step(drafted.taken._replace(logprob=found[0] if found else UNKNOWN_LOGPROB), top[: ask.top])

    def _render(self, messages: Messages) -> str:
        body = {"model": self.name, "messages": messages, "chat_template_kwargs": {"enable_thinking": False}}
        return str(self.connection.json("/apply-template", body)["prompt"])

    def _tokenise(self, text: str) -> tuple[Piece, ...]:
        body = {"model": self.name, "content": text, "with_pieces": True, "parse_special": False}
        found = ((own["piece"], own["id"]) for own in self.connection.json("/tokenize", body)["tokens"])
        return tuple(Piece(text.encode() if isinstance(text, str) else bytes(text), id) for text, id in found)
