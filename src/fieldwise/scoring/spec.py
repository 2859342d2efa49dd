"""What is asked of every text."""

from collections.abc import Iterable
from dataclasses import dataclass
from typing import Any

from fieldwise.core.arguments import Text, as_json, as_text, check_many, check_number, check_unicode
from fieldwise.core.errors import InputError
from fieldwise.prompts.profiles import LATEST, PromptProfile
from fieldwise.prompts.wording import is_one_question
from fieldwise.schema.fields import Field, OpenField
from fieldwise.schema.plan import Plan, compile_plan
from fieldwise.schema.validation import first_violation
from fieldwise.scoring.open_fields import check_grammars
from fieldwise.values.printed import check_locale

EFFORTS = ("fast", "auto", "careful")


@dataclass(frozen=True, slots=True, kw_only=True)
class TaskSpec:
    plan: Plan
    gate: frozenset[Field]  # the fields that `confidence` is about
    profile: PromptProfile = LATEST
    effort: str = "auto"
    locale: str | None = None
    evidence: bool = False
    instructions: str | None = None
    examples: tuple[tuple[str, Any], ...] = ()  # (text, answer as JSON)
    independent: bool = False
    truncate: bool = False
    threshold: float | None = None  # the caller's own
    certified_threshold: float | None = None  # set by `max_error`, and used before the caller's

    @property
    def review_threshold(self) -> float | None:
        return self.threshold if self.certified_threshold is None else self.certified_threshold


def default_gate(plan: Plan) -> frozenset[Field]:
    """Every field but free prose."""
    return frozenset(f for f in plan.fields if not (isinstance(f, OpenField) and f.is_prose))


def make_spec(
    schema: Any,
    *,
    instructions: str | None = None,
    examples: Iterable[tuple[Text, Any]] = (),
    threshold: float | None = None,
    truncate: bool = False,
    independent: bool = False,
    effort: str = "auto",
    locale: str | None = None,
    evidence: bool = False,
) -> TaskSpec:
    """Checks what a caller gave. Needs no model."""
    if threshold is not None:
        check_number("threshold", threshold, 0, 1)
    if instructions is not None and not isinstance(instructions, str):
        raise InputError(f"instructions must be a string, not {type(instructions).__name__}")
    if effort not in EFFORTS:
        raise InputError(f"effort must be 'fast', 'auto' or 'careful', not {effort!r}")
    check_locale(locale)
    plan, worked = compile_plan(schema), []
    check_grammars(plan.fields)
    check_many(examples, "examples")
    for index, example in enumerate(examples):
        if not isinstance(example, tuple | list) or len(example) != 2:
            raise InputError(f"example {index} must be a (text, answer) pair")
        answer = as_json(example[1])
        if violation := first_violation(plan.schema.validator, answer):
            raise InputError(f"the answer of example {index} breaks the schema at {violation}")
        worked.append((as_text(example[0]), answer))
    return TaskSpec(
        plan=plan,
        gate=default_gate(plan),
        instructions=instructions and check_unicode(instructions, "the instructions"),
        examples=tuple(worked),
        independent=independent or (not worked and is_one_question(plan.fields)),  # examples stay cached
        effort=effort,
        locale=locale,
        evidence=evidence,
        truncate=truncate,
        threshold=threshold,
    )
