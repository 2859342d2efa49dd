"""Writes answered rows as JSON Lines, CSV, Parquet or xlsx."""

import csv
import json
import re
from collections.abc import Callable, Iterator
from itertools import chain, islice
from pathlib import Path

from fieldwise.core.errors import InputError
from fieldwise.files.columns import AnsweredRow, Columns
from fieldwise.files.layout import guard_formula
from fieldwise.files.table import cell_text

_GROUP_ROWS = 2048  # of a Parquet row group, which is held in memory
_SHEET_ROWS = 1_048_575  # below the header
# A space after a comma is read as padding, and a spreadsheet may part cells at a semicolon or a tab as well.
_NEEDS_QUOTES = re.compile(r"^ |[;\t]")

Writer = Callable[[Path, Columns, Iterator[AnsweredRow]], None]


def writer_for(path: Path, rows: int = 0) -> Writer:
    suffix = path.suffix.lower()
    if suffix == ".xlsx":
        from fieldwise.files.workbook_writer import write_workbook

        if rows > _SHEET_ROWS:
            raise InputError(f"a worksheet holds {_SHEET_ROWS:,} rows, and there are {rows:,}; write .csv or .parquet")
        return write_workbook
    writers = {
        ".jsonl": _write_json_lines,
        ".ndjson": _write_json_lines,
        ".csv": _write_csv,
        ".parquet": _write_parquet,
    }
    if suffix not in writers:
        raise InputError(f"cannot tell how to write {path}; end its name in .jsonl, .csv, .xlsx or .parquet")
    return writers[suffix]


def json_line(row: AnsweredRow) -> str:
    line = json.dumps(row.record(), ensure_ascii=False, default=cell_text)
    for character in "\x85\u2028\u2029":  # some readers end a line at these
        line = line.replace(character, f"\\u{ord(character):04x}")
    return line.encode(errors="backslashreplace").decode() + "\n"


def _write_json_lines(path: Path, columns: Columns, rows: Iterator[AnsweredRow]) -> None:
    with path.open("w", encoding="utf-8", newline="\n") as file:
        file.writelines(map(json_line, rows))


def _write_csv(path: Path, columns: Columns, rows: Iterator[AnsweredRow]) -> None:
    # Without the byte-order mark, Excel reads UTF-8 as the local code page and saves the damage.
    with path.open("w", encoding="utf-8-sig", errors="backslashreplace", newline="") as file:
        writer, quoting = csv.writer(file), csv.writer(file, quoting=csv.QUOTE_ALL)
        for row in chain([columns.names], map(columns.cells, rows)):
            cells = [guard_formula(cell_text(cell)) for cell in row]
            (quoting if any(map(_NEEDS_QUOTES.search, cells)) else writer).writerow(cells)


def _write_parquet(path: Path, columns: Columns, rows: Iterator[AnsweredRow]) -> None:
    import pyarrow.parquet as pq

    with pq.ParquetWriter(path, columns.arrow_schema()) as writer:
        while group := list(islice(rows, _GROUP_ROWS)):
            writer.write_table(columns.arrow_table(group))
