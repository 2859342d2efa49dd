"""Which columns hold a row's text and its id."""

import re
from collections.abc import Collection, Sequence
from itertools import islice
from typing import Any

from fieldwise.core.errors import InputError
from fieldwise.files.table import TEXT_NAMES, Row, Table, cell_text, count_words, is_blank, listed, loose

RowText = str | dict[str, Any] | list[Any]

_SAMPLE_ROWS = 200
_PROSE_WORDS = 3  # a column of prose has at least this many words in an average filled cell
# One of these makes a name of two words.
_NOUNS = TEXT_NAMES | {"column", "note", "question", "answer", "response", "request", "title", "subject", "summary"}


def column_names(given: str | Sequence[str] | None) -> list[str]:
    """Every name that `given` could mean, since a comma may part two names or be part of one."""
    names = [given] if isinstance(given, str) else list(given or ())
    return [*names, *(part for name in names for part in name.split(",") if "," in name)]


def text_columns_of(table: Table, given: str | Sequence[str] | None, others: Collection[str] = ()) -> list[str]:
    """The columns named in `given`, or else the only one that makes sense. `others` are known not to be texts."""
    if given:
        names = [given] if isinstance(given, str) else given
        parts = [part for name in names for part in ([name] if table.find(name) else name.split(","))]
        return list(dict.fromkeys(table.require(part.strip()) for part in parts))
    candidates = [column for column in table.columns if column not in others]
    if column := table.find("text", candidates):
        return [column]
    sample = list(islice(table.rows(), _SAMPLE_ROWS))
    if not sample:
        raise no_rows(table)
    prose = [column for column in candidates if _is_prose([row.cells.get(column) for row in sample])]
    named = [column for column in candidates if loose(column) in TEXT_NAMES]
    worded = [
        c for c in candidates if any(re.search(r"[^\W\d]{2}", cell_text(row.cells.get(c))[:1000]) for row in sample)
    ]
    if prose and set(prose).isdisjoint(named):  # long names and addresses pass for prose beside short messages
        prose += [column for column in named if column in worded]
    rest = [column for column in candidates if not _is_id(column)]
    found = prose or named or [column for column in worded if rest == [column]]
    if len(found) != 1:
        choices = listed(found or table.columns)
        raise InputError(
            f"cannot tell which column of {table.name} holds the text; name one or more of {choices} with --text"
            + ", or pass --no-header if its first row is data" * (table.is_grid and table.has_header and not named)
        )
    if table.is_grid and table.has_header and not _is_header(table, found[0], sample, others):
        raise InputError(
            f"{table.name} seems to have no header, as its first row holds {found[0][:60]!r}; "
            "pass --no-header, or else name that column with --text"
        )
    return found


def no_rows(table: Table) -> InputError:
    remedy = "add some texts" + ", or pass --no-header if that row is one" * table.is_grid
    return InputError(f"{table.name} has no rows below its header; {remedy}")


def _is_prose(cells: list[Any]) -> bool:
    filled = [cell for cell in cells if isinstance(cell, str) and cell.strip()]
    return bool(filled) and sum(map(count_words, filled)) >= _PROSE_WORDS * len(filled)


def _is_header(table: Table, text_column: str, sample: list[Row], others: Collection[str]) -> bool:
    """Whether the row that names the columns cannot be the first of the texts."""
    if others or loose(text_column) in TEXT_NAMES:
        return True
    votes = 0
    for column in (column for column in table.columns if column != text_column):
        cells = [cell for row in sample if (cell := row.cells.get(column, "").strip())]
        has_figures = bool(cells) and all(re.search(r"\d", cell) for cell in cells)
        is_data = column in cells or (has_figures and _shape(column) in map(_shape, cells))
        votes += -1 if is_data else has_figures or _is_id(column)
    if votes:
        return votes > 0
    words = text_column.split()
    if count_words(text_column) >= _PROSE_WORDS or re.search(r"[.!?,\u3002\uff01\uff1f]$", text_column):
        return False
    return len(words) == 1 or text_column.istitle() or any(loose(word).rstrip("s") in _NOUNS for word in words)


def _shape(cell: str) -> str:
    return re.sub(r"\d+", "0", cell[:100])


def _is_id(column: str) -> bool:
    return re.search(r"(?i:(^|[\s_\-.])id)$|[a-z]I[dD]$", column) is not None


def id_column_of(table: Table, given: str | None) -> str | None:
    """The column named in `given`, or `id`, or one such as `ticket_id` that is the first column or the only id."""
    if given:
        return table.require(given)
    ids = [column for column in table.columns if _is_id(column)]
    return table.find("id") or (ids[0] if len(ids) == 1 or (ids and table.columns[0] in ids) else None)


def text_of(row: Row, columns: Sequence[str]) -> RowText:
    """One column is the text itself. Several are a record, which the model is shown as JSON."""
    if row.error:
        raise InputError(f"{row.place}: {row.error}")
    cells = {column: cell for column in columns if not is_blank(cell := row.cells.get(column)) and cell not in ([], {})}
    if not cells:
        raise InputError(f"{row.place}: the text is empty; fill in {listed(columns)} or remove the row")
    if len(columns) > 1:
        return {column.strip().lower(): _plain(cell, strip=True) for column, cell in cells.items()}
    return _plain(cells[columns[0]], strip=False)


def _plain(cell: Any, *, strip: bool) -> RowText:
    if isinstance(cell, dict | list):
        return cell
    return cell_text(cell).strip() if strip else cell_text(cell)
