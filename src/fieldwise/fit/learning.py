"""What `fit` and `evaluate` do with checked rows: who trains, who certifies, and what the report says."""

import math
from collections.abc import Callable, Iterator, Sequence
from dataclasses import replace
from functools import partial
from typing import Any

import numpy as np

from fieldwise.core.errors import InputError, RowError
from fieldwise.core.progress import progress
from fieldwise.core.results import Report, Result
from fieldwise.core.runtime import Embedder
from fieldwise.fit import evaluation
from fieldwise.fit.distilling import TEACHER_ROWS, distil
from fieldwise.fit.evaluation import Judged
from fieldwise.fit.fitting import Fitting, Learnt
from fieldwise.fit.head_fitting import FEWEST_LABELS, validation_rows
from fieldwise.fit.labelled import Labelled
from fieldwise.fit.truth import is_answer
from fieldwise.learn import bound
from fieldwise.schema.fields import Field
from fieldwise.scoring.calibrated import CalibratedScorer
from fieldwise.scoring.fitted import Fitted, FittedScorer
from fieldwise.scoring.predict import predict
from fieldwise.scoring.spec import TaskSpec
from fieldwise.scoring.tree import TreeScorer

Answer = Callable[[Sequence[str]], Iterator[Result[Any] | RowError]]

FLAG_EVERYTHING = math.nextafter(1.0, 2.0)  # a threshold that no confidence reaches
_MOST_ROWS = 12_000  # a head's size, and its cost for each text, grow with its rows
_CALIBRATION_SHARE = 0.4
_POOR_AGREEMENT = 0.8


def check_labelled(rows: Labelled, max_error: float | None) -> None:
    if max_error is not None and not any(is_answer(field) for truth in rows.truths for field in truth.values):
        raise InputError("max_error needs labels, and no row has any; label some rows, or leave it out")


def fit(
    spec: TaskSpec, tree: TreeScorer, embedder: Embedder | None, rows: Labelled, max_error: float | None
) -> tuple[TaskSpec, Fitted, Report]:
    """The spec comes back with its certified threshold."""
    spec, gated = replace(spec, certified_threshold=None), spec.gate
    order = np.random.default_rng(0).permutation(len(rows.texts)).tolist()
    labelled = [row for row in order if any(map(is_answer, rows.truths[row].values))]
    if not labelled:
        return spec, *_distil(tree, embedder, rows, order[:TEACHER_ROWS], gated)
    plan, notes = spec.plan, _runtime_notes(tree, embedder)
    fair = [row for row in labelled if rows.representative is None or rows.representative[row]]
    complete = [row for row in fair if rows.truths[row].covers(gated)]
    calibration = complete[: _calibration_count(len(complete), len(labelled), max_error)] if max_error else []
    fair = _without(fair, calibration)
    calibrated = rows.representative is None or len(fair) >= FEWEST_LABELS
    if not calibrated:
        fair = _without(labelled, calibration)
        notes.append("Flagged rows are a biased sample, so nothing is calibrated; review rows marked by --audit too.")
    used = [*fair, *_without(labelled, [*fair, *calibration])]
    if len(used) > _MOST_ROWS:
        notes.append(f"A random {_MOST_ROWS:,} of the {len(used):,} rows were used.")
    used = used[:_MOST_ROWS]
    texts, truths = [rows.texts[row] for row in used], [rows.truths[row] for row in used]
    learnt = Fitting(tree, embedder, texts, truths, validation_rows(plan, len(fair))).run(gated, calibrated=calibrated)
    failures = {used[row]: error for row, error in learnt.failures.items()}
    if left := [f.pointer for f in plan.fields if is_answer(f) and f.pointer not in learnt.fields]:
        notes.append(f"With fewer than {FEWEST_LABELS} usable labels, these are not calibrated: {', '.join(left)}.")

    threshold, certified = None, None
    if max_error is not None:
        heads = FittedScorer(
            spec, learnt.fitted, tree if learnt.fitted.needs_prompt(plan) else None, tree.engine, embedder
        )
        trial = partial(predict, replace(spec, threshold=None), CalibratedScorer(plan, learnt.fitted, heads))
        outcomes = predict_all(trial, [rows.texts[row] for row in calibration], "Testing the threshold")
        failures |= {
            row: error for row, error in zip(calibration, outcomes, strict=True) if not isinstance(error, Result)
        }
        tested = [
            evaluation.judge_outcome(rows.truths[r], o, gated) for r, o in zip(calibration, outcomes, strict=True)
        ]
        certified, note = _certify(learnt, tested, max_error, len(complete))
        threshold = FLAG_EVERYTHING if certified["threshold"] is None else certified["threshold"]
        notes.append(note)
    cut = spec.threshold if threshold is None else threshold
    records = [replace(row, accepted=(row.confidence or 0.0) >= (cut or 0.0)) for row in learnt.rows]
    report = Report(
        kind="fit",
        rows=len(labelled),
        fields=learnt.fields,
        record=evaluation.record_summary(records, learnt.weights),
        gate=evaluation.gate_pointers(plan.fields, gated),
        bound=certified,
        failures=rows.failures(failures.items()),
        notes=notes,
    )
    return replace(spec, certified_threshold=threshold), learnt.fitted, report


def _without(rows: list[int], others: list[int]) -> list[int]:
    left_out = set(others)
    return [row for row in rows if row not in left_out]


def _calibration_count(complete: int, labelled: int, max_error: float) -> int:
    """None are held out where so few could prove nothing."""
    fewest = bound.fewest_rows(max_error)
    count = min(max(fewest, round(_CALIBRATION_SHARE * labelled)), max(400, 20 * fewest), int(0.7 * complete))
    return count if count >= fewest else 0


def _runtime_notes(tree: TreeScorer, embedder: Embedder | None) -> list[str]:
    info = tree.engine.info
    if info.feature_layers:
        return []
    sources = "the text's words, the embedder" if embedder else "the text's words"
    return [f"The {info.runtime} runtime has no hidden states, so fit used {sources} and the model's scores."]


def _certify(learnt: Learnt, tested: list[Judged], max_error: float, complete: int) -> tuple[dict[str, Any], str]:
    confidences = np.array([row.confidence for row in learnt.rows], np.float64)
    wrong = np.array([not row.right for row in learnt.rows], np.bool_)
    thresholds = bound.plan_thresholds(confidences, wrong, learnt.weights, len(tested), max_error)
    # A row that is flagged for another reason is accepted at no threshold.
    scores = np.array([row.confidence if row.accepted else -1.0 for row in tested], np.float64)
    found = bound.certify(thresholds, scores, np.array([not row.right for row in tested], np.bool_), max_error)
    summary = {
        "max_error": max_error,
        "confidence_level": 1 - bound.RISK,
        "threshold": found.threshold,
        "rows": len(tested),
        "accepted": found.accepted,
        "wrong": found.wrong,
    }
    counts = f"{found.accepted:,} of {len(tested):,} held-out rows were accepted and {found.wrong:,} of those wrong"
    if found.threshold is not None:
        return summary, (
            f"With {1 - bound.RISK:.0%} confidence, at most {max_error * 100:g}% of the records accepted at "
            f"threshold {found.threshold:.3f} have a gated field wrong ({counts})."
        )
    surest = np.argsort(-scores, kind="stable")[: max(len(tested) // 5, bound.fewest_rows(max_error) // 2)]
    surest_wrong = sum(not tested[row].right for row in surest)
    evidence = f"of the {len(surest):,} most confident held-out rows, {surest_wrong:,} were wrong"
    if not tested:
        needed = math.ceil(bound.fewest_rows(max_error) / 0.7)
        cause = f"More labels could help: it takes at least {needed:,} fairly sampled rows with every gated label"
        cause += f", and there are {complete:,}."
    elif (flagged := int((scores < 0).sum())) > len(tested) / 2:
        cause = f"More labels would not help: {flagged:,} of {len(tested):,} held-out rows failed or were flagged"
        cause += " whatever their confidence; see the review_reasons of a few."
    elif surest_wrong <= max_error * len(surest):
        cause = f"More labels could help: {evidence}, which is too few rows to prove the bound."
    else:
        cause = f"More labels are unlikely to help unless they raise accuracy: {evidence}."
        cause += " Raise max_error, or gate fewer fields."
    return summary, f"No threshold could be certified, so every record is flagged. {cause}"


def _distil(
    tree: TreeScorer, embedder: Embedder | None, rows: Labelled, chosen: list[int], gated: frozenset[Field]
) -> tuple[Fitted, Report]:
    if len(chosen) < FEWEST_LABELS:
        raise InputError(f"fit needs at least {FEWEST_LABELS} texts, and got {len(chosen)}; a few hundred are better")
    plan, texts = tree.spec.plan, [rows.texts[row] for row in chosen]
    fitted, fields, record, failures = distil(tree, embedder, texts)
    learnt = "the heads learnt the model's own answers. Agreement with them is not accuracy"
    notes = [f"No row has labels, so {learnt if fields else 'no field could be sped up'}."]
    if kept := [f.pointer for f in plan.fields if is_answer(f) and f.pointer not in fields]:
        notes.append(f"The model still reads these, which are open or have answers it never gave: {', '.join(kept)}.")
    if poor := [pointer for pointer, summary in fields.items() if summary["agreement"] < _POOR_AGREEMENT]:
        notes.append(f"The heads often differ from the model on {', '.join(poor)}; label some rows to see which errs.")
    report = Report(
        kind="distillation",
        rows=len(chosen),
        fields=fields,
        record=record,
        gate=evaluation.gate_pointers(plan.fields, gated),
        failures=rows.failures((chosen[row], error) for row, error in failures.items()),
        notes=[*notes, *_runtime_notes(tree, embedder)],
    )
    return fitted, report


def predict_all(answer: Answer, texts: Sequence[str], description: str) -> list[Result[Any] | RowError]:
    outcomes = []
    with progress(description, len(texts)) as advance:
        for outcome in answer(texts):
            outcomes.append(outcome)
            advance(1)
    return outcomes


def evaluate(spec: TaskSpec, answer: Answer, rows: Labelled) -> tuple[Report, dict[int, Judged]]:
    """The report, and the verdicts by row. Rows with no label are not read."""
    labelled = [row for row, truth in enumerate(rows.truths) if any(map(is_answer, truth.values))]
    if not labelled:
        raise InputError("no row has a label, so there is nothing to score; give labels under the fields' names")
    notes, gated, fields = [], spec.gate, spec.plan.fields
    if rows.representative is not None and (fair := [row for row in labelled if rows.representative[row]]):
        labelled = fair
        notes.append("Only the audit sample was scored, since flagged rows are a biased one.")
    elif rows.representative is not None:
        notes.append("These rows are no random sample, so the figures may not hold for other rows.")
    texts = [rows.texts[row] for row in labelled]
    outcomes = dict(zip(labelled, predict_all(answer, texts, "Evaluating"), strict=True))
    judged = {row: evaluation.judge_outcome(rows.truths[row], outcome, gated) for row, outcome in outcomes.items()}
    report = Report(
        kind="evaluation",
        rows=len(labelled),
        fields=evaluation.field_summaries(fields, list(judged.values())),
        record=evaluation.record_summary(list(judged.values())),
        gate=evaluation.gate_pointers(fields, gated),
        failures=rows.failures((row, error) for row, error in outcomes.items() if not isinstance(error, Result)),
        notes=notes,
    )
    return report, judged
