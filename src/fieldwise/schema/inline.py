"""Rewrites a document of any draft as one 2020-12 schema, with references only where it is recursive."""

from collections.abc import Iterator
from contextlib import suppress
from dataclasses import dataclass, field
from typing import Any

from referencing import Registry, Specification
from referencing.exceptions import Unresolvable
from referencing.jsonschema import DRAFT4, DRAFT6, DRAFT7, specification_with

from fieldwise.core.errors import SchemaError
from fieldwise.core.values import to_json, to_pointer
from fieldwise.schema.budget import check_time
from fieldwise.schema.keywords import (
    ASSERTIONS,
    COUNTS,
    HINTS,
    LIST_OF_SUBSCHEMAS,
    MAP_OF_SUBSCHEMAS,
    MAX_ALL_OPTIONS,
    MAX_CHARACTERS,
    MAX_DEPTH,
    ONE_SUBSCHEMA,
    PATH,
    Schema,
    assertions,
    nothing,
    without,
)
from fieldwise.schema.patterns import syntax_problem
from fieldwise.schema.shapes import misshapen
from fieldwise.schema.spelling import likely_keyword

_MAX_SUBSCHEMAS = 100_000  # references can double the size at every level
_MOST_NEAR_MISSES = 10
_EXAMPLE = '{"type": "string"}'
_SAME_VALUE = ("allOf", "anyOf", "oneOf", "not", "if", "then", "else", "dependentSchemas")
_EVALUATING = {
    "unevaluatedProperties": ("additionalProperties", "patternProperties", "properties"),
    "unevaluatedItems": ("items", "prefixItems", "contains"),
}


@dataclass(slots=True)
class Inlined:
    """Every subschema is a dict with a PATH. A `$ref` is `#/$defs/NAME`, into `definitions`."""

    root: Schema = field(default_factory=dict)
    definitions: dict[str, Schema] = field(default_factory=dict)
    problems: list[tuple[str, str]] = field(default_factory=list)
    fits_draft: bool = True
    near_misses: dict[str, str] = field(default_factory=dict)  # by path


def inline(document: Schema | bool, draft: Any) -> Inlined:
    specification = specification_with(draft.META_SCHEMA["$schema"])
    resource = specification.create_resource(document)
    uri = (resource.id() if _has_sound_id(document) else None) or ""
    inliner = _Inliner(specification)
    inliner.result.root = inliner.visit(document, Registry().with_resource(uri, resource).resolver(uri), "#", 0)
    return inliner.result


def _has_sound_id(schema: Any) -> bool:
    return isinstance(schema, dict) and all(isinstance(schema.get(key, ""), str) for key in ("$id", "id"))


class _Inliner:
    def __init__(self, specification: Specification[Any]) -> None:
        self.result = Inlined()
        self._specification = specification
        self._open: dict[int, int] = {}  # the subschemas being visited, and the depth of value that each is at
        self._recursive: dict[int, str] = {}
        self._visited = self._options = self._characters = 0

    def visit(self, schema: Any, resolver: Any, path: str, depth: int) -> Schema:
        """`resolver` already takes the schema's own `$id` into account."""
        check_time()
        self._visited += 1
        if self._visited > _MAX_SUBSCHEMAS:
            raise SchemaError(f"the references expand to more than {_MAX_SUBSCHEMAS:,} subschemas; split it")
        if depth > MAX_DEPTH or len(self._open) > 5 * MAX_DEPTH:
            raise SchemaError([(path, f"the schema is nested more than {MAX_DEPTH} deep; flatten it")])
        if isinstance(schema, bool):
            return {PATH: path} if schema else nothing(path)
        if not isinstance(schema, dict):
            return self._refuse(path, f"{to_json(schema)[:80]} is not a schema; give an object, such as {_EXAMPLE}")
        if id(schema) in self._open:
            if self._open[id(schema)] == depth:
                return self._refuse(path, "$ref leads back here without describing a value; break the loop")
            name = self._recursive.setdefault(id(schema), f"recursive{len(self._recursive)}")
            return {"$ref": f"#/$defs/{name}", PATH: path}
        self._open[id(schema)] = depth
        inlined = self._keywords(schema, resolver, path, depth)
        del self._open[id(schema)]
        if id(schema) in self._recursive:
            self.result.definitions.setdefault(self._recursive[id(schema)], inlined)
        return inlined

    def _keywords(self, schema: Schema, resolver: Any, path: str, depth: int) -> Schema:
        def child(subschema: Any, keyword: str, *steps: str | int) -> Schema:
            inner = resolver
            if _has_sound_id(subschema):
                with suppress(ValueError):  # an `$id` that is no URI
                    inner = resolver.in_subresource(self._specification.create_resource(subschema))
            place = path + to_pointer([keyword, *steps])
            return self.visit(subschema, inner, place, depth + (keyword not in _SAME_VALUE))

        for key in schema:
            if (
                len(self.result.near_misses) < _MOST_NEAR_MISSES
                and (likely := likely_keyword(key))
                and likely not in schema
            ):
                self.result.near_misses[path + to_pointer([key])] = (
                    f"{key} is no keyword; did you mean {likely}? Begin a note of your own with x-"
                )
            check_time()
        if "$ref" in schema and self._specification in (DRAFT4, DRAFT6, DRAFT7):
            schema = {key: schema[key] for key in ("$ref", *HINTS) if key in schema}  # those drafts ignore the rest
        for keyword, problem in list(misshapen(schema, self._specification.name)):
            self._refuse(f"{path}/{keyword}", problem)
            self.result.fits_draft, schema = False, without(schema, keyword)
        inlined: Schema = {PATH: path}
        for keyword, value in _modernised(schema).items():
            if keyword in ONE_SUBSCHEMA:
                inlined[keyword] = child(value, keyword)
            elif keyword in LIST_OF_SUBSCHEMAS:
                inlined[keyword] = [child(item, keyword, index) for index, item in enumerate(value)]
            elif keyword in MAP_OF_SUBSCHEMAS:
                inlined[keyword] = {name: child(item, keyword, name) for name, item in value.items()}
            elif keyword in ("$dynamicRef", "$recursiveRef"):
                self._refuse(f"{path}/{keyword}", f"{keyword} is not supported; use $ref")
            elif keyword in ("description", "title"):
                inlined |= {} if value is None else {keyword: value if isinstance(value, str) else to_json(value)}
            elif keyword != "$ref" and (keyword in ASSERTIONS or keyword in HINTS):
                inlined[keyword] = int(value) if keyword in COUNTS else value
        self._count(inlined)
        for pattern in [*inlined.get("patternProperties", ()), *filter(None, [inlined.get("pattern")])]:
            if error := syntax_problem(pattern):
                keyword = "pattern" if pattern == inlined.get("pattern") else "patternProperties"
                self._refuse(f"{path}/{keyword}", f"{pattern!r:.200} is not a valid pattern ({error})")
                inlined = without(inlined, keyword)
        if "$ref" in schema:
            inlined["allOf"] = [self._follow(schema["$ref"], resolver, path, depth), *inlined.get("allOf", ())]
        for keyword in _EVALUATING:
            if keyword in inlined:
                inlined = self._evaluated(inlined, keyword)
        return inlined

    def _count(self, schema: Schema) -> None:
        """What this subschema holds itself, each time that it is referred to."""
        own = without(schema, PATH, *ONE_SUBSCHEMA, *LIST_OF_SUBSCHEMAS, *MAP_OF_SUBSCHEMAS)
        self._options += len(own.get("enum", ()))
        self._characters += len(to_json(own)) + sum(
            len(name) for key in MAP_OF_SUBSCHEMAS for name in schema.get(key, ())
        )
        for count, limit, what in (
            (self._options, MAX_ALL_OPTIONS, "options"),
            (self._characters, MAX_CHARACTERS, "characters"),
        ):
            if count > limit:
                raise SchemaError(
                    f"with its references written out, the schema has more than {limit:,} {what}; split it"
                )

    def _evaluated(self, schema: Schema, keyword: str) -> Schema:
        """`unevaluatedProperties` as `additionalProperties`, or `unevaluatedItems` as `items`."""
        path, rest, (catch_all, *naming) = schema[PATH], without(schema, keyword), _EVALUATING[keyword]
        certain = list(_applied(rest, ("allOf",)))
        if any(catch_all in part for part in certain):
            return rest
        possible = [part for part in _applied(rest, _SAME_VALUE) if not any(part is own for own in certain)]
        if assertions(schema[keyword]) and (
            any(not part.keys().isdisjoint(("$ref", catch_all, *naming)) for part in possible)
            or any("$ref" in part or ("contains" in part and "contains" in naming) for part in certain)
        ):
            self._refuse(f"{path}/{keyword}", f"{keyword} cannot be enforced beside branches; use {catch_all} in each")
        if all(part.keys().isdisjoint(naming) for part in certain[1:]):
            return rest | {catch_all: schema[keyword]}
        same: Schema = {catch_all: schema[keyword], PATH: path}
        for key in naming:
            if key in MAP_OF_SUBSCHEMAS and (names := [name for part in certain for name in part.get(key, ())]):
                same[key] = {name: {PATH: path} for name in names}
            elif key == "prefixItems" and (count := max(len(part.get(key, ())) for part in certain)):
                same[key] = [{PATH: path}] * count
        return rest | {"allOf": [*rest.get("allOf", ()), same]}

    def _follow(self, reference: Any, resolver: Any, path: str, depth: int) -> Schema:
        try:
            resolved = resolver.lookup(reference)
        except (Unresolvable, ValueError, TypeError, AttributeError):
            remedy = "define it" if str(reference).startswith("#") else "nothing is fetched, so copy it into $defs"
            return self._refuse(f"{path}/$ref", f"{reference!r} is not in this document; {remedy}")
        place = reference if reference == "#" or reference.startswith("#/") else f"{path}/$ref"
        return self.visit(resolved.contents, resolved.resolver, place, depth)

    def _refuse(self, path: str, message: str) -> Schema:
        self.result.problems.append((path, message))
        return {PATH: path}


def _applied(schema: Schema, keywords: tuple[str, ...]) -> Iterator[Schema]:
    """The schema, and those that `keywords` apply to the same value."""
    yield schema
    for keyword in (keyword for keyword in keywords if keyword in schema and keyword != "not"):
        value = schema[keyword]
        for part in value.values() if keyword in MAP_OF_SUBSCHEMAS else value if isinstance(value, list) else [value]:
            yield from _applied(part, keywords)


def _modernised(schema: Schema) -> Schema:
    """Older spellings in today's, less the keywords that say nothing."""
    schema = dict(schema)
    if schema.get("items") == []:
        schema["items"] = schema.get("additionalItems", True)
    if isinstance(schema.get("items"), list):
        schema["prefixItems"] = schema.pop("items")
        if "additionalItems" in schema:
            schema["items"] = schema["additionalItems"]
    for exclusive, inclusive in (("exclusiveMinimum", "minimum"), ("exclusiveMaximum", "maximum")):
        if isinstance(schema.get(exclusive), bool) and schema.pop(exclusive) and inclusive in schema:
            schema[exclusive] = schema.pop(inclusive)
    if isinstance(schema.get("x-checks"), str):
        schema["x-checks"] = [schema["x-checks"]]
    dependencies = schema.pop("dependencies", None)
    for name, needs in dependencies.items() if isinstance(dependencies, dict) else ():
        keyword = "dependentRequired" if isinstance(needs, list) else "dependentSchemas"
        schema[keyword] = {**schema.get(keyword, {}), name: needs}
    if "const" in schema:
        constant = {"enum": [schema.pop("const")]}
        schema |= {"allOf": [*schema.get("allOf", ()), constant]} if "enum" in schema else constant
    if "if" not in schema or not {"then", "else"} & set(schema):
        schema = without(schema, "if", "then", "else")
    schema = without(schema, *(keyword for keyword in MAP_OF_SUBSCHEMAS if schema.get(keyword) == {}))
    if "dependentRequired" in schema:
        needs = {name: names for name, names in schema.pop("dependentRequired").items() if names}
        schema |= {"dependentRequired": needs} if needs else {}
    if "contains" not in schema:
        schema = without(schema, "minContains", "maxContains")
    if schema.get("not") is False:
        del schema["not"]
    if isinstance(schema.get("if"), bool):
        taken = schema.get("then" if schema["if"] else "else", True)
        schema = without(schema, "if", "then", "else") | {"allOf": [*schema.get("allOf", ()), taken]}
    return without(schema, "uniqueItems") if schema.get("uniqueItems") is False else schema
