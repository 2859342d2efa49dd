"""The flags that several commands take, and what they open. A new one is a field here."""

import inspect
from collections.abc import Callable
from dataclasses import dataclass, replace
from functools import wraps
from typing import TYPE_CHECKING, Annotated, Any

from typer import Option

from fieldwise.core.errors import InputError
from fieldwise.core.runtime import DEFAULT_EMBEDDER, DEFAULT_MODEL

if TYPE_CHECKING:
    from fieldwise.engine.loaded import Engine
    from fieldwise.task.pipeline import Pipeline
    from fieldwise.task.task import ModelStamp, Task

MODEL = ("model", "runtime", "precision", "threads")
READING = ("effort", "locale", "evidence", "threshold", "truncate", "instructions", *MODEL, "embedder")

_MODEL_HELP = "A Hugging Face name, a folder or a GGUF file."
_EMBEDDER_HELP = "The sentence embedder for long option lists, or none."


@dataclass(frozen=True)
class Flags:
    effort: Annotated[str | None, Option(help="fast, auto or careful.", show_default="auto")] = None
    locale: Annotated[str | None, Option(help="Settles amounts and dates such as 1.234 and 03/04/2025: de_DE.")] = None
    evidence: Annotated[bool, Option("--evidence", help="Give each field the passages that support it.")] = False
    threshold: Annotated[float | None, Option(min=0, max=1, help="Flag records whose confidence is below this.")] = None
    truncate: Annotated[
        bool, Option("--truncate", help="Read the beginning of a text that is too long, and flag it.")
    ] = False
    instructions: Annotated[str | None, Option(help="Guidance to add to the prompt.")] = None
    model: Annotated[str | None, Option(envvar="FIELDWISE_MODEL", help=_MODEL_HELP, show_default=DEFAULT_MODEL)] = None
    runtime: Annotated[str, Option(help="The runtime; auto chooses one for the model and machine.")] = "auto"
    precision: Annotated[str, Option(help="auto, float32, or another that the runtime has.")] = "auto"
    threads: Annotated[int | None, Option(min=1, help="CPU threads.", show_default="all cores")] = None
    embedder: Annotated[str | None, Option(help=_EMBEDDER_HELP, show_default=DEFAULT_EMBEDDER)] = None

    @property
    def embedder_name(self) -> str | None:
        return DEFAULT_EMBEDDER if self.embedder is None else None if self.embedder.lower() == "none" else self.embedder

    def open_model(self, stamp: "ModelStamp | None" = None) -> "Engine":
        from fieldwise.task.models import ModelOptions, open_engine

        return open_engine(ModelOptions(self.model, self.runtime, self.precision, self.threads), stamp)

    def read_task(self, schema: str) -> "Task":
        """From a task file or a schema. Loads no model."""
        from fieldwise.schema.sources import read_schema
        from fieldwise.scoring.spec import make_spec
        from fieldwise.task.file import is_task_file, read_task
        from fieldwise.task.task import EmbedderStamp, Task

        if not is_task_file(schema):
            spec = make_spec(
                read_schema(schema), instructions=self.instructions, effort=self.effort or "auto", locale=self.locale
            )
            task = Task(spec, EmbedderStamp(self.embedder_name) if self.embedder_name else None)
        elif self.instructions not in (None, (task := read_task(schema)).spec.instructions):
            raise InputError(
                f"{schema} holds its own prompt; leave --instructions out, or fit its schema again with them"
            )
        elif self.effort not in (None, task.spec.effort):
            raise InputError(f"{schema} holds its own effort; leave --effort out, or fit its schema again with it")
        elif self.embedder is not None and self.embedder_name != (task.embedder and task.embedder.name):
            raise InputError(f"{schema} names its own embedder; leave --embedder out, or fit its schema again with it")
        spec = replace(task.spec, truncate=task.spec.truncate or self.truncate)
        spec = replace(spec, locale=self.locale or spec.locale, evidence=self.evidence or spec.evidence)
        if self.threshold is not None:
            spec = replace(spec, threshold=self.threshold, certified_threshold=None)
        return replace(task, spec=spec)

    def attach(self, task: "Task", engine: "Engine | None" = None) -> "Pipeline":
        """A task's own model, with nothing said about it, is left to load when it is needed."""
        from fieldwise.task.models import ModelOptions
        from fieldwise.task.pipeline import Pipeline

        is_own = task.model and (self.model, self.runtime, self.precision) == (None, "auto", "auto")
        return Pipeline(task, engine or (ModelOptions(threads=self.threads) if is_own else self.open_model(task.model)))

    def open_pipeline(self, schema: str, *, resumed: dict[str, Any] | None = None, **changes: Any) -> "Pipeline":
        """The schema is checked before the model is loaded. New defaults never reach a run that is `resumed`."""
        from fieldwise.prompts.profiles import PROFILES
        from fieldwise.task.task import EmbedderStamp, ModelStamp

        flags, task, engine = replace(self, **changes), self.read_task(schema), None
        if resumed and task.model is None:
            task = replace(task, spec=replace(task.spec, profile=PROFILES.get(resumed["profile"], task.spec.profile)))
            if self.embedder is None:
                task = replace(task, embedder=resumed["embedder"] and EmbedderStamp(resumed["embedder"]))
            if self.model in (None, resumed["model"]):
                engine = flags.open_model(
                    ModelStamp(*map(resumed.__getitem__, ("model", "revision", "runtime", "recipe")))
                )
        return flags.attach(task, engine)


def takes(*names: str) -> Callable[[Callable[..., None]], Callable[..., None]]:
    """Gives a command the flags of these names, which it receives together as its first parameter."""

    def decorate(command: Callable[..., None]) -> Callable[..., None]:
        @wraps(command)
        def with_flags(**given: Any) -> None:
            command(Flags(**{name: given.pop(name) for name in names}), **given)

        own, shared = (inspect.signature(each, eval_str=True).parameters for each in (command, Flags))
        parameters = [*list(own.values())[1:], *(shared[name] for name in names)]
        with_flags.__signature__ = inspect.Signature(parameters)  # type: ignore[attr-defined]
        with_flags.__annotations__ = {parameter.name: parameter.annotation for parameter in parameters}
        return with_flags

    return decorate
