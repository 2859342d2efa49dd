"""Reads labelled rows for `fit` and `eval`: a file of labels, bare texts, or the corrected output of a run."""

import os
import re
from collections.abc import Collection, Mapping, Sequence
from dataclasses import dataclass, replace
from typing import Any

from fieldwise.core.errors import InputError
from fieldwise.core.values import identity
from fieldwise.files.cells import CellReader, as_truth, means_null, parsed_json, takes_null
from fieldwise.files.layout import Added, FieldPath, column_name, find_added_columns, leaves, unguard_formula
from fieldwise.files.sources import open_table
from fieldwise.files.table import Row, Table, cell_text, is_blank, listed, loose
from fieldwise.files.texts import Needs, RowText, column_names, text_columns_of, text_of
from fieldwise.schema.fields import ABSENT, Field, ObjectField, SetField
from fieldwise.schema.plan import Plan
from fieldwise.values.rows import names_total

NOT_ASKED = "(not asked)"  # the labelling page's cell for a field that is newer than the row's check

_UNKNOWN = object()
_EMPTY = object()  # an empty cell in a reviewed row, where it is the answer "none"
_NOT_YET = re.compile(r"[-\u2013\u2014?]+|to.?do|tbd|pending|later|skip(ped)?|un(sure|reviewed)|not\b.*", re.IGNORECASE)


@dataclass(frozen=True, slots=True)
class LabelledRows:
    """A label has the shape of the schema's value. A missing key is unknown, which differs from null.
    Null also stands for an optional field that is left out.

    `representative` is None for an ordinary file. For a run's output it marks the rows of the audit sample,
    among which those that the reviewer skipped are there with no label.
    """

    texts: list[RowText]
    labels: list[Any]
    places: list[str]
    representative: list[bool] | None
    columns: frozenset[FieldPath]  # the fields that have one
    is_grid: bool
    notes: list[str]


@dataclass(frozen=True, slots=True)
class _Shape:
    """Where a file keeps its labels. `whole` is a column with all of a row's labels."""

    fields: dict[FieldPath, str]
    whole: str | None = None
    reviewed: str | None = None
    audit: str | None = None
    error: str | None = None
    others: tuple[str, ...] = ()


def read_labels(
    path: str | os.PathLike[str],
    plan: Plan,
    *,
    text_columns: str | Sequence[str] | None = None,
    needs: Needs | None = None,
    **options: Any,
) -> LabelledRows:
    """`options` go to `open_table`."""
    with open_table(path, [*column_names(text_columns), "labels", *map(column_name, leaves(plan))], **options) as table:
        shape = _run_shape(table, plan) or _plain_shape(table, plan, column_names(text_columns))
        needs = needs or Needs(plan)
        if shape.reviewed and shape.whole:
            text_columns = needs = None  # a run's JSON Lines have the text that was read, already joined
        label_columns = {*shape.fields.values(), *filter(None, [shape.whole])}
        columns = text_columns_of(table, text_columns, {*label_columns, *shape.others}, needs)
        reader = _LabelReader(table, plan, shape)
        notes, marked = [*table.notes], 0
        rows = LabelledRows([], [], [], [] if shape.reviewed else None, frozenset(shape.fields), table.is_grid, notes)
        for row in table.rows():
            is_audit = as_truth(row.cells.get(shape.audit or "")) is True
            is_skipped = shape.reviewed and not row.error and not is_marked(row.cells.get(shape.reviewed))
            if is_skipped and not is_audit:
                continue
            if table.is_grid and _is_total(row, columns, label_columns):
                notes.append(f"{table.name}, {row.place}, looks like a total, and was passed over.")
                continue
            if shape.reviewed and table.is_grid:
                row = replace(row, cells={column: unguard_formula(cell) for column, cell in row.cells.items()})
            # Nothing is learnt from a row with no text, or one that the run failed on, until it gets a label.
            is_void = all(is_blank(row.cells.get(column)) for column in columns) or row.cells.get(shape.error or "")
            if is_void and not row.error and all(is_blank(row.cells.get(column)) for column in label_columns):
                continue
            try:
                rows.texts.append(text_of(row, columns))
                rows.labels.append({} if is_skipped else reader.read(row))
            except InputError as error:
                raise InputError(f"{table.name}, {error}") from None
            rows.places.append(row.place)
            marked += not is_skipped
            if rows.representative is not None:
                rows.representative.append(is_audit)
    if not marked and shape.reviewed:
        raise InputError(
            f"no row of {table.name} is marked in its column {shape.reviewed!r}, so its answers are only the "
            "model's own; put yes there in each row that you have checked"
        )
    if not rows.texts:
        raise InputError(f"{table.name} has no rows; add some texts")
    return rows


def label_in(plan: Plan, cells: Mapping[FieldPath, str]) -> Any:
    """What `read_labels` would make of a reviewed row of a CSV file."""
    columns = {path: str(index) for index, path in enumerate(cells)}
    table = Table(name="", columns=[], rows=lambda: iter(()), is_grid=True)
    row = Row("this row", {columns[path]: cell for path, cell in cells.items()})
    return _LabelReader(table, plan, _Shape(columns, reviewed="reviewed")).read(row)


def _is_total(row: Row, text_columns: Sequence[str], label_columns: Collection[str]) -> bool:
    """A word such as "Total" in the place of a text or an id, beside nothing but numbers."""
    cells = {column: cell_text(cell).strip() for column, cell in row.cells.items() if not is_blank(cell)}
    worded = [column for column, cell in cells.items() if re.search(r"[^\W\d_]", cell)]
    is_text = any(column in cells and column not in worded for column in text_columns)
    if len(worded) != 1 or worded[0] in label_columns or is_text:
        return False
    return names_total(cells[worded[0]]) or loose(cells[worded[0]]).rstrip(":") == "average"


def is_marked(cell: Any) -> bool:
    """Initials or a date mark a row as well as a yes does."""
    is_put_off = _NOT_YET.fullmatch(cell_text(cell).strip()) is not None
    return not (is_blank(cell) or means_null(cell) or is_put_off or as_truth(cell) is False)


def _run_shape(table: Table, plan: Plan) -> _Shape | None:
    """None unless `run` wrote the file."""
    whole = None
    if not table.is_grid and all(table.find(name) for name in ("value", "fields", "needs_review")):
        whole = table.find("value")
        added = {Added(role): column for role in ("reviewed", "audit", "error") if (column := table.find(role))}
    else:
        added = find_added_columns(plan, table)
        own_names = {loose(column_name(path)) for path in leaves(plan)}
        signs = {key.role for key, column in added.items() if loose(column) not in own_names} - {"value", "error"}
        if len(signs) < 2 or signs.isdisjoint(("reviewed", "needs_review")):
            return None
    if Added("reviewed") not in added:
        raise InputError(
            f"{table.name} holds the model's own answers and has no column 'reviewed'; "
            "add it, with yes in each row that you have checked"
        )
    fields = {key.path: column for key, column in added.items() if key.role == "value"}
    audit, error = added.get(Added("audit")), added.get(Added("error"))
    return _Shape(fields, whole, added[Added("reviewed")], audit, error, tuple(added.values()))


def _plain_shape(table: Table, plan: Plan, text_names: list[str]) -> _Shape:
    paths = list(dict.fromkeys(field.path for field in plan.all_fields))
    own_names = {loose(column_name(path)) for path in paths}
    texts = {loose(name) for name in text_names or ["text"]}
    free = [column for column in table.columns if loose(column) not in texts]
    whole = table.find("labels", free)
    if whole and "labels" in own_names:  # the schema's own field, unless the cells are objects
        whole = whole if any(isinstance(row.cells.get(whole), dict) for row in table.rows()) else None
    if whole:
        return _Shape({}, whole)
    fields = {}
    for path in paths:
        if not path and isinstance(plan.root, ObjectField):
            continue
        name = column_name(path)
        spellings = (name, f"labels.{name}", "/" + "/".join(path), *(["_".join(path)] if len(path) > 1 else []))
        if column := next(filter(None, (table.find(spelling, free) for spelling in spellings)), None):
            fields[path] = column
    return _Shape(fields, None if fields else table.find("label", free))


class _LabelReader:
    def __init__(self, table: Table, plan: Plan, shape: _Shape) -> None:
        self._root = plan.root
        self._shape = shape
        is_text = not shape.whole and (table.is_grid or shape.reviewed is not None)
        read = [path for path, fields in leaves(plan).items() if any(field.expression is None for field in fields)]
        self._only_path = read[0] if len(read) == 1 else None
        # Parquet fills in null for every key that a row lacks.
        self._null_may_be_unknown = not shape.whole or shape.whole in table.arrow_types
        self._cells = {
            field: CellReader(field, is_text=is_text, decimal_commas=table.decimal_commas)
            for fields in leaves(plan).values()
            for field in fields
        }

    def read(self, row: Row) -> Any:
        try:
            label = self._value(self._root, self._given(row))
        except InputError as error:
            raise InputError(f"{row.place}, {error}") from None
        return {} if label is _UNKNOWN else label

    def _given(self, row: Row) -> Any:
        """The row's label cells, nested as the schema's value is."""
        cells = {path: row.cells[column] for path, column in self._shape.fields.items() if column in row.cells}
        if self._shape.whole:
            whole = parsed_json(row.cells.get(self._shape.whole))
            if is_blank(whole) or whole == {}:
                return _UNKNOWN
            if isinstance(whole, dict) or self._only_path is None:
                return whole
            cells = {self._only_path: whole}
        elif self._shape.reviewed:
            cells = {path: _EMPTY if is_blank(cell) else cell for path, cell in cells.items() if cell != NOT_ASKED}
        else:
            cells = {path: cell for path, cell in cells.items() if cell is None or not is_blank(cell)}
        top: dict[str, Any] = {}
        for path, cell in sorted(cells.items(), key=lambda item: -len(item[0])):
            owner = top
            for name in ("", *path)[:-1]:
                owner = owner.setdefault(name, {})
            owner.setdefault(path[-1] if path else "", cell)
        return top.get("", _UNKNOWN)

    def _value(self, field: Field, given: Any) -> Any:
        if given is _UNKNOWN:
            return _UNKNOWN
        if _is_empty(given) and (given is _EMPTY or len(field.options) > 1):
            return self._nothing(field)
        if given is None and not takes_null(field) and self._null_may_be_unknown:
            return _UNKNOWN
        if isinstance(field, ObjectField):
            return self._object(field, parsed_json(given))
        try:
            return self._cells[field].read(given)
        except InputError as error:
            # An empty string is a label only where the schema allows one.
            if given is not None and is_blank(given):
                return _UNKNOWN
            raise InputError(f"field {column_name(field.path)}: {error}") from None

    @staticmethod
    def _nothing(field: Field) -> Any:
        if takes_null(field):
            return None
        if isinstance(field, SetField) and field.fewest == 0:
            return []
        return "" if "" in field.options else _UNKNOWN

    def _object(self, field: ObjectField, given: Any) -> Any:
        name = f"field {column_name(field.path)}" if field.path else "labels"
        if takes_null(field) and means_null(given):
            return None
        if not isinstance(given, dict):
            raise InputError(f"{name}: {str(given)[:80]!r} is not an object; give a JSON object with the fields' names")
        names = dict.fromkeys(child.path[-1] for child in field.properties)
        by_spelling = {loose(own): own for own in names}
        cells: dict[str, Any] = {
            key if key in names else by_spelling.get(loose(key), str(key)): cell for key, cell in given.items()
        }
        if stray := [key for key in cells if key not in names]:
            path = column_name((*field.path, stray[0]))
            raise InputError(f"field {path}: the schema has no such field; it has {listed(names)}")
        if self._shape.reviewed and self._shape.whole:  # a run's value is complete, so a missing key was left out
            cells = {child.path[-1]: _EMPTY for child in field.properties if ABSENT in child.options} | cells
        label: dict[str, Any] = {}
        for child in field.properties:  # a union's tag comes first
            key = child.path[-1]
            if child.expression is not None and self._shape.reviewed:
                continue  # a run's own result, which is stale once a field that it reads is corrected
            if key in cells and key not in label and _may_apply(child, label):
                value = self._value(child, cells[key])
                label |= {} if value is _UNKNOWN else {key: value}
        return label if label or not field.path else _UNKNOWN


def _is_empty(given: Any) -> bool:
    return given is _EMPTY or (isinstance(given, dict) and bool(given) and all(map(_is_empty, given.values())))


def _may_apply(field: Field, siblings: dict[str, Any]) -> bool:
    if field.variant is None or field.variant[0].path[-1] not in siblings:
        return True
    tag, picks = field.variant
    return identity(siblings[tag.path[-1]]) in {identity(tag.options[pick]) for pick in picks}
