"""One way in which a text's answers could be, and what expressions come to in it."""

from __future__ import annotations

import datetime
from collections.abc import Callable, Mapping
from dataclasses import dataclass
from typing import Any

from fieldwise.core.errors import InputError
from fieldwise.core.values import identity, to_json
from fieldwise.files.table import listed
from fieldwise.read.facts import Facts, Record
from fieldwise.read.interpreter import Budget, Deferred, evaluate
from fieldwise.read.operands import Cell, Undefined, as_json, equal, from_json, moment, number, shown, text, truth
from fieldwise.schema.computed import fields_named
from fieldwise.schema.expression import INPUT, Expression
from fieldwise.schema.fields import ABSENT, STATED, ChoiceField, Field, ObjectField, OpenField, SetField
from fieldwise.schema.merge import intended_types

MOST_STEPS = 1_000_000  # for one record's computed values, and again for its checks


class Missing(Undefined):
    """The caller gave no such column, or no date. That is no doubt about the text, but an error."""


class Unknown(Exception):
    """The expression reads an answer that is not known in this world."""


@dataclass(frozen=True, slots=True)
class Answers:
    """Each raises `Unknown` where it cannot say. They are asked only for what an expression comes to read."""

    pick: Callable[[Field], int]  # an index into its options
    holds: Callable[[SetField, int], bool]
    written: Callable[[OpenField], Any]


class World:
    def __init__(self, answers: Answers, facts: Facts, budget: Budget) -> None:
        self.answers, self._facts, self.budget = answers, facts, budget
        self._computed: dict[Field, Any] = {}
        self._named = InputError()

    def computed(self, field: Field) -> Any:
        """Its JSON value. An `InputError` names the field."""
        if field not in self._computed:
            assert field.expression is not None
            try:
                self._computed[field] = _fitted(field, self.evaluate(field.expression, field.parent))
            except InputError as error:
                if error is not self._named:  # else a computed field that this one reads has named it
                    self._named = type(error)(f"{field.pointer} cannot be computed: {error}")
                raise self._named from None
        return self._computed[field]

    def evaluate(self, expression: Expression, scope: Field | None, row: Mapping[str, Any] | None = None) -> Any:
        def lookup(name: str) -> Any:
            if row and name in row:
                return row[name]
            if fields := self.named(name, scope):
                return self.first_of(fields)
            if name == INPUT:
                return _Columns(self._facts.record, self.budget, self._facts.locale)
            if (today := self._facts.today()) is None:
                raise Missing("it reads today, which is not set; pass today (--today), as a date or a column")
            return datetime.datetime.combine(today, datetime.time(), datetime.UTC)

        return evaluate(expression.root, lookup, self.budget)

    def named(self, name: str, scope: Field | None) -> list[Field]:
        self.budget.spend(
            sum(len(f.properties) for f in (scope.line() if scope else ()) if isinstance(f, ObjectField)) // 8
        )
        return fields_named(name, scope)

    def applies(self, field: Field) -> bool:
        """As `Field.applies`, asking from the outside in."""
        for outer in field.line():
            if outer.variant and self.answers.pick(outer.variant[0]) not in outer.variant[1]:
                return False
            if outer is not field and self._option(outer) is not STATED:
                return False
        return True

    def first_of(self, fields: list[Field]) -> Any:
        """The value of the one that applies. A field that is left out is null."""
        field = next(filter(self.applies, fields), None)
        if field is None:
            return None
        if field.expression or (value := self._option(field)) is not STATED:
            value = self.computed(field) if field.expression else value
        elif isinstance(field, OpenField):
            return (
                _Written(self, field) if "null" not in intended_types(field.schema) else _Written(self, field).whole()
            )
        else:
            return _Members(self, field) if isinstance(field, SetField) else _Properties(self, field)
        self.budget.spend_on(value)
        return None if value is ABSENT else from_json(value)

    def _option(self, field: Field) -> Any:
        return field.options[self.answers.pick(field) if len(field.options) > 1 else 0]


def _fitted(field: Field, value: Any) -> Any:
    """As the field's type, which a cell that is passed on as it is does not have yet."""
    if isinstance(field, ChoiceField):
        return _option_for(field, value)
    if isinstance(field, SetField) and isinstance(value, list):
        held = {identity(item) for item in as_json(value)}
        if held <= set(map(identity, field.members)):
            return [member for member in field.members if identity(member) in held]
    form = field.schema.get("description", "") if isinstance(field, OpenField) else ""
    if isinstance(field, OpenField) and isinstance(value, Cell):
        is_number = intended_types(field.schema) <= {"integer", "number"}
        value = number(value) if is_number else moment(value) if "date" in form else value
    try:
        return as_json(value, with_time="date-time" in form)
    except ArithmeticError:
        raise Undefined("it is out of range; correct the record") from None


def _option_for(field: ChoiceField, value: Any) -> Any:
    if value is None and None in field.options:
        return None
    if isinstance(value, Cell | None) and isinstance(field.options[0], bool):
        return truth(value)
    if isinstance(value, Cell) and not any(isinstance(option, str) for option in field.options):
        value = number(value)
    if value in field.options and isinstance(value, str):
        return str(value)
    for option in field.options:
        if not isinstance(value, str) and not isinstance(option, str) and equal(value, from_json(option)):
            return option
    raise Undefined(f"it comes to {shown(value)}, which is not one of {to_json(field.options[:8])}; add that option")


@dataclass(frozen=True, slots=True)
class _Columns(Deferred):
    record: Record
    budget: Budget
    locale: str | None

    def whole(self) -> Any:
        return self._cells(dict(self.record))

    def member(self, key: Any) -> Any:
        if (cell := self.record.cell(text(key))) is None:
            raise Missing(
                f"the column {shown(key)} is missing or blank, in a record that has {listed(self.record)}; "
                "fill it in, or test it with has"
            )
        return self._cells(cell)

    def holds(self, item: Any) -> bool:
        return self.record.cell(text(item)) is not None

    def _cells(self, value: Any) -> Any:
        self.budget.spend_on(value)
        return from_json(value, lambda cell: Cell(cell, self.locale))


@dataclass(frozen=True, slots=True)
class _Written(Deferred):
    world: World
    field: OpenField

    def whole(self) -> Any:
        value = self.world.answers.written(self.field)
        self.world.budget.spend_on(value)
        return from_json(value)


@dataclass(frozen=True, slots=True)
class _Members(Deferred):
    world: World
    field: SetField

    def whole(self) -> Any:
        return from_json(self._held(lambda member: True))

    def holds(self, item: Any) -> bool:
        return bool(self._held(lambda member: equal(item, from_json(member))))

    def _held(self, is_wanted: Callable[[Any], bool]) -> list[Any]:
        self.world.budget.spend(len(self.field.members))
        members = enumerate(self.field.members)
        return [
            member for index, member in members if is_wanted(member) and self.world.answers.holds(self.field, index)
        ]


@dataclass(frozen=True, slots=True)
class _Properties(Deferred):
    world: World
    field: Field

    def whole(self) -> Any:
        assert isinstance(self.field, ObjectField)
        values = {name: self.member(name) for name in dict.fromkeys(f.path[-1] for f in self.field.properties)}
        return {name: value.whole() if isinstance(value, Deferred) else value for name, value in values.items()}

    def member(self, key: Any) -> Any:
        if not (fields := self._named(key)):
            raise Undefined(f"{self.field.pointer} has no field {shown(key)}; check the name")
        return self.world.first_of(fields)

    def holds(self, item: Any) -> bool:
        return self.world.first_of(self._named(item)) is not None

    def _named(self, key: Any) -> list[Field]:
        return [field for field in self.world.named(text(key), self.field) if field.parent is self.field]
