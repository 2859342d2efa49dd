"""The TypeScript SDK's client, which compiles every output schema when it lists the tools. It comes from npm."""

import json
import os
import shutil
import subprocess
import sys
from pathlib import Path

import pytest

from fieldwise.core.examples import examples_folder

pytestmark = pytest.mark.slow

SDK = "@modelcontextprotocol/sdk@1.32"
ON_A_STUB = """
import json, os
from support.stub import stub_model, wants
from fieldwise.cli.flags import Flags
from fieldwise.cli.main import main
from fieldwise.serve import mcp_server

mcp_server._PROGRESS_SECONDS = 0.01
Flags.open_model = lambda *_: stub_model(wants(*json.loads(os.environ["ANSWERS"])), context_length=100_000)._engine
main()
"""
FIELDS = {
    "order": {"type": "string", "pattern": r"^ORD\-\d{6}$"},  # not valid under JavaScript's u flag
    "pair": {"type": "array", "prefixItems": [{"type": "integer"}, {"type": "boolean"}], "items": False, "minItems": 2},
    "counts": {"type": "object", "patternProperties": {r"^n\_": {"type": "integer"}}, "additionalProperties": False},
    "price": {"type": "number", "multipleOf": 0.01},
    "code": {"oneOf": [{"type": "string", "pattern": r"^a\Z"}, {"type": "integer"}]},
}
VALUE = {"order": "ORD-123456", "pair": [1, True], "counts": {"n_a": 1}, "price": 0.07, "code": "a"}


@pytest.fixture(scope="module")
def client(tmp_path_factory):
    if not shutil.which("npm"):
        (pytest.fail if os.environ.get("CI") == "true" else pytest.skip)("npm is not installed")
    folder = tmp_path_factory.mktemp("node")
    install = [shutil.which("npm"), "install", "--silent", "--no-audit", "--no-fund", "--ignore-scripts", SDK]
    subprocess.run([*install, "--prefix", folder], check=True)
    return shutil.copy(Path(__file__).with_name("mcp_client.mjs"), folder)


def test_it_lists_every_example_and_accepts_results_of_schemas_that_it_reads_otherwise(client, tmp_path):
    schema = {"type": "object", "properties": FIELDS, "required": list(FIELDS), "additionalProperties": False}
    (tmp_path / "order.json").write_text(json.dumps(schema))
    examples = sorted(examples_folder().glob("*/schema.*"))
    text = "Order ORD-123456 at 0.07"
    calls = [
        {"name": "order", "arguments": {"text": text}},
        {"name": "fraud_routing", "arguments": {"text": text}},
        {"name": "extract", "arguments": {"text": text, "schema": schema}},
    ]
    command = ["mcp", str(tmp_path / "order.json"), *map(str, examples), "--embedder", "none", "--effort", "fast"]
    request = {"command": sys.executable, "args": ["-c", ON_A_STUB, *command], "calls": calls}
    answers = json.dumps([json.dumps({key: value}) for key, value in VALUE.items()])
    variables = os.environ | {"PYTHONPATH": str(Path(__file__).parents[1]), "ANSWERS": answers}
    said = subprocess.run(["node", client], input=json.dumps(request), env=variables, capture_output=True, text=True)
    assert said.returncode == 0, said.stderr
    found = json.loads(said.stdout)
    assert found["tools"] == ["order", *(path.parent.name for path in examples), "extract"]
    assert [result["content"] for result in found["results"] if result.get("isError")] == []
    assert found["results"][0]["structuredContent"]["value"] == VALUE
    assert found["results"][0]["reports"] > 0
