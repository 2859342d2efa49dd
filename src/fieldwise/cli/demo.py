"""`fieldwise demo`."""

from importlib.util import find_spec
from typing import Annotated

import typer

from fieldwise.cli import common
from fieldwise.core.errors import FieldwiseError


def demo(
    port: Annotated[
        int | None,
        typer.Option("--port", min=1, max=65535, help="The port on 127.0.0.1.", show_default="a free one from 7860"),
    ] = None,
    model: common.ModelOption = None,
    runtime: common.RuntimeOption = "auto",
    precision: common.PrecisionOption = "auto",
    threads: common.ThreadsOption = None,
    embedder: common.EmbedderOption = None,
) -> None:
    """Try schemas and texts in the browser, and race parallel reading against token by token."""
    if find_spec("gradio") is None:
        raise FieldwiseError('the playground needs Gradio; run pip install ".[demo]" in a clone of fieldwise')
    from fieldwise.serve.playground.page import playground

    loaded = common.open_model(model, runtime, precision, threads)
    with playground(loaded, embedder=common.embedder_name(embedder), port=port) as page:
        print(f"The playground is at {page.local_url} (Ctrl-C stops it)", flush=True)
        page.block_thread()
