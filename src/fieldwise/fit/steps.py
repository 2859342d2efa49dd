"""A fit in five steps: split the rows, teach the unlabelled ones, train, certify, and report."""

from dataclasses import replace

from fieldwise.backends.models import is_served, stamp_of
from fieldwise.core.errors import InputError
from fieldwise.fit.certifying import certify
from fieldwise.fit.examples import gather_examples
from fieldwise.fit.fitting import Fitting
from fieldwise.fit.head_fitting import FEWEST_LABELS, KnownStates, fit_heads
from fieldwise.fit.kept import Kept
from fieldwise.fit.provenance import record
from fieldwise.fit.reporting import write_report
from fieldwise.fit.warm_start import hidden_states_of, kept_by, training_set, with_kept_labels, with_kept_rows
from fieldwise.labels.labelled import Labelled
from fieldwise.labels.splitting import split_rows
from fieldwise.predict.pipeline import Pipeline
from fieldwise.read.facts import shared_columns
from fieldwise.read.features import HiddenStates, head_layer, option_vectors
from fieldwise.read.raw_scores import Memory, PackedScores, RecallingStore
from fieldwise.read.task import Task
from fieldwise.schema.fields import Field


def check_labelled(rows: Labelled, max_error: float | None, *, is_warm: bool = False) -> None:
    """Needs no model."""
    if any(map(rows.is_labelled, range(len(rows.texts)))):
        return
    if max_error is not None:
        raise InputError("max_error needs labels, and no row has any; label some rows, or leave it out")
    if len(rows.texts) < FEWEST_LABELS and not is_warm:
        count = len(rows.texts)
        raise InputError(f"fit needs at least {FEWEST_LABELS} texts, and got {count}; a few hundred are better")


def fit(
    pipeline: Pipeline,
    rows: Labelled,
    gate: frozenset[Field],
    max_error: float | None,
    teacher: Pipeline | None = None,
    *,
    warm_start: Task | None = None,
    replaces: Task | None = None,
) -> Pipeline:
    """With no `teacher`, the task's own model reads the rows that have no label. One that is given also fills gaps.

    The rows that `warm_start` kept train too. It, the pipeline's task and the one that this `replaces` save the
    model from reading a row again, and their tries at a certificate count.
    """
    check_labelled(rows, max_error, is_warm=warm_start is not None)
    earlier = [task for task in (pipeline.task, warm_start, replaces) if task and task.fitted]
    engine = pipeline.engine()
    wording = pipeline.with_task(task := pipeline.task.unfitted()).wording()
    columns = tuple(dict.fromkeys([*((warm_start and warm_start.columns) or ()), *shared_columns(rows.texts)]))
    task = replace(task, gate=gate, wording=wording, model=stamp_of(engine.info), columns=columns)
    scores = RecallingStore(each.fitted.raw_scores for each in earlier if each.fitted and each.fitted.raw_scores)
    unfitted = Pipeline(task, engine, memory=pipeline.memory or Memory(scores))
    embedder = unfitted.embedder()

    kept = Kept() if warm_start is None else kept_by(warm_start, task, embedder, rows.texts)
    rows = with_kept_labels(rows, kept, gate) if kept.rows else rows
    # All else is trained anew, so a kept row that is given again can be held out.
    tagged = {row.digest for row in kept.rows if row.is_labelled} if kept.tagging else set()
    split, textless = with_kept_rows(split_rows(rows, gate, max_error, tagged), kept)
    made = record(task, split, max_error, warm_start, earlier)

    teach = teacher or unfitted.careful(engine, "teacher")
    gathered = gather_examples(task.plan, embedder, split, teach, kept, textless, fills_gaps=teacher is not None)

    layer, hidden = 0 if pipeline.memory else head_layer(engine), None
    if layer:
        known = {digest: state for each in earlier for digest, state in hidden_states_of(each, task).items()}
        hidden = KnownStates(HiddenStates(engine, layer, whole=True), known)
    heads = fit_heads(task, embedder, gathered.examples, hidden)
    learnt = Fitting(unfitted, gathered.examples, heads).run(gate, layer, calibrated=split.is_fair(FEWEST_LABELS))
    fitted = replace(
        learnt.fitted,
        familiar=gathered.familiar,
        option_vectors=option_vectors(task.plan.questions, learnt.fitted.heads, embedder),
        provenance=made,
        training_set=training_set(task.plan, gathered.examples, learnt),
    )
    task = replace(task, fitted=fitted)

    certificate = None
    if max_error is not None:
        certificate = certify(unfitted.with_task(task), split, learnt, max_error, len(made.tries))
    if not is_served(task.model):  # a server's model can change under its name
        task = replace(task, fitted=replace(fitted, raw_scores=PackedScores.of(scores)))
    task = replace(task, certified_threshold=certificate.threshold if certificate else None)

    return pipeline.with_task(replace(task, report=write_report(task, engine, split, gathered, learnt, certificate)))
