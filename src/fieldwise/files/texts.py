"""Which columns hold a row's text and its id."""

import re
from collections.abc import Collection, Sequence
from itertools import islice
from typing import Any

from fieldwise.core.errors import InputError
from fieldwise.files.table import TEXT_NAMES, Row, Table, cell_text, is_blank, listed, loose

RowText = str | dict[str, Any] | list[Any]

_SAMPLE_ROWS = 200
_PROSE_WORDS = 3  # a column of prose has at least this many words in an average filled cell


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
        raise InputError(f"{table.name} has no rows below its header; add some texts")
    prose = [column for column in candidates if _is_prose([row.cells.get(column) for row in sample])]
    named = [column for column in candidates if loose(column) in TEXT_NAMES]
    worded = [c for c in candidates if any(re.search(r"[^\W\d]{2}", cell_text(row.cells.get(c))) for row in sample)]
    if prose and set(prose).isdisjoint(named):  # long names and addresses pass for prose beside short messages
        prose += [column for column in named if column in worded]
    rest = [column for column in candidates if not _is_id(column)]
    found = prose or named or [column for column in worded if rest == [column]]
    if len(found) != 1:
        choices = listed(found or table.columns)
        raise InputError(
            f"cannot tell which column of {table.name} holds the text; name one or more of {choices} with --text"
        )
    if table.is_grid and len(found[0].split()) >= _PROSE_WORDS:
        raise InputError(
            f"{table.name} seems to have no header, as its first row holds {found[0][:60]!r}; "
            "add a row of column names, or name that column with --text"
        )
    return found


def _is_prose(cells: list[Any]) -> bool:
    filled = [cell for cell in cells if isinstance(cell, str) and cell.strip()]
    # Scripts that put no spaces between words have about a word in every two characters.
    words = sum(len(re.findall(r"[\u0e00-\u0eff\u3040-\u9fff]{2}|[^\W\d_]+\S*", cell)) for cell in filled)
    return bool(filled) and words >= _PROSE_WORDS * len(filled)


def _is_id(column: str) -> bool:
    return re.search(r"(?i:(^|[\s_\-.])id)$|[a-z]I[dD]$", column) is not None


def id_column_of(table: Table, given: str | None) -> str | None:
    """The column named in `given`, or `id`, or one such as `ticket_id` that is the first column or the only id."""
    if given:
        return table.require(given)
    ids = [column for column in table.columns if _is_id(column)]
    return table.find("id") or (ids[0] if len(ids) == 1 or table.columns[0] in ids else None)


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
