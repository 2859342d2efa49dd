"""The report's page, in a real browser."""

import pytest
from playwright.sync_api import expect
from support import tickets
from support.browser import open_browser
from support.fake import fake_model

from fieldwise import Extractor
from fieldwise.labels.labelled import gather
from fieldwise.reports.assessing import assess, mistakes
from fieldwise.reports.html import report_page

MARKUP = "<img src=x>"
WEAKEST = f"the_customer_asks_for_their_money_back{MARKUP}"


@pytest.mark.parametrize("width", [1200, 390])
def test_a_fields_wrong_rows_are_one_link_away(tmp_path, width):
    """The model says true throughout."""
    schema = {"type": "object", "properties": {name: {"type": "boolean"} for name in ("urgent", WEAKEST, "right")}}
    schema["required"] = list(schema["properties"])
    texts = [f"{text} {MARKUP} {'and more words ' * 20}".strip() for text in tickets.rows(300)[0]]
    labels = [{"urgent": row % 5 > 0, WEAKEST: row % 3 == 0, "right": True} for row in range(len(texts))]
    pipeline = Extractor(schema, model=fake_model(lambda *_: True), embedder=None)._pipeline
    rows = gather(pipeline.task.plan, texts, labels)
    report, judged = assess(pipeline, rows)
    (path := tmp_path / "report.html").write_text(
        report_page(report.to_dict(), MARKUP, mistakes(rows, judged)), "utf-8"
    )

    with open_browser() as browser, browser.new_page(viewport={"width": width, "height": 740}) as page:
        page.goto(path.as_uri())
        page.screenshot(path=tmp_path / "report.png", full_page=True)
        assert page.evaluate("document.documentElement.scrollHeight") < 8 * 740
        assert page.locator("#fields a").all_inner_texts() == ["200 wrong", "60 wrong"]
        page.locator("#fields tr", has_text=WEAKEST).get_by_role("link").click()
        part = page.locator(":target")
        expect(part.locator("h3")).to_contain_text(WEAKEST)
        expect(part.locator("li").first).to_be_in_viewport()
        part.get_by_text("Show 197 more").click()
        wrong = [text for text, label in zip(texts, labels, strict=True) if not label[WEAKEST]]
        assert sorted(part.locator("blockquote").all_inner_texts()) == sorted(wrong)
        assert page.evaluate("[document.images.length, document.documentElement.scrollWidth]") == [0, width]
        part.get_by_role("link", name="All fields").click()
        expect(page.locator("#fields")).to_be_in_viewport()
