"""The OpenAPI document, and a page that shows it without loading anything from elsewhere."""

import json
from collections.abc import Mapping
from html import escape
from typing import Any

from pydantic import BaseModel
from pydantic.json_schema import models_json_schema

from fieldwise.serve.errors import CHAT_PATH
from fieldwise.serve.gate import OPEN_PATHS

_Schema = dict[str, Any]


def _object(*optional: str, **properties: _Schema) -> _Schema:
    return {"type": "object", "properties": properties, "required": [key for key in properties if key not in optional]}


def _array(items: _Schema) -> _Schema:
    return {"type": "array", "items": items}


def _map(values: _Schema) -> _Schema:
    return {"type": "object", "additionalProperties": values}


def _named(name: str) -> _Schema:
    return {"$ref": f"#/components/schemas/{name}"}


_TEXT, _FLAG, _NUMBER = {"type": "string"}, {"type": "boolean"}, {"type": "number"}
_COUNT, _TEXT_OR_NULL = {"type": "integer", "minimum": 0}, {"type": ["string", "null"]}
_ODDS = {"confidence": _NUMBER, "probabilities": _map(_NUMBER)}
_CALL = _object(id=_TEXT, type={"const": "function"}, function=_object(name=_TEXT, arguments=_TEXT))
_RESPONSES = {
    "FieldResult": _object(
        *("options", "other_probability", "present", "span"),
        probability=_NUMBER,
        calibrated=_FLAG,
        options=_array(_object("present", value={}, probability=_NUMBER, present=_FLAG)),
        other_probability=_NUMBER,
        present=_FLAG,
        span=_array(_COUNT),
    ),
    "Result": _object(
        value={},
        fields=_map(_named("FieldResult")),
        confidence=_NUMBER,
        needs_review=_FLAG,
        review_reasons=_array(_object(code=_TEXT, field=_TEXT_OR_NULL)),
        usage=_object(input_tokens=_COUNT, cached_tokens=_COUNT, output_tokens=_COUNT, passes=_COUNT, seconds=_NUMBER),
    ),
    "Results": _object(results=_array({"anyOf": [_named("Result"), _object(error=_named("TypedError"))]})),
    "ExtractResponse": {"anyOf": [_named("Result"), _named("Results")]},
    "NoulAnswer": _object(type={"const": "noul"}, noul=_NUMBER),
    "ChoiceAnswer": _object(type={"const": "choice"}, choice=_TEXT, **_ODDS),
    "ScoreAnswer": _object(type={"const": "score"}, score=_NUMBER, legend=_map({}), **_ODDS),
    "SystemOneResponse": _object(
        model=_TEXT,
        usage=_object(input_tokens=_COUNT, output_tokens=_COUNT),
        answers=_map({"anyOf": [_named("NoulAnswer"), _named("ChoiceAnswer"), _named("ScoreAnswer")]}),
    ),
    "ChatChoice": _object(
        index=_COUNT,
        message=_object("tool_calls", role={"const": "assistant"}, content=_TEXT_OR_NULL, tool_calls=_array(_CALL)),
        finish_reason={"enum": ["stop", "length", "tool_calls"]},
    ),
    "ChatResponse": _object(
        id=_TEXT,
        object={"const": "chat.completion"},
        created=_COUNT,
        model=_TEXT,
        choices=_array(_named("ChatChoice")),
        usage=_object(prompt_tokens=_COUNT, completion_tokens=_COUNT, total_tokens=_COUNT),
    ),
    "TypedError": _object(error_type=_TEXT, message=_TEXT),
    "Error": _object(detail={"anyOf": [_named("TypedError"), _array(_object(loc=_array({}), msg=_TEXT, type=_TEXT))]}),
    "ChatError": _object(error=_object(message=_TEXT, type=_TEXT, param=_TEXT_OR_NULL, code=_TEXT)),
}


def describe_bodies(document: dict[str, Any], bodies: Mapping[str, type[BaseModel]], *, has_key: bool) -> None:
    """Adds what FastAPI cannot see, since bodies are parsed off the event loop and not by it."""
    template = "#/components/schemas/{model}"
    _, found = models_json_schema([(kind, "validation") for kind in bodies.values()], ref_template=template)
    components = document.setdefault("components", {})
    components["schemas"] = found["$defs"] | _RESPONSES

    def content(name: str) -> dict[str, Any]:
        return {"content": {"application/json": {"schema": _named(name)}}}

    for path, kind in bodies.items():
        operation, is_chat = document["paths"][path]["post"], path == CHAT_PATH
        operation["requestBody"] = {"required": True, **content(kind.__name__)}
        operation["responses"] = {
            "200": {"description": "The answer.", **content(kind.__name__.replace("Request", "Response"))},
            "4XX": {"description": "The cause and the remedy.", **content("ChatError" if is_chat else "Error")},
        }
        if is_chat:
            operation["responses"]["200"]["content"]["text/event-stream"] = {}
    if has_key:
        components["securitySchemes"] = {"key": {"type": "http", "scheme": "bearer"}}
        for path, operations in document["paths"].items():
            for operation in operations.values() if path not in OPEN_PATHS else ():
                operation["security"] = [{"key": []}]


_STYLE = """
:root { color-scheme: light dark; font: 15px/1.5 system-ui, sans-serif }
body { max-width: 60rem; margin: 2rem auto; padding: 0 1rem }
table { border-collapse: collapse; width: 100% }
td { border-top: 1px solid #8884; padding: .35rem .8rem .35rem 0; vertical-align: top }
td:first-child { font-family: ui-monospace, monospace; white-space: nowrap; width: 14rem }
h3 { margin: 1.8rem 0 .3rem }
"""


def reference_page(document: dict[str, Any]) -> str:
    parts = [
        f'<!doctype html><html lang="en"><meta charset="utf-8"><title>fieldwise API</title><style>{_STYLE}</style>',
        f"<h1>fieldwise {escape(document['info']['version'])}</h1><p>{escape(document['info']['description'])}",
        ' This page shows <a href="openapi.json">openapi.json</a>.</p><h2>Routes</h2><table>',
    ]
    for path, operations in document["paths"].items():
        for method, operation in operations.items():
            ends = [operation["requestBody"], operation["responses"]["200"]] if "requestBody" in operation else []
            bodies = " → ".join(_type(end["content"]["application/json"]["schema"]) for end in ends)
            parts.append(f"<tr><td>{method.upper()} {path}<td>{escape(operation['description'])}<td>{bodies}")
    parts.append("</table><h2>Bodies</h2><p>A field marked * is required.</p>")
    for name, schema in document["components"]["schemas"].items():
        parts.append(f'<h3 id="{name}">{name}</h3>' + ("" if "properties" in schema else _type(schema)) + "<table>")
        for key, field in schema.get("properties", {}).items():
            mark = "*" * (key in schema.get("required", ()))
            parts.append(f"<tr><td>{key}{mark}<td>{_type(field)}<td>{escape(field.get('description', ''))}")
        parts.append("</table>")
    return "\n".join(parts)


def _type(schema: Any) -> str:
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
