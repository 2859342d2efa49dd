"""Reduces a schema to what a grammar can enforce, and refuses the rest by name and path.

The result may be narrower than the original, never wider: an object that declares properties gets no others,
and a schema with no `type` takes the types that its keywords speak of.
"""

from itertools import permutations
from typing import Any

from fieldwise.core.errors import SchemaError
from fieldwise.schema.keywords import ANY_TYPE, BY_TYPE, PATH, Schema, allowed_types, assertions, without
from fieldwise.schema.merge import conjunction, intended_types, merge, property_schema
from fieldwise.schema.options import finite_options
from fieldwise.schema.validation import validator_for

_REFUSED = {
    "contains": "use items, or an array of an enum",
    "dependentRequired": "it works only between declared properties outside arrays and unions",
    "dependentSchemas": "it works only between declared properties outside arrays and unions",
    "if": "it works only over bounded fields outside arrays and unions",
    "not": "it works only over bounded fields",
    "propertyNames": "declare the properties, or use patternProperties",
    "unevaluatedItems": "use items",
    "unevaluatedProperties": "use additionalProperties",
    "uniqueItems": "it works only on an array of an enum, or on a field's own array with minItems below 2",
}
_LEAP_DAY = r"(?:[0-9]{2}(?:0[48]|[2468][048]|[13579][26])|(?:0[48]|[2468][048]|[13579][26])00)-02-29"
_YEAR = r"(?:[1-9][0-9]{3}|0[1-9][0-9]{2}|00[1-9][0-9]|000[1-9])"
_DAY = r"(?:(?:0[1-9]|1[0-2])-(?:0[1-9]|1[0-9]|2[0-8])|(?:0[13-9]|1[0-2])-(?:29|30)|(?:0[13578]|1[02])-31)"
_DATE = f"(?:{_YEAR}-{_DAY}|{_LEAP_DAY})"
_TIME = r"(?:[01][0-9]|2[0-3]):[0-5][0-9]:[0-5][0-9](?:\.[0-9]{1,6})?(?:Z|[+-](?:[01][0-9]|2[0-3]):[0-5][0-9])"
_POINTER = r"(?:/(?:[^~/]|~[01])*)*"
# llguidance's own dates and times admit 29 February of any year and leap seconds, which Python rejects.
FORMAT_PATTERNS = {
    "date": f"^{_DATE}$",
    "date-time": f"^{_DATE}T{_TIME}$",
    "time": f"^{_TIME}$",
    "json-pointer": f"^{_POINTER}$",
    "relative-json-pointer": f"^(?:0|[1-9][0-9]*)(?:#|{_POINTER})$",
    "regex": r"^(?:(?:[A-Za-z0-9 _.-]|\\[dsw.])[*+?]?)*$",
}
# Each is written as a format that llguidance knows, all of whose values it admits.
GRAMMAR_FORMATS = {
    **{name: name for name in ("duration", "email", "hostname", "ipv4", "ipv6", "uri", "uuid")},
    **dict.fromkeys(("iri", "iri-reference", "uri-reference", "uri-template"), "uri"),
    "idn-email": "email",
    "idn-hostname": "hostname",
}
_MAX_SUBSCHEMAS = 20_000  # spreading a schema over its unions multiplies it


class Narrower:
    def __init__(self, definitions: dict[str, Schema], problems: list[tuple[str, str]]) -> None:
        self._definitions = definitions
        self._problems = problems
        self._used: dict[str, Any] = {}
        self._visited = 0

    def standalone(self, schema: Schema) -> Schema | bool:
        """False where no value is valid."""
        self._used = {}
        narrowed = self._narrow(schema)
        return narrowed | {"$defs": self._used} if self._used and isinstance(narrowed, dict) else narrowed

    def _narrow(self, schema: Schema) -> Schema | bool:
        self._visited += 1
        if self._visited > _MAX_SUBSCHEMAS:
            raise SchemaError([(schema[PATH], "the unions multiply into too many cases; simplify them")])
        schema = merge(schema)
        if schema.get("x-span"):
            self._refuse(schema, "x-span", "it works only on a string that is a field of its own")
        if (options := finite_options(schema, self._definitions)) is not None:
            return {"enum": [option.value for option in options]} if options else False
        for keyword in ("anyOf", "oneOf"):
            if keyword in schema:
                return self._union(schema, keyword)
        if "$ref" in schema:
            return self._reference(schema)
        types = intended_types(schema)
        applicable = set(ANY_TYPE).union(*(BY_TYPE[k] for k in BY_TYPE if types & allowed_types({"type": k})))
        narrowed: Schema = {}
        for keyword in sorted(assertions(schema) & applicable - {"then", "else", "type"}):
            value = schema[keyword]
            if keyword in _REFUSED:
                self._refuse(schema, keyword, _REFUSED[keyword])
            elif keyword in ("items", "additionalProperties"):
                narrowed[keyword] = self._narrow(value)
            elif keyword == "prefixItems":
                narrowed[keyword] = [self._narrow(item) for item in value]
            elif keyword == "patternProperties":
                narrowed[keyword] = {pattern: self._narrow(item) for pattern, item in value.items()}
            elif keyword == "allOf":
                parts = [self._narrow(part | {"type": sorted(types)}) for part in value]
                narrowed["allOf"] = parts
            elif keyword == "format":
                if value in FORMAT_PATTERNS:
                    narrowed["allOf"] = [*narrowed.get("allOf", ()), {"pattern": FORMAT_PATTERNS[value]}]
                narrowed |= {"format": GRAMMAR_FORMATS[value]} if value in GRAMMAR_FORMATS else {}
            elif keyword not in ("properties", "minContains", "maxContains"):
                narrowed[keyword] = value
        if "object" in types and schema.get("properties"):
            narrowed = without(narrowed, "patternProperties") | self._closed(schema)
        if len(types) < 7:
            narrowed["type"] = sorted(types - {"integer"} if "number" in types else types)
        return narrowed

    def _closed(self, schema: Schema) -> Schema:
        names = dict.fromkeys([*schema["properties"], *schema.get("required", ())])
        properties = {name: self._narrow(property_schema(schema, name)) for name in names}
        for name, narrowed in properties.items():
            if isinstance(narrowed, dict) and (meaning := merge(property_schema(schema, name)).get("description")):
                properties[name] = narrowed | {"title": meaning}  # for the prompt; grammars ignore it
        return {"properties": properties, "additionalProperties": False}

    def _reference(self, schema: Schema) -> Schema:
        name = schema["$ref"].rpartition("/")[2]
        if assertions(schema) - {"$ref"} and not (
            assertions(schema) == {"$ref", "type"}
            and intended_types(merge(self._definitions[name])) <= allowed_types(schema)
        ):
            self._refuse(schema, "$ref", "a recursive reference must stand alone; move the rest into its target")
        if name not in self._used:
            self._used[name] = True
            self._used[name] = self._narrow(self._definitions[name])
        return {"$ref": schema["$ref"]}

    def _union(self, schema: Schema, keyword: str) -> Schema | bool:
        rest = without(schema, keyword, "x-span")
        cases = [(branch, self._narrow(conjunction(branch, rest))) for branch in schema[keyword]]
        possible = [(branch, case) for branch, case in cases if isinstance(case, dict)]
        if keyword == "oneOf" and not all(
            self._excludes(case, merge(other)) for (_, case), (other, _) in permutations(possible, 2)
        ):
            self._refuse(schema, "oneOf", "its branches may overlap; use anyOf, or tag each with a const")
        return {"anyOf": [case for _, case in possible]} if possible else False

    def _excludes(self, written: Any, other: Schema) -> bool:
        """Whether no value of the narrowed schema `written` is valid under the merged schema `other`."""
        if written is False:
            return True
        if "$ref" in written:
            written = self._used[written["$ref"].rpartition("/")[2]]
            if written is True:  # still being narrowed; its declared type is all that is known
                return False
        if "$ref" in other:
            other = merge(self._definitions[other["$ref"].rpartition("/")[2]])
        if "anyOf" in written:
            return all(self._excludes(case, other) for case in written["anyOf"])
        if "enum" in written:
            validator = validator_for(other | {"$defs": self._definitions})
            return not any(validator.is_valid(value) for value in written["enum"])
        if (options := finite_options(other, self._definitions)) is not None:
            validator = validator_for(written | {"$defs": self._used})
            return not any(validator.is_valid(option.value) for option in options)
        shared = allowed_types(written) & allowed_types(other)
        if shared != {"object"} or "properties" not in written:
            return not shared
        return any(name not in written["properties"] for name in other.get("required", ())) or any(
            self._excludes(written["properties"][name], merge(property_schema(other, name)))
            for name in {*written.get("required", ()), *other.get("required", ())}
        )

    def _refuse(self, schema: Schema, keyword: str, remedy: str) -> None:
        self._problems.append((f"{schema[PATH]}/{keyword}", f"{keyword} cannot be enforced here: {remedy}"))
