"""What the page asks for: rows with the model's answers, saving, and the figures. Thread-safe."""

import threading
from concurrent.futures import Future, ThreadPoolExecutor
from typing import Any

from fieldwise.core.errors import InputError
from fieldwise.core.results import Result
from fieldwise.labels.splitting import text_key
from fieldwise.pages.label.form import Form
from fieldwise.pages.label.learner import Learner, Snapshot
from fieldwise.pages.label.store import Entry, Store, row_id
from fieldwise.pages.label.turns import Turns
from fieldwise.predict.pipeline import Pipeline
from fieldwise.read.facts import Facts

_LISTED, _EXCERPT = 50, 160  # rows at a time, and characters of each


class ConflictError(InputError):
    """The row is no longer as the person saw it."""


class Session:
    """`person` is any name that tells one tab from another, and `key` a row's id. Nothing here deletes a row."""

    def __init__(self, pipeline: Pipeline, texts: list[str], store: Store, max_error: float) -> None:
        """`pipeline` is one with a memory, and `texts` come from `sample`."""
        self._store, self._turns, self._form = store, Turns(texts, store), Form(pipeline.task.plan)
        self._task = pipeline.task
        self._answers: dict[str, Future[Result[Any]]] = {}
        self._lock, self._ended, self._reader = threading.Lock(), threading.Event(), ThreadPoolExecutor(1)
        self._learner = Learner(pipeline, store.path, max_error, self._snapshot, self._suggest)
        self._learner.start()

    def close(self) -> None:
        self._ended.set()
        self._learner.close()
        self._reader.shutdown(cancel_futures=True)
        with self._lock:
            self._store.refresh()

    @property
    def is_running(self) -> bool:
        """Also after `close`, while a fit goes on: it cannot be stopped."""
        return self._learner.is_running

    def row(self, person: str, key: str | None = None) -> dict[str, Any]:
        """The person's next row, or the one to reopen. Waits for the model's answer."""
        is_reopened = key is not None
        with self._lock:
            coming = self._turns.next_rows(person) if key is None else [key]
            if not coming:
                return {"key": None}
            key, text = coming[0], self._turns.text(coming[0])
            self._turns.show(person, key)
            self._read_ahead(coming)
            entry, answer, is_audit = self._store.entries.get(key), self._answers.get(key), self._turns.is_audit(key)
        result, trouble = None, ""
        try:
            result = answer.result() if answer else None
        except Exception as error:  # a person can label the row all the same
            trouble = f"The model gave no answer: {error}"
        # An unchecked row's cells may be the model's, as they are in a run's output.
        has_answers = entry and (entry.is_checked or (not is_audit and any(entry.cells.values())))
        controls = self._form.controls(result, entry.cells if entry and has_answers else None)
        for control in controls:
            control["is_hidden"] = bool(control["is_saved"] and entry and entry.is_checked and not is_reopened)
        return {
            "key": key,
            "version": entry and entry.version,
            "state": _state(entry),
            "is_audit": is_audit,
            "text": text,
            "controls": controls,
            "has_computed": bool(self._task.plan.computed),
            "trouble": trouble,
        }

    def answer(self, person: str, key: str, version: str | None, values: Any, uncheck: bool = False) -> None:
        """It is on disk when this returns. With no values the row is skipped, but a checked one only with `uncheck`.

        `version` is that of the row which the person saw, so that nobody writes over what they have not seen.
        """
        cells = None if values is None else self._form.checked(values)
        with self._lock:
            self._store.refresh()
            text, entry = self._turns.text(key), self._store.entries.get(key)
            changes = cells is not None or uncheck
            if changes and entry and entry.version != version and entry.is_checked:
                raise ConflictError(
                    "Someone else saved this row meanwhile. These are their answers; yours were not saved."
                )
            if changes or entry is None:
                self._store.add(text, cells, audit=self._turns.is_audit(key))
                self._learner.note_change()
            self._turns.note_answer(person, key, is_skipped=not self._store.entries[key].is_complete)

    def listing(self, state: str = "", words: str = "", count: int = _LISTED) -> dict[str, Any]:
        """The file's rows, newest first."""
        with self._lock:
            entries = list(enumerate(self._store.entries.items(), start=1))
        wanted = text_key(words.strip())
        found = [
            (number, key, entry)
            for number, (key, entry) in reversed(entries)
            if state in ("", _state(entry))
            and (not wanted or any(wanted in text_key(cell) for cell in (entry.text, *entry.cells.values())))
        ]
        rows = [
            {
                "key": key,
                "number": number,
                "state": _state(entry),
                "text": entry.text[:_EXCERPT],
                "answers": self._summary(entry),
            }
            for number, key, entry in found[:count]
        ]
        return {"rows": rows, "total": len(found)}

    def computed(self, key: str, values: Any) -> list[tuple[str, str | None]]:
        with self._lock:
            text = self._turns.text(key)
        return self._form.computed(values, Facts(text, self._task.today, self._task.locale))

    def copied(self, name: str, words: str) -> str:
        return self._form.copied(name, words)

    def progress(self, person: str, key: str | None = None) -> dict[str, Any]:
        """Also says that the person is still there, with the row `key` on screen."""
        with self._lock:
            self._turns.show(person, key)
            trouble = self._learner.trouble
            try:
                if self._store.refresh(patient=True):
                    self._learner.note_change()
            except InputError as error:
                trouble = f"The labels file needs attention: {error}."
            counts = self._store.counts() | {"left": self._turns.left()}
            notices = list(self._store.notices)
        state = {"trouble": trouble, "notices": notices, "learning": self._learner.is_learning}
        return {**counts, **state, **self._learner.figures()}

    def leave(self, person: str) -> None:
        with self._lock:
            self._turns.leave(person)

    def _read_ahead(self, keys: list[str]) -> None:
        """An audit row is never read for the page: a label that leans on the model's answer cannot test it."""
        wanted = self._turns.promised()
        self._answers = {key: answer for key, answer in self._answers.items() if key in wanted}
        for key in keys:
            entry = self._store.entries.get(key)
            if self._turns.is_audit(key) or (entry and entry.is_complete):
                self._answers.pop(key, None)
            elif key not in self._answers:
                predict = self._learner.pipeline.predict
                self._answers[key] = self._reader.submit(predict, self._turns.text(key), self._ended.is_set)

    def _summary(self, entry: Entry) -> str:
        cells = zip(self._form.names, entry.cells.values(), strict=True)
        stated = [f"{name}: {cell}" for name, cell in cells if cell.casefold() not in ("", "false", "[]")]
        return ", ".join(stated)[:_EXCERPT]

    def _snapshot(self) -> Snapshot:
        with self._lock:
            return Snapshot(self._store.counts()["checked"], self._turns.candidates())

    def _suggest(self, texts: list[str]) -> None:
        with self._lock:
            self._turns.suggested = list(map(row_id, texts))


def _state(entry: Entry | None) -> str:
    if entry is None:
        return "new"
    return "checked" if entry.is_complete else "incomplete" if entry.is_checked else "skipped"
