"""A result as a notebook shows it, and the first example of docs/reference/python.md."""

import re
from pathlib import Path

import lxml.html
from support.stub import stub_model, wants

import fieldwise
from fieldwise import Extractor

PAGE = (Path(__file__).parents[2] / "docs/reference/python.md").read_text("utf-8")


def shown(result):
    page = lxml.html.fromstring(result._repr_html_())
    assert {element.tag for element in page.iter()} == {"div", "table", "thead", "tbody", "tr", "th", "td", "p"}
    return [[cell.text_content() for cell in row] for row in page.iter("tr")], page.find("p").text


def test_the_manuals_examples(monkeypatch, capsys):
    model = stub_model(wants('{"queue": "billing",', '{"urgent": true,', '{"order": "ORD-104233"}'))
    monkeypatch.setattr(fieldwise, "Model", lambda: model)
    blocks, names = re.findall(r"```python\n(.*?)```", PAGE, re.DOTALL), {"__name__": __name__}
    exec(blocks[0], names)
    first, _, empty = capsys.readouterr().out.splitlines()
    assert (first.startswith("ORD-104233 (24, 34)"), "empty" in empty) == (True, True)
    rows, _ = shown(eval(next(block for block in blocks if "last line of a cell" in block), names))
    assert rows[0] == ["field", "value", "probability", "runner-up"]
    assert [row[:2] for row in rows[1:]] == [["queue", '"billing"'], ["urgent", "true"], ["order", '"ORD-104233"']]


def test_names_values_options_and_reasons_stay_text():
    name, options = "<b>a&b", ["<img src=x>", "</td><script>1"]
    extractor = Extractor({name: options}, model=stub_model(), embedder=None, threshold=1)
    result = extractor.predict("A note.")
    (_, row), note = shown(result)
    best, other = result.fields[f"/{name}"].options
    assert row == [name, f'"{best.value}"', f"{best.probability:.2f}", f'"{other.value}" {other.probability:.2f}']
    reasons = f"below_threshold, low_allowed_mass /{name}"
    assert note == f"confidence {result.confidence:.2g} (uncalibrated); needs review: {reasons}"


def test_there_is_no_figure_where_no_field_counts_toward_confidence():
    schema = {"properties": {"summary": {"type": "string"}, "gone": {"type": "boolean"}}, "required": ["summary"]}
    model = stub_model(wants('{"summary": "Fine",', '{"summary": "Fine"}', '{"gone": null}'))
    rows, note = shown(Extractor(schema, model=model).predict("A note."))
    assert (rows[2][:2], note.startswith("confidence")) == (["gone", "(left out)"], True)
    del schema["properties"]["gone"]
    assert shown(Extractor(schema, model=model).predict("A note."))[1].startswith("no field counts toward confidence")
