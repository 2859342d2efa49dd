"""Each answer stays with its own row. The workers here answer with the text that they were given."""

import csv
import datetime
import io
import json
import os
import random
import re
import shutil
import signal
import sys
import zipfile
from functools import partial
from pathlib import Path

import docx
import openpyxl
import pyarrow.parquet as pq
import pytest
from python_calamine import CalamineWorkbook
from reportlab.pdfgen.canvas import Canvas

from fieldwise import Document, InputError
from fieldwise.batch.rows import RunRequest
from fieldwise.batch.run import run_file
from fieldwise.batch.stream import stream_file
from fieldwise.batch.worker import answer_here
from fieldwise.core.arguments import as_text
from fieldwise.core.results import FieldResult, Result, ReviewReason, Usage
from fieldwise.labels.label_file import read_labels
from fieldwise.schema.plan import compile_plan


def record(**fields):
    return {"type": "object", "properties": fields, "required": list(fields)}


ECHO = record(read={"type": "string"})


@pytest.fixture(autouse=True)
def echo_identity(monkeypatch):
    monkeypatch.setattr("fieldwise.batch.worker.identity", lambda echo: echo.identity())


class Echo:
    """Stands for a pipeline. The evidence for every field is the text's last line."""

    fallback = None

    def __init__(self, schema=ECHO, value=lambda text: {"read": text}, **facts):
        self.identity, self._value = lambda: {"schema": schema, **facts}, value

    def caveats(self):
        return []

    def predict_many(self, texts):
        for given in texts:
            text = as_text(given)
            value, start = self._value(text), text.rfind("\n") + 1
            page = given.page_of(start) if isinstance(given, Document) else None
            found = FieldResult(value=None, probability=0.5, evidence=((start, len(text)),), page=page)
            fields = {f"/{key}" + "/0/price" * isinstance(own, list): found for key, own in value.items()}
            reasons = (ReviewReason("not_stated"),) * ("doubt" in text)
            yield Result(
                value=value, fields=fields, confidence=0.5, review_reasons=reasons, usage=Usage(), _json_value=value
            )


def run(tmp_path, source="in.csv", output="out.jsonl", pipeline=None, on_progress=lambda tally: None, **options):
    request = RunRequest(source=str(tmp_path / source), output=tmp_path / output, **options)
    return run_file(request, partial(answer_here, lambda resumed: pipeline or Echo()), on_progress)


def written(tmp_path):
    return [json.loads(line) for line in (tmp_path / "out.jsonl").read_text().splitlines()]


def write_csv(path, rows):
    with path.open("w", newline="", encoding="utf-8") as file:
        csv.writer(file).writerows([("id", "text"), *rows])


def tickets(count, word="Ticket"):
    return [(str(i), f"{word} {i} " + "and so on " * 30) for i in range(count)]


def write_pdf(path, *pages):
    canvas = Canvas(str(path))
    for page in pages:
        canvas.drawString(50, 700, page)
        canvas.showPage()
    canvas.save()


@pytest.fixture
def inbox(tmp_path):
    folder = tmp_path / "inbox"
    (folder / "may").mkdir(parents=True)
    write_pdf(folder / "a.PDF", "Invoice 1", "Total 5.00")
    letter = docx.Document()
    letter.add_paragraph("A letter")
    letter.save(folder / "may" / "b.docx")
    (folder / "c.eml").write_text("Subject: Hi\nContent-Transfer-Encoding: quoted-printable\n\nPay=\n=20now")
    for name in ("d.pdf", "e.pptx", ".DS_Store", "may/~$b.docx"):
        (folder / name).write_text("?")
    (folder / "f").symlink_to(folder / "may")
    (folder / "g.txt").symlink_to(folder / "gone")
    os.mkfifo(folder / "h.txt")
    return folder


def test_a_folder_gives_each_file_a_row(tmp_path, inbox):
    tally = run(tmp_path, "inbox", "inbox/out.csv", Echo(evidence=True))
    with (inbox / "out.csv").open(encoding="utf-8-sig", newline="") as file:
        rows = {row["id"]: row for row in csv.DictReader(file)}
    texts = {"a.PDF": "Invoice 1\n\nTotal 5.00", "c.eml": "Subject: Hi\n\nPay now", "may/b.docx": "A letter"}
    causes = {"d.pdf": "damaged", "e.pptx": "save it as PDF", "f": "link", "g.txt": "No such file", "h.txt": "pipe"}
    assert list(rows) == sorted(texts | causes)
    assert {name: (rows[name]["text"], rows[name]["read"]) for name in texts} == {n: (t, t) for n, t in texts.items()}
    for name, cause in causes.items():
        assert (rows[name]["error"].startswith(f"{name}: "), cause in rows[name]["error"]) == (True, True)
    assert [(rows[name]["read_evidence"], rows[name]["read_page"]) for name in ("a.PDF", "c.eml", "f")] == [
        *(("Total 5.00", "2"), ("Pay now", ""), ("", ""))
    ]
    assert (tally.errors, tally.notes) == (5, ['Passing over what is hidden: ".DS_Store", "may/~$b.docx".'])


@pytest.mark.parametrize(("name", "text"), [("a.PDF", "Invoice 1"), ("may/b.docx", "A letter"), ("c.eml", "Subject")])
def test_one_document_is_one_row(tmp_path, inbox, monkeypatch, name, text):
    run(tmp_path, f"inbox/{name}")
    assert [(row["id"], row["value"]["read"][: len(text)]) for row in written(tmp_path)] == [(Path(name).name, text)]
    if not name.endswith(".eml"):
        monkeypatch.setattr("sys.stdin", io.TextIOWrapper(io.BytesIO((inbox / name).read_bytes())))
        run_file(RunRequest(source="-", output=tmp_path / "piped.csv"), partial(answer_here, lambda resumed: Echo()))
        assert text in (tmp_path / "piped.csv").read_text(encoding="utf-8")


@pytest.mark.parametrize("edited", [tickets(300)[::-1], tickets(400), tickets(3), tickets(300, "Tocket")], ids=range(4))
def test_an_input_that_is_edited_during_the_run_gives_the_rows_that_it_had(tmp_path, edited):
    def edit(tally):
        write_csv(tmp_path / "in.csv", edited)
        if tally.done == 160:
            raise KeyboardInterrupt

    for _ in range(2):
        write_csv(tmp_path / "in.csv", tickets(300))
        os.utime(tmp_path / "in.csv", (0, 0))
        try:
            tally = run(tmp_path, on_progress=lambda tally: tally.done != tally.resumed and edit(tally))
        except KeyboardInterrupt:
            with pytest.raises(InputError, match="the input is not the one"):
                run(tmp_path)
    assert [(row["id"], row["value"]["read"]) for row in written(tmp_path)] == tickets(300)
    assert (tally.resumed, "changed during the run" in tally.notes[0]) == (160, True)


def test_a_file_that_is_edited_before_its_turn_gets_no_answer(tmp_path):
    (tmp_path / "in").mkdir()
    for name in "ab":
        (tmp_path / "in" / name).write_text(name)
    run(tmp_path, "in", on_progress=lambda tally: (tmp_path / "in" / "ba"[bool(tally.done)]).write_text("other"))
    assert [(row["text"], row["value"]) for row in written(tmp_path)] == [("a", {"read": "a"}), (None, None)]
    assert written(tmp_path)[1]["error"].startswith("b: it changed")


def test_a_folder_run_from_before_there_were_documents_keeps_its_rows(tmp_path):
    """The file was left by a run that stopped after one batch, whose answers begin with "old". Never make it again."""
    (tmp_path / "in").mkdir()
    texts = {f"{i:02}.txt": f"Ticket {i}" for i in range(36)} | {"00.eml": "Subject: a\n\nb", "99.html": "<p>café"}
    for name, text in texts.items():
        (tmp_path / "in" / name).write_bytes(text.encode("cp1252"))
    write_pdf(tmp_path / "in" / "00.pdf", "Invoice")
    shutil.copy(Path(__file__).with_name("format-1-folder.unfinished"), tmp_path / "out.jsonl.unfinished")
    tally = run(tmp_path, "in")
    expected = [(name, texts[name], f"old {texts[name]}") for name in sorted(texts)[:32]]
    found = [(row["id"], row["text"], row["value"]["read"]) for row in written(tmp_path)]
    assert [row for row in found if row[2].startswith("old")] == expected
    assert (tally.resumed, found[1], found[-1]) == (32, ("00.pdf", "Invoice", "Invoice"), ("99.html", "café", "café"))


def run_until_killed(steps, work):
    """In a child that dies by SIGKILL at that call into a library, where all the effects are. True if it died."""
    if not (child := os.fork()):
        calls = iter(range(steps))

        def count(frame, event, argument):
            is_ours = event in ("c_call", "c_return") and Path(frame.f_code.co_filename).stem in (
                "run",
                "rows",
                "worker",
                "journal",
                "atomic",
            )
            if is_ours and next(calls, None) is None:
                os.kill(os.getpid(), signal.SIGKILL)

        try:
            sys.setprofile(count)
            work()
            os._exit(0)
        finally:
            os._exit(1)
    status = os.waitstatus_to_exitcode(os.waitpid(child, 0)[1])
    assert status in (0, -signal.SIGKILL)
    return bool(status)


@pytest.mark.parametrize("seed", range(3))
def test_a_run_killed_at_any_point_ends_as_an_uninterrupted_one(tmp_path, seed):
    rng, source, output = random.Random(seed), ["in.csv", "in"][seed % 2], ["o.jsonl", "o.csv", "o.parquet"][seed % 3]
    write_csv(tmp_path / "in.csv", [*tickets(40), ("40", "")])
    (tmp_path / "in").mkdir()
    for name, text in [*tickets(40), ("40", "")]:
        (tmp_path / "in" / name).write_text(text)
    run(tmp_path, source, f"whole/{output}", audit=5)
    work = partial(run, tmp_path, source, f"killed/{output}", audit=5, overwrite=True)
    whole, killed, steps, deaths = tmp_path / "whole" / output, tmp_path / "killed" / output, 0, 0
    while run_until_killed(steps := steps + rng.randrange(60), work):
        assert not killed.exists() or killed.read_bytes() == whole.read_bytes()
        deaths += 1
    assert (killed.read_bytes(), os.listdir(killed.parent), deaths > 10) == (whole.read_bytes(), [output], True)


def test_a_stream_is_in_order_and_does_not_wait_for_the_end(tmp_path):
    def backwards(batches, resumed):
        return reversed_pairs(answer_here(lambda resumed: Echo(), batches, resumed))

    def reversed_pairs(answers):
        yield next(answers)
        for first, second in zip(answers, answers, strict=True):
            yield from (second, first)

    write_csv(tmp_path / "in.csv", [*tickets(127), ("127", "")])
    out, seen = io.StringIO(), set()
    request = RunRequest(source=str(tmp_path / "in.csv"), output=Path("-"), audit=4)
    tally = stream_file(request, backwards, out, lambda tally: seen.add(out.getvalue().count("\n")))
    run(tmp_path)
    rows = [json.loads(line) for line in out.getvalue().splitlines()]
    assert [(row["id"], row["value"]) for row in rows] == [(row["id"], row["value"]) for row in written(tmp_path)]
    assert (seen, tally.errors, sum(row["audit"] for row in rows)) == ({0, 64, 128}, 1, 4)


INVOICE = record(
    total={"type": "number"},
    number={"type": "integer"},
    date={"type": "string", "format": "date"},
    paid={"type": "boolean"},
    name={"type": "string"},
    items={"type": "array", "items": record(price={"type": "number"})},
)
VALUE = {"total": -1.234, "number": 2**60, "date": "2025-03-04", "paid": True, "name": "=A1", "items": [{"price": 2}]}


def reviewed(path):
    book = openpyxl.load_workbook(path)
    for row in book.active.iter_rows(min_row=2):
        row[-1].value = "yes"
    book.save(path)


def test_a_workbook_has_typed_cells_no_formula_and_marks_rows_for_review(tmp_path):
    write_csv(tmp_path / "in.csv", [("007", "=1+1\nTotal 5"), ("#N/A", "in doubt"), ("9", "")])
    run(tmp_path, output="out.xlsx", pipeline=Echo(INVOICE, lambda text: VALUE, evidence=True))
    names, *rows = CalamineWorkbook.from_path(tmp_path / "out.xlsx").get_sheet_by_index(0).to_python()
    first = dict(zip(names, rows[0], strict=True))
    assert names[:6] == ["id", "text", "total", "total_probability", "total_evidence", "total_page"]
    assert [first[name] for name in ("id", "text", *VALUE, "items_evidence", "needs_review")] == [
        *("007", "=1+1\nTotal 5", -1.234, str(2**60), datetime.date(2025, 3, 4), True, "=A1", '[{"price": 2}]'),
        *("Total 5", False),
    ]
    assert b"<f>" not in zipfile.ZipFile(tmp_path / "out.xlsx").read("xl/worksheets/sheet1.xml")
    sheet = openpyxl.load_workbook(tmp_path / "out.xlsx").active
    assert [(row[0].data_type, bool(row[0].fill.fill_type)) for row in sheet.iter_rows(min_row=2)] == [
        *(("s", False), ("s", True), ("s", True))
    ]
    reviewed(tmp_path / "out.xlsx")
    labelled = read_labels(tmp_path / "out.xlsx", compile_plan(INVOICE))
    assert (labelled.texts, labelled.labels) == (["=1+1\nTotal 5", "in doubt"], [VALUE] * 2)


def test_a_workbook_keeps_the_types_of_a_workbook(tmp_path):
    book, cells = openpyxl.Workbook(), [17, "Where is it now", 2.5, datetime.date(2024, 2, 29), "007"]
    for row in (["id", "text", "sum", "day", "code"], cells):
        book.active.append(row)
    book.save(tmp_path / "in.xlsx")
    run(tmp_path, "in.xlsx", "out.xlsx")
    assert CalamineWorkbook.from_path(tmp_path / "out.xlsx").get_sheet_by_index(0).to_python()[1][:5] == cells


PIECES = [*"é札😀 ,;\t|\"'\n\\=+-@#<&\x01\x0c\x85\u2028", "word", "_x0041_", "text", "1.234", "null", "]]>"]


@pytest.mark.parametrize("suffix", [".csv", ".jsonl", ".parquet", ".xlsx"])
@pytest.mark.parametrize("seed", range(5))
def test_what_a_run_writes_is_read_back(tmp_path, suffix, seed):
    rng = random.Random(seed)
    lengths = [rng.randrange(9) for _ in range(25)] + [30_000]
    texts = ["".join(rng.choices(PIECES, k=length)) + "a" for length in lengths]
    days = (datetime.date.fromordinal(rng.randrange(690_000, 750_000)).isoformat() for _ in texts)
    values = {
        text: VALUE
        | {"total": round(rng.gauss(0, 1e4), 3), "number": rng.randrange(10 ** rng.randrange(19))}
        | {"date": day, "paid": rng.random() < 0.5, "name": f"{text[:9].strip()}a"}
        for text, day in zip(texts, days, strict=True)
    }
    (tmp_path / "in.jsonl").write_text("".join(json.dumps({"text": text}) + "\n" for text in texts))
    output = tmp_path / f"out{suffix}"
    run(tmp_path, "in.jsonl", output.name, Echo(INVOICE, values.get, evidence=bool(seed % 2), fallback=seed > 2))
    if suffix == ".xlsx":
        reviewed(output)
    elif suffix == ".parquet":
        table = pq.read_table(output).drop_columns("reviewed")
        pq.write_table(table.append_column("reviewed", [["yes"] * len(texts)]), output)
    else:
        marks = (rb"null}\n", b"true}\n") if suffix == ".jsonl" else (rb',("")?\r\n', b",yes\r\n")
        output.write_bytes(re.sub(*marks, output.read_bytes()))
    labelled = read_labels(output, compile_plan(INVOICE))
    assert labelled.texts == texts
    assert labelled.labels == [values[text] for text in texts]


def test_an_optional_column_never_takes_the_name_of_a_field(tmp_path):
    schema = record(a={"type": "boolean"}, a_evidence={"type": "boolean"}, source={"type": "boolean"})
    value = dict.fromkeys(schema["properties"], True)
    write_csv(tmp_path / "in.csv", tickets(1))
    run(tmp_path, output="out.xlsx", pipeline=Echo(schema, lambda text: value, evidence=True, fallback="other"))
    assert {"a_evidence_fieldwise", "source_fieldwise"} < set(
        next(openpyxl.load_workbook(tmp_path / "out.xlsx").active.values)
    )
    reviewed(tmp_path / "out.xlsx")
    assert read_labels(tmp_path / "out.xlsx", compile_plan(schema)).labels == [value]
