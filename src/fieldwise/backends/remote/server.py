"""What is asked of a model server, and what every kind of server does alike."""

import hashlib
import re
import threading
from abc import ABC, abstractmethod
from collections.abc import Callable, Iterator, Mapping, Sequence
from contextlib import ExitStack, contextmanager
from dataclasses import dataclass, replace
from typing import TYPE_CHECKING, Any, NamedTuple

from fieldwise.core.errors import GenerationError, ModelError, TextTooLongError

if TYPE_CHECKING:  # its HTTP library is imported only once a server is opened
    from fieldwise.backends.remote.connection import Connection

Messages = Sequence[Mapping[str, str]]

TOP_TOKENS = 20  # the most that Ollama, vLLM and OpenAI show
UNKNOWN_LOGPROB = -9999.0  # as OpenAI writes it
# A server reads control tokens in a message as markup. A zero-width space after their first character keeps them text.
_CONTROL = re.compile(
    r"<(?=[|｜]|\w+\|>|/?(?:s|bos|eos|pad|think|tool_\w+|(?:start|end)_of_\w+)>)"
    r"|\[(?=/?(?:INST|SYSTEM_PROMPT|THINK|TOOL_\w+|AVAILABLE_TOOLS)\])"
)
_TOO_LONG = re.compile(
    r"context.(length|size|window)|maximum model length|prompt is too long|answered 413", re.IGNORECASE
)
# Refusals that one text can cause, and that would otherwise stop every resumed run at its row.
_OF_THE_TEXT = re.compile(r"content_filter|content_policy_violation|invalid_prompt|token repeat limit")
_OF_THE_SCHEMA = re.compile(r"invalid.(json.)?schema|schema conversion|grammar", re.IGNORECASE)
_CACHE_FULL = "Context size has been exceeded"  # from llama-server, whose slots share one cache


class RefusedError(ModelError):
    """An answer that asking again would not change. `details` is the server's own error object."""

    def __init__(self, message: str, details: dict[str, Any]) -> None:
        super().__init__(message)
        self.details = details


class NoLogprobsError(ModelError):
    pass


class SchemaRefusedError(GenerationError):
    """It costs only its row, since a schema may hold pieces of the text."""


class Token(NamedTuple):
    text: bytes  # Ollama and vLLM give U+FFFD for part of a character
    logprob: float
    id: int | None = None  # only llama-server tells


class Step(NamedTuple):
    """One token that was written, and the likeliest at that place."""

    taken: Token
    top: list[Token]

    @property
    def is_placeholder(self) -> bool:
        """Under speculative decoding, llama.cpp calls a token certain where it has not looked its probability up."""
        return not self.top and self.taken.logprob == 0


class Piece(NamedTuple):
    text: bytes
    id: int


@dataclass(frozen=True, slots=True)
class Ask:
    messages: Messages
    answer: str = ""  # the beginning of the assistant's turn, where the server `continues`
    pieces: Sequence[Piece] = ()  # more of it, where the server can `split`
    schema: Any = None  # a JSON Schema for what is written
    max_tokens: int = 1
    top: int = 0  # how many tokens to show at each step; with 0 there are no steps
    temperature: float = 0.0
    top_p: float = 1.0
    seed: int | None = None
    stop: Sequence[str] = ()
    slot: int = -1  # from an earlier reply about the same text
    strict: bool = True  # whether `schema` must be enforced, where a server can also just show it to the model


@dataclass(frozen=True, slots=True)
class Reply:
    """A whole answer, or the next part of a stream."""

    text: str
    steps: list[Step]
    finish: str | None  # "length" where the budget or the context ran out; None in mid-stream
    input_tokens: int = 0
    cached_tokens: int = 0
    output_tokens: int = 0
    slot: int = -1  # where the server keeps the prompt, if it has several caches
    ids: Sequence[int] = ()  # of all that was written, where the server tells


class Server(ABC):
    """One model on a server. Thread-safe. A kind of server says how an `Ask` is sent and how its `Reply` is read."""

    kind: str
    continues = True  # whether it can go on from the beginning of an answer
    texts_at_once = 1  # more only where one text does not push another out of the cache
    requests_at_once = 4
    context_remedy = "raise the server's context length"

    def __init__(self, connection: "Connection", name: str, identity: object, context_length: int) -> None:
        """`identity` is whatever the server tells of the weights."""
        self.connection, self.name, self.context_length = connection, name, context_length
        self.revision = hashlib.sha256(repr(identity).encode()).hexdigest()[:40]
        self.turn = threading.Semaphore(self.texts_at_once)  # held for all the requests about one text
        self._sending, self._queueing = threading.Semaphore(self.requests_at_once), threading.Lock()
        self._is_crowded = False  # requests have failed to fit the server's cache together

    @abstractmethod
    def request(self, ask: Ask, *, stream: bool) -> tuple[str, dict[str, Any]]:
        """The route and the body."""

    @abstractmethod
    def reply(self, ask: Ask, body: dict[str, Any]) -> Reply: ...

    def split(self, before: str, text: str) -> tuple[Piece, ...] | None:
        """The model's own tokens for `text` after `before`; None where the server does not tell."""
        return None

    def complete(self, ask: Ask, cancelled: Callable[[], bool] | None = None) -> Reply:
        with self._understood(ask):
            reply = self.reply(ask, self._send(ask, cancelled, alone=self._is_crowded))
        if ask.top and not any(step.top for step in reply.steps):
            raise NoLogprobsError(
                f"{self.connection.root} gives no log-probabilities for {self.name}, and options are scored from "
                "them; use a server and a model that support logprobs, with reasoning off"
            )
        if ask.top and any(step.is_placeholder for step in reply.steps):
            return self.measured(ask, reply, cancelled)
        return reply

    def measured(self, ask: Ask, reply: Reply, cancelled: Callable[[], bool] | None) -> Reply:
        """The reply with real probabilities for its placeholders."""
        raise ModelError(
            f"{self.connection.root} gives no log-probabilities for tokens that were drafted; "
            f"turn speculative decoding off for {self.name}"
        )

    def next_tokens(self, ask: Ask, cancelled: Callable[[], bool] | None = None) -> Reply:
        """Its last step shows what would follow the beginning of the answer."""
        return self.complete(ask, cancelled)

    def stream(self, ask: Ask, cancelled: Callable[[], bool] | None = None) -> Iterator[Reply]:
        has_ended = False
        with self._understood(ask):
            for event in self.connection.events(*self.request(_as_text(ask), stream=True), cancelled):
                yield (reply := self.reply(ask, event))
                has_ended |= reply.finish is not None
        if not has_ended:
            raise ModelError(f"{self.connection.root} broke off its answer; try again")

    def too_long(self, ask: Ask, tokens: int | None = None, limit: int | None = None) -> TextTooLongError:
        held = f"the {limit:,} tokens" if limit else "the context"
        limit = limit or self.context_length
        tokens = tokens or max(sum(estimate_tokens(message["content"]) for message in ask.messages), limit * 5 // 4)
        return TextTooLongError(
            f"the prompt and text do not fit {held} that {self.connection.root} gives {self.name}; "
            f"{self.context_remedy}, shorten the text, or pass truncate=True (--truncate) to read its beginning",
            tokens,
            limit,
        )

    def _send(self, ask: Ask, cancelled: Callable[[], bool] | None, *, alone: bool) -> dict[str, Any]:
        try:
            with ExitStack() as places:
                with self._queueing:
                    for _ in range(self.requests_at_once if alone else 1):
                        places.enter_context(self._sending)
                return self.connection.json(*self.request(_as_text(ask), stream=False), cancelled)
        except RefusedError as error:
            if alone or _CACHE_FULL not in str(error):
                raise
        self._is_crowded = True
        return self._send(ask, cancelled, alone=True)

    @contextmanager
    def _understood(self, ask: Ask) -> Iterator[None]:
        try:
            yield
        except RefusedError as error:
            said = f"{error} {error.details.get('code')}"
            if _TOO_LONG.search(said):
                raise self.too_long(ask, error.details.get("n_prompt_tokens"), error.details.get("n_ctx")) from None
            if _OF_THE_TEXT.search(said):
                raise GenerationError(str(error)) from None
            if ask.schema is not None and _OF_THE_SCHEMA.search(said):
                raise SchemaRefusedError(str(error)) from None
            if "logprob" in str(error).lower():
                raise ModelError(f"{error}; options are scored from log-probabilities, so use another model") from None
            raise
        except (LookupError, TypeError, AttributeError) as error:
            message = f"{self.connection.root} does not answer as a server of the kind {self.kind!r} does ({error!r})"
            raise ModelError(f"{message}; check base_url, or update the server") from None


def estimate_tokens(text: str) -> int:
    """On the high side for prose, which has about four bytes to a token."""
    return len(text.encode()) // 3 + 1


def read_steps(entries: Any) -> list[Step]:
    """All four kinds of server use OpenAI's shape."""

    def token(entry: dict[str, Any]) -> Token:
        text = bytes(entry["bytes"]) if entry.get("bytes") else entry["token"].encode(errors="replace")
        return Token(text, UNKNOWN_LOGPROB if entry["logprob"] is None else entry["logprob"], entry.get("id"))

    return [Step(token(entry), [*map(token, entry.get("top_logprobs") or ())]) for entry in entries or ()]


def _as_text(ask: Ask) -> Ask:
    messages = [{**turn, "content": _CONTROL.sub("\\g<0>\u200b", turn["content"])} for turn in ask.messages]
    return replace(ask, messages=messages, answer=_CONTROL.sub("\\g<0>\u200b", ask.answer))
