"""What is asked of every text, of which model, and what `fit` learnt. A task file holds one."""

from collections.abc import Iterable
from dataclasses import dataclass, field, replace
from typing import Any, Literal, get_args

from fieldwise.core.arguments import Text, as_json, as_text, check_many, check_number, check_unicode
from fieldwise.core.errors import InputError, SchemaError
from fieldwise.core.results import Report
from fieldwise.engine import grammar
from fieldwise.read.fitted import Fitted
from fieldwise.read.weights import SHIPPED, Weights
from fieldwise.read.wording import Wording, is_one_question
from fieldwise.schema.fields import Field, OpenField
from fieldwise.schema.plan import Plan, compile_plan
from fieldwise.schema.validation import first_violation
from fieldwise.values.printed import check_locale

Effort = Literal["fast", "auto", "careful"]
EFFORTS = get_args(Effort)


@dataclass(frozen=True, slots=True)
class ModelStamp:
    name: str
    revision: str
    runtime: str
    recipe: str
    fingerprint: str | None = field(default=None, compare=False)  # of the weights' content


@dataclass(frozen=True, slots=True)
class EmbedderStamp:
    name: str
    revision: str | None = None  # None where nothing has used it
    by_language: bool = False  # nobody named it, so a fit may take another that suits its texts


@dataclass(frozen=True, slots=True, kw_only=True)
class Task:
    """`model` and `wording` are None until saving or fitting ties the task to a model."""

    plan: Plan
    gate: frozenset[Field]  # the fields that `confidence` is about
    instructions: str | None = None
    examples: tuple[tuple[str, Any], ...] = ()  # (text, answer as JSON)
    independent: bool = False
    effort: Effort = "auto"
    locale: str | None = None
    evidence: bool = False
    truncate: bool = False
    threshold: float | None = None  # the caller's own
    certified_threshold: float | None = None  # set by `max_error`, and used before the caller's
    wording: Wording | None = None
    weights: Weights = SHIPPED
    model: ModelStamp | None = None
    embedder: EmbedderStamp | None = None
    fitted: Fitted | None = None
    report: Report | None = None
    stale: bool = False  # it was made with a reading of the model that no longer exists

    @property
    def needs_prompt(self) -> bool:
        return self.fitted is None or self.fitted.needs_prompt(self.plan)

    @property
    def needs_model(self) -> bool:
        return self.fitted is None or self.fitted.needs_model(self.plan)

    def typed_as(self, python_type: Any) -> "Task":
        """A file holds the JSON Schema alone."""
        return replace(self, plan=replace(self.plan, schema=replace(self.plan.schema, python_type=python_type)))

    def unfitted(self) -> "Task":
        return replace(self, fitted=None, report=None, certified_threshold=None, stale=False)

    def untied(self) -> "Task":
        """For another model, which owes nothing to an earlier prompt."""
        return replace(self.unfitted(), model=None, wording=None, weights=SHIPPED)


def default_gate(plan: Plan) -> frozenset[Field]:
    """Every field but free prose."""
    return frozenset(f for f in plan.fields if not (isinstance(f, OpenField) and f.is_prose))


def make_task(
    schema: Any,
    *,
    instructions: str | None = None,
    examples: Iterable[tuple[Text, Any]] = (),
    threshold: float | None = None,
    truncate: bool = False,
    independent: bool = False,
    effort: Effort = "auto",
    locale: str | None = None,
    evidence: bool = False,
    embedder: EmbedderStamp | None = None,
) -> Task:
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
    return Task(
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
        embedder=embedder,
    )


def check_grammars(fields: Iterable[Field]) -> None:
    """Raises for every open field that no grammar can enforce."""
    found = ((f, grammar.schema_problem(f.schema)) for f in fields if isinstance(f, OpenField))
    if problems := [
        (f.source + problem[0], f"this cannot be enforced: {problem[1]}") for f, problem in found if problem
    ]:
        raise SchemaError(problems)
