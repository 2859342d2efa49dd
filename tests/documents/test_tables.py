import random

import pytest
from support.office import read, run, word

from fieldwise import InputError, read_document
from fieldwise.documents.tables import Cell, table_text

HEADINGS = ["Date", "Details", "Debit", "Credit"]


@pytest.mark.parametrize(
    ("rows", "lines"),
    [
        ([["Item", "Qty", "Sum"], ["Lamp", "2", "8.00"]], ["Item | Qty | Sum", "Lamp | 2 | 8.00"]),
        (
            [HEADINGS, ["3 May", "Pay", "", "90.00"], ["4 May", "Rent", "70.00", ""], [Cell("Total", 3), "90.00"]],
            [
                *("Date | Details | Debit | Credit", "3 May | Pay |  | Credit: 90.00", "4 May | Rent | Debit: 70.00 |"),
                *("", "Total | Credit: 90.00"),
            ],
        ),
        ([["Debit", "Credit"], ["1.00", ""], ["", "2.00"]], ["Debit | Credit", "Debit: 1.00 |", "| Credit: 2.00"]),
        (
            [["Item", "Qty", "Sum"], ["Total care", "1", "5.00"], ["", "VAT", "1.00"], ["", "Total", "6.00"]],
            ["Item | Qty | Sum", "Total care | 1 | 5.00", "", "VAT | 1.00", "Total | 6.00"],
        ),
        (
            [[Cell("May", 3)], [Cell("Item", rows=2), Cell("Price", 2)], ["Net", "VAT 20%"], ["Lamp", "", "2.00"]],
            ["May", "Item | Price Net | Price VAT 20%", "Lamp |  | Price VAT 20%: 2.00"],
        ),
        ([["", "Yes", "No"], ["Smokes", "", "X"]], ["| Yes | No", "Smokes |  | No: X"]),
        ([["Name", "Ann Lee"], ["Phone", "0123"], ["Fax", ""]], ["Name | Ann Lee", "Phone | 0123", "Fax"]),
        ([["", "Fee", "", "5.00", ""]], ["Fee | 5.00"]),
    ],
)
def test_a_table_as_text(rows, lines):
    assert table_text(rows).split("\n") == lines


def test_spans_cannot_multiply_a_small_table():
    with pytest.raises(InputError, match="2,000,000 cells"):
        table_text([[Cell("a", 1000, 1000)]] * 1000)


def random_table(rng):
    """Rows of (text, column, columns, rows), with None for the text of a place that is covered from above."""
    width, height = rng.randint(3, 6), rng.randint(2, 6)
    rows = [[(f"Head{'abcdef'[c]}", c, 1, 1) for c in range(width)], *([] for _ in range(height))]
    for index in range(1, height + 1):
        column = 0
        while column < width:
            taken = {cell[1] for cell in rows[index]}
            if column not in taken:
                across = 2 if column + 1 < width and column + 1 not in taken and rng.random() < 0.15 else 1
                down = 2 if across == 1 and index < height and rng.random() < 0.15 else 1
                text = f"{index}{column}.50" if rng.random() < 0.7 or (index, column) == (1, 0) else ""
                rows[index].append((text, column, across, down))
                if down == 2:
                    rows[index + 1].append((None, column, 1, 1))
                column += across - 1
            column += 1
    return [sorted(row, key=lambda cell: cell[1]) for row in rows]


def as_html(rows):
    cells = ("".join(f"<td colspan={c} rowspan={r}>{t}" for t, _, c, r in row if t is not None) for row in rows)
    return "<table><tr>" + "<tr>".join(cells)


def as_docx(rows):
    def cell(text, _, across, down):
        merge = "<w:vMerge/>" if text is None else '<w:vMerge w:val="restart"/>' if down > 1 else ""
        return f'<w:tc><w:tcPr><w:gridSpan w:val="{across}"/>{merge}</w:tcPr><w:p>{run(text or "")}</w:p></w:tc>'

    return word("<w:tbl>" + "".join(f"<w:tr>{''.join(cell(*c) for c in row)}</w:tr>" for row in rows) + "</w:tbl>")


@pytest.mark.parametrize("seed", range(30))
def test_every_cell_of_a_random_table_is_under_its_heading(seed):
    rows = random_table(random.Random(seed))
    text = read(as_html(rows), "a.html").text
    assert text == read(as_docx(rows), "a.docx").text
    headings, *body = ([cell.strip() for cell in line.split("|")] for line in text.split("\n"))
    found = {(cell, heading) for row in body for cell, heading in zip(row, headings, strict=False) if cell}
    expected = {(text, rows[0][column][0]) for row in rows[1:] for text, column, _, _ in row if text}
    assert {(cell.removeprefix(f"{heading}: "), heading) for cell, heading in found} == expected


def test_a_bar_in_a_cell_starts_no_column(tmp_path):
    rows = ("<th>Item<th>Debit<th>Credit", "<td>A | B<td>5<td>6")
    (path := tmp_path / "a.html").write_text("<table>" + "".join(f"<tr>{row}" for row in rows))
    assert [line.count("|") for line in read_document(path).text.strip().split("\n")] == [2, 2]
