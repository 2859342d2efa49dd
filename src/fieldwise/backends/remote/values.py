"""Has a server write an open field, and checks what it wrote."""

import math
from contextlib import suppress
from dataclasses import replace
from difflib import get_close_matches
from typing import Any, NamedTuple

import regex
from pydantic_core import from_json

from fieldwise.backends.local_values import token_budget
from fieldwise.backends.remote.answers import Member
from fieldwise.backends.remote.options import Send
from fieldwise.backends.remote.schemas import portable
from fieldwise.backends.remote.server import Ask, Messages, NoLogprobsError, Server, Step, Token
from fieldwise.core.errors import GenerationError
from fieldwise.engine.grammar import anchored
from fieldwise.engine.spans import locate
from fieldwise.schema.fields import OpenField
from fieldwise.schema.keywords import Schema, allowed_types
from fieldwise.schema.narrow.narrowed import without_repeats
from fieldwise.schema.validation import first_violation, validator_for
from fieldwise.values.aligning import Aligner, Unreadable, loosened
from fieldwise.values.written import Written

_NUMBERS = [" -", *(f" {digit}" for digit in range(10))]
_BEGINNINGS = {"string": [' "'], "array": [" ["], "object": [" {"], "boolean": [" true", " false"]}
_WORDS = regex.compile(r"[\p{Han}\p{Hiragana}\p{Katakana}\p{Thai}]|\p{L}[\p{L}\p{M}]*|\d+|\S")
_SHOWN = 5  # enough tokens to see the other ways of ending a value
_NEAREST = 8  # pieces of the text that are offered for each one that was not in it


def beginnings(schema: Schema) -> list[str]:
    """How a value that is not null may start."""
    if "anyOf" in schema:
        return sorted({own for case in schema["anyOf"] for own in beginnings(case if isinstance(case, dict) else {})})
    return sorted({own for kind in allowed_types(schema) - {"null"} for own in _BEGINNINGS.get(kind, _NUMBERS)})


class _Draft(NamedTuple):
    value: Any
    logprobs: list[float]  # for each scalar in it
    cut_short: bool = False


class RemoteValue:
    """One member of one answer. `start` is the answer up to its colon, and `told` the messages that ask for it."""

    def __init__(self, server: Server, send: Send, begun: Messages, told: Messages, start: str, is_last: bool) -> None:
        self._server, self._send, self._begun, self._told = server, send, begun, told
        self._start, self._member, self._is_last = start, Member(start), is_last

    def write(self, field: OpenField, text: str, locale: str | None) -> Written:
        """Values are first written as the text prints them. Each later try is held more tightly."""
        budget, validator = token_budget(field), validator_for(field.schema)

        def aligned(draft: _Draft, *, is_final: bool) -> Written | None:
            with suppress(Unreadable):
                written = Aligner(field, text, locale).align(draft.value, draft.logprobs, is_final=is_final)
                return replace(written, cut_short=draft.cut_short) if validator.is_valid(written.value) else None
            return None

        first = loosened(field) or field.schema
        try:
            draft = self._continued(first, budget) or self._constrained(first, budget)
            if first is not field.schema and (written := aligned(draft, is_final=False)):
                return written
            for schema in (field.schema, None):
                if _problem(field, text, draft.value):
                    held = _held_to_text(field, _listed(draft.value), text) if field.is_span else schema
                    draft = self._constrained(held or anchored(field.schema), budget)
            if problem := _problem(field, text, draft.value):
                raise GenerationError(f"the server wrote no valid value ({problem})")
        except GenerationError as error:
            raise GenerationError(f"{field.pointer or 'the value'}: {error}") from None
        if written := aligned(draft, is_final=True):
            return written
        span = locate(draft.value, text) if field.is_span and isinstance(draft.value, str) else None
        return Written(draft.value, math.exp(sum(draft.logprobs)), draft.cut_short, span)

    def _continued(self, schema: Schema, budget: int) -> _Draft | None:
        """A string or number as the model goes on from the colon. Where it is valid, no constraint would change it.

        A server's constraint must cover the key too, which costs tokens, and spells it as the model never would.
        """
        kinds = beginnings(schema)
        if not self._server.continues or not {*kinds} <= {*_NUMBERS, ' "'}:
            return None
        opening = ' "' * (kinds == [' "'])
        stop = ['",', '"}', '"\n', *([] if opening else [', "', "}", "\n"])]
        with suppress(NoLogprobsError, ValueError):  # the first from an empty value
            ask = Ask(self._begun, self._start + opening, max_tokens=budget, top=_SHOWN, stop=stop)
            reply = self._send(self._server.complete, ask)
            written = (opening + reply.text).lstrip()
            value = from_json(f'{written}"' if written[:1] == '"' else written.rstrip(","), allow_inf_nan=False)
            if reply.finish == "stop" and validator_for(schema).is_valid(value):
                steps = [Step(Token(ask.answer.encode(), 0.0), []), *reply.steps]
                return _Draft(value, self._member.logprobs(replace(reply, text=ask.answer, steps=steps))[:1])
        return None

    def _constrained(self, schema: Schema, budget: int) -> _Draft:
        whole = self._member.schema(portable(schema), is_last=self._is_last)
        ask = Ask(self._told, schema=whole, max_tokens=len(self._start) + budget, top=_SHOWN)
        reply = self._send(self._server.complete, ask)
        try:
            value = without_repeats(self._member.value(reply), schema)
        except (LookupError, ValueError):
            raise GenerationError(f"the server ignored the schema, and wrote {reply.text[:80]!r}") from None
        logprobs = self._member.logprobs(reply)
        is_whole = value == self._member.value(reply)
        return _Draft(value, logprobs if is_whole else [sum(logprobs)], reply.finish == "length")


def _problem(field: OpenField, text: str, value: Any) -> str:
    pieces = _listed(value) if field.is_span else []
    strays = [piece for piece in pieces if not (isinstance(piece, str) and piece.strip() and piece in text)]
    return first_violation(validator_for(field.schema), value) or (
        f"{strays[0]!r} is not in the text" if strays else ""
    )


def _listed(value: Any) -> list[Any]:
    return value if isinstance(value, list) else [value]


def _held_to_text(field: OpenField, pieces: list[Any], text: str) -> Any:
    """None where no piece of the text fits."""
    words, is_list = [found.span() for found in _WORDS.finditer(text)], "items" in field.schema
    fits, nearest = validator_for(field.schema["items"] if is_list else field.schema).is_valid, []
    for piece in map(str, pieces):
        size = len(_WORDS.findall(piece))
        sizes = {*range(1, 7), *range(max(size - 1, 1), size + 2)}
        runs = {text[first[0] : last[1]] for n in sizes for first, last in zip(words, words[n - 1 :], strict=False)}
        spellings = {run.casefold(): run for run in sorted(runs) if fits(run)}
        nearest += [spellings[own] for own in get_close_matches(piece.casefold(), spellings, _NEAREST, 0.0)]
    if not nearest:
        return None
    offered = {"type": ["string"], "enum": list(dict.fromkeys(nearest))}
    return field.schema | {"items": offered, "maxItems": len(pieces)} if is_list else offered
