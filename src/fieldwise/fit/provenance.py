"""Which files and rows made a task, and how often its held-out rows have been tried."""

from collections.abc import Sequence

import numpy as np

from fieldwise.fit.kept import option_names
from fieldwise.labels.labelled import Labelled
from fieldwise.labels.splitting import Split, text_digest
from fieldwise.read.task import Task
from fieldwise.read.training_set import Digests, Provenance
from fieldwise.store.task_document import digest


def provenance_of(task: Task | None) -> Provenance | None:
    return task.fitted.provenance if task and task.fitted else None


def labelled_digests(rows: Labelled) -> Digests:
    found = [text_digest(text) for row, text in enumerate(rows.texts) if text and rows.is_labelled(row)]
    return np.unique(np.array(found, np.int64))


def record(
    task: Task, split: Split, max_error: float | None, start: Task | None, earlier: Sequence[Task]
) -> Provenance:
    """The tries of `earlier` tasks count where they tested any row that this fit holds out, or could."""
    rows, kept = split.rows, provenance_of(start)
    files = dict.fromkeys([*(kept.files if kept else ()), *rows.files])
    labelled = np.union1d(labelled_digests(rows), kept.labelled) if kept else labelled_digests(rows)
    held_out = np.unique(np.array([text_digest(rows.texts[row]) for row in split.calibration], np.int64))
    at_stake, tries = held_out if len(held_out) else labelled, list[str]()
    for other in filter(None, map(provenance_of, earlier)):
        if np.isin(other.held_out, at_stake).any():
            held_out, tries = np.union1d(held_out, other.held_out), [*tries, *other.tries]
    if split.calibration:
        tries.append(_try_digest(task, split, max_error))
    return Provenance(tuple(files), labelled, held_out, tuple(dict.fromkeys(tries)))


def _try_digest(task: Task, split: Split, max_error: float | None) -> str:
    """Fitting is seeded, so the same fit again is no new try."""
    rows = split.rows
    labels = sorted(
        (
            text_digest(text),
            sorted(zip((f.key for f in truth.values), option_names(list(truth.values.values())), strict=True)),
        )
        for text, truth in zip(rows.texts, rows.truths, strict=True)
    )
    settings = repr((task.model, task.wording, task.effort, task.locale, task.embedder and task.embedder.name))
    return digest([labels, settings, task.plan.outline(), sorted(field.key for field in task.gate), max_error])[:16]
