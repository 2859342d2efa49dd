import bz2
import csv
import datetime
import gzip
import io
import json
import lzma
import random
import unicodedata

import openpyxl
import pyarrow as pa
import pyarrow.parquet as pq
import pytest
import xlsxwriter

from fieldwise import InputError
from fieldwise.core.text import decode_text, read_text
from fieldwise.files.sources import open_table
from fieldwise.files.texts import column_names, id_column_of, text_columns_of, text_of

ROWS = [
    ("007", 'Charged twice, at the café on "Main" street; why?'),
    ("012", "The app crashes\nwhen I open it."),
    ("103", "Où est ma facture – it is 20 € too much"),
]
OBJECTS = [{"id": row_id, "text": text} for row_id, text in ROWS]


def read(path, text=None, **options):
    """Each row's id, and its text or its error."""
    with open_table(path, column_names(text), **options) as table:
        id_column, columns = id_column_of(table, None), text_columns_of(table, text)
        found = []
        for row in table.rows():
            try:
                found.append((row.cells.get(id_column), text_of(row, columns)))
            except InputError as error:
                found.append((row.cells.get(id_column), f"error: {error}"))
        return found


def as_csv(rows=ROWS, header=("id", "text"), **dialect):
    buffer = io.StringIO()
    csv.writer(buffer, **{"lineterminator": "\n"} | dialect).writerows([header, *rows])
    return buffer.getvalue()


def saved(tmp_path, name, content):
    path = tmp_path / name
    path.write_bytes(content.encode() if isinstance(content, str) else content)
    return path


LINES = "".join(json.dumps(row) + "\n" for row in OBJECTS)
SAME_ROWS = {
    "clean.csv": as_csv(),
    "semicolons.csv": as_csv(delimiter=";"),
    "tabs.csv": as_csv(delimiter="\t"),
    "pipes.txt": as_csv(delimiter="|"),
    "all-quoted.csv": as_csv(quoting=csv.QUOTE_ALL),
    "bom.csv": as_csv().encode("utf-8-sig"),
    "unicode-text.txt": as_csv(delimiter="\t").encode("utf-16"),
    "no-bom.csv": as_csv().encode("utf-16-be"),
    "windows.csv": as_csv().replace("\n", "\r\n").encode("cp1252"),
    "mac.csv": as_csv().replace("\n", "\r"),
    "blank-rows.csv": "\n" + as_csv([ROWS[0], (), ("", ""), *ROWS[1:], (" ",)]),
    "title.csv": "Tickets, March\n\n" + as_csv(),
    "padded-title.csv": "Tickets;\nExported;2024-03-01\n;\n" + as_csv(delimiter=";"),
    "sep.csv": "sep=;\n" + as_csv(delimiter=";"),
    "fenced.csv": f"```csv\n{as_csv()}```\n",
    "names.csv": as_csv(header=(" ID", "Text ")),
    "other-names.csv": as_csv(header=("Ticket ID", "Verbatim")),
    "empty-columns.csv": as_csv([("", *row, "") for row in ROWS], header=("", "id", "text", "")),
    "joined.csv": as_csv(ROWS[:1]) + as_csv(ROWS[1:]),
    "packed.csv.gz": gzip.compress(as_csv().encode()),
    "lines.jsonl": LINES,
    "lines.json": LINES,
    "no-suffix": LINES.encode("utf-16"),
    "keys.jsonl": LINES.replace('"text"', '"Text "', 1),
    "array.json": json.dumps(OBJECTS),
    "array.jsonl": json.dumps(OBJECTS, indent=2),
    "wrapped.json": json.dumps({"count": 3, "tickets": OBJECTS}, indent=2),
    "columns.json": json.dumps({name: [row[name] for row in OBJECTS] for name in ("id", "text")}),
    "pandas.json": json.dumps({name: dict(enumerate(row[name] for row in OBJECTS)) for name in ("id", "text")}),
    "pretty.jsonl": "\n".join(json.dumps(row, indent=2) for row in OBJECTS),
}


@pytest.mark.parametrize("name", SAME_ROWS)
def test_files_as_people_save_them_give_the_same_rows(tmp_path, name):
    assert read(saved(tmp_path, name, SAME_ROWS[name])) == ROWS


def test_parquet(tmp_path):
    pq.write_table(pa.Table.from_pylist(OBJECTS), tmp_path / "rows.parquet")
    assert read(tmp_path / "rows.parquet") == ROWS


@pytest.mark.parametrize("ids", [[101, 102, 103], [7, 3, 9]])
def test_parquet_whose_ids_were_the_index_of_a_data_frame(tmp_path, ids):
    frame = pytest.importorskip("pandas").DataFrame({"id": ids, "text": list("abc")})
    frame.set_index("id").to_parquet(tmp_path / "rows.parquet")
    with open_table(tmp_path / "rows.parquet") as table:
        assert [row.cells for row in table.rows()] == frame.to_dict("records")


def test_parquet_with_nanoseconds(tmp_path):
    kinds = [pa.timestamp("ns"), pa.duration("ns"), pa.time64("ns")]
    columns = {str(kind): pa.array([1_000_000_001], kind) for kind in kinds}
    columns["nested"] = pa.array([[{"at": 1_000_000_001}]], pa.list_(pa.struct({"at": kinds[1]})))
    pq.write_table(pa.table({"text": ["Late"], **columns}), tmp_path / "rows.parquet")
    with open_table(tmp_path / "rows.parquet") as table:
        (row,) = table.rows()
    second = datetime.timedelta(seconds=1)
    expected = ["Late", datetime.datetime(1970, 1, 1) + second, second, datetime.time(0, 0, 1), [{"at": second}]]
    assert list(row.cells.values()) == expected


def test_workbook_with_a_title_a_cover_sheet_and_formatted_ids(tmp_path):
    book = openpyxl.Workbook()
    book.active.append(["Read me first"])
    sheet = book.create_sheet("Tickets")
    for cells in [["March"], [], ["Id", "Text"], *([int(row_id), text] for row_id, text in ROWS)]:
        sheet.append(cells)
        sheet.cell(sheet.max_row, 1).number_format = "000"
    book.save(tmp_path / "rows.xlsx")
    assert read(tmp_path / "rows.xlsx") == ROWS
    book.copy_worksheet(sheet)
    book.save(tmp_path / "rows.xlsx")
    with pytest.raises(InputError, match='"Tickets", "Tickets Copy"'):
        read(tmp_path / "rows.xlsx")


def test_folder(tmp_path):
    (tmp_path / "b").mkdir()
    for name, content in {
        "b/2.txt": "café".encode("cp1252"),
        "a.md": "one\r\ntwo",
        ".hidden": "x",
    }.items():
        saved(tmp_path, name, content)
    assert read(tmp_path) == [("a.md", "one\ntwo"), ("b/2.txt", "café")]


@pytest.mark.parametrize(
    ("content", "rows"),
    [
        (as_csv(), ROWS),
        (LINES, ROWS),
        ("Late, again \nNo sound at all\n", [(None, "Late, again"), (None, "No sound at all")]),
    ],
)
def test_standard_input(monkeypatch, content, rows):
    monkeypatch.setattr("sys.stdin", io.TextIOWrapper(io.BytesIO(content.encode())))
    assert read("-") == rows


@pytest.mark.parametrize("seed", range(40))
def test_what_the_csv_module_writes_comes_back(tmp_path, seed):
    rng = random.Random(seed)
    pieces = ["word", "é", "札幌", " ", ",", ";", "\t", "|", '"', "\n", "'", "\\", "text", "=", "#"]
    rows = [(f"{i:03}", "a" + "".join(rng.choices(pieces, k=rng.randrange(12)))) for i in range(rng.randrange(1, 90))]
    content = as_csv(rows, delimiter=rng.choice(",;\t"), lineterminator=rng.choice(["\n", "\r\n"]))
    assert read(saved(tmp_path, "rows.csv", content.encode(rng.choice(["utf-8", "utf-16"])))) == rows


def test_the_encoding_is_judged_by_the_whole_file(tmp_path):
    filler = [(str(i), "plain words only") for i in range(6000)]
    assert read(saved(tmp_path, "late.csv", as_csv(filler + ROWS).encode("cp1252")))[-3:] == ROWS
    damaged = as_csv().encode() + b"9,cut \xc3\n"
    *rows, (_, error) = read(saved(tmp_path, "damaged.csv", damaged))
    assert (rows, error.startswith("error: row 5: it has bytes that are not utf-8")) == (ROWS, True)


@pytest.mark.parametrize(
    ("encoding", "text"),
    [
        ("cp1250", "Přišel mi rozbitý hrneček, chci vrátit peníze"),
        ("cp1250", "Dvořák"),
        ("cp1250", "Łódź"),
        ("cp1257", "Ačiū labai"),
        ("cp1251", "Посылка так и не пришла"),
        ("koi8_r", "Посылка так и не пришла"),
        ("euc_jp", "荷物が届きません"),
        ("mac_roman", "Größe ändern für März, schöne Grüße"),
        ("cp1254", "Siparişim gelmedi, ürün yanlış"),
        ("gbk", "包裹一直没有送到我家"),
        ("cp949", "주문한 상품이 오지 않았습니다"),
    ],
)
def test_another_code_page_is_named_and_never_guessed(tmp_path, encoding, text):
    path = saved(tmp_path, "rows.csv", as_csv([("1", text)]).encode(encoding))
    with pytest.raises(InputError, match="--encoding") as raised:
        read(path)
    offered = str(raised.value).split()[-1]
    assert read(path, encoding=encoding) == read(path, encoding=offered) == [("1", text)]
    assert "--encoding" in read(path, encoding="utf-8")[0][1]
    with pytest.raises(InputError, match=r"save it as UTF-8$"):  # as for a schema, to which no option applies
        read_text(path)
    with pytest.raises(InputError, match="no encoding 'rot13'"):
        read(path, encoding="rot13")


@pytest.mark.parametrize(
    "text", ["It’s broken", "“Fuß” in Köln", "I was charged £20 twice", "Señor Muñoz", "café", "5 €"]
)
def test_windows_1252_needs_no_option(tmp_path, text):
    assert read(saved(tmp_path, "rows.csv", as_csv([("1", text)]).encode("cp1252"))) == [("1", text)]


@pytest.mark.parametrize("text", ["déjà vu", "naïve", "£20 back please"])
def test_too_little_windows_1252_to_tell_is_read_rightly_or_named(tmp_path, text):
    path = saved(tmp_path, "rows.csv", as_csv([("1", text)]).encode("cp1252"))
    try:
        outcome = read(path)
    except InputError as error:
        outcome = str(error)
    assert outcome == [("1", text)] or "may be cp1252" in outcome


def test_two_encodings_in_one_file_garble_no_row(tmp_path):
    content = "id,text\n1,Zürich\n".encode() + "2,Köln\n3,Bern\n".encode("cp1252")
    first, second, third = read(saved(tmp_path, "rows.csv", content))
    assert (first, "--encoding" in second[1], third) == (("1", "Zürich"), True, ("3", "Bern"))


def as_workbook(rows):
    book, buffer = openpyxl.Workbook(), io.BytesIO()
    for row in rows:
        book.active.append(row)
    book.save(buffer)
    return buffer.getvalue()


@pytest.mark.parametrize("write", [lambda rows: as_csv(rows[1:], rows[0]), as_workbook], ids=["csv", "xlsx"])
@pytest.mark.parametrize(
    "first", ["Refund", "Cancel Order", "Cancel it", "Help!", "Well, it broke again", "包裹一直没有送到"]
)
@pytest.mark.parametrize("ids", [[], ["17"]])
def test_a_first_row_of_data_is_never_lost(tmp_path, write, first, ids):
    texts = [first, "The lid will not close", "It came a week late, again"]
    path = saved(tmp_path, "rows.csv", write([[*ids, text] for text in texts]))
    with pytest.raises(InputError, match="--no-header"):
        read(path)
    assert [text for _, text in read(path, header=False)] == texts


@pytest.mark.parametrize("header", ["Verbatim", "customer feedback", "Kunden meinung,Datum"])
def test_a_header_needs_no_usual_name(tmp_path, header):
    content = f"{header}\nThe lid will not close" + ",2024-03-01" * ("," in header)
    assert read(saved(tmp_path, "rows.csv", content)) == [(None, "The lid will not close")]


@pytest.mark.parametrize(("name", "header"), [("a.txt", True), ("a.txt", False), ("a.csv", False)])
def test_sentences_with_commas_are_no_table(tmp_path, name, header):
    texts = ["Morning, quick question", "Sorry, it cost 1,200 in all", "Well, no sound"]
    assert [text for _, text in read(saved(tmp_path, name, "\n".join(texts)), header=header)] == texts


@pytest.mark.parametrize("layout", ["{0}\t{1}", "{1}\t{0}", "{0},{1}"])
def test_a_stray_quote_and_an_inch_mark_swallow_no_rows(tmp_path, layout):
    rows = [("id", "text"), ("1", '"Fine I thought'), ("2", "No sound"), ("3", 'It is the 13"'), ("4", "Late")]
    found = read(saved(tmp_path, "rows.csv", "\n".join(layout.format(*row) for row in rows)))
    assert found[1:] == rows[2:]
    assert found[0] == rows[1] if "\t" in layout else "never closed" in found[0][1]


def test_a_workbook_invents_no_digits_and_skips_what_is_empty(tmp_path):
    book = xlsxwriter.Workbook(tmp_path / "rows.xlsx")
    sheet = book.add_worksheet()
    sheet.write_row("A1", ["id", "text"])
    sheet.write_row("A1000000", [9.87654321098765e20, "Far down"])
    sheet.write_blank("XFD2", None, book.add_format({"bold": True}))
    sheet.write("XFC1000000", "far right")
    book.close()
    with open_table(tmp_path / "rows.xlsx") as table:
        cells = {"id": "987654321098765000000", "text": "Far down", "column 16383": "far right"}
        assert [(row.place, row.cells) for row in table.rows()] == [("row 1000000", cells)]


def test_a_bad_csv_row_costs_only_itself(tmp_path):
    content = 'id,text\n1,"never closed\n2,fine\n3,"a, b"\n4,one, too many\n5,\n6\n7,"Great" product\n'
    rows = read(saved(tmp_path, "rows.csv", content))
    assert [row_id for row_id, _ in rows] == list("1234567")
    assert [text for _, text in rows if not text.startswith("error")] == ["fine", "a, b", '"Great" product']
    assert "row 2: a quote is never closed" in rows[0][1]
    assert "row 5: it has 3 cells" in rows[3][1]


@pytest.mark.parametrize("broken", ['{"id": "1", "te', "{", "[1,", "17", "nonsense"])
@pytest.mark.parametrize("place", [0, 1, 3])
def test_a_bad_json_line_costs_only_itself(tmp_path, broken, place):
    lines = LINES.splitlines()
    lines.insert(place, broken)
    rows = read(saved(tmp_path, "rows.jsonl", "\n".join(lines)))
    assert rows.pop(place)[1].startswith(f"error: row {place + 1}: ")
    assert rows == ROWS


def test_one_column_needs_no_quotes(tmp_path):
    rows = read(saved(tmp_path, "rows.csv", "text\nLate, again\n\n  \nNo sound, no picture; nothing\n"))
    assert [text for _, text in rows] == ["Late, again", "No sound, no picture; nothing"]


def test_a_cell_that_says_text_is_not_the_header(tmp_path):
    content = "id,channel,verbatim\n1,mail,The lid will not close\n2,text,It came a week late\n"
    assert read(saved(tmp_path, "rows.csv", content)) == [("1", "The lid will not close"), ("2", "It came a week late")]


@pytest.mark.parametrize(
    "content",
    [
        "The lid is loose\nIt came late\ntext\nNo sound\n",
        "The lid is loose\nIt came late\n\nreview\nNo sound\n",
        "Please call, text, or email me\nIt came late\nNo sound\n",
    ],
)
def test_a_list_of_texts_loses_no_line_to_a_word_that_could_name_a_column(tmp_path, content):
    assert [text for _, text in read(saved(tmp_path, "lines.txt", content))] == list(filter(None, content.split("\n")))


@pytest.mark.parametrize(
    ("name", "content", "texts"),
    [
        ("headed.txt", "\nFeedback\nLate\nNo sound\n", ["Late", "No sound"]),
        ("short.csv", "id,title\n1,Red mug\n", ["Red mug"]),
        ("unused.csv", "id,comment,verbatim\n1,,The lid is loose\n", ["The lid is loose"]),
        ("wrapped.json", '{"texts": ["Late", "No sound"]}', ["Late", "No sound"]),
        ("one.jsonl", '{"text": {"subject": "Late"}}', [{"subject": "Late"}]),
    ],
)
def test_the_text_is_found_where_only_one_reading_makes_sense(tmp_path, name, content, texts):
    assert [text for _, text in read(saved(tmp_path, name, content))] == texts


def test_accents_that_are_saved_apart_read_as_joined(tmp_path):
    assert read(saved(tmp_path, "rows.csv", unicodedata.normalize("NFD", as_csv()))) == ROWS


def test_several_text_columns_are_one_record(tmp_path):
    path = saved(
        tmp_path, "rows.csv", "id,Subject,BODY\n1,Where is it now,It was due on Monday\n2,,Just the body here\n"
    )
    assert read(path, "subject, body") == [
        ("1", {"subject": "Where is it now", "body": "It was due on Monday"}),
        ("2", {"body": "Just the body here"}),
    ]
    with pytest.raises(InputError, match='"Subject", "BODY" with --text'):
        read(path)
    with pytest.raises(InputError, match=r"no column 'title'.*Subject"):
        read(path, "title")


@pytest.mark.parametrize(
    ("name", "content", "message"),
    [
        ("empty.csv", "", "is empty"),
        ("marks.csv", ",\ufeff", "no rows"),
        ("twice.csv", "text,text\na,b\n", "more than one column"),
        ("headless.csv", "1,The lid will not close\n2,It came a week late\n", "no header"),
        ("no-text.csv", "id,created\n1,2024-03-01\n", "cannot tell which column"),
        ("names.csv", "id,created,customer\n1,2024-03-01,Ann Lee\n", "cannot tell which column"),
        ("long-names.csv", "id,customer,message\n1,Mary Ann van Dyke,Refund\n", '"customer", "message" with --text'),
        ("rows.csv.bz2", bz2.compress(b"text\na\n"), "unpack it"),
        ("rows.csv.xz", lzma.compress(b"text\na\n"), "unpack it"),
        ("page.xls", "<html><table><tr><td>text</td></tr></table></html>", "is HTML"),
        ("cut.json", '[\n{"text": "a"},\n{"te', "not valid JSON.*line 3"),
        ("cut.parquet", b"PAR1abc", "not a readable Parquet"),
        ("cut.xlsx", b"PK\x03\x04abc", "not a readable xlsx"),
        ("old.xls", b"\xd0\xcf\x11\xe0abc", "save its rows as xlsx"),
        ("cut.csv.gz", gzip.compress(b"text\na\n")[:-9], "cannot read"),
    ],
)
def test_an_unusable_file_names_the_cause(tmp_path, name, content, message):
    with pytest.raises(InputError, match=message):
        read(saved(tmp_path, name, content))


@pytest.mark.parametrize("encoding", ["utf-16-le", "utf-16-be", "utf-32-le"])
def test_a_byte_order_mark_is_believed_whatever_follows_it(encoding):
    text = "\x01\x02 form feed \x0c é"
    assert decode_text(("\ufeff" + text).encode(encoding), "text") == text


def test_a_text_reads_the_same_with_its_accents_apart_and_no_break_spaces(tmp_path):
    path = saved(tmp_path, "rows.csv", as_csv([("1", "Zoe\u0308\xa0owes\xa01\xa0200")]))
    assert read(path) == [("1", "Zo\xeb owes 1\xa0200")]
