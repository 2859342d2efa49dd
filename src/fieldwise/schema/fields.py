"""The fields that a schema asks for, and the scored questions that they come down to."""

from __future__ import annotations

from collections.abc import Iterator, Mapping, Sequence
from dataclasses import dataclass, field, replace
from enum import Enum
from functools import cached_property
from typing import Any

from fieldwise.core.values import to_json, to_pointer
from fieldwise.core.words import plain_words
from fieldwise.schema.expression import Expression
from fieldwise.schema.keywords import Schema


class Marker(Enum):
    """Outcomes that are not JSON values."""

    ABSENT = "absent"  # an optional field is left out
    STATED = "stated"  # the field has a value, which is found in another way than by this choice


ABSENT, STATED = Marker.ABSENT, Marker.STATED
QUESTION_KINDS = ("boolean", "choice", "scale", "presence")
_CATCH_ALLS = (
    *("not stated", "not mentioned", "not specified", "not given", "not provided", "unstated", "unspecified"),
    *("unknown", "unclear", "not applicable", "n/a", "none of these", "none of the above", "none", "other"),
)


@dataclass(eq=False, kw_only=True)
class Field:
    """`options` is the field's own scored choice: its values, or else whether it has a value at all."""

    path: tuple[str, ...]
    source: str  # where the schema describes it
    description: str = ""
    shown_as: str = ""  # the model sees this in place of the path
    read_as_is: bool = False  # with no shortlist and no correction for label bias
    options: tuple[Any, ...] = (STATED,)
    depends_on: tuple[str, ...] = ()  # as declared; `needs` has them resolved
    needs: tuple[Field, ...] = ()
    level: int = 0  # the dependency level: one more than that of any field that it needs
    expression: Expression | None = None  # of a computed field, which the model is never shown or asked
    # In a discriminated union, a field that belongs to some variants only: the tag and their values of it.
    variant: tuple[Field, tuple[int, ...]] | None = None
    parent: ObjectField | None = field(default=None, repr=False)

    @cached_property
    def pointer(self) -> str:
        return to_pointer(self.path)

    @property
    def key(self) -> str:
        """Unique within a schema. It is the pointer, except inside the variants of a union."""
        tags = [tag.options[picks[0]] for tag, picks in filter(None, (f.variant for f in self.line()))]
        return "@".join([self.pointer, *("" if tag is ABSENT else to_json(tag) for tag in tags)])

    @cached_property
    def plain_path(self) -> tuple[str, ...]:
        return tuple(map(plain_words, self.path))

    def line(self) -> list[Field]:
        """The fields from the root to this one, both included."""
        return [*self.parent.line(), self] if self.parent else [self]

    def walk(self) -> Iterator[Field]:
        """Itself, and the fields below it that the model reads."""
        yield self

    def walk_all(self) -> Iterator[Field]:
        """With the computed ones."""
        yield self

    def applies(self, picks: Mapping[Field, int]) -> bool:
        """Whether the objects around it are stated and its variant is the one chosen."""
        if self.variant and picks.get(self.variant[0], 0) not in self.variant[1]:
            return False
        parent = self.parent
        return parent is None or (parent.options[picks.get(parent, 0)] is STATED and parent.applies(picks))


@dataclass(eq=False, kw_only=True)
class ChoiceField(Field):
    option_descriptions: tuple[str, ...]
    ordered: bool = False  # the stated options are the steps of a scale


@dataclass(eq=False, kw_only=True)
class SetField(Field):
    """An array of an enum, read as one yes or no for each member."""

    members: tuple[Any, ...]
    member_descriptions: tuple[str, ...]
    fewest: int
    most: int
    item_description: str = ""


@dataclass(eq=False, kw_only=True)
class OpenField(Field):
    """A value written token by token. `schema` is self-contained and has only what a grammar can enforce.

    Below its root, a subschema may have a MEANING, an enum its OPTION_MEANINGS, and a string of a row `x-span`.
    """

    schema: Schema
    is_span: bool = False  # a piece of the text, or a list of them
    is_prose: bool = False


@dataclass(eq=False, kw_only=True)
class ObjectField(Field):
    properties: list[Field] = field(default_factory=list)
    children: list[Field] = field(default_factory=list)  # the properties that the model reads

    def adopt(self, child: Field) -> None:
        child.parent = self
        self.properties.append(child)
        if child.expression is None:
            self.children.append(child)

    def walk(self) -> Iterator[Field]:
        yield self
        for child in self.children:
            yield from child.walk()

    def walk_all(self) -> Iterator[Field]:
        yield self
        for child in self.properties:
            yield from child.walk_all()


@dataclass(frozen=True, slots=True)
class Check:
    """A condition on an object, or on each row of a list of objects."""

    owner: Field
    expression: Expression
    row_names: tuple[str, ...] = ()
    variant: tuple[Field, tuple[int, ...]] | None = None  # as a field's


@dataclass(frozen=True, eq=False, slots=True)
class Question:
    """One scored decision: a field's own choice, or whether its member or option number `member` is right."""

    key: str
    field: Field
    member: int | None = None

    @property
    def options(self) -> tuple[Any, ...]:
        return self.field.options if self.member is None else (True, False)

    @property
    def is_boolean(self) -> bool:
        return len(self.options) == 2 and self.options[0] is True and self.options[1] is False

    @property
    def is_choice(self) -> bool:
        return isinstance(self.field, ChoiceField) and self.member is None

    @property
    def is_scale(self) -> bool:
        return isinstance(self.field, ChoiceField) and self.member is None and self.field.ordered

    @property
    def kind(self) -> str:
        """One of QUESTION_KINDS. The question of an open field is whether it is stated."""
        if isinstance(self.field, OpenField):
            return "presence"
        return "boolean" if self.is_boolean else "scale" if self.is_scale else "choice"


@dataclass(frozen=True, eq=False, slots=True)
class Coupling:
    """Fields whose choices restrict one another. A row of `allowed` has an option index for each field."""

    fields: tuple[Field, ...]
    allowed: tuple[tuple[int, ...], ...]


def build_value(target: Field, picks: Mapping[Field, int], found: Mapping[Field, Any]) -> Any:
    """The JSON value of `target`, or ABSENT. `found` has the values of sets, open fields and computed ones.

    A field that is missing from `picks` takes its first option. One missing from `found` is STATED, unless computed.
    """
    if target.expression:
        return found.get(target, ABSENT)
    outcome = target.options[picks.get(target, 0)]
    if outcome is not STATED:
        return outcome
    if not isinstance(target, ObjectField):
        return found.get(target, STATED)
    chosen = (c for c in target.properties if not c.variant or picks.get(c.variant[0], 0) in c.variant[1])
    values = ((child.path[-1], build_value(child, picks, found)) for child in chosen)
    return {name: value for name, value in values if value is not ABSENT}


def narrowed_to(field: ChoiceField, shortlist: Sequence[int]) -> ChoiceField:
    return replace(
        field,
        options=tuple(field.options[index] for index in shortlist),
        option_descriptions=tuple(field.option_descriptions[index] for index in shortlist),
    )


def query_for(target: Field, *answers: object) -> str:
    """What to search a text for."""
    words = [*(f"{name}:" for name in target.plain_path[-1:]), target.description]
    return " ".join(
        [*words, *(plain_words(answer) if isinstance(answer, str) else to_json(answer) for answer in answers)]
    )


def empty_option(options: Sequence[Any]) -> int | None:
    """The index of the option that says "no" or "not stated", if there is one."""
    if (
        options[-1] is None
        or options[-1] is ABSENT
        or (len(options) == 2 and options[0] is True and options[1] is False)
    ):
        return len(options) - 1
    return None


def catch_all(field: Field) -> int | None:
    """The index of the option that a required choice offers for a text which gives none of the others."""
    names = [" ".join(plain_words(o).casefold().split()) if isinstance(o, str) else None for o in field.options]
    return next((names.index(name) for name in _CATCH_ALLS if name in names), None)


def stated_count(options: Sequence[Any]) -> int:
    """How many options are neither "no" nor "not stated"; they come first."""
    return len(options) - (empty_option(options) is not None)
