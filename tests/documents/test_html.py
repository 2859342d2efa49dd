import base64

import pytest
from support.office import picture, read


@pytest.mark.parametrize(
    "markup",
    [
        "<style>p > .a, #b {display: none}</style><p><i class=a>x</i>seen<b id=b>y</b>",
        "<style>i {display: none} .on {display: inline} b {display: none !important}</style>"
        "<i class=on>seen</i><b style='display: inline'>x</b>",
        "<style>@media print {p {display: none}} @media (max-width: 600px) {p {display: none}}"
        "@media screen and (min-width: 40em) {i {display: none}}</style><p>seen<i>x</i>",
        "<div style='visibility: hidden'>x<b style='visibility: visible'>seen</b></div>",
        "<div style='font-size: 0'>x<p style='font-size: 14px'>seen</p><p style='font-size: 1em'>y</div>",
        "<p style='max-height: 0; overflow: hidden'>x<p style='opacity: 0.0'>y<p style='height: 0'>seen",
        "<p style='position: absolute; left: -9999px'>x<p style='clip: rect(0, 0, 0, 0)'>y<p>seen",
        "<p style='color: #FFF'>x<div style='background: navy'><p style='color: white'>seen<p style='color: navy'>y",
        "<div style='background: url(a.png)'><p style='color: white'>seen</div>",
        "<link rel=stylesheet href=a.css><p style='color: white'>seen",
        "<table bgcolor=black><tr><td><font color=white>seen</font></table>",
        "<style>p::before {content: 'se'} p:hover {display: none} $bad {}</style><p>en<dialog>x</dialog>",
        "<body style='display: none'><p style='opacity: 0; animation: fade 1s forwards'>seen",
        "<p style='color: transparent; background: red; background-clip: text'>seen",
        "<input type=hidden value=x><input placeholder=y><input type=url value=seen>",
        "<style>p {display: none; @media (width >= 48rem) {display: block}} i {@media (width < 40em) {display: none}}"
        "</style><p><i>seen</i>",
        "<style>p, div {.a, > b {display: none} &.off {display: none}}</style>"
        "<p><i class=a>x</i><b>y</b></p><div class=off>z</div><b class=a>seen</b>",
        "<style>p {" + "& & {" * 500 + "</style><p>seen",
        "<div popover>x</div><input type=checkbox checked style='display: none'>seen",
    ],
    ids=range(19),
)
def test_only_what_is_seen_is_read(markup):
    assert read(markup, "a.html").text == "seen"


@pytest.mark.parametrize(
    ("markup", "text"),
    [
        ("<style>.was {text-decoration: red line-through}</style><p class=was>$6<b>4</b> a</p>$41", "~~$64 a~~\n\n$41"),
        ("<div style='display: flex'><i>Lamp</i><i>2</i>10.00</div>", "Lamp | 2 | 10.00"),
        ("<div style='display: flex; flex-direction: column'><p>1<p>2</div>", "1\n\n2"),
        (
            "<style>div {display: flex}</style><div><i>Item</i><i>In</i><i>Out</i></div> "
            "<div><i>Fee</i><i></i><i>5</i>",
            "Item | In | Out\nFee |  | Out: 5",
        ),
        ("<div style='display: grid; grid-template-columns: repeat(2, 1fr)'><p>a<p>1<p>b<p>2</div>", "a | 1\nb | 2"),
        ("<p style='display: table-row'><i style='display: table-cell'>2</i><i style='display: table-cell'>5", "2 | 5"),
        ("<i style='display: inline-block'>2</i><i style='float: right'>10</i><i style='margin-left: 1em'>3", "2 10 3"),
        ("<table><tfoot><tr><td>b<td>2</tfoot><tbody><tr><td>a<td>1</table>", "a | 1\nb | 2"),
        ("$34<sup>95</sup>, 1.299<sup>00</sup> €, $5<sup>1</sup>, 45<sup>12</sup>", "$34⁹⁵, 1.299⁰⁰ €, $5¹, 45¹²"),
        ("In 2019.<sup>3</sup> It was $450.<sup>12</sup> or 34,<sup>95</sup> €", "In 2019.³ It was $450.¹² or 34,95 €"),
        ("2<sup>1</sup>/<sub>2</sub>, 10<sup>-3</sup>, <math><mfrac><mn>1</mn><mn>3</mn>", "2 1/2, 10⁻³, 1/3"),
        ("<ol start=4><li>Rent<li><p>Pets</ol><ul><li>Keys</ul>", "4. Rent\n\n5. Pets\n\nKeys"),
        ("<font face=Wingdings>þ</font> Paid <svg><title>x</title><text>5</text></svg>", "☒ Paid\n5"),
        ("a \ufdd0b\ufdd1 \ufdd2c\ufdd3", "a b c"),
        ("<ol type=a start=4><li>Rent<ol style='list-style: inside upper-roman'><li>Due</ol></ol>", "d. Rent\nI. Due"),
        ("<ol reversed><li>b<li>a</ol><ol style='list-style: none'><li>c</ol>", "2. b\n1. a\nc"),
        ("<input type=checkbox checked style='opacity: 0'>Gift <label><input type=radio hidden>Cash", "☒ Gift ☐ Cash"),
        (
            "<b role=checkbox aria-checked=true></b><input type=checkbox checked aria-hidden=true style='opacity: 0'>"
            "Gift <b role=radio aria-checked=false>☐ Cash</b>",
            "☒ Gift ☐ Cash",
        ),
        ("<ruby>東<rp>(</rp><rt>とう</rt><rp>)</rp>京<rt>きょう</rt></ruby>に", "東京 (とうきょう)に"),
        ("<p style='text-transform: uppercase'><b>ab12</b> <i style='text-transform: none'>cd</i>", "AB12 cd"),
    ],
    ids=range(20),
)
def test_it_reads_as_it_is_laid_out(markup, text):
    document = read(markup, "a.html")
    assert (document.text, document.left_out) == (text, ())


@pytest.mark.parametrize(
    ("markup", "part"),
    [
        ("<img src='https://example.com/receipt.png?a=1'>", "the picture receipt.png"),
        ("<table><tr><td><iframe src=b.html></iframe></table>", "a frame"),
        ("<a href='", "cut short"),
        ("<table><tr><td><svg><path d='M1 7l4 5l8-11'/></svg></table>", "an icon"),
        ("<table><tr><td><i class='fa fa-check'></i></table>", "an icon"),
        ("<table><tr><td><a href=edit><svg></svg></a><td><svg hidden></svg></table>", None),
        ("<img src=a.gif width=1 height=1><img src=logo.png><img src=b.png hidden>", None),
    ],
)
def test_what_is_not_in_the_file_is_named(markup, part):
    document = read("Total 5" + markup, "a.html")
    assert document.text == "Total 5"
    assert [part in missing for missing in document.left_out] == ([True] if part else [])


def test_a_picture_in_the_file_is_read_in_its_place(monkeypatch):
    monkeypatch.setattr("fieldwise.documents.scans.picture_text", lambda content, _: f"{len(content)} bytes")
    markup = f"a<img src='data:image/png;base64,{base64.b64encode(picture()).decode()}'>b"
    assert read(markup, "a.html").text == f"a {len(picture())} bytes b"


@pytest.mark.parametrize("markup", ["<style>p {{color: {}</style><p>seen", "<p style='color: {}'>seen"])
def test_brackets_that_a_style_never_closes(markup):
    assert read(markup.format("(" * 2000), "a.html").text == "seen"


@pytest.mark.parametrize(
    "markup",
    [
        "<style>:root {--d: none} i {display: var(--d)}</style><i>x</i><p style='--d: inline'><i>seen</i>",
        "<style>html {--Ink: #FFF; --ink: red}</style><p style='color: var(--Ink)'>x<p style='color: var(--ink)'>seen",
        "<p style='--a: navy; --b: var(--a); background: var(--b)'><i style='color: var(--b); --a: red'>x</i>seen",
        "<p style='display: var(--a, var(--b, NONE))'>x<p style='color: var(--a, rgb(255, 255, 255))'>y<p>seen",
        "<p style='--a: var(--b) var(--b); --b: var(--a) var(--a); display: var(--a); color: var(--unset)'>seen",
        "<style>p::before {--start: 'se'; content: var(--start)}</style><p>en",
    ],
    ids=range(6),
)
def test_what_a_variable_hides_is_not_read(markup):
    assert read(markup, "a.html").text == "seen"
