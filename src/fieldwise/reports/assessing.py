"""What `evaluate` does: scores an extractor on labelled rows, and compares it with a baseline."""

from collections.abc import Collection
from dataclasses import replace
from typing import Any, NamedTuple

import numpy as np

from fieldwise.core.errors import InputError
from fieldwise.core.results import Report, Result
from fieldwise.labels.labelled import Labelled
from fieldwise.labels.splitting import text_digest
from fieldwise.labels.truth import Truth, is_answer
from fieldwise.learn import metrics
from fieldwise.predict.pipeline import Pipeline
from fieldwise.read.computing import from_labels
from fieldwise.read.facts import Facts
from fieldwise.read.gate import labelled_gate
from fieldwise.read.task import Task
from fieldwise.reports import evaluation
from fieldwise.reports.evaluation import Answer, Judged
from fieldwise.schema.plan import Plan


class Assessment(NamedTuple):
    report: Report
    judged: dict[int, Judged]  # by row


def assess(pipeline: Pipeline, rows: Labelled) -> Assessment:
    report, judged = evaluate(pipeline.task, pipeline.predict_many, rows)
    return Assessment(replace(report, notes=[*report.notes, *pipeline.caveats()]), judged)


def evaluate(task: Task, answer: Answer, rows: Labelled) -> Assessment:
    """Rows with no label are not read."""
    every = range(len(rows.texts))
    if not (labelled := list(filter(rows.is_labelled, every))):
        raise InputError("no row has a label, so there is nothing to score; give labels under the fields' names")
    notes, gated, fields = list(rows.notes), task.gate, task.plan.all_fields
    if not task.fitted:
        gated = labelled_gate(gated, rows.texts, [truth.values for truth in rows.truths])
    if not (fair := [row for row in labelled if rows.sampled[row]]):
        notes.append("These rows are no random sample, so the figures may not hold for other rows.")
    elif len(fair) < len(labelled):
        labelled = fair
        notes.append("Only the audit sample was scored, since flagged rows are a biased one.")
    if skipped := sum(rows.sampled[row] and not rows.truths[row].covers(gated) for row in every):
        notes.append(f"{skipped:,} rows were skipped or lack a gated label, and the record's figures leave them out.")
    texts = [rows.texts[row] for row in labelled]
    if task.fitted and (learnt := task.fitted.training_set):
        digests = np.array(list(map(text_digest, texts)), np.int64)
        if count := np.isin(digests, learnt.digests).sum():
            notes.append(
                f"The task learnt from {count:,} of these {len(texts):,} rows, so the figures flatter it; "
                "evaluate on rows that it has not seen."
            )
    outcomes = dict(zip(labelled, evaluation.predict_all(answer, texts, "Evaluating"), strict=True))
    judged = {
        row: evaluation.judge_outcome(_completed(task, rows, row), outcome, gated) for row, outcome in outcomes.items()
    }
    results = {row: outcome for row, outcome in outcomes.items() if isinstance(outcome, Result)}
    record = evaluation.record_summary(list(judged.values()))
    passed_on = [judged[row] for row, result in results.items() if result.source and judged[row].right is not None]
    if record and passed_on:
        accepted, right = np.array([[row.accepted, row.right] for row in passed_on]).T
        record["fallback"] = {"rows": len(passed_on), **metrics.acceptance(accepted, right, np.ones(len(right)))}
    if unfamiliar := sum(any(r.code == "unfamiliar_text" for r in own.review_reasons) for own in results.values()):
        notes.append(f"{unfamiliar:,} rows are unlike those that the task was fitted on.")
    report = Report(
        kind="evaluation",
        rows=len(labelled),
        fields=evaluation.field_summaries(fields, list(judged.values())),
        record=record,
        gate=evaluation.gate_pointers(fields, gated),
        failures=rows.failures((row, error) for row, error in outcomes.items() if not isinstance(error, Result)),
        notes=notes,
    )
    return Assessment(report, judged)


def _completed(task: Task, rows: Labelled, row: int) -> Truth:
    """With the computed fields that follow from its labels."""
    truth = rows.truths[row]
    computed = from_labels(task.plan, truth.picks, truth.values, Facts(rows.texts[row], task.today, task.locale))
    return replace(truth, values=computed | truth.values)


def mistakes(rows: Labelled, judged: dict[int, Judged]) -> list[dict[str, Any]]:
    """An entry for each wrong answer, the surest first."""
    found = [
        {
            "row": rows.places[row],
            "field": field.pointer,
            "expected": verdict.expected,
            "found": verdict.found,
            "probability": verdict.probability,
            "text": rows.texts[row],
        }
        for row, own in judged.items()
        for field, verdict in own.verdicts.items()
        if not verdict.right and verdict.probability is not None
    ]
    return sorted(found, key=lambda entry: -entry["probability"])


def shared_pointers(plan: Plan, other: Plan) -> set[str]:
    shared = {f.pointer for f in plan.all_fields if is_answer(f)} & {
        f.pointer for f in other.all_fields if is_answer(f)
    }
    if not shared:
        raise InputError("the baseline has no field in common with this schema; name another")
    return shared


def against_baseline(
    task: Task, answer: Answer, pointers: Collection[str], rows: Labelled, judged: dict[int, Judged]
) -> dict[str, Any]:
    """The baseline is held to this schema's labels, on the fields at `pointers`, whatever options it has for them."""
    shared = {field for field in task.plan.all_fields if field.pointer in pointers}
    truths = [
        Truth(own.picks, {f: v for f, v in own.values.items() if f in shared}, own.defaults) for own in rows.truths
    ]
    report, before = evaluate(replace(task, gate=task.gate & shared), answer, replace(rows, truths=truths))
    changes = []
    pairs = ((row, *pair) for row in before if row in judged for pair in before[row].verdicts.items())
    for row, field, old in pairs:
        new = judged[row].verdicts[field]
        if not (old.right and new.right):
            changes.append(
                {
                    "row": rows.places[row],
                    "field": field.pointer,
                    "change": "fixed" if new.right else "broken" if old.right else "still wrong",
                    "expected": new.expected,
                    "before": old.found,
                    "after": new.found,
                    "text": rows.texts[row],
                }
            )
    return {"report": report.to_dict(), "changes": changes}
