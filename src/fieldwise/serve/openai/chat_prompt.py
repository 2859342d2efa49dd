"""Puts tools and response formats into plain turns, which every chat template can render."""

from collections.abc import Sequence
from typing import Any

from fieldwise.core.values import to_json
from fieldwise.serve.openai.chat_request import ChatMessage, Function, ResponseFormat

Turns = list[dict[str, str]]

_LONGEST_SHOWN = 6_000  # characters; a longer schema is enforced without being shown


def plain_turns(messages: Sequence[ChatMessage]) -> Turns:
    """Neighbours of one role are joined, since many templates demand that roles alternate."""
    called = {call.id: call.function.name for message in messages for call in message.tool_calls or ()}
    grouped: list[tuple[str, list[str]]] = []
    for message in messages:
        role, content = {"developer": "system", "tool": "user"}.get(message.role, message.role), message.content or ""
        if message.role == "tool":
            content = f"The tool {called.get(message.tool_call_id or '', 'that was called')} returned: {content}"
        elif message.name and content:
            content = f"{message.name}: {content}"
        calls = [f"I called the tool {c.function.name} with {c.function.arguments}" for c in message.tool_calls or ()]
        if not grouped or grouped[-1][0] != role:
            grouped.append((role, []))
        grouped[-1][1].extend(filter(None, [content, *calls]))
    return [{"role": role, "content": "\n\n".join(parts)} for role, parts in grouped]


def asking_for_format(turns: Turns, wanted: ResponseFormat) -> Turns:
    if wanted.json_schema is None:
        return _with_guidance(turns, "Reply with one JSON object.")
    return _with_guidance(
        turns, wanted.json_schema.description, f"Reply with JSON{_shown(wanted.json_schema.document)}"
    )


def asking_for_tool(turns: Turns, tools: Sequence[Function], no_tool: str | None) -> Turns:
    """`no_tool` is the name that stands for answering in words, where that is allowed."""
    lines = [f"- {tool.name}: {tool.description}" if tool.description else f"- {tool.name}" for tool in tools]
    if no_tool:
        lines.append(f"- {no_tool}: Answer the user now, because no other tool fits or its result is already given.")
    listing = "\n".join(["Choose the tool to use next. Tools:", *lines])
    return _with_guidance(turns, listing, 'Reply with one JSON object: {"tool": the name of the tool}.')


def asking_for_arguments(turns: Turns, tool: Function) -> Turns:
    request = f"Reply with the arguments for the tool, as JSON{_shown(tool.parameters or {})}"
    return _with_guidance(turns, f"Call the tool {tool.name}. {tool.description or ''}".strip(), request)


def _shown(schema: dict[str, Any]) -> str:
    source = to_json(schema)
    return f" that follows this JSON Schema:\n{source}" if schema and len(source) <= _LONGEST_SHOWN else "."


def _with_guidance(turns: Turns, *guidance: str | None) -> Turns:
    """It goes in the system turn, which is computed once for all requests that share it."""
    own = [turns[0]["content"]] if turns[0]["role"] == "system" else []
    return [{"role": "system", "content": "\n\n".join(filter(None, [*own, *guidance]))}, *turns[len(own) :]]
