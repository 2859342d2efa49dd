"""Fits again in the background as rows are checked. Audit rows train nothing here, so `fit` may certify on them."""

import threading
from collections.abc import Callable
from pathlib import Path
from typing import Any, NamedTuple

import numpy as np

from fieldwise.core.errors import FieldwiseError
from fieldwise.fit.outlook import Outlook, outlook
from fieldwise.fit.steps import fit
from fieldwise.fit.suggesting import suggest
from fieldwise.labels.labelled import Labelled, from_file
from fieldwise.learn import metrics
from fieldwise.learn.metrics import Flags
from fieldwise.learn.softmax import Floats
from fieldwise.pages.label.turns import AUDIT_SHARE
from fieldwise.predict.pipeline import Pipeline
from fieldwise.reports.assessing import assess

_CANDIDATES, _SUGGESTED = 2000, 100
_FEWEST_NEW, _GROWTH = 4, 0.1  # so many changes, and such a share of the rows, start another fit


class Snapshot(NamedTuple):
    checked: int
    candidates: list[str]  # the texts that may be suggested


class _Standing(NamedTuple):
    """How a pipeline does on the audit rows."""

    right: Flags
    confidences: Floats


class Learner:
    """`snapshot` and `on_suggestions` are called on its own thread."""

    def __init__(
        self,
        pipeline: Pipeline,
        path: Path,
        max_error: float,
        snapshot: Callable[[], Snapshot],
        on_suggestions: Callable[[list[str]], None],
    ) -> None:
        self._path, self._max_error, self._snapshot, self._on_suggestions = path, max_error, snapshot, on_suggestions
        self._given = self._refitted = pipeline.with_settings(evidence=False)
        self.pipeline = pipeline.with_settings(evidence=True)  # the best so far, which fills rows in
        self.trouble, self.is_learning = "", True
        self._standing = _Standing(np.zeros(0, np.bool_), np.zeros(0))
        self._outlook: Outlook | None = None
        self._has_skipped = False  # random rows, as of that outlook
        self._changes_to_go = 0  # before the next fit
        self._lock, self._due, self._ended = threading.Lock(), threading.Event(), threading.Event()
        self._thread = threading.Thread(target=self._learn_forever, name="fieldwise-refit", daemon=True)

    def start(self) -> None:
        self._due.set()
        self._thread.start()

    def close(self) -> None:
        self._ended.set()
        self._due.set()

    @property
    def is_running(self) -> bool:
        return self._thread.is_alive()

    def note_change(self) -> None:
        with self._lock:
            self._changes_to_go -= 1
            # One row can make "ready" untrue, or make up for a skipped one, so neither waits for the next fit.
            may_turn = self._has_skipped or (self._outlook is not None and self._outlook.state == "ready")
            if self._changes_to_go <= 0 or may_turn or self.is_learning or self.trouble:
                self.is_learning = True
                self._due.set()

    def figures(self) -> dict[str, Any]:
        right = self._standing.right
        found: dict[str, Any] = {"judged": len(right), "outlook": self._outlook.message if self._outlook else ""}
        if len(right):
            found["accuracy"], found["interval"] = metrics.share(right, np.ones(len(right)))
        return found

    def _learn_forever(self) -> None:
        while self._due.wait() and not self._ended.is_set():
            self._due.clear()
            try:
                self._learn()
                self.trouble = ""
            except FieldwiseError as error:
                self.trouble, self._outlook = f"The last fit failed: {error}", None
            finally:
                with self._lock:
                    self.is_learning = self._due.is_set()

    def _learn(self) -> None:
        given, (checked, candidates) = self._given, self._snapshot()
        with self._lock:
            if is_fit_due := self._changes_to_go <= 0 or bool(self.trouble):
                self._changes_to_go = max(_FEWEST_NEW, int(_GROWTH * checked))
        rows = from_file(given.task.plan, self._path) if checked else Labelled([], [], [], [])
        labelled = list(filter(rows.is_labelled, range(len(rows.texts))))
        if is_fit_due:
            if training := [row for row in labelled if not rows.sampled[row]]:
                self._refitted = fit(given, _taken(rows, training), given.task.gate, None)
            picks = suggest(self._refitted, candidates[:_CANDIDATES], _SUGGESTED)
            self._on_suggestions([candidates[index] for index in picks])
        audit = _taken(rows, [row for row in labelled if rows.sampled[row]])
        best, standing = self._refitted, _standing(self._refitted, audit)
        # A task that was fitted on other rows gives way only to a better one.
        if given.task.fitted and given is not best:
            earlier = _standing(given, audit)
            if earlier.right.sum() >= standing.right.sum():
                best, standing = given, earlier
        self.pipeline, self._standing = best.with_settings(evidence=True), standing
        self._has_skipped = sum(rows.sampled) > len(audit.texts)
        self._outlook = outlook(rows, given.task.gate, self._max_error, *standing, AUDIT_SHARE, self._outlook)


def _taken(rows: Labelled, chosen: list[int]) -> Labelled:
    texts, places = ([column[row] for row in chosen] for column in (rows.texts, rows.places))
    return Labelled(texts, [rows.truths[row] for row in chosen], places, [True] * len(chosen))


def _standing(pipeline: Pipeline, rows: Labelled) -> _Standing:
    judged = [row for row in assess(pipeline, rows).judged.values() if row.right is not None] if rows.texts else []
    return _Standing(
        np.array([row.right for row in judged], np.bool_), np.array([row.confidence or 0.0 for row in judged])
    )
