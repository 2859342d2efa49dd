"""`fieldwise eval`."""

from dataclasses import replace
from pathlib import Path
from typing import Annotated

import typer

from fieldwise.cli import common
from fieldwise.cli.fit import BlankOption
from fieldwise.cli.flags import READING, Flags, takes


@takes(*READING, "fallback")
def evaluate(
    flags: Flags,
    schema: common.SchemaArgument,
    labels: common.LabelsArgument,
    as_json: common.JsonOption = False,
    html: Annotated[Path | None, typer.Option("--html", help="Also write a page with the plots.")] = None,
    baseline: Annotated[
        str | None,
        typer.Option("--baseline", metavar="OTHER", help="Another schema or task; lists the rows that changed."),
    ] = None,
    blank_is_null: BlankOption = False,
    text: common.TextColumnsOption = None,
    encoding: common.EncodingOption = None,
    no_header: common.NoHeaderOption = False,
) -> None:
    """Measure accuracy and calibration on labelled rows."""
    from fieldwise.cli.tables import print_report
    from fieldwise.labels.labelled import from_file
    from fieldwise.reports import assessing
    from fieldwise.reports.html import report_page

    if html is not None:
        common.check_writable(html, schema, labels, baseline or schema)
    task = flags.read_task(schema)
    other = None if baseline is None else Flags(truncate=flags.truncate).read_task(baseline)
    shared = assessing.shared_pointers(task.plan, other.plan) if other else set()
    rows = from_file(
        task.plan,
        labels,
        blank_is_null=blank_is_null,
        text_columns=text,
        encoding=encoding,
        header=not no_header,
        needs=task.needs,
    )
    pipeline = flags.attach(task)
    report, judged = assessing.assess(pipeline, rows)
    content = report.to_dict()
    if other is not None:
        # A bare schema is read with the same model and embedder.
        shares = other.model is None or (flags.model and other.model.revision == pipeline.engine().info.revision)
        other = other if other.model else replace(other, embedder=task.embedder)
        earlier = replace(flags, model=None, revision=None, fallback=None).attach(
            other, pipeline.engine() if shares else None
        )
        content["baseline"] = assessing.against_baseline(task, earlier.predict_many, shared, rows, judged)
        if added := [pointer for pointer in report.fields if pointer not in shared]:
            content["notes"].append(f"The baseline lacks {', '.join(added)}, and is scored on the other fields.")
    print_report(content, as_json=as_json)
    if html is not None:
        title = f"{Path(schema).name} on {Path(labels).name}"
        html.write_text(report_page(content, title, assessing.mistakes(rows, judged)), "utf-8", "replace")
    if report.failures:
        raise typer.Exit(3)
