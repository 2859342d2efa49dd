"""A task's schema as every MCP client can check a result against it.

Clients differ in their draft, their dialect of patterns and their formats, and one keyword that a client cannot compile
hides every tool from it. A result has been checked against the whole schema already, so only what all of them read
alike is published. Whatever is left out makes the schema wider, never narrower.
"""

from typing import Any

from fieldwise.schema.keywords import Schema

_ALIKE = frozenset({
    "$ref", "description", "enum", "exclusiveMaximum", "exclusiveMinimum", "maxItems", "maxLength", "maxProperties",
    "maximum", "minItems", "minLength", "minProperties", "minimum", "required", "title", "type", "uniqueItems",
})  # fmt: skip


def published(schema: Schema) -> Any:
    """`schema` is inlined, so each of its subschemas is a dict."""
    if schema.get("enum") == []:
        return False
    kept = {keyword: value for keyword, value in schema.items() if keyword in _ALIKE}
    if "properties" in schema:
        kept["properties"] = {name: published(member) for name, member in schema["properties"].items()}
    # Each of these covers what its neighbour does not, so it cannot stay where that one goes.
    for keyword, neighbour in (("additionalProperties", "patternProperties"), ("items", "prefixItems")):
        if keyword in schema and neighbour not in schema:
            kept[keyword] = published(schema[keyword])
    if "allOf" in schema:
        kept["allOf"] = list(map(published, schema["allOf"]))
    if cases := schema.get("anyOf") or schema.get("oneOf"):  # once they are wider, several cases may hold
        kept["anyOf"] = list(map(published, cases))
    return kept
