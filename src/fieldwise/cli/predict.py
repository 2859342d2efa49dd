"""`fieldwise predict`."""

import json
import sys
from typing import Annotated

import typer

from fieldwise.cli import common
from fieldwise.cli.flags import READING, Flags, takes


@takes(*READING)
def predict(
    flags: Flags,
    schema: common.SchemaArgument,
    text: Annotated[str | None, typer.Argument(help="The text; standard input if left out.")] = None,
    as_json: common.JsonOption = False,
    explain: Annotated[bool, typer.Option("--explain", help="Show the prompt and how each field is read.")] = False,
) -> None:
    """Fill a schema from one text."""
    from fieldwise.cli.tables import print_result
    from fieldwise.scoring.explain import explanation

    text = common.text_for(schema, text)
    pipeline = flags.open_pipeline(schema)
    if pipeline.task.fitted is None or pipeline.task.fitted.needs_prompt(pipeline.spec.plan):
        pipeline.engine().keep_schemas_on_disk()
    if explain:
        print(explanation(pipeline.tree(), text), file=sys.stderr)
    result = pipeline.predict(text)
    if as_json or not sys.stdout.isatty():
        print(json.dumps(result.to_dict(), ensure_ascii=False))
    else:
        print_result(result, [field.pointer for field in pipeline.spec.gate])
