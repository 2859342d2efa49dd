"""Who may use a server that has no key."""

import ipaddress
from collections.abc import Collection
from contextlib import suppress
from urllib.parse import urlsplit

from fieldwise.core.errors import InputError


def check_exposure(address: str, *, has_key: bool, is_open: bool) -> None:
    """`address` is the numeric one that is listened on. `is_open` says that no key is wanted."""
    if not (has_key or is_open or ipaddress.ip_address(address).is_loopback):
        raise InputError(
            f"anyone who can reach {address} could use this server; set FIELDWISE_API_KEY or --api-key, "
            "or give --no-api-key where something else keeps strangers out"
        )


def host_name(host: str) -> str:
    """Without its port, which a tunnel or a container may change. Empty where it is no host."""
    with suppress(ValueError):
        return (urlsplit(f"//{host}").hostname or "").removesuffix(".")
    return ""


def is_allowed_host(host: str, allowed: Collection[str]) -> bool:
    """A web page can point a name of its own at this machine, and its requests then carry that name.

    It can do so with neither a numeric address nor localhost.
    """
    name = host_name(host)
    with suppress(ValueError):
        ipaddress.ip_address(name)
        return True
    return name.rpartition(".")[2] == "localhost" or (bool(name) and name in map(host_name, allowed))
