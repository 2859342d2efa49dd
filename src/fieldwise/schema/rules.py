"""Rules between an object's fields (`if`, `dependentRequired` and the like) as tables of valid combinations."""

import math
from collections.abc import Iterator
from dataclasses import dataclass
from itertools import product
from typing import Any

from fieldwise.core.errors import SchemaError
from fieldwise.schema.fields import STATED, ChoiceField, Coupling, Field, ObjectField, OpenField, build_value
from fieldwise.schema.keywords import MAX_COMBINATIONS, PATH, Schema, allowed_types, assertions, nothing, place
from fieldwise.schema.merge import is_about_members, merge
from fieldwise.schema.options import finite_options
from fieldwise.schema.validation import validator_for

_ONE_RULE = ("if", "then", "else", "not")
_MANY_RULES = ("allOf", "anyOf", "oneOf")


class EntangledError(SchemaError):
    """The rules of the object at `path` cannot be met by picking its fields apart, so it must be written whole."""

    def __init__(self, path: tuple[str, ...], problems: list[tuple[str, str]]) -> None:
        super().__init__(problems)
        self.path = path


def rules_of(schema: Schema) -> list[Schema]:
    """The keywords of a merged object schema that relate its properties, split as finely as they allow."""
    rules: list[Schema] = [{keyword: schema[keyword] for keyword in ("if", "then", "else") if keyword in schema}]
    rules += [{keyword: schema[keyword]} for keyword in ("not", "anyOf", "oneOf") if keyword in schema]
    for keyword in ("dependentRequired", "dependentSchemas"):
        rules += [{keyword: {name: needs}} for name, needs in schema.get(keyword, {}).items()]
    required = len(schema.get("required", ()))
    if schema.get("minProperties", 0) > required:
        rules.append({"minProperties": schema["minProperties"]})
    if schema.get("maxProperties", math.inf) < len({*schema.get("properties", ()), *schema.get("required", ())}):
        rules.append({"maxProperties": schema["maxProperties"]})
    leftovers = [part for part in schema.get("allOf", ()) if not is_about_members(part)]
    return [rule | {PATH: schema[PATH]} for rule in rules if rule] + leftovers


def parts_of(rule: Schema) -> Iterator[Schema]:
    """The rule, and every subschema of it that describes the same object."""
    yield rule
    inner = [rule[keyword] for keyword in _ONE_RULE if keyword in rule]
    inner += [part for keyword in _MANY_RULES for part in rule.get(keyword, ())]
    for part in (*inner, *rule.get("dependentSchemas", {}).values()):
        yield from parts_of(part)


def names_needed(part: Schema) -> list[str]:
    needed = [name for names in part.get("dependentRequired", {}).values() for name in names]
    return [*part.get("required", ()), *needed]


@dataclass(frozen=True, slots=True)
class Rule:
    """`check` holds for the value of `owner`, in which sets and open fields are just STATED."""

    owner: ObjectField
    fields: tuple[Field, ...]
    check: Schema


class RuleBinder:
    """Finds the fields that a rule speaks of, and restates what it asks of open fields as being stated or not."""

    def __init__(self, definitions: dict[str, Schema]) -> None:
        self._definitions = definitions
        self._problems: list[tuple[str, str]] = []
        self._involved: dict[Field, None] = {}
        self._known: list[Schema] = []

    def bind(self, owner: ObjectField, rule: Schema, known: list[Schema]) -> Rule:
        """`known` are subschemas of rules that a field was built from, and so always meets."""
        self._involved, self._problems, self._known = {}, [], known
        check = self._restate(owner, rule) | {"$defs": self._definitions}
        if self._problems:
            raise EntangledError(owner.path, self._problems)
        return Rule(owner, tuple(field for field in self._involved if len(field.options) > 1), check)

    def _restate(self, target: Field, rule: Schema) -> Schema:
        if not assertions(rule) or any(rule is known for known in self._known):
            return {}
        if target.variant and len([c for c in target.line()[-2].walk() if c.path == target.path]) > 1:
            self._refuse(rule, "properties", f"{target.pointer} differs from one variant to another")
        if isinstance(target, ChoiceField):
            return rule
        if not isinstance(target, ObjectField):
            return self._presence_only(target, merge(rule))
        restated = dict(rule)
        for keyword in assertions(rule):
            value = rule[keyword]
            if keyword in _ONE_RULE:
                restated[keyword] = self._restate(target, value)
            elif keyword in _MANY_RULES:
                restated[keyword] = [self._restate(target, part) for part in value]
            elif keyword == "dependentSchemas":
                restated[keyword] = {name: self._restate(target, part) for name, part in value.items()}
            elif keyword == "properties":
                restated[keyword] = {
                    child.path[-1]: self._restate(child, value[child.path[-1]])
                    for child in self._involve(target, value)
                }
            elif keyword in ("minProperties", "maxProperties", "propertyNames") or (
                keyword == "additionalProperties" and (value.get("enum") == [] or not assertions(value))
            ):
                self._involve(target, [child.path[-1] for child in target.children])
            elif keyword in ("$ref", "additionalProperties", "patternProperties") or (keyword == "enum" and value):
                self._refuse(rule, keyword, "name the properties that the rule is about")
        self._involve(
            target, [*names_needed(rule), *rule.get("dependentRequired", ()), *rule.get("dependentSchemas", ())]
        )
        return restated

    def _involve(self, target: ObjectField, names: Any) -> list[Field]:
        children = [child for child in target.properties if child.path[-1] in names]
        if places := [child.expression.place for child in children if child.expression]:
            raise SchemaError([(places[0], "a rule of JSON Schema names this computed field; write it as x-checks")])
        self._involved |= dict.fromkeys(child.variant[0] for child in children if child.variant)
        self._involved |= dict.fromkeys(children)
        return children

    def _presence_only(self, target: Field, rule: Schema) -> Schema:
        """What `rule` asks of a set or open field, where that is the same for all of its values."""
        cases = target.schema.get("anyOf", [target.schema]) if isinstance(target, OpenField) else [{"type": "array"}]
        own = frozenset().union(*map(allowed_types, cases))
        options = finite_options(rule, self._definitions)
        validator = validator_for(rule | {"$defs": self._definitions})
        allowed = [None] if validator.is_valid(None) else []
        only_null = options is not None and len(options) == len(allowed)
        if own.isdisjoint(allowed_types(rule)) or (only_null and not (allowed and "null" in own)):
            return {"enum": allowed}
        rules_out_null = (
            "null" not in own
            and assertions(rule) == {"not"}
            and ([option.value for option in finite_options(merge(rule["not"]), self._definitions) or ()] == [None])
        )
        holds = assertions(rule) <= {"type"} and own <= allowed_types(rule)
        if holds or rules_out_null:
            return {"enum": [*allowed, STATED]}
        for keyword in sorted(assertions(rule) - {"type"}) or ["type"]:
            self._refuse(rule, keyword, f"{target.pointer} is not bounded, so a rule can only require it")
        return nothing(rule[PATH])

    def _refuse(self, rule: Schema, keyword: str, remedy: str) -> None:
        self._problems.append((place(rule, keyword), f"{keyword} cannot be enforced here: {remedy}"))


def couple(rules: list[Rule]) -> list[Coupling]:
    """Joins the rules that share a field, and lists each group's valid combinations."""
    groups: list[tuple[dict[Field, None], list[Rule]]] = []
    for rule in rules:
        # The objects around the owner decide whether the rule applies at all.
        gates = [gate for outer in rule.owner.line() for gate in (outer, outer.variant and outer.variant[0]) if gate]
        fields = dict.fromkeys([*rule.fields, *(gate for gate in gates if len(gate.options) > 1)])
        joined = [rule]
        for group in [group for group in groups if not fields.keys().isdisjoint(group[0])]:
            groups.remove(group)
            fields, joined = group[0] | fields, group[1] + joined
        groups.append((fields, joined))
    couplings = (_valid_combinations(tuple(fields), joined) for fields, joined in groups)
    return [coupling for coupling in couplings if len(coupling.allowed) < _size(coupling.fields)]


def _size(fields: tuple[Field, ...]) -> int:
    return math.prod(len(field.options) for field in fields)


def _valid_combinations(fields: tuple[Field, ...], rules: list[Rule]) -> Coupling:
    source = rules[0].check[PATH]
    if _size(fields) > MAX_COMBINATIONS:
        names = ", ".join(field.pointer for field in fields)
        message = f"{names} are coupled in {_size(fields):,} combinations, more than {MAX_COMBINATIONS:,}"
        raise SchemaError([(source, f"{message}; drop a rule or use x-depends-on")])
    validators = [validator_for(rule.check) for rule in rules]

    def holds(picks: dict[Field, int]) -> bool:
        for rule, validator in zip(rules, validators, strict=True):
            value = build_value(rule.owner, picks, {})
            if isinstance(value, dict) and rule.owner.applies(picks) and not validator.is_valid(value):
                return False
        return True

    combinations = product(*(range(len(field.options)) for field in fields))
    allowed = tuple(row for row in combinations if holds(dict(zip(fields, row, strict=True))))
    if not allowed:
        keywords = ", ".join(sorted({keyword for rule in rules for keyword in assertions(rule.check)}))
        outermost = min((rule.owner.path for rule in rules), key=len)
        raise EntangledError(outermost, [(source, f"no combination of the declared properties satisfies {keywords}")])
    return Coupling(fields, allowed)
