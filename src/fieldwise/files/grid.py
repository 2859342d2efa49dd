"""Finds the table in a grid of text cells, as a CSV file or a worksheet holds it."""

from collections import Counter
from collections.abc import Callable, Collection, Iterator, Sequence
from dataclasses import dataclass
from itertools import islice
from typing import NamedTuple

from fieldwise.core.errors import InputError
from fieldwise.files.table import TEXT_NAMES, Row, Table, loose

SAMPLE_ROWS = 60
_MOST_TITLE_ROWS = 20
_LONGEST_NAME = 10_000


class Wanted(NamedTuple):
    """The names that the caller expects in the header, and whether there is one."""

    names: Collection[str] = ()
    has_header: bool = True


class Line(NamedTuple):
    number: int
    cells: list[str]
    error: str | None = None

    @property
    def filled(self) -> int:
        return sum(bool(cell.strip()) for cell in self.cells)


@dataclass(frozen=True, slots=True)
class Header:
    """`is_known` is true where it has a name that was asked for, or a usual name of the text."""

    line: Line
    is_known: bool
    below: list[Line]  # the first rows under it
    is_data: bool = False  # the file has no header, and this is its first row

    @property
    def regularity(self) -> float:
        """The share of the first rows that are as wide as the header."""
        same = sum(len(line.cells) == len(self.line.cells) and not line.error for line in self.below)
        return same / len(self.below) if self.below else 1.0


def find_header(lines: Iterator[Line], wanted: Wanted) -> Header | None:
    """The first row that is about as full as the rows below it, which passes over titles and notes."""
    sample = list(islice((line for line in lines if line.filled), SAMPLE_ROWS))
    if not sample:
        return None
    if not wanted.has_header:
        return Header(sample[0], False, sample[1:], is_data=True)
    asked = {loose(name) for name in wanted.names} | {"text"}
    known = asked | TEXT_NAMES

    def has(line: Line, names: Collection[str]) -> bool:
        return any(len(cell) < _LONGEST_NAME and loose(cell) in names for cell in line.cells)

    counts = Counter(line.filled for line in sample)
    usual = max(counts, key=lambda filled: (counts[filled], filled))
    enough = max(min(usual, 2), usual * 2 // 3)
    index = next(i for i, line in enumerate(sample) if line.filled >= enough)
    if not has(sample[index], known):
        # A name decides only in a row that cannot be data: "text" may as well be a ticket's channel.
        for i, line in enumerate(sample[:_MOST_TITLE_ROWS]):
            after_gap = i > 0 and line.number > sample[i - 1].number + 1
            is_fuller = i > 0 and line.filled > max(above.filled for above in sample[:i])
            is_set_apart = has(line, asked) or (has(line, known) and (after_gap or is_fuller))
            if is_set_apart and all(_is_name(cell) or loose(cell) in asked for cell in line.cells):
                index = i
                break
    return Header(sample[index], has(sample[index], known), sample[index + 1 :])


def _is_name(cell: str) -> bool:
    return len(cell.split(maxsplit=3)) <= 3 and not cell.strip()[:1].isdigit()


def grid_table(
    name: str,
    lines: Callable[[], Iterator[Line]],
    header: Header | None,
    delimiter: str = "",
    numbers: Sequence[int] = (),
) -> Table:
    """A worksheet has no `delimiter`, and gives the `numbers` of the columns that its lines hold."""
    if header is None:
        raise InputError(f"{name} is empty; give a file with a header and rows")
    names = [" ".join(cell.replace("\ufeff", "").split()) for cell in header.line.cells]
    names, top = ([""] * len(names), 0) if header.is_data else (names, header.line.number)
    # An unnamed column counts only where something is in it.
    used = {i for i, cell in enumerate(names) if cell}
    if len(used) < len(names):
        for line in (line for line in lines() if line.number > top):
            used.update(i for i, cell in enumerate(line.cells[: len(names)]) if cell.strip())
    columns: dict[str, int] = {}
    repeated = set()
    for i in sorted(used):
        place = numbers[i] if numbers else i + 1
        column = names[i] or f"column {place}"
        while column in columns:
            repeated.add(column)
            column = f"{column} ({place})"
        columns[column] = i

    def rows() -> Iterator[Row]:
        for number, cells, error in lines():
            if number <= top or (len(names) > 1 and [c.strip("\ufeff ") for c in cells] == names):
                continue  # files joined end to end repeat their header
            if len(names) > 1 and cells == ["```"]:
                continue  # it closes a table that was copied from Markdown
            if (
                not any(cell.strip() for cell in cells)
                and not error
                and not (delimiter and cells == [""] * len(names) == [""])
            ):
                continue
            if not error and delimiter and any(cell.strip() for cell in cells[len(names) :]):
                error = (
                    f"it has {len(cells)} cells and the first row has {len(names)}; quote cells that hold {delimiter!r}"
                )
            yield Row(f"row {number}", {c: cells[i] if i < len(cells) else "" for c, i in columns.items()}, error)

    return Table(
        name=name,
        columns=list(columns),
        rows=rows,
        is_grid=True,
        has_header=not header.is_data,
        decimal_commas=delimiter in (";", ""),
        repeated=frozenset(repeated),
    )
