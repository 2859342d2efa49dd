"""A schema as a form whose values are the cells of a labels file."""

import json
from contextlib import suppress
from typing import Any

from fieldwise.core.errors import InputError
from fieldwise.core.results import FieldResult, Result
from fieldwise.core.values import to_pointer
from fieldwise.files.cells import CellReader, spelt_alike, takes_null
from fieldwise.files.layout import FieldPath, column_name, leaves
from fieldwise.files.table import cell_text
from fieldwise.labels.label_file import NOT_ASKED, label_in
from fieldwise.labels.truth import LabelChecker, is_answer
from fieldwise.pages.label.inputs import input_for, plain_problem
from fieldwise.read.computing import from_labels
from fieldwise.read.facts import Facts
from fieldwise.schema.fields import ChoiceField, Field, Marker, OpenField, SetField
from fieldwise.schema.plan import Plan

Cells = dict[FieldPath, str]


class FormError(InputError):
    def __init__(self, problems: dict[FieldPath, str]) -> None:
        self.problems = {column_name(path): problem for path, problem in problems.items()}
        super().__init__(" ".join(f"{name}: {problem}" for name, problem in self.problems.items()))


def asked_leaves(plan: Plan) -> dict[FieldPath, list[Field]]:
    """Computed fields follow from these, so they are neither asked for nor stored."""
    read = {path: [field for field in fields if not field.expression] for path, fields in leaves(plan).items()}
    return {path: fields for path, fields in read.items() if fields}


class Form:
    """A control's value is its cell, where a blank says "none", or else None until somebody has answered."""

    def __init__(self, plan: Plan) -> None:
        self._plan, self._leaves, self._checker = plan, asked_leaves(plan), LabelChecker(plan)
        self._readers = {
            field: CellReader(field, is_text=True, decimal_commas=False)
            for fields in self._leaves.values()
            for field in fields
        }
        self.names = [column_name(path) for path in self._leaves]

    def checked(self, values: Any) -> Cells:
        """`values` has one for each control. They are read as `fit` will read them."""
        cells, problems = self._read(values)
        if not problems:
            truth = self._checker.truth(label_in(self._plan, cells), "this row")
            for field in filter(is_answer, self._plan.fields):
                if field.path in cells and field not in truth.values and field.applies(truth.picks):
                    problems[field.path] = "This needs a value. Give one, or skip the row."
        if problems:
            raise FormError(problems)
        return cells

    def computed(self, values: Any, facts: Facts) -> list[tuple[str, str | None]]:
        """Each computed field's name and value, which is None while an answer that it needs is missing or wrong."""
        cells, problems = self._read(values)
        label = label_in(self._plan, {path: cell for path, cell in cells.items() if path not in problems})
        truth = self._checker.truth(label, "this row")
        found = from_labels(self._plan, truth.picks, truth.values, facts)
        return [
            (column_name(field.path), _cell([field], found[field]) if field in found else None)
            for field in self._plan.computed
        ]

    def _read(self, values: Any) -> tuple[Cells, dict[FieldPath, str]]:
        """The cells, and what is wrong with any of them."""
        is_list = isinstance(values, list) and all(isinstance(value, str | None) for value in values)
        if not is_list or len(values) != len(self._leaves):
            raise InputError("the page is not this schema's; load it again")
        given: dict[FieldPath, str | None] = dict(zip(self._leaves, values, strict=True))
        cells = {path: value or "" for path, value in given.items()}
        problems = {}
        for path, fields in self._leaves.items():
            if not (chosen := [field for field in fields if self._is_in_variant(field, cells)]):
                cells[path] = ""
            elif given[path] is None and is_answer(chosen[0]):
                problems[path] = _needs_a_value(chosen[0])
            elif cells[path].strip():
                try:
                    self._readers[chosen[0]].read(cells[path])
                except InputError as error:
                    problems[path] = plain_problem(chosen[0], cells[path], error)
        return cells, problems

    def copied(self, name: str, words: str) -> str:
        """The cell for words that were selected in the text."""
        path, fields = list(self._leaves.items())[self.names.index(name)]
        try:
            return _cell(fields, self._readers[fields[0]].read(words))
        except InputError as error:
            raise FormError({path: plain_problem(fields[0], words, error)}) from None

    def controls(self, result: Result[Any] | None, saved: Cells | None) -> list[dict[str, Any]]:
        """Filled in with what was `saved`, or else with the model's answer. With neither they hint at nothing."""
        controls = []
        for path, fields in self._leaves.items():
            is_saved = saved is not None and saved[path] != NOT_ASKED
            answer = result.fields.get(to_pointer(path)) if result and not is_saved else None
            value = _cell(fields, answer.value if answer else None) if result else None
            may_be_empty = any(outer.variant or takes_null(outer) for field in fields for outer in field.line())
            control = {
                "name": column_name(path),
                "description": fields[0].description,
                "value": self._respelt(fields, saved[path]) if saved and is_saved else value,
                "is_saved": is_saved,
                "may_be_empty": may_be_empty or any("" in field.options for field in fields),
                "probability": answer and answer.probability,
                "passages": [*filter(None, [answer.span]), *(answer.evidence or ())] if answer else [],
            }
            controls.append(control | _input(fields, answer))
        return controls

    def _respelt(self, fields: list[Field], cell: str) -> str:
        """As the page writes it, where a person or a spreadsheet wrote it in another way."""
        for field in fields if cell.strip() else ():
            with suppress(InputError):
                return _cell(fields, self._readers[field].read(cell))
        return cell

    def _is_in_variant(self, field: Field, cells: Cells) -> bool:
        for tag, picks in filter(None, (outer.variant for outer in field.line())):
            tags = self._leaves[tag.path]
            if cells[tag.path] not in [_cell(tags, tag.options[pick]) for pick in picks]:
                return False
        return True


def _input(fields: list[Field], answer: FieldResult | None) -> dict[str, Any]:
    first = fields[0]
    if all(isinstance(field, ChoiceField) for field in fields):
        is_scale = any(isinstance(field, ChoiceField) and field.ordered for field in fields)
        ranked = [option.value for option in answer.options or ()] if answer and not is_scale else []
        options = [*ranked, *(option for field in fields for option in field.options)]
        return {"kind": "choice", "options": list(dict.fromkeys(_cell(fields, option) for option in options))}
    if len(fields) == 1 and isinstance(first, SetField):
        return {"kind": "set", "members": [json.dumps(member, ensure_ascii=False) for member in first.members]}
    return input_for(first) if len(fields) == 1 and isinstance(first, OpenField) else {"kind": "text"}


def _needs_a_value(field: Field) -> str:
    verb = "Pick an option" if isinstance(field, ChoiceField) else "Give a value"
    return f"{verb}, or none." if takes_null(field) else f"{verb}."


def _cell(fields: list[Field], value: Any) -> str:
    if value is None or isinstance(value, Marker):
        return ""
    return json.dumps(value, ensure_ascii=False) if any(spelt_alike(f.options) for f in fields) else cell_text(value)
