"""vLLM: chat completions that can go on from the beginning of an answer."""

from collections.abc import Callable
from dataclasses import replace
from typing import Any

from fieldwise.backends.remote.openai import OpenAiServer
from fieldwise.backends.remote.server import Ask, Reply


class Vllm(OpenAiServer):
    kind = "vllm"
    continues = True
    texts_at_once = 16
    requests_at_once = 64
    context_remedy = "raise vLLM's --max-model-len"

    def request(self, ask: Ask, *, stream: bool) -> tuple[str, dict[str, Any]]:
        path, body = super().request(ask, stream=stream)
        body |= {"chat_template_kwargs": {"enable_thinking": False}, "repetition_penalty": 1.0}
        if ask.answer.endswith(" "):  # before a number. Many templates strip it, so the model is made to write it.
            body |= {"max_tokens": 2, "structured_outputs": {"regex": " [0-9]"}}
        if ask.answer:
            body["messages"] = [*ask.messages, {"role": "assistant", "content": ask.answer.removesuffix(" ")}]
            body |= {"continue_final_message": True, "add_generation_prompt": False}
        return path, body

    def next_tokens(self, ask: Ask, cancelled: Callable[[], bool] | None = None) -> Reply:
        reply = self.complete(ask, cancelled)
        if not ask.answer.endswith(" "):
            return reply
        return replace(reply, steps=reply.steps[1:] if reply.steps[0].taken.text == b" " else [])
