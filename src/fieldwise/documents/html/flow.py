"""The text of a page, of a cell or of a quotation, as it is written."""

from dataclasses import dataclass, field

from fieldwise.documents.tables import Cell, table_text
from fieldwise.documents.text import split_notes


@dataclass
class Flow:
    parts: list[str] = field(default_factory=list)
    line_ends: int = 0  # owed before the next text
    label: str = ""  # an item's number, also owed before the next text
    notes: list[str] = field(default_factory=list)  # of what was left out
    rows: list[list[Cell]] = field(default_factory=list)  # of the table that is open
    heading_rows: int = 0
    holds_table: bool = False
    holds_icon: bool = False

    def write(self, text: str) -> None:
        text, notes = split_notes(text)
        if notes:
            self.notes.append(notes)
        if self.rows and text.strip():
            self.end_table()
        if self.line_ends or not self.parts or self.parts[-1].endswith(" "):
            text = text.lstrip(" ")
        if text:
            self.parts += ["\n" * self.line_ends, self.label + text]
            self.line_ends, self.label = 0, ""

    def end_line(self, count: int = 1) -> None:
        self.line_ends = max(self.line_ends, count)

    def add_row(self, cells: list[Cell], *, is_heading: bool = False) -> None:
        self.rows.append(cells)
        if is_heading:
            self.heading_rows += self.heading_rows == len(self.rows) - 1

    def end_table(self) -> None:
        rows, self.rows = self.rows, []
        if rows and (text := table_text(rows, self.heading_rows or None)):
            self.holds_table |= "\n" in text or any(sum(bool(cell.text.strip()) for cell in row) > 1 for row in rows)
            owed = self.line_ends
            self.end_line()
            self.write(text)
            self.end_line(max(owed, 1))
        self.heading_rows = 0

    def text(self) -> str:
        self.end_table()
        return "".join(self.parts + self.notes)
