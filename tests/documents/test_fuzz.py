"""Seeded damage to each kind of file that we parse. FUZZ_ROUNDS sets how long it goes on."""

import os
import random
import re

import pytest
from support.office import mail, outlook, read, run, word

from fieldwise import InputError
from fieldwise.documents.mail.rtf import encapsulated_html

ROUNDS = int(os.environ.get("FUZZ_ROUNDS", "40"))
HTML = [
    *[
        "<table>",
        "</table>",
        "<tr>",
        "<td>",
        "<th>",
        "</td>",
        "<tfoot>",
        "<div>",
        "</div>",
        "<s>",
        "</s>",
        "<sup>",
        "<br>",
        "<ol>",
        "<li>",
        "<pre>",
        "<svg>",
    ],
    *("<td colspan=3>", "<td rowspan=0>", "<td rowspan=4>", "<td colspan=x>", "<blockquote type=cite>", "<iframe>"),
    *("<div style='display:flex'>", "<p style='display:grid;grid-template-columns:repeat(2,1fr) auto'>", "<img src=a>"),
    *("<i style='display:table-cell'>", "<b style='color:rgb(;font-size:-1e9'>", "<img src='data:;base64,A'>"),
    *("<style>td:nth-child(2n) i, a|b, :not( {display:none}", "@media (min-width:){", "</style>", "<a:b c:d=1>"),
    *("Total", "12.50", "$3", " ", "\n", "Name", "X", "\ufdd2", "\f"),
]
WORD = [
    *(run("Total"), run("1.50"), run("Name", "<w:strike/>"), run("2", '<w:vertAlign w:val="superscript"/>'), ""),
    *(f'<w:r><w:fldChar w:fldCharType="{stage}"/></w:r>' for stage in ("begin", "separate", "end")),
    *(
        '<w:r><w:br w:type="page"/><w:tab/></w:r>',
        '<w:r><w:sym w:char="D800"/></w:r>',
        "<m:oMath><m:f/><m:d/></m:oMath>",
    ),
    '<w:pPr><w:numPr><w:ilvl w:val="7"/><w:numId w:val="5"/></w:numPr></w:pPr>',
]
CELLS = ["", "<w:vMerge/>", '<w:vMerge w:val="restart"/>', '<w:gridSpan w:val="2"/>', '<w:gridSpan w:val="-1"/>']
MAIL = [
    *("\n", "\n\n", "\n--b\n", "\n--b--\n", "> ", " \n", "Thanks,\n", "On 3 May, Bo wrote:\n", "QUJD", "=C3=", "é"),
    *(f"Content-Type: {kind}; boundary=b\n" for kind in ("multipart/mixed", "multipart/alternative", "message/rfc822")),
    *(f"Content-Type: {kind}\n" for kind in ("text/html", "text/calendar", "image/png", "text/plain; format=flowed")),
    *("Content-Type: text/csv; charset=hex; name*=x''%ff\n", "Content-Transfer-Encoding: base64\n"),
    *("Content-Type: application/pkcs7-mime; smime-type=signed-data\n", "To: =?x?b?Q?= =?utf-16?q?a?=\n"),
    *("BEGIN:VEVENT\n", 'DTSTART;a=":20250310\n', "END:\n"),
]
RTF = rb"{ } \* \htmltag \htmlrtf \htmlrtf0 \'e4 \'8 \u-10179 \uc-1 \f1 \par \ <td> a".split()


def soup(rng, pieces, most=40):
    return pieces[0][:0].join(rng.choices(pieces, k=rng.randrange(most)))


def table(rng):
    def row():
        cells = (
            f"<w:tcPr>{rng.choice(CELLS)}</w:tcPr><w:p>{soup(rng, WORD, 3)}</w:p>" for _ in range(rng.randrange(5))
        )
        return "<w:tr>" + "".join(f"<w:tc>{cell}</w:tc>" for cell in cells) + "</w:tr>"

    return "<w:tbl>" + "".join(row() for _ in range(rng.randrange(5))) + "</w:tbl>"


@pytest.mark.parametrize(
    ("name", "make"),
    [
        ("a.html", lambda rng: "seen" + soup(rng, HTML)),
        ("a.docx", lambda rng: word(run("seen"), *(table(rng) for _ in range(8)), soup(rng, WORD))),
        ("a.eml", lambda rng: "Subject: seen\n" + soup(rng, MAIL)),
    ],
    ids=["html", "docx", "eml"],
)
def test_odd_structure_is_read_or_refused_for_a_cause_that_we_name(name, make):
    for seed in range(ROUNDS):
        try:
            document = read(make(random.Random(seed)), name)
        except InputError as error:
            if error.__cause__ is not None:
                raise
            continue
        assert "seen" in document.text, seed
        assert not re.search("[\ufdd0-\ufdd3\f\x0e]", document.text), seed
        assert all(document.text[a : a + 2] == document.text[b - 2 : b] == "~~" for a, b in document.struck), seed


def test_odd_rtf_gives_text():
    for seed in range(ROUNDS):
        assert encapsulated_html(rb"{\rtf1\fromhtml1 seen" + soup(random.Random(seed), RTF), "a").startswith("seen")


def test_a_damaged_outlook_message_is_read_or_refused():
    whole, outcomes = (
        outlook({0x37: "seen", 0x1000: "Hi"}, [{0x3001: "Bo"}], [{0x3707: "a.eml", 0x3701: mail("a").as_bytes()}]),
        set(),
    )
    for seed in range(ROUNDS):
        rng, content = random.Random(seed), bytearray(whole)
        for _ in range(rng.randrange(1, 30)):
            content[rng.randrange(8, len(content))] = rng.choice([0, 1, 255, rng.randrange(256)])
        try:
            outcomes.add(bool(read(bytes(content), "a.msg").text.encode()))
        except InputError:
            outcomes.add(False)
    assert outcomes == {True, False}
