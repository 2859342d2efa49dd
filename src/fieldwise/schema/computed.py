"""Ties the expressions of `x-computed` and `x-checks` to the fields that they read."""

from collections.abc import Iterator
from decimal import Decimal
from typing import Any

from fieldwise.core.errors import SchemaError
from fieldwise.core.values import identity, to_json
from fieldwise.schema.expression import INPUT, TODAY, Expression, parse
from fieldwise.schema.fields import Check, ChoiceField, Field, Marker, ObjectField, SetField
from fieldwise.schema.keywords import LIST_OF_SUBSCHEMAS, MAP_OF_SUBSCHEMAS, ONE_SUBSCHEMA, Schema, place
from fieldwise.schema.merge import merge
from fieldwise.schema.spelling import closest, did_you_mean

COMPUTED, CHECKS = "x-computed", "x-checks"

Problems = list[tuple[str, str]]


def expressions_of(schema: Schema, keyword: str, problems: Problems) -> list[Expression]:
    """Of a merged schema, or of the one inside it that is not null."""
    branches = [merge(branch) for branch in schema.get("anyOf", ())]
    stated = [branch for branch in branches if branch.get("type") != "null"]
    found = []
    for part in [schema, *(stated if len(stated) == 1 else ())]:
        sources = part.get(keyword, [])
        for index, source in enumerate([sources] if isinstance(sources, str) else sources):
            try:
                found.append(parse(source, place(part, keyword) + ("" if isinstance(sources, str) else f"/{index}")))
            except SchemaError as error:
                problems += error.problems
    return found


def places_of_expressions(schema: Schema) -> Iterator[str]:
    """Wherever either keyword stands, in or below an inlined schema."""
    yield from (place(schema, keyword) for keyword in (COMPUTED, CHECKS) if schema.get(keyword) not in (None, []))
    inner = [schema[keyword] for keyword in ONE_SUBSCHEMA if keyword in schema]
    inner += [part for keyword in LIST_OF_SUBSCHEMAS for part in schema.get(keyword, ())]
    inner += [part for keyword in MAP_OF_SUBSCHEMAS for part in schema.get(keyword, {}).values()]
    for part in inner:
        yield from places_of_expressions(part)


def fields_named(name: str, scope: Field | None) -> list[Field]:
    """In `scope`, or else in the nearest object around it. The variants of a union may have several."""
    for owner in reversed(scope.line() if scope else ()):
        if isinstance(owner, ObjectField) and (found := [f for f in owner.properties if f.path[-1] == name]):
            return found
    return []


def bind(root: Field, checks: list[Check], problems: Problems) -> None:
    """Gives each computed field its `needs`, and notes every name and option that is not there."""
    for field in root.walk_all():
        if field.expression:
            field.needs = _fields_read(field.expression, field.parent, (), problems)
            for value in field.expression.root.outcomes() if isinstance(field, ChoiceField) else ():
                _require_option(value, [field], field.expression, problems)
        if field.variant and (tag := field.variant[0].expression):
            problems.append((tag.place, "a computed field cannot choose between variants; use x-depends-on"))
    for check in checks:
        _fields_read(check.expression, check.owner, check.row_names, problems)


def _fields_read(
    expression: Expression, scope: Field | None, row_names: tuple[str, ...], problems: Problems
) -> tuple[Field, ...]:
    found = {name: fields_named(name, scope) for name in expression.names if name not in row_names}
    for name in (name for name, fields in found.items() if not fields and name not in (INPUT, TODAY)):
        owners = [owner for owner in (scope.line() if scope else ()) if isinstance(owner, ObjectField)]
        known = [INPUT, TODAY, *row_names, *(field.path[-1] for owner in owners for field in owner.properties)]
        remedy = did_you_mean(closest(name, known, 0.75)) or f"; for a column of the record, write input.{name}"
        problems.append((expression.place, f"there is no field {name}{remedy}"))
    for node, bound in expression.root.walk():
        for one, other in (node.parts, node.parts[::-1]) if node.kind in ("==", "!=", "in") else ():
            fields = found.get(one.word) if one.kind == "name" and one.word not in bound else None
            kind = SetField if node.kind == "in" and one is node.parts[1] else ChoiceField
            if fields and all(isinstance(field, kind) for field in fields):
                for literal in other.parts if other.kind == "list" and node.kind == "in" else [other]:
                    if literal.kind == "value" and isinstance(literal.word, str):
                        _require_option(literal.word, fields, expression, problems)
    return tuple(field for fields in found.values() for field in fields)


def _require_option(value: Any, fields: list[Field], expression: Expression, problems: Problems) -> None:
    """A misspelt option would make a rule that never fires."""
    value = float(value) if isinstance(value, Decimal) else value
    options = [o for f in fields for o in (f.members if isinstance(f, SetField) else f.options)]
    options = [option for option in options if not isinstance(option, Marker)]
    if identity(value) not in map(identity, options):
        likely = closest(value, [o for o in options if isinstance(o, str)], 0.75) if isinstance(value, str) else None
        remedy = did_you_mean(likely) or f"; use one of {to_json(options[:8])}"
        problems.append((expression.place, f"{fields[0].pointer} has no option {to_json(value)[:80]}{remedy}"))
