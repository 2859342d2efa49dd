"""The arguments that several commands take, and what they open."""

from __future__ import annotations

import sys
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
    """The schema is checked before the model is loaded."""
    from fieldwise.api.extractor import Extractor
    from fieldwise.schema.sources import read_schema

    extractor = Extractor(
        read_schema(schema),
        instructions=instructions,
        threshold=threshold,
        truncate=truncate,
        embedder=embedder_name(embedder),
    )
    is_name = model is None or isinstance(model, str)
    extractor._model_source = open_model(model, runtime, precision, threads) if is_name else model  # type: ignore[arg-type, assignment]
    return extractor


def argument_or_input(text: str | None, name: str) -> str:
    """The argument, or standard input where it is missing or `-`."""
    if text is not None and text != "-":
        return text
    if text is None and (sys.stdin is None or sys.stdin.isatty()):
        raise typer.BadParameter("give it as an argument or on standard input", param_hint=name)
    from fieldwise.core.text import decode_text

    return decode_text(sys.stdin.buffer.read(), "standard input")
