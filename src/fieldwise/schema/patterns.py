"""Regular expressions, which a validator reads in Python's dialect and a grammar in llguidance's."""

import json
import re
import time
from collections.abc import Iterable
from contextlib import suppress
from functools import lru_cache

import regex
from llguidance import LLMatcher

from fieldwise.core.errors import SchemaError
from fieldwise.schema.budget import PATTERN_SECONDS, spend_on_pattern

# An escape, a character class or one character. An unclosed class takes the rest, or finding it would be quadratic.
PARTS = re.compile(r"\\.|\[\^?\]?(?:\\.|[^\]\\])*+\]?|.", re.DOTALL)

_LONGEST = 100_000  # characters, with each repeat's minimum written out, as compiling does
_COUNTED_PARTS = re.compile(r"\{(\d+)(?:,\d*)?\}|\\[pPNx]\{[^{}]*\}|" + PARTS.pattern, re.DOTALL)
_WORD = r"\p{L}\p{N}\p{M}\p{Pc}\u200c\u200d"
_UNICODE_CLASSES = {
    r"\d": r"\p{Nd}",
    r"\D": r"\P{Nd}",
    r"\w": rf"[\p{{Alphabetic}}{_WORD}]",
    r"\W": rf"[^\p{{Alphabetic}}{_WORD}]",
    r"\s": r"[\s\x1c-\x1f]",
    r"\S": r"[^\s\x1c-\x1f]",
}


def matches(pattern: str, text: str) -> bool:
    compiled, start = regex.compile(pattern), time.thread_time()
    with suppress(TimeoutError, MemoryError):
        found = compiled.search(text, timeout=PATTERN_SECONDS)
        if spend_on_pattern(time.thread_time() - start):
            return found is not None
    raise SchemaError(
        f"the pattern {pattern!r:.200} takes too long to check; avoid repeats that overlap, as in (a|aa)+"
    )


def places_matching(pattern: str, text: str) -> list[tuple[int, int]]:
    """Where the pattern matches once its anchors are gone. Any piece of `text` that matches it touches one."""
    loose = "".join(part for part in PARTS.findall(pattern) if part not in ("^", "$"))
    try:
        return [found.span() for found in regex.finditer(loose, text, timeout=PATTERN_SECONDS)]
    except (TimeoutError, regex.error):
        return [(0, len(text))]


def syntax_problem(pattern: str) -> str | None:
    if len(pattern) > _LONGEST or _unrolled_length(pattern) > _LONGEST:
        return f"it is too long or repeats too often: written out, it may have {_LONGEST:,} characters"
    try:
        regex.compile(pattern)
    except (regex.error, RecursionError, OverflowError, ValueError, KeyError) as error:
        return str(error)
    return None


def _unrolled_length(pattern: str) -> int:
    """Counts no further than the limit. A class or an escape is one character."""
    groups, last = [0], 0  # the length of each open group so far, and that of what a repeat would apply to
    for part in _COUNTED_PARTS.finditer(pattern):
        if part[0] == "(":
            groups.append(last := 0)
        elif part[0] == ")" and len(groups) > 1:
            last = groups.pop()
            groups[-1] += last
        elif part[1]:
            count = max(int(part[1].lstrip("0")[:9] or 0), 1)
            groups[-1], last = groups[-1] + last * (count - 1), last * count
        elif part[0] == "+":  # compiled as one copy and then any number
            groups[-1], last = groups[-1] + last, 2 * last
        elif part[0] not in "?*^$" and not (part[0].isspace() and "(?x" in pattern):
            groups[-1] += (last := 1)
        if groups[-1] > _LONGEST:
            break
    return sum(groups)


def for_grammar(pattern: str) -> str:
    """Admits only what matches whether `\\w` and `\\d` are ASCII, as in JSON Schema, or Unicode, as in Python."""

    def narrowed(part: str) -> str:
        widened = "dws" if part.startswith("[^") else "DWS"
        part = re.sub(r"\\(.)", lambda escape: in_unicode(escape[0]) if escape[1] in widened else escape[0], part)
        return {r"\A": "^", r"\Z": "$", r"\z": "$", r"\-": "-", "]": r"\]"}.get(part, part)

    return "".join(map(narrowed, PARTS.findall(pattern)))


def with_anchors_for_boundaries(pattern: str) -> tuple[str, list[str]]:
    """A grammar has no `\\b`. At a pattern's end, an anchor and a second pattern for a word character imply it."""
    parts, edges = PARTS.findall(pattern), []
    if (first := int(parts[:1] == ["^"])) < len(parts) and parts[first] == r"\b":
        parts, edges = ["^", *parts[first + 1 :]], [r"^\w"]
    if (last := len(parts) - 1 - (parts[-1:] == ["$"])) >= 0 and parts[last] == r"\b":
        parts, edges = [*parts[:last], "$"], [*edges, r"\w$"]
    return "".join(parts), edges


def in_unicode(pattern: str) -> str:
    """For llguidance, with the character classes as wide as Python takes them."""
    return re.sub(r"\\.", lambda escape: _UNICODE_CLASSES.get(escape[0], escape[0]), pattern)


@lru_cache(maxsize=1024)
def string_problem(patterns: tuple[str, ...], shortest: int = 0, longest: int | None = None) -> str | None:
    """Why a grammar can write no string that matches them all."""
    schema = {"type": "string", "minLength": shortest, "allOf": [{"pattern": pattern} for pattern in patterns] or [{}]}
    schema |= {} if longest is None else {"maxLength": longest}
    return LLMatcher.validate_grammar(LLMatcher.grammar_from_json_schema(json.dumps(schema))) or None


def is_contradiction(problem: str | None) -> bool:
    return problem is not None and "Unsatisfiable" in problem


def none_of(texts: Iterable[str]) -> str:
    """A pattern for every string but these: one that stops short of them, or that leaves them at some character."""
    excluded = set(texts)
    following: dict[str, set[str]] = {text: set() for text in ("", *excluded)}
    for text in excluded:
        for end, character in enumerate(text):
            following.setdefault(text[:end], set()).add(character)
    cases = []
    for start, characters in sorted(following.items()):
        other = f"[^{_escaped(sorted(characters))}]" if characters else r"(?s:.)"
        cases.append(f"{_escaped(start)}(?:{other}(?s:.*)){'' if start in excluded else '?'}")
    return f"^(?:{'|'.join(cases)})$"


def _escaped(characters: Iterable[str]) -> str:
    return "".join(c if c.isalnum() or not c.isascii() else f"\\x{ord(c):02x}" for c in characters)
