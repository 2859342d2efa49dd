"""`fieldwise eval`."""

from __future__ import annotations

from dataclasses import replace
from pathlib import Path
from typing import TYPE_CHECKING, Annotated, Any

import typer

from fieldwise.cli import common
from fieldwise.cli.flags import READING, Flags, takes

if TYPE_CHECKING:
    from fieldwise.fit.evaluation import Judged
    from fieldwise.fit.labelled import Labelled


@takes(*READING)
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
    text: common.TextColumnsOption = None,
) -> None:
    """Measure accuracy and calibration on labelled rows."""
    from fieldwise.cli.tables import print_report
    from fieldwise.fit.labelled import from_file
    from fieldwise.pages.report import report_page

    if html is not None:
        common.check_writable(html, schema, labels, baseline or schema)
    task = flags.read_task(schema)
    other = None if baseline is None else Flags(truncate=flags.truncate).read_task(baseline)
    rows = from_file(task.spec.plan, labels, text)
    other_rows = from_file(other.spec.plan, labels, text) if other else None
    pipeline = flags.attach(task)
    report, judged = pipeline.evaluate(rows)
    content = report.to_dict()
    if other is not None and other_rows is not None:
        # A bare schema is read with the same model and embedder.
        shares = other.model is None or (flags.model and other.model.revision == pipeline.engine().info.revision)
        other = other if other.model else replace(other, embedder=task.embedder)
        earlier = replace(flags, model=None).attach(other, pipeline.engine() if shares else None)
        other_report, other_judged = earlier.evaluate(other_rows)
        before = {other_rows.places[row]: own for row, own in other_judged.items()}
        content["baseline"] = {"report": other_report.to_dict(), "changes": _changes(rows, judged, before)}
    print_report(content, as_json=as_json)
    if html is not None:
        html.write_text(report_page(content, f"{Path(schema).name} on {Path(labels).name}"), "utf-8", "replace")
    if report.failures:
        raise typer.Exit(3)


def _changes(rows: Labelled, judged: dict[int, Judged], before: dict[str, Judged]) -> list[dict[str, Any]]:
    """An entry for each labelled field whose answer differs from the baseline's."""
    from fieldwise.core.values import identity

    changes = []
    for row, now in judged.items():
        place = rows.places[row]
        earlier = {f.pointer: verdict for f, verdict in before[place].verdicts.items()} if place in before else {}
        for field, verdict in now.verdicts.items():
            old = earlier.get(field.pointer)
            if old is not None and (identity(old.found), old.right) != (identity(verdict.found), verdict.right):
                changes.append(
                    {
                        "row": place,
                        "field": field.pointer,
                        "change": "fixed" if verdict.right else "broken" if old.right else "still wrong",
                        "expected": verdict.expected,
                        "before": old.found,
                        "after": verdict.found,
                        "text": rows.texts[row],
                    }
                )
    return changes
