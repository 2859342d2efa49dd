"""The arguments that several commands take, and what they open."""

from __future__ import annotations

import os
import sys
from pathlib import Path
from typing import TYPE_CHECKING, Annotated, Any

import typer

from fieldwise.core.runtime import DEFAULT_EMBEDDER, DEFAULT_MODEL

if TYPE_CHECKING:
    from fieldwise.api.extractor import Extractor
    from fieldwise.api.model import Model

SchemaArgument = Annotated[
    str,
    typer.Argument(
        metavar="SCHEMA", help="A JSON Schema file (JSON or YAML), a preset, file.py:Class, or a task file."
    ),
]
ModelOption = Annotated[
    str | None,
    typer.Option(
        "--model",
        envvar="FIELDWISE_MODEL",
        help="A Hugging Face name, a folder or a GGUF file.",
        show_default=DEFAULT_MODEL,
    ),
]
RuntimeOption = Annotated[
    str, typer.Option("--runtime", help="The runtime; auto chooses one for the model and machine.")
]
PrecisionOption = Annotated[str, typer.Option("--precision", help="auto, float32, or another that the runtime has.")]
ThreadsOption = Annotated[int | None, typer.Option("--threads", min=1, help="CPU threads.", show_default="all cores")]
EmbedderOption = Annotated[
    str | None,
    typer.Option(
        "--embedder",
        help="The sentence embedder for long option lists, or none.",
        show_default=DEFAULT_EMBEDDER,
    ),
]
InstructionsOption = Annotated[str | None, typer.Option("--instructions", help="Guidance to add to the prompt.")]
ThresholdOption = Annotated[
    float | None,
    typer.Option("--threshold", min=0, max=1, help="Flag records whose confidence is below this."),
]
TruncateOption = Annotated[
    bool, typer.Option("--truncate", help="Read the beginning of a text that is too long, and flag it.")
]
LabelsArgument = Annotated[
    str,
    typer.Argument(metavar="LABELS", help="A table of texts with a column for each field, or one called labels."),
]
TextColumnsOption = Annotated[
    str | None,
    typer.Option("--text", metavar="COLS", help="The columns that hold the text, separated by commas."),
]
JsonOption = Annotated[bool, typer.Option("--json", help="Write JSON even on a terminal.")]


def open_model(model: str | None, runtime: str = "auto", precision: str = "auto", threads: int | None = None) -> Model:
    from fieldwise.api.model import Model

    return Model(model or DEFAULT_MODEL, runtime=runtime, precision=precision, threads=threads)


def embedder_name(option: str | None) -> str | None:
    return DEFAULT_EMBEDDER if option is None else None if option.lower() == "none" else option


def open_extractor(
    schema: str,
    *,
    model: Model | str | None = None,
    runtime: str = "auto",
    precision: str = "auto",
    threads: int | None = None,
    embedder: str | None = None,
    instructions: str | None = None,
    threshold: float | None = None,
    truncate: bool = False,
) -> Extractor[Any]:
    """The schema is checked before the model is loaded. A task file brings its own model, unless one is given."""
    extractor = read_extractor(
        schema, embedder=embedder, instructions=instructions, threshold=threshold, truncate=truncate
    )
    attach_model(extractor, model, runtime, precision, threads)
    return extractor


def read_extractor(
    schema: str,
    *,
    embedder: str | None = None,
    instructions: str | None = None,
    threshold: float | None = None,
    truncate: bool = False,
) -> Extractor[Any]:
    """Loads no model."""
    from fieldwise.api.extractor import Extractor
    from fieldwise.api.task_file import is_task_file
    from fieldwise.core.errors import InputError
    from fieldwise.schema.sources import read_schema

    if not is_task_file(schema):
        return Extractor(
            read_schema(schema),
            instructions=instructions,
            threshold=threshold,
            truncate=truncate,
            embedder=embedder_name(embedder),
        )
    task = Extractor.load(schema)
    if instructions not in (None, task._settings.instructions):
        raise InputError(f"{schema} holds its own prompt; leave --instructions out, or fit its schema again with them")
    if embedder is not None and embedder_name(embedder) != task._embedder_name:
        raise InputError(f"{schema} names its own embedder; leave --embedder out, or fit its schema again with it")
    if threshold is not None:
        task._threshold = task._own_threshold = threshold
    task._truncate |= truncate
    return task


def attach_model(
    extractor: Extractor[Any], model: Model | str | None, runtime: str, precision: str, threads: int | None
) -> None:
    """A task's own model, with nothing said about it, is left to load when it is needed."""
    from fieldwise.api.reopening import open_stamped

    extractor._threads = threads
    if not (model is None or isinstance(model, str)):
        extractor._use(model)
    elif extractor._stamp is None:
        extractor._use(open_model(model, runtime, precision, threads))
    elif (model, runtime, precision) != (None, "auto", "auto"):
        extractor._use(open_stamped(extractor._stamp, model, runtime=runtime, precision=precision, threads=threads))


def check_writable(path: Path, *inputs: str | Path) -> None:
    """Fails before long work rather than after it."""
    from fieldwise.core.errors import InputError

    if path.is_dir() or not path.parent.is_dir() or not os.access(path.parent, os.W_OK):
        raise InputError(f"cannot write {path}; name a file in a folder that exists and is writable")
    if path.exists() and any(os.path.exists(given) and path.samefile(given) for given in inputs):
        raise InputError(f"{path} is also an input; choose another name for the output")


def argument_or_input(text: str | None, name: str) -> str:
    """The argument, or standard input where it is missing or `-`."""
    if text is not None and text != "-":
        return text
    if text is None and (sys.stdin is None or sys.stdin.isatty()):
        raise typer.BadParameter("give it as an argument or on standard input", param_hint=name)
    from fieldwise.core.text import decode_text

    return decode_text(sys.stdin.buffer.read(), "standard input")
