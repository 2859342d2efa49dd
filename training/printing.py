"""A label as the model should write it: in the text's own characters, which the product then converts."""

from decimal import Decimal
from typing import Any

from fieldwise.core.values import to_json
from fieldwise.schema.fields import OpenField, query_for
from fieldwise.values.aligning import Aligner, Unreadable
from fieldwise.values.conversion import cases_of, item_schema
from fieldwise.values.printed import find_printed, printed_kind


def as_written(field: OpenField, label: Any, text: str) -> str:
    """JSON that the product would turn back into the label. Empty where there is none, as for a counted date."""
    try:
        written = _printed(label, [field.schema], text, query_for(field))
        aligned = Aligner(field, text, None).align(written, [], is_final=False).value
    except Unreadable:
        return ""
    return to_json(written) if _printed(aligned, [], "", "") == _printed(label, [], "", "") else ""  # but for spaces


def _printed(label: Any, schemas: list[Any], text: str, description: str) -> Any:
    """A number that the text prints is always quoted: with two right spellings, neither would be likely."""
    cases = [case for schema in schemas for case in cases_of(schema)]
    if isinstance(label, dict):
        members = [case.get("properties", {}) for case in cases]
        order = dict.fromkeys([*(name for each in members for name in each if name in label), *label])
        return {name: _printed(label[name], [each.get(name) for each in members], text, description) for name in order}
    if isinstance(label, list):
        return [_printed(item, [item_schema(c, i) for c in cases], text, description) for i, item in enumerate(label)]
    if label is None or isinstance(label, bool):
        return label
    for kind in filter(None, map(printed_kind, cases)):
        if (kind == "number") != isinstance(label, str):
            wanted = Decimal(str(label)) if kind == "number" else label
            places = [p for p in find_printed(text, kind, description=description) if p.value == wanted]
            if places:
                return text[places[-1].start : places[-1].end]
            if kind != "number":
                raise Unreadable
    return " ".join(label.split()) if isinstance(label, str) else label
