"""A run's input on its way to the workers, and each row joined to its outcome."""

from collections.abc import Callable, Iterable, Iterator, Sequence
from contextlib import AbstractContextManager, suppress
from dataclasses import dataclass, field, replace
from itertools import islice
from pathlib import Path
from typing import Any

from fieldwise.batch.worker import BATCH_ROWS, Answers, Item
from fieldwise.core.errors import InputError
from fieldwise.files.columns import UNFAMILIAR, AnsweredRow
from fieldwise.files.sources import open_table
from fieldwise.files.table import DocumentFile, Row, Table, is_blank
from fieldwise.files.texts import Needs, column_names, id_column_of, in_record, no_rows, text_columns_of, text_of

Source = Row | DocumentFile


@dataclass(frozen=True, slots=True, kw_only=True)
class RunRequest:
    source: str
    output: Path
    text: Sequence[str] = ()
    id: str | None = None
    encoding: str | None = None
    no_header: bool = False
    audit: int = 0
    overwrite: bool = False
    restart: bool = False
    needs: Needs | None = None

    def open_input(self, **options: Any) -> AbstractContextManager[Table]:
        wanted = column_names([*self.text, *filter(None, [self.id])])
        return open_table(self.source, wanted, encoding=self.encoding, header=not self.no_header, **options)


@dataclass(slots=True)
class Tally:
    """`flagged` counts answered rows with a reason of their own, so neither errors nor the audit sample."""

    text_columns: list[str]
    rows: int
    notes: list[str] = field(default_factory=list)
    resumed: int = 0
    done: int = 0
    errors: int = 0
    flagged: int = 0
    audited: int = 0
    unfamiliar: int = 0
    fallbacks: int = 0
    first_error: str | None = None

    def advance(self, answers: Answers) -> None:
        self.done += len(answers.outcomes)
        self.notes += [note for note in answers.notes if note not in self.notes]


class Rows:
    """Rows are numbered from 1. A document is read once, when its turn comes."""

    def __init__(self, table: Table, request: RunRequest, resumed: dict[str, Any] | None = None) -> None:
        self._table, self._is_folder = table, Path(request.source).is_dir()
        needs = request.needs
        if needs and resumed:  # it goes on with the columns that it began with
            needs = replace(needs, fitted_on=resumed.get("text_columns", ()))
        self._id_column = id_column_of(table, request.id)
        self._columns = text_columns_of(table, request.text, needs=needs)
        self.tally = Tally(self._columns, sum(1 for _ in self.sources()), list(table.notes))
        if not self.tally.rows:
            raise no_rows(table)

    def sources(self) -> Iterable[Source]:
        return self._table.files or self._table.rows()

    def key(self, number: int) -> int | str:
        """What an unfinished run knows the row by."""
        return self._table.files[number - 1].place if self._is_folder else number

    def items(self, skip: Callable[[int], bool] = lambda number: False) -> Iterator[tuple[Source, Item]]:
        for number, source in enumerate(self.sources(), 1):
            if skip(number):
                continue
            try:
                yield source, Item(number, source.place, self._text(source), None)
            except InputError as error:
                yield source, Item(number, source.place, None, str(error))

    def _text(self, source: Source) -> Any:
        if isinstance(source, Row) or "text" not in self._columns:
            return text_of(_row(source), self._columns)
        try:
            document = source.read()
        except InputError as error:
            raise InputError(f"{source.place}: {source.cause(error)}") from None
        if self._columns == ["text"]:
            return document
        return text_of(
            Row(source.place, {"id": source.place, "text": in_record(document, source.place)}), self._columns
        )

    def answered(self, number: int, source: Source, outcome: dict[str, Any], *, audit: bool) -> AnsweredRow:
        """Also counts it in the tally."""
        tally, error = self.tally, outcome.get("error")
        audit = audit and not error
        codes = [reason["code"] for reason in outcome.get("review_reasons", ())]
        for reason in outcome.get("review_reasons", ()):
            if reason["code"] == "uncertain" and "detail" in reason:  # about the schema, so the same in every row
                note = f"{reason['field']} is flagged: {reason['detail']}."
                tally.notes += [] if note in tally.notes else [note]
        tally.errors += bool(error)
        tally.first_error = tally.first_error or error
        tally.flagged += bool(codes)
        tally.audited += audit
        tally.unfamiliar += "unfamiliar_text" in codes or UNFAMILIAR in outcome
        tally.fallbacks += outcome.get("source") == "fallback"
        is_known = isinstance(source, DocumentFile) and (error or "text" in outcome)
        row = Row(source.place, {"id": source.place, "text": outcome.get("text")}) if is_known else _row(source)
        row_id = row.cells.get(self._id_column) if self._id_column else number
        row_id = None if is_blank(row_id) else row_id.strip() if isinstance(row_id, str) else row_id
        text = None
        with suppress(InputError):
            text = text_of(row, self._columns)
        return AnsweredRow(row, row_id, text, outcome, audit)


def in_batches(items: Iterator[Item]) -> Iterator[list[Item]]:
    return iter(lambda: list(islice(items, BATCH_ROWS)), [])


def _row(source: Source) -> Row:
    return source.row() if isinstance(source, DocumentFile) else source
