"""The labels file: a CSV in the layout of a run's output, whole on disk after every change."""

import csv
from pathlib import Path

from fieldwise.core.atomic import replacing
from fieldwise.core.errors import InputError
from fieldwise.files.cells import as_truth
from fieldwise.files.layout import Added, find_added_columns, guard_formula, leaves, name_added_columns, unguard_formula
from fieldwise.files.sources import open_table
from fieldwise.files.table import cell_text, listed
from fieldwise.labels.label_file import is_marked
from fieldwise.labels.splitting import text_key
from fieldwise.pages.label.form import Cells
from fieldwise.schema.plan import Plan

_AUDIT, _REVIEWED = Added("audit"), Added("reviewed")


class Store:
    """Not thread-safe. What a person changes in the file meanwhile is read again, and kept."""

    def __init__(self, path: Path, plan: Plan) -> None:
        if path.suffix.lower() != ".csv":
            raise InputError(f"the labels are written as CSV; end the name of {path} in .csv")
        self.path, self._plan = path, plan
        # A column that was renamed for a field of the same name must be there, for the two to be told apart.
        names = name_added_columns(plan, ["text"])
        self._names = {a: n for a, n in names.items() if a.role in ("value", "audit", "reviewed") or n != a.name}
        self._columns, self._text = ["text", *self._names.values()], "text"
        self._rows: list[dict[str, str]] = []
        self._stamp: tuple[int, int] | None = None
        self.keys: set[str] = set()
        self._refresh()

    def __len__(self) -> int:
        return len(self._rows)

    def counts(self) -> dict[str, int]:
        marks = [(is_marked(row[self._names[_REVIEWED]]), self._is_audit(row)) for row in self._rows]
        return {
            "checked": sum(checked for checked, _ in marks),
            "skipped": sum(not checked for checked, _ in marks),
            "random": sum(audit for _, audit in marks),
        }

    def add(self, text: str, cells: Cells | None, *, audit: bool) -> None:
        """With no cells, the row was skipped."""
        self._refresh()
        row = dict.fromkeys(self._columns, "") | {self._names[Added("value", p)]: c for p, c in (cells or {}).items()}
        row |= {self._text: text, self._names[_AUDIT]: cell_text(audit)}
        self._write([*self._rows, row | {self._names[_REVIEWED]: "yes" if cells else "skipped"}])

    def pop(self) -> tuple[str, Cells | None, bool]:
        """Takes the last row back, as it was added."""
        self._refresh()
        if not self._rows:
            raise InputError("there is nothing to undo")
        row = self._rows[-1]
        self._write(self._rows[:-1])
        cells = {path: row[self._names[Added("value", path)]] for path in leaves(self._plan)}
        return row[self._text], cells if is_marked(row[self._names[_REVIEWED]]) else None, self._is_audit(row)

    def _is_audit(self, row: dict[str, str]) -> bool:
        return as_truth(row[self._names[_AUDIT]]) is True

    def _refresh(self) -> None:
        if not self.path.exists() or not self.path.stat().st_size or self._stamp == self._stamp_now():
            return
        with open_table(self.path, self._columns) as table:
            names, text = find_added_columns(self._plan, table), table.find("text")
            missing = [name for added, name in self._names.items() if added not in names] + ["text"] * (not text)
            if missing or not text:
                raise InputError(f"{self.path} exists and has no column {listed(missing)}; choose another name")
            rows = list(table.rows())
            if broken := next((row for row in rows if row.error), None):
                raise InputError(f"{self.path}, {broken.place}: {broken.error}")
            self._names, self._columns, self._text = names, table.columns, text
        self._keep([{name: unguard_formula(cell_text(row.cells.get(name))) for name in self._columns} for row in rows])

    def _write(self, rows: list[dict[str, str]]) -> None:
        try:
            with replacing(self.path) as draft, draft.open("w", encoding="utf-8-sig", newline="") as file:
                lines = [self._columns, *([row[name] for name in self._columns] for row in rows)]
                csv.writer(file).writerows(map(guard_formula, line) for line in lines)
        except OSError as error:
            raise InputError(
                f"cannot write {self.path} ({error.strerror}); close it elsewhere, and try again"
            ) from error
        self._keep(rows)

    def _keep(self, rows: list[dict[str, str]]) -> None:
        self._rows, self._stamp, self.keys = rows, self._stamp_now(), {text_key(row[self._text]) for row in rows}

    def _stamp_now(self) -> tuple[int, int]:
        stat = self.path.stat()
        return stat.st_mtime_ns, stat.st_size
