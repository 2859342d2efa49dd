"""Has a server write an open field under its own constraint, and checks what it wrote."""

from difflib import get_close_matches
from typing import Any

import regex

from fieldwise.core.errors import GenerationError
from fieldwise.engine.grammar import anchored
from fieldwise.engine.spans import locate
from fieldwise.remote.answers import Member, one_of
from fieldwise.remote.options import Send
from fieldwise.remote.schemas import portable
from fieldwise.remote.server import Ask, Messages, Server
from fieldwise.schema.fields import OpenField
from fieldwise.schema.keywords import allowed_types
from fieldwise.schema.narrowed import without_repeats
from fieldwise.schema.validation import first_violation, validator_for
from fieldwise.scoring.open_fields import Written, token_budget

_NUMBERS = [" -", *(f" {digit}" for digit in range(10))]
_BEGINNINGS = {"string": [' "'], "array": [" ["], "object": [" {"], "boolean": [" true", " false"]}
_WORDS = regex.compile(r"[\p{Han}\p{Hiragana}\p{Katakana}\p{Thai}]|\p{L}[\p{L}\p{M}]*|\d+|\S")
_NEAREST = 8  # pieces of the text that are offered for each one that was not in it


def beginnings(field: OpenField) -> list[str]:
    """How a value that is not null may start."""
    kinds = {kind for case in field.schema.get("anyOf", [field.schema]) for kind in allowed_types(case)} - {"null"}
    return sorted({beginning for kind in kinds for beginning in _BEGINNINGS.get(kind, _NUMBERS)})


def write_value(
    server: Server, send: Send, messages: Messages, start: str, field: OpenField, text: str, *, is_last: bool
) -> Written:
    """A second try is held to the nearest pieces of the text, for a span, or else to its patterns from end to end."""
    member, validator, schema = Member(start), validator_for(field.schema), portable(field.schema)
    for _ in range(2):
        whole = member.schema(schema, is_last=is_last)
        reply = send(server.complete, Ask(messages, schema=whole, max_tokens=len(start) + token_budget(field), top=5))
        try:
            value = without_repeats(member.value(reply), field.schema)
        except (LookupError, ValueError):
            problem = f"it is no JSON with that key: {reply.text[:80]!r}"
            break
        pieces = (value if isinstance(value, list) else [value]) if field.is_span else []
        strays = [piece for piece in pieces if not (isinstance(piece, str) and piece.strip() and piece in text)]
        problem = first_violation(validator, value) or (f"{strays[0]!r} is not in the text" if strays else "")
        if not problem:
            span = locate(value, text) if field.is_span and isinstance(value, str) else None
            return Written(value, member.probability(reply), reply.finish == "length", span)
        narrower = _held_to_text(field, pieces, text) if field.is_span else portable(anchored(field.schema))
        if narrower in (None, schema):
            break
        schema = narrower
    raise GenerationError(f"{field.pointer or 'the value'}: the server wrote no valid value ({problem})")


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
