"""`fieldwise generate`."""

import json
import re
import sys
from pathlib import Path
from typing import Annotated

import typer

from fieldwise.cli import common
from fieldwise.cli.flags import MODEL, Flags, takes

_CONTROL = re.compile(r"[\x00-\x08\x0b-\x1f\x7f-\x9f]")  # what a terminal would act on


@takes(*MODEL)
def generate(
    flags: Flags,
    prompt: Annotated[str | None, typer.Argument(help="The prompt; standard input if left out.")] = None,
    schema: Annotated[str | None, typer.Option(help="A JSON Schema file, or file.py:Class.")] = None,
    regex: Annotated[str | None, typer.Option(help="A regular expression for the whole output.")] = None,
    grammar: Annotated[Path | None, typer.Option(help="A Lark or GBNF grammar file.")] = None,
    choices: Annotated[
        str | None, typer.Option(help="Allowed outputs, separated by commas; quote one that has a comma.")
    ] = None,
    system: Annotated[str | None, typer.Option(help="A system message.")] = None,
    temperature: Annotated[float, typer.Option(min=0, help="0 always takes the likeliest token.")] = 0.0,
    top_p: Annotated[float, typer.Option(min=0, max=1, help="Sample from this much of the probability.")] = 1.0,
    seed: Annotated[int | None, typer.Option(help="Makes sampling repeatable.")] = None,
    max_tokens: Annotated[int, typer.Option(min=1, help="The token budget.")] = 1024,
    as_json: Annotated[bool, typer.Option("--json", help="Write the text, finish reason and usage as JSON.")] = False,
) -> None:
    """Write one output token by token, under a schema, regex, grammar or list of choices."""
    if sum(constraint is not None for constraint in (schema, regex, grammar, choices)) > 1:
        raise typer.BadParameter("give only one of --schema, --regex, --grammar and --choices")
    import csv

    from fieldwise.api.model import generated, generation_request, streamed
    from fieldwise.core.text import read_text
    from fieldwise.schema.sources.reading import read_schema

    messages = [{"role": "user", "content": common.argument_or_input(prompt, "PROMPT")}]
    request = generation_request(
        [{"role": "system", "content": system}, *messages] if system else messages[0]["content"],
        None if schema is None else read_schema(schema),
        regex,
        None if grammar is None else read_text(grammar),
        None if choices is None else next(csv.reader([choices.replace("\n", " ")], skipinitialspace=True)),
        temperature,
        top_p,
        seed,
        max_tokens,
    )
    loaded = flags.open_model()
    if sys.stdout.isatty() and not as_json:
        try:
            for piece in streamed(loaded, request):
                if isinstance(piece, str):
                    print(_CONTROL.sub(lambda found: ascii(found[0])[1:-1], piece), end="", flush=True)
                else:
                    generation = piece
        finally:
            print()
    else:  # a pipe gets the whole output or none of it
        generation = generated(loaded, request)
        print(json.dumps(generation.to_dict(), ensure_ascii=False) if as_json else generation.text)
    if generation.finish_reason == "length" and not as_json:
        print("warning: the output was cut short; raise --max-tokens", file=sys.stderr)
