"""A real browser against the real page, with a model whose answers are known."""

import json
import shutil
import socket
import threading
import urllib.error
import urllib.request
from urllib.parse import urlsplit

import pytest
from playwright.sync_api import expect, sync_playwright
from support.stub import stub_model, wants
from typer.testing import CliRunner

from fieldwise import Extractor, FieldResult, FieldwiseError, InputError
from fieldwise.cli.flags import Flags
from fieldwise.cli.main import app
from fieldwise.core.examples import load_example
from fieldwise.pages.playground.page import playground
from fieldwise.pages.playground.views import span_pieces

CHROMIUM_FLAGS = [
    "--disable-background-networking",
    "--disable-component-update",
    "--disable-gpu",
    "--disable-quic",
    "--disable-sync",
    "--no-first-run",
]
pytestmark = pytest.mark.filterwarnings("ignore::Warning:gradio.queueing")
MARKUP = "<img src=/x onerror=window.ran=1>${window.ran=1}{{value}}"
ANSWERS = wants(
    '{"weakness": "sql injection", "severity": "high", "language": "python", "user_input": true, "block_merge": false}',
    '{"severity": "high",',
    '{"language": "python",',
    '{"user_input": true,',
    '{"block_merge": true}',
    json.dumps({"<b>quote</b>": MARKUP}),
)


def free_port():
    with socket.socket() as probe:
        probe.bind(("127.0.0.1", 0))
        return probe.getsockname()[1]


@pytest.fixture(scope="module")
def may_write():
    """While it is clear, the model is held up part of the way through a whole object."""
    event = threading.Event()
    event.set()
    return event


@pytest.fixture(scope="module")
def model(may_write):
    def logits(runtime, written):
        if b'", "language"' in written.rpartition(b"assistant\n")[2]:
            may_write.wait(60)
        return ANSWERS(runtime, written)

    return stub_model(logits)


@pytest.fixture(scope="module")
def url(model):
    with playground(model._engine, embedder=None, port=free_port()) as served:
        yield served.local_url


@pytest.fixture(scope="module")
def tab(url):
    chromium = shutil.which("chromium") or shutil.which("chromium-browser")
    if chromium is None:
        pytest.skip("chromium is not on PATH")
    expect.set_options(timeout=60_000)
    with sync_playwright() as playwright:
        page = playwright.chromium.launch(executable_path=chromium, args=CHROMIUM_FLAGS).new_page()
        page.set_default_timeout(120_000)
        asked, errors = [], []
        page.on("request", lambda request: asked.append(request.url))
        page.on("websocket", lambda connection: asked.append(connection.url))
        page.on("pageerror", lambda error: errors.append(error))
        page.goto(url)
        yield page, asked, errors


@pytest.fixture
def page(tab, url):
    """Every test also checks that the page asks for nothing but its own server."""
    page, asked, errors = tab
    yield page
    assert {urlsplit(a).netloc for a in asked if not a.startswith(("data:", "blob:"))} == {urlsplit(url).netloc}
    assert not errors


def choose(page, title):
    page.locator("#examples label", has_text=title).click()
    expect(page.locator("#schema .cm-content")).to_contain_text(title)
    expect(page.locator(".fw-welcome")).to_be_visible()


def press(page, name):
    page.get_by_role("button", name=name, exact=True).click()


def edit(page, schema, text=None):
    page.locator("#schema .cm-content").click()
    page.keyboard.press("ControlOrMeta+a")
    page.keyboard.insert_text(schema)
    if text is not None:
        page.locator("#text textarea").fill(text)


def test_an_example_is_picked_run_and_read(page, model):
    example = load_example("code_security")
    choose(page, "Code security")
    expect(page.locator("#text textarea")).to_have_value(example.text)
    page.locator("#threshold input[type=number]").fill("1")
    press(page, "Extract")
    expect(page.locator("#review")).to_be_visible()
    expect(page.locator("#review")).to_contain_text("Needs review: confidence is below the threshold")
    expected = Extractor(example.schema, model=model).predict(example.text)
    values = [value if isinstance(value, str) else json.dumps(value) for value in expected.value.values()]
    assert page.locator(".fw-value").all_inner_texts() == values
    widths = page.locator(".fw-field i").evaluate_all("bars => bars.map(bar => parseFloat(bar.style.width) / 100)")
    assert widths == pytest.approx([field.probability for field in expected.fields.values()], abs=0.001)
    assert json.loads(page.locator("#result-json").text_content())["fields"] == expected.to_dict()["fields"]


def test_the_race_streams_stops_and_finishes(page, may_write):
    choose(page, "Fraud routing")
    choose(page, "Code security")
    may_write.clear()
    try:
        press(page, "Race")
        expect(page.locator("#lane-token-by-token pre")).to_contain_text('"severity": "high"')
        expect(page.locator("#lane-parallel pre")).to_contain_text('"block_merge": true}')
        press(page, "Stop")
        expect(page.get_by_text("Stopping after this pass")).to_be_visible()
    finally:
        may_write.set()
    expect(page.get_by_text("Stopped.")).to_be_visible()
    expect(page.locator("#speedup")).to_have_count(0)

    press(page, "Race")
    expect(page.locator("#speedup")).to_be_visible()
    expect(page.locator("#lane-token-by-token pre")).to_contain_text('"block_merge": false}')
    expect(page.locator(".fw-difference").last).to_have_text("block_merge true / false")
    differing = page.locator(".fw-difference").count()
    expect(page.locator("#agreement")).to_have_text(f"They agree on {5 - differing} of 5 fields")


def test_markup_stays_text_and_spans_are_highlighted(page):
    name, text = "<b>quote</b>", f"🙂 They wrote {MARKUP} and left."
    edit(page, json.dumps({"properties": {name: {"type": "string", "x-span": True}}, "required": [name]}), text)
    press(page, "Race")
    expect(page.locator("#spans mark")).to_have_text(MARKUP)
    expect(page.locator("#lane-token-by-token pre")).to_contain_text(MARKUP)
    expect(page.locator("#speedup")).to_be_visible()
    assert page.locator("#spans").text_content() == text
    assert page.locator(".fw-name").inner_text() == name
    assert page.locator(".fw-panel img").count() == 0
    assert page.evaluate("window.ran") is None


def test_schema_errors_appear_beside_the_editor_and_a_path_is_not_read(page, tmp_path):
    problems = page.locator("#schema-problems")
    edit(page, '{"properties": {"size": {"type": "<i>big</i>"}}}')
    expect(problems).to_contain_text("<i>big</i>")
    expect(problems.locator("code")).to_have_text("#/properties/size/type")
    expect(problems).to_be_visible()
    (path := tmp_path / "schema.json").write_text('{"type": "boolean"}')
    edit(page, str(path))
    press(page, "Extract")
    expect(page.get_by_text("The schema needs a change")).to_be_visible()
    expect(problems).to_contain_text("this is not a schema")
    edit(page, "type: boolean", " ")
    expect(problems).to_be_hidden()
    press(page, "Extract")
    expect(page.get_by_text("The text is empty")).to_be_visible()


def test_it_is_private(url):
    direct = urllib.request.build_opener(urllib.request.ProxyHandler({}))
    with direct.open(url + "config") as response:
        config = json.load(response)
    assert urlsplit(url).hostname == "127.0.0.1"
    assert (config["analytics_enabled"], config["run_history"]) == (False, False)
    with pytest.raises(urllib.error.HTTPError, match="400"):
        direct.open(urllib.request.Request(url, headers={"Host": "elsewhere.example"}))


def test_the_command_names_a_port_that_is_taken(url, model, monkeypatch):
    monkeypatch.setattr(Flags, "open_model", lambda *settings: model._engine)
    with pytest.raises(InputError, match="choose another with --port"):
        CliRunner().invoke(app, ["demo", "--port", str(urlsplit(url).port)], catch_exceptions=False)


def test_the_command_names_a_missing_extra(monkeypatch):
    monkeypatch.setattr("fieldwise.cli.demo.find_spec", lambda name: None)
    with pytest.raises(FieldwiseError, match=r'pip install "\.\[demo\]"'):
        CliRunner().invoke(app, ["demo"], catch_exceptions=False)


def test_overlapping_spans_lose_no_text():
    spans = {"/a": (1, 4), "/b": (2, 6), "/c": (2, 4), "/d": None}
    fields = {pointer: FieldResult(value="", probability=1, span=span) for pointer, span in spans.items()}
    assert span_pieces("0123456", fields) == [
        ("0", False, []),
        ("1", True, []),
        ("23", True, ["/a", "/c"]),
        ("45", True, ["/b"]),
        ("6", False, []),
    ]
