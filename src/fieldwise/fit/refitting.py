"""What a fit takes over from an earlier task, and what would be lost if it replaced one."""

from collections.abc import Iterable
from dataclasses import replace

import numpy as np

from fieldwise.core.errors import InputError
from fieldwise.fit.provenance import labelled_digests
from fieldwise.labels.labelled import Labelled
from fieldwise.labels.splitting import text_digest
from fieldwise.labels.truth import choose_gate, is_answer
from fieldwise.predict.pipeline import Pipeline
from fieldwise.read.gate import default_gate, labelled_gate
from fieldwise.read.task import Task
from fieldwise.schema.fields import Field, OpenField


def kept_settings(
    task: Task, rows: Labelled, gate: Iterable[str] | None, max_error: float | None, warm_start: Task | None
) -> tuple[frozenset[Field], float | None]:
    """The gate and `max_error`: those that are given, or else those of the task that is fitted again."""
    earlier = task if task.fitted or warm_start is None else warm_start
    has_labels = any(map(rows.is_labelled, range(len(rows.texts))))
    has_new_threshold = task is not earlier and task.threshold is not None
    if max_error is None and has_labels and not has_new_threshold:
        max_error = max_error_of(earlier)
    if gate is not None:
        return choose_gate(task.plan, gate), max_error
    keys = {field.key for field in earlier.gate} if earlier.fitted else set()
    kept, usual = frozenset(field for field in task.plan.fields if field.key in keys), default_gate(task.plan)
    was_named = any(not (isinstance(f, OpenField) and f.is_prose) for f in default_gate(earlier.plan) - earlier.gate)
    if task.fitted or (was_named and any(map(is_answer, kept))):
        return kept, max_error
    if has_labels:
        usual = labelled_gate(usual, rows.texts, [truth.values for truth in rows.truths])
    return kept | usual, max_error


def max_error_of(task: Task) -> float | None:
    """What its fit was asked to certify, whether or not it could."""
    if task.certified_threshold is None or task.report is None or task.report.bound is None:
        return None
    return float(task.report.bound["max_error"])


def with_embedder(pipeline: Pipeline, rows: Labelled, warm_start: Task | None) -> Pipeline:
    """The one that suits the texts, or with a warm start the one that its rows were read with."""
    if warm_start is None:
        return pipeline.for_texts(rows.texts)
    if warm_start.fitted is None:
        raise InputError("the task to start from was never fitted; leave warm_start (--warm-start) out")
    named, kept = pipeline.task.embedder, warm_start.embedder
    if not (named and named.by_language) and (named and named.name) != (kept and kept.name):
        raise InputError(
            f"the task to start from knows its rows by the embedder {kept.name if kept else 'none'}; "
            "use that one, or fit on all the files with no warm start"
        )
    return pipeline.with_task(replace(pipeline.task, embedder=kept))


def lost_rows(old: Task, rows: Labelled, warm_start: Task | None) -> str | None:
    """In words, what `old` learnt from that a fit on `rows` would not."""
    if old.fitted is None or (warm_start and warm_start.fitted and warm_start.fitted.id == old.fitted.id):
        return None
    stored, made = old.fitted.training_set, old.fitted.provenance
    if stored is None or made is None:
        count = f"{old.report.rows:,} " if old.report else ""
        return f"any of its {count}rows that are not given again (it does not record which they were)"
    labelled, every = labelled_digests(rows), np.array(list(map(text_digest, rows.texts)), np.int64)
    if warm_start and warm_start.fitted and (kept := warm_start.fitted.training_set):
        labelled = np.union1d(labelled, kept.digests)
    is_given = np.isin(stored.digests, labelled) | (
        np.isin(stored.digests, every) & ~np.isin(stored.digests, made.labelled)
    )
    if is_given.all():
        return None
    files = f" (in {', '.join(name for name, _ in made.files)})" if made.files else ""
    return f"{(~is_given).sum():,} of the {len(is_given):,} rows that it learnt from{files}"


def lost_certificate(old: Task, new: Task | None) -> str | None:
    """The same for its bound. With no `new` task, none will be certified."""
    if not _is_certified(old) or (new and _is_certified(new)):
        return None
    return f"its certificate (at most {(max_error_of(old) or 0) * 100:g}% wrong among accepted records)"


def _is_certified(task: Task) -> bool:
    return task.certified_threshold is not None and task.certified_threshold <= 1
