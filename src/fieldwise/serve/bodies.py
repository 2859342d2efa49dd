"""Takes a request's body from the wire to a checked object, within limits."""

import gzip
import io
import json
import math
import zlib
from typing import Any, TypeVar

import pydantic
import zstandard
from starlette.requests import Request

from fieldwise.serve.errors import InvalidBody, Problem, Refusal

MAX_BODY_BYTES = 8 << 20
MAX_EXTRACT_BYTES = 24 << 20  # holds the longest text with every character escaped, and a schema
_MAX_DEPTH = 160  # the deepest schema that compiles takes 128 levels of JSON
_ENCODINGS = ("identity", "zstd", "gzip")
# In place of Pydantic's messages, which name no remedy.
_MESSAGES = {
    "extra_forbidden": "there is no such field here; leave it out, or see /docs for the fields",
    "missing": "this field is required; add it",
}

Body = TypeVar("Body", bound=pydantic.BaseModel)


async def receive_body(request: Request) -> bytes:
    """The bytes as sent. What the headers give away is refused before any is read."""
    media_type = request.headers.get("content-type", "").partition(";")[0].strip().lower()
    # A web page can send other types to a loopback port without asking first.
    if media_type != "application/json":
        remedy = "this server reads text only, not images" if media_type.startswith("multipart/") else "add the header"
        raise Refusal(415, "unsupported_media_type", f"the Content-Type must be application/json; {remedy}")
    if _encoding(request) not in _ENCODINGS:
        raise Refusal(415, "unsupported_media_type", "the Content-Encoding must be zstd, gzip or absent")
    _check_size(int(request.headers.get("content-length", 0)), request)
    received = bytearray()
    async for chunk in request.stream():
        received += chunk
        _check_size(len(received), request)
    return bytes(received)


def _encoding(request: Request) -> str:
    return request.headers.get("content-encoding", "").strip().lower() or "identity"


def _most_bytes(request: Request) -> int:
    return MAX_EXTRACT_BYTES if request.scope["path"] == "/v1/extract" else MAX_BODY_BYTES


def parse_body(sent: bytes, request: Request, kind: type[Body]) -> Body:
    sent = _decompressed(sent, request)
    # The room above the usual limit is for text. Filled with empty arrays, it would take twenty times its size.
    if len(sent) > MAX_BODY_BYTES and sum(map(sent.count, b"[{,")) > MAX_BODY_BYTES // 4:
        raise Refusal(413, "request_too_large", "the body holds too many values; send less at a time")
    try:
        document = json.loads(sent.decode("utf-8-sig"))
    except (ValueError, RecursionError) as error:
        cause = "it is nested too deeply" if isinstance(error, RecursionError) else error
        raise InvalidBody(Problem((), f"the body is not UTF-8 JSON: {cause}", "json_invalid")) from None
    if not isinstance(document, dict):
        raise InvalidBody(Problem((), "the body must be a JSON object", "dict_type"))
    _check_values(document)
    try:
        return kind.model_validate(document, strict=True)
    except pydantic.ValidationError as error:
        found = error.errors(include_url=False, include_input=False, include_context=False)
        problems = (
            Problem(e["loc"], _MESSAGES.get(e["type"], e["msg"].removeprefix("Value error, ")), e["type"])
            for e in found
        )
        raise InvalidBody(*problems) from None


def _check_size(size: int, request: Request) -> None:
    if size > (most := _most_bytes(request)):
        message = f"the body is larger than {most >> 20} MiB, as sent or unpacked; send less at a time"
        raise Refusal(413, "request_too_large", message)


def _decompressed(sent: bytes, request: Request) -> bytes:
    encoding, most = _encoding(request), _most_bytes(request)
    if encoding == "identity":
        return sent
    try:
        # Streamed, so that no more than the limit is ever unpacked, whatever size the header claims.
        if encoding == "zstd":
            unpacker = zstandard.ZstdDecompressor()
            unpacked = unpacker.stream_reader(sent, read_across_frames=True).read(most + 1)
        else:
            unpacked = gzip.GzipFile(fileobj=io.BytesIO(sent)).read(most + 1)
    except (zstandard.ZstdError, zlib.error, OSError, EOFError):
        raise Refusal(400, "invalid_encoding", f"the body is not valid {encoding}; check Content-Encoding") from None
    _check_size(len(unpacked), request)
    return unpacked


def _check_values(document: dict[str, Any]) -> None:
    """Python's parser admits NaN, 1e999 and half a surrogate pair, none of which can be written back."""
    level: list[Any] = [document]
    for _ in range(_MAX_DEPTH):
        below: list[Any] = []
        for value in level:
            if isinstance(value, dict):
                below += [*value, *value.values()]
            elif isinstance(value, list):
                below += value
            elif isinstance(value, float) and not math.isfinite(value):
                raise InvalidBody(Problem((), "the body holds a number that is not finite", "json_invalid"))
            elif isinstance(value, str) and not value.isascii() and value.encode(errors="ignore").decode() != value:
                raise InvalidBody(Problem((), "the body holds half a surrogate pair; encode it again", "json_invalid"))
        if not (level := below):
            return
    raise InvalidBody(Problem((), f"the body is nested more than {_MAX_DEPTH} deep; flatten it", "json_invalid"))
