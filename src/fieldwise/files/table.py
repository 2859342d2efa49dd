"""What every kind of input file comes down to: named columns, and rows that can be read more than once."""

import datetime
import json
import math
import re
import unicodedata
from collections.abc import Callable, Collection, Iterator, Sequence
from dataclasses import dataclass, field
from typing import Any, Self

from fieldwise.core.document import Document
from fieldwise.core.errors import InputError
from fieldwise.documents.text import normalised

# Names that say "this is the text" in exports.
TEXT_NAMES = frozenset({"text", "body", "message", "content", "comment", "description", "review", "feedback"})


class StoredNumber(str):
    """A number that the file stores as one. The text is what the sheet shows: "12.5%" for the `number` 0.125."""

    number: int | float
    number_format: str

    def __new__(cls, shown: str, number: int | float, number_format: str = "General") -> Self:
        cell = super().__new__(cls, shown)
        cell.number, cell.number_format = number, number_format
        return cell

    def __reduce__(self) -> tuple[Any, ...]:
        return StoredNumber, (str(self), self.number, self.number_format)


class StoredDate(str):
    """The ISO text of a date that the file stores as one."""


class Amended(str):
    """What stands of a cell with struck-out text. `marked` is all of it, with that text between `~~`."""

    marked: str


@dataclass(frozen=True, slots=True)
class Row:
    """`place` says where it is, as the person's own editor counts. A row with an `error` may lack cells."""

    place: str
    cells: dict[str, Any]
    error: str | None = None


@dataclass(frozen=True, slots=True)
class DocumentFile:
    """A row that is slow to read. `read` raises an `InputError` that names `place`, the file's name."""

    place: str
    read: Callable[[], Document]

    def row(self) -> Row:
        try:
            return Row(self.place, {"id": self.place, "text": self.read().text})
        except InputError as error:
            return Row(self.place, {"id": self.place}, self.cause(error))

    def cause(self, error: InputError) -> str:
        """As it reads after the place."""
        return re.sub(rf"(^|(?<=read )|(?<=of )){re.escape(self.place)}(?= )", "it", str(error), count=1)


@dataclass(frozen=True, slots=True, kw_only=True)
class Table:
    """Each call of `rows` starts from the top, and ends any reading that is under way."""

    name: str
    columns: list[str]
    rows: Callable[[], Iterator[Row]]
    digest: Callable[[], str] = str
    is_grid: bool = False  # every cell is text, and an empty one stands for no value
    has_header: bool = True  # else a grid's columns are named by their numbers
    decimal_commas: bool = False  # may have been typed where 1.234 is a thousand and more
    arrow_types: dict[str, Any] = field(default_factory=dict)  # of the columns that are not text
    repeated: frozenset[str] = frozenset()  # columns whose name the header has twice
    encoding: str | None = None
    files: Sequence[DocumentFile] = ()  # the same rows, where they are documents
    notes: tuple[str, ...] = ()  # for the user: what was passed over

    def find(self, name: str, among: Collection[str] | None = None) -> str | None:
        """The column of that name, whatever its case and spacing."""
        columns = self.columns if among is None else among
        found = [name] if name in columns else [column for column in columns if loose(column) == loose(name)]
        if len(found) > 1 or (found and found[0] in self.repeated):
            raise InputError(f"{self.name} has more than one column named {name!r}; rename all but one")
        return found[0] if found else None

    def require(self, name: str) -> str:
        if (column := self.find(name)) is None:
            raise InputError(f"{self.name} has no column {name!r}; its columns are {listed(self.columns)}")
        return column


def loose(name: str) -> str:
    """Equal for names that differ only in case, spacing, and the marks that join words."""
    folded = unicodedata.normalize("NFKC", name).casefold()
    return re.sub(r"[\s_\-\u200b\ufeff]+", "", folded) or folded.strip()


def listed(names: Collection[Any], most: int = 12) -> str:
    shown = ", ".join(json.dumps(name, ensure_ascii=False) for name in list(names)[:most])
    return shown + (f" and {len(names) - most:,} more" if len(names) > most else "")


def count_words(text: str) -> int:
    """Scripts that put no spaces between words have about a word in every two characters. Long texts count short."""
    return len(re.findall(r"[\u0e00-\u0eff\u3040-\u9fff]{2}|[^\W\d_]+\S*", text[:10_000]))


def is_blank(cell: Any) -> bool:
    if isinstance(cell, str):
        return not cell.strip()
    return cell is None or (isinstance(cell, float) and math.isnan(cell))


def composed(cell: Any) -> Any:
    """As models have mostly seen text. A Mac often saves accents apart, and a web page gives no-break spaces."""
    if isinstance(cell, dict):
        return {composed(key): composed(item) for key, item in cell.items()}
    if isinstance(cell, list):
        return list(map(composed, cell))
    return normalised(cell) if isinstance(cell, str) else cell


def with_struck(cell: Any) -> Any:
    """As a run's output repeats it, so that nothing of the input is lost."""
    return cell.marked if isinstance(cell, Amended) else cell


def cell_text(cell: Any) -> str:
    """A cell as a CSV file would hold it."""
    if isinstance(cell, str):
        return cell
    if is_blank(cell):
        return ""
    if isinstance(cell, bool | int | float | list | dict):
        return json.dumps(cell, ensure_ascii=False, default=cell_text)
    if isinstance(cell, bytes):
        return cell.decode(errors="backslashreplace")
    return cell.isoformat() if isinstance(cell, datetime.date | datetime.time) else str(cell)
