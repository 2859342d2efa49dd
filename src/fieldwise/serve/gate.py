"""What happens around every request: its id, the key or the host, the count and the log line."""

import secrets
import time
from collections.abc import Collection

from starlette.datastructures import Headers
from starlette.types import ASGIApp, Message, Receive, Scope, Send

from fieldwise.serve.errors import Refusal, as_refusal, log, route_of
from fieldwise.serve.exposure import is_allowed_host
from fieldwise.serve.service import Service
from fieldwise.serve.work import refusal_response

OPEN_PATHS = ("/", "/healthz", "/readyz", "/docs", "/openapi.json")


class Gate:
    def __init__(self, app: ASGIApp, service: Service, paths: Collection[str]) -> None:
        self._app, self._service, self._paths = app, service, paths

    async def __call__(self, scope: Scope, receive: Receive, send: Send) -> None:
        if scope["type"] != "http":
            await self._app(scope, receive, send)
            return
        request_id, started, status = f"req_{secrets.token_hex(12)}", time.perf_counter(), None

        async def send_with_id(message: Message) -> None:
            nonlocal status
            if message["type"] == "http.response.start":
                status = message["status"]
                added = [(name, request_id.encode()) for name in (b"x-request-id", b"x-typesafe-request-id")]
                message = {**message, "headers": [*message["headers"], *added]}
            await send(message)

        try:
            self._check_host(scope)
            self._check_key(scope)
            await self._app(scope, receive, send_with_id)
        except Exception as error:
            response = refusal_response(as_refusal(error), scope["path"])
            if status is None:
                await response(scope, receive, send_with_id)
        finally:
            # A path that is not ours is the client's own text, so it is neither logged nor made a label.
            route = known if (known := route_of(scope["path"])) in self._paths else "other"
            seconds = time.perf_counter() - started
            self._service.metrics.requests.labels(route, str(status or 499)).inc()
            self._service.metrics.seconds.labels(route).observe(seconds)
            if route not in ("/healthz", "/readyz", "/metrics"):
                log.info("%s %s %.3f s %s", route, status or 499, seconds, request_id)

    def _check_host(self, scope: Scope) -> None:
        """A web page does not know the key, so a server that has one answers to any name."""
        if self._service.api_key is not None or scope["path"] in ("/healthz", "/readyz"):
            return
        host = Headers(scope=scope).get("host")  # browsers always send one
        if host is not None and not is_allowed_host(host, self._service.allowed_hosts):
            remedy = "use its address or localhost, or start it with --allow-host NAME or --api-key"
            raise Refusal(403, "host_not_allowed", f"a server with no key does not answer to this host name; {remedy}")

    def _check_key(self, scope: Scope) -> None:
        if self._service.api_key is None or scope["path"] in OPEN_PATHS:
            return
        scheme, _, key = Headers(scope=scope).get("authorization", "").partition(" ")
        is_right = secrets.compare_digest(key.strip().encode("latin-1"), self._service.api_key.encode())
        if scheme.lower() != "bearer" or not is_right:
            message = f"the API key is {'wrong' if key else 'missing'}; send it as Authorization: Bearer KEY"
            raise Refusal(401, "authentication_error", message, {"WWW-Authenticate": "Bearer"})
