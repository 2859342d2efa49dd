"""The part of OpenAI's chat request that can be honoured. The rest is refused by name."""

from collections.abc import Collection, Mapping
from typing import Annotated, Any, Literal

from pydantic import BaseModel, BeforeValidator, ConfigDict, Field, model_validator

from fieldwise.serve.errors import InvalidBody, Problem

# Parameters that are accepted only at the values that ask for nothing.
_IDLE_VALUES: dict[str, tuple[Any, ...]] = {
    "frequency_penalty": (0,),
    "logit_bias": ({},),
    "logprobs": (False,),
    "modalities": (["text"],),
    "n": (1,),
    "presence_penalty": (0,),
    "top_logprobs": (0,),
}
# Labels, and hints about cost, storage and style, which cannot change what an answer means.
HINTS = (
    *("metadata", "prompt_cache_key", "prompt_cache_options", "prompt_cache_retention", "safety_identifier"),
    *("service_tier", "store", "user"),
)
_CHAT_HINTS = (*HINTS, "prediction", "reasoning_effort", "verbosity")
OPEN_TO_HINTS = ConfigDict(extra="allow", json_schema_extra={"additionalProperties": False})


class Closed(BaseModel):
    model_config = ConfigDict(extra="forbid")


def _joined_parts(content: Any) -> Any:
    if not isinstance(content, list):
        return content
    kinds = [part.get("type") if isinstance(part, dict) else None for part in content]
    if not all(
        kind in ("text", "refusal") and isinstance(part.get(kind), str)
        for kind, part in zip(kinds, content, strict=True)
    ):
        raise ValueError('this server reads text only; each part must be {"type": "text", "text": ...}')
    return "\n".join(part[kind] for kind, part in zip(kinds, content, strict=True))


def _listed(value: Any) -> Any:
    return [value] if isinstance(value, str) else value


class CalledFunction(BaseModel):
    name: str
    arguments: str


class ToolCall(BaseModel):
    id: str
    function: CalledFunction


class ChatMessage(BaseModel):
    """Other fields are ignored, since clients send a response's message back as they got it."""

    role: Literal["system", "developer", "user", "assistant", "tool"]
    content: Annotated[
        str | None, BeforeValidator(_joined_parts, json_schema_input_type=str | list[dict[str, str]] | None)
    ] = None
    name: str | None = None
    tool_calls: list[ToolCall] | None = None
    tool_call_id: str | None = None


class NamedSchema(Closed):
    name: str | None = None
    description: str | None = None
    document: dict[str, Any] = Field(alias="schema")
    strict: bool | None = Field(None, description="The schema is enforced either way.")


class ResponseFormat(Closed):
    type: Literal["text", "json_object", "json_schema"]
    json_schema: NamedSchema | None = None

    @model_validator(mode="after")
    def _schema_goes_with_its_type(self) -> "ResponseFormat":
        if (self.type == "json_schema") != (self.json_schema is not None):
            raise ValueError("json_schema goes with the type json_schema, and only with it")
        return self


class Function(Closed):
    name: str = Field(min_length=1, max_length=128)
    description: str | None = None
    parameters: dict[str, Any] | None = None
    strict: bool | None = Field(None, description="The parameters are enforced either way.")

    @property
    def is_offered(self) -> bool:
        """Whether the model itself may call it."""
        return True


class Tool(Closed):
    type: Literal["function"]
    function: Function


class StreamOptions(Closed):
    include_usage: bool | None = None
    include_obfuscation: bool | None = Field(None, description="Nothing is padded either way.")


class ReplyRequest(BaseModel):
    """What chat and Responses name alike."""

    model_config = OPEN_TO_HINTS

    tool_choice: Any = Field(
        None,
        description="none, auto, required, a named function or allowed_tools.",
        json_schema_extra={"type": ["string", "object", "null"]},
    )
    parallel_tool_calls: bool | None = Field(None, description="A reply holds at most one call either way.")
    temperature: float | None = Field(None, ge=0, le=2, description="0 if left out.")
    top_p: float | None = Field(None, ge=0, le=1)
    stream: bool | None = None


class ChatRequest(ReplyRequest):
    model: str = Field(description="Any name. The server's one model answers.", examples=["local"])
    messages: list[ChatMessage] = Field(
        min_length=1, max_length=2_048, examples=[[{"role": "user", "content": "Name a tree."}]]
    )
    response_format: ResponseFormat | None = None
    tools: list[Tool] | None = Field(None, max_length=128)
    max_completion_tokens: int | None = Field(None, ge=1, description="1,024 if left out.", examples=[32])
    max_tokens: int | None = Field(None, ge=1, description="The older name of max_completion_tokens.")
    seed: int | None = Field(None, ge=-(2**63), lt=2**63)
    stop: Annotated[
        Annotated[list[Annotated[str, Field(min_length=1, max_length=256)]], Field(max_length=4)] | None,
        BeforeValidator(_listed, json_schema_input_type=str | list[str] | None),
    ] = Field(None, description="Ends plain text. It cannot go with a JSON response_format.")
    stream_options: StreamOptions | None = None

    def check(self) -> None:
        """What one field alone cannot tell."""
        problems = unhonoured(self, _CHAT_HINTS, _IDLE_VALUES)
        if self.stop and self.response_format and self.response_format.type != "text":
            problems.append(Problem(["stop"], "it could break the JSON; leave it out", "unsupported_parameter"))
        if self.max_tokens and self.max_completion_tokens not in (None, self.max_tokens):
            problems.append(Problem(["max_tokens"], "it differs from max_completion_tokens; give one of them"))
        for index, turn in enumerate(self.messages):
            if turn.content is None and turn.role != "assistant":
                problems.append(Problem(["messages", index, "content"], "this role needs content", "missing"))
        names = [tool.function.name for tool in self.tools or ()]
        if len(set(names)) < len(names):
            problems.append(Problem(["tools"], "two tools have the same name; rename one"))
        if problems:
            raise InvalidBody(*problems)

    def callable_tools(self) -> tuple[list[str], bool]:
        """The names of the tools that may be called, and whether one must be."""
        known = [tool.function.name for tool in self.tools or () if tool.function.is_offered]
        wanted: list[Any]
        match self.tool_choice:
            case None | "auto" | "required":
                wanted, required = known, self.tool_choice == "required"
            case "none":
                wanted, required = [], False
            case {"type": "function", "function": {"name": name}}:
                wanted, required = [name], True
            case {"type": "allowed_tools", "allowed_tools": {"mode": "auto" | "required" as mode, "tools": [*tools]}}:
                wanted, required = [_function_name(tool) for tool in tools], mode == "required"
            case _:
                raise InvalidBody(Problem(["tool_choice"], "use none, auto, required, a function or allowed_tools"))
        if not all(name in known for name in wanted) or (required and not wanted):
            raise InvalidBody(Problem(["tool_choice"], "it asks for a tool that is not in tools; add the tool"))
        return [name for name in known if name in wanted], required


def unhonoured(request: BaseModel, hints: Collection[str], idle_values: Mapping[str, tuple[Any, ...]]) -> list[Problem]:
    """For each undeclared parameter that asks for something."""
    problems = []
    for name, value in (request.model_extra or {}).items():
        idle = idle_values.get(name, ())
        if value is not None and name not in hints and value not in idle:
            message = f"this server cannot honour {'this value' if idle else 'this parameter'}; leave it out"
            problems.append(Problem([name], message, "unsupported_parameter"))
    return problems


def _function_name(tool: Any) -> Any:
    match tool:
        case {"type": "function", "function": {"name": name}}:
            return name
    return None
