"""The examples in the docs, the page at /docs and the Dockerfile's commands, run as they are written."""

import json
import os
import re
import shlex
import subprocess
import sys
from pathlib import Path

import mcp
import pytest
import typer
from playwright.sync_api import expect
from support.browser import open_browser
from support.stub import stub_model, wants

from fieldwise import Extractor
from fieldwise.cli.main import app
from fieldwise.core.examples import load_example

ROOT = Path(__file__).parents[2]
FRAUD = load_example("fraud_routing").schema


def blocks(page, language, url=""):
    found = re.findall(rf"```{language}\n(.*?)```", (ROOT / "docs" / page).read_text(), re.DOTALL)
    return "\n".join(found).replace("http://127.0.0.1:8000", url)


@pytest.fixture
def model():
    return stub_model(wants('{"name": "Paris", "country": "France"}', "An oak."))


def test_the_python_examples(serve, model, capsys):
    url = serve(model).url
    exec(
        blocks("reference/server.md", "python", url) + blocks("reference/openai-clients.md", "python", url),
        {"__name__": __name__},
    )
    system_one, chat, response, decision, hinted = capsys.readouterr().out.splitlines()
    assert chat == response == "name='Paris' country='France'"
    assert hinted.startswith("stub {")
    assert float(system_one.split()[0]) == float(decision.split()[0])


def test_the_curl_examples(serve, model):
    server = serve(model, tasks={"fraud_routing": Extractor(FRAUD, model=model, embedder=None)._pipeline})
    commands = re.findall(r"^curl (?:[^'\n]|'[^']*')*", blocks("reference/server.md", "sh", server.url), re.MULTILINE)
    one, many, tasks = (
        json.loads(subprocess.check_output([*shlex.split(c), "-s", "--noproxy", "*"])) for c in commands
    )
    assert one["value"]["queue"] in ("billing", "tech")
    assert [list(result["value"]) for result in many["results"]] == [list(FRAUD["properties"])] * 2
    assert tasks == {"tasks": [{"name": "fraud_routing", "schema": FRAUD}]}


def test_the_mcp_example(tiny_folder, monkeypatch, capfd):
    def on_the_tiny_model(command, args, make=mcp.StdioServerParameters):
        more = ["--model", str(tiny_folder), "--embedder", "none", "--threads", "1"]
        return make(command=sys.executable, args=["-m", command, *args, *more], env=dict(os.environ), cwd=ROOT)

    monkeypatch.setattr(mcp, "StdioServerParameters", on_the_tiny_model)
    exec(blocks("reference/mcp.md", "python"), {})
    shown = capfd.readouterr().out
    assert all(repr(name) in shown for name in FRAUD["properties"])


def test_the_containers_command_and_health_check(serve, model):
    check, entry = map(json.loads, re.findall(r"(?:CMD|ENTRYPOINT) (\[.*)", (ROOT / "Dockerfile").read_text()))
    added = re.search(r"docker run .* fieldwise (.*)", blocks("reference/server.md", "sh"))[1].split()
    given = typer.main.get_command(app).commands[entry[1]].make_context("serve", [*entry[2:], *added]).params
    assert (given["port"], list(given["tasks"])) == (8000, added)
    server = serve(model, api_key="secret")
    command = [sys.executable, check[1], check[2].replace("8000", str(server.base_url.port))]
    assert subprocess.run(command).returncode == 1
    server.service.warm()
    assert subprocess.run(command).returncode == 0


def test_the_page_sends_every_route_its_example_and_asks_nothing_of_anyone_else(serve, model):
    server, asked = serve(model, api_key="secret"), []
    server.service.warm()
    with open_browser() as browser:
        page = browser.new_page(viewport={"width": 390, "height": 740})
        page.on("request", lambda request: asked.append(request.url))
        page.goto(server.url)

        def send(route, status):
            route.get_by_role("button", name="Send").click()
            expect(route.locator("output")).to_contain_text(status)
            return route.locator("pre").inner_text()

        page.evaluate("document.querySelectorAll('details').forEach((route) => (route.open = true))")
        extract = page.locator("form[data-path='/v1/extract']")
        assert "the API key is missing" in send(extract, "401")
        page.get_by_label("API key").fill("secret")
        page.locator("input[name=id]").fill("stub")
        assert len([send(route, "200") for route in page.locator("form").all()]) == len(
            server.get("/openapi.json").json()["paths"]
        )
        markup, large = "<img src=/x>", 2**63 + 1
        extract.locator("textarea").fill(json.dumps({"text": "Hi", "schema": {"const": [markup, large]}}))
        assert json.loads(send(extract, "200"))["value"] == [markup, large]
        assert page.evaluate("document.documentElement.scrollWidth <= innerWidth")
    assert all(url.startswith(server.url) for url in asked)


@pytest.mark.parametrize("width", [390, 1280])
def test_the_pages_chat_example_ends_and_can_be_cancelled(serve, held, until, width):
    server = serve(held.model)
    with open_browser() as browser:
        page = browser.new_page(viewport={"width": width, "height": 740})
        page.goto(server.url)
        page.evaluate("document.querySelectorAll('details').forEach((route) => (route.open = true))")
        chat, responses = (page.locator(f"form[data-path='/v1/{path}']") for path in ("chat/completions", "responses"))
        chat.get_by_role("button", name="Send").click()
        assert held.entered.wait(120)
        chat.get_by_role("button", name="Cancel").click()
        expect(chat.locator("output")).to_have_text("Cancelled")
        until(lambda: 'status="499"' in server.get("/metrics").text)
        held.open.set()
        for route in (chat, responses):  # the model would never stop
            route.get_by_role("button", name="Send").click()
            expect(route.locator("pre")).to_contain_text('"' + "a" * 32 + '"')
            expect(route.get_by_role("button", name="Cancel")).to_be_hidden()
