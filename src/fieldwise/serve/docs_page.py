"""`/docs`: shows the OpenAPI document and sends requests, without loading anything from elsewhere."""

import json
from html import escape
from importlib.resources import files
from typing import Any

import jinja2


def docs_page(document: dict[str, Any]) -> str:
    environment = jinja2.Environment(autoescape=True, trim_blocks=True, lstrip_blocks=True)
    environment.filters |= {"type": _type, "example": lambda body: _example(document, body)}
    return environment.from_string((files(__package__) / "docs_page.html").read_text("utf-8")).render(document)


def _example(document: dict[str, Any], body: dict[str, Any]) -> str:
    """A body's own example, or else its fields'."""
    schema = document["components"]["schemas"][body["$ref"].rpartition("/")[2]]
    fields = {key: field["examples"][0] for key, field in schema["properties"].items() if "examples" in field}
    return json.dumps(schema.get("examples", [fields])[0], indent=2)


def _type(schema: Any) -> str:
    """As HTML."""
    if not isinstance(schema, dict):
        return "any"
    if "$ref" in schema:
        name = schema["$ref"].rpartition("/")[2]
        return f'<a href="#{name}">{name}</a>'
    if choices := schema.get("anyOf") or schema.get("oneOf"):
        return " | ".join(map(_type, choices))
    if "const" in schema or "enum" in schema:
        return " | ".join(escape(json.dumps(value)) for value in schema.get("enum") or [schema["const"]])
    if "properties" in schema:
        return "{" + ", ".join(f"{key}: {_type(field)}" for key, field in schema["properties"].items()) + "}"
    if "items" in schema:
        return f"[{_type(schema['items'])}]"
    if "additionalProperties" in schema:
        return f"{{name: {_type(schema['additionalProperties'])}}}"
    kind = schema.get("type", "any")
    return kind if isinstance(kind, str) else " | ".join(kind)
