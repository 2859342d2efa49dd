"""`fieldwise demo`."""

from importlib.util import find_spec
from typing import Annotated, Any

import typer

from fieldwise.cli.flags import MODEL, Flags, takes
from fieldwise.core.errors import FieldwiseError


@takes("effort", "locale", "evidence", *MODEL, "embedder")
def demo(
    flags: Flags,
    port: Annotated[
        int | None,
        typer.Option("--port", min=1, max=65535, help="The port on 127.0.0.1.", show_default="a free one from 7860"),
    ] = None,
) -> None:
    """Try schemas and texts in the browser, and race parallel reading against token by token."""
    if find_spec("gradio") is None:
        raise FieldwiseError('the playground needs Gradio; run pip install ".[demo]" in a clone of fieldwise')
    from fieldwise.pages.playground.page import playground
    from fieldwise.read.task import make_task

    asking: dict[str, Any] = {"effort": flags.effort or "auto", "locale": flags.locale, "evidence": flags.evidence}
    make_task({"type": "boolean"}, **asking)  # checks them before the model loads
    with playground(flags.open_model(), embedder=flags.embedder_name, port=port, **asking) as page:
        print(f"The playground is at {page.local_url} (Ctrl-C stops it)", flush=True)
        page.block_thread()
