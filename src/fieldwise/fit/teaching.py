"""A teacher's answers for texts that have no labels: which texts it reads, and where its answers are kept."""

import hashlib
import json
import os
import time
from collections.abc import Iterator, Mapping, Sequence
from contextlib import suppress
from pathlib import Path

import numpy as np

from fieldwise.core.cache import cache_folder
from fieldwise.core.errors import RowError
from fieldwise.core.progress import progress
from fieldwise.learn.heads import Singles
from fieldwise.learn.selection import most_informative
from fieldwise.learn.softmax import FLOOR, Floats
from fieldwise.predict.pipeline import Pipeline
from fieldwise.read.reader import BATCH_TEXTS, Request
from fieldwise.read.reading import Reading
from fieldwise.schema.fields import OpenField
from fieldwise.schema.plan import Plan
from fieldwise.store.identity import identity
from fieldwise.store.task_document import digest

SoftLabels = Mapping[str, Floats]  # by question key: a log-probability for each option

TEACHER_ROWS = 1000
_CHECKED_AGAIN = 2  # kept answers that are asked again, since a server's model can change under its name
_MOST_KEPT_BYTES, _MOST_KEPT_SECONDS = 256 << 20, 90 * 24 * 3600
_FEWEST_JUDGED = 30
_NEARLY_ALL = 0.95
_SLIGHT_LEAD = 0.25  # of the likeliest answer's probability over the next one's


def choose_rows(points: Singles) -> list[int]:
    """The points are in a random order. Half are taken as they come, and half where those leave the most unsaid."""
    if len(points) <= TEACHER_ROWS:
        return list(range(len(points)))
    half = TEACHER_ROWS // 2
    rest = most_informative(points[half:], np.ones(len(points) - half), points[:half], TEACHER_ROWS - half)
    return [*range(half), *(half + row for row in rest)]


def read_soft_labels(pipeline: Pipeline, texts: Sequence[str]) -> Iterator[SoftLabels | RowError]:
    """Open values are not asked for, since no head could learn to write them."""
    plan = pipeline.task.plan
    closed = [field for field in plan.fields if not isinstance(field, OpenField)]
    keys = [question.key for question in plan.questions if question.field in closed]
    for start in range(0, len(texts), BATCH_TEXTS):
        requests = [Request(text, pipeline.readout, fields=closed) for text in texts[start : start + BATCH_TEXTS]]
        for found, _ in pipeline.readings(requests):
            if isinstance(found, Reading):
                yield {key: np.maximum(found.scores[key].logprobs, FLOOR).round(4) for key in keys}
            else:
                yield found


def kept_soft_labels(teacher: Pipeline, texts: Sequence[str]) -> list[SoftLabels | RowError]:
    """Each answer is on disk as soon as it is given, under its text's digest, so a stopped fit goes on from there."""
    path = _tidied(cache_folder() / "teachers") / f"{digest(identity(teacher) | {'threshold': None})}.jsonl"
    names = [hashlib.sha256(text.encode()).hexdigest() for text in texts]
    kept = _load(path, set(names))
    found: dict[int, SoftLabels | RowError] = {row: kept[name] for row, name in enumerate(names) if name in kept}
    again = list(found)[:_CHECKED_AGAIN]
    if not all(map(_is_alike, read_soft_labels(teacher, [texts[row] for row in again]), map(found.get, again))):
        found = {}
        path.unlink(missing_ok=True)
    left = [row for row in range(len(texts)) if row not in found]
    path.touch(0o600)
    with progress("The teacher reads", len(left)) as advance, path.open("a", encoding="utf-8") as file:
        for row, soft_labels in zip(left, read_soft_labels(teacher, [texts[row] for row in left]), strict=True):
            found[row] = soft_labels
            if isinstance(soft_labels, Mapping):
                line = {"text": names[row], "scores": {key: own.tolist() for key, own in soft_labels.items()}}
                file.write("\n" + json.dumps(line))  # the newline ends a line that a kill cut short
                file.flush()
            advance(1)
    return [found[row] for row in range(len(texts))]


def _tidied(folder: Path) -> Path:
    """For this user alone, and without the files that were used longest ago."""
    folder.mkdir(0o700, parents=True, exist_ok=True)
    folder.chmod(0o700)
    room = _MOST_KEPT_BYTES
    with suppress(FileNotFoundError):  # another fit is at it
        for path in sorted(folder.glob("*.jsonl"), key=os.path.getmtime, reverse=True):
            room -= path.stat().st_size
            if room < 0 or time.time() - path.stat().st_mtime > _MOST_KEPT_SECONDS:
                path.unlink()
    return folder


def teacher_warnings(plan: Plan, soft_labels: Mapping[int, SoftLabels]) -> list[str]:
    """Heads agree best with a teacher that says nothing, so agreement does not show these."""
    answers: dict[str, list[Floats]] = {}  # by pointer: [rows, options] for each of its questions
    for question in plan.questions:
        logprobs = [row[question.key] for row in soft_labels.values() if question.key in row]
        if len(logprobs) >= _FEWEST_JUDGED:
            answers.setdefault(question.field.pointer, []).append(np.exp(logprobs))
    alike, unsure = [], []
    for pointer, tables in answers.items():
        picks = np.array([table.argmax(axis=1) for table in _aligned(tables)])
        _, counts = np.unique(picks, axis=1, return_counts=True)
        if counts.max() >= _NEARLY_ALL * counts.sum():
            alike.append(f"{pointer} ({counts.max():,} of {counts.sum():,} rows)")
        leads = np.concatenate([np.diff(np.sort(table, axis=1)[:, -2:])[:, 0] for table in tables])
        if np.median(leads) < _SLIGHT_LEAD:
            unsure.append(pointer)
    remedy = "Label some rows to check it, describe the options better, or name another teacher."
    notes = []
    if alike:
        notes.append(f"Warning: the teacher nearly always gave one answer for {', '.join(alike)}. {remedy}")
    if unsure:
        notes.append(f"Warning: the teacher was unsure of most answers for {', '.join(unsure)}. {remedy}")
    return notes


def _aligned(tables: list[Floats]) -> list[Floats]:
    """After a warm start, a set's new member has been asked of fewer rows than the others."""
    return [table for table in tables if len(table) == max(map(len, tables))]


def _load(path: Path, names: set[str]) -> dict[str, SoftLabels]:
    kept: dict[str, SoftLabels] = {}
    with suppress(FileNotFoundError), path.open("rb") as file:
        for line in file:
            with suppress(ValueError, LookupError, TypeError):
                if (entry := json.loads(line))["text"] in names:
                    kept[entry["text"]] = {key: np.array(own, np.float64) for key, own in entry["scores"].items()}
    return kept


def _is_alike(fresh: SoftLabels | RowError, kept: SoftLabels | RowError | None) -> bool:
    if not isinstance(fresh, Mapping) or not isinstance(kept, Mapping) or fresh.keys() != kept.keys():
        return False
    return all(np.allclose(np.exp(fresh[key]), np.exp(kept[key]), atol=0.15) for key in fresh)
