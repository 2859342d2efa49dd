"""What a request is told when it gets no answer, in the layout that its client reads."""

import logging
import traceback
from collections.abc import Iterator, Mapping, Sequence
from contextlib import contextmanager
from typing import Any, NamedTuple

from fieldwise.core.errors import (
    CancelledError,
    FieldwiseError,
    GenerationError,
    InputError,
    ModelError,
    SchemaError,
    TextTooLongError,
)

CHAT_PATH, RESPONSES_PATH, DECISIONS_PATH = "/v1/chat/completions", "/v1/responses", "/v1/decisions"
MODEL_PATH = "/v1/models/{id}"
OPENAI_PATHS = (CHAT_PATH, RESPONSES_PATH, DECISIONS_PATH, MODEL_PATH)
STORES_NOTHING = "this server stores nothing, so send the whole conversation as input"

log = logging.getLogger("fieldwise.serve")

Place = Sequence[str | int]

_MOST_PROBLEMS = 20
_LONGEST_MESSAGE = 1_000


def route_of(path: str) -> str:
    return MODEL_PATH if path.startswith("/v1/models/") else path


class Problem(NamedTuple):
    place: Place  # the way to the bad value, from the top of the body
    message: str
    kind: str = "value_error"


class Refusal(Exception):
    def __init__(self, status: int, kind: str, message: str, headers: Mapping[str, str] | None = None) -> None:
        super().__init__(message)
        self.status, self.kind, self.headers = status, kind, dict(headers or {})

    def typed(self) -> dict[str, str]:
        return {"error_type": self.kind, "message": str(self)[:_LONGEST_MESSAGE]}

    def for_system_one(self) -> tuple[int, dict[str, Any]]:
        return self.status, {"detail": self.typed()}

    def for_openai(self) -> tuple[int, dict[str, Any]]:
        code = {"max_tokens_exceeded": "context_length_exceeded", "authentication_error": "invalid_api_key"}
        return _openai_error(self.status, str(self), None, code.get(self.kind, self.kind))

    def for_path(self, path: str) -> tuple[int, dict[str, Any]]:
        return self.for_openai() if route_of(path) in OPENAI_PATHS else self.for_system_one()


class InvalidBody(Refusal):
    """A body that is wrong at known places."""

    def __init__(self, *problems: Problem) -> None:
        self.problems = problems[:_MOST_PROBLEMS]
        texts = (f"{_dotted(p.place)}: {p.message}" if p.place else p.message for p in self.problems)
        super().__init__(422, "invalid_request", "; ".join(texts))

    def for_system_one(self) -> tuple[int, dict[str, Any]]:
        entries = [
            {"loc": ["body", *p.place], "msg": p.message[:_LONGEST_MESSAGE], "type": p.kind} for p in self.problems
        ]
        return self.status, {"detail": entries}

    def for_openai(self) -> tuple[int, dict[str, Any]]:
        return _openai_error(400, str(self), _dotted(self.problems[0].place) or None, self.problems[0].kind)


class NoSuchRoute(Refusal):
    """Most often a wrong base URL. The path does not tell whose client it is, so the body has both layouts."""

    def __init__(self, path: str) -> None:
        if path in ("/v1/v1/systemone", "/v1/v1/models"):
            remedy = "TypeSafe's client adds /v1 itself, so give it a base URL without /v1"
        elif f"/v1{path}" in (*OPENAI_PATHS, "/v1/models"):
            remedy = "give OpenAI's client a base URL that ends in /v1"
        elif path.startswith((f"{RESPONSES_PATH}/", "/v1/conversations")):
            remedy = STORES_NOTHING
        elif path.endswith("/completions"):
            remedy = f"use {CHAT_PATH}, which is chat.completions in OpenAI's client"
        else:
            remedy = "/docs lists the routes"
        super().__init__(404, "not_found", f"there is no such route; {remedy}")

    def for_path(self, path: str) -> tuple[int, dict[str, Any]]:
        return self.status, self.for_system_one()[1] | self.for_openai()[1]


def _dotted(place: Place) -> str:
    return "".join(f"[{step}]" if isinstance(step, int) else f".{step}" for step in place).removeprefix(".")


def _openai_error(status: int, message: str, param: str | None, code: str) -> tuple[int, dict[str, Any]]:
    kind = "server_error" if status >= 500 else "rate_limit_error" if status == 429 else "invalid_request_error"
    return status, {"error": {"message": message[:_LONGEST_MESSAGE], "type": kind, "param": param, "code": code}}


def as_refusal(error: BaseException) -> Refusal:
    match error:
        case Refusal():
            return error
        case TextTooLongError():
            return Refusal(400, "max_tokens_exceeded", str(error))
        case SchemaError() | InputError():
            return InvalidBody(Problem((), str(error)))
        case GenerationError():
            return Refusal(400, "generation_failed", str(error))
        case CancelledError():
            return Refusal(408, "request_timeout", str(error))
    log_fault(error)
    if isinstance(error, ModelError):  # its message names this machine's folders, or the address behind --base-url
        return Refusal(
            503, "model_unavailable", "the model did not answer; try again, and see the server's log for why"
        )
    return Refusal(500, "server_error", f"the server failed with {type(error).__name__}; its log says where")


def log_fault(error: BaseException) -> None:
    """Leaves out a foreign error's message, which may quote a user's text."""
    said = f": {error}" if isinstance(error, FieldwiseError) else ""
    log.error("%s%s\n%s", type(error).__name__, said, "".join(traceback.format_tb(error.__traceback__)).rstrip())


@contextmanager
def compiling_schema(*place: str | int) -> Iterator[None]:
    """Blames the schema at `place` for whatever stops it from compiling."""
    try:
        yield
    except SchemaError as error:
        problems = (Problem(place, f"{at}: {text}" if at else text, "invalid_schema") for at, text in error.problems)
        raise InvalidBody(*problems) from error
    except (FieldwiseError, Refusal):
        raise
    except BaseException as error:  # llguidance's panics are no Exception; only worker threads come here
        log_fault(error)
        message = f"the schema cannot be compiled ({type(error).__name__}); simplify it"
        raise InvalidBody(Problem(place, message, "invalid_schema")) from error
