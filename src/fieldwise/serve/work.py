"""The bounded queue. Each request gets a thread, so the event loop never waits for the model."""

import asyncio
import json
import math
import threading
import time
from collections.abc import Callable
from concurrent.futures import ThreadPoolExecutor
from contextlib import suppress
from dataclasses import dataclass
from typing import Any

from starlette.requests import ClientDisconnect, Request
from starlette.responses import Response
from starlette.types import Receive, Scope, Send

from fieldwise.serve.bodies import Body, parse_body, receive_body
from fieldwise.serve.errors import RESPONSES_PATH, Refusal, as_refusal
from fieldwise.serve.service import Service

_STREAM_HEADERS = [(b"content-type", b"text/event-stream; charset=utf-8"), (b"cache-control", b"no-cache")]
_LONGEST_RETRY_SECONDS = 30


@dataclass(frozen=True, slots=True)
class Call:
    """A handler's line to its client. Both functions may be called from any thread, and neither blocks."""

    cancelled: Callable[[], bool]
    send_event: Callable[[Any], None] = lambda event: None  # the first one turns the response into a stream


# Returns the JSON to answer with, or None after sending events.
Handler = Callable[[Body, Call], Any]


def json_bytes(content: Any) -> bytes:
    return json.dumps(content, ensure_ascii=False, allow_nan=False).encode(errors="replace")


def refusal_response(refusal: Refusal, path: str) -> Response:
    status, content = refusal.for_path(path)
    return Response(json_bytes(content), status, refusal.headers, "application/json")


class WorkQueue:
    """Its counts are touched only on the event loop."""

    def __init__(self, service: Service) -> None:
        self._service = service
        self._threads = ThreadPoolExecutor(service.max_queue, "fieldwise-request")
        self._depth = 0
        self._usual_seconds = 0.0
        service.metrics.queue_depth.set_function(lambda: self._depth)
        service.metrics.queue_limit.set(service.max_queue)

    def respond(self, kind: type[Body], handler: Handler[Body]) -> Response:
        async def exchange(scope: Scope, receive: Receive, send: Send) -> None:
            await self._exchange(Request(scope, receive), send, kind, handler)

        return _Deferred(exchange)

    async def _exchange(self, request: Request, send: Send, kind: type[Body], handler: Handler[Body]) -> None:
        loop = asyncio.get_running_loop()
        outbox: asyncio.Queue[bytes | Response | Refusal | None] = asyncio.Queue()  # None ends a stream
        given_up = threading.Event()
        streamed = 0  # events

        def post(item: bytes | Response | Refusal | None) -> None:
            with suppress(RuntimeError):  # a forced exit has closed the loop
                loop.call_soon_threadsafe(outbox.put_nowait, item)

        def work(sent: bytes) -> Response | Refusal | None:
            try:
                call = Call(given_up.is_set, lambda event: post(_event(event)))
                answer = handler(parse_body(sent, request, kind), call)
                return None if answer is None else Response(json_bytes(answer), media_type="application/json")
            except BaseException as error:
                return _without_frames(as_refusal(error))

        async def relay() -> Response | Refusal | None:
            nonlocal streamed
            self._check_room()  # spares the upload; a slow one holds no place, though, so it is asked again
            self._start(work, await receive_body(request), outbox.put_nowait)
            watcher = asyncio.ensure_future(request.receive())  # all that can follow the body is a disconnect
            watcher.add_done_callback(lambda _: outbox.put_nowait(_LEFT))
            try:
                while isinstance(item := await outbox.get(), bytes):
                    if not streamed:
                        await send({"type": "http.response.start", "status": 200, "headers": _STREAM_HEADERS})
                    streamed += 1
                    await send({"type": "http.response.body", "body": item, "more_body": True})
                return item
            finally:
                watcher.cancel()

        try:
            async with asyncio.timeout(self._service.timeout):
                ending = await relay()
        except TimeoutError:
            message = f"no answer within the server's {self._service.timeout:g} s; send less, or raise --timeout"
            # OpenAI's clients would send it twice more, and each time it would take as long.
            ending = Refusal(408, "request_timeout", message, {"x-should-retry": "false"})
        except ClientDisconnect:
            ending = _LEFT
        except Refusal as refusal:
            ending = _without_frames(refusal)
        finally:
            given_up.set()

        if streamed:
            await send({"type": "http.response.body", "body": _stream_end(request.scope["path"], ending, streamed)})
        else:
            assert ending is not None
            response = refusal_response(ending, request.scope["path"]) if isinstance(ending, Refusal) else ending
            await response(request.scope, request.receive, send)

    def _check_room(self) -> None:
        if self._depth >= self._service.max_queue:
            # The queue turns over in the time that a request spends in it.
            wait = min(max(1, math.ceil(self._usual_seconds / 2)), _LONGEST_RETRY_SECONDS)
            message = f"the queue's {self._service.max_queue} places are taken; try again in {wait} s"
            raise Refusal(429, "rate_limit_error", message, {"Retry-After": str(wait)})

    def _start(self, work: Callable[[bytes], Any], sent: bytes, deliver: Callable[[Any], None]) -> None:
        """The place is held until the thread is done, even if the client is long gone."""
        self._check_room()
        self._depth += 1
        started = time.monotonic()

        def finished(future: asyncio.Future[Any]) -> None:
            self._depth -= 1
            if isinstance(outcome := future.result(), Response) or outcome is None:
                self._usual_seconds += 0.1 * (time.monotonic() - started - self._usual_seconds)
            deliver(outcome)

        asyncio.get_running_loop().run_in_executor(self._threads, work, sent).add_done_callback(finished)


_LEFT = Refusal(499, "client_closed_request", "the client left before the answer")


def _event(content: dict[str, Any]) -> bytes:
    name = f"event: {content['type']}\n" if "type" in content else ""
    return name.encode() + b"data: " + json_bytes(content) + b"\n\n"


def _stream_end(path: str, ending: Response | Refusal | None, events: int) -> bytes:
    if not isinstance(ending, Refusal):
        return b"" if path == RESPONSES_PATH else b"data: [DONE]\n\n"
    body = ending.for_openai()[1]
    if path == RESPONSES_PATH:  # its event has the error's own keys, and clients raise on the nested ones
        body |= body["error"] | {"type": "error", "sequence_number": events}
    return _event(body)


def _without_frames(refusal: Refusal) -> Refusal:
    """Frames hold the body, and would keep it until the garbage collector next looks for cycles."""
    refusal.__traceback__ = refusal.__cause__ = refusal.__context__ = None
    return refusal


class _Deferred(Response):
    """Lets a route speak ASGI itself, since its status is known only once the work has begun."""

    def __init__(self, exchange: Callable[[Scope, Receive, Send], Any]) -> None:
        super().__init__()
        self._exchange = exchange

    async def __call__(self, scope: Scope, receive: Receive, send: Send) -> None:
        await self._exchange(scope, receive, send)
