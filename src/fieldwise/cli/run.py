"""`fieldwise run`."""

from __future__ import annotations

import re
import sys
import tempfile
import time
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from functools import partial
from pathlib import Path
from typing import TYPE_CHECKING, Annotated, Any

import typer

from fieldwise.cli import common
from fieldwise.cli.flags import READING, Flags, takes

if TYPE_CHECKING:
    from fieldwise.batch.run import Tally
    from fieldwise.task.pipeline import Pipeline

_RAY_ADDRESS = re.compile(r"auto|local|ray://.+|[\w.\-\[\]:]+:\d+")


@takes(*READING)
def run(
    flags: Flags,
    schema: common.SchemaArgument,
    file: Annotated[
        str,
        typer.Argument(
            metavar="FILE",
            help="CSV, TSV, JSON Lines, JSON, Parquet, xlsx, a folder of texts, or - for standard input.",
        ),
    ],
    output: Annotated[Path, typer.Option("--output", "-o", help="The result: a .jsonl, .csv or .parquet file.")],
    address: Annotated[
        str | None, typer.Argument(metavar="[ADDRESS]", help="After --ray: a cluster's HOST:PORT, or auto.")
    ] = None,
    text: Annotated[
        list[str] | None,
        typer.Option("--text", metavar="COLS", help="The columns that hold the text, with commas between."),
    ] = None,
    id_column: Annotated[
        str | None, typer.Option("--id", metavar="COL", help="The column that names each row.")
    ] = None,
    audit: Annotated[
        int,
        typer.Option(
            "--audit", metavar="N", min=0, help="Also mark N random rows for review, for fit to calibrate on."
        ),
    ] = 0,
    overwrite: Annotated[bool, typer.Option("--overwrite", help="Replace an existing result.")] = False,
    restart: Annotated[
        bool, typer.Option("--restart", help="Discard an unfinished run instead of resuming it.")
    ] = False,
    ray: Annotated[bool, typer.Option("--ray", help="Run on Ray Data: at ADDRESS, or else on a local Ray.")] = False,
    workers: Annotated[
        int | None, typer.Option("--workers", min=1, help="Ray actors, each with a model.", show_default="all that fit")
    ] = None,
) -> None:
    """Fill a schema from every row of a file. The same command resumes an unfinished run."""
    schema, file, address = _sort_arguments(schema, file, address, ray)
    if workers and not ray:
        raise typer.BadParameter("it counts Ray actors, so add --ray", param_hint="--workers")
    from fieldwise.batch.run import RunRequest, run_file
    from fieldwise.batch.worker import answer_here

    answer = partial(answer_here, partial(flags.open_pipeline, schema))
    if ray:
        from fieldwise.batch.ray_data import answer_on_ray
        from fieldwise.runtimes.loading import reserves_gpu

        # A bad schema should not have to wait for Ray to start.
        flags.read_task(schema)
        address = address or "local"
        opener = partial(flags.open_pipeline, schema) if address == "local" else _travelling(flags, schema)
        pool: dict[str, Any] = {"workers": workers, "threads": flags.threads, "use_gpus": reserves_gpu(flags.runtime)}
        answer = partial(answer_on_ray, opener, address=address, **pool)
    request = RunRequest(
        source=file, output=output, text=text or (), id=id_column, audit=audit, overwrite=overwrite, restart=restart
    )
    started = time.monotonic()
    try:
        with _progress(is_text_named=bool(text)) as show:
            tally = run_file(request, answer, show)
    except KeyboardInterrupt:
        print("Stopped. The same command goes on from here.", file=sys.stderr)
        raise typer.Exit(130) from None
    print(_summary(tally, output, time.monotonic() - started), file=sys.stderr)
    if tally.errors:
        raise typer.Exit(3)


def _sort_arguments(schema: str, file: str, address: str | None, ray: bool) -> tuple[str, str, str | None]:
    """Typer has no option with an optional value, so the address is an argument, wherever `--ray` stood."""
    if address is None:
        return schema, file, None
    arguments = [schema, file, address]
    found = [argument for argument in arguments if _RAY_ADDRESS.fullmatch(argument)]
    if not ray or not found:
        raise typer.BadParameter(f"{address!r} is one argument too many; give one FILE, and after --ray a HOST:PORT")
    arguments.remove(found[-1])
    return arguments[0], arguments[1], found[-1]


def _travelling(flags: Flags, schema: str) -> Callable[..., Pipeline]:
    """Opens the schema on a machine that does not have its file."""
    place, colon, class_name = schema.rpartition(":") if ".py:" in schema else (schema, "", "")
    return partial(_open_copy, flags, Path(place).name, Path(place).read_bytes(), colon + class_name)


def _open_copy(flags: Flags, name: str, content: bytes, class_suffix: str, **options: Any) -> Pipeline:
    with tempfile.TemporaryDirectory() as folder:
        (Path(folder) / name).write_bytes(content)
        return flags.open_pipeline(str(Path(folder) / name) + class_suffix, **options)


@contextmanager
def _progress(*, is_text_named: bool) -> Iterator[Callable[[Tally], None]]:
    """The bar starts with the first answers, since loading a model has bars of its own."""
    from rich import progress
    from rich.console import Console

    bar = progress.Progress(
        progress.BarColumn(),
        progress.MofNCompleteColumn(),
        progress.TextColumn("rows, {task.fields[rate]}"),
        progress.TimeRemainingColumn(),
        progress.TextColumn("left"),
        console=Console(stderr=True),
        speed_estimate_period=600,
        transient=True,
        disable=not sys.stderr.isatty(),
    )

    def show(tally: Tally) -> None:
        if not bar.tasks:
            if not is_text_named and (column := tally.text_columns[0]).lower() != "text":
                print(f"Reading the column {column!r}; --text names another.", file=sys.stderr)
            if tally.resumed:
                print(f"Resuming after {tally.resumed:,} of {tally.rows:,} rows.", file=sys.stderr)
            bar.add_task("", total=tally.rows, completed=tally.resumed, rate="")
            bar.start()
        task = bar.tasks[0]
        bar.advance(task.id, tally.done - task.completed)
        bar.update(task.id, rate=f"{task.speed:,.2f} a second," if task.speed else "")

    try:
        yield show
    finally:
        if bar.live.is_started:
            bar.stop()


def _summary(tally: Tally, output: Path, seconds: float) -> str:
    def counted(number: int, noun: str) -> str:
        return f"{number:,} {noun}{'s' * (number != 1)}"

    parts = [counted(tally.errors, "error"), f"{tally.flagged:,} flagged for review ({tally.flagged / tally.rows:.1%})"]
    parts += [f"{tally.audited:,} marked for audit"] * bool(tally.audited)
    lines = [
        f"Wrote {counted(tally.rows, 'row')} to {output} in {seconds:,.1f} s, "
        f"reading {', '.join(tally.text_columns)}: {', '.join(parts)}."
    ]
    return "\n".join(lines + [f"The first error is at {tally.first_error}"] * bool(tally.errors))
