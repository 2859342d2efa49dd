"""`fieldwise fit`."""

import sys
from pathlib import Path
from typing import Annotated

import typer

from fieldwise.cli import common


def fit(
    schema: common.SchemaArgument,
    labels: common.LabelsArgument,
    output: Annotated[Path, typer.Option("--output", "-o", metavar="TASK", help="The task file to write.")],
    max_error: Annotated[
        float | None,
        typer.Option("--max-error", help="Set the review threshold so that at most this share of accepted rows errs."),
    ] = None,
    gate: Annotated[
        str | None,
        typer.Option(
            "--gate",
            metavar="FIELDS",
            help="The fields that confidence is about, separated by commas.",
            show_default="all but free prose",
        ),
    ] = None,
    text: common.TextColumnsOption = None,
    as_json: common.JsonOption = False,
    threshold: common.ThresholdOption = None,
    truncate: common.TruncateOption = False,
    instructions: common.InstructionsOption = None,
    model: common.ModelOption = None,
    runtime: common.RuntimeOption = "auto",
    precision: common.PrecisionOption = "auto",
    threads: common.ThreadsOption = None,
    embedder: common.EmbedderOption = None,
) -> None:
    """Learn from labelled rows, or from the model's own answers to bare texts, and write a task file."""
    from fieldwise.api.labelled import from_file
    from fieldwise.cli.reports import print_report
    from fieldwise.files.layout import column_name, leaves
    from fieldwise.files.table import listed

    if max_error is not None and not 0 < max_error < 1:
        raise typer.BadParameter("give a share between 0 and 1, such as 0.05", param_hint="--max-error")
    if max_error is not None and threshold is not None:
        raise typer.BadParameter("it sets the threshold itself; leave --threshold out", param_hint="--max-error")
    extractor = common.read_extractor(
        schema, embedder=embedder, instructions=instructions, threshold=threshold, truncate=truncate
    )
    is_task = extractor._stamp is not None
    common.check_writable(output, labels, *([] if is_task else [schema]))
    gated = extractor._checked_gate(max_error, None if gate is None else [name.strip() for name in gate.split(",")])
    rows = from_file(extractor._plan, labels, text)
    if max_error is None and not any(truth.values for truth in rows.truths):  # perhaps only a misnamed column
        names = listed([column_name(path) for path in leaves(extractor._plan)])
        print(f"{labels} has no labels under {names}, so fit learns from the model's own answers.", file=sys.stderr)
    if is_task and model is not None:  # a task that is fitted again may move to another model
        extractor._stamp = extractor._wording = None
    common.attach_model(extractor, model, runtime, precision, threads)
    extractor._fit(rows, max_error, gated).save(output)
    assert extractor.fit_report is not None
    print_report(extractor.fit_report.to_dict(), as_json=as_json)
    print(f"Wrote {output}.", file=sys.stderr)
    if extractor.fit_report.failures:
        raise typer.Exit(3)
