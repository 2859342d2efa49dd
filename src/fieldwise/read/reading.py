"""What is known about one text: the scores, and the answers picked from them."""

from collections.abc import Collection
from dataclasses import dataclass, field, replace
from typing import Any

import numpy as np
from numpy.typing import NDArray

from fieldwise.core.results import ReviewReason, Usage
from fieldwise.engine.trie import Scores, normalised
from fieldwise.read.arithmetic import with_arithmetic
from fieldwise.read.computing import computed_values
from fieldwise.read.facts import NO_FACTS, Facts
from fieldwise.schema.fields import STATED, Coupling, Field, SetField, build_value
from fieldwise.schema.plan import Plan
from fieldwise.values.relative import with_today
from fieldwise.values.written import Written


@dataclass(slots=True)
class Reading:
    plan: Plan
    scores: dict[str, Scores] = field(default_factory=dict)  # by question key
    picks: dict[Field, int] = field(default_factory=dict)  # an index into each decided field's options
    written: dict[Field, Written] = field(default_factory=dict)
    usage: Usage = field(default_factory=Usage)
    question_tokens: int = 0  # on the longest path of each question that was asked
    reasons: list[ReviewReason] = field(default_factory=list)  # for review, beside those that `decide` finds
    uncorrected: dict[str, Scores] = field(default_factory=dict)  # the model's first scores, before what was fitted
    asked: set[Field] = field(default_factory=set)  # in full
    truncated: bool = False
    facts: Facts = NO_FACTS
    computed: dict[Field, Any] = field(default_factory=dict)  # the values of the computed fields, once it is finished

    def finished(self, computed: Collection[Field]) -> "Reading":
        """A copy with its relative dates resolved, its sums checked, and the values of these computed fields."""
        facts, today = self.facts, self.facts.today()
        written = {
            target: with_arithmetic(with_today(value, today, facts.text, facts.locale), facts)
            for target, value in self.written.items()
        }
        dated = replace(self, written=written)
        return replace(dated, computed=computed_values(dated, list(computed))) if computed else dated

    def pick(self, fields: Collection[Field]) -> None:
        """Picks each field's likeliest option; coupled fields get their likeliest valid combination."""
        for coupling in self.plan.couplings:
            if any(member in fields for member in coupling.fields):
                rows, logprobs = self.combinations(coupling)
                earlier = [c for c, member in enumerate(coupling.fields) if member in self.picks]
                kept = (rows[:, earlier] == [self.picks[coupling.fields[c]] for c in earlier]).all(axis=1)
                best = rows[kept][logprobs[kept].argmax()]
                self.picks |= {m: int(pick) for m, pick in zip(coupling.fields, best, strict=True) if m in fields}
        for target in fields:
            if target not in self.picks:
                scores = self.scores.get(target.key) if len(target.options) > 1 else None
                self.picks[target] = int(np.where(scores.exact, scores.logprobs, -np.inf).argmax()) if scores else 0

    def is_stated(self, target: Field) -> bool:
        return target.options[self.picks.get(target, 0)] is STATED and target.applies(self.picks)

    def seen_by(self, target: Field) -> dict[Field, Any]:
        needs = [needed for needed in target.needs if needed.applies(self.picks)]
        computed = [inner for needed in needs for inner in needed.walk_all() if inner.expression]
        known = self.finished(computed) if computed else self
        return {needed: known.value_of(needed) for needed in needs}

    def value_of(self, target: Field) -> Any:
        found: dict[Field, Any] = {inner: written.value for inner, written in self.written.items()}
        found |= self.computed
        for inner in target.walk():
            if isinstance(inner, SetField) and not inner.expression and self.is_stated(inner):
                found[inner] = [inner.members[index] for index in np.flatnonzero(self.membership(inner)[1])]
        return build_value(target, self.picks, found)

    def combinations(self, coupling: Coupling) -> tuple[NDArray[np.int64], NDArray[np.float64]]:
        """The valid rows and their log-probabilities. A field that is not scored yet counts for nothing."""
        rows = np.array(coupling.allowed)
        total = np.zeros(len(rows))
        for column, member in enumerate(coupling.fields):
            if member.key in self.scores:
                total += np.maximum(self.scores[member.key].logprobs[rows[:, column]], -1e6)
        return rows, normalised(total)

    def membership(self, target: SetField) -> tuple[NDArray[np.float64], NDArray[np.bool_]]:
        """Each member's probability, and the likeliest set of an allowed size."""
        asked = [q for q in self.plan.questions if q.field is target and q.member is not None]
        probabilities = np.exp([self.scores[question.key].logprobs[0] for question in asked])
        size = int(np.clip((probabilities > 0.5).sum(), target.fewest, target.most))
        held = np.zeros(len(probabilities), np.bool_)
        held[np.argsort(-probabilities, kind="stable")[:size]] = True
        return probabilities, held
