"""`fieldwise predict`."""

import json
import sys
from typing import Annotated

import typer

from fieldwise.cli import common


def predict(
    schema: common.SchemaArgument,
    text: Annotated[str | None, typer.Argument(help="The text; standard input if left out.")] = None,
    as_json: common.JsonOption = False,
    explain: Annotated[bool, typer.Option("--explain", help="Show the prompt and how each field is read.")] = False,
    threshold: common.ThresholdOption = None,
    truncate: common.TruncateOption = False,
    instructions: common.InstructionsOption = None,
    model: common.ModelOption = None,
    runtime: common.RuntimeOption = "auto",
    precision: common.PrecisionOption = "auto",
    threads: common.ThreadsOption = None,
    embedder: common.EmbedderOption = None,
) -> None:
    """Fill a schema from one text."""
    from fieldwise.api.arguments import as_text
    from fieldwise.cli.tables import print_result
    from fieldwise.engine.explain import explanation
    from fieldwise.schema.sources import preset_text

    own_text = preset_text(schema) if text is None else None
    if own_text is None or not sys.stdin.isatty():
        text = common.argument_or_input(text, "TEXT")
    if own_text is not None and not (text or "").strip():
        print("note: no text was given, so the preset's own is read", file=sys.stderr)
        text = own_text
    text = as_text(text)
    extractor = common.open_extractor(
        schema,
        model=model,
        runtime=runtime,
        precision=precision,
        threads=threads,
        embedder=embedder,
        instructions=instructions,
        threshold=threshold,
        truncate=truncate,
    )
    if extractor._fitted is None or extractor._fitted.needs_prompt(extractor._plan):
        extractor._model()._engine.keep_schemas_on_disk()
    if explain:
        print(explanation(extractor._reader(), text), file=sys.stderr)
    result = extractor.predict(text)
    if as_json or not sys.stdout.isatty():
        print(json.dumps(result.to_dict(), ensure_ascii=False))
    else:
        print_result(result)
