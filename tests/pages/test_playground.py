"""A real browser against the real page, with a model whose answers are known."""

import json
import re
import socket
import threading
import urllib.error
import urllib.request
from urllib.parse import urlsplit

import pytest
from playwright.sync_api import expect
from reportlab.pdfgen.canvas import Canvas
from support.browser import open_browser
from support.stub import stub_model, wants
from typer.testing import CliRunner

from fieldwise import Extractor, FieldResult, FieldwiseError, InputError
from fieldwise.cli.flags import Flags
from fieldwise.cli.main import app
from fieldwise.core.examples import load_example
from fieldwise.pages.playground import drafts
from fieldwise.pages.playground.page import playground
from fieldwise.pages.playground.views import marked_pieces

pytestmark = pytest.mark.filterwarnings("ignore::Warning:gradio.queueing")
MARKUP = "<img src=/x onerror=window.ran=1>${window.ran=1}{{value}}"
ANSWERS = wants(
    '{"weakness": "sql injection", "severity": "high", "language": "python", "user_input": true, "block_merge": false}',
    '{"severity": "high",',
    '{"language": "python",',
    '{"user_input": true,',
    '{"block_merge": true}',
    json.dumps({"<b>quote</b>": MARKUP}),
    '{"names": ["Ada", "Bo"]}',
    '{"code": "QX7"}',
    '{"summary": "A code."}',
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
            may_write.wait(180)
        return ANSWERS(runtime, written)

    return stub_model(logits)


@pytest.fixture(scope="module")
def uploads(tmp_path_factory):
    with pytest.MonkeyPatch.context() as patch:
        patch.setenv("GRADIO_TEMP_DIR", str(folder := tmp_path_factory.mktemp("uploads")))
        yield folder


@pytest.fixture(scope="module")
def url(model, uploads):
    with playground(model._engine, embedder=None, port=free_port()) as served:
        yield served.local_url


@pytest.fixture(scope="module")
def browser():
    with open_browser() as opened:
        yield opened


@pytest.fixture(scope="module", params=[(1280, 800), (390, 740)], ids=["desktop", "phone"])
def tab(browser, url, request):
    with browser.new_page(viewport=dict(zip(("width", "height"), request.param, strict=True))) as page:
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
    assert page.evaluate("document.documentElement.scrollWidth <= innerWidth")


def choose(page, title):
    page.locator("#examples label", has_text=title).click()
    expect(page.locator("#schema .cm-content")).to_contain_text(title)
    expect(page.locator(".fw-welcome")).to_be_visible()
    expect(page.locator("#examples label.selected")).to_have_text(title)


def press(page, name):
    page.get_by_role("button", name=name, exact=True).click()


def edit(page, schema, text=None):
    page.locator("#schema .cm-content").click()
    page.keyboard.press("ControlOrMeta+a")
    page.keyboard.insert_text(schema)
    if text is not None:
        page.locator("#text textarea").fill(text)


def record(**fields):
    return json.dumps({"properties": fields, "required": list(fields)})


def extract(page):
    """Waits for this run's result, which takes the place of a stale one or none."""
    page.evaluate("document.getElementById('result')?.setAttribute('data-old', '')")
    press(page, "Extract")
    expect(page.locator("#result")).not_to_have_attribute("data-old", "")
    expect(page.get_by_role("button", name="Stop")).to_be_disabled()
    return json.loads(page.locator("#result-json").text_content())


def set_threshold(page, level):
    page.locator("#threshold input[type=number]").fill(str(level))


def upload(page, name, content):
    with page.expect_file_chooser() as chooser:
        press(page, "Open a document")
    chooser.value.set_files({"name": name, "mimeType": "application/octet-stream", "buffer": content})


def test_an_example_is_picked_run_and_read(page, model):
    example = load_example("code_security")
    choose(page, "Code security")
    expect(page.locator("#text textarea")).to_have_value(example.text)
    set_threshold(page, 1)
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


def test_a_schema_of_free_text_shows_no_confidence(page):
    edit(page, record(summary={"type": "string"}), "The code is QX7.")
    extract(page)
    expect(page.locator("#result")).to_contain_text("No field counts toward confidence")
    expect(page.locator("#confidence")).to_have_count(0)
    expect(page.get_by_text("No review needed")).to_have_count(0)


def test_the_threshold_marks_fields_and_moves_the_verdict_with_no_new_run(page, model):
    edit(page, record(severity={"enum": ["high", "low"]}, shade={"enum": ["red", "green", "blue"]}), "Anything.")
    result = extract(page)
    lower, higher = sorted(result["fields"], key=lambda pointer: result["fields"][pointer]["probability"])
    between = round((result["fields"][lower]["probability"] + result["fields"][higher]["probability"]) / 2, 2)
    computed = model._engine.runtime.computed
    set_threshold(page, 0)
    expect(page.locator("#review")).not_to_contain_text("below the threshold")
    expect(page.locator(".fw-field.below")).to_have_count(0)
    set_threshold(page, between)
    expect(page.locator(".fw-field.below")).to_have_attribute("data-field", lower)
    expect(page.locator("#review")).to_contain_text("below the threshold")
    expect(page.locator("#result-json")).to_contain_text("below_threshold")
    assert model._engine.runtime.computed == computed


@pytest.mark.parametrize(
    "broken", ['{"type": "object",\n "title": "a"\n "required": []}', "type: object\nenum: [a,\n}"]
)
def test_a_broken_schema_is_told_its_line_and_clears_the_result(page, broken):
    edit(page, "type: boolean", "Yes.")
    extract(page)
    edit(page, broken)
    expect(page.locator("#schema-problems")).to_contain_text("line 3")
    expect(page.locator("#schema-problems")).not_to_contain_text(re.compile("char |Expecting|<unicode string>"))
    expect(page.locator("#result")).to_be_hidden()


def test_a_typed_text_and_schema_can_be_brought_back(page):
    choose(page, "Fraud routing")
    edit(page, "type: boolean", "My own words.")
    choose(page, "Fraud routing")
    choose(page, "Code security")
    press(page, "Back to your text")
    expect(page.locator("#text textarea")).to_have_value("My own words.")
    expect(page.locator("#schema .cm-content")).to_have_text("type: boolean")


def test_the_result_comes_into_view(page):
    choose(page, "Code security")
    extract(page)
    expect(page.locator("#review")).to_be_in_viewport(ratio=1)
    expect(page.locator(".fw-field").first).to_be_in_viewport(ratio=1)


def test_an_edit_makes_the_result_stale_and_clears_an_error(page):
    text, stale = page.locator("#text textarea"), page.get_by_text("The input has changed")
    edit(page, "type: boolean", "Yes.")
    extract(page)
    expect(stale).to_be_hidden()
    text.fill(" ")
    expect(stale).to_be_visible()
    expect(page.locator("#result")).not_to_have_css("opacity", "1")
    press(page, "Extract")
    expect(page.get_by_text("The text is empty")).to_be_visible()
    expect(stale).to_be_hidden()
    text.fill("No.")
    expect(page.get_by_text("The text is empty")).to_be_hidden()


def test_a_run_that_waits_for_another_tabs_stops_at_once(page, browser, url, may_write):
    with browser.new_page() as other:
        other.goto(url)
        choose(other, "Code security")
        edit(page, "type: boolean", "Yes.")
        may_write.clear()
        try:
            press(other, "Race")
            expect(other.locator("#lane-token-by-token pre")).to_contain_text('"severity": "high"')
            press(page, "Extract")
            expect(page.get_by_text("Waiting for the model")).to_be_visible()
            press(page, "Stop")
            expect(page.get_by_text("Stopped.")).to_be_visible()
            expect(other.locator("#speedup")).to_have_count(0)
        finally:
            may_write.set()
        expect(other.locator("#speedup")).to_be_visible()


def test_a_document_is_opened_and_its_copy_deleted(page, uploads):
    edit(page, "type: boolean", "Typed first.")
    upload(page, "letter.html", "<h1>Grüße</h1><script>hidden()</script>".encode())
    expect(page.locator("#text textarea")).to_have_value(re.compile(r"^\W*Grüße\s*$"))
    upload(page, "broken.pdf", b"%PDF-1.4 and no more")
    expect(page.locator("#upload-status")).to_contain_text("The file broken.pdf is")
    expect(page.locator("#upload-status")).to_be_in_viewport(ratio=1)
    assert not [path for path in uploads.rglob("*") if path.is_file() and path.read_bytes()]
    press(page, "Back to your text")
    expect(page.locator("#text textarea")).to_have_value("Typed first.")


def test_a_list_of_spans_is_highlighted(page):
    edit(page, record(names={"type": "array", "items": {"type": "string", "x-span": True}}), "Ask Ada, or else Bo.")
    extract(page)
    expect(page.locator("#spans mark")).to_have_text(["Ada", "Bo"])
    expect(page.locator("#spans mark").last).to_have_attribute("data-fields", "names/1")


def test_effort_evidence_and_pages_are_the_librarys(page, model, tmp_path):
    canvas = Canvas(str(path := tmp_path / "note.pdf"))
    for line in ("The weather was mild.", "The code is QX7 and the severity is high."):
        canvas.drawString(50, 700, line)
        canvas.showPage()
    canvas.save()
    schema = record(code={"type": "string", "x-span": True}, severity={"enum": ["high", "low"]})
    edit(page, schema)
    upload(page, path.name, path.read_bytes())
    expect(page.locator("#text textarea")).to_have_value(re.compile("QX7"))
    page.get_by_label("careful").check()
    page.get_by_label("Show the evidence").check()
    expected = Extractor(json.loads(schema), model=model, embedder=None, effort="careful", evidence=True).predict(path)
    assert extract(page)["fields"] == expected.to_dict()["fields"]
    expect(page.locator("[data-field='/code'] .fw-page")).to_have_text("page 2")
    expect(page.locator("#spans mark[data-supports*=severity]").last).to_contain_text("the severity is high")
    page.get_by_label("auto").check()
    page.get_by_label("Show the evidence").uncheck()


def test_a_misspelt_keyword_is_refused_with_the_right_spelling(page):
    edit(page, '{"type": "object", "properties": {"late": {"type": "boolean"}}, "requird": ["late"]}', "Late.")
    press(page, "Extract")
    expect(page.locator("#schema-problems")).to_contain_text("did you mean required?")


def test_a_second_press_during_a_run_starts_a_new_one(page, may_write):
    example = load_example("code_security")
    edit(page, example.schema_source, example.text)
    may_write.clear()
    try:
        press(page, "Race")
        expect(page.locator("#lane-token-by-token pre")).to_contain_text('"severity": "high"')
        for name in ("Ada", "Bo"):
            edit(page, record(names={"type": "array", "items": {"type": "string", "x-span": True}}), f"Ask {name}.")
            with page.expect_response(lambda response: f"Ask {name}." in (response.request.post_data or "")):  # noqa: B023
                press(page, "Extract")
            expect(page.get_by_text("Waiting for the model")).to_be_visible()
    finally:
        may_write.set()
    expect(page.locator("#spans")).to_contain_text("Ask Bo.")
    expect(page.get_by_text("The input has changed")).to_be_hidden()


def test_work_survives_a_slow_document_an_example_and_a_reload(page, monkeypatch):
    may_end, real = threading.Event(), drafts.document_from_bytes
    monkeypatch.setattr(drafts, "document_from_bytes", lambda *given: may_end.wait(120) and real(*given))
    text, schema = page.locator("#text textarea"), page.locator("#schema .cm-content")
    try:
        upload(page, "scan.txt", b"From the scan.")
        expect(page.get_by_text("Reading scan.txt")).to_be_in_viewport()
        edit(page, "type: boolean")
    finally:
        may_end.set()
    expect(text).to_have_value("From the scan.")
    expect(schema).to_have_text("type: boolean")

    page.locator("#examples label", has_text="Fraud routing").click()
    expect(schema).to_contain_text("Fraud routing")
    expect(page.get_by_text("Your document stays")).to_be_visible()
    expect(text).to_have_value("From the scan.")
    choose(page, "Fraud routing")
    expect(text).to_have_value(load_example("fraud_routing").text)

    edit(page, "enum: [a, b]", "Typed last.")
    page.wait_for_function("sessionStorage.fieldwise.includes('Typed last.')")
    page.reload()
    expect(text).to_have_value("Typed last.")
    expect(schema).to_have_text("enum: [a, b]")
    press(page, "Back to your text")
    expect(text).to_have_value("From the scan.")


def test_what_cannot_work_is_said_at_once_and_in_view(page, model, capfd):
    edit(page, "from pydantic import BaseModel\n\nclass Ticket(BaseModel):\n    urgent: bool\n")
    expect(page.locator("#schema-problems")).to_contain_text("Ticket.model_json_schema()")
    expect(page.locator("#schema-problems")).to_be_in_viewport(ratio=1)

    edit(page, "type: boolean", "word " * model._engine.info.context_length)
    computed = model._engine.runtime.computed
    press(page, "Race")
    expect(page.get_by_text("This text cannot be raced")).to_be_in_viewport()
    assert model._engine.runtime.computed == computed

    set_threshold(page, 50)
    expect(page.get_by_text("The threshold goes from 0 to 1")).to_be_in_viewport()
    set_threshold(page, 0.5)
    expect(page.get_by_text("The threshold goes from 0 to 1")).to_be_hidden()
    assert "Traceback" not in capfd.readouterr().err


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
    fields["/e"] = FieldResult(value=True, probability=1, evidence=((5, 7),))
    assert marked_pieces("01234567", fields) == [
        ("0", "", [], []),
        ("1", "span", [], []),
        ("23", "span", ["/a", "/c"], []),
        ("4", "span", [], []),
        ("5", "span", ["/b"], []),
        ("6", "evidence", [], ["/e"]),
        ("7", "", [], []),
    ]


def test_a_long_text_is_shown_around_its_marks():
    before, mark = marked_pieces(
        "a" * 10_000 + "b", {"/a": FieldResult(value="b", probability=1, span=(10_000, 10_001))}
    )
    assert (before.text.count("aaaa"), mark.text) == (120, "b")
    assert "9,520 characters" in before.text
