"""`fieldwise label` in a real browser, at desktop and phone width."""

import json
import os
import re
import signal
import subprocess
import sys
import urllib.error
import urllib.request
from contextlib import contextmanager

import pytest
from playwright.sync_api import expect
from support import tickets
from support.browser import open_browser
from support.fake import fake_model
from support.fitting import full_questions, word_embedder  # noqa: F401
from support.labelling import answer, saved, served, session_for

from fieldwise.pages.label.store import row_id

MARKUP = "=1+1 😀 <img src=/x onerror=window.ran=1></article>"
QUEUE = tickets.schema("queue")


@pytest.fixture(scope="module")
def browser():
    with open_browser() as opened:
        yield opened


@pytest.fixture(params=[1200, 390])
def open_tab(browser, request):
    """Every tab is also checked for errors, for requests to others, and for its width."""
    problems = []

    def opened(address):
        page = context.new_page()
        page.on("pageerror", lambda error: problems.append(error))
        page.on("request", lambda asked: asked.url.startswith((address, "data:")) or problems.append(asked.url))
        page.goto(address)
        return ready(page)

    with browser.new_context(viewport={"width": request.param, "height": 700}) as context:
        yield opened
        for page in context.pages:
            assert page.evaluate("[window.ran, document.documentElement.scrollWidth <= innerWidth]") == [None, True]
    assert not problems


def ready(page):
    expect(page.locator("main")).to_have_attribute("aria-busy", "false")
    return page


def press(page, *keys):
    for key in keys:
        page.keyboard.press(key)
    ready(page)


def click(page, name):
    page.get_by_role("button", name=name).click()
    ready(page)


def check(page, queue="tech"):
    text = page.inner_text("#text")
    page.select_option("#field-0", queue)
    click(page, "Save")
    return text


def with_fields(**fields):
    return {"type": "object", "properties": fields, "required": list(fields)}


def texts_of(pattern, *, audit):
    """Those that the page will, or will not, take for audit rows."""
    return [text for text in map(pattern.format, range(20)) if int(row_id(text)[-1], 16) % 2 == audit]


def test_the_keyboard_saves_skips_and_goes_back(open_tab, tmp_path):
    schema = with_fields(
        queue=tickets.FIELDS["queue"],
        **{"<b>tags</b>": {"type": "array", "items": {"enum": ["late", MARKUP]}}},
        quote={"enum": [None, MARKUP]},
        word={"type": "string", "x-span": True, "pattern": "^refund$"},
    )
    texts, path = texts_of(MARKUP + " refund now {}", audit=False)[:3], tmp_path / "l.csv"
    with served(schema, texts, path) as address:
        page = open_tab(address)
        expect(page.locator("#field-0")).to_have_value("billing")
        assert (first := page.inner_text("#text")) in texts
        page.focus("#field-3")
        expect(page.locator("mark").first).to_contain_text("refund")
        page.screenshot(path=tmp_path / "page.png")
        page.focus("#field-0")
        late = page.locator("#field-1 input").last.is_checked()
        press(page, "t", "ArrowDown", "ArrowDown", "Space", "Enter")
        (row,) = saved(path)
        assert (row["text"], row["queue"], "late" in row["<b>tags</b>"]) == ("'" + first, "tech", not late)
        press(page, "Alt+s")
        expect(page.locator("#counts")).to_contain_text("1 checked, 1 skipped, 1 left")
        before = path.read_bytes()
        for key in ("Control+z", "Alt+z", "Alt+z"):
            page.focus("#field-0")
            press(page, key)
        assert (page.inner_text("#text"), page.input_value("#field-0"), path.read_bytes()) == (first, "tech", before)
        page.focus("#field-0")
        press(page, "ArrowRight", "ArrowLeft", "Enter")
        assert path.read_bytes() == before


def test_a_row_ten_back_is_mended_and_none_leaves_the_file(open_tab, tmp_path):
    texts, path = tickets.rows(20)[0], tmp_path / "l.csv"
    with session_for(QUEUE, texts, path) as session:
        for _ in range(10):
            answer(session, session.row("a"), ["tech"])
    first, *others = saved(path)
    with served(QUEUE, texts, path) as address:
        page = open_tab(address)
        waiting = page.inner_text("#text")
        page.select_option("#field-0", "shipping")
        click(page, "Rows")
        expect(page.locator("#list button")).to_have_count(10)
        page.screenshot(path=tmp_path / "rows.png")
        page.get_by_role("searchbox").fill(first["text"].upper())
        expect(page.locator("#list button")).to_have_count(1)
        click(page, first["text"])
        assert check(page, "billing") == first["text"]
        assert saved(path) == [first | {"queue": "billing"}, *others]
        page.reload()
        assert (ready(page).inner_text("#text"), page.input_value("#field-0")) == (waiting, "shipping")
        click(page, "Back")
        click(page, "Leave as it is")
        assert saved(path)[0]["reviewed"] == "yes"
        click(page, "Back")
        click(page, "Mark as skipped")
        assert saved(path) == [first | {"queue": "billing", "reviewed": "skipped"}, *others]


def test_no_double_click_or_held_key_saves_a_row_unseen(open_tab, tmp_path):
    with served(QUEUE, texts_of("refund {}", audit=False), path := tmp_path / "l.csv") as address:
        page = open_tab(address)
        page.hover("#save")
        for count in (1, 2):  # so slow that the next row is ready for its second half
            page.mouse.down(click_count=count)
            page.mouse.up(click_count=count)
            ready(page)
        assert len(saved(path)) == 1
        for _ in range(3):
            page.keyboard.down("Enter")
            ready(page)
        page.keyboard.up("Enter")
        assert len(saved(path)) == 2
        page.evaluate("""() => new MutationObserver((_, observer) => {
            observer.disconnect();
            setTimeout(() => document.getElementById("save").click(), 100);
        }).observe(document.getElementById("fields"), { childList: true })""")
        press(page, "Enter")
        assert len(saved(path)) == 3


def test_fields_below_the_screen_are_shown_before_they_are_saved(open_tab, tmp_path):
    schema = with_fields(**{f"flag_{number}": {"type": "boolean"} for number in range(20)})
    texts, path = texts_of("refund {}", audit=True), tmp_path / "l.csv"
    with served(schema, texts, path, fake_model(lambda *_: True)) as address:
        page = open_tab(address)
        press(page, "t", "Enter")
        expect(page.locator("#message")).to_contain_text("had not been on screen")
        for line in page.locator(".field").all():
            line.scroll_into_view_if_needed()
        click(page, "Save")
        expect(page.locator("#field-1-problem")).to_have_text("Pick an option.")
        assert not path.exists()
        press(page, "Alt+n", "Enter")
        assert [saved(path)[0][name] for name in schema["properties"]] == ["true", *["false"] * 19]


def test_two_people_have_their_own_rows_and_their_own_way_back(open_tab, tmp_path):
    with served(QUEUE, tickets.rows(20)[0], path := tmp_path / "l.csv") as address:
        one, other = open_tab(address), open_tab(address)
        texts = [check(one), check(other), one.inner_text("#text"), other.inner_text("#text")]
        assert len(set(texts)) == 4
        click(one, "Back")
        assert (one.inner_text("#text"), len(saved(path))) == (texts[0], 2)
        click(other, "Rows")
        click(other, texts[0])
        check(other, "shipping")
        check(one, "billing")
        expect(one.locator("#message")).to_contain_text("Someone else saved this row")
        assert (one.input_value("#field-0"), saved(path)[0]["queue"]) == ("shipping", "shipping")


def test_values_are_set_with_the_mouse_and_a_wrong_one_is_told_by_its_field(open_tab, tmp_path):
    schema = with_fields(
        total={"type": "number"},
        due={"type": "string", "format": "date"},
        email={"type": ["string", "null"], "format": "email"},
        at={"type": "string", "format": "time-local"},
    )
    texts, path = texts_of("1,284.50 is due on 14 March 2025, ref {}", audit=True), tmp_path / "l.csv"
    with served(schema, texts, path, fake_model(lambda *_: None)) as address:
        page = open_tab(address)
        expect(page.locator("#about")).to_contain_text("its answers are not shown")
        assert [page.get_attribute(f"#field-{index}", "type") for index in (0, 1, 3)] == ["number", "date", "time"]
        page.locator("#text").dblclick(position={"x": 30, "y": 28})
        page.get_by_role("button", name="Use selection").first.click()
        expect(page.locator("#field-0")).to_have_value("1284.5")
        for index, entry in enumerate(["2025-03-14", "ada@", "09:30"], start=1):
            page.fill(f"#field-{index}", entry)
        click(page, "Save")
        expect(page.locator("#field-2-problem")).to_have_text("Write an email address, as in name@example.com.")
        expect(page.locator("#field-2-problem")).to_be_in_viewport()
        page.screenshot(path=tmp_path / "values.png")
        page.get_by_label("none").check()
        click(page, "Save")
        assert [saved(path)[0][name] for name in schema["properties"]] == ["1284.5", "2025-03-14", "", "09:30:00"]


def test_a_computed_field_follows_the_answers_and_is_not_asked_for(open_tab, tmp_path):
    route = {"enum": ["finance", "desk"], "x-computed": "queue == 'billing' ? 'finance' : 'desk'"}
    schema, path = with_fields(queue=tickets.FIELDS["queue"], route=route), tmp_path / "l.csv"
    with served(schema, texts_of("refund {}", audit=True), path) as address:
        page = open_tab(address)
        expect(page.locator("output")).to_have_text("…")
        expect(page.locator("#fields .field")).to_have_count(1)
        page.select_option("#field-0", "billing")
        expect(page.locator("output")).to_have_text("finance")
        click(page, "Save")
    assert list(saved(path)[0]) == ["text", "queue", "audit", "reviewed"]


def test_an_older_copy_saved_over_the_file_is_noticed(open_tab, tmp_path):
    with served(QUEUE, tickets.rows(20)[0], path := tmp_path / "l.csv") as address:
        page = open_tab(address)
        check(page)
        older = path.read_bytes()
        for _ in range(3):
            check(page)
        rows = saved(path)
        path.write_bytes(older)
        expect(page.locator("#notice")).to_contain_text("without 3 checked rows, now put back")
        assert saved(path) == rows
        click(page, "Dismiss")
        expect(page.locator("#notice")).to_be_hidden()


def test_an_old_file_is_asked_for_the_new_field_alone(open_tab, tmp_path):
    (path := tmp_path / "l.csv").write_text("text,queue,audit,reviewed\nrefund now,tech,true,AB\n")
    with served(tickets.schema("queue", "urgent"), ["parcel later"], path) as address:
        page = open_tab(address)
        assert page.locator(".field:visible .name").all_inner_texts() == ["urgent"]
        press(page, "t", "Enter")
        assert list(saved(path)[0].values()) == ["refund now", "tech", "true", "true", "AB"]


def test_only_the_whole_address_is_answered_and_no_other_sites_page(tmp_path):
    with served(QUEUE, ["refund"], tmp_path / "l.csv") as address:
        assert address.startswith("http://127.0.0.1:")
        as_json, body = {"Content-Type": "application/json"}, b'{"person": "a"}'
        assert json.load(urllib.request.urlopen(urllib.request.Request(address + "row", body, as_json)))["text"]
        for url, sent, headers in [
            (address.replace("token/", ""), None, {}),
            (address.replace("token/", "row"), body, as_json),
            (address.replace("token/", "other/row"), body, as_json),
            (address, None, {"Host": "example.org"}),
            (address + "row", body, {"Content-Type": "text/plain"}),
            (address + "row", body, as_json | {"Origin": "http://example.org"}),
        ]:
            with pytest.raises(urllib.error.HTTPError, match="403"):
                urllib.request.urlopen(urllib.request.Request(url, sent, headers))
        with pytest.raises(urllib.error.HTTPError, match="400"):
            urllib.request.urlopen(urllib.request.Request(address + "answer", b"[", as_json))


def test_open_tabs_go_on_after_a_kill(open_tab, tiny_folder, tmp_path):
    (tmp_path / "schema.json").write_text(json.dumps(QUEUE))
    (tmp_path / "rows.csv").write_text("id;text\n" + "".join(f"{n};refund {n}\n" for n in range(7)) + "7;\n")
    command = [sys.executable, "-m", "fieldwise", "label", "schema.json", "rows.csv", "-o", "l.csv"]
    command += ["--model", tiny_folder, "--embedder", "none", "--threads", "1"]

    @contextmanager
    def running():
        with subprocess.Popen(command, cwd=tmp_path, stderr=subprocess.PIPE, text=True) as process:
            try:
                yield next(found[0] for line in process.stderr if (found := re.search(r"http://\S+", line)))
            finally:
                process.kill()

    with running() as address:
        one, other = open_tab(address), open_tab(address)
        texts = [check(one)]
    texts.append(check(one, "shipping"))
    expect(one.locator("#message")).to_contain_text("The command has stopped")
    with running() as again:
        assert again == address
        expect(one.locator("#message")).to_be_hidden()
        click(one, "Save")
        texts.append(check(other))
        expect(other.locator("#counts")).to_contain_text("3 checked, 0 skipped, 4 left")
    rows = [(row["text"], row["queue"]) for row in saved(tmp_path / "l.csv")]
    assert rows == list(zip(texts, ["tech", "shipping", "tech"], strict=True))
    bookmarks = os.scandir(os.path.join(os.environ["FIELDWISE_CACHE"], "pages"))
    assert {entry.stat().st_mode & 0o777 for entry in bookmarks} == {0o600}


ALWAYS_FITTING = """
from fieldwise.cli.main import main
from fieldwise.core.runtime import DEFAULT_EMBEDDER
from fieldwise.pages.label.learner import Learner
from fieldwise.runtimes.loading import open_embedder

def learn(self):
    embedder = open_embedder(DEFAULT_EMBEDDER)
    print("fitting", flush=True)
    while True:
        embedder.embed(["a few words"])

Learner._learn = learn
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
