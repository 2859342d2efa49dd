"""Tasks as tools of the Model Context Protocol, and one more tool that takes a schema."""

import re
import threading
import time
from collections.abc import Callable, Mapping
from contextlib import suppress
from functools import cache
from importlib.metadata import version
from typing import Any

import anyio
import pydantic
from mcp import MCPError, types
from mcp.server.lowlevel import Server
from mcp.server.stdio import stdio_server

from fieldwise.core.errors import FieldwiseError, InputError
from fieldwise.core.values import to_json
from fieldwise.predict.pipeline import Pipeline
from fieldwise.read.task import Task
from fieldwise.schema.inline import inline
from fieldwise.schema.validation import first_violation, validator_for
from fieldwise.serve.errors import Refusal, as_refusal
from fieldwise.serve.extract import Extraction, ExtractRequest
from fieldwise.serve.mcp_schemas import published
from fieldwise.serve.reference import result_schema
from fieldwise.serve.service import Service
from fieldwise.serve.work import Call

_EXTRACT = "extract"
_TEXT = {"text": {"type": "string", "description": "The text itself, and not a path or an address."}}
_SCHEMA = {"schema": {"type": "object", "description": "A JSON Schema. Describe each field, and list its options."}}
_SETTINGS = ("instructions", "effort", "locale", "today", "evidence", "threshold")
_OUTCOME = "Gives the value, a probability for each field, and needs_review where a person should check it."
_PROGRESS_SECONDS = 2.0


def mcp_server(
    tasks: Mapping[str, Task], pipeline: Callable[[str], Pipeline], service: Callable[[], Service]
) -> Server[Any]:
    """The two functions may load models. They wait for a call, since clients give up on a server that starts slowly."""
    named: dict[str, str] = {}
    for name in tasks:
        tool = re.sub(r"[^A-Za-z0-9_-]", "_", name)[:64]  # what models' APIs allow
        if tool == _EXTRACT or named.setdefault(tool, name) != name:
            raise InputError(f"the task {name} would be a second tool named {tool}; rename it")
    tools = {tool: _task_tool(tool, tasks[name]) for tool, name in named.items()}
    tools[_EXTRACT] = _extract_tool()
    extraction = cache(lambda: Extraction(service()))

    def answer(name: str, arguments: dict[str, Any], cancelled: Callable[[], bool]) -> dict[str, Any]:
        if violation := first_violation(validator_for(tools[name].input_schema), arguments):
            raise InputError(f"the arguments are wrong at {violation}")
        if name != _EXTRACT:
            return pipeline(named[name]).predict(arguments["text"], cancelled).to_dict()
        try:
            request = ExtractRequest.model_validate(arguments)
        except pydantic.ValidationError as error:
            raise InputError(error.errors()[0]["msg"].removeprefix("Value error, ")) from None
        return extraction()(request, Call(cancelled))

    async def list_tools(context: Any, params: Any) -> types.ListToolsResult:
        return types.ListToolsResult(tools=list(tools.values()))

    async def call_tool(context: Any, params: types.CallToolRequestParams) -> types.CallToolResult:
        if params.name not in tools:
            raise MCPError(types.INVALID_PARAMS, f"there is no tool {params.name!r}; use one of {', '.join(tools)}")
        async with anyio.create_task_group() as beside:
            beside.start_soon(_report_progress, context.session)
            result = await outcome(params.name, params.arguments or {})
            beside.cancel_scope.cancel()
        return result

    async def outcome(name: str, arguments: dict[str, Any]) -> types.CallToolResult:
        given_up = threading.Event()
        try:
            result = await anyio.to_thread.run_sync(answer, name, arguments, given_up.is_set, abandon_on_cancel=True)
        except Exception as error:  # as a result, which the agent can read and act on
            cause = error if isinstance(error, FieldwiseError | Refusal) else as_refusal(error)
            return types.CallToolResult(content=[types.TextContent(text=str(cause))], is_error=True)
        finally:
            given_up.set()
        return types.CallToolResult(content=[types.TextContent(text=to_json(result))], structured_content=result)

    server = Server("fieldwise", version=version("fieldwise"), on_list_tools=list_tools, on_call_tool=call_tool)
    server.middleware.clear()  # its OpenTelemetry tracing
    return server


async def _report_progress(session: Any) -> None:
    """A client that asked for it can then wait past its timeout. The work has no known end, so seconds are counted."""
    started = time.monotonic()
    while True:
        await anyio.sleep(_PROGRESS_SECONDS)
        seconds = time.monotonic() - started
        await session.report_progress(seconds, message=f"At work for {seconds:.0f} s")


def run_on_stdio(server: Server[Any]) -> None:
    async def run() -> None:
        async with stdio_server() as (incoming, outgoing):
            await server.run(incoming, outgoing, server.create_initialization_options())

    with suppress(KeyboardInterrupt):
        anyio.run(run)


def _task_tool(name: str, task: Task) -> types.Tool:
    schema = task.plan.schema
    # Inlined, since the schema's own references and draft would not hold below another root.
    inlined = inline(schema.document, type(schema.validator))
    definitions = {key: published(definition) for key, definition in inlined.definitions.items()}
    about = inlined.root.get("description") or inlined.root.get("title") or name
    output = result_schema(published(inlined.root)) | ({"$defs": definitions} if definitions else {})
    return _tool(name, f"Reads a text into this record: {about.rstrip('.')}.", _text_of(task), {}, output)


def _text_of(task: Task) -> dict[str, Any]:
    """An agent cannot guess which columns a task's rules and date come from."""
    columns = [*dict.fromkeys(filter(None, [*task.plan.columns, task.needs.today]))]
    if columns in ([], ["text"]):
        return _TEXT
    about = f"The whole record as a JSON object in a string, with its text and these keys: {', '.join(columns)}."
    return {"text": {"type": "string", "description": about}}


def _extract_tool() -> types.Tool:
    known = ExtractRequest.model_json_schema()["properties"]
    # Without the null that HTTP allows, which some models' APIs refuse.
    settings = {key: known[key]["anyOf"][0] | {"description": known[key]["description"]} for key in _SETTINGS}
    return _tool(_EXTRACT, "Fills a JSON Schema from a text.", _TEXT | _SCHEMA, settings, result_schema({}))


def _tool(name: str, does: str, required: dict[str, Any], optional: dict[str, Any], output: Any) -> types.Tool:
    inputs = {"type": "object", "properties": required | optional, "required": [*required]}
    return types.Tool(
        name=name,
        description=f"{does} {_OUTCOME}",
        input_schema=inputs | {"additionalProperties": False},
        output_schema=output,
        annotations=types.ToolAnnotations(read_only_hint=True, idempotent_hint=True, open_world_hint=False),
    )
