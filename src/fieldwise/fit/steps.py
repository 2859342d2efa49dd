"""A fit in five steps: split the rows, teach the unlabelled ones, train, certify, and report."""

from dataclasses import replace

from fieldwise.backends.models import stamp_of
from fieldwise.core.errors import InputError
from fieldwise.fit.certifying import certify
from fieldwise.fit.examples import gather_examples
from fieldwise.fit.fitting import Fitting
from fieldwise.fit.head_fitting import FEWEST_LABELS
from fieldwise.fit.reporting import write_report
from fieldwise.labels.labelled import Labelled
from fieldwise.labels.splitting import split_rows
from fieldwise.predict.pipeline import Pipeline
from fieldwise.read.features import option_vectors
from fieldwise.read.raw_scores import CachedEmbedder
from fieldwise.schema.fields import Field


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
    pipeline: Pipeline, rows: Labelled, gate: frozenset[Field], max_error: float | None, teacher: Pipeline | None = None
) -> Pipeline:
    """With no `teacher`, the task's own model reads the rows that have no label. One that is given also fills gaps."""
    check_labelled(rows, max_error)
    engine, embedder = pipeline.engine(), pipeline.embedder()
    embedder = embedder and CachedEmbedder(embedder, {})
    task = replace(pipeline.task.unfitted(), gate=gate, wording=pipeline.wording(), model=stamp_of(engine.info))
    unfitted = Pipeline(task, engine, memory=pipeline.memory)

    split = split_rows(rows, gate, max_error)

    teach = teacher or unfitted.careful(engine, "teacher")
    gathered = gather_examples(task.plan, embedder, split, teach, fills_gaps=teacher is not None)

    learnt = Fitting(unfitted, embedder, gathered.examples).run(gate, calibrated=split.is_fair(FEWEST_LABELS))
    options = option_vectors(task.plan.questions, learnt.fitted.heads, embedder)
    task = replace(task, fitted=replace(learnt.fitted, familiar=gathered.familiar, option_vectors=options))

    certificate = None if max_error is None else certify(unfitted.with_task(task), split, learnt, max_error)
    task = replace(task, certified_threshold=certificate.threshold if certificate else None)

    return pipeline.with_task(replace(task, report=write_report(task, engine, split, gathered, learnt, certificate)))
