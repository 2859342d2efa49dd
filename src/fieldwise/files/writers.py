"""Writes answered rows as JSON Lines, CSV or Parquet."""

import csv
import json
from collections.abc import Callable, Iterator
from dataclasses import dataclass
from itertools import islice
from pathlib import Path
from typing import Any

from fieldwise.core.errors import InputError
from fieldwise.core.values import to_pointer
from fieldwise.files.cells import spelt_alike
from fieldwise.files.layout import Added, FieldPath, guard_formula, leaves, name_added_columns
from fieldwise.files.table import Row, Table, cell_text
from fieldwise.schema.fields import Field, Marker, OpenField, SetField
from fieldwise.schema.merge import intended_types
from fieldwise.schema.plan import Plan

_GROUP_ROWS = 2048  # of a Parquet row group, which is held in memory
_JSON_TYPES = {bool: "boolean", int: "integer", float: "number", str: "string"}


@dataclass(frozen=True, slots=True)
class AnsweredRow:
    """`outcome` is `Result.to_dict()`, or `{"error": message}`."""

    row: Row
    id: Any
    text: Any
    outcome: dict[str, Any]
    audit: bool

    def record(self) -> dict[str, Any]:
        reasons = self.outcome.get("review_reasons", []) + [{"code": "audit", "field": None}] * self.audit
        error = self.outcome.get("error")
        review = {"needs_review": bool(reasons or error), "review_reasons": reasons, "error": error}
        answer: dict[str, Any] = {"value": None, "fields": {}, "confidence": None} | self.outcome
        return {"id": self.id, "text": self.text, **answer, **review, "audit": self.audit, "reviewed": None}


Writer = Callable[[Path, Table, Plan, Iterator[AnsweredRow]], None]


def writer_for(path: Path) -> Writer:
    writers: dict[str, Writer] = {
        ".jsonl": _write_json_lines,
        ".ndjson": _write_json_lines,
        ".csv": _write_csv,
        ".parquet": _write_parquet,
    }
    if path.suffix.lower() not in writers:
        raise InputError(f"cannot tell how to write {path}; end its name in .jsonl, .csv or .parquet")
    return writers[path.suffix.lower()]


def _write_json_lines(path: Path, table: Table, plan: Plan, rows: Iterator[AnsweredRow]) -> None:
    with path.open("w", encoding="utf-8", errors="backslashreplace", newline="\n") as file:
        for row in rows:
            line = json.dumps(row.record(), ensure_ascii=False, default=cell_text)
            for character in "\x85\u2028\u2029":  # some readers end a line at these
                line = line.replace(character, f"\\u{ord(character):04x}")
            file.write(line + "\n")


def _write_csv(path: Path, table: Table, plan: Plan, rows: Iterator[AnsweredRow]) -> None:
    columns = _Columns(table, plan)
    # Without the byte-order mark, Excel reads UTF-8 as the local code page and saves the damage.
    with path.open("w", encoding="utf-8-sig", errors="backslashreplace", newline="") as file:
        writer = csv.writer(file)
        writer.writerow(map(guard_formula, columns.names))
        for row in rows:
            writer.writerow(guard_formula(cell_text(cell)) for cell in columns.cells(row))


def _write_parquet(path: Path, table: Table, plan: Plan, rows: Iterator[AnsweredRow]) -> None:
    import pyarrow as pa
    import pyarrow.parquet as pq

    def array(cells: tuple[Any, ...], kind: Any) -> Any:
        if kind == pa.string():
            cells = tuple(None if cell is None else cell_text(cell).encode(errors="backslashreplace") for cell in cells)
        return pa.array(cells, kind)

    columns = _Columns(table, plan)
    kinds = [table.arrow_types.get(name, "string") for name in table.columns]
    kinds += [_arrow_type(added, columns.fields.get(added.path, [])) for added in columns.added]
    schema = pa.schema(zip(columns.names, kinds, strict=True))
    with pq.ParquetWriter(path, schema) as writer:
        while group := [columns.cells(row) for row in islice(rows, _GROUP_ROWS)]:
            arrays = list(map(array, zip(*group, strict=True), schema.types))
            writer.write_table(pa.Table.from_arrays(arrays, schema=schema))


def _arrow_type(added: Added, fields: list[Field]) -> Any:
    """A field with values of one plain type keeps it. Any other is text, as in a CSV file."""
    import pyarrow as pa

    if added.role != "value":
        kinds = {"probability": "float64", "confidence": "float64", "needs_review": "bool", "audit": "bool"}
        return kinds.get(added.role, "string")
    if all(isinstance(f, SetField) and all(isinstance(member, str) for member in f.members) for f in fields):
        return pa.list_(pa.string())
    types: set[str] = set()
    for field in fields:
        values = [option for option in field.options if option is not None and not isinstance(option, Marker)]
        types |= {_JSON_TYPES.get(type(value), "object") for value in values}
        types |= intended_types(field.schema) if isinstance(field, OpenField) else set()
        types |= {"array"} if isinstance(field, SetField) else set()
    if types == {"integer"}:
        return "int64"
    return "bool" if types == {"boolean"} else "float64" if types <= {"integer", "number"} else "string"


class _Columns:
    """The input's columns in their order, and then the run's."""

    def __init__(self, table: Table, plan: Plan) -> None:
        self.added = name_added_columns(plan, table.columns)
        self.names = [*table.columns, *self.added.values()]
        self.fields = leaves(plan)
        self._input = table.columns
        self._as_json = {path for path, fields in self.fields.items() if any(spelt_alike(f.options) for f in fields)}

    def cells(self, row: AnsweredRow) -> list[Any]:
        record = row.record()
        reasons = (" ".join(filter(None, (reason["code"], reason["field"]))) for reason in record["review_reasons"])
        record["review_reasons"] = "; ".join(reasons) or None
        return [*map(row.row.cells.get, self._input), *(self._cell(added, record) for added in self.added)]

    def _cell(self, added: Added, record: dict[str, Any]) -> Any:
        if added.role == "value":
            value = _value_at(record["value"], added.path)
            return json.dumps(value, ensure_ascii=False) if added.path in self._as_json and value is not None else value
        if added.role != "probability":
            return record[added.role]
        # Inside an object that is null or left out, it is the probability of that.
        pointers = (to_pointer(added.path[:depth]) for depth in range(len(added.path), -1, -1))
        return next((record["fields"][p]["probability"] for p in pointers if p in record["fields"]), None)


def _value_at(value: Any, path: FieldPath) -> Any:
    for name in path:
        value = value.get(name) if isinstance(value, dict) else None
    return value
