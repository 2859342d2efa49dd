"""Any cell and any file gives a valid value or an `InputError`.

To go on for longer, under a cap on memory and on each case's time: `python tests/files/test_fuzz.py cells 120`.
A third argument is the first seed.
"""

import datetime
import io
import itertools
import json
import random
import re
import resource
import signal
import sys
import tempfile
import time
import zipfile
from contextlib import suppress
from functools import cache
from pathlib import Path

import jsonschema
import openpyxl
import pytest

from fieldwise import InputError
from fieldwise.documents.layout import Piece, page_text
from fieldwise.files.cells import CellReader
from fieldwise.files.layout import find_added_columns, guard_formula, leaves, name_added_columns, unguard_formula
from fieldwise.files.number_formats import shown_number
from fieldwise.files.sources import open_table
from fieldwise.files.table import StoredNumber, Table, loose
from fieldwise.files.texts import id_column_of, text_columns_of, text_of
from fieldwise.schema.plan import compile_plan

FIELDS = {
    "number": {"type": ["number", "null"], "multipleOf": 0.01},
    "count": {"type": "integer", "minimum": 0},
    "day": {"type": "string", "format": "date"},
    "flag": {"type": "boolean"},
    "code": {"enum": ["007", "-", "a b", "a_b", 1, "1", None]},
    "tags": {"type": "array", "items": {"enum": ["late", "a, b", 2]}, "uniqueItems": True},
    "names": {"type": "array", "items": {"type": "string"}},
    "items": {"type": "array", "items": {"type": "object", "properties": {"price": {"type": "number"}}}},
    "source": {"type": ["string", "number"]},
}
PLAN = compile_plan({"type": "object", "properties": FIELDS, "required": list(FIELDS)})
READERS = [
    (path[0], CellReader(field, is_text=is_text, decimal_commas=commas))
    for path, (field,) in leaves(PLAN).items()
    for is_text, commas in itertools.product([True, False], repeat=2)
]
IN_CELLS = [
    *"0179.,-+eE_ ';|\n[]{}\":/²٣１\u2212\0\ud800",
    *("000", "1e999", "NaN", "Infinity", "null", "true", "2024-02-30", "March", "late", "a b", '{"price":', "9" * 400),
]
STORED = [
    None,
    True,
    10**400,
    float("nan"),
    float("inf"),
    b"\xff",
    datetime.date.min,
    [[]],
    {"": None},
    StoredNumber("1.5", 1.5),
]
IN_FILES = [
    *',,;\t|""\n\n\r\0 []{}:é札\ufeff\x1a',
    "text",
    "id",
    "1",
    "2",
    "some words here",
    '"text":',
    "sep=",
    "1e999",
]


def soup(rng, pieces, most):
    picked = rng.choices(pieces, k=rng.randrange(most))
    if picked and rng.random() < 0.02:
        start = rng.randrange(len(picked))
        picked[start] = "".join(picked[start : start + 3])[:8] * 6000
    return "".join(picked)


def cells(rng, folder):
    text = soup(rng, IN_CELLS, 8)
    name, reader = rng.choice(READERS)
    assert unguard_formula(guard_formula(text)) == text
    with suppress(InputError):
        value = reader.read(rng.choice([text, text, text, [text], rng.choice(STORED)]))
        json.dumps(value, allow_nan=False)
        jsonschema.validate(value, {key: rule for key, rule in FIELDS[name].items() if key != "multipleOf"})
        return True
    return False


@cache
def workbook():
    book, buffer = openpyxl.Workbook(), io.BytesIO()
    for row in (["Title"], ["id", "text"], [1.5, "some words here"], [datetime.date(2024, 3, 1), "more words", True]):
        book.active.append(row)
    book.save(buffer)
    with zipfile.ZipFile(buffer) as archive:
        return {name: archive.read(name) for name in archive.namelist()}


def tables(rng, folder):
    path = folder / f"rows{rng.choice(['.csv', '.tsv', '.txt', '.jsonl', '.json', '.xlsx'])}"
    if path.suffix == ".xlsx":
        with zipfile.ZipFile(path, "w") as archive:
            for name, content in workbook().items():
                parts = content.split(b'"')
                for _ in range(2 * ("sheet1" in name)):
                    parts[rng.randrange(1, len(parts), 2)] = rng.choice(
                        [b"", b"XFD9", b"A0", b"s", b"d", b"9" * 30, b"-1"]
                    )
                archive.writestr(name, b'"'.join(parts))
    else:
        path.write_bytes(soup(rng, IN_FILES, 40).encode(rng.choice(["utf-8", "utf-8", "utf-16", "cp1252"]), "replace"))
    options = {"header": rng.random() < 0.8, "encoding": rng.choice([None, None, None, "utf-16", "gbk"])}
    with suppress(InputError), open_table(path, **options) as table:
        rows = list(table.rows())
        assert all(set(row.cells) <= set(table.columns) for row in rows)
        assert ascii(rows) == ascii(list(table.rows()))
        id_column_of(table, None)
        columns = text_columns_of(table, None)
        assert all(text_of(row, columns) for row in rows)
        return True
    return False


def layouts(rng, folder):
    """The names of a run's columns, the pieces of a page, and HTML's tables."""
    words = ["fieldwise_", "_fieldwise", "_probability", "_evidence", "source", "day", "Error", "audit", " ", "_"]
    given = list({loose(name): name for name in (soup(rng, words, 4) for _ in range(6))}.values())
    names = name_added_columns(PLAN, given, evidence=rng.random() < 0.5, fallback=rng.random() < 0.5)
    found = find_added_columns(PLAN, Table(name="", columns=[*given, *names.values()], rows=list))
    assert all(
        found[added] == name for added, name in names.items() if added.role not in ("evidence", "page", "source")
    )

    pieces = []
    for index in range(rng.randrange(40)):
        left, top, width, height = (rng.choice([0, 10, 200, rng.uniform(0, 300)]) for _ in range(4))
        text = f"w{index}x" + rng.choice(["", " and enough words to be prose"])
        pieces.append(Piece(text, left, top, left + width, top + height / 10, rng.choice([0, int(left)])))
    page = page_text(pieces)
    names = re.findall(r"w\d+x", re.sub(r"(?m)(^|\|)[^|\n]*: ", "|", page))  # a figure may repeat its heading
    assert sorted(names) == sorted(piece.text.split()[0] for piece in pieces)

    return True


def formats(rng, folder):
    code = soup(rng, [*'0#?,.;%"\\_*[]$-E/ @', "General", "[Red]", "[$€-407]", "000", "%" * 50, "0" * 200], 10)
    number = rng.choice([0, 1, -1.5, 0.125, 1e308, 5e-324, 10**30])
    assert re.search(r"\d", shown_number(number, code))
    return True


@pytest.mark.parametrize(("case", "count"), [(cells, 1500), (formats, 1000), (tables, 200), (layouts, 200)])
def test_fuzz(tmp_path, case, count):
    """A case says whether its input was read, and not refused."""
    assert sum(case(random.Random(seed), tmp_path) for seed in range(count)) > count / 50


if __name__ == "__main__":
    resource.setrlimit(resource.RLIMIT_DATA, (1 << 30, 1 << 30))
    signal.signal(signal.SIGVTALRM, lambda *given: sys.exit(f"case {seed} took more than 5 s"))
    first = int(sys.argv[3]) if sys.argv[3:] else 0
    with tempfile.TemporaryDirectory() as scratch:
        for seed in itertools.takewhile(lambda _: time.process_time() < float(sys.argv[2]), itertools.count(first)):
            signal.setitimer(signal.ITIMER_VIRTUAL, 5)
            try:
                globals()[sys.argv[1]](random.Random(seed), Path(scratch))
            except Exception as error:
                raise AssertionError(f"case {seed} failed") from error
    print(f"{seed + 1 - first:,} cases passed")
