"""Turns what `then` and `else` ask of an open field into variants of it, one for each answer that matters."""

from dataclasses import dataclass
from typing import Any

from fieldwise.schema.fields import ABSENT
from fieldwise.schema.keywords import PATH, Schema, assertions
from fieldwise.schema.merge import merge
from fieldwise.schema.options import finite_options
from fieldwise.schema.validation import validator_for


@dataclass(frozen=True, slots=True)
class Condition:
    """A field must also meet `demand` whenever the field `tag` gives `test` the outcome `expected`."""

    tag: str
    test: Any
    expected: bool
    demand: Schema

    def holds(self, value: Any) -> bool:
        return bool(self.test.is_valid({} if value is ABSENT else {self.tag: value})) == self.expected


def split_conditions(
    rules: list[Schema], members: dict[str, Schema], definitions: dict[str, Schema]
) -> tuple[list[Schema], dict[str, list[Condition]]]:
    """The rules that are left, and the conditions taken out of them for each field. A field has one tag at most."""

    def is_choice(name: str) -> bool:
        return name in members and bool(finite_options(merge(members[name]), definitions))

    left: list[Schema] = []
    conditions: dict[str, list[Condition]] = {}
    for rule in map(dict, rules):
        left.append(rule)
        test = merge(rule["if"]) if "if" in rule else {}
        tested = list({*test.get("properties", ()), *test.get("required", ())})
        if len(tested) != 1 or assertions(test) - {"properties", "required", "type"} or not is_choice(tested[0]):
            continue
        validator = validator_for(test | {"$defs": definitions})
        for keyword in (keyword for keyword in ("then", "else") if keyword in rule):
            branch = merge(rule[keyword])
            for name, demand in branch.get("properties", {}).items():
                is_free = all(known.tag == tested[0] for known in conditions.get(name, ()))
                if name in members and is_free and not is_choice(name) and demand.get("enum") != []:
                    conditions.setdefault(name, []).append(Condition(tested[0], validator, keyword == "then", demand))
                    branch = branch | {"properties": branch["properties"] | {name: {PATH: demand[PATH]}}}
                    rule[keyword] = branch
    return left, conditions
