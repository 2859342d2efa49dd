"""Writes one output under a grammar, a token at a time, from the model's log-probabilities."""

import json
import math
import random
import re
from bisect import bisect_left
from collections.abc import Callable
from contextlib import suppress
from dataclasses import dataclass
from typing import Any

import numpy as np
from numpy.typing import NDArray

from fieldwise.core.errors import GenerationError
from fieldwise.engine.grammar import DELIMITER, Constraint, Vocabulary

# A float holds 15 digits exactly, so no rounding can carry a value past its bound; nor can it overflow.
_ENOUGH_DIGITS = re.compile(rb"(?:(?=[\d.]*\.)[\d.]{16}|\d{40}|\d[eE][+-]?\d\d)$")
_CLOSED_STRINGS = re.compile(rb'"(?:[^"\\]|\\.)*"', re.DOTALL)
_SCALARS = re.compile(rb'"(?:[^"\\]|\\.)*":?|[-+.\w]+', re.DOTALL)  # and keys, which end in their colon
_QUOTED_SPAN = re.compile(rb' "(.+)"' + DELIMITER.encode(), re.DOTALL)
_CLOSERS = (b'"', b"]", b"}", b",")
_CLOSING_BYTES = 12_000  # minLength may be 10,000
_WANDERING_BYTES = 500
_DEEPEST = 48  # brackets; parsers and validators recurse
_CLOSING_TRIES = 8
_RIVALS = 6  # how many of the likeliest tokens are checked for ending the value in the same way


def _is_in_string(text: bytes) -> bool:
    return b'"' in _CLOSED_STRINGS.sub(b"", text)


def _is_too_deep(text: bytes) -> bool:
    if text.count(b"[") + text.count(b"{") < _DEEPEST:
        return False
    bare = _CLOSED_STRINGS.sub(b"", text)
    return b'"' not in bare and sum(map(bare.count, b"[{")) - sum(map(bare.count, b"]}")) >= _DEEPEST


@dataclass(frozen=True, slots=True)
class Sampler:
    temperature: float
    top_p: float
    generator: np.random.Generator

    def pick(self, logprobs: NDArray[np.float32]) -> int:
        weights = np.exp((logprobs.astype(np.float64) - logprobs.max()) / self.temperature)
        if self.top_p < 1:
            order = np.argsort(-weights, kind="stable")
            weights[order[np.searchsorted(np.cumsum(weights[order]), self.top_p * weights.sum()) + 1 :]] = 0
        return int(self.generator.choice(len(weights), p=weights / weights.sum()))


class Writer:
    """`tokens` is what the model is fed; `text` is what was written. With no constraint, any text may be."""

    def __init__(self, vocabulary: Vocabulary, constraint: Constraint | None, sampler: Sampler | None = None) -> None:
        self.tokens: list[int] = []
        self.text = b""
        self.logprob = 0.0
        self.done = False
        self.cut_short = False
        self._vocabulary = vocabulary
        self._constraint = constraint
        self._sampler = sampler
        self._allowed: NDArray[np.bool_] | None = None

    def feed_forced(self, budget: int) -> None:
        """Takes the tokens that the grammar leaves no choice about, up to `budget` tokens in all."""
        if (
            self._constraint
            and not self.done
            and (forced := self._constraint.forced()[: max(budget - len(self.tokens), 0)])
        ):
            self.feed(forced)
        self.done = self.done or (self._constraint is not None and self._constraint.has_ended)

    def allowed(self) -> NDArray[np.bool_]:
        if self._allowed is None and self._constraint is not None:
            self._allowed = self._constraint.allowed()
        elif self._allowed is None:
            self._allowed = self._vocabulary.is_text.copy()
            self._allowed[self._vocabulary.stop_tokens] = True
        return self._allowed

    @property
    def may_end(self) -> bool:
        return self._constraint is None or self._constraint.may_end

    def tokens_for(self, text: str) -> list[int]:
        return self._vocabulary(text) if text else []

    def admits(self, tokens: list[int]) -> int:
        return self._constraint.admits(tokens) if self._constraint else len(tokens)

    def choose(self, logprobs: NDArray[np.float32]) -> None:
        masked = self._masked(logprobs)
        token = self._sampler.pick(masked) if self._sampler else int(masked.argmax())
        self._score(masked, token)
        if token in self._vocabulary.stop_tokens:
            self.done = True
        else:
            self.feed([token])

    def _masked(self, logprobs: NDArray[np.float32]) -> NDArray[np.float32]:
        allowed = self.allowed()
        if not allowed.any():
            raise GenerationError("the grammar has no way on with this model's tokens; loosen it")
        return np.where(allowed, logprobs, np.float32(-np.inf))

    def _score(self, masked: NDArray[np.float32], token: int) -> None:
        """Only fields report a probability, so plain generation does not pay for one."""

    def feed(self, tokens: list[int]) -> None:
        self.tokens += tokens
        self.text += self._vocabulary.decode(tokens)
        if self._constraint is not None:
            self._constraint.consume(tokens)
            self._allowed = None


class JsonWriter(Writer):
    """Writes a JSON value, and can finish it validly without the model when the budget runs out."""

    def __init__(
        self, vocabulary: Vocabulary, constraint: Constraint, sampler: Sampler | None = None, *, fallback: str = ""
    ) -> None:
        """`fallback` is a narrower grammar to start again under, where the text so far cannot be closed."""
        super().__init__(vocabulary, constraint, sampler)
        self._fallback = fallback

    def value(self) -> Any:
        return json.JSONDecoder().raw_decode(self.text.decode().lstrip())[0]

    def close(self) -> bool:
        """Adds as little as it can find that makes the value whole. False where it finds nothing."""
        assert self._constraint is not None
        starts = [(self._constraint, self.text)]
        if self._fallback:
            starts.append((Constraint(self._vocabulary, self._fallback), b""))
        for constraint, text in starts:
            for attempt in range(_CLOSING_TRIES):
                whole = self._walk_to_end(constraint.copy(), text, random.Random(attempt), wander=attempt > 0)
                if whole is not None:
                    self.text, self.done, self.cut_short = whole, True, True
                    return True
        return False

    def _walk_to_end(self, constraint: Constraint, text: bytes, chance: random.Random, *, wander: bool) -> bytes | None:
        single, start = self._vocabulary.single_bytes, len(text)
        # Plain characters and small digits first; brackets last, since they open more to close.
        others = sorted(single, key=lambda byte: (byte in b"[{\\", not byte.isalnum(), byte >= b"\x7f", byte))
        while not constraint.may_end:
            if len(text) - start > (_WANDERING_BYTES if wander else _CLOSING_BYTES):
                return None
            allowed = constraint.allowed()
            closers = [byte for byte in _CLOSERS if byte in single and allowed[single[byte]]]
            rest = [byte for byte in others if allowed[single[byte]] and byte not in _CLOSERS]
            if text.endswith((b"{", b"[")) and closers[1:] and not _is_in_string(text):
                closers = closers[-1:]  # a quote would open one more member
            elif closers == [b","] and len(rest) > 20:  # inside a string that may not end yet
                closers = []
            elif len(rest) > 20:
                closers = closers[:1] if closers[:1] == [b'"'] else []
            if closers or rest:
                token = single[closers[0] if closers else chance.choice(rest) if wander else rest[0]]
            elif allowed.any():
                token = int(allowed.argmax())
            else:
                return None
            constraint.consume([token])
            text += self._vocabulary.token_bytes[token]
        return text

    def _masked(self, logprobs: NDArray[np.float32]) -> NDArray[np.float32]:
        masked = super()._masked(logprobs)
        if _ENOUGH_DIGITS.search(self.text[-41:]) and not _is_in_string(self.text):
            masked = self._without(masked, self._vocabulary.starts_with_digit)
        if _is_too_deep(self.text):
            masked = self._without(masked, self._vocabulary.opens_bracket)
        return masked

    def _without(self, masked: NDArray[np.float32], unwanted: NDArray[np.bool_]) -> NDArray[np.float32]:
        """Unless the grammar allows nothing else."""
        rest = np.where(unwanted, np.float32(-np.inf), masked)
        if rest.max() == -np.inf:
            return masked
        self.cut_short = self.cut_short or bool(rest.max() < masked.max())
        return rest


class FieldWriter(JsonWriter):
    """Writes an object member's value. It is done as soon as the value is, with or without the delimiter."""

    is_looping: Callable[[list[Any]], bool] | None = None  # for a list: asked of its items so far, and true ends it
    _choices: tuple[tuple[int, float], ...] = ()  # where each chosen token began in `text`, and its log-probability

    def feed(self, tokens: list[int]) -> None:
        start = len(self.text)
        super().feed(tokens)
        if self.is_looping and (end := self.text.rfind(b",", start)) > 0:
            with suppress(ValueError, RecursionError):  # the comma is inside an item
                if self.is_looping(json.loads(closed := self.text[:end] + b"]")):
                    self.text = closed
        self.done = self._finished(self.text) is not None

    def scalar_logprobs(self) -> list[float]:
        """For each scalar in the value, in order: the choices that led to it, and the one that ended it."""
        ends = [found.end() for found in _SCALARS.finditer(self.text) if not found[0].endswith(b":")] or [0]
        logprobs = [0.0] * len(ends)
        for start, logprob in self._choices:
            logprobs[min(bisect_left(ends, start), len(ends) - 1)] += logprob
        return logprobs

    def _score(self, masked: NDArray[np.float32], token: int) -> None:
        weights = np.exp(masked - masked[token])
        same = 1.0
        if (value := self._finished(self.text + self._vocabulary.token_bytes[token])) is not None:
            # `"`, `",` and `"}` are three tokens for one answer.
            rivals = np.flatnonzero(weights > 1e-4)
            rivals = rivals[np.argsort(-weights[rivals], kind="stable")[:_RIVALS]]
            endings = ((rival, self._finished(self.text + self._vocabulary.token_bytes[rival])) for rival in rivals)
            same = sum(float(weights[rival]) for rival, ending in endings if ending == value) or 1.0
        logprob = min(0.0, math.log(same / float(weights.sum(dtype=np.float64))))
        self.logprob, self._choices = self.logprob + logprob, (*self._choices, (len(self.text), logprob))

    def _finished(self, text: bytes) -> bytes | None:
        """The value's own text, once nothing more could belong to it."""
        if text[-1:] not in (b'"', b"]", b"}", b",", b"\n"):
            return None
        try:
            written = text.decode().lstrip()
            return written[: json.JSONDecoder().raw_decode(written)[1]].encode()
        except (ValueError, RecursionError):
            return None


class SpanWriter(FieldWriter):
    """Writes a piece of the text between quotes, unescaped."""

    def scalar_logprobs(self) -> list[float]:
        return [self.logprob]

    def value(self) -> str:
        return (self._finished(self.text) or b"").decode()

    def _finished(self, text: bytes) -> bytes | None:
        quoted = _QUOTED_SPAN.fullmatch(text)
        # The text itself may hold a quote and a comma; the grammar knows whether they close the span.
        if quoted is None or (text == self.text and not (self.may_end or self.done)):
            return None
        return quoted[1]
