"""Questions about a schema that has been narrowed for a grammar, and about the values written under it."""

from collections.abc import Callable, Iterable
from typing import Any

from fieldwise.core.values import identity
from fieldwise.schema import patterns
from fieldwise.schema.keywords import Schema, allowed_types
from fieldwise.schema.merge import merge, property_schema
from fieldwise.schema.options import finite_options
from fieldwise.schema.validation import validator_for


def with_subschemas(schema: Schema, change: Callable[[Any], Any]) -> Schema:
    """A copy with `change` applied to each schema directly below it."""
    changed = dict(schema)
    for keyword, value in schema.items():
        if keyword in ("items", "additionalProperties"):
            changed[keyword] = change(value)
        elif keyword in ("allOf", "anyOf", "prefixItems"):
            changed[keyword] = [change(part) for part in value]
        elif keyword in ("$defs", "patternProperties", "properties"):
            changed[keyword] = {name: change(part) for name, part in value.items()}
    return changed


def patterns_of(schema: Schema) -> tuple[str, ...]:
    return tuple(part["pattern"] for part in (schema, *schema.get("allOf", ())) if "pattern" in part)


def excludes(written: Any, other: Schema, narrowed: dict[str, Any], definitions: dict[str, Schema]) -> bool:
    """True only if the merged schema `other` rejects every value of `written`. Each has its own definitions."""
    if written is False:
        return True
    if "$ref" in written:  # True while it is still being narrowed
        target = narrowed[written["$ref"].rpartition("/")[2]]
        written = {} if target is True else target
    if "$ref" in other:
        other = merge(definitions[other["$ref"].rpartition("/")[2]])
    if written is False or "anyOf" in written:
        return written is False or all(excludes(case, other, narrowed, definitions) for case in written["anyOf"])
    if "enum" in written:
        return not any(map(validator_for(other | {"$defs": definitions}).is_valid, written["enum"]))
    if (options := finite_options(other, definitions)) is not None:
        return not any(validator_for(written | {"$defs": narrowed}).is_valid(option.value) for option in options)
    shared = allowed_types(written) & allowed_types(other)
    if shared == {"string"} and "pattern" in other:
        lengths = written.get("minLength", 0), written.get("maxLength")
        both = (
            (*patterns_of(written), pattern) for pattern in (other["pattern"], patterns.in_unicode(other["pattern"]))
        )
        return all(patterns.is_contradiction(patterns.string_problem(each, *lengths)) for each in both)
    if shared == {"array"} and written.get("minItems"):
        first, theirs = ([*side.get("prefixItems", ()), side.get("items")][0] for side in (written, other))
        return first is not None and theirs is not None and excludes(first, merge(theirs), narrowed, definitions)
    if shared != {"object"} or "properties" not in written:
        return not shared
    members, is_closed = written["properties"], written["additionalProperties"] is False
    return any(
        excludes(members[name], merge(property_schema(other, name)), narrowed, definitions)
        if name in members
        else is_closed and "patternProperties" not in written
        for name in dict.fromkeys([*written["required"], *other.get("required", ())])
    )


def has_unique_items(schema: Any) -> bool:
    found: list[bool] = []
    if isinstance(schema, dict):
        with_subschemas(schema, lambda part: found.append(has_unique_items(part)))
    return isinstance(schema, dict) and ("uniqueItems" in schema or any(found))


def without_repeats(value: Any, schema: Schema) -> Any:
    """Enforces `uniqueItems`, in place, on a value that meets the rest of the narrowed schema."""
    validator = validator_for(schema)
    while has_unique_items(schema) and (lists := _with_repeats(validator.iter_errors(value))):
        for items in lists:
            items[:] = {identity(item): item for item in items}.values()
    return value


def _with_repeats(errors: Iterable[Any]) -> list[list[Any]]:
    """The lists to blame for these errors; none if anything else is to blame too."""
    lists = []
    for error in errors:
        cases: dict[int, list[Any]] = {}
        for inner in error.context:
            cases.setdefault(inner.relative_schema_path[0], []).append(inner)
        own = [error.instance] if error.validator == "uniqueItems" else []
        if not (own := own or next(filter(None, map(_with_repeats, cases.values())), [])):
            return []
        lists += own
    return lists


def without_endless(narrowed: Any, definitions: dict[str, Any]) -> Schema | bool:
    """Leaves out the definitions whose every value would have to contain another."""
    ending: set[str] = set()

    def pruned(schema: Any) -> Any:
        if schema is False or "enum" in schema:
            return schema
        if "$ref" in schema:
            return schema["$ref"].rpartition("/")[2] in ending and schema
        if "anyOf" in schema:
            cases = [case for case in map(pruned, schema["anyOf"]) if case is not False]
            return bool(cases) and schema | {"anyOf": cases}
        kept = with_subschemas(schema, pruned)
        items = [*kept.get("prefixItems", ()), kept.get("items")][: kept.get("minItems", 0)]
        needed = [*items, *(kept["properties"][name] for name in kept.get("required", ()))]
        return all(part is not False for part in needed) and kept

    while more := {name for name in definitions.keys() - ending if pruned(definitions[name]) is not False}:
        ending |= more
    whole = pruned(narrowed)
    return whole is not False and whole | {"$defs": {name: pruned(definitions[name]) for name in sorted(ending)}}
