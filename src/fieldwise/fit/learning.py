"""What `fit` does with checked rows: who teaches, who trains, who certifies, and what the report says."""

from collections.abc import Mapping
from dataclasses import replace
from functools import partial
from typing import Any, NamedTuple

import numpy as np

from fieldwise.core.errors import InputError, RowError
from fieldwise.core.results import Report, Result
from fieldwise.core.runtime import DEFAULT_EMBEDDER
from fieldwise.fit import certifying, evaluation
from fieldwise.fit.fitting import Fitting, Learnt
from fieldwise.fit.head_fitting import FEWEST_LABELS, Examples, validation_rows
from fieldwise.fit.labelled import Labelled
from fieldwise.fit.reader import Reader
from fieldwise.fit.splitting import Split, split_rows
from fieldwise.fit.teaching import Lesson, Teacher, choose_rows
from fieldwise.fit.truth import is_answer
from fieldwise.learn.heads import Singles
from fieldwise.learn.language import MULTILINGUAL_EMBEDDER, is_foreign
from fieldwise.learn.novelty import MOST_POINTS, Familiar
from fieldwise.schema.fields import OpenField
from fieldwise.schema.plan import Plan
from fieldwise.scoring.calibrated import CalibratedScorer
from fieldwise.scoring.features import option_vectors, points_of
from fieldwise.scoring.fitted import Fitted, FittedScorer
from fieldwise.scoring.predict import predict
from fieldwise.scoring.remembering import RememberingEmbedder
from fieldwise.scoring.spec import TaskSpec

_MOST_ROWS = 12_000  # a head's size, and its cost for each text, grow with its rows
_MOST_CANDIDATES = 4000  # unlabelled texts, among which the teacher's are chosen
_COMPARED_ROWS = 200  # labelled rows that the teacher reads too, which show how to correct it
_AMPLE_SAMPLE = 200  # with fewer sampled rows, the chosen ones help to weigh the heads' sources
_POOR_AGREEMENT = 0.8


class _Prepared(NamedTuple):
    used: list[int]  # the row of each example
    examples: Examples
    familiar: Familiar
    failures: dict[int, RowError]
    notes: list[str]


def check_labelled(rows: Labelled, max_error: float | None) -> None:
    """Needs no model."""
    if any(map(rows.is_labelled, range(len(rows.texts)))):
        return
    if max_error is not None:
        raise InputError("max_error needs labels, and no row has any; label some rows, or leave it out")
    if len(rows.texts) < FEWEST_LABELS:
        count = len(rows.texts)
        raise InputError(f"fit needs at least {FEWEST_LABELS} texts, and got {count}; a few hundred are better")


def fit(
    reader: Reader, rows: Labelled, max_error: float | None, teacher: Teacher | None, *, fills_gaps: bool = False
) -> tuple[TaskSpec, Fitted, Report]:
    """The spec comes back with its certified threshold.

    The teacher reads rows that have no label, and with `fills_gaps` those that lack some too.
    """
    reader = replace(reader, embedder=reader.embedder and RememberingEmbedder(reader.embedder, {}))
    spec = replace(reader.spec, certified_threshold=None)
    plan, gated, split = spec.plan, spec.gate, split_rows(rows, spec.gate, max_error)
    rows, prepared = split.rows, _prepare(reader, split, teacher, fills_gaps)
    calibrated = not split.chosen or len(split.sampled) >= FEWEST_LABELS
    learnt = Fitting(reader, prepared.examples).run(gated, calibrated=calibrated and bool(split.sampled))
    options = option_vectors(plan.questions, learnt.fitted.heads, reader.embedder)
    fitted = replace(learnt.fitted, familiar=prepared.familiar, option_vectors=options)
    failures = prepared.failures | {prepared.used[row]: error for row, error in learnt.failures.items()}
    labelled = len(split.sampled) + len(split.chosen) + sum(map(rows.is_labelled, split.calibration))
    notes = [*_runtime_notes(reader), *split.notes, *prepared.notes, *certifying.sample_notes(split, max_error)]
    notes += _language_notes(reader, rows)
    if not calibrated:
        notes.append(
            "Flagged or suggested rows are a biased sample, so nothing is calibrated; label random rows too, "
            "such as those marked by --audit."
        )
    is_distilled = bool(prepared.examples.lessons) and not learnt.fields
    notes += _teaching_notes(plan, learnt, labelled) if is_distilled or not labelled else _label_notes(plan, learnt)

    threshold, certified = None, None
    if max_error is not None:
        model = reader.scorer if fitted.needs_prompt(plan) else None
        heads = FittedScorer(spec, fitted, model, reader.engine, reader.embedder)
        trial = partial(predict, replace(spec, threshold=None), CalibratedScorer(plan, fitted, heads))
        texts = [rows.texts[row] for row in split.calibration]
        outcomes = dict(
            zip(split.calibration, evaluation.predict_all(trial, texts, "Testing the threshold"), strict=True)
        )
        failures |= {row: error for row, error in outcomes.items() if not isinstance(error, Result)}
        tested = [evaluation.judge_outcome(rows.truths[row], outcome, gated) for row, outcome in outcomes.items()]
        certified, note = certifying.certify(split, gated, learnt.rows, learnt.weights, tested, max_error)
        threshold = certifying.FLAG_EVERYTHING if certified["threshold"] is None else certified["threshold"]
        notes.append(note)
    cut = spec.threshold if threshold is None else threshold
    records = [replace(row, accepted=(row.confidence or 0.0) >= (cut or 0.0)) for row in learnt.rows]
    report = Report(
        kind="fit",
        rows=labelled,
        fields=learnt.fields,
        record=evaluation.record_summary(records, learnt.weights),
        gate=evaluation.gate_pointers(plan.fields, gated),
        bound=certified,
        failures=rows.failures(failures.items()),
        notes=notes,
    )
    if is_distilled or not labelled:
        record = learnt.distilled.summary() if learnt.distilled.agrees else None
        count, fields = len(prepared.examples.lessons), _agreements(plan, learnt)
        report = replace(report, kind="distillation", rows=count, fields=fields, record=record)
    return replace(spec, certified_threshold=threshold), fitted, report


def _prepare(reader: Reader, split: Split, teacher: Teacher | None, fills_gaps: bool) -> _Prepared:
    """The examples are the labelled rows that validate, then the taught ones, then the other labelled ones."""
    plan, rows, notes = reader.spec.plan, split.rows, []
    labelled, candidates = [*split.sampled, *split.chosen], split.unlabelled[:_MOST_CANDIDATES]
    if len(labelled) > _MOST_ROWS:
        notes.append(f"A random {_MOST_ROWS:,} of the {len(labelled):,} rows were used.")
    labelled = labelled[:_MOST_ROWS]
    count = validation_rows(plan, len(split.sampled) if len(split.sampled) >= _AMPLE_SAMPLE else len(labelled))
    every = [*labelled, *candidates]
    points = dict(zip(every, points_of([rows.texts[row] for row in every], reader.embedder), strict=True))

    def stacked(own: list[int]) -> Singles:
        return np.array([points[row] for row in own])

    closed = frozenset(field for field in plan.fields if not isinstance(field, OpenField))
    wanting = [*candidates, *(row for row in labelled[:count] if fills_gaps and not rows.truths[row].covers(closed))]
    answers: dict[int, Lesson | RowError] = {}
    if teacher and len(wanting) >= FEWEST_LABELS and any(question.field in closed for question in plan.questions):
        asked = [wanting[index] for index in choose_rows(stacked(wanting))]
        asked = list(dict.fromkeys([*asked, *labelled[: min(count, _COMPARED_ROWS)]]))
        answers = dict(zip(asked, teacher([rows.texts[row] for row in asked]), strict=True))
    elif labelled and teacher and (candidates or fills_gaps):
        notes.append(f"The teacher was not asked: it takes {FEWEST_LABELS} texts with no label for some choice.")
    failures = {row: answer for row, answer in answers.items() if not isinstance(answer, Mapping)}
    if failures and len(failures) == len(answers) and not labelled:
        raise next(iter(failures.values()))
    taught = [row for row in answers if row not in failures and not rows.is_labelled(row)]
    if taught and labelled:
        notes.append(f"The teacher answered {len(taught):,} more texts; the figures come from the labels alone.")
    used = [*labelled[:count], *taught, *labelled[count:]] or candidates[:1]
    examples = Examples(
        texts=[rows.texts[row] for row in used],
        truths=[rows.truths[row] for row in used],
        embeddings=stacked(used) if reader.embedder else None,
        lessons={index: own for index, row in enumerate(used) if isinstance(own := answers.get(row), Mapping)},
        validation=min(len(used), max(count + validation_rows(plan, len(taught)), 1)),
        sampled=len(split.sampled) if len(split.sampled) >= FEWEST_LABELS else len(labelled),
    )
    share = min(1.0, MOST_POINTS / len(every))
    known, others = labelled[: int(share * len(labelled))], candidates[: int(share * len(candidates))]
    familiar = Familiar.around(stacked([*known, *others]), len(known), by_words=reader.embedder is None)
    return _Prepared(used, examples, familiar, failures, notes)


def _agreements(plan: Plan, learnt: Learnt) -> dict[str, dict[str, Any]]:
    pointers = dict.fromkeys(question.field.pointer for question in learnt.distilled.agrees)
    return {p: {"method": learnt.fitted.method(plan, p), **learnt.distilled.summary(p)} for p in pointers}


def _runtime_notes(reader: Reader) -> list[str]:
    if reader.engine is None or reader.engine.info.feature_layers:
        return []
    sources = "the text's words, the embedder" if reader.embedder else "the text's words"
    return [
        f"The {reader.engine.info.runtime} runtime has no hidden states, so fit used {sources} and the model's scores."
    ]


def _language_notes(reader: Reader, rows: Labelled) -> list[str]:
    if not (reader.embedder and reader.embedder.name == DEFAULT_EMBEDDER and is_foreign(rows.texts)):
        return []
    return [
        "Many texts are not English, which is all that this embedder knows; "
        f"fit the schema again with the embedder {MULTILINGUAL_EMBEDDER}."
    ]


def _label_notes(plan: Plan, learnt: Learnt) -> list[str]:
    left = ", ".join(f.pointer for f in plan.fields if is_answer(f) and f.pointer not in learnt.fields)
    return [f"With fewer than {FEWEST_LABELS} usable labels, these are not calibrated: {left}."] if left else []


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
