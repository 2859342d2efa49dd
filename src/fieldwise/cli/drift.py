"""`fieldwise drift`."""

import sys
from collections.abc import Iterator
from typing import TYPE_CHECKING, Annotated, Any

import typer

from fieldwise.cli import common
from fieldwise.cli.flags import Flags, takes

if TYPE_CHECKING:
    from fieldwise.files.texts import Needs


@takes("threads")
def drift(
    flags: Flags,
    task: Annotated[str, typer.Argument(metavar="TASK", help="A fitted task file.")],
    file: Annotated[str, typer.Argument(metavar="FILE", help="A table or a folder of new texts.")],
    as_json: common.JsonOption = False,
    text: common.TextColumnsOption = None,
    encoding: common.EncodingOption = None,
    no_header: common.NoHeaderOption = False,
) -> None:
    """Compare new texts with those that a task was fitted on. The exit status is 3 if they differ."""
    from fieldwise.cli.tables import print_report
    from fieldwise.labels.labelled import readable
    from fieldwise.reports import drift as drifting
    from fieldwise.store.task_file import read_task

    pipeline = flags.attach(read_task(task))
    content = drifting.drift(
        pipeline, readable(texts_in(file, text, encoding, no_header, pipeline.task.needs))
    ).to_dict()
    print_report(content, as_json=as_json)
    if content["drifted"]:
        raise typer.Exit(3)


def texts_in(
    file: str, text: str | None, encoding: str | None, no_header: bool, needs: "Needs | None" = None
) -> Iterator[tuple[str, Any]]:
    """Each row's place, and its text or else why it has none."""
    from fieldwise.core.errors import InputError
    from fieldwise.files.sources import open_table
    from fieldwise.files.texts import column_names, text_columns_of, text_of

    with open_table(file, column_names(text), encoding=encoding, header=not no_header) as table:
        columns = text_columns_of(table, text, needs=needs)
        for note in table.notes:
            print("note:", note, file=sys.stderr)
        for row in table.rows():
            try:
                yield row.place, text_of(row, columns)
            except InputError as error:
                yield row.place, InputError(str(error).removeprefix(f"{row.place}: "))
