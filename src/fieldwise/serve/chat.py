"""`POST /v1/chat/completions`: OpenAI's structured output, tool calls and streaming."""

import json
import secrets
import time
from collections.abc import Callable, Sequence
from dataclasses import replace
from typing import Any

from fieldwise.api.model import generation_request
from fieldwise.core.errors import CancelledError, SchemaError
from fieldwise.core.results import Generation, Usage
from fieldwise.engine.generation import GenerationRequest, generation_job
from fieldwise.serve import chat_prompt
from fieldwise.serve.chat_request import ChatRequest, Function
from fieldwise.serve.errors import compiling_schema
from fieldwise.serve.schemas import checked_source
from fieldwise.serve.service import Service
from fieldwise.serve.work import Call


def chat_completion(service: Service, request: ChatRequest, call: Call) -> dict[str, Any] | None:
    request.check()
    return _Completion(service, request, call).run()


class _Completion:
    def __init__(self, service: Service, request: ChatRequest, call: Call) -> None:
        self._service, self._request, self._call = service, request, call
        self._turns = chat_prompt.plain_turns(request.messages)
        self._head = {
            "id": f"chatcmpl-{secrets.token_hex(12)}",
            "created": int(time.time()),
            "model": service.model_name,
        }
        self._usages: list[Usage] = []
        self._with_usage = bool(request.stream_options and request.stream_options.include_usage)
        self._opening: dict[str, Any] | None = {"role": "assistant", "content": ""}

    def run(self) -> dict[str, Any] | None:
        names, required = self._request.callable_tools()
        functions = {tool.function.name: tool.function for tool in self._request.tools or ()}
        checked_source([function.model_dump() for function in functions.values()], "tools")
        # Every schema is compiled first, so that whether a request is valid never depends on the model's choice.
        arguments = {}
        for index, function in enumerate(functions.values()):
            with compiling_schema("tools", index, "function", "parameters"):
                arguments[function.name] = self._compiled(_arguments_schema(function))
        reply = self._reply_request()

        chosen = self._choose([functions[name] for name in names], required)
        if chosen is None:
            written = self._write_text(reply)
            return self._finish({"content": written.text}, written.finish_reason)
        tool_call = {"id": f"call_{secrets.token_hex(12)}", "type": "function"}
        announced = tool_call | {"index": 0, "function": {"name": chosen, "arguments": ""}}
        self._opening = {"role": "assistant", "content": None, "tool_calls": [announced]}

        def on_text(piece: str) -> None:
            self._send({"tool_calls": [{"index": 0, "function": {"arguments": piece}}]})

        turns = chat_prompt.asking_for_arguments(self._turns, functions[chosen])
        written = self._generate(replace(arguments[chosen], messages=turns), on_text if self._request.stream else None)
        made = tool_call | {"function": {"name": chosen, "arguments": written.text}}
        reason = "tool_calls" if written.finish_reason == "stop" else "length"
        return self._finish({"content": None, "tool_calls": [made]}, reason)

    def _compiled(self, schema: dict[str, Any] | None) -> GenerationRequest:
        """With a stand-in for the messages, which differ from use to use."""
        asked = self._request
        given = {
            "temperature": asked.temperature,
            "top_p": asked.top_p,
            "seed": asked.seed,
            "max_tokens": asked.max_completion_tokens or asked.max_tokens,
        }
        options: dict[str, Any] = {name: value for name, value in given.items() if value is not None}
        return generation_request("?", schema, **options)

    def _reply_request(self) -> GenerationRequest:
        wanted = self._request.response_format
        if wanted is None or wanted.type == "text":
            return replace(self._compiled(None), messages=self._turns)
        place = ("response_format", "json_schema", "schema")
        schema = wanted.json_schema.document if wanted.json_schema else {"type": "object"}
        checked_source(schema, *place)
        with compiling_schema(*place):
            return replace(self._compiled(schema), messages=chat_prompt.asking_for_format(self._turns, wanted))

    def _choose(self, tools: Sequence[Function], required: bool) -> str | None:
        """The name of the tool to call, or None to answer in words."""
        names = [tool.name for tool in tools]
        if not names:
            return None
        if required and len(names) == 1:
            return names[0]
        no_tool = "answer_user"
        while no_tool in names:
            no_tool += "_"
        options = names if required else [*names, no_tool]
        schema = {"type": "object", "properties": {"tool": {"enum": options}}, "required": ["tool"]}
        turns = chat_prompt.asking_for_tool(self._turns, tools, None if required else no_tool)
        chosen = json.loads(self._generate(generation_request(turns, schema)).text)["tool"]
        return None if chosen == no_tool else str(chosen)

    def _write_text(self, reply: GenerationRequest) -> Generation:
        def send(piece: str) -> None:
            if piece and self._request.stream:
                self._send({"content": piece})

        if not self._request.stop:
            return self._generate(reply, send if self._request.stream else None)
        finder = StopFinder(self._request.stop)
        try:
            written = self._generate(reply, lambda piece: send(finder.feed(piece)), lambda: finder.stopped)
        except CancelledError:
            if not finder.stopped:
                raise
            # A job that is ended early has not counted what it wrote.
            self._usages[-1].output_tokens = len(self._service.engine.chat.tokenizer.encode([finder.text]))
        if finder.stopped:
            return Generation(finder.text, "stop", self._usages[-1])
        send(finder.held_back)
        return written

    def _generate(
        self,
        request: GenerationRequest,
        on_text: Callable[[str], None] | None = None,
        has_enough: Callable[[], bool] = lambda: False,
    ) -> Generation:
        self._service.check_length("the messages", sum(len(turn["content"]) for turn in request.messages))
        engine = self._service.engine
        job = generation_job(engine, request, lambda: self._call.cancelled() or has_enough(), on_text)
        self._usages.append(job.usage)
        return engine.scheduler.run(job)

    def _send(self, delta: dict[str, Any], finish_reason: str | None = None) -> None:
        """The opening waits for the first piece, so that a request that fails before it still gets its status."""
        if self._opening is not None:
            opening, self._opening = self._opening, None
            self._send(opening)
        self._send_chunk([{"index": 0, "delta": delta, "logprobs": None, "finish_reason": finish_reason}], None)

    def _send_chunk(self, choices: list[dict[str, Any]], usage: dict[str, Any] | None) -> None:
        chunk = self._head | {"object": "chat.completion.chunk", "choices": choices}
        self._call.send_event(chunk | {"usage": usage} if self._with_usage else chunk)

    def _finish(self, message: dict[str, Any], finish_reason: str) -> dict[str, Any] | None:
        for own in self._usages:
            self._service.metrics.count_tokens(own)
        read, written = sum(u.input_tokens for u in self._usages), sum(u.output_tokens for u in self._usages)
        usage = {
            "prompt_tokens": read,
            "completion_tokens": written,
            "total_tokens": read + written,
            "prompt_tokens_details": {"cached_tokens": sum(u.cached_tokens for u in self._usages)},
        }
        if self._request.stream:
            self._send({}, finish_reason)
            if self._with_usage:
                self._send_chunk([], usage)
            return None
        message = {"role": "assistant", "refusal": None} | message
        choice = {"index": 0, "message": message, "logprobs": None, "finish_reason": finish_reason}
        return self._head | {"object": "chat.completion", "choices": [choice], "usage": usage}


def _arguments_schema(function: Function) -> dict[str, Any]:
    """Arguments are an object. A function that declares none gets none, rather than whatever a model invents."""
    schema = {"type": "object"} | (function.parameters or {})
    if schema["type"] != "object":
        raise SchemaError([("#/type", "a tool's parameters are an object; wrap this in one")])
    declared = {keyword for keyword, value in schema.items() if value not in ({}, [])}
    return {"additionalProperties": False} | schema if declared <= {"type", "title", "description"} else schema


class StopFinder:
    """Watches growing text for stop sequences, and holds back an ending that might begin one."""

    def __init__(self, stops: Sequence[str]) -> None:
        self._stops = stops
        self._released = 0
        self.text = ""
        self.stopped = False

    @property
    def held_back(self) -> str:
        return self.text[self._released :]

    def feed(self, piece: str) -> str:
        """The text that has become safe to show."""
        if self.stopped:
            return ""
        self.text += piece
        start = self._released
        found = [(at + len(stop), at) for stop in self._stops if (at := self.text.find(stop, start)) >= 0]
        if found:
            self.text, self.stopped = self.text[: min(found)[1]], True
        places = range(len(self.text) if self.stopped else start, len(self.text) + 1)
        self._released = next(at for at in places if any(stop.startswith(self.text[at:]) for stop in self._stops))
        return self.text[start : self._released]
