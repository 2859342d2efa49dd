"""All that a task file holds."""

from dataclasses import dataclass, field, replace
from typing import Any

from fieldwise.core.results import Report
from fieldwise.prompts.profiles import LATEST
from fieldwise.prompts.wording import Wording
from fieldwise.scoring.fitted import Fitted
from fieldwise.scoring.spec import TaskSpec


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


@dataclass(frozen=True, slots=True)
class Task:
    """`model` and `wording` are None until saving or fitting ties the task to a model."""

    spec: TaskSpec
    embedder: EmbedderStamp | None
    model: ModelStamp | None = None
    wording: Wording | None = None
    fitted: Fitted | None = None
    report: Report | None = None

    def typed_as(self, python_type: Any) -> "Task":
        """A file holds the JSON Schema alone."""
        plan = replace(self.spec.plan, schema=replace(self.spec.plan.schema, python_type=python_type))
        return replace(self, spec=replace(self.spec, plan=plan))

    def untied(self) -> "Task":
        """To be fitted on another model, which owes nothing to an earlier prompt."""
        return Task(replace(self.spec, profile=LATEST), self.embedder)
