"""`POST /v1/chat/completions`: a reply in the layout of OpenAI's chat completions, whole or streamed."""

import secrets
import time
from typing import Any

from fieldwise.serve.openai.chat_request import ChatRequest
from fieldwise.serve.openai.reply import write_reply
from fieldwise.serve.service import Service
from fieldwise.serve.work import Call


def chat_completion(service: Service, request: ChatRequest, call: Call) -> dict[str, Any] | None:
    head = {"id": f"chatcmpl-{secrets.token_hex(12)}", "created": int(time.time()), "model": service.model_name}
    call_id, has_begun = f"call_{secrets.token_hex(12)}", False
    with_usage = bool(request.stream_options and request.stream_options.include_usage)

    def message(tool: str | None, text: str, **more: int) -> dict[str, Any]:
        if tool is None:
            return {"role": "assistant", "content": text}
        called = {"id": call_id, "type": "function", "function": {"name": tool, "arguments": text}, **more}
        return {"role": "assistant", "content": None, "tool_calls": [called]}

    def send_chunk(choices: list[dict[str, Any]], usage: dict[str, Any] | None = None) -> None:
        chunk = head | {"object": "chat.completion.chunk", "choices": choices}
        call.send_event(chunk | {"usage": usage} if with_usage else chunk)

    def send(tool: str | None, delta: dict[str, Any], finish_reason: str | None = None) -> None:
        """The opening waits for the first piece, so that a request that fails before it still gets its status."""
        nonlocal has_begun
        if not has_begun:
            has_begun = True
            send(tool, message(tool, "", index=0))
        send_chunk([{"index": 0, "delta": delta, "logprobs": None, "finish_reason": finish_reason}])

    def on_piece(tool: str | None, piece: str) -> None:
        send(tool, {"tool_calls": [{"index": 0, "function": {"arguments": piece}}]} if tool else {"content": piece})

    reply = write_reply(service, request, call.cancelled, on_piece)
    finish_reason = "length" if reply.cut_short else "tool_calls" if reply.tool else "stop"
    usage = {
        "prompt_tokens": reply.usage.input_tokens,
        "completion_tokens": reply.usage.output_tokens,
        "total_tokens": reply.usage.input_tokens + reply.usage.output_tokens,
        "prompt_tokens_details": {"cached_tokens": reply.usage.cached_tokens},
    }
    if request.stream:
        send(reply.tool, {}, finish_reason)
        if with_usage:
            send_chunk([], usage)
        return None
    said = message(reply.tool, reply.text) | {"refusal": None}
    choice = {"index": 0, "message": said, "logprobs": None, "finish_reason": finish_reason}
    return head | {"object": "chat.completion", "choices": [choice], "usage": usage}
