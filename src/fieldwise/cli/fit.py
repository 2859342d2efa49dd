"""`fieldwise fit`."""

import sys
from dataclasses import replace
from pathlib import Path
from typing import Annotated

import typer

from fieldwise.cli import common
from fieldwise.cli.flags import READING, Flags, takes


@takes(*READING)
def fit(
    flags: Flags,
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
) -> None:
    """Learn from labelled rows, or from the model's own answers to bare texts, and write a task file."""
    from fieldwise.cli.tables import print_report
    from fieldwise.files.layout import column_name, leaves
    from fieldwise.files.table import listed
    from fieldwise.fit.labelled import from_file
    from fieldwise.fit.truth import choose_gate
    from fieldwise.task.file import write_task

    if max_error is not None and not 0 < max_error < 1:
        raise typer.BadParameter("give a share between 0 and 1, such as 0.05", param_hint="--max-error")
    if max_error is not None and flags.threshold is not None:
        raise typer.BadParameter("it sets the threshold itself; leave --threshold out", param_hint="--max-error")
    task = flags.read_task(schema)
    common.check_writable(output, labels, *([] if task.model else [schema]))
    gated = choose_gate(task.spec.plan, None if gate is None else [name.strip() for name in gate.split(",")])
    rows = from_file(task.spec.plan, labels, text)
    if max_error is None and not any(truth.values for truth in rows.truths):  # perhaps only a misnamed column
        names = listed([column_name(path) for path in leaves(task.spec.plan)])
        print(f"{labels} has no labels under {names}, so fit learns from the model's own answers.", file=sys.stderr)
    if flags.model is not None:  # a task that is fitted again may move to another model
        task = replace(task, model=None, wording=None)
    task = flags.attach(task).fit(rows, gated, max_error).pinned()
    write_task(output, task)
    assert task.report is not None
    print_report(task.report.to_dict(), as_json=as_json)
    print(f"Wrote {output}.", file=sys.stderr)
    if task.report.failures:
        raise typer.Exit(3)
