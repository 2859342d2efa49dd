"""Which columns hold a row's text and its id."""

import re
from collections.abc import Collection, Sequence
from contextlib import suppress
from dataclasses import dataclass
from decimal import Decimal
from itertools import islice
from typing import Any

from fieldwise.core.document import Document
from fieldwise.core.errors import InputError
from fieldwise.files.cells import read_number
from fieldwise.files.layout import RECORD_COLUMNS, column_name
from fieldwise.files.table import (
    TEXT_NAMES,
    Amended,
    Row,
    StoredNumber,
    Table,
    cell_text,
    composed,
    count_words,
    is_blank,
    listed,
    loose,
)
from fieldwise.schema.mentions import comparisons, descriptions_of, names_column
from fieldwise.schema.plan import Plan

RowText = str | dict[str, Any] | list[Any]

_SAMPLE_ROWS = 200
_PROSE_WORDS = 3  # a column of prose has at least this many words in an average filled cell
# One of these makes a short cell a column's name.
_NOUNS = TEXT_NAMES | {
    "column", "note", "question", "answer", "response", "request", "title", "subject", "summary", "verbatim",
    "utterance", "sentence", "query", "tweet", "post", "prompt", "input", "email", "ticket", "complaint", "transcript",
    "narrative", "detail", "remark", "document", "headline", "kommentar", "nachricht", "texte", "commentaire", "texto",
    "comentario", "mensaje", "testo", "tekst",
}  # fmt: skip


@dataclass(frozen=True, slots=True)
class Needs:
    """What a task wants of a row beside its text."""

    plan: Plan
    today: str | None = None  # the column that holds the date
    fitted_on: Sequence[str] | None = None  # the columns of a fit's texts, which stand for what descriptions name


class Operand(str):
    """The name of a column that expressions read, so that its numbers must reach them as they are meant."""

    decimal_commas = False


def column_names(given: str | Sequence[str] | None) -> list[str]:
    """Every name that `given` could mean, since a comma may part two names or be part of one."""
    names = [given] if isinstance(given, str) else list(given or ())
    return [*names, *(part for name in names for part in name.split(",") if "," in name)]


def text_columns_of(
    table: Table, given: str | Sequence[str] | None, others: Collection[str] = (), needs: Needs | None = None
) -> list[str]:
    """The columns named in `given`, or else the only one that makes sense, and those that the task `needs`.

    `others` are known not to be texts.
    """
    if needs is None or table.files:
        return _texts(table, given, others)
    needed = needed_columns(table, needs, others, is_chosen=bool(given))
    try:
        texts = _texts(table, given, others)
    except InputError:
        if given or not needs.plan.columns or not needed:
            raise
        # A table for rules may have no prose, or several columns of it.
        texts = [column for column in _free_columns(table, needs.plan, others) if not _is_id(column)]
    return with_needed(texts, needed)


def with_needed(texts: Sequence[str], needed: Sequence[str]) -> list[str]:
    """A lone column named `text` stays a plain text, which expressions see as `input.text`."""
    columns = [*(column for column in needed if column not in texts), *texts]
    operands: dict[str, str] = {column: column for column in needed if loose(column) != "text"}
    return [operands.get(column, column) for column in columns]


def needed_columns(table: Table, needs: Needs, others: Collection[str] = (), *, is_chosen: bool) -> list[str]:
    """In the table's order. Where the texts were chosen by name, a common word in a description adds no column."""
    operands = {column for name in needs.plan.columns if (column := table.find(name))}
    operands |= {table.require(needs.today)} if needs.today else set()
    if needs.fitted_on is not None:
        named = {column for name in needs.fitted_on if (column := table.find(name))}
    else:
        free, sample = _free_columns(table, needs.plan, others), list(islice(table.rows(), _SAMPLE_ROWS))
        cells = {column: [cell for row in sample if not is_blank(cell := row.cells.get(column))] for column in free}
        numeric = [column for column in free if sum(map(is_numeric, cells[column])) > len(cells[column]) / 2]
        named = {each.column for field in needs.plan.fields for each in comparisons(field, numeric)}
        for description in (text for field in needs.plan.fields for text in descriptions_of(field)):
            found = [column for column in free if loose(column) not in TEXT_NAMES and names_column(description, column)]
            if not is_chosen or any(c in numeric or ("_" in c and c in description) for c in found):
                named.update(found)
    return [_operand(c, table) if c in operands else c for c in table.columns if c in operands or c in named]


def _operand(column: str, table: Table) -> Operand:
    operand = Operand(column)
    operand.decimal_commas = table.decimal_commas
    return operand


def _free_columns(table: Table, plan: Plan, others: Collection[str]) -> list[str]:
    """Without those that may hold answers, which the model must not be shown."""
    answers = {loose(name) for name in (*RECORD_COLUMNS, "id", "label", "labels")}
    answers |= {loose(column_name(field.path)) for field in plan.all_fields}
    return [c for c in table.columns if c not in others and c not in table.repeated and loose(c) not in answers]


def is_numeric(cell: Any) -> bool:
    """Also where it is not clear which number it is."""
    if isinstance(cell, str):
        return re.fullmatch(r"\W{0,3}\d[\d,.' ]{0,30}\W{0,3}", cell) is not None
    return isinstance(cell, int | float | Decimal) and not isinstance(cell, bool)


def _texts(table: Table, given: str | Sequence[str] | None, others: Collection[str]) -> list[str]:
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
    return any(loose(word).rstrip("s") in _NOUNS for word in words)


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
        state = "struck out" if any(isinstance(row.cells.get(column), Amended) for column in columns) else "empty"
        raise InputError(f"{row.place}: the text is {state}; fill in {listed(columns)} or remove the row")
    if len(columns) > 1 or isinstance(columns[0], Operand):
        cells |= {c: _exact(cell, c, row.place) for c, cell in cells.items() if isinstance(c, Operand)}
        return {column.strip().lower(): _plain(cell, strip=True) for column, cell in cells.items()}
    return _plain(cells[columns[0]], strip=False)


def in_record(document: Document, place: str) -> str:
    """A document as one cell among others, where nothing could flag what was not surely read."""
    if document.left_out or document.doubts:
        raise InputError(f"{place}: not all of it was surely read, which a row of columns cannot flag; read it alone")
    return document.standing_text


def _exact(cell: Any, column: Operand, place: str) -> Any:
    """A sheet may show a number rounded, and where commas are decimal, 18.250 may be thousands."""
    if isinstance(cell, StoredNumber):
        with suppress(InputError):
            return read_number(cell, decimal_commas=False)
    elif column.decimal_commas and isinstance(cell, str) and re.fullmatch(r"\W*[1-9]\d{0,2}\.\d{3}\W*", cell):
        try:
            return read_number(cell.strip(), decimal_commas=True)
        except InputError as error:
            raise InputError(f"{place}, column {column!r}: {error}") from None
    return cell


def _plain(cell: Any, *, strip: bool) -> RowText:
    if not isinstance(cell, dict | list):
        cell = cell_text(cell).strip() if strip else cell_text(cell)
    plain: RowText = composed(cell)
    return plain
