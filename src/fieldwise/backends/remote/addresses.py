"""A server's address, and whether a proxy may be put in front of it."""

import ipaddress
import socket
from contextlib import suppress
from typing import Any
from urllib.request import getproxies

import httpx2

from fieldwise.core.errors import InputError


def checked_url(base_url: Any) -> httpx2.URL:
    """The message leaves the address out, since it may hold a password."""
    with suppress(httpx2.InvalidURL):
        if isinstance(base_url, str):
            url = httpx2.URL(base_url.strip() if "://" in base_url else f"http://{base_url.strip()}")
            if url.scheme in ("http", "https") and url.host and not (url.query or url.fragment):
                return url
    raise InputError("base_url must be an address such as http://localhost:11434, with no ? or #")


def transport_for(url: httpx2.URL) -> httpx2.HTTPTransport | None:
    """A direct one for this machine, whose texts must not leave it. None follows the environment's proxies."""
    return httpx2.HTTPTransport() if getproxies() and _is_this_machine(url.host) else None


def _is_this_machine(host: str) -> bool:
    if host.removesuffix(".").rpartition(".")[2] == "localhost":
        return True
    try:
        found = socket.getaddrinfo(host, 9, type=socket.SOCK_DGRAM)
    except (OSError, UnicodeError):  # a name that only the proxy can resolve
        return False
    for family, kind, _, _, place in found:
        address = ipaddress.ip_address(place[0])
        address = getattr(address, "ipv4_mapped", None) or address
        if address.is_loopback or address.is_unspecified:
            return True
        # This only picks a route, and sends nothing. The route to an address of this machine starts at that address.
        with suppress(OSError), socket.socket(family, kind) as probe:
            probe.connect(place)
            if probe.getsockname()[0] == place[0]:
                return True
    return False
