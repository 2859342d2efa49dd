"""A sheet is read as it is shown, and written so that it can be read again."""

import csv
import pickle
import shutil
import subprocess
import sys
from types import SimpleNamespace

import openpyxl
import pytest
import xlsxwriter

from fieldwise import InputError
from fieldwise.files.columns import AnsweredRow, Columns
from fieldwise.files.number_formats import shown_number
from fieldwise.files.sources import open_table
from fieldwise.files.texts import text_of
from fieldwise.files.writers import writer_for
from fieldwise.schema.plan import compile_plan

ACCOUNTING = r"""_("$"* #,##0.00_);_("$"* \(#,##0.00\);_("$"* "-"??_);_(@_)"""
SHOWN = [
    (0.125, "0.0%", "12.5%"),
    (0.125, "0%", "13%"),
    (89.5, '"£"#,##0.00', "£89.50"),
    (-1234.5, '"£"#,##0.00', "-£1,234.50"),
    (1234.5, r"#,##0.00\ [$€-407]", "1,234.50 €"),
    (-1234.5, "#,##0.00;[Red](#,##0.00)", "(1,234.50)"),
    (-450, ACCOUNTING, "$(450.00)"),
    (2.5, "0", "3"),
    (42, "00000", "00042"),
    (12345678, "000-00-0000", "012-34-5678"),
    (5550142, r"\(000\)\ 000\-0000", "(000) 555-0142"),
    (2500000, '0.0,," M"', "2.5 M"),
    (1.5, '0.0# "kg; net"', "1.5 kg; net"),
    (-7, 'General" days"', "-7 days"),
    (0.1, "General", "0.1"),
    (17, "@", "17"),
]
# Text has no colour, and a hidden or garbled number helps nobody.
PLAIN = [(-5, "0;[Red]0", "-5"), (5, ";;;", "5"), (1.5, "# ?/?", "1.5"), (1500, "0.0E+00", "1500")]


def cells(path):
    with open_table(path) as table:
        return [row.error or list(row.cells.values()) for row in table.rows()]


def formatted(path, cases):
    book = openpyxl.Workbook()
    book.active.append(["text", "value"])
    for number, code, _ in cases:
        book.active.append(["a", number])
        book.active.cell(book.active.max_row, 2).number_format = code
    book.save(path)
    return path


def written(path, names, rows):
    columns = SimpleNamespace(names=names, given=names, added=[], cells=lambda row: row.cells)
    writer_for(path)(path, columns, (SimpleNamespace(cells=r, record=lambda: {"needs_review": False}) for r in rows))
    return path


def test_a_number_reads_as_it_is_shown_and_keeps_its_value_through_a_run(tmp_path):
    rows = cells(formatted(tmp_path / "in.xlsx", SHOWN + PLAIN))
    for found in (rows, cells(written(tmp_path / "out.xlsx", ["text", "value"], rows))):
        assert [(cell.number, cell.number_format, cell) for _, cell in found] == SHOWN + PLAIN


@pytest.mark.slow
@pytest.mark.skipif(not shutil.which("soffice"), reason="needs LibreOffice")
def test_libreoffice_shows_the_same(tmp_path):
    command = ["soffice", f"-env:UserInstallation={(tmp_path / 'profile').as_uri()}", "--headless", "--convert-to"]
    command += ["csv:Text - txt - csv (StarCalc):44,34,76", "--outdir", tmp_path, formatted(tmp_path / "a.xlsx", SHOWN)]
    subprocess.run(command, check=True, capture_output=True)
    with (tmp_path / "a.csv").open(encoding="utf-8") as file:
        theirs = [row["value"].strip() for row in csv.DictReader(file)]
    assert theirs == [shown_number(number, code) for number, code, _ in SHOWN]


def test_a_merged_cell_counts_for_each_of_its_rows(tmp_path):
    book = openpyxl.Workbook()
    for row in [["text", "queue"], ["a", "billing"], ["b"], ["c"], ["d", "tech"], [], ["e", "sales"], ["f"]]:
        book.active.append(row)
    for block in ("B2:B3", "A5:A6", "B5:B6", "B7:B1000000"):
        book.active.merged_cells.add(block)
    book.save(tmp_path / "rows.xlsx")
    expected = [["a", "billing"], ["b", "billing"], ["c", ""], ["d", "tech"], ["e", "sales"], ["f", "sales"]]
    assert cells(tmp_path / "rows.xlsx") == expected


def test_a_formula_with_no_saved_value_is_an_error_in_its_row(tmp_path):
    book = openpyxl.Workbook()
    for row in [["id", "text"], [1, '="Order "&A2'], [2, "plain"]]:
        book.active.append(row)
    book.save(tmp_path / "empty.xlsx")
    with xlsxwriter.Workbook(tmp_path / "zero.xlsx") as other:
        sheet = other.add_worksheet()
        sheet.write_column("A1", ["id", 1, 2])
        sheet.write_column("B1", ["text", '="Order "&A2'])
        sheet.write_formula("B3", '="plain"', None, "plain")
    for name in ("empty.xlsx", "zero.xlsx"):
        error, row = cells(tmp_path / name)
        assert (error.startswith("the cell B2 has a formula with no saved value"), row) == (True, ["2", "plain"])


@pytest.mark.parametrize("is_inline", [False, True])
def test_struck_text_is_not_read_and_stays_in_the_output(tmp_path, is_inline):
    with xlsxwriter.Workbook(tmp_path / "a.xlsx", {"constant_memory": is_inline}) as book:
        sheet, line, bold = (
            book.add_worksheet(),
            book.add_format({"font_strikeout": True}),
            book.add_format({"bold": 1}),
        )
        sheet.write_row("A1", ["text", "rent"])
        sheet.write_rich_string("A2", "Rent $", line, "9", line, "50", "875, pets", line, " not ", "allowed")
        sheet.write("B2", 950, line)
        sheet.write_rich_string("A3", "Kept ", bold, "whole")
        sheet.write_row("A4", ["Cancelled", 1], line)
        sheet.write("A5", "Withdrawn", line)
        sheet.write("B5", 2)
    with open_table(tmp_path / "a.xlsx") as table:
        amended, plain, cancelled, withdrawn = pickle.loads(pickle.dumps(list(table.rows())))
    assert amended.cells == {"text": "Rent $875, pets  allowed", "rent": ""}
    assert (plain.cells["text"], "(A2, B2, A4, B4, A5)" in table.notes[0]) == ("Kept whole", True)
    for row in (cancelled, withdrawn):
        with pytest.raises(InputError, match=r"row [45]: .* is struck out"):
            text_of(row, ["text"])
    columns = Columns(table, compile_plan({"type": "boolean"}))
    output = columns.cells(AnsweredRow(amended, 1, "", {"error": "none"}, False))
    assert output[:2] == ["Rent $~~950~~875, pets ~~not~~ allowed", "~~950~~"]


def test_hidden_rows_and_columns_are_read_and_named(tmp_path):
    rows = [["a", "1", "x"], ["b", "2", "_x0041_"]]
    with xlsxwriter.Workbook(tmp_path / "a.xlsx") as book:
        sheet = book.add_worksheet()
        for index, row in enumerate([["text", "id", "queue"], *rows]):
            sheet.write_row(index, 0, row)
        for index in (2, 7):
            sheet.set_row(index, options={"hidden": True})
        sheet.set_column("B:XFD", options={"hidden": True})
    with open_table(tmp_path / "a.xlsx") as table:
        assert [note.split(" has ")[1].split(", which")[0] for note in table.notes] == [
            "hidden rows (3)",
            "hidden columns (B, C)",
        ]
    assert cells(tmp_path / "a.xlsx") == rows


@pytest.mark.parametrize("text", ["play;=1+1;x", "play\t=1+1"])
def test_csv_quotes_what_another_separator_would_part(tmp_path, text):
    path = written(tmp_path / "out.csv", ["id", text], [["1", text]])
    assert path.read_text(encoding="utf-8-sig").splitlines() == [f'"id","{text}"', f'"1","{text}"']


@pytest.mark.skipif(sys.platform == "win32", reason="needs a limit on the size of files")
@pytest.mark.parametrize("rows", [3, 3000])
def test_no_room_for_temporary_files_is_one_error(tmp_path, rows):
    script = f"""
import resource, runpy, pathlib
written = runpy.run_path({__file__!r})["written"]
resource.setrlimit(resource.RLIMIT_FSIZE, (500, 500))
try:
    written(pathlib.Path("out.xlsx"), ["text"], [["word " * 20]] * {rows})
except OSError as error:
    print(error.strerror)
"""
    done = subprocess.run([sys.executable, "-B", "-c", script], cwd=tmp_path, capture_output=True, text=True)
    assert (done.stderr, "TMPDIR" in done.stdout) == ("", True)
