"""`fieldwise fit`."""

import sys
from dataclasses import replace
from pathlib import Path
from typing import TYPE_CHECKING, Annotated

import typer

from fieldwise.cli import common
from fieldwise.cli.flags import READING, Flags, takes

if TYPE_CHECKING:
    from fieldwise.read.task import Task

MaxErrorOption = Annotated[
    float | None,
    typer.Option("--max-error", help="Set the review threshold so that at most this share of accepted rows errs."),
]
GateOption = Annotated[
    str | None,
    typer.Option(
        "--gate",
        metavar="FIELDS",
        help="The fields that confidence is about, separated by commas.",
        show_default="all but free prose",
    ),
]
BlankOption = Annotated[
    bool, typer.Option("--blank-is-null", help="An empty label means none (null, no members or false), not unknown.")
]


def check_share(max_error: float | None) -> None:
    if max_error is not None and not 0 < max_error < 1:
        raise typer.BadParameter("give a share between 0 and 1, such as 0.05", param_hint="--max-error")


def gate_names(gate: str | None) -> list[str] | None:
    return None if gate is None else [name.strip() for name in gate.split(",")]


def task_to_fit(flags: Flags, schema: str) -> "Task":
    """A task file keeps its embedder, and a bare schema's may follow the language of the texts."""
    task = flags.read_task(schema)
    if task.embedder and task.model is None and flags.embedder is None:
        return replace(task, embedder=replace(task.embedder, by_language=True))
    return task


@takes(*READING)
def fit(
    flags: Flags,
    schema: common.SchemaArgument,
    labels: Annotated[
        list[str],
        typer.Argument(metavar="LABELS...", help="Tables of texts, with labels under the fields' names or none."),
    ],
    output: Annotated[Path, typer.Option("--output", "-o", metavar="TASK", help="The task file to write.")],
    max_error: MaxErrorOption = None,
    gate: GateOption = None,
    teacher: Annotated[
        str | None,
        typer.Option(
            metavar="OTHER", help="A model or task file that answers the rows with no label.", show_default="the model"
        ),
    ] = None,
    blank_is_null: BlankOption = False,
    overwrite: Annotated[bool, typer.Option("--overwrite", help="Replace a file that is not a task.")] = False,
    text: common.TextColumnsOption = None,
    encoding: common.EncodingOption = None,
    no_header: common.NoHeaderOption = False,
    as_json: common.JsonOption = False,
) -> None:
    """Learn from labelled rows, and from a teacher's answers to the others, and write a task file."""
    from fieldwise.backends.models import has_weights_of
    from fieldwise.cli.tables import print_report
    from fieldwise.core.errors import InputError
    from fieldwise.files.layout import column_name, leaves
    from fieldwise.files.table import listed
    from fieldwise.fit import steps
    from fieldwise.labels.labelled import from_file
    from fieldwise.labels.truth import choose_gate
    from fieldwise.store.task_document import pinned
    from fieldwise.store.task_file import holds_task, write_task

    check_share(max_error)
    if max_error is not None and flags.threshold is not None:
        raise typer.BadParameter("it sets the threshold itself; leave --threshold out", param_hint="--max-error")
    task = task_to_fit(flags, schema)
    common.check_writable(output, *labels, *([] if task.model else [schema]))
    if output.is_file() and output.stat().st_size and not overwrite and not holds_task(output):
        raise InputError(f"{output} exists and is not a task file; choose another name, or pass --overwrite")
    plan, gated = task.plan, choose_gate(task.plan, gate_names(gate))
    rows = from_file(
        plan, *labels, blank_is_null=blank_is_null, text_columns=text, encoding=encoding, header=not no_header
    )
    if max_error is None and not any(map(rows.is_labelled, range(len(rows.texts)))):  # perhaps only a misnamed column
        names, whose = listed([column_name(path) for path in leaves(plan)]), teacher or "the model"
        print(f"{', '.join(labels)} has no labels under {names}, so fit learns from {whose}.", file=sys.stderr)
    steps.check_labelled(rows, max_error)
    other, engine = flags.other(teacher) if teacher else None, None
    flags = flags.beside(teacher, task.model) if teacher else flags
    if flags.model is not None and task.model:  # a task that is fitted again may move to another model
        engine = flags.open_model()
        task = replace(task, model=None, wording=None) if has_weights_of(task.model, engine.info) else task.untied()
    pipeline = flags.attach(task, engine).for_texts(rows.texts)
    task = pinned(steps.fit(pipeline, rows, gated, max_error, pipeline.careful(other, "teacher") if other else None))
    write_task(output, task)
    assert task.report is not None
    print_report(task.report.to_dict(), as_json=as_json)
    print(f"Wrote {output}.", file=sys.stderr)
    if task.report.failures:
        raise typer.Exit(3)
