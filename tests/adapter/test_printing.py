"""Labels as the text prints them."""

import pytest

from fieldwise.schema.plan import compile_plan
from training.printing import as_written

NUMBER, DATE, STRING = {"type": "number"}, {"type": "string", "format": "date"}, {"type": "string"}
ROWS = {"type": "array", "items": {"properties": {"name": STRING, "sum": NUMBER}, "required": ["name", "sum"]}}


@pytest.mark.parametrize(
    ("schema", "label", "text", "written"),
    [
        (NUMBER, 1284, "Total 1,284.00, cash 1,300.00", '"1,284.00"'),
        (NUMBER, 3, "three dresses", "3"),
        (DATE, "2026-05-09", "on 9 May 2026", '"9 May 2026"'),
        (DATE, "2026-05-10", "the day after 9 May 2026", ""),
        (STRING | {"x-span": True}, "OAK\nLTD", "OAK\nLTD\nLeeds", '"OAK LTD"'),
        (ROWS, [{"sum": 2.5, "name": "Tea"}], "Tea | 2.50", '[{"name": "Tea", "sum": "2.50"}]'),
    ],
)
def test_a_label_is_written_as_it_is_printed(schema, label, text, written):
    field = compile_plan({"properties": {"a": schema}, "required": ["a"]}).fields[1]
    assert as_written(field, label, text) == written
