"""A schema as a form whose values are the cells of a labels file."""

import json
from typing import Any

from fieldwise.core.errors import InputError
from fieldwise.core.results import Result
from fieldwise.core.values import to_pointer
from fieldwise.files.cells import spelt_alike, takes_null
from fieldwise.files.layout import FieldPath, column_name, leaves
from fieldwise.files.table import cell_text
from fieldwise.labels.label_file import label_in
from fieldwise.labels.truth import LabelChecker, is_answer
from fieldwise.schema.fields import ChoiceField, Field, Marker, SetField
from fieldwise.schema.plan import Plan

Cells = dict[FieldPath, str]


class Form:
    def __init__(self, plan: Plan) -> None:
        self._plan, self._leaves, self._checker = plan, leaves(plan), LabelChecker(plan)

    def checked(self, values: Any) -> Cells:
        """`values` has a string for each control. They are read as `fit` will read them."""
        if not isinstance(values, list) or [type(value) for value in values] != [str] * len(self._leaves):
            raise InputError("the page is not this schema's; load it again")
        cells = dict(zip(self._leaves, values, strict=True))
        truth = self._checker.truth(label_in(self._plan, cells), "this row")
        for field in filter(is_answer, self._plan.fields):
            if field not in truth.values and field.applies(truth.picks):
                raise InputError(f"{column_name(field.path)} needs a value; give one, or skip the row")
        return cells

    def controls(self, result: Result[Any] | None, saved: Cells | None) -> list[dict[str, Any]]:
        """Filled in with what was `saved`, or else with the model's answer."""
        controls = []
        for path, fields in self._leaves.items():
            answer = result.fields.get(to_pointer(path)) if result else None
            cell = _cell(fields, answer.value) if answer else ""
            control: dict[str, Any] = {
                "name": column_name(path),
                "description": fields[0].description,
                "value": saved[path] if saved else cell,
                "probability": answer and answer.probability,
                "passages": [*filter(None, [answer.span]), *(answer.evidence or ())] if answer else [],
            }
            if all(isinstance(field, ChoiceField) for field in fields):
                ranked = [own.value for own in answer.options or ()] if answer and not _is_scale(fields) else []
                options = [*ranked, *(option for field in fields for option in field.options)]
                may_be_empty = not answer or any(own.variant or takes_null(own) for f in fields for own in f.line())
                control["options"] = list(
                    dict.fromkeys([*(_cell(fields, own) for own in options), *[""] * may_be_empty])
                )
            elif len(fields) == 1 and isinstance(fields[0], SetField):
                control["members"] = [json.dumps(member, ensure_ascii=False) for member in fields[0].members]
            controls.append(control)
        return controls


def _is_scale(fields: list[Field]) -> bool:
    return any(isinstance(field, ChoiceField) and field.ordered for field in fields)


def _cell(fields: list[Field], value: Any) -> str:
    if value is None or isinstance(value, Marker):
        return ""
    return json.dumps(value, ensure_ascii=False) if any(spelt_alike(f.options) for f in fields) else cell_text(value)
