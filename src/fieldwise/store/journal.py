"""The record of an unfinished run: one SQLite file beside the output, which is also the run's lock."""

import json
import sqlite3
from collections.abc import Iterable, Iterator, Mapping
from contextlib import contextmanager, suppress
from pathlib import Path
from typing import Any

from fieldwise.core.errors import InputError
from fieldwise.files.table import Table
from fieldwise.store import migrations

FORMAT = 2

Key = int | str  # a table's row number, from 1, or a document's path in its folder

_IN_WORDS = {
    "text_columns": "choice of text columns",
    "rows": "number of rows",
    "instructions": "prompt",
    "examples": "prompt",
    "independent": "prompt",
    "gate": "fitted task",
    "fallback_task": "fallback",
    "revision": "model's revision",
    "recipe": "model's precision",
    "fitted": "fitted task",
    "truncate": "--truncate setting",
    "evidence": "--evidence setting",
    "today": "--today setting",
    "no_header": "--no-header setting",
}
_TABLES = """
CREATE TABLE IF NOT EXISTS facts (name TEXT PRIMARY KEY, value TEXT NOT NULL);
CREATE TABLE IF NOT EXISTS outcomes (row PRIMARY KEY, failed INTEGER NOT NULL, outcome TEXT NOT NULL);
"""


class Journal:
    """Rows may arrive in any order. Whatever `record` has returned from is on disk."""

    def __init__(self, path: Path, database: sqlite3.Connection) -> None:
        self.path = path
        self.is_spent = False
        self._database = database

    def fact(self, name: str) -> Any:
        found = self._database.execute("SELECT value FROM facts WHERE name = ?", (name,)).fetchone()
        return json.loads(found[0]) if found else None

    def resumed(self) -> dict[str, Any] | None:
        """All the facts, if any row has been answered with them."""
        return self._facts() if self.count() else None

    def name_rows(self, folder: Path, table: Table) -> None:
        migrations.name_rows(self._database, self._facts(), folder, table)

    def _facts(self) -> dict[str, Any]:
        return {name: json.loads(value) for name, value in self._database.execute("SELECT name, value FROM facts")}

    def note(self, facts: Mapping[str, Any]) -> None:
        with self._database:
            rows = [(name, json.dumps(value)) for name, value in facts.items()]
            self._database.executemany("INSERT OR REPLACE INTO facts VALUES (?, ?)", rows)

    def insist_on(self, facts: Mapping[str, Any]) -> None:
        """Notes what the answers depend on, and refuses to mix them with answers that depended on anything else."""
        facts, stored = json.loads(json.dumps(facts)), self._facts()
        changed = [name for name in facts if name != "reading" and stored.get(name, facts[name]) != facts[name]]
        if (done := self.count()) and changed:
            named = _IN_WORDS.get(changed[0], changed[0])
            raise InputError(
                f"the {named} is not the one that the {done:,} rows in {self.path} were "
                "answered with; use the same to go on, or pass --restart to discard them"
            )
        if (
            done
            and "reading" in facts
            and "reading" in stored
            and not migrations.is_same_reading(stored["reading"], facts)
        ):
            facts["reading_changed_after"] = done
        self.note(facts)

    def record(self, outcomes: Iterable[tuple[Key, dict[str, Any]]]) -> None:
        with self._database:
            rows = [(row, "error" in outcome, json.dumps(outcome)) for row, outcome in outcomes]
            self._database.executemany("INSERT OR IGNORE INTO outcomes VALUES (?, ?, ?)", rows)

    def has(self, row: Key) -> bool:
        return self._database.execute("SELECT 1 FROM outcomes WHERE row = ?", (row,)).fetchone() is not None

    def count(self, *, failed_only: bool = False) -> int:
        return int(
            self._database.execute("SELECT count(*) FROM outcomes WHERE failed >= ?", (failed_only,)).fetchone()[0]
        )

    def outcome(self, row: Key) -> dict[str, Any]:
        """Empty for a row that has not been answered."""
        found = self._database.execute("SELECT outcome FROM outcomes WHERE row = ?", (row,)).fetchone()
        return dict(json.loads(found[0])) if found else {}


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
    with suppress(OSError):  # SQLite then says why
        path.touch(0o600)  # it holds answers and texts; SQLite's own journal takes this mode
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
        else:
            migrations.upgrade_journal(database, version)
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
