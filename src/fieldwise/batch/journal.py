"""The record of an unfinished run: one SQLite file beside the output, which is also the run's lock."""

import json
import sqlite3
from collections.abc import Iterable, Iterator, Mapping
from contextlib import contextmanager
from pathlib import Path
from typing import Any

from fieldwise.core.errors import InputError

FORMAT = 1

_IN_WORDS = {
    "text_columns": "choice of text columns",
    "rows": "number of rows",
    "wording": "prompt",
    "profile": "prompt",
    "revision": "model's revision",
    "recipe": "model's precision",
    "fitted": "fitted task",
    "truncate": "--truncate setting",
    "evidence": "--evidence setting",
    "no_header": "--no-header setting",
}
_TABLES = """
CREATE TABLE IF NOT EXISTS facts (name TEXT PRIMARY KEY, value TEXT NOT NULL);
CREATE TABLE IF NOT EXISTS outcomes (row INTEGER PRIMARY KEY, failed INTEGER NOT NULL, outcome TEXT NOT NULL);
"""


class Journal:
    """Rows are numbered from 1, and may arrive in any order. Whatever `record` has returned from is on disk."""

    def __init__(self, path: Path, database: sqlite3.Connection) -> None:
        self.path = path
        self.is_spent = False
        self._database = database

    def fact(self, name: str) -> Any:
        found = self._database.execute("SELECT value FROM facts WHERE name = ?", (name,)).fetchone()
        return json.loads(found[0]) if found else None

    def resumed(self) -> dict[str, Any] | None:
        """All the facts, if any row has been answered with them."""
        if not self.count():
            return None
        if self.fact("profile") is None:  # a run that names no profile was made with the first
            self.note({"profile": 1})
        return {name: json.loads(value) for name, value in self._database.execute("SELECT name, value FROM facts")}

    def note(self, facts: Mapping[str, Any]) -> None:
        with self._database:
            rows = [(name, json.dumps(value)) for name, value in facts.items()]
            self._database.executemany("INSERT OR REPLACE INTO facts VALUES (?, ?)", rows)

    def insist_on(self, facts: Mapping[str, Any]) -> None:
        """Notes what the answers depend on, and refuses to mix them with answers that depended on anything else."""
        facts = json.loads(json.dumps(facts))
        changed = [name for name, value in facts.items() if json.dumps(self.fact(name)) != json.dumps(value)]
        if changed and (done := self.count()):
            named = _IN_WORDS.get(changed[0], changed[0])
            raise InputError(
                f"the {named} is not the one that the {done:,} rows in {self.path} were "
                "answered with; use the same to go on, or pass --restart to discard them"
            )
        if changed:
            self.note(facts)

    def record(self, outcomes: Iterable[tuple[int, dict[str, Any]]]) -> None:
        with self._database:
            rows = [(row, "error" in outcome, json.dumps(outcome)) for row, outcome in outcomes]
            self._database.executemany("INSERT OR IGNORE INTO outcomes VALUES (?, ?, ?)", rows)

    def has(self, row: int) -> bool:
        return self._database.execute("SELECT 1 FROM outcomes WHERE row = ?", (row,)).fetchone() is not None

    def count(self, *, failed_only: bool = False) -> int:
        return int(
            self._database.execute("SELECT count(*) FROM outcomes WHERE failed >= ?", (failed_only,)).fetchone()[0]
        )

    def outcomes(self) -> Iterator[dict[str, Any]]:
        return (
            json.loads(outcome) for (outcome,) in self._database.execute("SELECT outcome FROM outcomes ORDER BY row")
        )


def journal_path(output: Path) -> Path:
    return output.with_name(output.name + ".unfinished")


@contextmanager
def open_journal(output: Path, *, restart: bool = False) -> Iterator[Journal]:
    """Holds the lock until the end, or until the process dies. A journal that is spent or empty is removed."""
    path = journal_path(output)
    database, is_useless = None, False
    try:
        database = _locked(path, restart)
        journal = Journal(path, database)
        try:
            yield journal
        finally:
            is_useless = journal.is_spent or not journal.count()
    except sqlite3.DatabaseError as error:
        raise _explained(error, path, output) from error
    finally:
        if database is not None:
            database.close()
        if is_useless:
            path.unlink(missing_ok=True)


def _locked(path: Path, restart: bool) -> sqlite3.Connection:
    database = sqlite3.connect(path, timeout=0)
    try:
        database.executescript("PRAGMA locking_mode = EXCLUSIVE; PRAGMA cache_size = -512; BEGIN EXCLUSIVE; COMMIT;")
        version = database.execute("PRAGMA user_version").fetchone()[0]
        if version > FORMAT and not restart:
            raise InputError(
                f"{path} has format {version} and this fieldwise reads {FORMAT}; "
                "upgrade, or pass --restart to discard it"
            )
        if restart or version == 0:
            drop = "DROP TABLE IF EXISTS facts; DROP TABLE IF EXISTS outcomes;" * restart
            database.executescript(f"BEGIN; {drop} {_TABLES} PRAGMA user_version = {FORMAT}; COMMIT;")
    except BaseException as error:
        database.close()
        if restart and _is_damage(error):
            path.unlink()
            return _locked(path, restart=False)
        raise
    return database


def _is_damage(error: BaseException) -> bool:
    return getattr(error, "sqlite_errorname", "").startswith(("SQLITE_NOTADB", "SQLITE_CORRUPT"))


def _explained(error: sqlite3.DatabaseError, path: Path, output: Path) -> InputError:
    if getattr(error, "sqlite_errorname", "").startswith("SQLITE_BUSY"):
        return InputError(f"another run is writing {output}; wait for it to end, or name another output")
    if _is_damage(error):
        return InputError(f"{path} is damaged ({error}); pass --restart to discard it")
    return InputError(f"cannot write {path} ({error}); free some space or mend the permissions, then run this again")
