"""The SDK's own client, which checks each result against its tool's output schema."""

import json
import os
import sys

import anyio
import jsonschema
import pytest
from mcp import Client, MCPError, StdioServerParameters
from support.stub import stub_model, wants

from fieldwise import Extractor, InputError, ModelError
from fieldwise.serve.mcp_server import mcp_server
from fieldwise.serve.service import Service

SCHEMA = {
    "description": "A support ticket.",
    "properties": {"queue": {"$ref": "#/$defs/queue"}, "urgent": {"type": "boolean"}},
    "required": ["queue", "urgent"],
    "$defs": {"queue": {"enum": ["billing", "tech"]}},
}
TREE = {
    "$schema": "http://json-schema.org/draft-07/schema#",
    "type": "object",
    "properties": {"parts": {"type": "array", "items": {"$ref": "#"}}},
    "required": ["parts"],
}


def server_of(model, **schemas):
    pipelines = {name: Extractor(own, model=model, embedder=None)._pipeline for name, own in schemas.items()}
    tasks = {name: own.task for name, own in pipelines.items()}
    return mcp_server(tasks, pipelines.get, lambda: Service(engine=model._engine))


def talk(server, *calls, **options):
    """The tools by name, and the result of each call."""

    async def run():
        async with Client(server, **options) as client:
            tools = {tool.name: tool for tool in (await client.list_tools()).tools}
            return tools, *[await client.call_tool(*call) for call in calls]

    return anyio.run(run)


@pytest.mark.parametrize("mode", ["auto", "legacy"])
def test_the_command_answers_as_the_library_does(tiny_model, tiny_folder, tmp_path, mode):
    extractor = Extractor(SCHEMA, model=tiny_model, embedder=None)
    extractor.save(tmp_path / "my tickets.task")
    arguments = ["-m", "fieldwise", "mcp", str(tmp_path / "my tickets.task"), "--embedder", "none", "--threads", "1"]
    tools, *results = talk(
        StdioServerParameters(command=sys.executable, args=arguments, env=dict(os.environ)),
        ("my_tickets", {"text": "Køge is down."}),
        ("extract", {"text": "Køge is down.", "schema": SCHEMA}),
        mode=mode,
    )
    assert list(tools) == ["my_tickets", "extract"]
    assert "A support ticket." in tools["my_tickets"].description
    expected = extractor.predict("Køge is down.")
    for result in results:
        assert json.loads(result.content[0].text) == result.structured_content
        assert result.structured_content["value"] == expected.value
        assert result.structured_content["confidence"] == pytest.approx(expected.confidence)


def test_an_output_schema_holds_the_tasks_own_with_its_references():
    server = server_of(stub_model(wants('{"parts": [{"parts": []}]}')), ticket=SCHEMA, tree=TREE)
    tools, ticket, tree = talk(server, ("ticket", {"text": "Hi"}), ("tree", {"text": "Hi"}))
    for name, result, wrong in (("ticket", ticket, {"queue": "x", "urgent": True}), ("tree", tree, {"parts": [{}]})):
        validator = jsonschema.Draft202012Validator(tools[name].output_schema)
        assert validator.is_valid(result.structured_content)
        assert not validator.is_valid(result.structured_content | {"value": wrong})


@pytest.mark.parametrize(
    ("name", "arguments", "said"),
    [
        ("ticket", {}, "'text' is a required"),
        ("ticket", {"text": " "}, "empty"),
        ("ticket", {"text": "Hi", "path": "a.pdf"}, "path"),
        ("extract", {"text": "Hi", "schema": "schema.json"}, "/schema"),
        ("extract", {"text": "Hi", "schema": {"type": "string", "pattern": "(ab"}}, "#/pattern"),
        ("extract", {"text": "Hi", "schema": SCHEMA, "effort": "most"}, "careful"),
        ("extract", {"text": "Hi", "schema": SCHEMA, "locale": "nowhere"}, "nowhere"),
    ],
)
def test_a_bad_call_is_a_result_that_names_the_cause_and_the_next_one_works(name, arguments, said):
    _, bad, good = talk(server_of(stub_model(), ticket=SCHEMA), (name, arguments), ("ticket", {"text": "Hi"}))
    assert (bad.is_error, good.is_error) == (True, False)
    assert said in bad.content[0].text


def test_a_tool_names_the_columns_that_its_rules_read():
    rules = {"late": "bool", "large": {"type": "boolean", "x-computed": "input.amount > 5000"}}
    server = server_of(stub_model(), payment=rules, ticket=SCHEMA)
    tools, result = talk(server, ("payment", {"text": '{"amount": 5001, "note": "Rent."}'}))
    asked = {name: tool.input_schema["properties"]["text"]["description"] for name, tool in tools.items()}
    assert (asked["payment"].endswith("keys: amount."), asked["ticket"]) == (True, asked["extract"])
    assert result.structured_content["value"]["large"] is True


def test_tools_are_listed_before_a_model_is_loaded():
    def service():
        raise ModelError("there is no such model")

    tools, result = talk(mcp_server({}, None, service), ("extract", {"text": "Hi", "schema": SCHEMA}))
    assert (list(tools), result.content[0].text) == (["extract"], "there is no such model")


def test_an_unknown_tool_and_a_taken_name_are_refused():
    with pytest.RaisesGroup(pytest.RaisesExc(MCPError, match="use one of extract"), flatten_subgroups=True):
        talk(server_of(stub_model()), ("other", {}))
    for names in (["extract"], ["a b", "a_b"]):
        with pytest.raises(InputError, match="rename it"):
            server_of(stub_model(), **dict.fromkeys(names, SCHEMA))


def test_a_long_call_reports_progress_until_it_ends(held, monkeypatch):
    monkeypatch.setattr("fieldwise.serve.mcp_server._PROGRESS_SECONDS", 0.02)
    reported = []

    async def note(progress, total, message):
        reported.append(progress)
        if len(reported) == 3:
            held.open.set()

    async def run():
        async with Client(server_of(held.model, ticket=SCHEMA)) as client:
            return await client.call_tool("ticket", {"text": "Hi"}, progress_callback=note)

    assert not anyio.run(run).is_error
    assert len(reported) >= 3
    assert reported == sorted(set(reported))


def test_a_cancelled_call_stops(held, until):
    scheduler = held.model._engine.scheduler

    async def run():
        async with Client(server_of(held.model, note={"type": "string"})) as client:
            async with anyio.create_task_group() as calls:
                calls.start_soon(client.call_tool, "note", {"text": "Hi"})
                await anyio.to_thread.run_sync(held.entered.wait)
                calls.cancel_scope.cancel()
            await anyio.to_thread.run_sync(until, lambda: all(job.cancelled() for job in scheduler._active))

    anyio.run(run)
    held.open.set()
    until(lambda: not scheduler._active)
    assert len(held.runtime.paths) == 1
