"""The `fieldwise` command. Each command has a file, and imports what is heavy only when it runs."""

import os
import sys
import warnings
from typing import Annotated, Any

import typer
from typer.core import TyperCommand

from fieldwise.cli import bench, demo, drift, evaluate, fit, generate, label, mcp, models, predict, pull, run, serve
from fieldwise.cli.flags import FIELDS
from fieldwise.core.errors import FieldwiseError


class _Command(TyperCommand):
    def parse_args(self, ctx: Any, args: list[str]) -> list[str]:
        """--field takes the place of SCHEMA, which is the first argument of every command that has both."""
        given = self.make_parser(ctx).parse_args(list(args))[0]
        return super().parse_args(ctx, [FIELDS, *args] if given.get("field") else args)


app = typer.Typer(
    help="Text in, a valid typed object out, with a probability for every field, on your own machine.",
    no_args_is_help=True,
    add_completion=False,
    pretty_exceptions_enable=False,
    context_settings={"help_option_names": ["-h", "--help"]},
)
_COMMANDS = {
    "predict": predict.predict,
    "run": run.run,
    "fit": fit.fit,
    "eval": evaluate.evaluate,
    "label": label.label,
    "drift": drift.drift,
    "generate": generate.generate,
    "serve": serve.serve,
    "mcp": mcp.mcp,
    "demo": demo.demo,
    "bench": bench.bench,
    "pull": pull.pull,
    "models": models.models,
}
for _name, _function in _COMMANDS.items():
    app.command(_name, cls=_Command)(_function)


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
    warnings.formatwarning = lambda message, *_, **__: f"warning: {message}\n"
    for stream in (sys.stdout, sys.stderr):
        if not stream.isatty():  # JSON in a pipe is UTF-8, whatever the locale
            stream.reconfigure(encoding="utf-8", errors="backslashreplace")  # type: ignore[union-attr]
    try:
        app(windows_expand_args=False)  # or %NAME%, $$ and * in a text would be replaced
    except BrokenPipeError:
        os.dup2(os.open(os.devnull, os.O_WRONLY), sys.stdout.fileno())
        sys.exit(1)
    except (FieldwiseError, OSError) as error:
        print("error:", " ".join(str(error).splitlines()), file=sys.stderr)
        sys.exit(1)
