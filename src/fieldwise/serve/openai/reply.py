"""Writes the assistant's next turn: text, structured output or a tool call. Both of OpenAI's APIs send it."""

import json
from collections.abc import Callable, Sequence
from dataclasses import replace
from functools import partial
from typing import Any, NamedTuple

from fieldwise.api.model import generation_request
from fieldwise.backends.remote.engine import RemoteEngine
from fieldwise.core.errors import CancelledError, SchemaError
from fieldwise.core.results import Generation, Usage
from fieldwise.engine.generation import GenerationRequest, generation_job
from fieldwise.serve.errors import Refusal, compiling_schema
from fieldwise.serve.openai import chat_prompt
from fieldwise.serve.openai.chat_request import ChatRequest, Function
from fieldwise.serve.schemas import checked_source
from fieldwise.serve.service import Service

# Is given the name of the tool that is called, or None for words, and the next piece.
OnPiece = Callable[[str | None, str], None]


class Reply(NamedTuple):
    tool: str | None
    text: str  # the tool's arguments, where one is called
    cut_short: bool
    usage: Usage


def write_reply(
    service: Service, request: ChatRequest, cancelled: Callable[[], bool], on_piece: OnPiece, *, closes: bool = True
) -> Reply:
    """`on_piece` is called only for a request that streams. `closes` is for JSON that runs out of tokens."""
    if isinstance(service.engine, RemoteEngine):
        message = "the model is on another server (--base-url); send chat there, or use /v1/extract or /v1/decisions"
        raise Refusal(400, "unsupported_route", message)
    request.check()
    return _Turn(service, request, cancelled, closes).write(on_piece if request.stream else None)


class _Turn:
    def __init__(self, service: Service, request: ChatRequest, cancelled: Callable[[], bool], closes: bool) -> None:
        self._service, self._request, self._cancelled, self._closes = service, request, cancelled, closes
        self._turns = chat_prompt.plain_turns(request.messages)
        self._usages: list[Usage] = []

    def write(self, on_piece: OnPiece | None) -> Reply:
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
        on_text = partial(on_piece, chosen) if on_piece else None
        if chosen is None:
            written = self._write_text(reply, on_text)
        else:
            turns = chat_prompt.asking_for_arguments(self._turns, functions[chosen])
            written = self._generate(replace(arguments[chosen], messages=turns), on_text)
        counts = [(used.input_tokens, used.cached_tokens, used.output_tokens) for used in self._usages]
        usage = Usage(*map(sum, zip(*counts, strict=True)))
        self._service.metrics.count_tokens(usage)
        return Reply(chosen, written.text, written.finish_reason == "length", usage)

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
        return replace(generation_request("?", schema, **options), closes=self._closes)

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

    def _write_text(self, reply: GenerationRequest, on_text: Callable[[str], None] | None) -> Generation:
        def send(piece: str) -> None:
            if piece and on_text:
                on_text(piece)

        if not self._request.stop:
            return self._generate(reply, on_text)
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
        job = generation_job(engine, request, lambda: self._cancelled() or has_enough(), on_text)
        self._usages.append(job.usage)
        return engine.scheduler.run(job)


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
