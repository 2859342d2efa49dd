"""Which row a person sees next, with whose answers, and what has been learnt from them so far."""

import hashlib
import math
import threading
from collections.abc import Iterable
from concurrent.futures import Future, ThreadPoolExecutor
from itertools import chain, islice
from typing import Any, NamedTuple

import numpy as np

from fieldwise.core.errors import FieldwiseError, InputError
from fieldwise.core.results import Result
from fieldwise.fit.steps import fit
from fieldwise.fit.suggesting import suggest
from fieldwise.labels.labelled import Labelled, from_file
from fieldwise.labels.splitting import labels_needed, text_key
from fieldwise.learn import bound, metrics
from fieldwise.learn.metrics import Flags
from fieldwise.learn.softmax import Floats
from fieldwise.pages.label.form import Cells, Form
from fieldwise.pages.label.store import Store
from fieldwise.predict.pipeline import Pipeline
from fieldwise.reports.assessing import assess

_MOST_TEXTS, _CANDIDATES, _SUGGESTED = 20_000, 2000, 100
_AUDIT_SHARE = 0.5
_FEWEST_NEW, _GROWTH = 4, 0.1  # so many new rows, and such a share of them, start another fit


class _Turn(NamedTuple):
    text: str
    audit: bool
    saved: Cells | None = None


class _Standing(NamedTuple):
    """How a pipeline does on the audit rows."""

    right: Flags
    confidences: Floats


def _digest(text: str) -> bytes:
    return hashlib.sha256(text_key(text).encode()).digest()


def sample(texts: Iterable[str]) -> list[str]:
    """Distinct texts in a random order, which is the same at every start."""
    kept: dict[bytes, str] = {}
    for text in texts:
        kept.setdefault(_digest(text), text)
        if len(kept) > 2 * _MOST_TEXTS:
            kept = dict(sorted(kept.items())[:_MOST_TEXTS])
    if not kept:
        raise InputError("there are no texts to label; give some")
    return [text for _, text in sorted(kept.items())[:_MOST_TEXTS]]


class Session:
    """A text's digest alone decides whether it may be an audit row, and when.

    Audit rows train nothing here, so no suggestion depends on them, and `fit` may certify on them.
    """

    def __init__(self, pipeline: Pipeline, texts: list[str], store: Store, max_error: float) -> None:
        """`pipeline` is one with a memory, and `texts` come from `sample`."""
        self._pools = {
            audit: {text_key(text): text for text in texts if _digest(text)[-1] % 2 == audit} for audit in (True, False)
        }
        self._given, self._store, self._max_error = pipeline.with_settings(evidence=False), store, max_error
        self._form, self._shown = Form(pipeline.task.plan), pipeline.with_settings(evidence=True)
        self._suggested: list[str] = []
        self._standing, self._trouble = _Standing(np.zeros(0, np.bool_), np.zeros(0)), ""
        self._turns: list[_Turn] = []  # the row that is shown, and those that have been promised after it
        self._answers: dict[str, Future[Result[Any]]] = {}
        self._lock, self._due, self._ended = threading.Lock(), threading.Event(), threading.Event()
        self._reader, self._learnt_from, self._is_learning = ThreadPoolExecutor(1), len(store), True
        self._due.set()
        self._learner = threading.Thread(target=self._learn_forever, name="fieldwise-refit", daemon=True)
        self._learner.start()

    def close(self) -> None:
        self._ended.set()
        self._due.set()
        self._reader.shutdown(cancel_futures=True)

    @property
    def is_running(self) -> bool:
        """Also after `close`, while a fit goes on: it cannot be stopped."""
        return self._learner.is_alive()

    def row(self) -> dict[str, Any]:
        """Waits for the model's answer."""
        with self._lock:
            self._plan_ahead()
            if not self._turns:
                return {"id": None}
            turn, answer = self._turns[0], self._answers[self._turns[0].text]
        result, trouble = None, ""
        try:
            result = answer.result()
        except FieldwiseError as error:
            trouble = f"The model gave no answer: {error}"
        controls = self._form.controls(result, turn.saved)
        return {"id": _digest(turn.text).hex(), "text": turn.text, "controls": controls, "trouble": trouble}

    def answer(self, row_id: Any, values: Any) -> None:
        """With no values the row is skipped. It is on disk when this returns."""
        cells = None if values is None else self._form.checked(values)
        with self._lock:
            if not self._turns or row_id != _digest(self._turns[0].text).hex():
                raise InputError("that row was answered in another tab; load the page again")
            self._store.add(self._turns[0].text, cells, audit=self._turns[0].audit)
            self._answers.pop(self._turns.pop(0).text, None)
            self._note_change()

    def undo(self) -> None:
        with self._lock:
            text, cells, audit = self._store.pop()
            self._turns.insert(0, _Turn(text, audit, cells))
            self._note_change()

    def progress(self) -> dict[str, Any]:
        with self._lock:
            counts, (right, confidences) = self._store.counts(), self._standing
            left = sum(key not in self._store.keys for pool in self._pools.values() for key in pool)
            found = {**counts, "left": left, "learning": self._is_learning, "trouble": self._trouble}
        held_out = bound.rows_needed(confidences, ~right, self._max_error)
        total = held_out and labels_needed(held_out, _AUDIT_SHARE, self._max_error)
        found |= {
            "max_error": self._max_error,
            "more": total and max(total - counts["checked"], 0),
            "judged": len(right),
        }
        if len(right):
            found["accuracy"], found["interval"] = metrics.share(right, np.ones(len(right)))
        return found

    def _plan_ahead(self) -> None:
        """The model reads the next row while a person reads this one."""
        while len(self._turns) < 2:
            taken = self._store.keys | {text_key(turn.text) for turn in self._turns}
            audits = self._store.counts()["random"] + sum(turn.audit for turn in self._turns)
            random = (_Turn(text, True) for key, text in self._pools[True].items() if key not in taken)
            others = chain(map(text_key, self._suggested), self._pools[False])
            chosen = (_Turn(self._pools[False][key], False) for key in others if key not in taken)
            is_due = audits < _AUDIT_SHARE * (len(self._store) + len(self._turns) + 1)
            if not (turn := next(chain(random, chosen) if is_due else chain(chosen, random), None)):
                break
            self._turns.append(turn)
        for turn in (turn for turn in self._turns if turn.text not in self._answers):
            self._answers[turn.text] = self._reader.submit(self._shown.predict, turn.text, self._ended.is_set)

    def _note_change(self) -> None:
        if abs(len(self._store) - self._learnt_from) >= max(_FEWEST_NEW, math.floor(_GROWTH * self._learnt_from)):
            self._learnt_from, self._is_learning = len(self._store), True
            self._due.set()

    def _learn_forever(self) -> None:
        while self._due.wait() and not self._ended.is_set():
            self._due.clear()
            try:
                self._learn()
                self._trouble = ""
            except FieldwiseError as error:
                self._trouble = f"The last fit failed: {error}"
            finally:
                with self._lock:
                    self._is_learning = self._due.is_set()

    def _learn(self) -> None:
        given = best = refitted = self._given
        with self._lock:
            has_labels, taken = self._store.counts()["checked"], self._store.keys
        rows = from_file(given.task.plan, self._store.path) if has_labels else Labelled([], [], [], [])
        labelled = list(filter(rows.is_labelled, range(len(rows.texts))))
        if training := [row for row in labelled if not rows.sampled[row]]:
            best = refitted = fit(given, _taken(rows, training), given.task.gate, None)
        candidates = list(islice((text for key, text in self._pools[False].items() if key not in taken), _CANDIDATES))
        self._suggested = [candidates[index] for index in suggest(refitted, candidates, _SUGGESTED)]
        audit = _taken(rows, [row for row in labelled if rows.sampled[row]])
        standing = _standing(refitted, audit)
        # A task that was fitted on other rows gives way only to a better one.
        if (
            given.task.fitted
            and given is not refitted
            and (own := _standing(given, audit)).right.sum() >= standing.right.sum()
        ):
            best, standing = given, own
        self._shown, self._standing = best.with_settings(evidence=True), standing


def _taken(rows: Labelled, chosen: list[int]) -> Labelled:
    texts, places = ([own[row] for row in chosen] for own in (rows.texts, rows.places))
    return Labelled(texts, [rows.truths[row] for row in chosen], places, [True] * len(chosen))


def _standing(pipeline: Pipeline, rows: Labelled) -> _Standing:
    judged = [row for row in assess(pipeline, rows).judged.values() if row.right is not None] if rows.texts else []
    return _Standing(
        np.array([row.right for row in judged], np.bool_), np.array([row.confidence or 0.0 for row in judged])
    )
