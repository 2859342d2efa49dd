"""`fieldwise serve`."""

import os
import sys
from importlib.util import find_spec
from pathlib import Path
from typing import Annotated

import typer

from fieldwise.cli.flags import MODEL, Flags, takes
from fieldwise.core.errors import FieldwiseError, ModelError


@takes("threshold", "truncate", *MODEL, "embedder")
def serve(
    flags: Flags,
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
) -> None:
    """Serve extraction, System One questions and chat completions over HTTP."""
    if api_key is not None and not (api_key and all("!" <= character <= "~" for character in api_key)):
        raise typer.BadParameter("a key is printable ASCII without spaces, and not empty", param_hint="--api-key")
    places = _by_name(tasks or [])
    if not all(map(find_spec, ("fastapi", "prometheus_client", "uvicorn", "zstandard"))):
        raise FieldwiseError('the server needs FastAPI; run pip install ".[serve]" in a clone of fieldwise')
    from fieldwise.serve.running import bind, run, share_one_heap
    from fieldwise.serve.service import Service
    from fieldwise.task.models import has_weights_of

    read = {name: flags.read_task(place) for name, place in places.items()}
    with bind(host, port) as listener:
        share_one_heap()
        # Schemas, questions and chat go to --model, or else to the first task file's model.
        first = next((task.model for task in read.values() if task.model), None)
        engines, opened = [flags.open_model(first)], {}
        for name, task in read.items():
            shared = next((own for own in engines if not task.model or has_weights_of(task.model, own.info)), None)
            opened[name] = Flags(threads=flags.threads).attach(task, shared)
            if shared is None and (task.fitted is None or task.fitted.needs_model(task.spec.plan)):
                engines.append(opened[name].engine())
        service = Service(
            engine=engines[0],
            tasks=opened,
            embedder_name=flags.embedder_name,
            threshold=flags.threshold,
            truncate=flags.truncate,
            api_key=api_key,
            max_queue=max_queue,
            timeout=timeout,
        )
        try:
            service.embedder()  # now, so that no request can cause a download
        except ModelError as error:
            if flags.embedder is not None:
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
