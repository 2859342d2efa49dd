import io
import random
import sys

import pytest
from PIL import Image
from reportlab.pdfbase.pdfmetrics import stringWidth
from reportlab.platypus import Paragraph, Table
from support.pdfs import TABLE, cells, pdf, picture, scan

from fieldwise import InputError
from fieldwise.documents import ocr
from fieldwise.documents.layout import page_text
from fieldwise.documents.read import document_from_bytes

ROWS = "\n".join(" | ".join(row) for row in TABLE)


def text_of(*pages):
    return document_from_bytes(pdf(*pages), "a.pdf").text


@pytest.mark.parametrize("seed", range(30))
def test_a_row_is_one_line_in_whatever_order_it_is_drawn(seed):
    rng = random.Random(seed)
    pieces = [(x, y + rng.uniform(-1, 1), text) for x, y, text in cells()]
    assert text_of(rng.sample(pieces, len(pieces)) if seed else sorted(pieces)) == ROWS


@pytest.mark.parametrize("seed", range(30))
def test_a_row_is_one_line_however_its_cells_wrap(seed):
    rng = random.Random(seed)
    words = ["Oak", "Desk", "With", "Drawers", "Assembled", "Upstairs", "Walnut"]
    rows = [(" ".join(rng.choices(words, k=rng.randint(1, 7))), str(count), f"{count}0.50") for count in range(1, 6)]
    style = [("VALIGN", (0, 0), (-1, -1), ("TOP", "MIDDLE", "BOTTOM")[seed % 3])]
    table = Table([TABLE[0], *((Paragraph(name), *rest) for name, *rest in rows)], [100, 60, 60], style=style)

    def draw(canvas):
        table.wrapOn(canvas, 600, 800)
        table.drawOn(canvas, 50, 300)

    assert text_of(draw) == "\n".join(" | ".join(row) for row in [TABLE[0], *rows])


def test_a_wrapped_cell_in_a_table_with_no_padding():
    table = [TABLE[1], ("with a shade",), ("iPad stand", "1", "9.00")]
    assert text_of(cells(table)) == "Desk lamp with a shade | 2 | 1 200.00\niPad stand | 1 | 9.00"


@pytest.mark.parametrize(
    "table",
    [
        [TABLE[0], TABLE[1]],
        [("Lighting",), TABLE[1], TABLE[2], ("Thank you",)],
        [TABLE[1], ("discount", "1", "-5.00")],
        [TABLE[1], ("less deposit", "", "-5.00")],
        [("Words of prose", ",", "->"), ("go on here",)],
    ],
)
def test_a_heading_a_note_or_a_further_amount_is_no_wrapped_cell(table):
    assert text_of(cells(table)) == "\n".join(" | ".join(filter(None, row)) for row in table)


def test_labels_drawn_before_their_values_stay_beside_them():
    table = [("Invoice no", "A-17"), ("Customer", "Birch Ltd"), ("Terms", "Net 30 days")]
    assert text_of(sorted(cells(table))) == "\n".join(" | ".join(row) for row in table)


def test_figures_in_narrow_cells_do_not_run_together():
    assert text_of([(50, 100, "2"), (64, 100, "100.00")]) == "2 | 100.00"


def test_dots_part_cells_and_a_bullet_does_not():
    assert text_of([(50, 100, "\u2022"), (80, 100, "Tea . . . . . . . . 3.10")]) == "\u2022 Tea | 3.10"


def test_two_addresses_are_read_one_after_the_other():
    sides = [("Birch Ltd", "Bill to"), ("4 Mill Road", "Oak & Co"), ("Leeds", "9 High Street")]
    expected = "Birch Ltd\n4 Mill Road\nLeeds\n\nBill to\nOak & Co\n9 High Street\n\n" + ROWS
    assert text_of(sorted(cells(sides, top=20)) + cells()) == expected


@pytest.mark.parametrize("order", [list, sorted])
def test_columns_of_prose_are_read_downward(order):
    lines = [(f"left side of the page, line {i}", f"right side of the page, line {i}") for i in range(5)]
    title = "A heading that is wide enough to reach over both columns"
    text = text_of([(50, 60, title), *order(cells(lines))])
    assert text.split("\n\n") == [title, *("\n".join(column) for column in zip(*lines, strict=True))]


def test_a_row_above_columns_of_small_print_stays_a_row():
    lines = [(f"left side of the page, line {i}", f"right side of the page, line {i}") for i in range(5)]
    text = text_of(cells([("Total", "45.00")], top=85) + sorted(cells(lines)))
    assert text.split("\n\n") == ["Total | 45.00", *("\n".join(column) for column in zip(*lines, strict=True))]


@pytest.mark.parametrize("degrees", [90, 180, 270])
def test_a_page_on_its_side(degrees):
    def draw(canvas):
        canvas.translate(300, 400)
        canvas.rotate(degrees)
        for x, y, text in cells():
            canvas.drawString(x - 260, -y, text)

    assert text_of(draw) == ROWS


@pytest.mark.parametrize("degrees", [40, 90])
def test_a_watermark_stays_out_of_the_rows(degrees):
    def draw(canvas):
        for x, y, text in cells():
            canvas.drawString(x, 800 - y, text)
        canvas.translate(150, 660)
        canvas.rotate(degrees)
        canvas.drawString(0, 0, "COPY ONLY")

    assert text_of(draw) == ROWS + "\n\nCOPY ONLY"


def test_columns_with_a_narrow_gutter():
    line = "the same words go on and on"
    pieces = [
        (x, 100 + 14 * i, f"{line} {i}") for x in (50, 62 + stringWidth(f"{line} 0", "Helvetica", 12)) for i in range(3)
    ]
    assert text_of(pieces) == "\n\n".join(["\n".join(f"{line} {i}" for i in range(3))] * 2)


def test_pages_are_remembered_and_a_blank_one_counts():
    document = document_from_bytes(pdf([(50, 50, "First café")], [], [(50, 50, "Third")]), "no suffix")
    assert [document.page_of(document.text.index(word)) for word in ("First", "café", "Third")] == [1, 1, 3]


def test_what_was_typed_into_a_form_is_read():
    def draw(canvas):
        canvas.drawString(50, 700, "Total")
        canvas.acroForm.textfield(name="total", value="88.10", x=200, y=694, height=20)

    assert text_of(draw) == "Total | 88.10"


@pytest.mark.parametrize(
    ("name", "make", "message"),
    [
        ("a.pdf", lambda: pdf(cells(), encrypt="secret"), "a.pdf is encrypted; .*password"),
        ("a.pdf", lambda: pdf(cells())[:300], "a.pdf is a damaged PDF"),
        ("a.pdf", lambda: b"<html>Sign in to download</html>", "a.pdf is a damaged PDF"),
        ("a.pdf", lambda: pdf([]), "has no text"),
        ("a.pdf", lambda: pdf(*[[]] * 2001), "limit of 2,000 pages"),
        ("a.pdf", lambda: pdf(cells(), scan), r"page 2 of a.pdf is a scan.*\[ocr\]"),
        ("a.pdf", lambda: pdf(lambda canvas: (scan(canvas), canvas.drawString(9, 9, "Page 1"))), "is a scan"),
        ("a.jpg", lambda: b"\xff\xd8\xff", r"is an image.*\[ocr\]"),
    ],
)
def test_what_a_plain_install_cannot_read_names_the_cause(monkeypatch, name, make, message):
    monkeypatch.setattr("fieldwise.documents.ocr.find_spec", lambda name: None)
    with pytest.raises(InputError, match=message):
        document_from_bytes(make(), name)


@pytest.mark.slow
def test_a_scanned_page_among_others():
    document = document_from_bytes(pdf(cells(), scan), "a.pdf")
    assert document.text == ROWS + "\n\nCorner Shop\nMilk | 1.20\nTOTAL | 14.75"
    assert document.page_of(document.text.index("14.75")) == 2


@pytest.mark.parametrize("degrees", [4, 180])
@pytest.mark.slow
def test_a_photograph_that_is_not_straight(degrees):
    buffer = io.BytesIO()
    picture().rotate(degrees, Image.Resampling.BICUBIC, fillcolor="white").save(buffer, "JPEG")
    text = document_from_bytes(buffer.getvalue(), "a.jpg").text
    assert [line for line in text.splitlines() if line] == ["Corner Shop", "Milk | 1.20", "TOTAL | 14.75"]


@pytest.mark.parametrize("rise", [-4, -3, 0, 3, 4])
def test_rows_hold_where_the_detectors_boxes_slant_and_the_page_does_not(rise):
    found = [(50 + 700 * i, 30 * j, cell) for j, row in enumerate(TABLE) for i, cell in enumerate(row)]
    boxes = [[(x, y), (x + 200, y + rise), (x + 200, y + rise + 24), (x, y + 24)] for x, y, _ in found]
    assert (
        page_text(ocr._pieces([ocr._Line(cell, box, 1.0) for (*_, cell), box in zip(found, boxes, strict=True)]))
        == ROWS
    )


@pytest.mark.slow
def test_a_scan_with_16_bits_of_grey():
    shades = picture().convert("L").convert("I").point(lambda shade: 8000 + 200 * shade)
    shades.convert("I;16").save(buffer := io.BytesIO(), "TIFF")
    assert "TOTAL | 14.75" in document_from_bytes(buffer.getvalue(), "a.tif").text


@pytest.mark.slow
def test_an_image_that_is_damaged_or_too_large():
    buffer = io.BytesIO()
    Image.new("1", (10_000, 9_000)).save(buffer, "PNG")
    with pytest.raises(InputError, match="pixels; scale it down"):
        document_from_bytes(buffer.getvalue(), "a.png")
    with pytest.raises(InputError, match="not a readable image"):
        document_from_bytes(b"\x89PNG and no more", "a.png")


def test_an_ocr_extra_that_lacks_a_library_does_not_blame_the_file(monkeypatch):
    monkeypatch.setattr("fieldwise.documents.ocr.find_spec", lambda name: True)
    monkeypatch.setitem(sys.modules, "rapidocr", None)
    ocr._engine.cache_clear()
    with pytest.raises(InputError, match=r"ocr extra cannot be loaded.*libgl1"):
        text_of(scan)
