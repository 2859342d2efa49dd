"""`fieldwise predict`."""

import json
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
    document = read_document(file, encoding=encoding) if file else Document(common.text_for(schema, text, encoding))
    pipeline = flags.open_pipeline(schema)
    if pipeline.task.needs_prompt:
        pipeline.engine().expect_one_text()
    if explain:
        from fieldwise.predict.explain import explanation
        from fieldwise.predict.pipeline import Pipeline
        from fieldwise.read.raw_scores import Memory

        pipeline = Pipeline(pipeline.task, pipeline.model, memory=Memory())
        print(explanation(pipeline, document.standing_text), file=sys.stderr)
    result = pipeline.predict(document)
    if as_json or not sys.stdout.isatty():
        print(json.dumps(result.to_dict(), ensure_ascii=False))
    else:
        print_result(result, [field.pointer for field in pipeline.task.gate], document.text)
