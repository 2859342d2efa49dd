"""`--examples`: worked examples from a file of labelled rows."""

from typing import Any

from fieldwise.core.errors import InputError
from fieldwise.labels.labelled import from_file
from fieldwise.labels.truth import is_answer
from fieldwise.schema.fields import ABSENT, SetField, build_value
from fieldwise.schema.plan import compile_plan


def read_examples(schema: Any, path: str) -> list[tuple[str, Any]]:
    """An example is a whole answer, so an empty cell means none, in a field that allows it."""
    plan, examples = compile_plan(schema), []
    rows = from_file(plan, path)
    nulls = {f: len(f.options) - 1 for f in plan.fields if f.options[-1] is None or f.options[-1] is ABSENT}
    empty = {f: list[Any]() for f in plan.fields if isinstance(f, SetField) and not f.fewest}
    for text, truth, place in zip(rows.texts, rows.truths, rows.places, strict=True):
        picks, values = nulls | truth.picks, empty | truth.values
        for field in plan.fields:
            if is_answer(field) and field.applies(picks) and field not in picks and field not in values:
                name = field.pointer or "the label"
                raise InputError(f"{path}, {place}: an example needs a value for {name}; fill it in")
        examples.append((text, build_value(plan.root, picks, values)))
    return examples
