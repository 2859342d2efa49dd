"""HTTP to one server: its address and key, waiting out what passes, and errors that never show the key."""

import json
import re
import time
import weakref
from collections.abc import Callable, Iterator
from contextlib import closing, suppress
from email.utils import parsedate_to_datetime
from typing import Any

import httpx2

from fieldwise.backends.remote.addresses import checked_url, transport_for
from fieldwise.backends.remote.server import RefusedError
from fieldwise.core.errors import CancelledError, InputError, ModelError

TIMEOUT = 300.0  # seconds of silence; a server may be loading its model, or reading a long prompt on a CPU
PATIENCE = 120.0  # seconds that one request may spend waiting to be tried again
_PASSING = (408, 429, 502, 503, 504)
_ROUTE = re.compile(r"(/v1)?(/chat/completions|/completions|/models)?/*$|/api(/chat|/generate)?/*$")
_KEY_REMEDY = (
    "give the server's key as api_key, or on the command line in FIELDWISE_MODEL_API_KEY "
    "(a pickled extractor finds it only in the environment variable that it came from)"
)


class ForbiddenError(ModelError):
    """The key is known, but is not for this route."""


class Connection:
    """Thread-safe. Redirects are not followed, so nothing goes to another address than the one that was given."""

    def __init__(self, base_url: str, api_key: str | None) -> None:
        url = checked_url(base_url)
        if not isinstance(api_key, str | None) or not re.fullmatch(r"[!-~]*", key := (api_key or "").strip()):
            raise InputError("an API key is a string of printable ASCII without spaces; copy it again")
        self.root = str(url.copy_with(userinfo=b"", path=_ROUTE.sub("", url.path, count=1) or None)).rstrip("/")
        self._secrets = [secret for secret in (key, url.password) if secret]
        self._has_answered = False
        self._client = httpx2.Client(
            headers={"Authorization": f"Bearer {key}"} if key else {},
            auth=(url.username, url.password) if url.userinfo and not key else None,
            transport=transport_for(url),
        )
        weakref.finalize(self, self._client.close)

    def find(self, path: str) -> dict[str, Any]:
        """A GET that may well be refused, which gives an empty dict."""
        with suppress(RefusedError):
            return self.json(path)
        return {}

    def probe(self, path: str) -> dict[str, Any]:
        """One GET of a route that only some kinds of server have. Whatever else comes back is an empty dict."""
        with suppress(httpx2.RequestError, RefusedError):
            return self._parsed(self._client.get(self.root + path, timeout=10.0).content)
        return {}

    def json(self, path: str, body: Any = None, cancelled: Callable[[], bool] | None = None) -> dict[str, Any]:
        return self._parsed(self._send(path, body, cancelled, stream=False).content)

    def events(self, path: str, body: Any, cancelled: Callable[[], bool] | None = None) -> Iterator[dict[str, Any]]:
        """Server-sent events, or lines of JSON."""
        with closing(self._send(path, body, cancelled, stream=True)) as response:
            rest = b""
            try:
                for chunk in response.iter_bytes():  # `iter_lines` also splits at U+2028, inside a string
                    _check(cancelled)
                    *lines, rest = (rest + chunk).split(b"\n")
                    events = (line.removeprefix(b"data:").strip() for line in lines)
                    yield from (self._parsed(event) for event in events if event.startswith(b"{"))
            except httpx2.RequestError as error:
                raise ModelError(f"{self.root} broke off its answer ({self._said(error)}); try again") from None

    def _send(self, path: str, body: Any, cancelled: Callable[[], bool] | None, *, stream: bool) -> httpx2.Response:
        method, timeout = "GET" if body is None else "POST", httpx2.Timeout(TIMEOUT, connect=10.0)
        request = self._client.build_request(method, self.root + path, json=body, timeout=timeout)
        waited, faults = 0.0, 0
        while True:
            _check(cancelled)
            pause = min(max(waited, 0.25), 8.0)
            try:
                response = self._client.send(request, stream=stream)
                self._has_answered = True
                if response.is_success:
                    return response
                response.read()
            except httpx2.RequestError as error:
                if not self._has_answered:  # a mistyped address should not take minutes to show
                    raise ModelError(
                        f"nothing answers at {self.root} ({self._said(error)}); start the server, or correct base_url"
                    ) from None
                is_silent = isinstance(error, httpx2.ReadTimeout)
                faults += is_silent
                cause = f"gave no answer in {TIMEOUT:g} s" if is_silent else f"is out of reach ({self._said(error)})"
            else:
                status, details = response.status_code, _error_in(response.content)
                cause = f"answered {status} ({self._said(details['message'])})"
                if status in (401, 403):
                    is_known = status == 403 or "scope" in cause  # OpenAI gives a restricted key either status
                    raise (ForbiddenError if is_known else ModelError)(f"{self.root} {cause}; {_KEY_REMEDY}")
                if response.is_redirect:
                    place = self._said(response.headers.get("location"))
                    raise ModelError(f"{self.root} redirects to {place}; give that as base_url if you trust it")
                faults += status not in _PASSING  # a crashed worker is started again; a bug is not
                if status not in _PASSING and (status != 500 or faults > 1):
                    raise RefusedError(f"{self.root} {cause}", details)
                if asked := _retry_after(response.headers.get("retry-after", "")):
                    pause, cause = max(asked, 0.25), f"{cause} and asks to wait {asked:.0f} s"
            if faults > 1 or (waited := waited + pause) > PATIENCE:
                raise ModelError(f"{self.root} {cause}; check the server, and try again")
            _wait(pause, cancelled)

    def _parsed(self, content: bytes) -> dict[str, Any]:
        try:
            found = json.loads(content.decode(errors="replace"))
        except ValueError:
            found = None
        if not isinstance(found, dict):
            raise RefusedError(f"{self.root} does not answer as a model server does; correct base_url", {})
        if found.get("error"):
            details = _error_in(content)
            raise RefusedError(f"{self.root} failed ({self._said(details['message'])})", details)
        return found

    def _said(self, message: object) -> str:
        """Some servers repeat the key that they refuse."""
        text = str(message) or type(message).__name__
        for secret in self._secrets:
            text = text.replace(secret, "***")
        return " ".join(re.sub(r"[\x00-\x1f\x7f-\x9f]", " ", text).split())[:300]


def _error_in(content: bytes) -> dict[str, Any]:
    """Always with a message."""
    found: Any = content.decode(errors="replace")
    with suppress(ValueError):
        found = json.loads(found)
    found = found.get("error", found) if isinstance(found, dict) else found
    return {"message": found.get("detail", ""), **found} if isinstance(found, dict) else {"message": found}


def _retry_after(header: str) -> float:
    """Seconds, from a number or a date; 0 where it is neither."""
    if re.fullmatch(r"[0-9]+(\.[0-9]+)?", header):
        return float(header)
    with suppress(ValueError):
        return max(parsedate_to_datetime(header).timestamp() - time.time(), 0.0)
    return 0.0


def _wait(seconds: float, cancelled: Callable[[], bool] | None) -> None:
    end = time.monotonic() + seconds
    while (left := end - time.monotonic()) > 0:
        _check(cancelled)
        time.sleep(min(left, 0.1))


def _check(cancelled: Callable[[], bool] | None) -> None:
    if cancelled and cancelled():
        raise CancelledError("the request was cancelled")
