"""What a fit says of itself."""

from dataclasses import replace
from typing import Any

from fieldwise.core.language import mostly_foreign
from fieldwise.core.results import Report
from fieldwise.core.runtime import DEFAULT_EMBEDDER, MULTILINGUAL_EMBEDDER
from fieldwise.engine.loaded import Engine
from fieldwise.fit.certifying import Certificate, sample_notes
from fieldwise.fit.examples import Gathered
from fieldwise.fit.fitting import Learnt
from fieldwise.fit.head_fitting import FEWEST_LABELS, Examples
from fieldwise.fit.teaching import teacher_warnings
from fieldwise.labels.splitting import Split
from fieldwise.labels.truth import is_answer
from fieldwise.read.task import Task
from fieldwise.reports import evaluation
from fieldwise.schema.plan import Plan

_POOR_AGREEMENT = 0.8


def write_report(
    task: Task, engine: Engine, split: Split, gathered: Gathered, learnt: Learnt, certificate: Certificate | None
) -> Report:
    plan, rows, taught = task.plan, split.rows, len(gathered.examples.soft_labels)
    labelled = len(split.sampled) + len(split.chosen) + sum(map(rows.is_labelled, split.calibration))
    is_distilled = not labelled or (taught > 0 and not learnt.fields)
    notes = [*split.notes, *gathered.notes, *sample_notes(split, is_certified=certificate is not None)]
    if task.fitted and task.fitted.provenance and (files := task.fitted.provenance.files):
        notes.append(f"Made from {', '.join(f'{name} ({count:,} rows)' for name, count in files)}.")
    if not engine.info.feature_layers:
        sources = "the text's words, the embedder" if task.embedder else "the text's words"
        notes.insert(
            0, f"The {engine.info.runtime} runtime has no hidden states, so fit used {sources} and the model's scores."
        )
    if task.embedder and task.embedder.name == DEFAULT_EMBEDDER and mostly_foreign(list(filter(None, rows.texts))):
        notes.append(
            "Many texts are not English, which is all that this embedder knows; "
            f"fit the schema again with the embedder {MULTILINGUAL_EMBEDDER}."
        )
    if split.chosen and not learnt.fitted.calibrated:
        notes.append(
            "Flagged or suggested rows are a biased sample, so nothing is calibrated; label random rows too, "
            "such as those marked by --audit."
        )
    if left_out := ", ".join(dict.fromkeys(f.pointer for f in plan.fields if is_answer(f) and f not in task.gate)):
        notes.append(f"Confidence and the bound leave out {left_out}; gate (--gate) names the fields that they cover.")
    notes += _kept_notes(plan, gathered.examples, learnt) + teacher_warnings(plan, gathered.examples.soft_labels)
    notes += _teaching_notes(plan, learnt, labelled) if is_distilled else _label_notes(plan, learnt)
    failures = gathered.failures | {gathered.used[row]: error for row, error in learnt.sample.failures.items()}
    threshold = certificate.threshold if certificate else task.threshold or 0.0
    records = [replace(row, accepted=(row.confidence or 0.0) >= threshold) for row in learnt.rows]
    report = Report(
        kind="fit",
        rows=labelled,
        fields=learnt.fields,
        record=evaluation.record_summary(records, learnt.weights),
        gate=evaluation.gate_pointers(plan.fields, task.gate),
        bound=certificate.summary if certificate else None,
        failures=rows.failures((failures | certificate.failures if certificate else failures).items()),
        notes=[*notes, certificate.note] if certificate else notes,
    )
    if is_distilled:
        record = learnt.distilled.summary() if learnt.distilled.agrees else None
        return replace(report, kind="distillation", rows=taught, fields=_agreements(plan, learnt), record=record)
    return report


def _agreements(plan: Plan, learnt: Learnt) -> dict[str, dict[str, Any]]:
    pointers = dict.fromkeys(question.field.pointer for question in learnt.distilled.agrees)
    return {p: {"method": learnt.fitted.method(plan, p), **learnt.distilled.summary(p)} for p in pointers}


def _label_notes(plan: Plan, learnt: Learnt) -> list[str]:
    left = ", ".join(f.pointer for f in plan.fields if is_answer(f) and f.pointer not in learnt.fields)
    return [f"With fewer than {FEWEST_LABELS} usable labels, these are not calibrated: {left}."] if left else []


def _kept_notes(plan: Plan, examples: Examples, learnt: Learnt) -> list[str]:
    fitted, notes = learnt.fitted, []
    rough = (q for q in plan.questions if q.key in fitted.branches and q.key in fitted.uncalibrated)
    if examples.has_approximate_scores and (names := ", ".join(dict.fromkeys(q.field.pointer for q in rough))):
        notes.append(
            f"The model read the kept rows under the earlier prompt, so the figures for {names} are rough and "
            "calibrated stays false there; if you have the earlier files, give them too."
        )
    if fitted.tagging and examples.kept.tagging and fitted.tagging.tagger is examples.kept.tagging.tagger:
        notes.append("The tagger is the earlier task's. To train it on the new rows too, give the earlier files.")
    return notes


def _teaching_notes(plan: Plan, learnt: Learnt, labelled: int) -> list[str]:
    fields = _agreements(plan, learnt)
    outcome = "the heads learnt the teacher's answers. Agreement with them is not accuracy"
    cause = "Few rows have labels" if labelled else "No row has labels"
    notes = [f"{cause}, so {outcome if fields else 'no field could be sped up'}."]
    if kept := [f.pointer for f in plan.fields if is_answer(f) and f.pointer not in fields]:
        why = "which are open, too hard for a head, or have answers never given"
        notes.append(f"The model still reads these, {why}: {', '.join(kept)}.")
    if poor := [pointer for pointer, summary in fields.items() if summary["agreement"] < _POOR_AGREEMENT]:
        notes.append(
            f"The heads often differ from the teacher on {', '.join(poor)}; label some rows to see which errs."
        )
    return notes
