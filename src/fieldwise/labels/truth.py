"""Labels, checked against a schema and sorted by field and by question."""

from collections.abc import Collection, Iterable
from dataclasses import dataclass, field
from difflib import get_close_matches
from typing import Any

from fieldwise.core.arguments import check_many
from fieldwise.core.errors import InputError
from fieldwise.core.values import identity, to_json, to_pointer
from fieldwise.read.task import default_gate
from fieldwise.schema.fields import ABSENT, STATED, ChoiceField, Field, ObjectField, OpenField, SetField
from fieldwise.schema.plan import Plan
from fieldwise.schema.validation import first_violation, validator_for


@dataclass(slots=True)
class Truth:
    """What is known of one row. A field that is in neither map is unknown."""

    picks: dict[Field, int] = field(default_factory=dict)  # an index into the field's options
    values: dict[Field, Any] = field(default_factory=dict)  # None for a field that is left out
    defaults: set[Field] = field(default_factory=set)  # labelled with the value that leaving them out gives

    def covers(self, fields: frozenset[Field]) -> bool:
        return all(f in self.values or not f.applies(self.picks) for f in fields if is_answer(f))


def is_answer(target: Field) -> bool:
    """Whether the field can be wrong by itself, which a constant and an object that must be there cannot."""
    return len(target.options) > 1 or isinstance(target, OpenField | SetField)


def empty_answer(target: Field) -> tuple[int, Any] | None:
    """The pick and the value that say "none", which people write as a blank: null, no members, or false."""
    last = target.options[-1]
    if last is None or last is ABSENT or (last is False and target.options[0] is True):
        return len(target.options) - 1, False if last is False else None
    return (0, []) if isinstance(target, SetField) and target.fewest == 0 else None


class LabelChecker:
    def __init__(self, plan: Plan) -> None:
        self._plan = plan
        self._validators = {f: validator_for(f.schema) for f in plan.all_fields if isinstance(f, OpenField)}
        self._indexes: dict[Field, dict[str, int]] = {
            f: {
                identity(None if option is ABSENT else option): index
                for index, option in enumerate(f.members if isinstance(f, SetField) else f.options)
            }
            for f in plan.all_fields
            if isinstance(f, ChoiceField | SetField)
        }

    def truth(
        self, label: Any, place: str, *, ignore_extra: bool = False, defaults: Collection[tuple[str, ...]] = ()
    ) -> Truth:
        """A missing key is unknown. Null stands for an optional field that is left out."""
        truth, root = Truth(), self._plan.root
        truth.defaults.update(own for own in self._plan.all_fields if own.path in defaults)
        if label != {} and (label is not None or root.options[-1] is None):
            try:
                self._read(root, label, truth, ignore_extra)
            except InputError as error:
                raise InputError(f"{place}: {error}") from None
        return truth

    def _read(self, target: Field, value: Any, truth: Truth, ignore_extra: bool) -> None:
        name = target.pointer or "the label"
        truth.picks[target], truth.values[target] = 0, value
        if isinstance(target, ChoiceField):
            truth.picks[target] = self._index(target, value)
        elif value is None and target.options[-1] is not STATED:
            truth.picks[target] = len(target.options) - 1
        elif isinstance(target, SetField):
            if not isinstance(value, list):
                raise InputError(f"{name} is {_shown(value)}; give a list of its options")
            count = len({self._index(target, member) for member in value})
            if not target.fewest <= count <= target.most:
                raise InputError(f"{name} holds {count} options, which minItems or maxItems forbids; correct it")
        elif isinstance(target, OpenField):
            if violation := first_violation(self._validators[target], value):
                raise InputError(f"{name} breaks the schema ({violation.removeprefix('the value: ')}); correct it")
        elif isinstance(target, ObjectField):
            if not isinstance(value, dict):
                raise InputError(f"{name} is {_shown(value)}; give an object with a value for each known field")
            names = [child.path[-1] for child in target.properties]
            if not ignore_extra and (extra := [key for key in value if key not in names]):
                pointer = to_pointer([*target.path, extra[0]])
                raise InputError(f"the schema has no field {pointer}; {_remedy(extra[0], names)}")
            for child in sorted(target.properties, key=lambda child: child.variant is not None):
                in_variant = not child.variant or truth.picks.get(child.variant[0]) in child.variant[1]
                if in_variant and child.path[-1] in value:
                    try:
                        self._read(child, value[child.path[-1]], truth, ignore_extra)
                    except InputError:
                        if child not in truth.defaults:
                            raise
                        self._read(child, None, truth, ignore_extra)  # Pydantic does not check a default

    def _index(self, target: Field, value: Any) -> int:
        if (index := self._indexes[target].get(identity(value))) is None:
            remedy = _remedy(to_json(value), list(self._indexes[target]))
            raise InputError(f"{target.pointer or 'the label'} has no option {_shown(value)}; {remedy}")
        return index


def _shown(value: Any) -> str:
    text = to_json(value)
    return text if len(text) <= 80 else text[:77] + "..."


def _remedy(given: str, allowed: list[str]) -> str:
    if close := get_close_matches(given, allowed, n=1):
        return f"did you mean {close[0]}?"
    return f"use one of {', '.join(allowed[:8])}{', ...' * (len(allowed) > 8)}"


def choose_gate(plan: Plan, gate: Iterable[str] | None) -> frozenset[Field]:
    """The named fields, all inside them, and the choices that decide whether they are there at all."""
    if gate is None:
        return default_gate(plan)
    check_many(gate, "gate")
    if not (names := list(gate)) or not all(isinstance(name, str) for name in names):
        raise InputError("gate must list one or more field names or pointers")
    gated: set[Field] = set()
    for name in names:
        named = [f for f in plan.all_fields if f.pointer == name or f.path == (name,)]
        if not named:
            known = [f.pointer if name.startswith("/") or len(f.path) > 1 else f.path[0] for f in plan.all_fields[1:]]
            raise InputError(f"the gate names {name!r}, which is no field; {_remedy(name, known)}")
        # A computed field is right where all that it is computed from is.
        computed = [inner for target in named for inner in target.walk_all() if inner.expression]
        named = [target for target in named if not target.expression] + plan.with_needs(computed)
        for target in named:
            gated.update(target.walk(), target.line(), (f.variant[0] for f in target.line() if f.variant))
    return frozenset(gated)
