"""Computed fields and checks: their values, and how sure their premises make them."""

import heapq
from collections.abc import Iterator, Mapping
from contextlib import suppress
from functools import cache
from itertools import count
from typing import TYPE_CHECKING, Any, NamedTuple

import numpy as np

from fieldwise.core.errors import InputError
from fieldwise.core.results import FieldResult, Option, ReviewReason
from fieldwise.core.values import identity, to_json
from fieldwise.read.facts import Facts
from fieldwise.read.interpreter import Budget, TooCostly
from fieldwise.read.operands import Undefined, from_json, truth
from fieldwise.read.worlds import MOST_STEPS, Answers, Missing, Unknown, World
from fieldwise.schema.fields import ABSENT, STATED, Check, ChoiceField, Coupling, Field, OpenField, SetField
from fieldwise.schema.plan import Plan

if TYPE_CHECKING:
    from fieldwise.read.reading import Reading

_UNRESOLVED = 1e-6  # enumeration stops when less than this share of the probability is left
_WORLD_STEPS = 20  # setting one up
_RUNNER_UP = 0.01  # an answer less likely than this explains no failed check

# Independent of one another: a field's option, a coupling's row, whether a set holds a member (0 is yes), and,
# as (field, None), whether a written value is right (0 is yes).
Variable = Field | Coupling | tuple[Field, int | None]


class _Odds(NamedTuple):
    chosen: int
    shares: list[float]


class _Premises:
    """The answers of one reading, as variables."""

    def __init__(self, reading: "Reading") -> None:
        self._reading = reading
        self._couplings = {field: coupling for coupling in reading.plan.couplings for field in coupling.fields}
        self._membership, self.odds = cache(reading.membership), cache(self._odds)

    def world(self, fixed: Mapping[Variable, int], budget: Budget) -> tuple[World, dict[Variable, int]]:
        """Any other variable is as it was read. The second holds all that the world is asked for, in that order."""
        asked: dict[Variable, int] = {}

        def value(variable: Variable) -> int:
            if variable not in asked:
                asked[variable] = fixed[variable] if variable in fixed else self.odds(variable).chosen
            return asked[variable]

        def pick(field: Field) -> int:
            coupling = self._couplings.get(field)
            return coupling.allowed[value(coupling)][coupling.fields.index(field)] if coupling else value(field)

        def written(field: OpenField) -> Any:
            if field not in self._reading.written or value((field, None)):
                raise Unknown
            return self._reading.written[field].value

        answers = Answers(pick, lambda field, member: not value((field, member)), written)
        return World(answers, self._reading.facts, budget), asked

    def _odds(self, variable: Variable) -> _Odds:
        reading = self._reading
        if isinstance(variable, Coupling):
            rows, logprobs = reading.combinations(variable)
            picked = [column for column, field in enumerate(variable.fields) if field in reading.picks]
            agrees = (rows[:, picked] == [reading.picks[variable.fields[column]] for column in picked]).all(axis=1)
            return _Odds(int(agrees.argmax()), np.exp(logprobs).tolist())
        if isinstance(variable, Field):
            scores, pick = reading.scores.get(variable.key), reading.picks.get(variable, 0)
            return _Odds(pick, np.exp(scores.logprobs).tolist() if scores else np.eye(1, pick + 1, pick)[0].tolist())
        field, member = variable
        if isinstance(field, SetField) and member is not None:
            shares, held = self._membership(field)
            return _Odds(int(not held[member]), [float(shares[member]), 1 - float(shares[member])])
        right = reading.written[field].probability * (1 - reading.written[field].unstated)
        return _Odds(0, [right, 1 - right])


def computed_values(reading: "Reading", fields: list[Field]) -> dict[Field, Any]:
    """For those that apply. Give each after those that it reads."""
    world, _ = _Premises(reading).world({}, Budget(MOST_STEPS))
    try:
        return {field: world.computed(field) for field in fields if world.applies(field)}
    except Unknown:
        raise InputError("a computed field reads a value that could not be written; see the other fields") from None
    except InputError as error:
        raise InputError(str(error)) from None


def from_labels(plan: Plan, picks: Mapping[Field, int], values: Mapping[Field, Any], facts: Facts) -> dict[Field, Any]:
    """The computed values that follow from these labels, which are as a `Truth` holds them."""

    def known(labels: Mapping[Field, Any], field: Field) -> Any:
        if field not in labels:
            raise Unknown
        return labels[field]

    def holds(field: SetField, member: int) -> bool:
        return identity(field.members[member]) in map(identity, known(values, field) or ())

    answers = Answers(lambda field: known(picks, field), holds, lambda field: known(values, field))
    world, found = World(answers, facts, Budget(MOST_STEPS)), {}
    for field in plan.computed:
        with suppress(Unknown, InputError):
            if world.applies(field):
                found[field] = world.computed(field)
    return found


def computed_results(reading: "Reading") -> dict[Field, FieldResult]:
    """Each value's probability is the sum over the worlds that give it, given that the field is there at all.

    What a wrong written value would have given is not known, and is `other_probability`.
    """
    premises, results = _Premises(reading), {}
    for field, value in reading.computed.items():
        shares: dict[str, float] = {}
        with suppress(TooCostly):  # what is left unresolved counts against the value
            for outcome, share in _outcomes(premises, field, Budget(MOST_STEPS // len(reading.computed))):
                shares[outcome] = min(shares.get(outcome, 0.0) + share, 1.0)
        extras: dict[str, Any] = {}
        if isinstance(field, ChoiceField):
            options = (Option(option, shares.get(identity(option), 0.0)) for option in field.options)
            extras["options"] = tuple(sorted(options, key=lambda option: -option.probability))
            extras["other_probability"] = rest if (rest := 1 - sum(shares.values())) > 2 * _UNRESOLVED else None
        results[field] = FieldResult(value=value, probability=shares.get(identity(value), 0.0), **extras)
    return results


def _outcomes(premises: _Premises, field: Field, budget: Budget) -> Iterator[tuple[str, float]]:
    """Disjoint worlds, likeliest first, each fixing only the variables that the expression read in it."""
    world, given = premises.world({}, budget)
    world.applies(field)
    order, left = count(), 1.0
    # Where only part of a coupling's row is given, the rest of it is still open.
    given = {variable: pick for variable, pick in given.items() if not isinstance(variable, Coupling)}
    waiting = [(-1.0, next(order), given)]
    while waiting and left > _UNRESOLVED:
        share, _, fixed = heapq.heappop(waiting)
        share, outcome = -share, None
        budget.spend(_WORLD_STEPS)
        world, asked = premises.world(fixed, budget)
        with suppress(Undefined, Unknown):
            outcome = identity(world.computed(field)) if world.applies(field) else None
        others = []
        for variable in [variable for variable in asked if variable not in fixed]:
            chosen, shares = premises.odds(variable)
            others.append((variable, fixed, share))
            fixed, share = fixed | {variable: chosen}, share * shares[chosen]
        left -= share
        if outcome is not None:
            yield outcome, share
        for variable, before, mass in others:
            chosen, shares = premises.odds(variable)
            budget.spend(len(shares) * (1 + len(before) // 8))
            for other in (other for other, each in enumerate(shares) if other != chosen and each > 0):
                heapq.heappush(waiting, (-mass * shares[other], next(order), before | {variable: other}))


def failed_checks(reading: "Reading") -> Iterator[ReviewReason]:
    """A check that has no value for these answers, as over a null, has not held either."""
    premises, budget, spare = _Premises(reading), Budget(MOST_STEPS), Budget(MOST_STEPS)
    for check in reading.plan.checks:
        is_variant = not check.variant or reading.picks[check.variant[0]] in check.variant[1]
        for pointer, row in _subjects(reading, check) if is_variant and reading.is_stated(check.owner) else ():
            world, asked = premises.world({}, budget)
            detail = " ".join(check.expression.source.split())
            try:
                if truth(world.evaluate(check.expression, check.owner, row)):
                    continue
            except (Missing, TooCostly) as error:
                raise InputError(f"the check {detail!r:.200} cannot be made: {error}") from None
            except Undefined as error:
                detail += f": {error}"
            with suppress(TooCostly):
                detail += _runner_up(premises, check, row, asked, spare)
            yield ReviewReason("failed_check", pointer or None, detail)


def _subjects(reading: "Reading", check: Check) -> Iterator[tuple[str, dict[str, Any] | None]]:
    if not isinstance(check.owner, OpenField):
        yield check.owner.pointer, None
        return
    for index, row in enumerate(reading.value_of(check.owner)):
        if isinstance(row, dict):
            yield f"{check.owner.pointer}/{index}", {name: from_json(row.get(name)) for name in check.row_names}


def _runner_up(
    premises: _Premises, check: Check, row: dict[str, Any] | None, asked: Mapping[Variable, int], budget: Budget
) -> str:
    """The likeliest change of one answer that would make it hold."""
    changes = [
        (share, variable, other)
        for variable, chosen in asked.items()
        for other, share in enumerate(premises.odds(variable).shares)
        if other != chosen and share >= _RUNNER_UP
    ]
    for share, variable, other in sorted(changes, key=lambda change: -change[0]):
        with suppress(Undefined, Unknown):
            if truth(premises.world({variable: other}, budget)[0].evaluate(check.expression, check.owner, row)):
                return f"; it would hold if {_in_words(variable, other)}, which has probability {share:.2f}"
    return ""


def _in_words(variable: Variable, pick: int) -> str:
    if isinstance(variable, Coupling):
        return " and ".join(map(_in_words, variable.fields, variable.allowed[pick]))
    if isinstance(variable, Field):
        option = variable.options[pick]
        words = "left out" if option is ABSENT else "stated" if option is STATED else to_json(option)
        return f"{variable.pointer} were {words}"
    field, member = variable
    assert isinstance(field, SetField)
    assert member is not None
    return f"{field.pointer} {'lacked' if pick else 'held'} {to_json(field.members[member])}"
