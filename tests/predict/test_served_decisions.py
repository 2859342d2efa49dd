"""Computed fields and checks, over HTTP and MCP."""

import json

import anyio
import pytest
from starlette.testclient import TestClient
from support import fake

from fieldwise import Extractor
from fieldwise.serve.running import http_server
from fieldwise.serve.service import Service

SCHEMA = {
    "denies": "bool",
    "route": {"enum": ["pay", "hold"], "x-computed": "denies || input.amount > 5000 ? 'hold' : 'pay'"},
    "x-checks": ["input.amount < 100000"],
}
RECORD = {"amount": 250000, "note": "A deposit."}


@pytest.fixture
def model():
    return fake.fake_model(lambda field, text: False)


def test_the_server_computes_from_the_record_and_today(model):
    schema = SCHEMA | {"late": {"type": "boolean", "x-computed": "input.due < today"}}
    body = {"schema": schema, "text": RECORD | {"due": "2025-03-09"}, "today": "2025-03-10"}
    with TestClient(http_server(Service(engine=model._engine)).config.app, base_url="http://localhost") as client:
        result = client.post("/v1/extract", json=body).json()
        refused = client.post("/v1/extract", json=body | {"text": {"note": "No amount."}})
    assert result["value"] == {"denies": False, "route": "hold", "late": True}
    assert [reason["code"] for reason in result["review_reasons"]] == ["failed_check"]
    assert refused.is_client_error
    assert "is missing or blank" in refused.text


@pytest.mark.slow
def test_a_tool_computes_from_the_record(model):
    from mcp import Client

    from fieldwise.serve.mcp_server import mcp_server

    pipeline = Extractor(SCHEMA, model=model, embedder=None)._pipeline
    server = mcp_server({"route": pipeline.task}, lambda name: pipeline, lambda: Service(engine=model._engine))

    async def call():
        async with Client(server) as client:
            return await client.call_tool("route", {"text": json.dumps(RECORD)})

    result = anyio.run(call).structured_content
    assert (result["value"], result["needs_review"]) == ({"denies": False, "route": "hold"}, True)
