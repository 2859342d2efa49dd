"""The OpenAPI document."""

from collections.abc import Mapping
from typing import Any

from pydantic import BaseModel
from pydantic.json_schema import models_json_schema

from fieldwise.serve.errors import MODEL_PATH, OPENAI_PATHS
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
_OFFSETS = _array(_COUNT) | {"minItems": 2, "maxItems": 2}
_CHOSEN = {"type": ["string", "boolean"]}
_USAGE = _object(
    input_tokens=_COUNT,
    input_tokens_details=_object(cached_tokens=_COUNT),
    output_tokens=_COUNT,
    total_tokens=_COUNT,
)
_STATUS = {"enum": ["completed", "incomplete"]}
_RESPONSES = {
    "FieldResult": _object(
        *("options", "other_probability", "present", "span", "evidence", "page"),
        probability=_NUMBER,
        calibrated=_FLAG,
        options=_array(_object("present", value={}, probability=_NUMBER, present=_FLAG)),
        other_probability=_NUMBER,
        present=_FLAG,
        span=_OFFSETS | {"description": "Where the value stands in the text: start and end, in code points."},
        evidence=_array(_OFFSETS) | {"description": "If asked for: up to three supporting passages, best first."},
        page=_COUNT | {"description": "Of the span or the first passage, from 1, where the text has pages."},
    ),
    "Result": _object(
        "source",
        value={},
        fields=_map(_named("FieldResult")) | {"description": "By JSON Pointer, such as /total or /items/0/price."},
        confidence=_NUMBER,
        needs_review=_FLAG,
        review_reasons=_array(_object("detail", code=_TEXT, field=_TEXT_OR_NULL, detail=_TEXT)),
        usage=_object(input_tokens=_COUNT, cached_tokens=_COUNT, output_tokens=_COUNT, passes=_COUNT, seconds=_NUMBER),
        source={"const": "fallback", "description": "Present where a task's fallback answered."},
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
    "PredicateDecision": _object(type={"const": "predicate"}, name=_TEXT_OR_NULL, probability=_NUMBER),
    "ChoiceDecision": _object(
        type={"const": "choice"},
        name=_TEXT_OR_NULL,
        choice=_CHOSEN,
        confidence=_NUMBER,
        probabilities=_array(_object(value=_CHOSEN, probability=_NUMBER)),
    ),
    "ScoreDecision": _object(
        type={"const": "score"},
        name=_TEXT_OR_NULL,
        score=_NUMBER,
        confidence=_NUMBER,
        probabilities=_array(_object(value=_COUNT, label=_TEXT, probability=_NUMBER)),
    ),
    "DecisionsResponse": _object(
        model=_TEXT,
        answers=_array({"anyOf": [_named("PredicateDecision"), _named("ChoiceDecision"), _named("ScoreDecision")]}),
        usage=_USAGE,
    ),
    "OutputMessage": _object(
        type={"const": "message"},
        id=_TEXT,
        status=_STATUS,
        role={"const": "assistant"},
        content=_array(_object(type={"const": "output_text"}, text=_TEXT)),
    ),
    "OutputCall": _object(
        type={"const": "function_call"}, id=_TEXT, status=_STATUS, call_id=_TEXT, name=_TEXT, arguments=_TEXT
    ),
    "ResponsesResponse": _object(
        id=_TEXT,
        object={"const": "response"},
        created_at=_COUNT,
        model=_TEXT,
        status=_STATUS,
        output=_array({"anyOf": [_named("OutputMessage"), _named("OutputCall")]}),
        usage=_USAGE,
    ),
    "Tasks": _object(tasks=_array(_object(name=_TEXT, schema={"type": ["object", "boolean"]}))),
    "Model": _object(id=_TEXT, object={"const": "model"}, created=_COUNT, owned_by=_TEXT),
    "TypedError": _object(error_type=_TEXT, message=_TEXT),
    "Error": _object(detail={"anyOf": [_named("TypedError"), _array(_object(loc=_array({}), msg=_TEXT, type=_TEXT))]}),
    "ChatError": _object(error=_object(message=_TEXT, type=_TEXT, param=_TEXT_OR_NULL, code=_TEXT)),
}


def result_schema(value: _Schema | bool) -> _Schema:
    """Of one result, with no reference to the document."""
    properties = _RESPONSES["Result"]["properties"]
    fields = properties["fields"] | _map(_RESPONSES["FieldResult"])
    return _RESPONSES["Result"] | {"properties": properties | {"value": value, "fields": fields}}


def describe_bodies(document: dict[str, Any], bodies: Mapping[str, type[BaseModel]], *, has_key: bool) -> None:
    """Adds what FastAPI cannot see, since bodies are parsed off the event loop and not by it."""
    template = "#/components/schemas/{model}"
    _, found = models_json_schema([(kind, "validation") for kind in bodies.values()], ref_template=template)
    components = document.setdefault("components", {})
    components["schemas"] = found["$defs"] | _RESPONSES

    def content(name: str) -> dict[str, Any]:
        return {"content": {"application/json": {"schema": _named(name)}}}

    def responses(path: str, name: str) -> dict[str, Any]:
        error = "ChatError" if path in OPENAI_PATHS else "Error"
        return {
            "200": {"description": "The answer.", **content(name)},
            "4XX": {"description": "The cause and the remedy.", **content(error)},
        }

    for path, name in (("/v1/tasks", "Tasks"), (MODEL_PATH, "Model")):
        document["paths"][path]["get"]["responses"] = responses(path, name)
    for path, kind in bodies.items():
        operation = document["paths"][path]["post"]
        operation["requestBody"] = {"required": True, **content(kind.__name__)}
        operation["responses"] = responses(path, kind.__name__.replace("Request", "Response"))
        if "stream" in kind.model_fields:
            operation["responses"]["200"]["content"]["text/event-stream"] = {}
    if has_key:
        components["securitySchemes"] = {"key": {"type": "http", "scheme": "bearer"}}
        for path, operations in document["paths"].items():
            for operation in operations.values() if path not in OPEN_PATHS else ():
                operation["security"] = [{"key": []}]
