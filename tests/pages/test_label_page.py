"""`fieldwise label`: the session with a stub model, and the page in a real browser."""

import csv
import json
import re
import signal
import subprocess
import sys
import threading
import time
import urllib.error
import urllib.request
from contextlib import closing, contextmanager

import pytest
from playwright.sync_api import expect
from support import tickets
from support.browser import open_browser
from support.fitting import full_questions, word_embedder  # noqa: F401

from fieldwise import Extractor, InputError
from fieldwise.labels.label_file import read_labels
from fieldwise.pages.label.server import LabelServer
from fieldwise.pages.label.session import Session, sample
from fieldwise.pages.label.store import Store
from fieldwise.predict.pipeline import Pipeline
from fieldwise.read.raw_scores import Memory

MARKUP = "=1+1 😀 <img src=/x onerror=window.ran=1></article>"


def saved(path):
    with path.open(encoding="utf-8-sig", newline="") as file:
        return list(csv.DictReader(file))


def session_for(schema, texts, path, model=None):
    pipeline = Extractor(schema, model=model or tickets.model(knows=["queue"]))._pipeline
    return closing(
        Session(
            Pipeline(pipeline.task, pipeline.model, memory=Memory()),
            sample(texts),
            Store(path, pipeline.task.plan),
            0.1,
        )
    )


@contextmanager
def served(*arguments):
    with session_for(*arguments) as session, LabelServer(0) as server:
        server.session = session
        threading.Thread(target=server.serve_forever).start()
        try:
            yield server.address
        finally:
            server.shutdown()


def settled(session):
    while (progress := session.progress())["learning"]:
        time.sleep(0.01)
    assert not progress["trouble"]
    return progress


@pytest.fixture(scope="module")
def browser():
    with open_browser() as opened:
        yield opened


def test_checked_rows_improve_the_answers_and_go_straight_into_a_certificate(tmp_path):
    schema, path, texts, right = tickets.schema("queue", "urgent"), tmp_path / "l.csv", tickets.rows(300)[0], []
    with session_for(schema, texts, path, model := tickets.model(knows=["queue"])) as session:
        assert session.progress()["more"] == 63
        for _ in range(120):
            known = tickets.answer((row := session.row())["text"])
            values = [known["queue"], json.dumps(known["urgent"])]
            right.append([control["value"] for control in row["controls"]] == values)
            session.answer(row["id"], values)
            progress = settled(session)
        assert (progress["checked"], progress["random"], progress["left"], progress["more"]) == (120, 60, 180, 0)
        assert progress["accuracy"] > 0.9
    assert sum(right[:10]) < 9 <= sum(right[-10:])
    assert len({row["text"] for row in saved(path)}) == 120
    bound = Extractor(schema, model=model).fit(path, max_error=0.1).fit_report.bound
    assert (bound["rows"], bound["threshold"] is not None) == (42, True)


def test_the_file_keeps_what_a_person_adds_and_another_file_is_left_alone(tmp_path):
    schema = {"type": "object", "properties": {name: {"type": "boolean"} for name in ("text", "error", "audit")}}
    schema["required"], path = list(schema["properties"]), tmp_path / "l.csv"
    with session_for(schema, ["a b", "c\r\nd", "-e"], path) as session:
        session.answer(session.row()["id"], ["true", "false", "true"])
        header, line = path.read_text("utf-8-sig").split("\n", 1)
        path.write_text(f"note,{header}\nmine,{line}")
        with pytest.raises(InputError, match="error needs a value"):
            session.answer(session.row()["id"], ["true", "", "true"])
        with pytest.raises(InputError, match="another tab"):
            session.answer("0", None)
        for _ in range(2):
            session.answer(session.row()["id"], ["true", "false", "true"])
        assert session.row()["id"] is None
    assert [row["note"] for row in saved(path)] == ["mine", "", ""]
    labels = read_labels(path, Extractor(schema)._pipeline.task.plan).labels
    assert labels == [{"text": True, "error": False, "audit": True}] * 3
    with pytest.raises(InputError, match="exists and has no column"):
        session_for(tickets.schema("queue"), ["a"], path)


@pytest.mark.parametrize("width", [1200, 390])
def test_the_keyboard_saves_skips_and_undoes(browser, tmp_path, width):
    schema, path = tickets.schema("queue"), tmp_path / "l.csv"
    schema["properties"] |= {
        "<b>tags</b>": {"type": "array", "items": {"enum": ["late", MARKUP]}},
        "quote": {"enum": [None, MARKUP]},
        "word": {"type": "string", "x-span": True, "pattern": "^refund$"},
    }
    schema["required"] = list(schema["properties"])
    texts, errors = [f"{MARKUP} refund now {n}" for n in range(3)], []
    with served(schema, texts, path) as address, browser.new_page(viewport={"width": width, "height": 700}) as page:
        page.on("pageerror", lambda error: errors.append(error))
        page.on("request", lambda request: request.url.startswith(address) or errors.append(request.url))

        def press(*keys, then):
            expect(page.locator("main")).to_have_attribute("aria-busy", "false")
            for key in keys:
                page.keyboard.press(key)
            expect(page.locator("body")).to_contain_text(then)
            expect(page.locator("main")).to_have_attribute("aria-busy", "false")

        page.goto(address)
        expect(page.locator("#field-0")).to_have_value("billing")
        assert (first := page.inner_text("#text")) in texts
        page.focus("#field-3")
        expect(page.locator("mark").first).to_contain_text("refund")
        page.fill("#field-3", "other")
        press("Enter", then="field word")
        assert not path.exists()
        page.fill("#field-3", "refund")
        page.focus("#field-0")
        late = page.locator("#field-1 input").last.is_checked()
        press("t", "ArrowDown", "ArrowDown", "Space", "Enter", then="1 checked, 0 skipped, 2 left")
        (row,) = saved(path)
        assert (row["text"], row["queue"], row["audit"] in ("true", "false")) == ("'" + first, "tech", True)
        assert ("late" in row["<b>tags</b>"]) is not late
        press("Alt+s", then="1 checked, 1 skipped")
        press("Alt+z", then="1 checked, 0 skipped")
        press(
            "Control+z" if page.evaluate("document.activeElement.tagName") != "TEXTAREA" else "Alt+z", then="0 checked"
        )
        assert (page.inner_text("#text"), page.input_value("#field-0"), saved(path)) == (first, "tech", [])
        page.focus("#field-0")
        press("ArrowRight", "ArrowLeft", "Enter", then="1 checked")
        assert saved(path) == [row]
        page.screenshot(path=tmp_path / "page.png")
        assert page.evaluate("[window.ran, document.documentElement.scrollWidth <= innerWidth]") == [None, True]
    assert not errors


def test_no_other_sites_page_is_answered(tmp_path):
    with served(tickets.schema("queue"), ["refund"], tmp_path / "l.csv") as address:
        assert address.startswith("http://127.0.0.1:")
        as_json = {"Content-Type": "application/json"}
        for route, body, headers in [
            ("row", None, {"Host": "example.org"}),
            ("undo", b"{}", {"Content-Type": "text/plain"}),
            ("undo", b"{}", as_json | {"Origin": "http://example.org"}),
        ]:
            with pytest.raises(urllib.error.HTTPError, match="403"):
                urllib.request.urlopen(urllib.request.Request(address + route, body, headers))
        with pytest.raises(urllib.error.HTTPError, match="400"):
            urllib.request.urlopen(urllib.request.Request(address + "answer", b"[", as_json))


def test_the_command_goes_on_after_a_kill(browser, tiny_folder, tmp_path):
    (tmp_path / "schema.json").write_text(json.dumps(tickets.schema("queue")))
    (tmp_path / "rows.csv").write_text("id;text\n" + "".join(f"{n};refund {n}\n" for n in range(5)) + "5;\n")
    command = [sys.executable, "-m", "fieldwise", "label", "schema.json", "rows.csv", "-o", "l.csv"]
    command += ["--model", tiny_folder, "--embedder", "none", "--threads", "1"]
    for done in (0, 2):
        with subprocess.Popen(command, cwd=tmp_path, stderr=subprocess.PIPE, text=True) as process:
            try:
                address = next(found[0] for line in process.stderr if (found := re.search(r"http://\S+", line)))
                with browser.new_page() as page:
                    page.goto(address)
                    for count in range(done, done + 2):
                        expect(page.locator("#counts")).to_contain_text(f"{count} checked")
                        expect(page.locator("main")).to_have_attribute("aria-busy", "false")
                        page.keyboard.press("Enter")
                    expect(page.locator("#counts")).to_contain_text(f"{done + 2} checked, 0 skipped, {3 - done} left")
            finally:
                process.kill()
    assert len({row["text"] for row in saved(tmp_path / "l.csv")}) == 4


ALWAYS_FITTING = """
from fieldwise.cli.main import main
from fieldwise.core.runtime import DEFAULT_EMBEDDER
from fieldwise.pages.label.session import Session
from fieldwise.runtimes.loading import open_embedder

def learn(self):
    embedder = open_embedder(DEFAULT_EMBEDDER)
    print("fitting", flush=True)
    while True:
        embedder.embed(["a few words"])

Session._learn = learn
main()
"""


def test_ctrl_c_in_the_middle_of_a_fit_ends_cleanly(tiny_folder, tmp_path):
    (tmp_path / "rows.csv").write_text("text\nrefund now\nlate parcel\n")
    command = [sys.executable, "-c", ALWAYS_FITTING, "label", "--field", "urgent:bool", "rows.csv", "-o", "l.csv"]
    command += ["--model", tiny_folder, "--threads", "1"]
    with subprocess.Popen(command, cwd=tmp_path, text=True, stdout=subprocess.PIPE, stderr=subprocess.PIPE) as process:
        assert process.stdout.readline() == "fitting\n"
        assert any("Ctrl-C" in line for line in process.stderr)
        process.send_signal(signal.SIGINT)
        assert (process.wait(60), process.stderr.read()) == (0, "l.csv has 0 checked rows.\n")
