"""Finds the adapter that was trained on a model's very weights, if there is one."""

import os
from functools import cache
from pathlib import Path

from safetensors import SafetensorError

from fieldwise.core.adapter import Adapter
from fieldwise.core.errors import ModelError
from fieldwise.core.runtime import RuntimeInfo
from fieldwise.runtimes.fingerprint import fingerprint

SHIPPED = Path(__file__).with_name("adapter.safetensors")


def adapter_for(info: RuntimeInfo) -> Adapter | None:
    """The one that FIELDWISE_ADAPTER names goes before the shipped one."""
    paths = [Path(named).expanduser()] if (named := os.environ.get("FIELDWISE_ADAPTER")) else []
    for adapter in map(_load, [*paths, SHIPPED]):
        if adapter.revision == info.revision or adapter.fingerprint == fingerprint(info.model, info.revision):
            return adapter
    return None


@cache
def _load(path: Path) -> Adapter:
    try:
        return Adapter.load(path)
    except (OSError, SafetensorError, LookupError, TypeError, ValueError) as error:
        raise ModelError(f"{path} is not an adapter ({error}); check FIELDWISE_ADAPTER, or install again") from error
