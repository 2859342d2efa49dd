"""One run: read the rows, answer those that the journal lacks, and write the finished file in one step."""

import hashlib
import os
import random
from collections.abc import Callable, Iterator, Sequence
from contextlib import closing
from dataclasses import dataclass
from itertools import islice
from pathlib import Path

from fieldwise.batch.journal import Journal, open_journal
from fieldwise.batch.worker import BATCH_ROWS, Answerer, Item
from fieldwise.core.errors import InputError
from fieldwise.files.sources import open_table
from fieldwise.files.table import Table, is_blank
from fieldwise.files.texts import column_names, id_column_of, text_columns_of, text_of
from fieldwise.files.writers import AnsweredRow, writer_for
from fieldwise.schema.plan import compile_plan


@dataclass(frozen=True, slots=True, kw_only=True)
class RunRequest:
    source: str
    output: Path
    text: Sequence[str] = ()
    id: str | None = None
    audit: int = 0
    overwrite: bool = False
    restart: bool = False


@dataclass(slots=True)
class Tally:
    """`flagged` counts answered rows with a reason of their own, so neither errors nor the audit sample."""

    text_columns: list[str]
    rows: int
    resumed: int
    done: int
    errors: int = 0
    flagged: int = 0
    audited: int = 0
    first_error: str | None = None


def run_file(request: RunRequest, answer: Answerer, on_progress: Callable[[Tally], None] = lambda tally: None) -> Tally:
    """All that can be refused without a model is refused before one is loaded."""
    output = request.output
    writer_for(output)
    if output.is_dir() or (output.exists() and os.path.exists(request.source) and output.samefile(request.source)):
        raise InputError(f"{output} is {'a folder' if output.is_dir() else 'the input'}; name another output file")
    output.parent.mkdir(parents=True, exist_ok=True)
    with (
        open_table(request.source, column_names([*request.text, *filter(None, [request.id])])) as table,
        open_journal(output, restart=request.restart) as journal,
    ):
        _protect(request, journal)
        id_column = id_column_of(table, request.id)
        columns = text_columns_of(table, request.text)
        digest = table.digest()
        journal.insist_on({"input": digest, "text_columns": columns})
        tally = Tally(columns, sum(1 for _ in table.rows()), resumed=journal.count(), done=journal.count())
        if not tally.rows:
            raise InputError(f"{table.name} has no rows below its header; add some texts")
        journal.insist_on({"rows": tally.rows})
        pending = (item for item in _items(table, columns) if not journal.has(item.row))
        facts = None
        with closing(answer(iter(lambda: list(islice(pending, BATCH_ROWS)), []), journal.resumed())) as answers:
            for answered in answers:
                if answered.facts != facts:  # also between two machines of a cluster
                    journal.insist_on(facts := answered.facts)
                journal.record(answered.outcomes)
                tally.done += len(answered.outcomes)
                on_progress(tally)
        if table.digest() != digest:
            raise InputError(f"{table.name} changed during the run; restore it, or pass --restart to start over")
        _publish(request, journal, table, _answered_rows(table, journal, id_column, request.audit, tally))
    return tally


def _items(table: Table, columns: list[str]) -> Iterator[Item]:
    for number, row in enumerate(table.rows(), 1):
        try:
            yield Item(number, row.place, text_of(row, columns), None)
        except InputError as error:
            yield Item(number, row.place, None, str(error))


def _answered_rows(
    table: Table, journal: Journal, id_column: str | None, audit: int, tally: Tally
) -> Iterator[AnsweredRow]:
    # Drawn without looking at any answer, and the same for the same input.
    answered = tally.rows - journal.count(failed_only=True)
    sample = set(random.Random(journal.fact("input")).sample(range(answered), min(audit, answered)))
    for index, (row, outcome) in enumerate(zip(table.rows(), journal.outcomes(), strict=True)):
        error = outcome.get("error")
        is_audited = not error and index - tally.errors in sample
        tally.errors += bool(error)
        tally.first_error = tally.first_error or error
        tally.flagged += outcome.get("needs_review", False)
        tally.audited += is_audited
        row_id = row.cells.get(id_column) if id_column else index + 1
        row_id = None if is_blank(row_id) else row_id.strip() if isinstance(row_id, str) else row_id
        try:
            text = text_of(row, tally.text_columns)
        except InputError:
            text = None
        yield AnsweredRow(row, row_id, text, outcome, is_audited)


def _protect(request: RunRequest, journal: Journal) -> None:
    """The one file that may be replaced unasked is this run's own, if it died just after publishing it."""
    if request.output.exists() and not request.overwrite:
        published = journal.fact("output")
        if published is None or published != _digest(request.output):
            raise InputError(f"{request.output} exists; pass --overwrite to replace it, or name another output")


def _publish(request: RunRequest, journal: Journal, table: Table, rows: Iterator[AnsweredRow]) -> None:
    output = request.output
    draft = output.with_name(f".{output.name}.draft")
    _protect(request, journal)  # one may have appeared since the run began
    try:
        writer_for(output)(draft, table, compile_plan(journal.fact("schema")), rows)
        with draft.open("r+b") as file:
            os.fsync(file.fileno())
        journal.note({"output": _digest(draft)})
        draft.replace(output)
        _sync_folder(output.parent)
    except OSError as error:
        raise InputError(
            f"cannot write {output} ({error.strerror or error}); every answer is kept in {journal.path}, "
            "so mend that and run this again"
        ) from error
    finally:
        draft.unlink(missing_ok=True)
    journal.is_spent = True


def _sync_folder(folder: Path) -> None:
    """The new name must be on disk before the journal goes."""
    if os.name == "posix":
        descriptor = os.open(folder, os.O_RDONLY)
        try:
            os.fsync(descriptor)
        finally:
            os.close(descriptor)


def _digest(path: Path) -> str:
    with path.open("rb") as file:
        return hashlib.file_digest(file, "sha256").hexdigest()
