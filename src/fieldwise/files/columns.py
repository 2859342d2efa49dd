"""An answered row as a record, and as the cells of a table."""

import json
from collections.abc import Iterable, Sequence
from dataclasses import dataclass
from typing import Any

from fieldwise.core.arguments import as_text
from fieldwise.core.results import ReviewReason
from fieldwise.core.values import to_pointer
from fieldwise.files.cells import is_date, spelt_alike
from fieldwise.files.layout import Added, FieldPath, leaves, name_added_columns
from fieldwise.files.table import Row, Table, cell_text, with_struck
from fieldwise.schema.fields import Marker, OpenField, SetField
from fieldwise.schema.merge import intended_types
from fieldwise.schema.plan import Plan

UNFAMILIAR = "unfamiliar"  # in an outcome: the task found the text so, and a fallback's reasons replaced its own

_JSON_TYPES = {bool: "boolean", int: "integer", float: "number", str: "string"}
_KINDS = {
    "probability": "number",
    "confidence": "number",
    "page": "integer",
    "needs_review": "boolean",
    "audit": "boolean",
}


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
        answer.pop(UNFAMILIAR, None)
        return {"id": self.id, "text": self.text, **answer, **review, "audit": self.audit, "reviewed": None}


class Columns:
    """The input's columns in their order, and then the run's."""

    def __init__(self, table: Table, plan: Plan, *, evidence: bool = False, fallback: bool = False) -> None:
        self.given = table.columns
        self.added = name_added_columns(plan, table.columns, evidence=evidence, fallback=fallback)
        self.names = [*table.columns, *self.added.values()]
        self._given_types = table.arrow_types
        self._fields = leaves(plan)
        self._as_json = {path for path, fields in self._fields.items() if any(spelt_alike(f.options) for f in fields)}

    def cells(self, row: AnsweredRow) -> list[Any]:
        record = row.record()
        reasons = (str(ReviewReason(**reason)) for reason in record["review_reasons"])
        record["review_reasons"] = "; ".join(reasons) or None
        given = (with_struck(row.row.cells.get(name)) for name in self.given)
        return [*given, *(self._cell(added, record) for added in self.added)]

    def kind(self, added: Added) -> str:
        """A field with values of one plain type keeps it. Any other is a "string", as in a CSV file."""
        if added.role != "value":
            return _KINDS.get(added.role, "string")
        fields = self._fields[added.path]
        if all(isinstance(f, SetField) and all(isinstance(member, str) for member in f.members) for f in fields):
            return "strings"
        if all(isinstance(field, OpenField) and is_date(field) for field in fields):
            return "date"
        types: set[str] = set()
        for field in fields:
            values = [option for option in field.options if option is not None and not isinstance(option, Marker)]
            types |= {_JSON_TYPES.get(type(value), "object") for value in values}
            types |= intended_types(field.schema) if isinstance(field, OpenField) else set()
            types |= {"array"} if isinstance(field, SetField) else set()
        if types in ({"integer"}, {"boolean"}):
            return types.pop()
        return "number" if types <= {"integer", "number"} else "string"

    def arrow_schema(self) -> Any:
        import pyarrow as pa

        types = {"integer": "int64", "number": "float64", "boolean": "bool", "strings": pa.list_(pa.string())}
        kinds = [self._given_types.get(name, "string") for name in self.given]
        kinds += [types.get(self.kind(added), "string") for added in self.added]
        return pa.schema(zip(self.names, kinds, strict=True))

    def arrow_table(self, rows: Iterable[AnsweredRow]) -> Any:
        import pyarrow as pa

        def array(cells: Sequence[Any], kind: Any) -> Any:
            if kind == pa.string():
                cells = [None if cell is None else cell_text(cell).encode(errors="backslashreplace") for cell in cells]
            return pa.array(cells, kind)

        schema = self.arrow_schema()
        columns = list(zip(*map(self.cells, rows), strict=True)) or [()] * len(schema)
        return pa.Table.from_arrays(list(map(array, columns, schema.types)), schema=schema)

    def _cell(self, added: Added, record: dict[str, Any]) -> Any:
        if added.role == "value":
            value = _value_at(record["value"], added.path)
            return json.dumps(value, ensure_ascii=False) if added.path in self._as_json and value is not None else value
        if added.role == "probability":
            # Inside an object that is null or left out, it is the probability of that.
            pointers = (to_pointer(added.path[:depth]) for depth in range(len(added.path), -1, -1))
            return next((record["fields"][p]["probability"] for p in pointers if p in record["fields"]), None)
        if added.role not in ("evidence", "page"):
            return record.get(added.role)
        entries = _supported(record["fields"], to_pointer(added.path)) if record["text"] else []
        if added.role == "page":
            return next((entry["page"] for entry in entries if "page" in entry), None)
        passages = dict.fromkeys(tuple((entry.get("evidence") or [entry["span"]])[0]) for entry in entries)
        text = record["text"] if isinstance(record["text"], str) or not passages else as_text(record["text"])
        return "\n".join(text[start:end].strip() for start, end in passages) or None


def added_arrays(
    plan: Plan,
    input_columns: Sequence[str],
    texts: Iterable[Any],
    outcomes: Iterable[dict[str, Any]],
    *,
    evidence: bool = False,
    fallback: bool = False,
) -> dict[str, Any]:
    """The columns that a run would add, as Arrow arrays by name."""
    table = Table(name="", columns=list(input_columns), rows=lambda: iter(()))
    columns = Columns(table, plan, evidence=evidence, fallback=fallback)
    pairs = zip(texts, outcomes, strict=True)
    whole = columns.arrow_table(AnsweredRow(Row("", {}), None, text, outcome, False) for text, outcome in pairs)
    return {name: whole[name].combine_chunks() for name in columns.added.values()}


def _supported(entries: dict[str, Any], pointer: str) -> list[dict[str, Any]]:
    """The field's own entry if that points into the text, and else those of its items."""
    pointing = {key: entry for key, entry in entries.items() if entry.get("evidence") or entry.get("span")}
    if pointer in pointing:
        return [pointing[pointer]]
    return [entry for key, entry in pointing.items() if key.startswith(pointer + "/")]


def _value_at(value: Any, path: FieldPath) -> Any:
    for name in path:
        value = value.get(name) if isinstance(value, dict) else None
    return value
