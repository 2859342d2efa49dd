"""The labels file: a CSV in the layout of a run's output, whole on disk after every change."""

import csv
import hashlib
import time
from pathlib import Path
from typing import NamedTuple

from fieldwise.core.atomic import replacing
from fieldwise.core.errors import InputError
from fieldwise.files.cells import as_truth
from fieldwise.files.layout import Added, find_added_columns, guard_formula, name_added_columns, unguard_formula
from fieldwise.files.sources import open_table
from fieldwise.files.table import Table, cell_text, listed
from fieldwise.labels.label_file import NOT_ASKED, is_marked
from fieldwise.labels.splitting import text_key
from fieldwise.pages.label.form import Cells, asked_leaves
from fieldwise.schema.plan import Plan

_AUDIT, _REVIEWED = Added("audit"), Added("reviewed")
_SETTLED_SECONDS = 1.0  # a file that changed more recently may be half written

Line = dict[str, str]  # by column


class Entry(NamedTuple):
    """A row of the file."""

    text: str
    cells: Cells
    is_audit: bool
    is_checked: bool

    @property
    def is_complete(self) -> bool:
        return self.is_checked and NOT_ASKED not in self.cells.values()

    @property
    def version(self) -> str:
        """Changes with the answers, but not with the letter case, which spreadsheets alter."""
        return hashlib.sha256(repr((self.is_checked, *self.cells.values())).casefold().encode()).hexdigest()[:16]


def row_id(text: str) -> str:
    return hashlib.sha256(text_key(text).encode()).hexdigest()


class Store:
    """Not thread-safe. What a person changes in the file meanwhile is read again, and kept, but no checked row goes."""

    def __init__(self, path: Path, plan: Plan) -> None:
        if path.suffix.lower() != ".csv":
            raise InputError(f"the labels are written as CSV; end the name of {path} in .csv")
        self.path, self._plan, self._paths = path, plan, list(asked_leaves(plan))
        # A column that was renamed for a field of the same name must be there, for the two to be told apart.
        self._needed = {
            added: name
            for added, name in name_added_columns(plan, ["text"]).items()
            if added in (_AUDIT, _REVIEWED)
            or name != added.name
            or (added.role == "value" and added.path in self._paths)
        }
        self._names, self._columns, self._text = self._needed, ["text", *self._needed.values()], "text"
        self._lines: list[Line] = []
        self._places: dict[str, int] = {}  # by id, among the lines
        self._replaced: set[tuple[str, str]] = set()  # ids with the versions that the page has written over
        self._stamp: tuple[int, int] | None = None
        self._is_behind = False  # the file lacks rows that were put back
        self.entries: dict[str, Entry] = {}  # by id, in the file's order
        self.notices: list[str] = []
        self.refresh()

    def counts(self) -> dict[str, int]:
        entries = self.entries.values()
        return {
            "checked": sum(entry.is_checked for entry in entries),
            "skipped": sum(not entry.is_checked for entry in entries),
            "random": sum(entry.is_audit for entry in entries),
        }

    def add(self, text: str, cells: Cells | None, *, audit: bool) -> None:
        """A row that is there already is changed in place. With no cells it is marked as skipped, and keeps any."""
        self.refresh()
        key, lines = row_id(text), list(self._lines)
        if (place := self._places.get(key, len(lines))) == len(lines):
            lines.append(dict.fromkeys(self._columns, "") | {self._text: text, self._names[_AUDIT]: cell_text(audit)})
        line = lines[place] | {self._names[Added("value", path)]: cell for path, cell in (cells or {}).items()}
        if cells is None or not is_marked(line[self._names[_REVIEWED]]):  # a reviewer's initials stay
            line[self._names[_REVIEWED]] = "skipped" if cells is None else "yes"
        lines[place] = line
        self._write(lines)
        if key in self.entries:
            self._replaced.add((key, self.entries[key].version))
        self._lines, self._places[key], self.entries[key] = lines, place, self._entry(line)

    def refresh(self, *, patient: bool = False) -> bool:
        """Takes in what was changed elsewhere, and says if anything was. `patient` waits out a change under way."""
        stamp = self._stamp_now()
        if has_changed := stamp != self._stamp:
            if patient and stamp and abs(time.time() - stamp[0] / 1e9) < _SETTLED_SECONDS:
                return False
            checked = {
                key: (entry, self._lines[self._places[key]]) for key, entry in self.entries.items() if entry.is_checked
            }
            self._keep(self._read() if stamp and stamp[1] else [])
            self._stamp = stamp
            self._put_back(checked)
        if self._is_behind:
            self._write(self._lines)
        return has_changed

    def _put_back(self, checked: dict[str, tuple[Entry, Line]]) -> None:
        """An older copy lacks some checked rows, and has others as they were before they were mended."""
        lines, count = list(self._lines), 0
        for key, (entry, old_line) in checked.items():
            now = self.entries.get(key)
            if now and (now.version == entry.version or (key, now.version) not in self._replaced):
                continue
            answers = {self._names[Added("value", path)]: cell for path, cell in entry.cells.items()}
            answers[self._names[_REVIEWED]] = "yes"
            if now:
                lines[self._places[key]] = lines[self._places[key]] | answers
            else:
                answers |= {self._text: entry.text, self._names[_AUDIT]: cell_text(entry.is_audit)}
                lines.append({column: old_line.get(column, "") for column in self._columns} | answers)
            count += 1
        if count:
            self._keep(lines)
            self._is_behind = True
            self.notices.append(
                f"{self.path.name} was saved elsewhere without {count:,} checked {'row' if count == 1 else 'rows'}, "
                "now put back. To delete rows for good, end the command first."
            )

    def _read(self) -> list[Line]:
        with open_table(self.path, self._columns) as table:
            names, text = find_added_columns(self._plan, table), table.find("text")
            new = self._new_columns(table, names)
            if text is None or text in names.values():
                raise InputError(f"{self.path} exists and has no column for the text; choose another name")
            rows = list(table.rows())
            if broken := next((row for row in rows if row.error), None):
                raise InputError(f"{self.path}, {broken.place}: {broken.error}")
            columns = list(table.columns)
        lines = [{name: unguard_formula(cell_text(row.cells.get(name))) for name in columns} for row in rows]
        for line in lines:
            line |= dict.fromkeys(new.values(), NOT_ASKED if is_marked(line[names[_REVIEWED]]) else "")
        end = min(columns.index(names[_AUDIT]), columns.index(names[_REVIEWED]))
        self._names, self._text = names | new, text
        self._columns = [*columns[:end], *new.values(), *columns[end:]]
        return lines

    def _new_columns(self, table: Table, found: dict[Added, str]) -> dict[Added, str]:
        """Those of the fields that the schema has gained. A file with none of its fields is another task's."""
        missing = {added: name for added, name in self._needed.items() if added not in found}
        shares_a_field = any(added.role == "value" for added in found)
        if shares_a_field and all(added.role == "value" and not table.find(name) for added, name in missing.items()):
            return missing
        raise InputError(f"{self.path} exists and has no column {listed(list(missing.values()))}; choose another name")

    def _write(self, lines: list[Line]) -> None:
        try:
            with replacing(self.path) as draft, draft.open("w", encoding="utf-8-sig", newline="") as file:
                rows = [self._columns, *([line[name] for name in self._columns] for line in lines)]
                # Quoted, no part of a cell becomes a formula where another character separates cells.
                csv.writer(file, quoting=csv.QUOTE_ALL).writerows(map(guard_formula, row) for row in rows)
        except OSError as error:
            raise InputError(
                f"cannot write {self.path} ({error.strerror}); close it elsewhere, and try again"
            ) from error
        self._stamp, self._is_behind = self._stamp_now(), False

    def _keep(self, lines: list[Line]) -> None:
        self._lines, self._places, self.entries = lines, {}, {}
        for place, line in enumerate(lines):
            key, entry = row_id(line[self._text]), self._entry(line)
            is_better = key not in self.entries or entry.is_checked > self.entries[key].is_checked
            if entry.text.strip() and is_better:
                self._places[key], self.entries[key] = place, entry

    def _entry(self, line: Line) -> Entry:
        return Entry(
            text=line[self._text],
            cells={path: line[self._names[Added("value", path)]] for path in self._paths},
            is_audit=as_truth(line[self._names[_AUDIT]]) is True,
            is_checked=is_marked(line[self._names[_REVIEWED]]),
        )

    def _stamp_now(self) -> tuple[int, int] | None:
        try:
            stat = self.path.stat()
        except FileNotFoundError:
            return None
        return stat.st_mtime_ns, stat.st_size
