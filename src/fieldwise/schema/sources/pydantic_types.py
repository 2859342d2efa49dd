"""The JSON Schema of a Pydantic class, with what Pydantic checks but leaves out of its own."""

import math
import re
from contextlib import suppress
from typing import Any

from pydantic.json_schema import GenerateJsonSchema

from fieldwise.schema.keywords import Schema

_MOST_PLACES = 8  # a grammar takes no finer multipleOf
_BOUNDS = {"ge": "minimum", "gt": "exclusiveMinimum", "le": "maximum", "lt": "exclusiveMaximum"}


class ExactTypes(GenerateJsonSchema):
    """Without these, a value could meet the JSON Schema and still fail the class."""

    def generate_inner(self, schema: Any) -> Schema:
        """A bound that follows a validator comes under Pydantic's name for it, which JSON Schema would ignore."""
        written = super().generate_inner(schema)
        for name, keyword in (_BOUNDS | {"multiple_of": "multipleOf"}).items():
            if name in schema.get("metadata", {}).get("pydantic_js_updates", ()) and name in written:
                with suppress(TypeError, ValueError):  # the bound of a date
                    bound = written.pop(name)
                    written |= {keyword: float(bound)} if math.isfinite(float(bound)) else {}
        return written

    def default_schema(self, schema: Any) -> Schema:
        """Pydantic fills in defaults itself, and one such as infinity is not JSON."""
        return self.generate_inner(schema["schema"])

    def dict_schema(self, schema: Any) -> Schema:
        has_whole_keys = schema.get("keys_schema", {}).get("type") == "int"
        return super().dict_schema(schema) | ({"propertyNames": {"pattern": "^-?[0-9]+$"}} if has_whole_keys else {})

    def tagged_union_schema(self, schema: Any) -> Schema:
        """The tag is needed to pick a variant, even where each variant has a default for it."""
        written = super().tagged_union_schema(schema)
        tag = written.get("discriminator", {}).get("propertyName")
        return written | ({"required": [tag]} if tag else {})

    def url_schema(self, schema: Any) -> Schema:
        schemes = "|".join(map(re.escape, schema.get("allowed_schemes") or ()))
        return super().url_schema(schema) | ({"pattern": f"^({schemes})://"} if schemes else {})

    def decimal_schema(self, schema: Any) -> Schema:
        """Pydantic describes a Decimal as a number or any string, and leaves out its digits."""
        number: Schema = {"type": "number"}
        number |= {keyword: float(schema[name]) for name, keyword in _BOUNDS.items() if name in schema}
        places = schema.get("decimal_places")
        if "multiple_of" in schema or places is not None:
            number["multipleOf"] = float(schema.get("multiple_of") or f"1e-{min(places, _MOST_PLACES)}")
        if "max_digits" in schema:
            digits = schema["max_digits"]
            splits = range(min(digits, _MOST_PLACES) + 1) if places is None else [places]
            number["anyOf"] = [
                {"exclusiveMinimum": -(10 ** (digits - p)), "exclusiveMaximum": 10 ** (digits - p)}
                | ({"multipleOf": float(f"1e-{p}")} if places is None else {})
                for p in splits
            ]
        return number

    def datetime_schema(self, schema: Any) -> Schema:
        return _with_zone("date-time", schema)

    def time_schema(self, schema: Any) -> Schema:
        return _with_zone("time", schema)


def _with_zone(name: str, schema: Any) -> Schema:
    """JSON Schema's own formats demand a zone. Pydantic does only where it is told to."""
    formats = {None: f"iso-{name}", "naive": f"{name}-local"}
    return {"type": "string", "format": formats.get(schema.get("tz_constraint"), name)}
