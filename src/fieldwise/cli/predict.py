"""`fieldwise predict`."""

import json
import os
import sys
from pathlib import Path
from typing import Annotated

import typer

from fieldwise.cli import common
from fieldwise.cli.flags import READING, Flags, takes


@takes(*READING)
def predict(
    flags: Flags,
    schema: common.SchemaArgument,
    text: Annotated[str | None, typer.Argument(help="The text; standard input if left out.")] = None,
    file: Annotated[
        Path | None, typer.Option("--file", help="Read a document: PDF, Word, email, HTML, text, or a scan.")
    ] = None,
    encoding: common.EncodingOption = None,
    as_json: common.JsonOption = False,
    explain: Annotated[bool, typer.Option("--explain", help="Show the prompt and how each field is read.")] = False,
) -> None:
    """Fill a schema from one text or document."""
    from fieldwise.cli.tables import print_result
    from fieldwise.core.document import Document
    from fieldwise.documents.read import read_document

    if file is not None and text is not None:
        raise typer.BadParameter("give a TEXT or a --file, not both")
    if text and os.path.isfile(text):
        print(f"warning: {text} names a file, but is read as the text itself; use --file to read it", file=sys.stderr)
    document = read_document(file, encoding=encoding) if file else Document(common.text_for(schema, text, encoding))
    pipeline = flags.open_pipeline(schema)
    fitted, plan = pipeline.task.fitted, pipeline.spec.plan
    if needs_prompt := fitted is None or fitted.needs_prompt(plan):
        pipeline.engine().expect_one_text()
    if explain:
        from fieldwise.scoring import predict as loop
        from fieldwise.scoring.explain import Watched, explanation, fitted_explanation

        watched = Watched(pipeline.scorer())
        (outcome,) = loop.predict(pipeline.spec, watched, [document])
        if fitted:
            print(fitted_explanation(fitted, plan), file=sys.stderr)
        if needs_prompt:
            print(explanation(pipeline.tree(), document.text, watched.careful, fitted), file=sys.stderr)
        result = loop.unwrapped(outcome)
    else:
        result = pipeline.predict(document)
    if as_json or not sys.stdout.isatty():
        print(json.dumps(result.to_dict(), ensure_ascii=False))
    else:
        print_result(result, [field.pointer for field in pipeline.spec.gate], document.text)
