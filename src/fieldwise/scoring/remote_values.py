"""Has a server write an open field, and checks what it wrote."""

from contextlib import suppress
from dataclasses import replace
from difflib import get_close_matches
from typing import Any

import regex
from pydantic_core import from_json

from fieldwise.core.errors import GenerationError
from fieldwise.engine.grammar import anchored
from fieldwise.engine.spans import locate
from fieldwise.remote.answers import Member, one_of
from fieldwise.remote.options import Send
from fieldwise.remote.schemas import portable
from fieldwise.remote.server import Ask, Messages, NoLogprobsError, Reply, Server, Step, Token
from fieldwise.schema.fields import OpenField
from fieldwise.schema.keywords import allowed_types
from fieldwise.schema.narrowed import without_repeats
from fieldwise.schema.validation import first_violation, validator_for
from fieldwise.scoring.open_fields import Written, token_budget

_NUMBERS = [" -", *(f" {digit}" for digit in range(10))]
_BEGINNINGS = {"string": [' "'], "array": [" ["], "object": [" {"], "boolean": [" true", " false"]}
_WORDS = regex.compile(r"[\p{Han}\p{Hiragana}\p{Katakana}\p{Thai}]|\p{L}[\p{L}\p{M}]*|\d+|\S")
_SHOWN = 5  # enough tokens to see the other ways of ending a value
_NEAREST = 8  # pieces of the text that are offered for each one that was not in it


def beginnings(field: OpenField) -> list[str]:
    """How a value that is not null may start."""
    kinds = {kind for case in field.schema.get("anyOf", [field.schema]) for kind in allowed_types(case)} - {"null"}
    return sorted({beginning for kind in kinds for beginning in _BEGINNINGS.get(kind, _NUMBERS)})


class RemoteValue:
    """One field of one text. `start` is the answer up to its colon."""

    def __init__(self, server: Server, send: Send, field: OpenField, text: str, start: str) -> None:
        self._server, self._send, self._field, self._text, self._start = server, send, field, text, start
        self._member = Member(start)

    def continued(self, messages: Messages) -> Written | None:
        """A string or number as the model goes on from the colon. Where it is valid, no constraint would change it.

        A server's constraint must cover the key too, which costs tokens, and spells it as the model never would.
        """
        is_string = (kinds := beginnings(self._field)) == _BEGINNINGS["string"]
        if not self._server.continues or not (is_string or kinds == _NUMBERS):
            return None
        quote = '"' * is_string
        begun, stop = self._start + ' "' * is_string, [quote + closing for closing in ",}\n"]
        with suppress(NoLogprobsError, ValueError):  # the first from an empty value
            ask = Ask(messages, begun, max_tokens=token_budget(self._field), top=_SHOWN, stop=stop)
            reply = self._send(self._server.complete, ask)
            value = from_json(quote + reply.text + quote, allow_inf_nan=False)
            if reply.finish == "stop" and not self._problem(value):
                steps = [Step(Token(begun.encode(), 0.0), []), *reply.steps]
                return self._written(value, replace(reply, text=begun, steps=steps))
        return None

    def constrained(self, messages: Messages, *, is_last: bool) -> Written:
        """A second try is held to the nearest pieces of the text, for a span, or else to its patterns throughout."""
        field, schema = self._field, portable(self._field.schema)
        for _ in range(2):
            whole, budget = self._member.schema(schema, is_last=is_last), len(self._start) + token_budget(field)
            reply = self._send(self._server.complete, Ask(messages, schema=whole, max_tokens=budget, top=_SHOWN))
            try:
                value = without_repeats(self._member.value(reply), field.schema)
            except (LookupError, ValueError):
                problem = f"it ignored the schema: {reply.text[:80]!r}"
                break
            if not (problem := self._problem(value)):
                return self._written(value, reply)
            narrower = (
                _held_to_text(field, _listed(value), self._text) if field.is_span else portable(anchored(field.schema))
            )
            if narrower in (None, schema):
                break
            schema = narrower
        raise GenerationError(f"{field.pointer or 'the value'}: the server wrote no valid value ({problem})")

    def _problem(self, value: Any) -> str:
        pieces = _listed(value) if self._field.is_span else []
        strays = [piece for piece in pieces if not (isinstance(piece, str) and piece.strip() and piece in self._text)]
        violation = first_violation(validator_for(self._field.schema), value)
        return violation or (f"{strays[0]!r} is not in the text" if strays else "")

    def _written(self, value: Any, reply: Reply) -> Written:
        span = locate(value, self._text) if self._field.is_span and isinstance(value, str) else None
        return Written(value, self._member.probability(reply), reply.finish == "length", span)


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
    offered = one_of(list(dict.fromkeys(nearest)))
    return portable(field.schema) | {"items": offered, "maxItems": len(pieces)} if is_list else offered
