"""Connects to Ray, or starts one that touches only loopback."""

import logging
import os
import site
import tempfile
from collections.abc import Iterator, Mapping
from contextlib import ExitStack, contextmanager
from importlib.util import find_spec
from pathlib import Path
from typing import Any

from fieldwise.core.cache import cache_folder
from fieldwise.core.errors import InputError

LOCAL = "local"

_LOOPBACK = ("127.", "localhost:", "[::1]")


@contextmanager
def ray_session(address: str = LOCAL) -> Iterator[Any]:
    """Yields the `ray` module, which reads these settings when it is first imported."""
    if find_spec("ray") is None:
        raise InputError('--ray needs Ray; install it with pip install ".[ray]" in a clone of fieldwise')
    log_level = os.environ.get("RAY_BACKEND_LOG_LEVEL", "fatal")  # Ray's notices would bury the summary
    settings = {"RAY_USAGE_STATS_ENABLED": "0", "RAY_BACKEND_LOG_LEVEL": log_level}
    options: dict[str, Any] = {}
    with ExitStack() as stack:
        if address == LOCAL or address.startswith(_LOOPBACK):
            # In cluster mode Ray finds its own address by way of a public DNS server's, and listens there.
            settings["RAY_ENABLE_WINDOWS_OR_OSX_CLUSTER"] = "0"
            options["_node_ip_address"] = "127.0.0.1"
        if address == LOCAL:
            settings |= _private_home(Path(stack.enter_context(tempfile.TemporaryDirectory(prefix="fieldwise-ray-"))))
            settings["RAY_ENABLE_UV_RUN_RUNTIME_ENV"] = "0"  # or `uv run` makes it copy the working folder
            settings["RAY_worker_niceness"] = "0"  # the same share of a busy machine as a run without Ray
            options["include_dashboard"] = False
        stack.enter_context(_environment(settings))
        import ray

        stack.callback(ray.shutdown)
        try:
            ray.init(address=address, logging_level=logging.ERROR, log_to_driver=False, **options)
        except Exception as error:  # a node that is slow to start raises nothing narrower
            action = "start Ray" if address == LOCAL else f"reach Ray at {address}"
            raise InputError(f"cannot {action} ({error}); check the cluster, or run without --ray") from error
        yield ray


def _private_home(home: Path) -> dict[str, str]:
    """Unless this file is in its home, Ray asks the clouds' metadata services where it is, statistics or not."""
    from huggingface_hub.constants import HF_HOME

    (home / "ray_bootstrap_config.yaml").write_text("{}")
    kept = {"HF_HOME": str(HF_HOME), "FIELDWISE_CACHE": str(cache_folder()), "PYTHONUSERBASE": site.getuserbase()}
    return {"HOME": str(home), "USERPROFILE": str(home), **kept}


@contextmanager
def _environment(settings: Mapping[str, str]) -> Iterator[None]:
    before = {name: os.environ.get(name) for name in settings}
    os.environ.update(settings)
    try:
        yield
    finally:
        for name, value in before.items():
            if value is None:
                os.environ.pop(name, None)
            else:
                os.environ[name] = value
