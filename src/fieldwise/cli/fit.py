"""`fieldwise fit`."""

import sys
from dataclasses import replace
from pathlib import Path
from typing import TYPE_CHECKING, Annotated

import typer

from fieldwise.cli import common
from fieldwise.cli.flags import FIELDS, READING, Flags, takes

if TYPE_CHECKING:
    from fieldwise.read.task import Task

MaxErrorOption = Annotated[
    float | None,
    typer.Option(
        "--max-error",
        help="Set the review threshold so that at most this share of accepted rows errs.",
        show_default="the task's",
    ),
]
GateOption = Annotated[
    str | None,
    typer.Option(
        "--gate",
        metavar="FIELDS",
        help="The fields that confidence is about, separated by commas.",
        show_default="the task's, or all but free prose",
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


def _with_fields(flags: Flags, start: "Task") -> "Task":
    """The task's schema, with the fields of --field added or changed."""
    from fieldwise.core.errors import InputError
    from fieldwise.read.gate import default_gate
    from fieldwise.read.task import check_grammars
    from fieldwise.schema.plan import compile_plan
    from fieldwise.schema.sources.reading import Stored

    task = task_to_fit(flags, FIELDS)
    old, new = start.plan.schema.document, task.plan.schema.document
    if not (isinstance(old, dict) and isinstance(new, dict) and "properties" in old):
        raise InputError("--field cannot add to this task's schema; write the whole schema, and pass --warm-start TASK")
    required = [name for name in old.get("required", ()) if name not in new["properties"]] + new.get("required", [])
    plan = compile_plan(Stored(old | {"properties": old["properties"] | new["properties"], "required": required}))
    check_grammars(plan.fields)
    is_independent = start.independent and len(old["properties"]) > 1
    return replace(task, plan=plan, gate=default_gate(plan), independent=is_independent, is_lone=False)


def _continuing(task: "Task", start: "Task", flags: Flags) -> "Task":
    """A bare schema takes the settings of the task that it starts from, but for those that flags give."""
    return replace(
        task,
        instructions=start.instructions if flags.instructions is None else task.instructions,
        examples=task.examples or (start.examples if start.plan.outline() == task.plan.outline() else ()),
        effort=flags.effort or start.effort,
        locale=task.locale or start.locale,
        today=task.today or start.today,
        columns=start.columns,
        truncate=task.truncate or start.truncate,
        evidence=task.evidence or start.evidence,
        threshold=start.threshold if task.threshold is None and start.certified_threshold is None else task.threshold,
    )


def _task_in(path: Path) -> "Task | None":
    from fieldwise.core.errors import InputError
    from fieldwise.store.task_file import read_task

    try:
        return read_task(path)
    except InputError:
        return None


def _refuse_losses(output: Path, rows: str | None, certificate: str | None) -> None:
    from fieldwise.core.errors import InputError

    if rows or certificate:
        lost = " and ".join(filter(None, [certificate, rows]))
        keep = f"--warm-start {output}" if rows else "--max-error"
        raise InputError(
            f"replacing {output} would lose {lost}; pass {keep} to keep that, name another output, or pass --overwrite"
        )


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
    warm_start: Annotated[
        str | None,
        typer.Option(metavar="TASK", help="Also learn from the rows that made this task, even under another schema."),
    ] = None,
    blank_is_null: BlankOption = False,
    overwrite: Annotated[
        bool,
        typer.Option(
            "--overwrite", help="Replace a file that is no task, or a task that loses rows or its certificate."
        ),
    ] = False,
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
    from fieldwise.fit import refitting, steps
    from fieldwise.labels.labelled import from_file
    from fieldwise.store.task_document import pinned
    from fieldwise.store.task_file import holds_task, read_task, write_task

    check_share(max_error)
    if max_error is not None and flags.threshold is not None:
        raise typer.BadParameter("it sets the threshold itself; leave --threshold out", param_hint="--max-error")
    if flags.field and holds_task(labels[0]):  # fit TASK LABELS --field NEW
        first, *labels = labels
        warm_start = warm_start or first
        task = _with_fields(flags, read_task(first))
    else:
        task = task_to_fit(flags, schema)
    start = read_task(warm_start) if warm_start else None
    if not labels:
        raise typer.BadParameter("give a table of texts after the task", param_hint="LABELS")
    if misplaced := next(filter(holds_task, labels), None):
        raise InputError(f"{misplaced} is a task, not a table; pass --warm-start {misplaced} to keep what it learnt")
    task = _continuing(task, start, flags) if start and task.model is None else task
    common.check_writable(output, *labels, *([] if task.model else [schema]))
    earlier = _task_in(output)
    if output.is_file() and output.stat().st_size and not overwrite and earlier is None:
        raise InputError(f"{output} exists and is not a task file that opens; choose another name, or pass --overwrite")
    replaced = None if overwrite else earlier
    plan = task.plan
    rows = from_file(
        plan,
        *labels,
        blank_is_null=blank_is_null,
        text_columns=text,
        encoding=encoding,
        header=not no_header,
        needs=task.needs if task.model is None else task.unfitted().needs,
    )
    if max_error is None and not any(map(rows.is_labelled, range(len(rows.texts)))):  # perhaps only a misnamed column
        names, whose = listed([column_name(path) for path in leaves(plan)]), teacher or "the model"
        print(f"{', '.join(labels)} has no labels under {names}, so fit learns from {whose}.", file=sys.stderr)
    gated, max_error = refitting.kept_settings(task, rows, gate_names(gate), max_error, start)
    steps.check_labelled(rows, max_error, is_warm=start is not None)
    if replaced:
        certificate = refitting.lost_certificate(replaced, None) if max_error is None else None
        _refuse_losses(output, refitting.lost_rows(replaced, rows, start), certificate)
    other, engine = flags.other(teacher) if teacher else None, None
    flags = flags.beside(teacher, task.model) if teacher else flags
    if flags.model is not None and task.model:  # a task that is fitted again may move to another model
        engine = flags.open_model()
        task = replace(task, model=None, wording=None) if has_weights_of(task.model, engine.info) else task.untied()
    elif start and task.model is None:
        engine = flags.open_model(start.model)
    pipeline = refitting.with_embedder(flags.attach(task, engine), rows, start)
    teach = pipeline.careful(other, "teacher") if other else None
    task = pinned(steps.fit(pipeline, rows, gated, max_error, teach, warm_start=start, replaces=earlier))
    assert task.report is not None
    certificate = refitting.lost_certificate(replaced, task) if replaced else None
    if certificate is None:
        write_task(output, task)
    print_report(task.report.to_dict(), as_json=as_json)
    if certificate:
        raise InputError(
            f"no threshold could be certified, so {output} is left as it was, with {certificate}; "
            "label more rows, name another output, or pass --overwrite"
        )
    print(f"Wrote {output}.", file=sys.stderr)
    if task.report.failures:
        raise typer.Exit(3)
