"""What OpenAI's Responses and Decisions share: input as a list of items, and the layout of their usage."""

from typing import Annotated, Any

from pydantic import AfterValidator, BeforeValidator, Field

from fieldwise.core.results import Usage
from fieldwise.core.values import to_json
from fieldwise.serve.errors import STORES_NOTHING
from fieldwise.serve.openai.chat_request import CalledFunction, ChatMessage, ToolCall


def _joined(content: Any) -> str:
    if not isinstance(content, str | list):
        raise ValueError("content must be a string or an array of parts")
    return content if isinstance(content, str) else "\n".join(map(_part_text, content))


def _part_text(part: Any) -> str:
    match part:
        case {"type": "input_text" | "output_text", "text": str(text)} | {"type": "refusal", "refusal": str(text)}:
            return text
        case {"type": "input_json", "data": data}:
            return to_json(data)
    raise ValueError('this server reads text only; each part must be {"type": "input_text", "text": ...}')


def _as_message(item: Any) -> ChatMessage | None:
    """Other fields are ignored, since clients send a response's items back as they got them."""
    match item:
        case {"role": "system" | "developer" | "user" | "assistant" as role, "content": content}:
            return ChatMessage(role=role, content=_joined(content))
        case {"type": "function_call", "call_id": str(key), "name": str(name), "arguments": str(arguments)} | {
            "type": "custom_tool_call",
            "call_id": str(key),
            "name": str(name),
            "input": str(arguments),
        }:
            called = ToolCall(id=key, function=CalledFunction(name=name, arguments=arguments))
            return ChatMessage(role="assistant", tool_calls=[called])
        case {"type": "function_call_output" | "custom_tool_call_output", "call_id": str(key), "output": output}:
            return ChatMessage(role="tool", tool_call_id=key, content=_joined(output))
        case {"type": "reasoning"}:  # another model's, in a conversation that has moved here
            return None
        case {"type": "item_reference"}:
            raise ValueError(STORES_NOTHING)
    raise ValueError(
        "an item is a message (role, content), a function_call (call_id, name, arguments) "
        "or a function_call_output (call_id, output)"
    )


def _as_items(given: Any) -> Any:
    return [{"role": "user", "content": given}] if isinstance(given, str) else given


def _check_some(messages: list[ChatMessage | None]) -> list[ChatMessage]:
    if not any(message and (message.tool_calls or (message.content or "").strip()) for message in messages):
        raise ValueError("it is empty; give some text to read")
    return list(filter(None, messages))


Text = Annotated[str, BeforeValidator(_joined, json_schema_input_type=str | list[dict[str, Any]])]
Input = Annotated[
    list[Annotated[Any, BeforeValidator(_as_message)]],
    Field(max_length=2_048),
    AfterValidator(_check_some),
    BeforeValidator(_as_items, json_schema_input_type=str | list[dict[str, Any]]),
]  # holds a `ChatMessage` for each item, once it is checked


def wire_usage(usage: Usage) -> dict[str, Any]:
    return {
        "input_tokens": usage.input_tokens,
        "input_tokens_details": {"cached_tokens": usage.cached_tokens, "cache_write_tokens": 0},
        "output_tokens": usage.output_tokens,
        "output_tokens_details": {"reasoning_tokens": 0},
        "total_tokens": usage.input_tokens + usage.output_tokens,
    }
