"""What a person sees on a PDF's page is read, and nothing else."""

import io
import random
import warnings

import pypdfium2 as pdfium
import pytest
from PIL import Image, ImageDraw, ImageFont
from reportlab.lib.utils import ImageReader
from reportlab.pdfbase.cidfonts import UnicodeCIDFont
from reportlab.pdfbase.pdfmetrics import registerFont, stringWidth
from reportlab.platypus import Paragraph, Table
from support.pdfs import by_hand, cells, pdf, picture, scan, stream

from fieldwise import InputError
from fieldwise.documents.read import document_from_bytes


def read(content):
    with warnings.catch_warnings(action="ignore"):
        return document_from_bytes(content, "a.pdf")


def shown(operators, **parts):
    """After a line that is always seen."""
    return read(by_hand(f"BT /F 12 Tf 50 750 Td (Seen) Tj ET {operators}", **parts)).text.removeprefix("Seen").strip()


def at(text, x=50, y=700, font="F"):
    return f" BT /{font} 12 Tf {x} {y} Td ({text}) Tj ET "


@pytest.fixture
def no_ocr(monkeypatch):
    monkeypatch.setattr("fieldwise.documents.ocr.find_spec", lambda name: None)


LAYER = {"catalog": "/OCProperties<</OCGs[6 0 R]/D<</OFF[6 0 R]>>>>", "resources": "/Properties<</L 6 0 R>>"}
WHITE_OUT = "1 g 45 695 200 18 re f 0 g"


@pytest.mark.parametrize(
    ("operators", "expected"),
    [
        (at("Total 1,480.00") + WHITE_OUT + at("Total 1,265.00"), "Total 1,265.00"),
        (at("Total 9.00") + WHITE_OUT + at("Total 9.00"), "Total 9.00"),
        (at("Total 1,480.00 net") + "1 g 78 696 49.5 16 re f 0 g", "Total | net"),
        (at("Secret") + "45 695 200 18 re f", ""),
        (at("Secret") + "16 w 45 704 m 200 704 l S", ""),
        ("45 695 200 18 re f" + at("Black on black"), ""),
        ("45 695 200 18 re f 1 g" + at("White on black: -1.5"), "White on black: -1.5"),
        ("1 g" + at("White"), ""),
        ("0.8 g" + at("Light grey"), "Light grey"),
        ("3 Tr" + at("No ink"), ""),
        ("1 Tr" + at("Outlined"), "Outlined"),
        ("/Clear gs" + at("Clear"), ""),
        (at("Marked") + "/Tint gs 1 1 0 rg 45 695 200 18 re f", "Marked"),
        ("0 0 10 10 re W n" + at("Clipped"), ""),
        (at("Off the page", y=2000), ""),
        ("BT /F 0.5 Tf 50 700 Td (Too small to see) Tj ET", ""),
        ("/OC/L BDC" + at("On a layer that is off") + "EMC", ""),
    ],
)
def test_the_rendered_page_is_the_judge(operators, expected):
    states = "/ExtGState<</Clear<</ca 0>>/Tint<</ca 0.4>>>>"
    parts = {
        "catalog": LAYER["catalog"],
        "resources": LAYER["resources"] + states,
        "objects": ["<</Type/OCG/Name(a)>>"],
    }
    assert shown(operators, **parts) == expected


@pytest.mark.parametrize("rotation", [0, 90, 180, 270])
def test_a_page_that_is_cropped_and_turned(rotation):
    operators = at("Cut off", y=100) + at("Old") + WHITE_OUT + at("New")
    assert shown(operators, page=f"/CropBox[20 400 600 800]/Rotate {rotation}") == "New"


@pytest.mark.parametrize("seed", range(6))
def test_small_print_on_a_dark_ground_loses_no_dot_or_stroke(seed):
    rng = random.Random(seed)
    lines = ["".join(rng.choice("0123456789il") + rng.choice(".,:;-'/") for _ in range(20)) for _ in range(12)]

    def draw(canvas):
        canvas.setFillGray(0.3)
        canvas.rect(0, 0, 600, 800, fill=1)
        canvas.setFillGray(1)
        for index, line in enumerate(lines):
            canvas.setFont(rng.choice(["Helvetica", "Times-Roman", "Courier"]), rng.uniform(4.5, 10))
            canvas.drawString(rng.uniform(20, 300), 750 - 50 * index + rng.random(), line)

    assert read(pdf(draw)).text.split() == lines


def test_a_font_that_this_machine_lacks_is_not_taken_for_hidden():
    def draw(canvas):
        registerFont(UnicodeCIDFont("HeiseiKakuGo-W5"))
        canvas.rect(0, 0, 600, 800, fill=1)
        canvas.setFillGray(1)
        canvas.setFont("HeiseiKakuGo-W5", 12)
        canvas.drawString(50, 700, "請求書 合計 1,200円")

    assert read(pdf(draw)).text == "請求書 合計 1,200円"


@pytest.mark.parametrize("is_underneath", [False, True])
def test_an_ocr_layer_is_read_in_place_of_its_scan(no_ocr, is_underneath):
    def draw(canvas):
        if not is_underneath:
            scan(canvas)
        for y, words in ((650, "Corner Shop"), (320, "Where the scan is blank")):
            text = canvas.beginText(38, y)
            text.setFont("Helvetica", 30)
            text.setTextRenderMode(0 if is_underneath else 3)
            text.textOut(words)
            canvas.drawText(text)
        if is_underneath:
            scan(canvas)

    document = read(pdf(draw))
    assert (document.text, document.left_out) == ("Corner Shop", ())


START, END = (50 + stringWidth(words, "Helvetica", 12) for words in ("Rent ", "Rent 950"))


@pytest.mark.parametrize(
    ("operators", "expected"),
    [
        (f"{START} 703.5 m {END} 703.5 l S", "Rent ~~950~~ 875"),
        (f"{START} 703 {END - START} 0.6 re f", "Rent ~~950~~ 875"),
        (f"{START} 698.5 m {END} 698.5 l S", "Rent 950 875"),  # an underline
        ("40 703.5 m 500 703.5 l S", "Rent 950 875"),  # a line to write on
        (f"{START} 703.5 m {END} 703.5 l S {WHITE_OUT}" + at("Rent 950 875"), "Rent 950 875"),
    ],
)
def test_struck_out_words_are_marked(operators, expected):
    assert shown(at("Rent 950 875") + operators) == expected


@pytest.mark.parametrize(
    ("annotation", "expected"),
    [
        (f"/StrikeOut/Rect[{START} 697 {END} 711]", "Rent ~~950~~"),
        (f"/Highlight/C[1 1 0]/Rect[{START} 697 {END} 711]", "Rent 950"),
        (f"/Square/IC[1 1 1]/C[1 1 1]/Rect[{START - 1} 695 {END + 2} 713]", "Rent"),
        (f"/Ink/C[1 0 0]/Rect[{START} 700 {END} 707]/InkList[[{START} 703 {END} 704]]", "Rent ~~950~~"),
        ("/FreeText/Contents(a month)/Rect[200 696 300 712]", "Rent 950 | a month"),
        ("/FreeText/F 32/Contents(a month)/Rect[200 696 300 712]", "Rent 950"),
    ],
)
def test_annotations(annotation, expected):
    assert shown(at("Rent 950"), page=f"/Annots[<</Type/Annot/Subtype{annotation}>>]") == expected


def test_a_comment_is_left_out_and_said_to_be():
    note = "/Annots[<</Subtype/Text/Contents(Now 875)/Rect[200 696 220 712]>>]"
    document = read(by_hand(at("Rent 950"), page=note))
    assert (document.text, document.left_out) == ("Rent 950", ("a comment on page 1 (comments are not read)",))


@pytest.mark.parametrize("chosen", [0, 1])
def test_the_fields_of_a_form(chosen):
    story = "The pipe under the sink burst in the night, and the kitchen stood under water by morning."

    def draw(canvas):
        form, options = canvas.acroForm, ["Oak", "Pine"]
        for index, name in enumerate(options):
            form.checkbox(name=name, checked=index == chosen, x=50, y=746 - 20 * index, size=14)
            form.radio(name="wood", value=name, selected=index != chosen, x=50, y=706 - 20 * index, size=14)
            canvas.drawString(70, 750 - 20 * index, name)
            canvas.drawString(70, 710 - 20 * index, name)
        form.choice(name="a", value=options[chosen], options=options, x=50, y=655, height=18)
        form.listbox(name="b", value=options[chosen], options=options, x=50, y=600, height=40)
        form.textfield(name="c", value="40417765", maxlen=8, fieldFlags="comb", x=50, y=560, width=240, height=18)
        form.textfield(name="d", value=story, maxlen=200, x=50, y=530, width=100, height=18)

    first, second, wood = ("☒", "☐", "Oak") if chosen == 0 else ("☐", "☒", "Pine")
    expected = [f"{first} Oak", f"{second} Pine", f"{second} Oak", f"{first} Pine", wood, wood, "40417765", story]
    assert [line for line in read(pdf(draw)).text.splitlines() if line] == expected


@pytest.mark.parametrize(
    ("operators", "expected"),
    [
        ("50 699 10 10 re S", "☐ Cover"),
        ("50 699 10 10 re S 50 699 m 60 709 l 50 709 m 60 699 l S", "☒ Cover"),
        ("50 699 10 10 re S 52 704 m 54 701 l 59 708 l S", "☒ Cover"),
        ("50 699 10 10 re S" + at("X", 51, 699.5), "☒ Cover"),
        ("50 699 10 10 re S" + at("7", 52, 699.5), "7 | Cover"),
        ("50 699 10 10 re f", "Cover"),
        (at("\\376", 55, font="W"), "☒ Cover"),
        (at("\\250", 55, font="W"), "☐ Cover"),
    ],
)
def test_boxes_that_are_printed(operators, expected):
    wingdings = "/W<</Type/Font/Subtype/TrueType/BaseFont/Wingdings-Regular/Encoding/WinAnsiEncoding>>"
    assert shown(operators + at("Cover", 70), fonts=wingdings) == expected


@pytest.mark.parametrize(("code", "is_named"), [("F0FE", True), ("F0B7", False)])
def test_a_box_whose_font_libreoffice_replaced_is_named(code, is_named):
    font = "/O<</Type/Font/Subtype/TrueType/BaseFont/BAAAAA+OpenSymbol/Encoding/WinAnsiEncoding/ToUnicode 6 0 R>>"
    letters = stream(f"1 beginbfchar <41> <{code}> endbfchar")
    document = read(by_hand(at("A", font="O") + at("Furnished", 70), fonts=font, objects=[letters]))
    assert bool(document.left_out) == is_named


def test_a_table_of_ticks_ends_before_the_next_table():
    checks = [("Check", "Pass", "Fail"), ("Brakes", "4", ""), ("Lights", "", "4")]

    def draw(canvas):
        for x, y, text in cells(checks) + cells([("Part", "Amount"), ("Bulb", "6.00")], top=170):
            canvas.setFont("ZapfDingbats" if text == "4" else "Helvetica", 12)
            canvas.drawString(x, 800 - y, "✔" if text == "4" else text)

    assert read(pdf(draw)).text.endswith("Fail: ✔\n\nPart | Amount\nBulb | 6.00")


def test_a_row_with_one_figure_takes_in_its_wrapped_line():
    rows = [(100, "Date", "Details", "Paid"), (125, "7 Mar", "Acme", "18.50"), (138, "", "Ref AB", "")]
    rows += [(163, "8 Mar", "Rent", "21.50")]
    page = [(50 + 180 * column, y, cell) for y, *row in rows for column, cell in enumerate(row)]
    assert "7 Mar | Acme Ref AB | 18.50\n8 Mar" in read(pdf(page)).text


@pytest.mark.parametrize(
    ("operators", "expected"),
    [
        ("[(f) -110 (\\264) 443 (evrier)] TJ", "février"),
        ("[(gar) (c) 420 (\\270) -87 (on)] TJ", "garçon"),
        ("2 2.5 Td (\\264) Tj -2 -2.5 Td (Etat) Tj", "État"),
        ("(d\\264or x^2) Tj", "d´or x^2"),
    ],
)
def test_an_accent_that_is_drawn_over_a_letter(operators, expected):
    assert shown(f"BT /F 12 Tf 50 700 Td {operators} ET") == expected


def test_the_files_of_a_portfolio_are_read_or_named():
    with pdfium.PdfDocument(pdf([(50, 50, "Cover")])) as portfolio:
        portfolio.new_attachment("a.pdf").set_data(pdf([(50, 50, "Total 100.00")]))
        portfolio.new_attachment("b.dwg").set_data(b"\0\1")
        portfolio.save(saved := io.BytesIO())
    document = read(saved.getvalue())
    assert "Attachment: a.pdf" in document.text
    assert "Total 100.00" in document.text
    assert ["b.dwg" in part for part in document.left_out] == [True]


STATEMENT = [("Date", "Details", "Out", "In"), ("1/4", "Rent", "310.00", ""), ("2/4", "Wage", "", "925.50")]


def statement(rows, top=100):
    def draw(canvas):
        for index, row in enumerate(rows):
            y = 800 - top - 16 * index
            for x, cell in zip((50, 120, 300, 420), row, strict=True):  # amounts are set far from their headings
                canvas.drawRightString(x + 90, y, cell) if "." in cell else canvas.drawString(x, y, cell)

    return draw


def test_blank_cells_keep_their_place_also_on_the_next_page():
    document = read(pdf(statement(STATEMENT), statement([("3/4", "Gift", "", "20.00")], top=40)))
    heading = "Date | Details | Out | In"
    first = f"{heading}\n1/4 | Rent | Out: 310.00 |\n2/4 | Wage |  | In: 925.50"
    assert document.text == f"{first}\n\n{heading}\n3/4 | Gift |  | In: 20.00"
    assert document.page_of(document.text.index("Gift")) == 2


def table(rows, *style):
    def draw(canvas):
        made = Table(rows, 80, style=style)
        made.wrapOn(canvas, 600, 800)
        made.drawOn(canvas, 50, 300)

    return read(pdf(draw)).text.splitlines()


@pytest.mark.parametrize("rules", [[], [("GRID", (0, 0), (-1, -1), 0.5, "black")]])
def test_headings_on_two_levels(rules):
    rows = [("Item", "North", "", "South", ""), ("", "Paid", "Due", "Paid", "Due"), ("Oak", "1.00", "", "", "4.00")]
    spans = [("SPAN", (1, 0), (2, 0)), ("SPAN", (3, 0), (4, 0)), ("SPAN", (0, 0), (0, 1))]
    assert table(rows, *spans, *rules, ("ALIGN", (1, 0), (-1, -1), "CENTER")) == [
        "Item | North Paid | North Due | South Paid | South Due",
        "Oak | North Paid: 1.00 |  |  | South Due: 4.00",
    ]


def test_a_table_that_rules_only_its_columns_keeps_its_rows():
    rows = [STATEMENT[0], ("1/4", Paragraph("Rent of the upper flat"), "310.00", ""), STATEMENT[2]]
    rules = [("BOX", (0, 0), (-1, -1), 1, "black"), ("LINEAFTER", (0, 0), (-1, -1), 1, "black")]
    lines = table(rows, *rules, ("LINEBELOW", (0, 0), (-1, 0), 1, "black"), ("VALIGN", (0, 0), (-1, -1), "TOP"))
    assert lines[1:] == ["1/4 | Rent of the upper flat | Out: 310.00 |", "2/4 | Wage |  | In: 925.50"]


def with_picture(image):
    def draw(canvas):
        for x, y, text in cells():
            canvas.drawString(x, 800 - y, text)
        canvas.drawImage(ImageReader(image), 50, 400, 240, 135)

    return pdf(draw, draw)


def test_without_ocr_a_picture_of_text_is_said_to_be_left_out_and_a_plain_one_is_not(no_ocr):
    assert ["picture on page 1" in part and "[ocr]" in part for part in read(with_picture(picture())).left_out] == [
        True
    ]
    assert read(with_picture(Image.linear_gradient("L"))).left_out == ()


@pytest.mark.slow
def test_a_picture_of_text_is_read_in_its_place_with_its_doubt():
    document = read(with_picture(picture()))
    assert [line for line in document.text.splitlines() if line][3:6] == ["Corner Shop", "Milk | 1.20", "TOTAL | 14.75"]
    assert document.left_out == ()


@pytest.mark.slow
def test_a_smudged_figure_is_doubted_and_its_neighbours_are_not():
    image, font = Image.new("L", (640, 120), 255), ImageFont.load_default(36)
    for digit in "06":
        ImageDraw.Draw(image).text((40, 40), f"Total due 14{digit}7 today", 0, font)
    image.save(saved := io.BytesIO(), "PNG")
    document = document_from_bytes(saved.getvalue(), "a.png")
    start = document.text.index("14")
    assert document.confidence_of((start, start + 4)) < 0.95 < document.confidence_of((0, 5))


@pytest.mark.slow
@pytest.mark.parametrize("words", ["Итого к оплате: 12 300", "Tổng cộng: 1.250.000", "חשבונית מס 4471"])
def test_letters_that_ocr_lacks_are_said_to_be_left_out(words):
    try:
        font = ImageFont.truetype("DejaVuSans.ttf", 28)
    except OSError:
        pytest.skip("DejaVu Sans is not installed")
    image = Image.new("L", (760, 90), 255)
    ImageDraw.Draw(image).text((20, 25), words, 0, font)
    image.save(saved := io.BytesIO(), "PNG")
    assert ["script that it lacks" in part for part in read(saved.getvalue()).left_out] == [True]


def test_columns_that_stand_hardly_farther_apart_than_words():
    rows = [
        ("Date", "Details", "Money out", "Money in"),
        ("9 May", "Rent", "875.00", ""),
        ("9 May", "Refund", "", "12.00"),
        ("", "Totals", "875.00", "12.00"),
    ]

    def draw(canvas):
        for index, (date, details, spent, received) in enumerate(rows):
            y = 700 - 20 * index
            canvas.drawString(50, y, date)
            canvas.drawString(57.5 + stringWidth("9 May", "Helvetica", 12), y, details)
            canvas.drawRightString(400, y, spent)
            canvas.drawRightString(407.5 + stringWidth("Money in", "Helvetica", 12), y, received)
        canvas.drawString(50, 624, "Interest is paid monthly.")

    assert [line for line in read(pdf(draw)).text.splitlines() if line] == [
        "Date | Details | Money out | Money in",
        "9 May | Rent | Money out: 875.00 |",
        "9 May | Refund |  | Money in: 12.00",
        "Totals | Money out: 875.00 | Money in: 12.00",
        "Interest is paid monthly.",
    ]


def test_a_table_of_two_columns_of_figures():
    rows = [("Debit", "Credit"), ("100.00", ""), ("", "250.00"), ("30.00", "")]
    assert table(rows) == ["Debit | Credit", "Debit: 100.00 |", "| Credit: 250.00", "Debit: 30.00 |"]


def test_a_box_goes_with_the_nearer_words():
    boxes = "50 699 10 10 re S 150 699 10 10 re S 150 699 m 160 709 l 150 709 m 160 699 l S"
    assert shown(boxes + at("Weekly", 70) + at("Monthly", 170)) == "☐ Weekly | ☒ Monthly"


def test_a_page_that_is_cropped_to_nothing_has_no_text():
    note = "/Annots[<</Subtype/FreeText/Contents(a)/Rect[200 696 220 712]>>]/CropBox[0 0 0.0001 800]"
    with pytest.raises(InputError, match="has no text"):
        read(by_hand(at("Rent 950"), page=note))


def test_two_cells_go_on_with_the_table_of_the_page_before_only_among_its_rows():
    short, full = ("", "Gift", "", "20.00"), ("4/4", "Fee", "2.00", "")
    for title, rows, goes_on in [("", [short] * 3, True), ("Bank", [short, full], True), ("Shop", [short] * 3, False)]:
        text = read(pdf(statement(STATEMENT), statement([(title, "", "", ""), *rows]))).text
        assert ("In: 20.00" in text) == goes_on


@pytest.mark.parametrize(
    ("matrix", "rotation"), [((1, 0, 0, 1, 0, 0), 0), ((0.7, 0, 0, 0.7, 30, 30), 0), ((0, 1, -1, 0, 850, 0), 90)]
)
def test_a_page_reads_the_same_when_it_is_fitted_to_other_paper(matrix, rotation):
    """Browsers give a ligature's letters as an ActualText."""
    ligature = "/Span<</ActualText(fi)>> BDC (h) Tj EMC"
    formula = "(H) Tj /F 8 Tf -3 Ts (2) Tj /F 12 Tf 0 Ts (O at 45 m) Tj /F 8 Tf 5 Ts (2) Tj"
    source = pdfium.PdfDocument(by_hand(f"BT /F 12 Tf 50 700 Td (Gas certi) Tj {ligature} (cate: ) Tj {formula} ET"))
    copy = pdfium.PdfDocument.new()
    form, page = source.page_as_xobject(0, copy).as_pageobject(), copy.new_page(900, 900)
    form.transform(pdfium.PdfMatrix(*matrix))
    page.insert_obj(form)
    page.gen_content()
    page.set_rotation(rotation)
    copy.save(buffer := io.BytesIO())
    assert read(buffer.getvalue()).text == "Gas certificate: H2O at 45 m2"
