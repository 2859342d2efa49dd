"""The `fieldwise` command. Each command has a file, and imports what is heavy only when it runs."""

import os
import sys
from typing import Annotated

import typer

from fieldwise.cli import bench, demo, evaluate, fit, generate, predict, pull, run, serve
from fieldwise.core.errors import FieldwiseError

app = typer.Typer(
    help="Text in, a valid typed object out, with a probability for every field, on your own machine.",
    no_args_is_help=True,
    add_completion=False,
    pretty_exceptions_enable=False,
    context_settings={"help_option_names": ["-h", "--help"]},
)
app.command()(predict.predict)
app.command()(run.run)
app.command()(fit.fit)
app.command("eval")(evaluate.evaluate)
app.command()(generate.generate)
app.command()(serve.serve)
app.command()(demo.demo)
app.command()(bench.bench)
app.command()(pull.pull)


def _print_version(asked: bool) -> None:
    if asked:
        from importlib.metadata import version

        print(version("fieldwise"))
        raise typer.Exit


@app.callback()
def _options(
    version: Annotated[bool, typer.Option("--version", callback=_print_version, help="Print the version.")] = False,
) -> None:
    pass


def main() -> None:
    for stream in (sys.stdout, sys.stderr):
        if not stream.isatty():  # JSON in a pipe is UTF-8, whatever the locale
            stream.reconfigure(encoding="utf-8", errors="backslashreplace")  # type: ignore[union-attr]
    try:
        app()
    except BrokenPipeError:
        os.dup2(os.open(os.devnull, os.O_WRONLY), sys.stdout.fileno())
        sys.exit(1)
    except (FieldwiseError, OSError) as error:
        print("error:", " ".join(str(error).splitlines()), file=sys.stderr)
        sys.exit(1)
