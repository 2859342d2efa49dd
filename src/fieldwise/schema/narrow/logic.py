"""Rewrites `not`, `if` and the dependencies as unions of plain cases, which is all that a grammar can write."""

from collections.abc import Iterator
from itertools import combinations, islice
from typing import Any

from fieldwise.schema.keywords import ALL_TYPES, BY_TYPE, PATH, Schema, allowed_types, assertions, nothing, place
from fieldwise.schema.patterns import none_of

# Marks a subschema of `not` whose one keyword has no opposite.
IRREDUCIBLE = "x-fieldwise-irreducible"
MAX_CASES = 512

_OPPOSITE_BOUNDS = {
    "minimum": "exclusiveMaximum",
    "exclusiveMinimum": "maximum",
    "maximum": "exclusiveMinimum",
    "exclusiveMaximum": "minimum",
}
_TYPE_OF = {keyword: kind for kind, keywords in BY_TYPE.items() for keyword in keywords}
_MOST_EXCLUDED_CHARACTERS = 1_000


def cases_of(schema: Schema, keyword: str) -> list[Schema]:
    """Subschemas whose union says what `keyword` says. Dependencies give their first entry's only."""
    at, value = {PATH: place(schema, keyword).rpartition("/")[0]}, schema[keyword]
    if keyword == "not":
        return list(violations(value))
    if keyword == "if":
        return [at | {"allOf": [value, schema.get("then", at)]}, at | {"allOf": [schema.get("else", at)], "not": value}]
    name, needs = next(iter(value.items()))
    follows = at | {"required": needs} if keyword == "dependentRequired" else needs
    return [at | {"properties": {name: nothing(at[PATH])}}, at | {"required": [name], "allOf": [follows]}]


def counted_cases(schema: Schema, keyword: str, optional: list[str]) -> list[Schema]:
    """`minProperties` or `maxProperties` as the ways to keep or drop enough of the optional properties."""
    at, spare = {PATH: schema[PATH]}, schema[keyword] - len(set(schema.get("required", ())))
    if keyword == "minProperties":
        cases = (at | {"required": list(names)} for names in combinations(optional, max(spare, 0)))
    else:
        dropped = combinations(optional, max(len(optional) - spare, 0))
        cases = (at | {"properties": dict.fromkeys(names, nothing(at[PATH]))} for names in dropped)
    return list(islice(cases, MAX_CASES + 1))


def violations(schema: Schema) -> Iterator[Schema]:
    """Subschemas whose union is every value that `schema` rejects."""
    for keyword in sorted(assertions(schema)):
        typed = {"type": _TYPE_OF[keyword]} if keyword in _TYPE_OF else {}
        yield from ({PATH: schema[PATH]} | typed | case for case in _violations(schema, keyword))


def _violations(schema: Schema, keyword: str) -> list[Schema]:
    at, value = {PATH: schema[PATH]}, schema[keyword]
    if keyword in ("then", "else", "minContains", "maxContains"):
        return []  # with `if` and `contains`
    if keyword in _OPPOSITE_BOUNDS:
        return [{_OPPOSITE_BOUNDS[keyword]: value}]
    if keyword.startswith("min"):
        return [{f"max{keyword[3:]}": value - 1}] if value else []
    if keyword.startswith("max"):
        return [{f"min{keyword[3:]}": value + 1}]
    match keyword:
        case "type":
            others = ALL_TYPES - allowed_types(schema)
            if "number" in others and "integer" not in others:
                fractions = {"type": "number", "not": at | {"type": "integer", IRREDUCIBLE: True}}
                return [{"type": sorted(others - {"number"})}, fractions]
            return [{"type": sorted(others)}] if others else []
        case "enum":
            return _other_values(value, at)
        case "not":
            return [{"allOf": [value]}]
        case "allOf":
            return [{"not": part} for part in value]
        case "anyOf":
            return [{"allOf": [at | {"not": part} for part in value]}]
        case "oneOf":
            pairs = islice(combinations(value, 2), MAX_CASES + 1)
            return [{"allOf": [at | {"not": part} for part in value]}, *({"allOf": list(pair)} for pair in pairs)]
        case "if":
            broken = [{"allOf": [value], "not": schema["then"]}] if "then" in schema else []
            return broken + ([{"allOf": [at | {"not": value}], "not": schema["else"]}] if "else" in schema else [])
        case "required":
            return [{"properties": {name: nothing(at[PATH])}} for name in value]
        case "properties":
            return [{"required": [name], "properties": {name: at | {"not": part}}} for name, part in value.items()]
        case "dependentRequired":
            return [{"required": [name], "not": at | {"required": names}} for name, names in value.items()]
        case "dependentSchemas":
            return [{"required": [name], "not": part} for name, part in value.items()]
        case "prefixItems":
            return [{"minItems": i + 1, "prefixItems": [at] * i + [at | {"not": p}]} for i, p in enumerate(value)]
        case "items" | "additionalProperties" | "propertyNames" if not assertions(value):
            return []
    # The neighbours that give the keyword its meaning come along, accepting anything.
    kept = {keyword: value} | {key: schema[key] for key in ("minContains", "maxContains") if key in schema}
    if keyword == "items" and "prefixItems" in schema:
        kept["prefixItems"] = [at] * len(schema["prefixItems"])
    if keyword == "additionalProperties":
        kept |= {key: dict.fromkeys(schema[key], at) for key in ("properties", "patternProperties") if key in schema}
    return [{"not": at | kept | {IRREDUCIBLE: keyword}}]


def _other_values(values: list[Any], at: Schema) -> list[Schema]:
    """Strings as a pattern and numbers as the gaps between them."""
    cases: list[Schema] = []
    others = set(ALL_TYPES)
    rest = {"not": at | {"enum": values, IRREDUCIBLE: "enum"}}
    if texts := [value for value in values if isinstance(value, str)]:
        is_short = sum(map(len, texts)) <= _MOST_EXCLUDED_CHARACTERS
        cases.append({"type": "string"} | ({"pattern": none_of(texts)} if is_short else rest))
        others -= {"string"}
    if numbers := sorted({value for value in values if type(value) in (int, float)}):
        for low, high in zip([None, *numbers], [*numbers, None], strict=True):
            bounds = {"exclusiveMinimum": low, "exclusiveMaximum": high}
            cases.append({"type": "number"} | {keyword: b for keyword, b in bounds.items() if b is not None})
        others -= {"integer", "number"}
    for kind, python_type in (("null", type(None)), ("boolean", bool), ("array", list), ("object", dict)):
        if any(isinstance(value, python_type) for value in values):
            cases.append({"type": kind} | rest)
            others -= {kind}
    return [*cases, {"type": sorted(others)} if values else {}]
