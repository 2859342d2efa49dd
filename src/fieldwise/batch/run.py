"""One run: read the rows, answer those that the journal lacks, and write the finished file in one step."""

import hashlib
import os
import random
from collections.abc import Callable, Iterator
from contextlib import AbstractContextManager, closing
from pathlib import Path
from typing import Any

from fieldwise.batch.drifting import DriftCheck
from fieldwise.batch.rows import Rows, RunRequest, Tally, in_batches
from fieldwise.batch.worker import Answerer
from fieldwise.core.atomic import replacing
from fieldwise.core.errors import InputError
from fieldwise.files.columns import AnsweredRow, Columns
from fieldwise.files.table import Table
from fieldwise.files.writers import writer_for
from fieldwise.schema.plan import compile_plan
from fieldwise.schema.sources.reading import Stored
from fieldwise.store.journal import Journal, journal_path, open_journal


def run_file(
    request: RunRequest,
    answer: Answerer,
    on_progress: Callable[[Tally], None] = lambda tally: None,
    drift: DriftCheck | None = None,
) -> Tally:
    """All that can be refused without a model is refused before one is loaded."""
    output, stamp = request.output, _stamp(request.source)
    writer_for(output)
    if output.is_dir() or (output.exists() and os.path.exists(request.source) and output.samefile(request.source)):
        raise InputError(f"{output} is {'a folder' if output.is_dir() else 'the input'}; name another output file")
    output.parent.mkdir(parents=True, exist_ok=True)
    with open_journal(output, restart=request.restart) as journal, _open_input(request, journal) as table:
        _protect(request, journal)
        rows = Rows(table, request, journal.resumed())
        tally = rows.tally
        writer_for(output, tally.rows)
        if os.path.isdir(request.source):
            journal.name_rows(Path(request.source), table)
        journal.insist_on({"input": table.digest(), "encoding": table.encoding, "no_header": request.no_header})
        journal.insist_on({"text_columns": tally.text_columns, "rows": tally.rows})
        tally.resumed = tally.done = journal.count()
        facts = None
        pending = (item for _, item in rows.items(skip=lambda number: journal.has(rows.key(number))))
        with closing(answer(in_batches(pending), journal.resumed())) as answers:
            for answered in answers:
                if answered.facts != facts:  # also between two machines of a cluster
                    journal.insist_on(facts := answered.facts)
                journal.record((rows.key(number), outcome) for number, outcome in answered.outcomes)
                tally.advance(answered)
                on_progress(tally)
        if earlier := journal.fact("reading_changed_after"):
            tally.notes.append(
                f"This version reads texts otherwise than the one that began the run: the first {earlier:,} rows keep "
                f"their answers, and the reading changed at row {earlier + 1:,}. --restart reads them all alike."
            )
        drift = drift or DriftCheck()
        drift.test(lambda: _texts(table, rows, journal))
        _publish(request, journal, table, _answered_rows(rows, journal, request.audit, drift))
    if _stamp(request.source) != stamp:
        tally.notes.append(f"{table.name} changed during the run; these are its rows as they were at the start.")
    return tally


def _stamp(source: str) -> tuple[int, int] | None:
    return (os.stat(source).st_mtime_ns, os.stat(source).st_size) if os.path.isfile(source) else None


def _open_input(request: RunRequest, journal: Journal) -> AbstractContextManager[Table]:
    path = journal_path(request.output)
    ours = [request.output, _draft_path(request.output), path, path.with_name(path.name + "-journal")]
    return request.open_input(documents=journal.fact("documents") is not False or not journal.count(), ours=ours)


def _texts(table: Table, rows: Rows, journal: Journal) -> Iterator[tuple[int, Any]]:
    """A document's text is in the journal, so it is not read again."""
    if not (table.files and rows.tally.text_columns == ["text"]):
        return ((item.row, item.text) for _, item in rows.items() if not item.error)
    outcomes = ((number, journal.outcome(rows.key(number))) for number in range(1, rows.tally.rows + 1))
    return ((number, outcome["text"]) for number, outcome in outcomes if "text" in outcome)


def _answered_rows(rows: Rows, journal: Journal, audit: int, drift: DriftCheck) -> Iterator[AnsweredRow]:
    # Drawn without looking at any answer, and the same for the same input.
    tally = rows.tally
    answered = tally.rows - journal.count(failed_only=True)
    sample = set(random.Random(journal.fact("input")).sample(range(answered), min(audit, answered)))
    for index, source in enumerate(rows.sources()):
        outcome = drift.marked(index + 1, journal.outcome(rows.key(index + 1)))
        yield rows.answered(index + 1, source, outcome, audit=index - tally.errors in sample)


def _protect(request: RunRequest, journal: Journal) -> None:
    """The one file that may be replaced unasked is this run's own, if it died just after publishing it."""
    if request.output.exists() and not request.overwrite:
        published = journal.fact("output")
        if published is None or published != _digest(request.output):
            raise InputError(f"{request.output} exists; pass --overwrite to replace it, or name another output")


def _draft_path(output: Path) -> Path:
    return output.with_name(f".{output.name}.draft")


def _publish(request: RunRequest, journal: Journal, table: Table, rows: Iterator[AnsweredRow]) -> None:
    output = request.output
    _protect(request, journal)  # one may have appeared since the run began
    extras = {name: bool(journal.fact(name)) for name in ("evidence", "fallback")}
    try:
        with replacing(output, _draft_path(output).name) as draft:
            writer_for(output)(draft, Columns(table, compile_plan(Stored(journal.fact("schema"))), **extras), rows)
            journal.note({"output": _digest(draft)})
    except OSError as error:
        raise InputError(
            f"cannot write {output} ({error.strerror or error}); every answer is kept in {journal.path}, "
            "so mend that and run this again"
        ) from error
    journal.is_spent = True


def _digest(path: Path) -> str:
    with path.open("rb") as file:
        return hashlib.file_digest(file, "sha256").hexdigest()
