"""`POST /v1/responses`: a reply in the layout of OpenAI's Responses API, whole or streamed."""

import secrets
import time
from typing import Any

from fieldwise.serve.errors import InvalidBody
from fieldwise.serve.openai.items import wire_usage
from fieldwise.serve.openai.reply import Reply, write_reply
from fieldwise.serve.openai.responses_request import ResponsesRequest, TextOptions, own_place
from fieldwise.serve.service import Service
from fieldwise.serve.work import Call


def create_response(service: Service, request: ResponsesRequest, call: Call) -> dict[str, Any] | None:
    chat, response = request.as_chat(), _Response(service, request, call)
    try:
        # OpenAI's client parses an output whatever its status, so JSON that was closed early would pass for whole.
        reply = write_reply(service, chat, call.cancelled, response.send_piece, closes=False)
    except InvalidBody as error:
        raise InvalidBody(*(own._replace(place=own_place(own.place)) for own in error.problems)) from error
    if not request.stream:
        return response.whole(reply)
    response.send_end(reply)
    return None


class _Response:
    """Its output is one item: a message of one part, or a call."""

    def __init__(self, service: Service, request: ResponsesRequest, call: Call) -> None:
        self._call, self._key, self._events = call, secrets.token_hex(12), 0
        self._begun = {
            "id": f"resp_{self._key}",
            "object": "response",
            "created_at": int(time.time()),
            "model": service.model_name,
            "status": "in_progress",
            "output": [],
            **dict.fromkeys(("usage", "error", "incomplete_details")),
            **request.model_dump(include={"instructions", "max_output_tokens", "temperature", "top_p"}),
            "text": (request.text or TextOptions()).model_dump(by_alias=True, exclude_none=True),
            "tools": [tool.model_dump(by_alias=True, exclude_unset=True) for tool in request.tools or ()],
            "tool_choice": request.tool_choice or "auto",
            "parallel_tool_calls": False,
            "store": False,
        }

    def whole(self, reply: Reply) -> dict[str, Any]:
        status = "incomplete" if reply.cut_short else "completed"
        return self._begun | {
            "status": status,
            "incomplete_details": {"reason": "max_output_tokens"} if reply.cut_short else None,
            "output": [self._item(reply.tool, reply.text) | {"status": status}],
            "usage": wire_usage(reply.usage),
        }

    def send_piece(self, tool: str | None, piece: str) -> None:
        self._begin(tool)
        self._send_written(tool, "delta", delta=piece)

    def send_end(self, reply: Reply) -> None:
        self._begin(reply.tool)
        if reply.tool:
            self._send_written(reply.tool, "done", name=reply.tool, arguments=reply.text)
        else:
            self._send_written(None, "done", text=reply.text)
            self._send("content_part.done", **self._place(None), part=_part(reply.text))
        whole = self.whole(reply)
        self._send("output_item.done", output_index=0, item=whole["output"][0])
        self._send(whole["status"], response=whole)

    def _begin(self, tool: str | None) -> None:
        """It waits for the first piece, so that a request that fails before it still gets its status."""
        if self._events:
            return
        self._send("created", response=self._begun)
        self._send("in_progress", response=self._begun)
        empty = self._item(tool, "") | {"status": "in_progress"}
        self._send("output_item.added", output_index=0, item=empty if tool else empty | {"content": []})
        if not tool:
            self._send("content_part.added", **self._place(None), part=_part(""))

    def _item(self, tool: str | None, text: str) -> dict[str, Any]:
        key = self._key
        if tool:
            return {
                "type": "function_call",
                "id": f"fc_{key}",
                "call_id": f"call_{key}",
                "name": tool,
                "arguments": text,
            }
        return {"type": "message", "id": f"msg_{key}", "role": "assistant", "content": [_part(text)]}

    def _place(self, tool: str | None) -> dict[str, Any]:
        return {"item_id": self._item(tool, "")["id"], "output_index": 0, **({} if tool else {"content_index": 0})}

    def _send_written(self, tool: str | None, stage: str, **fields: str) -> None:
        if tool:
            self._send(f"function_call_arguments.{stage}", **self._place(tool), **fields)
        else:
            self._send(f"output_text.{stage}", **self._place(tool), **fields, logprobs=[])

    def _send(self, name: str, /, **fields: Any) -> None:
        self._call.send_event({"type": f"response.{name}", "sequence_number": self._events, **fields})
        self._events += 1


def _part(text: str) -> dict[str, Any]:
    return {"type": "output_text", "text": text, "annotations": [], "logprobs": []}
