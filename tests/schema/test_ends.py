"""A value ends, however deep the model would go and however long the schema wants it."""

import json
import re

import jsonschema
import pytest
from support.stub import stub_model, wants

from fieldwise import Extractor

LISTS = {"anyOf": [{"type": "integer"}, {"type": "array", "items": {"$ref": "#/anyOf/1"}}]}
TREE = {"type": "object", "properties": {"in": {"anyOf": [{"$ref": "#"}, {"type": "null"}]}}, "required": ["in"]}


@pytest.mark.parametrize(("schema", "opening"), [(LISTS, "["), ({}, "["), (TREE, '{"in": ')])
def test_a_model_that_keeps_opening_brackets(schema, opening):
    endless = opening * 1100
    result = Extractor(schema, model=stub_model(wants(endless, '{"value": ' + endless))).predict("A note.")
    jsonschema.validate(result.value, schema)
    assert 40 < len(re.findall(r"[\[{]", str(result.value))) < 1100
    assert "cut_short" in [reason.code for reason in result.review_reasons]
    generated = stub_model(wants(endless)).generate("A note.", schema=schema, max_tokens=1100)
    jsonschema.validate(json.loads(generated.text), schema)


@pytest.mark.parametrize("limits", [{"minLength": 10_000}, {"pattern": "^([a-z]{50}){40}(-[0-9]{60}){70}$"}], ids=len)
def test_a_string_as_long_as_the_limits_allow(limits):
    schema = {"type": "string"} | limits
    jsonschema.validate(Extractor(schema, model=stub_model(wants('"a"'))).predict("A note.").value, schema)
