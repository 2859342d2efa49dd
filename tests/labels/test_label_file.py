import json

import openpyxl
import pyarrow as pa
import pyarrow.parquet as pq
import pytest

from fieldwise import InputError
from fieldwise.labels.label_file import read_labels
from fieldwise.schema.plan import compile_plan

FIELDS = {
    "queue": {"enum": ["billing", "tech support"]},
    "urgent": {"type": "boolean"},
    "stars": {"type": "integer", "minimum": 1, "maximum": 5},
    "amount": {"type": ["number", "null"]},
    "due": {"type": ["string", "null"], "format": "date"},
    "order": {"type": ["string", "null"], "pattern": "^[0-9]{4}$"},
    "tags": {"type": "array", "items": {"enum": ["late", "refund", "vip"]}},
    "code": {"enum": ["007", "-1", "no", "No", None]},
    "address": {"type": ["object", "null"], "properties": {"city": {"type": "string"}}, "required": ["city"]},
}
PLAN = compile_plan({"type": "object", "properties": FIELDS, "required": list(FIELDS)})


def labels_of(tmp_path, content, name="labels.csv", plan=PLAN, **options):
    (tmp_path / name).write_text(content, encoding="utf-8")
    return read_labels(tmp_path / name, plan, **options)


@pytest.mark.parametrize("last", ["7,Total,,12.5", "Grand total:,,,12.5", ",SUMME,,"])
def test_a_line_of_totals_is_passed_over_with_a_note(tmp_path, last):
    rows = labels_of(tmp_path, f"id,text,queue,amount\n1,pay me,billing,10\n2,total,billing,2.5\n{last}\n")
    assert (rows.texts, "row 4" in rows.notes[-1]) == (["pay me", "total"], True)


@pytest.mark.parametrize(
    ("column", "cell", "label"),
    [
        (" Queue", " Tech  Support ", {"queue": "tech support"}),
        ("queue", "TECH_SUPPORT", {"queue": "tech support"}),
        *(("urgent", cell, {"urgent": True}) for cell in ("TRUE", "Yes", "1")),
        *(("labels.urgent", cell, {"urgent": False}) for cell in ("False", "n", "0")),
        ("stars", "1.0", {"stars": 1}),
        ("amount", "1,234.5", {"amount": 1234.5}),
        ("amount", "1.234,5", {"amount": 1234.5}),
        ("amount", "12,5", {"amount": 12.5}),
        ("amount", "$1,234.50", {"amount": 1234.5}),
        ("amount", "(450.00)", {"amount": -450}),
        ("amount", "1 234,50 €", {"amount": 1234.5}),
        ("amount", "12 345.5", {"amount": 12345.5}),
        ("amount", "$12,500", {"amount": 12500}),
        ("amount", "1.234", {"amount": 1.234}),
        ("amount", "+1.225E+01", {"amount": 12.25}),
        ("amount", "2,5 Mio. €", {"amount": 2500000}),
        ("amount", "12.5%", {"amount": 12.5}),
        ("due", "Friday, March 15th, 2024", {"due": "2024-03-15"}),
        ("due", "15. März 2024", {"due": "2024-03-15"}),
        ("due", "3/15/24 12:00:00 AM", {"due": "2024-03-15"}),
        ("amount", "null", {"amount": None}),
        ("amount", "", {}),
        ("due", "3/15/2024", {"due": "2024-03-15"}),
        ("order", "0042", {"order": "0042"}),
        ("tags", "VIP; late", {"tags": ["late", "vip"]}),
        ("tags", "['refund']", {"tags": ["refund"]}),
        ("tags", "[]", {"tags": []}),
        ("code", "7", {"code": "007"}),
        ("code", "No", {"code": "No"}),
        ("address.city", "Køge", {"address": {"city": "Køge"}}),
        ("address", "null", {"address": None}),
    ],
)
def test_cells_become_the_schemas_values(tmp_path, column, cell, label):
    rows = labels_of(tmp_path, f'text,{column}\nhello,"{cell}"\n')
    assert json.dumps(rows.labels) == json.dumps([label])
    assert (rows.texts, rows.places, rows.representative) == (["hello"], ["row 2"], None)


@pytest.mark.parametrize(
    ("column", "cell", "cause"),
    [
        ("queue", "sales", 'not one of "billing", "tech support"'),
        ("stars", "yes", "not one of"),
        ("code", "NO", "could be"),
        ("code", "1", "not one of"),
        ("amount", "1,234", "thousands or a decimal"),
        ("due", "01/02/2024", "2024-01-02 or 2024-02-01"),
        *(("amount", cell, "not a number") for cell in ("about 5", "5 or 6", "2-3", "1.2.3", "5 kg", "(5)", "inf")),
        ("due", "12-14 March 2024", "not a date"),
        ("due", "before 15 March 2024", "not a date"),
        ("due", "45366", "YYYY-MM-DD"),
        ("order", "42", "does not match"),
        ("tags", "late, lost", '"lost" is not one of'),
    ],
)
def test_a_label_outside_the_schema_names_row_and_field(tmp_path, column, cell, cause):
    with pytest.raises(InputError, match=f"row 4, field {column}: .*{cause}"):
        labels_of(tmp_path, f'text,{column}\nhello,\n\nhello,"{cell}"\n')


def test_a_missing_label_differs_from_null(tmp_path):
    labels = [{"queue": "billing", "amount": None}, {"address": {"city": "null"}}, {}]
    lines = "".join(json.dumps({"text": "hello", "labels": label}) + "\n" for label in labels)
    assert labels_of(tmp_path, lines, "labels.jsonl").labels == labels


@pytest.mark.parametrize(
    ("label", "cause"), [({"qeue": "billing"}, "qeue: .*no such"), ({"queue": None}, "queue: null")]
)
def test_json_labels_are_checked(tmp_path, label, cause):
    with pytest.raises(InputError, match=f"row 1, field {cause}"):
        labels_of(tmp_path, json.dumps({"text": "hello", "labels": label}), "labels.jsonl")


def test_texts_alone_have_empty_labels(tmp_path):
    assert labels_of(tmp_path, "The lid is loose\nIt came late\n", "texts.txt").labels == [{}, {}]


def test_parquet_nulls_are_unknown_where_the_schema_has_no_null(tmp_path):
    rows = [{"text": "a", "labels": {"queue": "billing"}}, {"text": "b", "labels": {"urgent": True}}]
    pq.write_table(pa.Table.from_pylist(rows), tmp_path / "labels.parquet")
    assert read_labels(tmp_path / "labels.parquet", PLAN).labels == [row["labels"] for row in rows]


def test_a_workbooks_numbers_are_sure_and_its_typed_numbers_are_not(tmp_path):
    book = openpyxl.Workbook()
    for cells in (["text", "amount", "urgent"], ["hello", 1.234, True]):
        book.active.append(cells)
    book.save(tmp_path / "labels.xlsx")
    assert read_labels(tmp_path / "labels.xlsx", PLAN).labels == [{"urgent": True, "amount": 1.234}]
    book.active.append(["hello", "5.000"])
    book.save(tmp_path / "labels.xlsx")
    with pytest.raises(InputError, match="row 3, field amount"):
        read_labels(tmp_path / "labels.xlsx", PLAN)


def test_a_percentage_is_the_one_of_its_two_numbers_that_the_schema_takes(tmp_path):
    plan = compile_plan({"share": {"type": "number", "maximum": 1}, "points": {"type": "integer"}, "any": "number"})
    assert labels_of(tmp_path, "text,share,points\nhello,15%,15%\n", plan=plan).labels == [
        {"share": 0.15, "points": 15}
    ]
    book = openpyxl.Workbook()
    for cells in (["text", "share", "points", "any"], ["hello", 0.15, 0.15, 0.1549]):
        book.active.append(cells)
    for cell in book.active[2]:
        cell.number_format = "0%"
    book.save(tmp_path / "labels.xlsx")
    assert read_labels(tmp_path / "labels.xlsx", plan).labels == [{"share": 0.15, "points": 15, "any": 0.1549}]


def test_a_schema_that_is_one_choice(tmp_path):
    plan = compile_plan({"enum": ["yes", "maybe"]})
    assert labels_of(tmp_path, "text,label\na,Maybe\nb,\n", plan=plan).labels == ["maybe", {}]


def test_the_models_own_answers_never_pass_for_labels(tmp_path):
    with pytest.raises(InputError, match="no column 'reviewed'"):
        labels_of(tmp_path, "text,queue,queue_probability,needs_review\na,billing,0.9,false\n")
    with pytest.raises(InputError, match=r"no row .* is marked"):
        labels_of(tmp_path, "text,queue,queue_probability,reviewed\na,billing,0.9,\nb,billing,0.9,no\n")


def test_a_row_that_is_put_off_is_not_reviewed(tmp_path):
    marks = ["yes", "AB", "2024-03-15", "✅", "-", "??", "TODO", "to do", "pending", "skip", "not yet"]
    lines = "".join(f"a {mark},billing,0.9,{mark}\n" for mark in marks)
    rows = labels_of(tmp_path, "text,queue,queue_probability,reviewed\n" + lines)
    assert rows.texts == [f"a {mark}" for mark in marks[:4]]


def test_a_computed_field_is_a_label_unless_a_run_wrote_it(tmp_path):
    plan = compile_plan({"late": "bool", "escalate": {"type": "boolean", "x-computed": "late"}})
    assert labels_of(tmp_path, "text,late,escalate\nhello,yes,yes\n", plan=plan).labels == [
        {"late": True, "escalate": True}
    ]
    corrected = "text,late,late_probability,escalate,needs_review,reviewed\nhello,yes,0.6,no,true,yes\n"
    assert labels_of(tmp_path, corrected, plan=plan).labels == [{"late": True}]
