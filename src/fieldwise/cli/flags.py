"""The flags that several commands take, and what they open. A new one is a field here."""

import dataclasses
import inspect
from collections.abc import Callable
from dataclasses import dataclass, replace
from functools import wraps
from typing import TYPE_CHECKING, Annotated, Any, Literal

from typer import BadParameter, Option

from fieldwise.core.errors import InputError
from fieldwise.core.runtime import DEFAULT_EMBEDDER, DEFAULT_MODEL

if TYPE_CHECKING:
    from fieldwise.backends.models import ModelOptions
    from fieldwise.engine.loaded import Engine
    from fieldwise.predict.pipeline import Pipeline
    from fieldwise.read.task import ModelStamp, Task

MODEL = ("model", "revision", "runtime", "precision", "device", "threads", "cache_bytes", "base_url", "model_api_key")
_ASKING = ("field", "effort", "locale", "today", "evidence", "threshold", "truncate", "instructions", "examples")
READING = (*_ASKING, *MODEL, "embedder")
FIELDS = "(fields)"  # stands for SCHEMA where --field gives it

_FIELD_HELP = "A field, in place of SCHEMA: 'urgent: bool', 'queue: billing, tech'. Repeat it for more."
_EFFORT_HELP = "How many layers read the text; with no adapter, how many fields are asked in full."
_EXAMPLES_HELP = "A few labelled rows, as for fit, to show in the prompt."
_MODEL_HELP = "A Hugging Face name, a folder or a GGUF file; with --base-url, the server's name for a model."
_CACHE_HELP = "Memory for the prompts of schemas that are not in use: 500MB, 2GiB."
_BASE_URL_HELP = "Ask this Ollama, llama-server, vLLM or OpenAI-compatible server instead of loading a model."
_TODAY_HELP = "The date that 'tomorrow' and x-computed count from, or the column that holds it."
_THRESHOLD_HELP = "Flag records whose confidence is below this, in place of each doubtful field."
_FALLBACK_HELP = "A model or task file that answers the records which would be flagged."
_EMBEDDER_HELP = "The sentence embedder for long option lists, long texts and fit, or none."


def _size(text: str) -> int:
    from pydantic import ByteSize, TypeAdapter, ValidationError

    try:
        return int(TypeAdapter(ByteSize).validate_python(text))
    except ValidationError:
        raise BadParameter("give a size, such as 500MB or 2GiB") from None


def _key_option(name: str) -> Any:
    help_text = "The key for --base-url. Other users of this machine can see a flag, but not the variable."
    return Annotated[str | None, Option(name, envvar="FIELDWISE_MODEL_API_KEY", metavar="KEY", help=help_text)]


@dataclass(frozen=True)
class Flags:
    field: Annotated[list[str] | None, Option(metavar="NAME:TYPE", help=_FIELD_HELP)] = None
    effort: Annotated[Literal["fast", "auto", "careful"] | None, Option(help=_EFFORT_HELP, show_default="auto")] = None
    locale: Annotated[str | None, Option(help="Settles amounts and dates such as 1.234 and 03/04/2025: de_DE.")] = None
    today: Annotated[str | None, Option(metavar="DATE|COLUMN", help=_TODAY_HELP)] = None
    evidence: Annotated[bool, Option("--evidence", help="Give each field the passages that support it.")] = False
    threshold: Annotated[float | None, Option(min=0, max=1, help=_THRESHOLD_HELP)] = None
    truncate: Annotated[
        bool, Option("--truncate", help="Read the beginning of a text that is too long, and flag it.")
    ] = False
    instructions: Annotated[str | None, Option(help="Guidance to add to the prompt.")] = None
    examples: Annotated[str | None, Option(metavar="FILE", help=_EXAMPLES_HELP)] = None
    fallback: Annotated[str | None, Option(metavar="OTHER", help=_FALLBACK_HELP)] = None
    model: Annotated[str | None, Option(envvar="FIELDWISE_MODEL", help=_MODEL_HELP, show_default=DEFAULT_MODEL)] = None
    revision: Annotated[str | None, Option(help="A branch, tag or commit of the model.")] = None
    runtime: Annotated[str, Option(help="The runtime; auto chooses one for the model and machine.")] = "auto"
    precision: Annotated[str, Option(help="auto, float32, or another that the runtime has.")] = "auto"
    device: Annotated[str | None, Option(help="cpu, or a GPU such as cuda:1.", show_default="the best")] = None
    threads: Annotated[int | None, Option(min=1, help="CPU threads.", show_default="physical cores, at most 16")] = None
    cache_bytes: Annotated[int | None, Option(parser=_size, metavar="SIZE", help=_CACHE_HELP, show_default="2GiB")] = (
        None
    )
    base_url: Annotated[str | None, Option(envvar="FIELDWISE_BASE_URL", metavar="URL", help=_BASE_URL_HELP)] = None
    model_api_key: str | None = dataclasses.field(default=None, repr=False)  # `takes` names its flag
    embedder: Annotated[str | None, Option(help=_EMBEDDER_HELP, show_default=DEFAULT_EMBEDDER)] = None

    def __post_init__(self) -> None:
        if self.embedder == "auto":  # as in Python
            object.__setattr__(self, "embedder", None)

    @property
    def embedder_name(self) -> str | None:
        return DEFAULT_EMBEDDER if self.embedder is None else None if self.embedder.lower() == "none" else self.embedder

    def other_model(self, name: str | None) -> "ModelOptions":
        """A model beside --model, such as a teacher. It shares the flags that are about the machine and the server."""
        from fieldwise.backends.models import ModelOptions

        options = ModelOptions(
            name, threads=self.threads, device=self.device, base_url=self.base_url or None, api_key=self.model_api_key
        )
        return options if self.cache_bytes is None else replace(options, cache_bytes=self.cache_bytes)

    def other(self, name: str) -> "Pipeline | ModelOptions":
        """A teacher or a fallback: a task file, or a model's name."""
        from fieldwise.predict.pipeline import Pipeline
        from fieldwise.store.task_file import is_task_file, read_task

        if name.endswith(".task") or is_task_file(name):
            return Pipeline(read_task(name), self.other_model(None))
        return self.other_model(name)

    def beside(self, other: str | None, stamp: "ModelStamp | None" = None) -> "Flags":
        """For a model that has a teacher or a fallback. The server is theirs alone, unless --model is given."""
        from fieldwise.backends.models import is_served

        return replace(self, base_url=None) if other and not self.model and not is_served(stamp) else self

    def open_model(self, stamp: "ModelStamp | None" = None) -> "Engine":
        from fieldwise.backends.models import open_engine

        options = self.beside(self.fallback, stamp).other_model(self.model)
        return open_engine(
            replace(options, runtime=self.runtime, precision=self.precision, revision=self.revision), stamp
        )

    def read_task(self, schema: str, resumed: dict[str, Any] | None = None) -> "Task":
        """From a task file, a schema, or --field. Loads no model."""
        from fieldwise.cli.examples import read_examples
        from fieldwise.read.facts import check_today
        from fieldwise.read.task import EmbedderStamp, make_task
        from fieldwise.schema.sources import reading as sources
        from fieldwise.store.migrations import as_resumed
        from fieldwise.store.task_file import is_task_file, read_task

        if not is_task_file(schema):
            source = sources.schema_from_fields(self.field or []) if schema == FIELDS else sources.read_schema(schema)
            source = as_resumed(source, resumed["schema"]) if resumed else source
            task = make_task(
                source,
                instructions=self.instructions,
                examples=read_examples(source, self.examples) if self.examples else (),
                effort=self.effort or "auto",
                locale=self.locale,
                embedder=EmbedderStamp(self.embedder_name) if self.embedder_name else None,
            )
        elif self.instructions not in (None, (task := read_task(schema)).instructions):
            raise InputError(
                f"{schema} holds its own prompt; leave --instructions out, or fit its schema again with them"
            )
        elif self.examples:
            raise InputError(f"{schema} holds its own prompt; leave --examples out, or fit its schema again with them")
        elif self.effort not in (None, task.effort) and task.fitted:
            raise InputError(f"{schema} was fitted at its own effort; leave --effort out, or fit its schema again")
        elif self.embedder is not None and self.embedder_name != (task.embedder and task.embedder.name):
            raise InputError(f"{schema} names its own embedder; leave --embedder out, or fit its schema again with it")
        task = replace(task, truncate=task.truncate or self.truncate, effort=self.effort or task.effort)
        task = replace(task, locale=self.locale or task.locale, evidence=self.evidence or task.evidence)
        task = replace(task, today=check_today(self.today) or task.today)
        return task if self.threshold is None else replace(task, threshold=self.threshold, certified_threshold=None)

    def attach(self, task: "Task", engine: "Engine | None" = None) -> "Pipeline":
        """A task's own model, with nothing said about it, is left to load when it is needed."""
        from fieldwise.predict.pipeline import Pipeline

        is_own = task.model and self.model is self.revision is None and self.runtime == self.precision == "auto"
        other = self.other(self.fallback) if self.fallback else None  # a bad one should not wait for a model to load
        pipeline = Pipeline(task, engine or (self.other_model(None) if is_own else self.open_model(task.model)))
        return pipeline.with_fallback(other) if other else pipeline

    def open_pipeline(self, schema: str, *, resumed: dict[str, Any] | None = None, **changes: Any) -> "Pipeline":
        """The schema is checked before the model is loaded. New defaults never reach a run that is `resumed`."""
        from fieldwise.read.task import EmbedderStamp, ModelStamp
        from fieldwise.store.migrations import resumed_defaults

        flags, task, engine = replace(self, **changes), self.read_task(schema, resumed), None
        if resumed and task.model is None:
            task = resumed_defaults(task, resumed)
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
        key = _key_option("--model-api-key" if "api_key" in own else "--api-key")  # `serve` has a key of its own
        flags = {**shared, "model_api_key": shared["model_api_key"].replace(annotation=key)}
        parameters = [*list(own.values())[1:], *(flags[name] for name in names)]
        with_flags.__signature__ = inspect.Signature(parameters)  # type: ignore[attr-defined]
        with_flags.__annotations__ = {parameter.name: parameter.annotation for parameter in parameters}
        return with_flags

    return decorate
