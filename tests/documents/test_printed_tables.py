"""Random tables with blank and merged cells, printed to PDF by real programs, keep each cell under its heading."""

import os
import random
import shutil
import subprocess
from typing import NamedTuple

import docx
import pytest
from docx.enum.text import WD_ALIGN_PARAGRAPH

from fieldwise import read_document

pytestmark = pytest.mark.slow

WORDS = ["oak", "desk", "lamp", "cable", "rent", "salary", "repair", "paper", "toner", "freight", "refund", "chair"]
OF_WORDS, OF_FIGURES = ["Details", "Payee", "Note"], ["Debit", "Credit", "Balance", "Tax", "Paid out", "Units", "Fee"]
TABLES = 24
SEED = int(os.environ.get("TABLES_SEED", "0"))


class Table(NamedTuple):
    headings: list[str]
    rows: list[list[str]]
    merged: dict[tuple[int, int], tuple[int, int]]  # from a body cell to its rows and columns
    is_ruled: bool
    repeats_headings: bool
    figures_at: str
    headings_at: str | None  # None for as their cells are

    def covered(self):
        areas = self.merged.items()
        return {
            (r + i, c + j) for (r, c), (down, across) in areas for i in range(down) for j in range(across) if i or j
        }

    def alignment(self, column, *, is_heading):
        return (is_heading and self.headings_at) or (self.figures_at if self.headings[column] in OF_FIGURES else "left")


def random_tables(seed):
    """No figure, and no first word of a cell, is in two cells, so each can be found again."""
    rng = random.Random(seed)
    numbers = iter(rng.sample(range(100, 99_999), 20_000))

    def cell(heading):
        if heading in OF_FIGURES:
            return f"{next(numbers) / 100 + rng.choice([0, 0, 0, 25_000]):,.2f}"
        code = "".join("bcdfghjklm"[int(digit)] for digit in str(next(numbers)))
        return " ".join([code.title(), *rng.choices(WORDS, k=rng.choice([0, 0, 1, 1, 3]))])

    for _ in range(TABLES):
        headings = ["Item", *rng.sample(OF_WORDS, rng.randint(0, 1)), *rng.sample(OF_FIGURES, rng.randint(2, 4))]
        count = rng.choice([3, 5, 8, 12, 45])
        rows = [
            [cell(h) if rng.random() > (0.3 if h != "Item" else 0.1) else "" for h in headings] for _ in range(count)
        ]
        styles = rng.choice(["right", "right", "left", "center"]), rng.choice([None, None, "left", "center"])
        table = Table(headings, rows, {}, rng.random() < 0.5, rng.random() < 0.5, *styles)
        for row in range(1, count - 1, 3):
            if (kind := rng.random()) < 0.4:
                table.merged[row, 0] = (2, 1) if kind < 0.2 else (1, 2)
                rows[row][0] = cell("Item")
        for row, column in table.covered():
            rows[row][column] = ""
        yield table


def as_html(tables, *, is_narrow=False):
    """A narrow table is only as wide as its cells, so its columns nearly touch."""
    padding, width = ("2px 4px", "") if is_narrow else ("3px 8px", "width=100%")
    parts = [f"<!doctype html><style>td, th {{padding: {padding}}} table {{border-collapse: collapse}}</style>"]
    for number, table in enumerate(tables):
        head = "".join(
            f"<th align={table.alignment(c, is_heading=True)}>{h}</th>" for c, h in enumerate(table.headings)
        )
        parts.append(f"<h3>Table {number}</h3><table {width} cellpadding=4 border={int(table.is_ruled)}>")
        parts.append(f"<thead><tr>{head}</tr></thead>" if table.repeats_headings else f"<tr>{head}</tr>")
        for r, row in enumerate(table.rows):
            parts.append("<tr>")
            for c, text in enumerate(row):
                down, across = table.merged.get((r, c), (1, 1))
                if (r, c) not in table.covered():
                    align = table.alignment(c, is_heading=False)
                    parts.append(f"<td rowspan={down} colspan={across} align={align}>{text}</td>")
            parts.append("</tr>")
        parts.append("</table>")
    return "".join(parts)


def save_docx(tables, path):
    document = docx.Document()
    for number, table in enumerate(tables):
        document.add_heading(f"Table {number}", 3)
        made = document.add_table(len(table.rows) + 1, len(table.headings), "Table Grid" if table.is_ruled else None)
        cells = [row.cells for row in made.rows]
        for (r, c), (down, across) in table.merged.items():
            cells[r + 1][c].merge(cells[r + down][c + across - 1])
        for r, row in enumerate([table.headings, *table.rows]):
            for c, text in ((c, text) for c, text in enumerate(row) if text):
                paragraph = cells[r][c].paragraphs[0]
                paragraph.text = text
                paragraph.alignment = WD_ALIGN_PARAGRAPH[table.alignment(c, is_heading=not r).upper()]
        if table.repeats_headings:
            made.rows[0]._tr.get_or_add_trPr().append(docx.oxml.OxmlElement("w:tblHeader"))
    document.save(path)


def misplaced(tables, text):
    """A cell is under its heading if it names it, or has its place in the nearest line of headings above."""
    found, headings = {}, []
    for line in text.splitlines():
        cells = [cell.strip() for cell in line.split("|")]
        if cells[0] == "Item":
            headings = cells
        for index, cell in enumerate(cells):
            named, _, value = cell.rpartition(": ")
            is_placed = len(cells) in (1, len(headings)) and headings
            for word in value.split():
                found.setdefault(word, set()).add(named or (headings[index] if is_placed else None))
    cells = [(h, text) for table in tables for row in table.rows for h, text in zip(table.headings, row, strict=True)]
    cells = [(heading, text) for heading, text in cells if text]
    return [(h, text) for h, text in cells if h not in found.get(text.split()[0], ())], len(cells)


def check(tables, path):
    wrong, count = misplaced(tables, read_document(path).text)
    print(f"{path.name}: {count - len(wrong)} of {count} cells are under their heading")
    assert len(wrong) <= 0.02 * count, wrong


@pytest.mark.skipif(not shutil.which("soffice"), reason="LibreOffice is not on PATH")
def test_tables_printed_by_libreoffice(tmp_path):
    in_word, in_html = list(random_tables(SEED + 1)), list(random_tables(SEED + 2))
    save_docx(in_word, tmp_path / "word.docx")
    (tmp_path / "page.html").write_text(as_html(in_html))
    command = [
        "soffice",
        f"-env:UserInstallation={(tmp_path / 'profile').as_uri()}",
        "--headless",
        "--convert-to",
        "pdf",
    ]
    subprocess.run([*command, "word.docx", "page.html"], cwd=tmp_path, check=True, capture_output=True)
    check(in_word, tmp_path / "word.pdf")
    check(in_html, tmp_path / "page.pdf")


@pytest.mark.parametrize(("seed", "is_narrow"), [(3, False), (4, True)])
def test_tables_printed_by_chromium(tmp_path, seed, is_narrow):
    pytest.importorskip("playwright")
    from support.browser import open_browser

    tables = list(random_tables(SEED + seed))
    with open_browser() as browser:
        page = browser.new_page()
        page.set_content(as_html(tables, is_narrow=is_narrow))
        page.pdf(path=tmp_path / "chromium.pdf", margin=dict.fromkeys(("top", "right", "bottom", "left"), "2cm"))
    check(tables, tmp_path / "chromium.pdf")
