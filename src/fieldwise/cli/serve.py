"""`fieldwise serve`."""

import os
import sys
from importlib.util import find_spec
from pathlib import Path
from typing import Annotated

import typer

from fieldwise.cli import common
from fieldwise.core.errors import FieldwiseError, ModelError


def serve(
    tasks: Annotated[
        list[str] | None,
        typer.Argument(
            metavar="[TASK]...",
            help="Task files or schemas to keep warm. Each is named by its file, without the suffix, or by its class. "
            "A schema.json is named by its folder.",
        ),
    ] = None,
    host: Annotated[str, typer.Option("--host", help="The address to listen on.")] = "127.0.0.1",
    port: Annotated[int, typer.Option("--port", min=0, max=65535, help="The port; 0 takes a free one.")] = 8000,
    api_key: Annotated[
        str | None, typer.Option("--api-key", envvar="FIELDWISE_API_KEY", help="Require this bearer key.")
    ] = None,
    max_queue: Annotated[
        int, typer.Option("--max-queue", min=1, help="Requests running or waiting, beyond which the answer is 429.")
    ] = 64,
    timeout: Annotated[float, typer.Option("--timeout", min=0.001, help="Seconds that a request may take.")] = 600,
    threshold: common.ThresholdOption = None,
    truncate: common.TruncateOption = False,
    model: common.ModelOption = None,
    runtime: common.RuntimeOption = "auto",
    precision: common.PrecisionOption = "auto",
    threads: common.ThreadsOption = None,
    embedder: common.EmbedderOption = None,
) -> None:
    """Serve extraction, System One questions and chat completions over HTTP."""
    if api_key is not None and not (api_key and all("!" <= character <= "~" for character in api_key)):
        raise typer.BadParameter("a key is printable ASCII without spaces, and not empty", param_hint="--api-key")
    places = _by_name(tasks or [])
    if not all(map(find_spec, ("fastapi", "prometheus_client", "uvicorn", "zstandard"))):
        raise FieldwiseError('the server needs FastAPI; run pip install ".[serve]" in a clone of fieldwise')
    from fieldwise.serve.running import bind, run, share_one_heap
    from fieldwise.serve.service import Service

    opened = {
        name: common.read_extractor(place, embedder=embedder, threshold=threshold, truncate=truncate)
        for name, place in places.items()
    }
    with bind(host, port) as listener:
        share_one_heap()
        shared = None
        # Task files first: they name a model, which plain schemas can then share.
        for extractor in sorted(opened.values(), key=lambda own: own._stamp is None):
            common.attach_model(extractor, shared or model, runtime, precision, threads)
            shared = extractor._model()
        service = Service(
            model=shared or common.open_model(model, runtime, precision, threads),
            tasks=opened,
            embedder_name=common.embedder_name(embedder),
            threshold=threshold,
            truncate=truncate,
            api_key=api_key,
            max_queue=max_queue,
            timeout=timeout,
        )
        try:
            service.embedder()  # now, so that no request can cause a download
        except ModelError as error:
            if embedder is not None:
                raise
            print(f"warning: long option lists are read without an embedder, since {error}", file=sys.stderr)
            service.embedder_name = None
        run(service, listener)


def _by_name(places: list[str]) -> dict[str, str]:
    named: dict[str, str] = {}
    for place in places:
        file_name, _, class_name = place.rpartition(":")
        name = class_name if file_name.endswith(".py") else Path(place).stem
        if name == "schema":  # as in the examples, where the folder tells them apart
            name = Path(os.path.abspath(place)).parent.name or name
        if name in named:
            raise typer.BadParameter(f"{named[name]} and {place} are both named {name}; rename one", param_hint="TASK")
        named[name] = place
    return named
