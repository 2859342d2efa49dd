"""`fieldwise label`."""

import os
import sys
from collections.abc import Iterable, Iterator
from contextlib import closing, suppress
from dataclasses import replace
from pathlib import Path
from typing import Annotated

import typer

from fieldwise.cli import common
from fieldwise.cli.drift import texts_in
from fieldwise.cli.fit import GateOption, check_share, gate_names, task_to_fit
from fieldwise.cli.flags import READING, Flags, takes


@takes(*(name for name in READING if name not in ("evidence", "threshold")))
def label(
    flags: Flags,
    schema: common.SchemaArgument,
    file: Annotated[str, typer.Argument(metavar="FILE", help="A table or a folder of texts.")],
    output: Annotated[
        Path, typer.Option("--output", "-o", metavar="LABELS", help="The CSV file to write, or go on with.")
    ],
    max_error: Annotated[float, typer.Option(help="The error bound that the page counts the rows for.")] = 0.05,
    gate: GateOption = None,
    port: Annotated[
        int, typer.Option(min=0, max=65535, help="On 127.0.0.1.", show_default="the last one, or a free one")
    ] = 0,
    text: common.TextColumnsOption = None,
    encoding: common.EncodingOption = None,
    no_header: common.NoHeaderOption = False,
) -> None:
    """Check rows in a browser, the most useful first, with the model's answers filled in."""
    import hashlib

    from filelock import FileLock, Timeout

    from fieldwise.core.cache import cache_folder
    from fieldwise.core.errors import InputError
    from fieldwise.labels.labelled import readable
    from fieldwise.labels.truth import choose_gate
    from fieldwise.pages.label.bookmark import Bookmark
    from fieldwise.pages.label.server import open_server
    from fieldwise.pages.label.session import Session
    from fieldwise.pages.label.store import Store
    from fieldwise.pages.label.turns import sample
    from fieldwise.predict.pipeline import Pipeline
    from fieldwise.read.raw_scores import Memory

    check_share(max_error)
    common.check_writable(output, schema, file)
    task = task_to_fit(flags, schema)
    if gate is not None:
        task = replace(task, gate=choose_gate(task.plan, gate_names(gate)))
    name = hashlib.sha256(bytes(output.resolve())).hexdigest()
    lock, kept_at = FileLock(cache_folder() / "locks" / name, blocking=False), cache_folder() / "pages" / name
    bookmark = Bookmark.load(kept_at)
    try:
        with lock, open_server(port, bookmark) as server:
            store = Store(output, task.plan)
            if output.exists() and (lost := bookmark.checked - store.counts()["checked"]) > 0:
                store.notices.append(f"{output.name} has {lost:,} fewer checked rows than it had. Is it an older copy?")
                print(f"note: {store.notices[-1]}", file=sys.stderr)
            bookmark.save(kept_at, store.counts()["checked"])
            texts = sample(_without_bad_rows(readable(texts_in(file, text, encoding, no_header, task.needs))))
            pipeline = flags.attach(task).for_texts(texts)
            server.session = Session(
                Pipeline(pipeline.task, pipeline.engine(), memory=Memory()), texts, store, max_error
            )
            with closing(server.session), suppress(KeyboardInterrupt):
                print(f"Open {server.address} to check rows. Ctrl-C ends it; nothing is lost.", file=sys.stderr)
                server.serve_forever()
            bookmark.save(kept_at, store.counts()["checked"])
    except Timeout:
        raise InputError(f"another fieldwise label is writing {output}; end it, or choose another name") from None
    print(f"{output} has {store.counts()['checked']:,} checked rows.", file=sys.stderr, flush=True)
    if server.session.is_running:
        os._exit(0)  # all is on disk, and Python's own exit aborts if a thread is inside ONNX Runtime


def _without_bad_rows(rows: Iterable[tuple[str, str | Exception]]) -> Iterator[str]:
    count, first = 0, ""
    for place, text in rows:
        if isinstance(text, str):
            yield text
        else:
            count, first = count + 1, first or f"{place}: {text}"
    if count:
        print(f"note: {count:,} rows cannot be read and are left out, such as {first}", file=sys.stderr)
