"""`fieldwise pull`."""

from fieldwise.cli.common import explaining_runtime
from fieldwise.cli.flags import Flags, takes
from fieldwise.core.runtime import DEFAULT_MODEL, Adapts


@takes("model", "revision", "runtime", "precision", "device", "embedder")
@explaining_runtime()
def pull(flags: Flags) -> None:
    """Download and prepare the model and the embedder, for use offline."""
    from fieldwise.runtimes.adapters import adapter_for
    from fieldwise.runtimes.loading import open_embedder, open_runtime

    runtime = open_runtime(
        flags.model or DEFAULT_MODEL,
        runtime=flags.runtime,
        revision=flags.revision,
        precision=flags.precision,
        device=flags.device,
        refresh=True,
    )
    info = runtime.info
    if isinstance(runtime, Adapts) and (adapter := adapter_for(info)):
        runtime.prepare_adapter(adapter)  # which converts the weights of its exits
    print(f"{info.model} is ready (revision {info.revision[:12]}, {info.runtime}, {info.recipe})")
    if name := flags.embedder_name:
        print(f"{name} is ready (revision {open_embedder(name, refresh=True).revision[:12]})")
