"""The part of OpenAI's Responses request that can be honoured, and the chat request that means the same."""

from typing import Annotated, Any, Literal

from pydantic import Field, model_validator

from fieldwise.serve.errors import STORES_NOTHING, InvalidBody, Place, Problem
from fieldwise.serve.openai.chat_request import (
    HINTS,
    ChatMessage,
    ChatRequest,
    Closed,
    Function,
    NamedSchema,
    ReplyRequest,
    ResponseFormat,
    Tool,
    unhonoured,
)
from fieldwise.serve.openai.items import Input

_HINTS = (*HINTS, "max_tool_calls", "reasoning", "storage_routing", "stream_options", "truncation")
_IDLE_VALUES: dict[str, tuple[Any, ...]] = {"background": (False,), "context_management": ([],), "top_logprobs": (0,)}
_STORED = ("conversation", "previous_response_id")


class FunctionTool(Function):
    type: Literal["function"]
    output_schema: dict[str, Any] | None = Field(None, description="Not shown to the model.")
    defer_loading: bool | None = Field(None, description="Every tool is offered either way.")
    allowed_callers: list[Literal["direct", "programmatic"]] | None = Field(
        None, description="The model runs no programs here, so a tool without direct is not offered to it."
    )
    is_async: bool | None = Field(None, alias="async", description="A reply ends with its call either way.")

    @property
    def is_offered(self) -> bool:
        return self.allowed_callers is None or "direct" in self.allowed_callers

    @model_validator(mode="before")
    @classmethod
    def _is_a_function(cls, given: Any) -> Any:
        if isinstance(given, dict) and given.get("type", "function") != "function":
            raise ValueError("this server runs no tool itself; offer it as a function, or leave it out")
        return given


class PlainFormat(Closed):
    type: Literal["text", "json_object"]


class SchemaFormat(NamedSchema):
    type: Literal["json_schema"]


class TextOptions(Closed):
    format: Annotated[PlainFormat | SchemaFormat, Field(discriminator="type")] = PlainFormat(type="text")
    verbosity: str | None = Field(default=None, description="It has no effect.")


class ResponsesRequest(ReplyRequest):
    model: str | None = Field(None, description="Any name. The server's one model answers.", examples=["local"])
    input: Input = Field(description="A text, or messages, tool calls and their outputs.", examples=["Name a tree."])
    instructions: str | None = Field(None, description="A system message.")
    text: TextOptions | None = None
    tools: list[FunctionTool] | None = Field(None, max_length=128)
    max_output_tokens: int | None = Field(None, ge=1, description="1,024 if left out.", examples=[32])
    include: list[str] | None = Field(None, description="Log-probabilities are refused; the rest never occur.")

    def as_chat(self) -> ChatRequest:
        problems = [
            problem._replace(message=STORES_NOTHING) if problem.place[0] in _STORED else problem
            for problem in unhonoured(self, _HINTS, _IDLE_VALUES)
        ]
        if "message.output_text.logprobs" in (self.include or ()):
            message = "this route gives no log-probabilities; use /v1/decisions or /v1/extract for probabilities"
            problems.append(Problem(["include"], message, "unsupported_parameter"))
        if problems:
            raise InvalidBody(*problems)
        wanted = (self.text or TextOptions()).format
        system = [ChatMessage(role="system", content=self.instructions)] if self.instructions else []
        return ChatRequest.model_construct(
            messages=[*system, *self.input],
            response_format=ResponseFormat(
                type=wanted.type, json_schema=wanted if isinstance(wanted, SchemaFormat) else None
            ),
            tools=[Tool(type="function", function=tool) for tool in self.tools or ()],
            tool_choice=_chat_choice(self.tool_choice),
            max_completion_tokens=self.max_output_tokens,
            temperature=self.temperature,
            top_p=self.top_p,
            stream=self.stream,
        )


def _chat_choice(choice: Any) -> Any:
    match choice:
        case {"type": "function", "name": name}:
            return {"type": "function", "function": {"name": name}}
        case {"type": "allowed_tools", "mode": mode, "tools": [*tools]}:
            return {"type": "allowed_tools", "allowed_tools": {"mode": mode, "tools": list(map(_chat_choice, tools))}}
    return choice if isinstance(choice, str | None) else {}  # which is refused


def own_place(place: Place) -> Place:
    """Where a place in the chat request stands in this one."""
    match place:
        case ["response_format", "json_schema", *rest]:
            return ["text", "format", *rest]
        case ["tools", index, "function", *rest]:
            return ["tools", index, *rest]
    return place
