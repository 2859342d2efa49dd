import base64
import quopri
import struct

import compressed_rtf
import pytest
from asn1crypto import cms
from support.office import mail, outlook, picture, read

from fieldwise import InputError

INNER = b"Subject: Invoice\n\nTotal = 4,200.00\n"


def body_of(content):
    return read(content, "a.eml").text.removeprefix("Subject: Order\n\n")


@pytest.fixture
def ocr(monkeypatch):
    monkeypatch.setattr("fieldwise.documents.scans.picture_text", lambda content, _: "Total 482.10")


def test_headers_stand_as_they_were_written():
    lines = ["From: a@example.com (Acme Ltd)", 'To: "" <@>, a@[', "Cc: Doe, Jane <j@example.com>", "Date: 5 Jan CET"]
    content = "\n".join([*lines, "Subject: =?utf-8?q?Gr=C3?=\n =?utf-8?b?vMOfZQ==?= Zoë =?windows-874?q?=BA=D2=B7?="])
    assert read(content + "\n\nHi", "a.eml").text == "\n".join([*lines, "Subject: Grüße Zoë บาท", "", "Hi"])


@pytest.mark.parametrize(
    ("charset", "content", "text"),
    [
        ("windows-874", "ยอดรวม".encode("cp874"), "ยอดรวม"),
        ("iso-8859-8-i", "סכום".encode("iso8859-8"), "סכום"),
        ("iso-8859-1", "Müller 5 €".encode(), "Müller 5 €"),
        ("iso-2022-jp", "合計".encode("iso2022_jp") + b"\x1b$B-!\x1b(I1\x1b(B 5", "合計①ｱ 5"),
        ("windows-1250", "Łódź".encode("cp1250"), "Łódź"),
    ],
)
@pytest.mark.parametrize("disposition", ["inline", "attachment; filename=a.csv"])
def test_a_part_is_read_in_its_charset(charset, content, text, disposition):
    headers = f"Content-Type: text/plain; charset={charset}\nContent-Disposition: {disposition}\n\n"
    assert body_of(headers.encode() + content).split("\n")[-1] == text


@pytest.mark.parametrize(("delsp", "text"), [("yes", "ORD-104233\n> ab"), ("no", "ORD-104 233\n> a b")])
def test_flowed_lines_are_joined(delsp, text):
    assert body_of(f"Content-Type: text/plain; format=Flowed; delsp={delsp}\n\nORD-104 \n233\n> a \n> b") == text


@pytest.mark.parametrize(
    ("transfer", "encode"), [("base64", base64.encodebytes), ("quoted-printable", quopri.encodestring)]
)
def test_an_encoded_message_inside_an_unquoted_boundary(transfer, encode):
    start = "Content-Type: multipart/mixed; boundary=--=_7\n\n----=_7\nContent-Type: message/rfc822\n"
    document = read(f"{start}Content-Transfer-Encoding: {transfer}\n\n{encode(INNER).decode()}\n----=_7--\n", "a.eml")
    assert (document.text.endswith(INNER.decode().strip()), document.left_out) == (True, ())


def test_a_message_inside_its_signature_is_read():
    signed = {
        "version": "v1",
        "digest_algorithms": [],
        "signer_infos": [],
        "encap_content_info": {"content_type": "data", "content": b"\nTotal 5"},
    }
    content = cms.ContentInfo({"content_type": "signed_data", "content": signed}).dump()
    options = {"maintype": "application", "subtype": "pkcs7-mime", "params": {"smime-type": "signed-data"}}
    assert body_of(mail(content, **options).as_bytes()) == "Total 5"
    assert "the signed body" in read(mail(content[:9], **options).as_bytes(), "a.eml").left_out[0]


def test_a_cut_email_is_named_wherever_it_is_cut():
    message = mail("See attached")
    message.add_attachment("Total due 4,200.00 by the end of March", filename="a.txt", cte="base64")
    content = message.as_bytes()
    assert read(content, "a.eml").left_out == ()
    for end in range(content.index(b"See") + 3, len(content) - 2):
        assert any("cut short" in part for part in read(content[:end], "a.eml").left_out), end


def test_a_mailbox_is_refused_unless_it_holds_one_message():
    one = b"From a@example.com Tue Mar  4 10:00:00 2025\n" + mail("Grüße", cte="base64").as_bytes() + b"\n"
    assert read(one, "Inbox").text == "Subject: Order\n\nGrüße"
    with pytest.raises(InputError, match="mailbox of 2 messages"):
        read(one + one, "Inbox")


def test_a_body_with_only_a_picture_gives_way_to_the_plain_one_and_an_invitation_is_kept():
    message = mail("Total 19.99")
    message.add_alternative("<img src=x.png>", subtype="html")
    event = "BEGIN:VEVENT\nDTSTART;TZID=Europe/Oslo:20250310T140000\nLOCATION:Room\n  4\\, Oslo\nEND:VEVENT"
    message.add_alternative(event, subtype="calendar")
    assert body_of(message.as_bytes()) == "Total 19.99\n\nStarts: 2025-03-10 14:00 Europe/Oslo\nLocation: Room 4, Oslo"


@pytest.mark.parametrize(("source", "text"), [("cid:a", "Above Total 482.10 below"), ("cid:b", None)])
def test_a_picture_is_read_in_its_place_or_else_last(ocr, source, text):
    message = mail(f"Above <img src={source}> below", subtype="html")
    message.add_related(picture(), "image", "png", cid="<a>", filename="r.png")
    assert body_of(message.as_bytes()) == (text or "Above below\n\nAttachment: r.png\nTotal 482.10")


def test_an_attachment_keeps_its_marks_and_attachments_are_counted_at_every_depth():
    message = mail("See")
    message.add_attachment("<s>950</s> 875<iframe></iframe>", subtype="html", filename="a.html")
    document = read(message.as_bytes(), "a.eml")
    assert ("950" in document.standing_text, document.left_out) == (False, ("a frame in the page",))
    content = INNER
    for _ in range(51):
        content = b"Content-Type: application/octet-stream; name=a.eml\n\n" + content
    with pytest.raises(InputError, match="limit of 50 attachments"):
        read(content, "a.eml")


@pytest.mark.parametrize(
    "marked",
    [
        "Make it 3.\n\n[Signature]\nKind regards\nAnn\n\n"
        "[Quoted earlier message]\nOn 3 May, Bo <b@example.com> wrote:\n> 2?",
        "[Quoted earlier message]\nAm 03.05.2025 schrieb Bo Berg:\n> Zwei?\n[End of quoted message]\nDrei.",
        "No.\n\n[Quoted earlier message]\nFrom: Bo Berg\nSent: 3 May\nTo: Ann\nSubject: Order\n\nTwo?",
        "Three.\n[Signature]\n--\nAnn, 0123",
        "Your trip\nFrom: Leeds\nTo: York\nDate: 3 May\n- one bag\nThanks, but the fare that you charged is wrong.",
    ],
    ids=range(5),
)
def test_quotes_and_signatures_are_kept_and_marked(marked):
    written = "\n".join(line for line in marked.split("\n") if not line.startswith("["))
    assert body_of(mail(written).as_bytes()) == marked


def test_a_quote_in_html_ends_where_its_element_does():
    markup = "<div>On 3 May, Bo wrote:</div><blockquote type=cite>Two?</blockquote><div>Three.</div>"
    lines = ["[Quoted earlier message]", "On 3 May, Bo wrote:", "> Two?", "[End of quoted message]", "Three."]
    assert list(filter(None, body_of(mail(markup, subtype="html").as_bytes()).split("\n"))) == lines


RTF = (
    rb"{\rtf1\ansi\ansicpg1252\fromhtml1{\fonttbl{\f0\fswiss\fcharset0 Arial;}{\f1\fswiss\fcharset204 Arial;}}"
    rb"{\*\htmltag84 <s>}\htmlrtf{\strike x\htmlrtf0 950\htmlrtf}\htmlrtf0{\*\htmltag92 </s>} 875 \'80 "
    rb"\htmlrtf{\f1\htmlrtf0 \'e4\'e0\htmlrtf}\htmlrtf0  \u321?}"
)


@pytest.mark.parametrize(
    "body",
    [
        {0x1000: "950 875", 0x1013: "<s>950</s> 875 € да Ł".encode(), 0x3FDE: 65001},
        {0x1000: "950 875", 0x1009: compressed_rtf.compress(RTF)},
    ],
)
def test_an_outlook_message_reads_as_an_email_does(ocr, body):
    sender = {0x0C1A: "Zoë", 0x0C1F: "/O=EXCHANGE/CN=ZOE", 0x5D01: "zoe@example.com", 0x0039: 1_741_082_400.0}
    content = outlook(
        {0x001A: "IPM.Note", 0x0037: "Rent\0", **sender, **body},
        [{0x3001: "Bo", 0x39FE: "bo@example.com", 0x0C15: 1}, {0x3003: "law@example.com", 0x0C15: 2}],
        [
            {0x3707: "a.txt", 0x3701: b"Clause 4"},
            {0x3707: "r.png", 0x3701: picture(), 0x370E: "image/png"},
            {0x3701: {0x0037: "Earlier", 0x1000: "Two\r\nlines"}},
            {0x3707: "plan.xlsx"},
        ],
    )
    document = read(content, "a.msg")
    assert document.text == (
        "From: Zoë <zoe@example.com>\nTo: Bo <bo@example.com>\nCc: law@example.com\n"
        "Date: Tue, 04 Mar 2025 10:00:00 +0000\nSubject: Rent\n\n~~950~~ 875 € да Ł\n\n"
        "Attachment: a.txt\nClause 4\n\nAttachment: r.png\nTotal 482.10\n\nSubject: Earlier\n\nTwo\nlines"
    )
    assert document.left_out == ("an attachment: plan.xlsx is a link or an object",)


def test_rich_text_that_the_plain_body_does_not_match_is_named():
    content = outlook({0x1000: "950 875", 0x1009: compressed_rtf.compress(rb"{\rtf1{\strike 950} 875}")})
    assert read(content, "a.msg").left_out == ("the formatted body (it is in Rich Text)",)


@pytest.mark.parametrize(("page", "text"), [(1252, "Zoë’s 12 €"), (1251, "Заказ не пришёл"), (932, "請求書")])
@pytest.mark.parametrize("name", ["a.msg", "no suffix"])
def test_an_outlook_message_without_unicode_is_in_its_own_code_page(page, text, name):
    narrow = text.encode(f"cp{page}")
    content = outlook({0x3FFD: page, 0x3FDE: 65001, 0x37: narrow, 0x1000: narrow}, [{0x3001: narrow}])
    for tag in (0x37, 0x1000, 0x3001):  # from the type of bytes to that of 8-bit strings
        content = content.replace(struct.pack("<HH", 0x102, tag), struct.pack("<HH", 0x1E, tag))
        content = content.replace(f"{tag:04X}0102".encode("utf-16-le"), f"{tag:04X}001E".encode("utf-16-le"))
    assert read(content, name).text == f"To: {text}\nSubject: {text}\n\n{text}"


@pytest.mark.parametrize(
    ("markup", "lines"),
    [
        ("<p>Agreed</p><div id=Signature><p>Ann</p>Acme</div>", ["Agreed", "[Signature]", "Ann", "Acme"]),
        ("<p>Agreed<p>Kind regards</p><div id=Signature>Ann</div>", ["Agreed", "[Signature]", "Kind regards", "Ann"]),
        ("<p>Agreed</p><div id=Signature></div><p>Send two", ["Agreed", "Send two"]),
        ("<div id=Signature><p>Agreed<p>Ann</div>", ["Agreed", "Ann"]),
    ],
)
def test_a_signature_that_the_mail_program_declares(markup, lines):
    assert list(filter(None, body_of(mail(markup, subtype="html").as_bytes()).split("\n"))) == lines
