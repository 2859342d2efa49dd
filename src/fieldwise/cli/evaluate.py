"""`fieldwise eval`."""

from __future__ import annotations

from pathlib import Path
from typing import TYPE_CHECKING, Annotated, Any

import typer

from fieldwise.cli import common

if TYPE_CHECKING:
    from fieldwise.api.labelled import Labelled
    from fieldwise.engine.evaluation import Judged


def evaluate(
    schema: common.SchemaArgument,
    labels: common.LabelsArgument,
    as_json: common.JsonOption = False,
    html: Annotated[Path | None, typer.Option("--html", help="Also write a page with the plots.")] = None,
    baseline: Annotated[
        str | None,
        typer.Option("--baseline", metavar="OTHER", help="Another schema or task; lists the rows that changed."),
    ] = None,
    text: common.TextColumnsOption = None,
    threshold: common.ThresholdOption = None,
    truncate: common.TruncateOption = False,
    instructions: common.InstructionsOption = None,
    model: common.ModelOption = None,
    runtime: common.RuntimeOption = "auto",
    precision: common.PrecisionOption = "auto",
    threads: common.ThreadsOption = None,
    embedder: common.EmbedderOption = None,
) -> None:
    """Measure accuracy and calibration on labelled rows."""
    from fieldwise.api import learning
    from fieldwise.api.labelled import from_file
    from fieldwise.cli.report_page import report_page
    from fieldwise.cli.reports import print_report

    if html is not None:
        common.check_writable(html, schema, labels, baseline or schema)
    extractor = common.read_extractor(
        schema, embedder=embedder, instructions=instructions, threshold=threshold, truncate=truncate
    )
    other = None if baseline is None else common.read_extractor(baseline, truncate=truncate)
    rows = from_file(extractor._plan, labels, text)
    other_rows = from_file(other._plan, labels, text) if other else None
    common.attach_model(extractor, model, runtime, precision, threads)
    if other is not None and other._stamp is None:  # a bare schema is read with the same model and embedder
        other._use(extractor._model())
        other._embedder_name = extractor._embedder_name
    elif other is not None and other._stamp is not None and model is not None:
        same = other._stamp.revision == extractor._model()._engine.info.revision
        common.attach_model(other, extractor._model() if same else None, runtime, precision, threads)
    elif other is not None:
        common.attach_model(other, None, runtime, precision, threads)

    report, judged = learning.evaluate(extractor, rows)
    content = report.to_dict()
    if other is not None and other_rows is not None:
        other_report, other_judged = learning.evaluate(other, other_rows)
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
