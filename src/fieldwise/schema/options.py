"""Lists the values of a schema that has few enough of them to score."""

import math
import re
from collections import Counter
from typing import Any, NamedTuple

from fieldwise.core.values import identity
from fieldwise.schema.keywords import Schema, allowed_types, assertions, without
from fieldwise.schema.merge import merge
from fieldwise.schema.validation import validator_for

SMALL_RANGE = 24  # a wider range of integers is written digit by digit


class Described(NamedTuple):
    value: Any
    description: str = ""


def finite_options(schema: Schema, definitions: dict[str, Schema]) -> list[Described] | None:
    """Every valid value of a merged schema, in declared order; None where there are too many to list.

    One keyword proposes the values and a validator checks them against all the others.
    """
    proposal = _propose(schema, definitions)
    if proposal is None:
        return None
    keyword, candidates = proposal
    distinct: dict[str, Described] = {}
    for candidate in candidates:
        distinct.setdefault(identity(candidate.value), candidate)
    rest = without(schema, keyword)
    if not assertions(rest):
        return list(distinct.values())
    validator = validator_for(rest | {"$defs": definitions})
    return [candidate for candidate in distinct.values() if validator.is_valid(candidate.value)]


def _propose(schema: Schema, definitions: dict[str, Schema]) -> tuple[str, list[Described]] | None:
    for keyword in ("oneOf", "anyOf"):
        if keyword in schema and (candidates := _union(schema[keyword], keyword, definitions)) is not None:
            return keyword, candidates
    if "enum" in schema:
        return "enum", [Described(value) for value in schema["enum"]]
    if "not" in schema and not assertions(merge(schema["not"])):
        return "not", []
    types = allowed_types(schema)
    integers = _small_range(schema) if "integer" in types else range(0)
    if integers is None or not types <= {"boolean", "integer", "null"}:
        return None
    values = [*integers, *([True, False] if "boolean" in types else []), *([None] if "null" in types else [])]
    return "type", [Described(value) for value in values]


def _union(branches: list[Schema], keyword: str, definitions: dict[str, Schema]) -> list[Described] | None:
    candidates = []
    for branch in map(merge, branches):
        options = finite_options(branch, definitions)
        if options is None:
            return None
        if len(options) == 1 and (label := branch.get("description") or branch.get("title")):
            options = [Described(options[0].value, " ".join(label.split()))]
        candidates += options
    counts = Counter(identity(candidate.value) for candidate in candidates)
    return [option for option in candidates if keyword == "anyOf" or counts[identity(option.value)] == 1]


def _small_range(schema: Schema) -> range | None:
    lows = [schema[keyword] for keyword in ("minimum", "exclusiveMinimum") if keyword in schema]
    highs = [schema[keyword] for keyword in ("maximum", "exclusiveMaximum") if keyword in schema]
    if not lows or not highs:
        return None
    step = schema.get("multipleOf", 1)
    step = int(step) if step == int(step) else 1
    first, last = -(-math.ceil(max(lows)) // step) * step, math.floor(min(highs))
    return range(first, last + 1, step) if (last - first) // step <= SMALL_RANGE else None


def canonical_order(options: list[Described], *, ordered: bool) -> list[Described]:
    """One order whatever the caller's: true, false, numbers ascending, then text. Null is always last."""

    def rank(option: Described) -> tuple[Any, ...]:
        value = option.value
        if value is None or ordered:
            return (9 if value is None else 0,)
        if isinstance(value, bool):
            return (0, not value)
        if isinstance(value, int | float):
            return (1, value)
        text = value if isinstance(value, str) else identity(value)
        # Runs of digits compare as numbers, so "shelf 9" comes before "shelf 10".
        natural = re.sub(r"[0-9]+", lambda digits: digits[0].zfill(24), text.casefold())
        return (2 if isinstance(value, str) else 3, natural, text)

    return sorted(options, key=rank)
