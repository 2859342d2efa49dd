"""OpenAPI's `nullable: true` as JSON Schema, which would otherwise ignore it."""

from typing import Any

from fieldwise.schema.keywords import LIST_OF_SUBSCHEMAS, MAP_OF_SUBSCHEMAS, ONE_SUBSCHEMA, without

_MAPS = (*MAP_OF_SUBSCHEMAS, "$defs", "definitions", "schemas")
_ANY_VALUE = ("$ref", "allOf", "anyOf", "const", "not", "oneOf")  # they would refuse null whatever `type` says


def with_nulls(schema: Any) -> Any:
    if isinstance(schema, list):
        return list(map(with_nulls, schema))
    if not isinstance(schema, dict):
        return schema
    schema = dict(schema)
    for keyword, value in schema.items():
        if keyword in (*ONE_SUBSCHEMA, *LIST_OF_SUBSCHEMAS, "components"):
            schema[keyword] = with_nulls(value)
        elif keyword in _MAPS and isinstance(value, dict):
            schema[keyword] = {name: with_nulls(inner) for name, inner in value.items()}
    if schema.get("nullable") is not True:
        return schema
    types = [schema["type"]] if isinstance(schema.get("type"), str) else schema.get("type")
    if isinstance(types, list) and "null" not in types:
        schema["type"] = [*types, "null"]
    if isinstance(schema.get("enum"), list) and None not in schema["enum"]:
        schema["enum"] = [*schema["enum"], None]
    if rules := {keyword: schema[keyword] for keyword in _ANY_VALUE if keyword in schema}:
        schema = without(schema, *rules) | {"anyOf": [rules, {"type": "null"}]}
    return without(schema, "nullable")
