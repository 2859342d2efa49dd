"""The page's own server. It listens on loopback, and answers no other site's page."""

import json
from contextlib import suppress
from http import HTTPStatus
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer
from importlib.resources import files
from typing import Any
from urllib.parse import urlsplit

from fieldwise.core.errors import InputError
from fieldwise.pages.label.session import Session

_FILES = {
    "/": ("page.html", "text/html"),
    "/page.js": ("page.js", "text/javascript"),
    "/page.css": ("page.css", "text/css"),
}
_POLICY = "default-src 'none'; script-src 'self'; style-src 'self'; connect-src 'self'; frame-ancestors 'none'"
_MOST_BYTES = 1 << 24


class LabelServer(ThreadingHTTPServer):
    session: Session

    def __init__(self, port: int) -> None:
        try:
            super().__init__(("127.0.0.1", port), _Handler)
        except OSError as error:
            raise InputError(f"cannot listen on port {port} ({error.strerror}); choose another --port") from error
        self.address = f"http://127.0.0.1:{self.server_port}/"


class _Handler(BaseHTTPRequestHandler):
    server: LabelServer

    def do_GET(self) -> None:
        session = self.server.session
        if not self._is_ours():
            self.send_error(HTTPStatus.FORBIDDEN)
        elif self.path in _FILES:
            name, kind = _FILES[self.path]
            self._send(HTTPStatus.OK, kind, files(__package__).joinpath(name).read_bytes())
        elif self.path in ("/row", "/progress"):
            self._send_json(HTTPStatus.OK, session.row() if self.path == "/row" else session.progress())
        else:
            self.send_error(HTTPStatus.NOT_FOUND)

    def do_POST(self) -> None:
        # Another site can post a form without asking, but not JSON.
        if not self._is_ours() or self.headers.get_content_type() != "application/json":
            return self.send_error(HTTPStatus.FORBIDDEN)
        if self.path not in ("/answer", "/undo"):
            return self.send_error(HTTPStatus.NOT_FOUND)
        try:
            if not 0 <= (length := int(self.headers.get("Content-Length", 0))) <= _MOST_BYTES:
                raise InputError("the answer is too long; shorten it")
            body = json.loads(self.rfile.read(length))
            if self.path == "/undo":
                self.server.session.undo()
            else:
                self.server.session.answer(body["id"], body["values"])
        except (InputError, ValueError, LookupError, TypeError) as error:
            return self._send_json(HTTPStatus.BAD_REQUEST, {"error": str(error)})
        return self._send_json(HTTPStatus.OK, {})

    def log_message(self, format: str, *args: Any) -> None:
        pass

    def _is_ours(self) -> bool:
        """A name of another site's that resolves to this machine shows in `Host`. A tunnel may change the port."""
        host = self.headers.get("Host", "")
        is_local = host.rpartition(":")[0] in ("127.0.0.1", "localhost") or host in ("127.0.0.1", "localhost")
        return is_local and urlsplit(self.headers.get("Origin", f"//{host}")).netloc == host

    def _send_json(self, status: HTTPStatus, content: Any) -> None:
        self._send(status, "application/json", json.dumps(content).encode())

    def _send(self, status: HTTPStatus, kind: str, body: bytes) -> None:
        self.send_response(status)
        self.send_header("Content-Type", f"{kind}; charset=utf-8")
        self.send_header("Content-Length", str(len(body)))
        self.send_header("Content-Security-Policy", _POLICY)
        self.send_header("X-Content-Type-Options", "nosniff")
        self.send_header("Cache-Control", "no-store")
        self.end_headers()
        with suppress(ConnectionError):  # the page was closed while the model read
            self.wfile.write(body)
