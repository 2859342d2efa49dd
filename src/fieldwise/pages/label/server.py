"""The page's own server. It listens on loopback, and answers only those who have its address, which holds a token."""

import json
import secrets
from collections.abc import Callable
from contextlib import suppress
from http import HTTPStatus
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer
from importlib.resources import files
from typing import Any
from urllib.parse import urlsplit

from fieldwise.core.errors import InputError
from fieldwise.pages.label.bookmark import Bookmark
from fieldwise.pages.label.form import FormError
from fieldwise.pages.label.session import ConflictError, Session

_FILES = {
    "": ("page.html", "text/html"),
    "page.js": ("page.js", "text/javascript"),
    "controls.js": ("controls.js", "text/javascript"),
    "page.css": ("page.css", "text/css"),
}
# Each takes the members of the request's JSON as its arguments.
_CALLS: dict[str, Callable[..., Any]] = {
    "row": Session.row,
    "answer": Session.answer,
    "rows": Session.listing,
    "computed": Session.computed,
    "copied": Session.copied,
    "progress": Session.progress,
    "leave": Session.leave,
}
_POLICY = "default-src 'none'; script-src 'self'; style-src 'self'; connect-src 'self'; frame-ancestors 'none'"
_REFUSAL = "Open the whole address that fieldwise label printed."
_MOST_BYTES = 1 << 24


class LabelServer(ThreadingHTTPServer):
    session: Session

    def __init__(self, port: int, token: str) -> None:
        try:
            super().__init__(("127.0.0.1", port), _Handler)
        except OSError as error:
            raise InputError(f"cannot listen on port {port} ({error.strerror}); choose another --port") from error
        self.token, self.address = token, f"http://127.0.0.1:{self.server_port}/{token}/"


def open_server(port: int, bookmark: Bookmark) -> LabelServer:
    """With no `port`, at the last start's address, unless that is taken. The bookmark is given the new one."""
    try:
        server = LabelServer(port or bookmark.port, bookmark.token)
    except InputError:
        if port:
            raise
        bookmark.token = Bookmark().token  # an open tab has been sending the old one to whatever took the port
        server = LabelServer(0, bookmark.token)
    bookmark.port = server.server_port
    return server


class _Handler(BaseHTTPRequestHandler):
    server: LabelServer

    def do_GET(self) -> None:
        if (route := self._route()) is None:
            self._send(HTTPStatus.FORBIDDEN, "text/plain", _REFUSAL.encode())
        elif route in _FILES:
            name, kind = _FILES[route]
            self._send(HTTPStatus.OK, kind, files(__package__).joinpath(name).read_bytes())
        else:
            self.send_error(HTTPStatus.NOT_FOUND)

    def do_POST(self) -> None:
        # Another site can post a form without asking, but not JSON.
        if (route := self._route()) is None or self.headers.get_content_type() != "application/json":
            return self._send_json(HTTPStatus.FORBIDDEN, {"error": _REFUSAL})
        if route not in _CALLS:
            return self.send_error(HTTPStatus.NOT_FOUND)
        try:
            if not 0 <= (length := int(self.headers.get("Content-Length", 0))) <= _MOST_BYTES:
                raise InputError("the answer is too long; shorten it")
            content = _CALLS[route](self.server.session, **json.loads(self.rfile.read(length)))
        except FormError as error:
            return self._send_json(HTTPStatus.BAD_REQUEST, {"error": str(error), "problems": error.problems})
        except ConflictError as error:
            return self._send_json(HTTPStatus.CONFLICT, {"error": str(error)})
        except (InputError, ValueError, LookupError, TypeError) as error:
            return self._send_json(HTTPStatus.BAD_REQUEST, {"error": str(error)})
        return self._send_json(HTTPStatus.OK, content)

    def log_message(self, format: str, *args: Any) -> None:
        pass

    def _route(self) -> str | None:
        """What follows the token. None for a request that lacks it, or comes from another site's page."""
        # A name of another site's that resolves to this machine shows in `Host`. A tunnel may change the port.
        host = self.headers.get("Host", "")
        is_local = host.rpartition(":")[0] in ("127.0.0.1", "localhost") or host in ("127.0.0.1", "localhost")
        is_same_site = self.headers.get("Origin", f"http://{host}").partition("://")[2] == host
        token, slash, route = urlsplit(self.path).path[1:].partition("/")
        has_token = slash and secrets.compare_digest(token.encode(), self.server.token.encode())
        return route if is_local and is_same_site and has_token else None

    def _send_json(self, status: HTTPStatus, content: Any) -> None:
        self._send(status, "application/json", json.dumps(content).encode())

    def _send(self, status: HTTPStatus, kind: str, body: bytes) -> None:
        self.send_response(status)
        self.send_header("Content-Type", f"{kind}; charset=utf-8")
        self.send_header("Content-Length", str(len(body)))
        self.send_header("Content-Security-Policy", _POLICY)
        self.send_header("X-Content-Type-Options", "nosniff")
        self.send_header("Referrer-Policy", "same-origin")
        self.send_header("Cache-Control", "no-store")
        with suppress(ConnectionError):  # the page was closed while the model read
            self.end_headers()
            self.wfile.write(body)
