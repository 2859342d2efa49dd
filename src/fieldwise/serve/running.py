"""Puts the routes on a socket, and takes them off it without dropping work."""

import ctypes
import logging
import os
import platform
import signal
import socket
import threading
from contextlib import suppress

import uvicorn

from fieldwise.core.errors import InputError
from fieldwise.serve.app import create_app
from fieldwise.serve.errors import log
from fieldwise.serve.service import Service

_M_ARENA_MAX = -8  # from glibc's malloc.h


def share_one_heap() -> None:
    """glibc gives threads heaps of their own, and each would grow to hold a whole pass and a whole body in turn."""
    if platform.libc_ver()[0] == "glibc" and "MALLOC_ARENA_MAX" not in os.environ:
        ctypes.CDLL(None).mallopt(_M_ARENA_MAX, 1)


def bind(host: str, port: int) -> socket.socket:
    """It does not listen yet, so a taken port shows before a model is loaded and no client hangs meanwhile."""
    listener = socket.socket(socket.AF_INET6 if ":" in host else socket.AF_INET, proto=socket.IPPROTO_TCP)
    try:
        # Windows would let two servers share the port under this option, and has no need of it.
        if not hasattr(socket, "SO_EXCLUSIVEADDRUSE"):
            listener.setsockopt(socket.SOL_SOCKET, socket.SO_REUSEADDR, 1)
        listener.bind((host, port))
    except (OSError, TypeError) as error:
        listener.close()
        raise InputError(f"cannot listen on {host} port {port} ({error}); choose another --host or --port") from error
    return listener


def address_of(listener: socket.socket) -> str:
    host, port = listener.getsockname()[:2]
    return f"http://[{host}]:{port}" if ":" in host else f"http://{host}:{port}"


def http_server(service: Service) -> uvicorn.Server:
    # uvicorn's access log is off because it prints query strings. Its own keep-alive of 5 s is also httpx's,
    # so a client could reuse a connection just as it closed.
    config = uvicorn.Config(
        create_app(service),
        lifespan="off",
        ws="none",
        access_log=False,
        log_config=None,
        server_header=False,
        timeout_keep_alive=75,
    )
    return uvicorn.Server(config)


def run(service: Service, listener: socket.socket) -> None:
    """Serves until SIGTERM or Ctrl-C, and returns once the requests in hand are answered."""
    handler = logging.StreamHandler()
    handler.setFormatter(logging.Formatter("%(asctime)s %(message)s"))
    log.addHandler(handler)
    log.setLevel(logging.INFO)
    log.propagate = False
    server = http_server(service)
    failures: list[Exception] = []

    def warm() -> None:
        try:
            service.warm()
            log.info("ready")
        except Exception as error:
            failures.append(error)
            server.should_exit = True

    # uvicorn raises the signal again after a clean stop, which would otherwise end the process as a failure.
    signal.signal(signal.SIGTERM, lambda *_: setattr(server, "should_exit", True))
    listener.listen()
    tasks = f" with the tasks {', '.join(service.tasks)}" if service.tasks else ""
    log.info("serving %s at %s%s", service.model_name, address_of(listener), tasks)
    warming = threading.Thread(target=warm, name="fieldwise-warm")
    warming.start()
    with suppress(KeyboardInterrupt):
        server.run([listener])
    warming.join()
    if failures:
        raise failures[0]
