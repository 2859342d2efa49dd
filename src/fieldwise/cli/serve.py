"""`fieldwise serve`."""

from typing import Annotated

import typer

from fieldwise.cli.flags import Flags, takes
from fieldwise.cli.served import SERVING, Served, TasksArgument


@takes(*SERVING)
def serve(
    flags: Flags,
    tasks: TasksArgument = None,
    host: Annotated[str, typer.Option("--host", help="The address to listen on.")] = "127.0.0.1",
    port: Annotated[int, typer.Option("--port", min=0, max=65535, help="The port; 0 takes a free one.")] = 8000,
    api_key: Annotated[
        str | None, typer.Option("--api-key", envvar="FIELDWISE_API_KEY", help="Require this bearer key.")
    ] = None,
    no_api_key: Annotated[
        bool, typer.Option("--no-api-key", help="Listen beyond this machine although there is no key.")
    ] = False,
    allow_host: Annotated[
        list[str] | None,
        typer.Option("--allow-host", metavar="NAME", help="A name that a server with no key also answers to."),
    ] = None,
    max_queue: Annotated[
        int, typer.Option("--max-queue", min=1, help="Requests running or waiting, beyond which the answer is 429.")
    ] = 64,
    timeout: Annotated[float, typer.Option("--timeout", min=0.001, help="Seconds that a request may take.")] = 600,
) -> None:
    """Serve extraction, System One questions and OpenAI's routes over HTTP."""
    if api_key is not None and not (api_key and all("!" <= character <= "~" for character in api_key)):
        raise typer.BadParameter("a key is printable ASCII without spaces, and not empty", param_hint="--api-key")
    if api_key is not None and no_api_key:
        raise typer.BadParameter("a key is set too, by --api-key or FIELDWISE_API_KEY", param_hint="--no-api-key")
    served = Served(flags, tasks or [], "serve")
    from fieldwise.serve.exposure import check_exposure
    from fieldwise.serve.running import bind, run, share_one_heap

    with bind(host, port) as listener:
        check_exposure(listener.getsockname()[0], has_key=api_key is not None, is_open=no_api_key)
        share_one_heap()
        hosts = [host, *(allow_host or ())]
        run(served.service(api_key=api_key, allowed_hosts=hosts, max_queue=max_queue, timeout=timeout), listener)
