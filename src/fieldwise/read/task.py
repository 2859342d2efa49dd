"""What is asked of every text, of which model, and what `fit` learnt. A task file holds one."""

from collections.abc import Iterable
from dataclasses import dataclass, field, replace
from typing import Any, Literal, get_args

from fieldwise.core.arguments import Text, as_json, as_text, check_many, check_number, check_unicode
from fieldwise.core.errors import InputError, SchemaError
from fieldwise.core.results import Report
from fieldwise.engine import grammar
from fieldwise.files.texts import Needs
from fieldwise.read.facts import Today, check_today, today_column
from fieldwise.read.fitted import Fitted
from fieldwise.read.gate import default_gate as default_gate
from fieldwise.read.weights import SHIPPED, Weights
from fieldwise.read.wording import Wording, is_one_question
from fieldwise.schema.fields import Field, OpenField
from fieldwise.schema.plan import Plan, compile_plan
from fieldwise.schema.validation import first_violation
from fieldwise.values.printed import check_locale

Effort = Literal["fast", "auto", "careful"]
EFFORTS = get_args(Effort)

# With no threshold, a field that is less likely than this is flagged. On training rows that is a tenth of all fields,
# and half of the wrong ones.
UNCERTAIN_BELOW = 0.8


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
    is_lone: bool = False  # independent only because it is one yes or no; never stored
    effort: Effort = "auto"
    locale: str | None = None
    today: str | None = None  # an ISO date, or a column's name; only a name is stored, since a date goes stale
    columns: tuple[str, ...] | None = None  # those that the texts of its fit had, where that is known
    evidence: bool = False
    truncate: bool = False
    threshold: float | None = None  # the caller's own
    certified_threshold: float | None = None  # set by `max_error`, and used before the caller's
    uncertain_below: float = UNCERTAIN_BELOW  # used where there is neither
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

    @property
    def is_all_computed(self) -> bool:
        """Whether its expressions leave the model nothing to read."""
        is_open = any(isinstance(field, OpenField) for field in self.plan.fields)
        return bool(self.plan.computed) and not self.plan.questions and not is_open

    @property
    def needs(self) -> Needs:
        return Needs(self.plan, today_column(self.today), self.columns)

    def typed_as(self, python_type: Any) -> "Task":
        """A file holds the JSON Schema alone."""
        return replace(self, plan=replace(self.plan, schema=replace(self.plan.schema, python_type=python_type)))

    def unfitted(self) -> "Task":
        """A later fit takes the adapter that is at hand."""
        wording = None if self.wording and self.wording.adapter else self.wording
        task = replace(self, fitted=None, report=None, certified_threshold=None, stale=False, wording=wording)
        return replace(task, columns=None, uncertain_below=UNCERTAIN_BELOW)

    def untied(self) -> "Task":
        """For another model, which owes nothing to an earlier prompt."""
        return replace(self.unfitted(), model=None, wording=None, weights=SHIPPED)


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
    today: Today = None,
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
        if violation := _violation(plan, answer):
            raise InputError(f"the answer of example {index} breaks the schema at {violation}")
        worked.append((as_text(example[0]), answer))
    is_lone = not independent and not worked and is_one_question(plan.fields)  # examples stay cached
    return Task(
        plan=plan,
        gate=default_gate(plan),
        instructions=instructions and check_unicode(instructions, "the instructions"),
        examples=tuple(worked),
        independent=independent or is_lone,
        is_lone=is_lone,
        effort=effort,
        locale=locale,
        today=check_today(today),
        evidence=evidence,
        truncate=truncate,
        threshold=threshold,
        embedder=embedder,
    )


def _violation(plan: Plan, answer: Any) -> str | None:
    """A worked answer need not have the computed fields."""
    computed = {field.path for field in plan.computed}

    def is_excused(error: Any) -> bool:
        if error.validator != "required":
            return False
        return all(
            (*error.absolute_path, name) in computed for name in set(error.validator_value) - set(error.instance)
        )

    return first_violation(plan.schema.validator, answer, is_excused)


def check_grammars(fields: Iterable[Field]) -> None:
    """Raises for every open field that no grammar can enforce."""
    found = ((f, grammar.schema_problem(f.schema)) for f in fields if isinstance(f, OpenField))
    if problems := [
        (f.source + problem[0], f"this cannot be enforced: {problem[1]}") for f, problem in found if problem
    ]:
        raise SchemaError(problems)
