"""`fieldwise run`."""

from __future__ import annotations

import re
import sys
import time
from collections.abc import Callable, Iterator
from contextlib import contextmanager, suppress
from datetime import timedelta
from functools import partial
from pathlib import Path
from typing import TYPE_CHECKING, Annotated, Any

import typer

from fieldwise.cli import common
from fieldwise.cli.flags import READING, Flags, takes
from fieldwise.core.errors import SchemaError
from fieldwise.core.runtime import DEFAULT_MODEL

if TYPE_CHECKING:
    from fieldwise.batch.rows import Tally
    from fieldwise.read.task import Task

_RAY_ADDRESS = re.compile(r"auto|local|ray://.+|[\w.\-\[\]:]+:\d+")
_LINE_SECONDS = 30  # between lines of progress, where there is no terminal for a bar


@takes(*READING, "fallback")
def run(
    flags: Flags,
    schema: common.SchemaArgument,
    file: Annotated[
        str,
        typer.Argument(
            metavar="FILE",
            help="CSV, TSV, JSON Lines, JSON, Parquet, xlsx, a document or a folder of them, or - for standard input.",
        ),
    ],
    output: Annotated[
        Path, typer.Option("--output", "-o", help="A .jsonl, .csv, .xlsx or .parquet file, or - to stream JSON Lines.")
    ],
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
    encoding: common.EncodingOption = None,
    no_header: common.NoHeaderOption = False,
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
    """Fill a schema from every row of a file. The same command resumes an unfinished run.

    The exit status is 3 if a row failed, or the file is unlike the texts that the task was fitted on.
    """
    schema, file, address = _sort_arguments(schema, file, address, ray)
    if workers and not ray:
        raise typer.BadParameter("it counts Ray actors, so add --ray", param_hint="--workers")
    from fieldwise.batch.drifting import DriftCheck
    from fieldwise.batch.rows import RunRequest
    from fieldwise.batch.run import run_file
    from fieldwise.batch.stream import stream_file
    from fieldwise.batch.worker import answer_here
    from fieldwise.predict.pipeline import Pipeline

    opener: Callable[..., Any] = partial(flags.open_pipeline, schema)
    answer = partial(answer_here, opener)
    if ray:
        from fieldwise.batch.ray_data import answer_on_ray
        from fieldwise.cli.travel import travelling

        can_use_gpu = _can_use_gpu(flags, flags.read_task(schema))  # a bad schema should not wait for Ray to start
        address = address or "local"
        pool: dict[str, Any] = {"workers": workers, "threads": flags.threads, "use_gpus": can_use_gpu}
        answer = partial(
            answer_on_ray, opener if address == "local" else travelling(flags, schema), address=address, **pool
        )
    reading: dict[str, Any] = {"text": text or (), "id": id_column, "encoding": encoding, "no_header": no_header}
    task = None
    with suppress(SchemaError):  # a resumed run may have its own, and else the error comes again
        reading["needs"] = (task := flags.read_task(schema)).needs
    request = RunRequest(source=file, output=output, audit=audit, overwrite=overwrite, restart=restart, **reading)
    is_streamed, started = str(output) == "-", time.monotonic()
    drift = DriftCheck(Pipeline(task, flags.other_model(None)) if task else None)
    try:
        with _progress(is_text_named=bool(text), has_bar=not (is_streamed and sys.stdout.isatty())) as show:
            if is_streamed:
                tally = stream_file(request, answer, sys.stdout, show, drift)
            else:
                tally = run_file(request, answer, show, drift)
            show(tally)
    except KeyboardInterrupt:
        print("Stopped." + " The same command goes on from here." * (not is_streamed), file=sys.stderr)
        raise typer.Exit(130) from None
    print(
        _summary(tally, "standard output" if is_streamed else str(output), time.monotonic() - started), file=sys.stderr
    )
    if task and drift.has_drifted:
        void = "The calibration does" if task.certified_threshold is None else "The error bound does"
        print(
            f"This file is unlike the texts that the task was fitted on. {void} not cover it, not even the rows "
            "that are not flagged. Label a sample of it, and fit again with --warm-start.",
            file=sys.stderr,
        )
    if tally.errors or drift.has_drifted:
        raise typer.Exit(3)


def _sort_arguments(schema: str, file: str, address: str | None, ray: bool) -> tuple[str, str, str | None]:
    """Typer has no option with an optional value, so the address is an argument, wherever `--ray` stood."""
    if address is None:
        return schema, file, None
    arguments = [schema, file, address]
    found = [argument for argument in arguments if _RAY_ADDRESS.fullmatch(argument)]
    if not ray or not found:
        raise typer.BadParameter(
            f"{address!r} is one argument too many; give one FILE or folder, and after --ray a HOST:PORT"
        )
    arguments.remove(found[-1])
    return arguments[0], arguments[1], found[-1]


def _can_use_gpu(flags: Flags, task: Task) -> bool:
    """As far as this machine can tell, which may have none itself. The nodes have the packages that it has."""
    from fieldwise.runtimes.loading import reserves_gpu

    has_model = task.needs_model or bool(flags.fallback)
    if flags.base_url or flags.device == "cpu" or not has_model:
        return False
    runtime = task.model.runtime if flags.runtime == "auto" and task.model else flags.runtime
    return reserves_gpu(runtime, flags.model or DEFAULT_MODEL, flags.precision)


@contextmanager
def _progress(*, is_text_named: bool, has_bar: bool) -> Iterator[Callable[[Tally], None]]:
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
        redirect_stdout=False,
        disable=not (has_bar and sys.stderr.isatty()),
    )
    said: set[str] = set()
    started = last_line = time.monotonic()

    def show(tally: Tally) -> None:
        nonlocal started, last_line
        for note in (note for note in tally.notes if note not in said):
            print(note, file=sys.stderr)
            said.add(note)
        if not bar.tasks:
            if not is_text_named and [column.lower() for column in tally.text_columns] != ["text"]:
                noun, names = "columns" if len(tally.text_columns) > 1 else "column", map(repr, tally.text_columns)
                print(f"Reading the {noun} {', '.join(names)}; --text names another.", file=sys.stderr)
            if tally.resumed:
                print(f"Resuming after {tally.resumed:,} of {tally.rows:,} rows.", file=sys.stderr)
            bar.add_task("", total=tally.rows, completed=tally.resumed, rate="")
            bar.start()
            started = last_line = time.monotonic()
        if (
            not sys.stderr.isatty()
            and tally.resumed < tally.done < tally.rows
            and (now := time.monotonic()) - last_line >= _LINE_SECONDS
        ):
            rate, last_line = (tally.done - tally.resumed) / (now - started), now
            left = timedelta(seconds=round((tally.rows - tally.done) / rate))
            print(
                f"{tally.done:,} of {tally.rows:,} rows, {rate:,.2f} a second, {left} left.",
                file=sys.stderr,
                flush=True,
            )
        task = bar.tasks[0]
        bar.advance(task.id, tally.done - task.completed)
        bar.update(task.id, rate=f"{task.speed:,.2f} a second," if task.speed else "")

    try:
        yield show
    finally:
        if bar.live.is_started:
            bar.stop()


def _summary(tally: Tally, output: str, seconds: float) -> str:
    def counted(number: int, noun: str) -> str:
        return f"{number:,} {noun}{'s' * (number != 1)}"

    parts = [counted(tally.errors, "error"), f"{tally.flagged:,} flagged for review ({tally.flagged / tally.rows:.1%})"]
    parts += [f"{tally.audited:,} marked for audit"] * bool(tally.audited)
    lines = [
        f"Wrote {counted(tally.rows, 'row')} to {output} in {seconds:,.1f} s, "
        f"reading {', '.join(tally.text_columns)}: {', '.join(parts)}."
    ]
    lines += [f"The first error is at {tally.first_error}"] * bool(tally.errors)
    if tally.fallbacks:
        lines.append(f"The fallback answered {counted(tally.fallbacks, 'row')} ({tally.fallbacks / tally.rows:.1%}).")
    if tally.unfamiliar:
        lines.append(
            f"{counted(tally.unfamiliar, 'row')} ({tally.unfamiliar / tally.rows:.1%}) had unfamiliar_text, unlike "
            "what the task was fitted on; fieldwise drift TASK FILE says how."
        )
    return "\n".join(lines)
