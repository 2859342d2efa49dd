"""The arguments that several commands take."""

import logging
import os
import sys
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path
from typing import Annotated

import typer

SchemaArgument = Annotated[
    str,
    typer.Argument(
        metavar="SCHEMA", help="A JSON Schema file (JSON or YAML), a preset, file.py:Class, or a task file."
    ),
]
LabelsArgument = Annotated[
    str, typer.Argument(metavar="LABELS", help="A table of texts with a column for each field, or one called labels.")
]
TextColumnsOption = Annotated[
    str | None, typer.Option("--text", metavar="COLS", help="The columns that hold the text, separated by commas.")
]
EncodingOption = Annotated[
    str | None,
    typer.Option("--encoding", metavar="NAME", help="A text file's encoding, such as cp1250.", show_default="detected"),
]
NoHeaderOption = Annotated[
    bool, typer.Option("--no-header", help="The first row is data. The columns are then named column 1, column 2, ...")
]
JsonOption = Annotated[bool, typer.Option("--json", help="Write JSON even on a terminal.")]


def check_writable(path: Path, *inputs: str | Path) -> None:
    """Fails before long work rather than after it."""
    from fieldwise.core.errors import InputError

    if path.is_dir() or not path.parent.is_dir() or not os.access(path.parent, os.W_OK):
        raise InputError(f"cannot write {path}; name a file in a folder that exists and is writable")
    if path.exists() and any(os.path.exists(given) and path.samefile(given) for given in inputs):
        raise InputError(f"{path} is also an input; choose another name for the output")


@contextmanager
def explaining_runtime() -> Iterator[None]:
    """Says which runtime `auto` takes and why. Otherwise that is said only where it passes a GPU over."""
    log, handler = logging.getLogger("fieldwise.runtimes"), logging.StreamHandler()
    handler.setFormatter(logging.Formatter("note: %(message)s"))
    level = log.level
    log.addHandler(handler)
    log.setLevel(logging.INFO)
    try:
        yield
    finally:
        log.removeHandler(handler)
        log.setLevel(level)


def argument_or_input(text: str | None, name: str, encoding: str | None = None) -> str:
    """The argument, or standard input where it is missing or `-`."""
    if text is not None and os.path.isfile(text):
        remedy = "--file reads a document" if name == "TEXT" else "send its content on standard input"
        raise typer.BadParameter(f"{text} names a file; {remedy}, and standard input takes any words", param_hint=name)
    if text is not None and text != "-":
        return text
    if text is None and (sys.stdin is None or sys.stdin.isatty()):
        raise typer.BadParameter("give it as an argument or on standard input", param_hint=name)
    from fieldwise.core.text import decode_text

    return decode_text(sys.stdin.buffer.read(), "standard input", encoding, has_option=name == "TEXT")


def text_for(schema: str, text: str | None, encoding: str | None = None) -> str:
    """As `argument_or_input`, or else the text that a preset carries."""
    from fieldwise.core.arguments import as_text
    from fieldwise.schema.sources.reading import preset_text

    carried = preset_text(schema) if text is None else None
    if carried is None or not sys.stdin.isatty():
        text = argument_or_input(text, "TEXT", encoding)
    if carried is not None and not (text or "").strip():
        print("note: no text was given, so the preset's own is read", file=sys.stderr)
        text = carried
    return as_text(text)
