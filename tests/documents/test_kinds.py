import io
import random
import re
import socket
import zipfile
from contextlib import suppress
from email.message import EmailMessage

import docx
import pytest
from docx.oxml import parse_xml
from docx.oxml.ns import nsdecls
from reportlab.pdfgen.canvas import Canvas
from reportlab.platypus import Paragraph, SimpleDocTemplate

from fieldwise import InputError
from fieldwise.documents.read import document_from_bytes, read_document
from fieldwise.values.printed import find_printed

BODY = "Grüße, the total of this rather long line is 1.234,50 € and it is due by the end of March = soon."
HEADERS = "From: Zoë <zoe@example.com>\nSubject: Rechnung für März\n\n"


def text_of(content, name):
    return document_from_bytes(content.encode() if isinstance(content, str) else content, name).text


def word(*paragraphs, build=lambda document: None):
    document, buffer = docx.Document(), io.BytesIO()
    for inner in paragraphs:
        document.element.body[-1].addprevious(parse_xml(f"<w:p {nsdecls('w')}>{inner}</w:p>"))
    build(document)
    document.save(buffer)
    return buffer.getvalue()


def run(text, before=""):
    return f'<w:r>{before}<w:t xml:space="preserve">{text}</w:t></w:r>'


def mail(body=BODY, **options):
    message = EmailMessage()
    message["From"], message["Subject"], message["X-Spam"] = "Zoë <zoe@example.com>", "Rechnung für März", "no"
    message.set_content(body, **options)
    return message


def pdf(text):
    canvas = Canvas(io.BytesIO(), invariant=True)
    canvas.drawString(50, 700, text)
    return canvas.getpdfdata()


def test_word_keeps_order_rows_headers_and_pages():
    def build(document):
        document.sections[0].header.paragraphs[0].text = "Birch Ltd"
        document.sections[0].footer.paragraphs[0].text = "VAT 12"
        document.add_paragraph("Date:\t\t3 May")
        table = document.add_table(3, 3)
        for row, cells in zip(table.rows, [("Lamp\nbrass", "2", "40.00"), ("Post", "", "5.00")], strict=False):
            for cell, text in zip(row.cells, cells, strict=True):
                cell.text = text
        table.cell(2, 0).merge(table.cell(2, 1)).text, table.cell(2, 2).text = "Total", "45.00"
        document.add_page_break()
        document.add_paragraph("Terms")

    document = document_from_bytes(word(build=build), "a.DOCX")
    lines = [
        "Birch Ltd",
        "Date: | 3 May",
        "Lamp brass | 2 | 40.00",
        "Post |  | 5.00",
        "Total | 45.00",
        "Terms",
        "VAT 12",
    ]
    assert [line for line in document.text.splitlines() if line] == lines
    assert [document.page_of(document.text.index(text)) for text in ("Birch", "45.00", "Terms")] == [1, 1, 2]


def test_word_reads_what_word_shows():
    content = word(
        run("Pay ") + f"<w:del>{run('10')}</w:del><w:ins>{run('20')}</w:ins>" + run("!", "<w:rPr><w:vanish/></w:rPr>"),
        f"<w:sdt><w:sdtContent>{run('a control')}</w:sdtContent></w:sdt><w:hyperlink>{run(', link')}</w:hyperlink>",
        run("one sentence ") + run("on two pages", "<w:lastRenderedPageBreak/>"),
    )
    document = document_from_bytes(content, "a.docx")
    assert document.text == "Pay 20\na control, link\none sentence on two pages"
    assert [document.page_of(document.text.index(text)) for text in ("sentence", "on two")] == [1, 2]
    assert document_from_bytes(word(run("No break is recorded")), "a.docx").page_of(0) is None


def test_word_says_which_boxes_are_ticked():
    def box(state):
        return f"<w:r><w:fldChar><w:ffData><w:checkBox>{state}</w:checkBox></w:ffData></w:fldChar></w:r>"

    ticked, cleared = box('<w:default w:val="0"/><w:checked/>'), box('<w:default w:val="1"/><w:checked w:val="0"/>')
    symbol = '<w:r><w:sym w:font="Wingdings" w:char="F0FE"/></w:r>'
    content = word(ticked + run(" Paid"), cleared + run(" Late"), symbol + run(" Sent"))
    assert text_of(content, "a.docx") == "☒ Paid\n☐ Late\n☒ Sent"


@pytest.mark.parametrize("name", ["a.html", "a.docx", "a.pdf"])
def test_a_raised_digit_is_no_part_of_the_amount_before_it(name):
    markup = (
        "Fee 450<sup>1</sup> or $12<sup>.99</sup> by the 3<sup>rd</sup> of May 2019.<sup>4</sup> Or $450<sup>12</sup>"
    )
    raised = '<w:rPr><w:vertAlign w:val="superscript"/></w:rPr>'
    runs = (run(part, raised * (i % 2)) for i, part in enumerate(re.split("</?sup>", markup)))
    SimpleDocTemplate(page := io.BytesIO()).build([Paragraph(markup)])
    text = text_of({"a.html": markup, "a.docx": word("".join(runs)), "a.pdf": page.getvalue()}[name], name)
    assert text == "Fee 450¹ or $12.99 by the 3rd of May 2019.⁴ Or $450¹²"
    *sure, last = find_printed(text, "number")
    assert [str(own.value) for own in sure] == ["450", "12.99", "3", "2019"]
    assert (str(last.value), last.ambiguous) == ("450.12", True)  # cents, or a footnote


@pytest.mark.parametrize(
    ("markup", "text"),
    [
        ("<style>p {}</style><p>A <b>bo</b>ld\n caf&eacute;<script>x</script><p>b<br>c", "A bold café\n\nb\nc"),
        (
            "<table><tr><th>Item<th>Sum<tr><td><p>Red<br>lamp</p><td>4.00</table>End",
            "Item | Sum\nRed lamp | 4.00\n\nEnd",
        ),
        ("<table><tr><td>Logo<td><table><tr><td>a<td>1<tr><td>b<td>2</table></table>", "Logo\na | 1\nb | 2"),
        ("<table><tr><td>Birch<br>Leeds<td>Oak<br>York</table>", "Birch\nLeeds\nOak\nYork"),
        ('<div style="DISPLAY: none">x<p>y</p></div><i hidden>z</i><!-- w -->seen', "seen"),
        ("<pre>a   1\nb   2</pre></body></html><p>after", "a   1\nb   2\n\nafter"),
        ("<font>" * 3000 + "deep", "deep"),
        ('<meta charset="windows-1252"><p>Grüße aus Köln', "Grüße aus Köln"),
        ("Now <del>99</del>79, was <s>120</s>", "Now ~~99~~79, was ~~120~~"),
        ("<input type=checkbox checked>Paid <input type=radio>Late", "☒ Paid ☐ Late"),
        ("Pay: <select><option>Card<option selected>Cash</select>", "Pay: Cash"),
        ("Pay: <select><option>Card<option>Cash</select>", "Pay: Card"),
        ("Pay: <select><option value=''>Choose one<option>Cash</select>", "Pay:"),
        ("<select multiple><option>Card<option selected>Cash</select>", "Card\n☒ Cash"),
    ],
    ids=range(14),
)
def test_html(markup, text):
    assert text_of(markup, "a.html") == text


@pytest.mark.parametrize("charset", ["utf-8", "iso-8859-15"])
@pytest.mark.parametrize("transfer", ["quoted-printable", "base64", "8bit"])
@pytest.mark.parametrize(("subtype", "body"), [("plain", BODY), ("html", f"<div>{BODY}</div>")])
def test_an_email_is_decoded(charset, transfer, subtype, body):
    content = mail(body, subtype=subtype, charset=charset, cte=transfer).as_bytes()
    assert text_of(content, "a.eml") == text_of(content.replace(b"\n", b"\r\n"), "1709") == HEADERS + BODY


@pytest.mark.parametrize("transfer", ["quoted-printable", "base64", "8bit"])
@pytest.mark.parametrize("ending", [b" \n", b" (as sent)\n"])
def test_an_email_is_decoded_whatever_follows_the_name_of_its_transfer_encoding(transfer, ending):
    content = (
        mail(f"{BODY}\nBye", cte=transfer).as_bytes().replace(f"{transfer}\n".encode(), transfer.encode() + ending)
    )
    assert text_of(content, "a.eml") == text_of(content.replace(b"\n", b"\r"), "a.eml") == f"{HEADERS}{BODY}\nBye"


@pytest.mark.parametrize(
    ("declared", "actual", "text"),
    [
        ("windows-1250", "cp1250", "Łódź"),
        ("Shift_JIS", "cp932", "請求書 ①"),
        ("ISO-8859-1", "cp1252", "Total: 5 €"),
        ("utf-8", "cp1252", "Grüße aus Köln"),
        ("unknown-8bit", "utf-8", "Łódź"),
    ],
)
def test_a_declared_charset_is_believed_where_the_bytes_fit_it(declared, actual, text):
    kind, body = f"text/html; charset={declared}", text.encode(actual)
    assert text_of(f"Content-Type: {kind}\n\n".encode() + body, "a.eml") == text
    assert text_of(f'<meta http-equiv="Content-Type" content="{kind}">'.encode() + body, "a.html") == text


def test_an_email_that_declares_no_charset_takes_the_callers():
    content = "Subject: 7\n\nПосылка так и не пришла".encode("cp1251")
    with pytest.raises(InputError, match="--encoding cp1251"):
        text_of(content, "a.eml")
    assert document_from_bytes(content, "a.eml", encoding="cp1251").text.endswith("не пришла")


def test_an_email_gives_one_alternative_and_its_attachments():
    message = mail("See this in a browser")
    message.add_alternative("<table><tr><td>Total<td>9.00</table>", subtype="html")
    message.get_payload()[1].add_related(b"\x89PNG", "image", "png", cid="<logo>")
    message.add_attachment(pdf("Invoice 17"), "application", "pdf", filename="17.pdf")
    message.add_attachment(b"PK", "application", "zip", filename="all.zip")
    message.add_attachment(mail("Forwarded"))
    with pytest.warns(UserWarning, match="a.eml is read without an attachment: all.zip is not a PDF"):
        text = text_of(message.as_bytes(), "a.eml")
    assert text == (
        f"{HEADERS}Total | 9.00\n\nAttachment: 17.pdf\nInvoice 17\n\nAttachment not read: all.zip is not a PDF, docx, "
        f"email, HTML, image or text file; unpack it first\n\n{HEADERS}Forwarded"
    )


def test_nothing_that_a_document_links_to_is_fetched(tmp_path):
    (tmp_path / "secret").write_text("secret")
    with socket.create_server(("127.0.0.1", 0)) as server:
        url = f"http://127.0.0.1:{server.getsockname()[1]}/"
        doctype = f'<!DOCTYPE x SYSTEM "{url}" [<!ENTITY s SYSTEM "{(tmp_path / "secret").as_uri()}">]>'
        page = f'{doctype}<link rel="stylesheet" href="{url}"><img src="{url}"><iframe src="{url}"></iframe>Seen &s;'
        linked = io.BytesIO()
        with zipfile.ZipFile(io.BytesIO(word(run("Seen HERE")))) as given, zipfile.ZipFile(linked, "w") as archive:
            for member in given.namelist():
                content = given.read(member)
                if member == "word/document.xml":
                    content = content.replace(b"?>", b"?>" + doctype.encode(), 1).replace(b"HERE", b"&s;")
                archive.writestr(member, content)
        for text in (text_of(page, "a.html"), text_of(linked.getvalue(), "a.docx")):
            assert ("Seen" in text, "secret" in text) == (True, False)
        server.setblocking(False)
        with pytest.raises(BlockingIOError):
            server.accept()


def inflated():
    buffer = io.BytesIO()
    with zipfile.ZipFile(buffer, "w", zipfile.ZIP_DEFLATED, compresslevel=1) as archive:
        archive.writestr("word/document.xml", b" " * 41_000_000)
    return buffer.getvalue()


@pytest.mark.parametrize(
    ("name", "make", "message"),
    [
        ("a.txt", lambda: b"", "is empty"),
        ("a.txt", lambda: b" \n", "has no text"),
        ("a.txt", lambda: b"a" * 4_000_001, "limit of 4,000,000 characters"),
        ("a.doc", lambda: b"\xd0\xcf\x11\xe0", "is not a PDF.*save it as PDF or docx"),
        ("a.docx", lambda: b"\xd0\xcf\x11\xe0", "encrypted"),
        ("a.docx", lambda: word(run("cut"))[:900], "not a readable docx"),
        ("a.docx", word, "has no text"),
        ("a.docx", inflated, "when unpacked"),
        ("a.eml", lambda: b"Just some words", "headers"),
        ("a.eml", lambda: b"Content-Type: application/pkcs7-mime\n\nabc", "encrypted"),
        ("a.eml", lambda: b"Content-Type: multipart/mixed; boundary=x\n\nabc", "damaged"),
    ],
)
def test_a_file_that_cannot_be_read_names_the_cause(name, make, message):
    with pytest.raises(InputError, match=f"^{name} .*{message}"):
        document_from_bytes(make(), name)


def test_a_path(tmp_path):
    path = tmp_path / "a.txt"
    path.write_bytes("Proszę o zwrot pieniędzy\r\nza zamówienie".encode("cp1250"))
    assert read_document(path, encoding="cp1250").text == "Proszę o zwrot pieniędzy\nza zamówienie"
    with path.open("r+b") as file:
        file.truncate(100_000_001)
    for given, message in [(path, "100,000,000 bytes"), (tmp_path, "cannot read"), (tmp_path / "b", "cannot read")]:
        with pytest.raises(InputError, match=message):
            read_document(given)


def damaged(whole, rng):
    content = bytearray(whole)
    for _ in range(rng.randrange(1, 5)):
        start = rng.randrange(len(content))
        content[start : start + rng.randrange(4)] = rng.randbytes(rng.randrange(1, 3))
    return bytes(content)


@pytest.mark.parametrize("name", ["a.pdf", "a.docx", "a.eml", "a.html"])
def test_damaged_bytes_give_a_document_or_an_input_error(name):
    rng, read = random.Random(0), 0
    whole = {"a.pdf": pdf(BODY), "a.docx": word(run(BODY)), "a.eml": mail().as_bytes()}.get(name)
    for _ in range(40):
        content = damaged(whole or b"<table><tr><td>a<table><td>b</table><pre>c</td></tr></table><p>d", rng)
        if name == "a.docx" and rng.random() < 0.75:  # a checksum refuses nearly any damage to the archive itself
            with zipfile.ZipFile(io.BytesIO(whole)) as old, zipfile.ZipFile(buffer := io.BytesIO(), "w") as new:
                part = rng.choice(old.namelist())
                for member in old.namelist():
                    new.writestr(member, damaged(old.read(member), rng) if member == part else old.read(member))
            content = buffer.getvalue()
        with suppress(InputError):
            document = document_from_bytes(content, name)
            assert document.text.encode().strip()
            assert all(part.encode() for part in document.left_out)
            read += 1
    assert read > 0


@pytest.mark.parametrize("name", ["a.txt", "a.html", "a.eml"])
def test_what_looks_the_same_reads_the_same(name):
    content = "Subject: a\n\nZoe\u0308\xa0owes\xa0\x1b[1;31m1\xa0200\x1b[0m".encode()
    assert document_from_bytes(content, name).text.endswith("Zo\xeb owes 1\xa0200")


def test_a_memo_with_no_suffix_is_no_email(tmp_path):
    (path := tmp_path / "memo").write_text(memo := "From: Accounts\nAmount: 950\nSubject: Rent\n\nPlease pay.")
    assert read_document(path).text == memo
