"""The columns that a run adds to its input's. Writing a result and reading it back corrected share them."""

import re
from collections.abc import Iterable
from typing import NamedTuple

from fieldwise.files.table import Table, loose
from fieldwise.schema.fields import Field, ObjectField
from fieldwise.schema.plan import Plan

RECORD_COLUMNS = ("confidence", "needs_review", "review_reasons", "error", "audit", "reviewed")

_FIELD_COLUMNS = ("value", "probability", "evidence", "page")
_OPTIONAL = ("evidence", "page", "source")
_PREFIX = "fieldwise_"  # put before a name that is taken, as often as needed
_SUFFIX = "_fieldwise"  # for an optional column, which so cannot pass for one that every run has
# The apostrophes make the guard reversible for a text that already begins with one.
_FORMULA = re.compile(r"'*(?:[\t\r]|\s*[=+\-@\uff1d\uff0b\uff0d\uff20])")
_NEGATIVE_NUMBER = re.compile(r"-\d+(\.\d+)?([eE][+-]?\d+)?")

FieldPath = tuple[str, ...]


class Added(NamedTuple):
    """`role` is one of `_FIELD_COLUMNS` for a field's column, and else "source" or one of `RECORD_COLUMNS`."""

    role: str
    path: FieldPath = ()

    @property
    def name(self) -> str:
        if self.role not in _FIELD_COLUMNS:
            return self.role
        return column_name(self.path) + ("" if self.role == "value" else f"_{self.role}")


def column_name(path: FieldPath) -> str:
    return ".".join(path) if path else "value"


def leaves(plan: Plan) -> dict[FieldPath, list[Field]]:
    """The fields that get a column. Variants of a union may have several at one path."""
    found: dict[FieldPath, list[Field]] = {}
    for field in plan.all_fields:
        if not isinstance(field, ObjectField):
            found.setdefault(field.path, []).append(field)
    return found


def _added(plan: Plan, evidence: bool, fallback: bool) -> list[Added]:
    per_field = [Added(role, path) for path in leaves(plan) for role in _FIELD_COLUMNS[: 4 if evidence else 2]]
    return per_field + [Added(role) for role in ("source",) * fallback + RECORD_COLUMNS]


def _like(added: Added, loose_names: Iterable[str]) -> list[str]:
    """Those that could be this column's name."""
    own, marks = re.escape(loose(added.name)), f"(?:{loose(_PREFIX)})*"
    return list(filter(re.compile(own + marks if added.role in _OPTIONAL else marks + own).fullmatch, loose_names))


def name_added_columns(
    plan: Plan, input_columns: Iterable[str], *, evidence: bool = False, fallback: bool = False
) -> dict[Added, str]:
    taken = {loose(column) for column in input_columns}
    names = dict.fromkeys(_added(plan, evidence, fallback), "")
    for added in sorted(names, key=lambda added: added.role in _OPTIONAL):
        name, longest = added.name, max(map(len, _like(added, taken)), default=0)
        while len(loose(name)) <= longest:
            name = name + _SUFFIX if added.role in _OPTIONAL else _PREFIX + name
        taken.add(loose(name))
        names[added] = name
    return names


def find_added_columns(plan: Plan, table: Table) -> dict[Added, str]:
    """Undoes `name_added_columns`: of the columns that could be one of ours, the longest is.

    Of the optional ones it finds the evidence, which might be taken for the text.
    """
    left = {loose(column): column for column in table.columns}
    found = {}
    for added in [*reversed(_added(plan, False, False)), *(Added("evidence", path) for path in leaves(plan))]:
        if matching := _like(added, left):
            found[added] = table.require(left.pop(max(matching, key=len)))
    return found


def guard_formula(text: str) -> str:
    """Keeps a spreadsheet from running the cell."""
    return "'" + text if _FORMULA.match(text) and not _NEGATIVE_NUMBER.fullmatch(text) else text


def unguard_formula(text: str) -> str:
    return text[1:] if text.startswith("'") and _FORMULA.match(text) else text
