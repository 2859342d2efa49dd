import io
import zipfile

import pytest
from docx.opc.packuri import PackURI
from docx.opc.part import Part
from docx.shared import Inches
from support.office import picture, read, run, word

RELATIONSHIPS = "http://schemas.openxmlformats.org/officeDocument/2006/relationships"
PLACEHOLDER = "<w:sdt><w:sdtPr><w:showingPlcHdr/></w:sdtPr><w:sdtContent>{}</w:sdtContent></w:sdt>"


def field(stage, data=""):
    return f'<w:r><w:fldChar w:fldCharType="{stage}"><w:ffData>{data}</w:ffData></w:fldChar></w:r>'


def choices(state):
    return field("begin", f'<w:ddList>{state}<w:listEntry w:val="Annual"/><w:listEntry w:val="Sick"/></w:ddList>')


def math(tag, **parts):
    inner = "".join(f"<m:{name}><m:r><m:t>{text}</m:t></m:r></m:{name}>" for name, text in parts.items())
    return f"<m:oMath><m:{tag}>{inner}</m:{tag}></m:oMath>"


def symbol(font, code):
    return f'<w:r><w:sym w:font="{font}" w:char="{code}"/></w:r>'


def row(*cells, settings=""):
    return (
        f"<w:tr><w:trPr>{settings}</w:trPr>" + "".join(f"<w:tc><w:p>{run(c)}</w:p></w:tc>" for c in cells) + "</w:tr>"
    )


@pytest.mark.parametrize(
    ("block", "text"),
    [
        (run("9", "<w:strike/>") + run("50 ", "<w:dstrike/>") + run("875", '<w:strike w:val="0"/>'), "~~950~~ 875"),
        (run("Start:") + PLACEHOLDER.format(run("Pick a date")), "Start:"),
        (choices('<w:result w:val="1"/>') + field("end"), "Sick"),
        (choices("") + field("end"), "Annual"),
        (choices('<w:result w:val="1"/>') + field("separate") + run("Sick") + field("end"), "Sick"),
        (
            field("begin")
            + field("begin")
            + field("separate")
            + run("x")
            + field("end")
            + field("separate")
            + run("Sir")
            + field("end"),
            "Sir",
        ),
        (symbol("Symbol", "F02D") + run("5 ") + run("m", '<w:rFonts w:ascii="Symbol"/>') + run("g"), "−5 μg"),
        (symbol("Wingdings 2", "F052") + symbol("Wingdings 2", "A3") + symbol("Wingdings", "F0A8"), "☒☐☐"),
        (run("2") + math("f", num="1", den="3") + run(" of ") + math("f", num="a+b", den="2"), "2 1/3 of (a+b)/2"),
        (math("sSup", e="10", sup="6"), "10^6"),
        (run("a") + run("x", '<w:color w:val="FFFFFF"/>') + run("y", '<w:highlight w:val="black"/>'), "a"),
        (run("a", '<w:color w:val="FFFFFF"/><w:shd w:val="clear" w:fill="000080"/>'), "a"),
        (
            "<w:tbl>"
            + row("Item", "In", "Out")
            + row("Gone", "1", "", settings="<w:del/>")
            + row("5", settings='<w:gridBefore w:val="2"/>')
            + "</w:tbl>",
            "Item | In | Out\n|  | Out: 5",
        ),
        (run("ab12 5 µg", "<w:caps/>") + run(" cd", '<w:caps w:val="0"/>'), "AB12 5 µG cd"),
    ],
    ids=range(14),
)
def test_it_reads_as_word_shows_it(block, text):
    document = read(word(block), "a.docx")
    assert (document.text, document.left_out) == (text, ())


def test_a_style_strikes_and_hides():
    def build(document):
        document.styles.add_style("Old", 2).font.strike = True
        document.styles.add_style("Older", 2).base_style = document.styles["Old"]
        document.styles.add_style("Guidance", 1).font.hidden = True
        document.add_paragraph("Fill this in", "Guidance")
        document.add_paragraph("Pets are ").add_run("not", "Older")

    assert read(word(build=build), "a.docx").text == "Pets are ~~not~~"


@pytest.mark.parametrize("is_used", [False, True])
def test_a_header_is_read_only_while_it_is_turned_on(is_used):
    def build(document):
        section = document.sections[0]
        section.first_page_header.paragraphs[0].text, section.even_page_footer.paragraphs[0].text = "First", "Even"
        section.different_first_page_header_footer = document.settings.odd_and_even_pages_header_footer = is_used

    assert read(word(run("Body"), build=build), "a.docx").text.split() == (
        ["First", "Body", "Even"] if is_used else ["Body"]
    )


def test_numbers_comments_and_columns_at_tab_stops():
    def build(document):
        for text, style in [("Rent", "List Number"), ("Keys", "List Bullet"), ("Pets", "List Number")]:
            last = document.add_paragraph(text, style)
        document.add_comment(last.runs, "Cats only")
        for line in ("Item\tIn\tOut", "Fee\t\t5.00"):
            stops = document.add_paragraph(line).paragraph_format.tab_stops
            stops.add_tab_stop(Inches(2)), stops.add_tab_stop(Inches(4))

    text = "1. Rent\nKeys\n2. Pets\nItem | In | Out\nFee |  | Out: 5.00\n\nComment: Cats only"
    assert read(word(build=build), "a.docx").text == text


@pytest.mark.parametrize(("kind", "text", "missing"), [("text/html", "a\nFee 5\nb", 0), ("application/rtf", "a\nb", 1)])
def test_an_inserted_file_is_read_or_named(kind, text, missing):
    def build(document):
        part = Part(PackURI("/word/chunk.dat"), kind, b"<b>Fee</b> 5")
        document.part.rels.add_relationship(f"{RELATIONSHIPS}/aFChunk", part, "chunk")

    document = read(word(run("a"), '<w:altChunk r:id="chunk"/>', run("b"), build=build), "a.docx")
    assert (document.text, len(document.left_out)) == (text, missing)


@pytest.mark.parametrize(
    ("block", "part"),
    [
        ("<w:r><w:object/></w:r>", "an embedded object"),
        ("<w:r><w:drawing><c:chart/></w:drawing></w:r>", "a chart"),
        (symbol("Marlett", "F061"), "a symbol of the font Marlett"),
    ],
)
def test_what_is_not_read_is_named(block, part):
    assert read(word(run("Seen"), block), "a.docx").left_out == (part,)


def test_a_picture_is_read_once_and_stands_in_each_of_its_places(monkeypatch):
    def build(document):
        for _ in range(2):
            document.add_picture(io.BytesIO(picture()))

    seen = []
    monkeypatch.setattr("fieldwise.documents.scans.picture_text", lambda content, _: seen.append(content) or "Total")
    assert read(word(run("See"), build=build), "a.docx").text.split() == ["See", "Total", "Total"]
    assert seen == [picture()]


@pytest.mark.parametrize(("rise", "expected"), [(8, "450¹"), (1, "4501"), (-4, "4501")])
def test_digits_that_are_raised_by_their_position(rise, expected):
    assert read(word(run("450") + run("1", f'<w:position w:val="{rise}"/>')), "a.docx").text == expected


def test_a_docx_that_was_zipped_with_backslashes():
    with (
        zipfile.ZipFile(io.BytesIO(word(run("Rent 875")))) as source,
        zipfile.ZipFile(buffer := io.BytesIO(), "w") as copy,
    ):
        for name in source.namelist():
            copy.writestr(name.replace("/", "\\"), source.read(name))
    assert read(buffer.getvalue(), "a.docx").text == "Rent 875"
