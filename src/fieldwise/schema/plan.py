"""A schema, checked and compiled: its fields, their questions and levels, and the way back to a typed value."""

import hashlib
import warnings
from collections import Counter
from collections.abc import Collection, Iterator
from contextlib import contextmanager
from dataclasses import dataclass, replace
from functools import cached_property
from graphlib import CycleError, TopologicalSorter
from typing import Any

import pydantic

from fieldwise.core.errors import InvalidValueError, SchemaError
from fieldwise.core.values import identity, to_json, to_pointer
from fieldwise.schema.budget import compiling
from fieldwise.schema.compiler import FieldCompiler
from fieldwise.schema.computed import bind, places_of_expressions
from fieldwise.schema.decimals import with_all_digits
from fieldwise.schema.fields import Check, Coupling, Field, Marker, ObjectField, Question, SetField
from fieldwise.schema.inline import Inlined, inline
from fieldwise.schema.keywords import Schema, assertions
from fieldwise.schema.narrow.writable import Narrower
from fieldwise.schema.rules import EntangledError, couple
from fieldwise.schema.sources.reading import Stored, python_type_of, to_document
from fieldwise.schema.sources.short_form import short_fields, unknown_keys, why_no_type
from fieldwise.schema.validation import first_violation, possible_drafts, validator_for


@dataclass(frozen=True, slots=True)
class Checked:
    """The caller's own schema, which has the last word on every value."""

    document: Schema | bool
    validator: Any
    python_type: type[pydantic.BaseModel] | None
    warnings: tuple[str, ...] = ()

    def check(self, value: Any) -> None:
        if violation := first_violation(self.validator, value):
            raise InvalidValueError(f"the value that was read breaks the schema at {violation}", value)

    def typed(self, value: Any) -> Any:
        """The value as the caller's type, or `InvalidValueError`. It runs the caller's code, so no job may call it."""
        self.check(value)
        if self.python_type is None:
            return value
        try:
            return self.python_type.model_validate_json(to_json(with_all_digits(value)))
        except pydantic.ValidationError as error:
            causes = "; ".join(f"{to_pointer(e['loc']) or 'the record'}: {e['msg']}" for e in error.errors())
            message = f"{self.python_type.__name__} rejected the value that was read ({causes}); see raw_value"
            raise InvalidValueError(message, value) from error
        except Exception as error:  # Pydantic passes on whatever else a validator raises
            message = f"a validator of {self.python_type.__name__} raised {error!r} on the value that was read"
            raise InvalidValueError(f"{message}; see raw_value", value) from error


@dataclass(frozen=True)
class Plan:
    schema: Checked
    root: Field
    fields: tuple[Field, ...]  # the root and all below it that the model reads, in declared order
    questions: tuple[Question, ...]  # only those with more than one outcome
    couplings: tuple[Coupling, ...]
    computed: tuple[Field, ...] = ()  # each after those that it reads
    checks: tuple[Check, ...] = ()

    @cached_property
    def all_fields(self) -> tuple[Field, ...]:
        """With the computed ones, in declared order: what a result holds."""
        return tuple(self.root.walk_all())

    @cached_property
    def columns(self) -> tuple[str, ...]:
        """Those of the record that expressions name."""
        expressions = [*(field.expression for field in self.computed), *(check.expression for check in self.checks)]
        return tuple(dict.fromkeys(name for each in filter(None, expressions) for name in each.columns))

    @property
    def levels(self) -> range:
        return range(max(field.level for field in self.fields) + 1)

    def with_needs(self, wanted: Collection[Field]) -> list[Field]:
        """These fields and all whose answers they rest on, in declared order, less the computed ones."""
        found = set(wanted)
        while needs := {inner for field in found for needed in field.needs for inner in needed.walk_all()} - found:
            found |= needs
        return [field for field in self.fields if field in found]

    def outline(self) -> str:
        """A digest of the fields and the order of their options, to which all fitted arrays are tied."""
        shape = [
            [field.key, [[o.value] if isinstance(o, Marker) else {"": o} for o in field.options], members]
            for field in sorted(self.all_fields, key=lambda field: field.key)
            for members in [list(field.members) if isinstance(field, SetField) else None]
        ]
        return hashlib.sha256(identity(shape).encode()).hexdigest()


def compile_plan(source: Any) -> Plan:
    """Takes a Pydantic class, a JSON Schema, the short form or a preset."""
    with _compiling(source) as (checked, inlined):
        whole: dict[tuple[str, ...], list[tuple[str, str]]] = {}
        while True:
            try:
                return _plan(checked, inlined, whole)
            except EntangledError as error:
                whole[error.path] = error.problems
            except SchemaError as error:
                if not whole:
                    raise
                raise SchemaError([*(p for problems in whole.values() for p in problems), *error.problems]) from None


def _plan(checked: Checked, inlined: Inlined, whole: Collection[tuple[str, ...]]) -> Plan:
    compiler = FieldCompiler(inlined, whole)
    root = compiler.field(inlined.root, (), optional=False)
    if root is None:
        raise SchemaError(compiler.problems)
    bind(root, compiler.checks, compiler.problems)
    computed = tuple(field for field in _order_levels(root, compiler.problems) if field.expression)
    if problems := compiler.problems or _unused_expressions(inlined, computed, compiler.checks):
        raise SchemaError(problems)
    plan = plan_of(root, checked, tuple(couple(compiler.rules)))
    return replace(plan, computed=computed, checks=tuple(compiler.checks))


def _unused_expressions(inlined: Inlined, computed: Collection[Field], checks: list[Check]) -> list[tuple[str, str]]:
    """The model would write such a field, and no such check would run."""
    used = Counter(field.expression.place for field in computed if field.expression)
    used.update(check.expression.place.removesuffix("/0") for check in checks)
    written = Counter(places_of_expressions({"allOf": [inlined.root, *inlined.definitions.values()]}))
    remedy = "put x-computed on a property outside any list, and x-checks on an object or on the rows of a list"
    return [(place, f"it has no effect here; {remedy}") for place in written - used]


def plan_of(root: Field, schema: Checked | None = None, couplings: tuple[Coupling, ...] = ()) -> Plan:
    """With no schema, any value passes."""
    fields = tuple(root.walk())
    questions = []
    for field in fields:
        if len(field.options) > 1:
            questions.append(Question(field.key, field))
        if isinstance(field, SetField):
            members = enumerate(field.members)
            questions += [Question(f"{field.key}#{to_json(member)}", field, index) for index, member in members]
    return Plan(schema or Checked(True, validator_for(True), None), root, fields, tuple(questions), couplings)


def compile_whole(source: Any) -> tuple[Checked, Schema]:
    """For writing a value from start to end: the schema, and the part of it that a grammar enforces."""
    with _compiling(source) as (checked, inlined):
        if place := next(places_of_expressions(inlined.root), None):
            raise SchemaError([(place, "a value that is generated whole has no expressions; use extraction instead")])
        narrowed = Narrower(inlined.definitions, inlined.problems).standalone(inlined.root)
        if inlined.problems or isinstance(narrowed, bool):
            raise SchemaError(inlined.problems or [("#", "no value is valid here; allow at least one")])
    return checked, narrowed


@contextmanager
def _compiling(source: Any) -> Iterator[tuple[Checked, Inlined]]:
    """A misspelt keyword would be ignored, so it is an error. A stored schema keeps the meaning that it had."""
    with compiling():
        checked, inlined = _read(source)
        typos = [] if isinstance(source, Stored) else list(inlined.near_misses.items())
        try:
            yield checked, inlined
        except SchemaError as error:
            raise SchemaError([*error.problems, *typos]) from None
    if typos:
        raise SchemaError(typos)
    for warning in checked.warnings:
        warnings.warn(warning, stacklevel=2)


def _doubts(document: Schema | bool, inlined: Inlined) -> tuple[str, ...]:
    doubts = {}
    if isinstance(document, dict):
        if names := [name for name in short_fields(document) if isinstance(document[name], str)]:
            doubts[f"#/{names[0]:.80}"] = (
                "this is ignored, since the rest reads as JSON Schema; put it under properties"
            )
        elif not (assertions(inlined.root) or "$schema" in document) and (
            name := next(iter(unknown_keys(document)), None)
        ):
            doubts[f"#/{name:.80}"] = f"the schema allows any value, since {why_no_type(document[name])}"
    return tuple(f"{path}: {doubt}" for path, doubt in doubts.items())


def _read(source: Any) -> tuple[Checked, Inlined]:
    document = to_document(source)
    drafts = possible_drafts(document)
    readings = ((draft, inline(document, draft)) for draft in drafts)
    newest = next(readings)
    draft, inlined = newest if newest[1].fits_draft else next((r for r in readings if r[1].fits_draft), newest)
    # A document with problems is refused before any value is checked, and a validator might choke on it.
    validator = validator_for({} if inlined.problems else document, draft)
    doubts = () if isinstance(source, Stored) else _doubts(document, inlined)
    return Checked(document, validator, python_type_of(source), doubts), inlined


def _order_levels(root: Field, problems: list[tuple[str, str]]) -> list[Field]:
    """Resolves `x-depends-on`, and puts each field on the dependency level after the last one that it needs.

    A computed field is known as soon as its premises are, so it shares their level. Returns each after its needs.
    """
    fields = list(root.walk_all())
    by_pointer: dict[str, list[Field]] = {}
    for field in fields:
        by_pointer.setdefault(field.pointer, []).append(field)
    for field in fields:
        needs = list(field.needs if field.expression else field.parent.needs if field.parent else ())
        for name in field.depends_on:
            pointer = name if name.startswith("/") else to_pointer([*field.path[:-1], name])
            if pointer not in by_pointer:
                problems.append((f"{field.source}/x-depends-on", f"there is no field {name!r}; check the name"))
            needs += by_pointer.get(pointer, [])
        field.needs = tuple(dict.fromkeys(needs))

    def seen_by(field: Field) -> list[Field]:
        return [inner for needed in field.needs for inner in needed.walk_all()]

    def decided_with(field: Field) -> list[Field]:
        outer: ObjectField | None = field.parent
        return [*([outer] if outer else []), *([field.variant[0]] if field.variant else [])]

    try:
        order = list(TopologicalSorter({f: [*seen_by(f), *decided_with(f)] for f in fields}).static_order())
    except CycleError as error:
        cycle = error.args[1]
        names = " -> ".join(field.pointer for field in cycle)
        places = [field.expression.place for field in cycle if field.expression] or [f"{cycle[0].source}/x-depends-on"]
        problems.append((places[0], f"{names} is a cycle; remove one dependency"))
        return []
    for field in order:
        if field.expression:
            chosen = [f for f in decided_with(field) if f.parent or len(f.options) > 1]
            field.level = max([-1, *(f.level for f in [*seen_by(field), *chosen])])
        else:
            field.level = max([0, *(f.level + 1 for f in seen_by(field)), *(f.level for f in decided_with(field))])
    return order
