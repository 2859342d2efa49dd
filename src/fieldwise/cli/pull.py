"""`fieldwise pull`."""

from typing import Annotated

import typer

from fieldwise.cli import common
from fieldwise.core.runtime import DEFAULT_MODEL


def pull(
    model: common.ModelOption = None,
    revision: Annotated[str | None, typer.Option(help="A branch, tag or commit of the model.")] = None,
    runtime: common.RuntimeOption = "auto",
    precision: common.PrecisionOption = "auto",
    embedder: common.EmbedderOption = None,
) -> None:
    """Download and prepare the model and the embedder, for use offline."""
    from fieldwise.runtimes.loading import open_embedder, open_runtime

    info = open_runtime(
        model or DEFAULT_MODEL, runtime=runtime, revision=revision, precision=precision, refresh=True
    ).info
    print(f"{info.model} is ready (revision {info.revision[:12]}, {info.runtime}, {info.recipe})")
    if name := common.embedder_name(embedder):
        print(f"{name} is ready (revision {open_embedder(name, refresh=True).revision[:12]})")
