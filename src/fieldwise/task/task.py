"""All that a task file holds."""

from dataclasses import dataclass

from fieldwise.core.results import Report
from fieldwise.prompts.wording import Wording
from fieldwise.scoring.fitted import Fitted
from fieldwise.scoring.spec import TaskSpec


@dataclass(frozen=True, slots=True)
class ModelStamp:
    name: str
    revision: str
    runtime: str
    recipe: str


@dataclass(frozen=True, slots=True)
class EmbedderStamp:
    name: str
    revision: str | None = None  # None where nothing has used it


@dataclass(frozen=True, slots=True)
class Task:
    """`model` and `wording` are None until saving or fitting ties the task to a model."""

    spec: TaskSpec
    embedder: EmbedderStamp | None
    model: ModelStamp | None = None
    wording: Wording | None = None
    fitted: Fitted | None = None
    report: Report | None = None
