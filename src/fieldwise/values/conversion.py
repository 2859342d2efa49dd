"""A printed value as its schema takes it."""

from collections.abc import Mapping
from decimal import Decimal
from typing import Any

from fieldwise.schema.decimals import json_number
from fieldwise.schema.keywords import Schema
from fieldwise.schema.validation import validator_for
from fieldwise.values.places import Mention, without_zone


def cases_of(schema: Any) -> list[Schema]:
    if not isinstance(schema, dict):
        return []
    return [case for inner in schema["anyOf"] for case in cases_of(inner)] if "anyOf" in schema else [schema]


def item_schema(schema: Schema, index: int) -> Any:
    first = schema.get("prefixItems", ())
    return first[index] if index < len(first) else schema.get("items")


def fits(schema: Mapping[str, Any], value: Any) -> bool:
    return "$ref" in schema or bool(validator_for(dict(schema)).is_valid(value))


def converted(mention: Mention, schema: Mapping[str, Any]) -> Mention | None:
    """A time gains or loses its zone. A negative amount in a field that has none can only be flagged."""
    value = mention.value
    if isinstance(value, Decimal):
        whole = "number" not in schema["type"]
        tries = [
            mention._replace(value=json_number(value, whole=whole)),
            mention._replace(value=json_number(value.copy_abs(), whole=whole), review="ambiguous_value"),
        ]
    else:
        tries = [mention, mention._replace(value=without_zone(value))]
        if ":" in value:
            tries.append(mention._replace(value=value + "Z", review="not_stated"))
    return next((attempt for attempt in tries if fits(schema, attempt.value)), None)
