"""What is drawn through, beside and around the words of a PDF."""

import warnings

import pytest
from support.pdfs import by_hand, stream

from fieldwise.documents.read import document_from_bytes


def read(operators, **parts):
    with warnings.catch_warnings(action="ignore"):
        return document_from_bytes(by_hand(operators, **parts), "a.pdf")


def at(text, x=50, y=700, size=12):
    return f" BT /F {size} Tf {x} {y} Td ({text}) Tj ET "


RENT = at("Rent 950.00 875.00")  # the first amount reaches from 79 to 115
WAVE = "79 704 m " + " ".join(f"{x + 2} 710 {x + 4} 698 {x + 6} 704 c" for x in range(79, 115, 6))
RING = "76 704 m 76 715 118 715 118 704 c 118 693 76 693 76 704 c"


@pytest.mark.parametrize(
    "operators",
    [
        "78 698 m 116 711 l S",
        "78 698 m 116 711 l 78 711 m 116 698 l S",
        WAVE + " S",
        "79 700 m 88 709 l 94 700 l 103 709 l 108 700 l 115 709 l S",
        "78 698 m 116 710 l 116 711 l 78 699 l f",
        "/Pattern cs /Wave scn 79 702 36 3.8 re f",
    ],
    ids=["slant", "cross", "wave", "scribble", "outline", "pattern"],
)
def test_a_stroke_along_words_strikes_them_out(operators):
    tile = "/PatternType 1/PaintType 1/TilingType 1/BBox[0 0 4 4]/XStep 4/YStep 4/Resources<<>>"
    wave = stream("0 0 m 2 4 l 4 0 l S", tile)
    document = read(RENT + operators, resources="/Pattern<</Wave 6 0 R>>", objects=[wave])
    assert (document.text, document.left_out) == ("Rent ~~950.00~~ 875.00", ())


def test_ink_that_slants_through_words_strikes_them_out():
    ink = "/Annots[<</Subtype/Ink/C[1 0 0]/Rect[76 696 118 713]/InkList[[78 698 95 706 116 711]]>>]"
    assert read(RENT, page=ink).text == "Rent ~~950.00~~ 875.00"


@pytest.mark.parametrize(
    "operators",
    [
        RING + " S",
        f"1 0 0 1 0 -7 cm {WAVE} S",
        "1 1 0 RG 78 698 m 116 711 l S",
        "0 0 10 10 re W n 78 698 m 116 711 l S",
        "78 698 m 116 711 l S 1 g 45 690 200 30 re f 0 g" + RENT,
    ],
    ids=["ring", "underline", "highlighter", "clipped", "covered"],
)
def test_other_strokes_leave_the_words_alone(operators):
    document = read(RENT + operators)
    assert (document.text, document.left_out) == ("Rent 950.00 875.00", ())


def test_a_cross_over_several_lines_is_named():
    lines = "".join(at("The tenant may keep pets", y=y) for y in (700, 685, 670, 655))
    document = read(lines + "50 650 m 190 712 l 50 712 m 190 650 l S")
    assert document.left_out == ("a stroke through words on page 1 (it may strike them out)",)
    assert "~~" not in document.text


TICK = "1 7 m 5 2 l 13 13 l S"


@pytest.mark.parametrize("rules", ["", "".join(f"{x} {y} 100 20 re S " for x in (45, 145, 245) for y in (675, 695))])
@pytest.mark.parametrize(
    ("sign", "row"),
    [
        (TICK, "Tyres |  | Fail: ✓"),
        ("4 4 m 1 7 l 0 6 l 4 1 l 13 10 l 12 11 l f", "Tyres |  | Fail: ✓"),
        ("2 2 m 11 11 l S 2 11 m 11 2 l S", "Tyres |  | Fail: ✗"),
        ("1 10 m 6 3 l 11 10 l S", "Tyres"),  # an arrowhead
        (TICK + " 1 g -2 0 18 15 re f", "Tyres"),
    ],
    ids=["tick", "filled", "cross", "arrowhead", "covered"],
)
def test_a_sign_that_is_drawn_in_a_cell(rules, sign, row):
    table = at("Check") + at("Pass", 150) + at("Fail", 250) + at("Tyres", y=680)
    table += at("Horn", y=660) + at("1", 150, 660) + at("2", 250, 660)
    last = "".join(f"{x} 655 100 20 re S " for x in (45, 145, 245)) if rules else ""
    lines = read(f"{table}{rules}{last} 1 0 0 1 250 677 cm {sign}").text.splitlines()
    assert lines[1] == row


def comb(text, y=700, pitch=18, width=18, height=18):
    boxes = (f"{100 + pitch * i} {y - 5} {width} {height} re S" for i in range(len(text)))
    return "".join(
        box + at(letter.strip(), 104 + pitch * i, y) for i, (box, letter) in enumerate(zip(boxes, text, strict=True))
    )


@pytest.mark.parametrize("sizes", [{}, {"pitch": 21}, {"pitch": 15, "width": 15, "height": 24}])
@pytest.mark.parametrize("text", ["DE44500X05", "ANN LEE"])
def test_boxes_that_take_a_letter_each_spell_words(text, sizes):
    assert read(at("Yours") + comb(text, **sizes)).text == f"Yours | {text}"


def test_a_comb_that_is_a_line_with_teeth():
    teeth = "".join(f"{x} 695 m {x} 703 l S " for x in range(100, 173, 18))
    digits = "".join(at(digit, 105 + 18 * i) for i, digit in enumerate("2026"))
    assert read(at("Year") + "100 695 m 172 695 l S " + teeth + digits).text == "Year | 2026"


def test_a_table_of_single_digits_keeps_its_cells():
    assert read(comb("1234") + comb("4354", y=682)).text == "1 | 2 | 3 | 4\n4 | 3 | 5 | 4"


def test_the_frames_of_fields_in_a_table_make_no_rows():
    table = "".join(f"{x} {y} 100 {h} re S " for x in (45, 145, 245) for y, h in ((695, 20), (645, 50), (595, 50)))
    table += at("Item") + at("Mode", 150) + at("Note", 250)
    for y, (item, mode, note) in ((645, ("Desk", "Express", "At door")), (595, ("Lamp", "Post", "Ring"))):
        table += f"146 {y + 17} 98 16 re S" + at(item, 50, y + 21) + at(mode, 150, y + 21) + at(note, 250, y + 37)
    assert read(table).text == "Item | Mode | Note\nDesk | Express | At door\nLamp | Post | Ring"


def column(lines, x, pitch=16):
    """A line that begins with # is a heading, and a tab goes to the next cell."""
    cells = [(i, j, cell) for i, line in enumerate(lines) for j, cell in enumerate(line.split("\t"))]
    return "".join(
        at(cell.lstrip("#"), x + 100 * j, 700 - pitch * i, 15 if "#" in cell else 12) for i, j, cell in cells
    )


def lines_read(operators):
    return [line for line in read(operators).text.splitlines() if line]


def test_a_sidebar_is_read_before_the_main_text():
    side = ["#Contact", "jo@example.org", "#Skills", "Python", "SQL"]
    main = ["#Experience", "Built the reporting system", "and led five people.", "#Education", "Leeds"]
    assert lines_read(column(side, 50, 18) + column(main, 200, 21)) == [line.lstrip("#") for line in side + main]


def test_tables_side_by_side_are_read_in_turn():
    left, right = ["Earnings\tAmount", "Basic\t2,000.00"], ["Deductions\tAmount", "Tax\t300.00", "Union\t9.00"]
    page = at("Payslip", y=740) + column(left, 50) + column(right, 300) + at("Net pay 1,691.00", y=620)
    assert lines_read(page) == ["Payslip", *(row.replace("\t", " | ") for row in left + right), "Net pay 1,691.00"]


def test_values_that_are_drawn_after_a_form_stay_beside_their_labels():
    labels, values = ["#Tenant", "Name", "Town", "#Flat", "Rent", "Floor"], ["", "Ann Lee", "Leeds", "", "875.00", "2"]
    expected = ["Tenant", "Name | Ann Lee", "Town | Leeds", "Flat", "Rent | 875.00", "Floor | 2"]
    assert lines_read(column(labels, 50, 22) + column(values, 200, 22)) == expected


def test_a_tangle_of_lines_over_a_page_is_named_and_not_followed():
    words = "".join(at("some words here " * 5, y=y) for y in range(100, 700, 14))
    tangle = "50 400 m " + " ".join(f"{50 + i / 2} {100 + i % 2 * 600} l" for i in range(900)) + " S"
    assert ["a stroke" in part for part in read(words + tangle).left_out] == [True]
