"""What a schema's descriptions say about a record's columns, and which of its strings ask for prose."""

import re
from collections.abc import Collection, Iterator
from functools import lru_cache
from typing import NamedTuple

from fieldwise.core.values import to_json
from fieldwise.core.words import plain_words
from fieldwise.schema.fields import ChoiceField, Field, OpenField, SetField

_NUMBER = r"(?:[$€£¥]|[A-Z]{3} )?(?P<number>-?\d{1,20}(?:[,.]\d{1,20}){0,6})"
_BEFORE = {
    ">=": r">=|≥|at least|no (?:less|fewer) than|mindestens|au moins|al menos",
    "<=": r"<=|≤|at most|no more than|up to|within|höchstens|au plus|como máximo",
    ">": r">|above|over|exceed(?:s|ing)?|(?:more|greater|higher|larger|bigger|longer|older) than|über|mehr als|plus de"
    r"|supérieure? à|más de|mayor (?:que|a)|superior a",
    "<": r"<|below|under|(?:less|fewer|lower|smaller|shorter|younger|newer) than|unter|weniger als|moins de"
    r"|inférieure? à|menos de|menor (?:que|a)|inferior a",
    "==": r"==?|equals?(?: to)?|exactly",
}
_AFTER = {">=": "more|higher|greater|above|over|older|longer|up", "<=": "less|fewer|lower|below|under|younger"}
_COMPARISONS = [
    *((symbol, re.compile(rf"(?<![^\W\d])(?i:{words}) ?{_NUMBER}")) for symbol, words in _BEFORE.items()),
    *((symbol, re.compile(rf"{_NUMBER}(?: ?%| \w+)? (?i:or|and) (?i:{words})\b")) for symbol, words in _AFTER.items()),
    (">=", re.compile(rf"(?i:between) {_NUMBER}")),
]
_PROSE_NOUNS = frozenset({
    "abstract", "advice", "analysis", "comment", "draft", "explanation", "justification", "note", "overview",
    "paragraph", "rationale", "reason", "reasoning", "recommendation", "reply", "response", "sentence", "suggestion",
    "summary", "synopsis", "tldr",
})  # fmt: skip
_PROSE_VERBS = ("describe", "draft", "explain", "justify", "summarise", "summarize", "why")
_AFTER_SUBJECT = re.compile(r"[,.:;(]|\b(?:about|as|for|from|if|in|of|on|that|to|which|why|with)\b")
_LONGEST_VALUE = 200  # characters; a limit above this is meant for prose


class Comparison(NamedTuple):
    """A description's rule about a column, as an expression."""

    column: str
    expression: str


def descriptions_of(field: Field) -> tuple[str, ...]:
    inner = field.option_descriptions if isinstance(field, ChoiceField) else ()
    inner = field.member_descriptions if isinstance(field, SetField) else inner
    return tuple(filter(None, (field.description, *inner)))


def names_column(description: str, column: str) -> bool:
    words = _words(column)
    return bool(words) and f" {' '.join(words)} " in f" {' '.join(_words(description))} "


def has_comparison(field: Field) -> bool:
    return any(map(_comparisons, descriptions_of(field)))


def comparisons(field: Field, numeric_columns: Collection[str]) -> Iterator[Comparison]:
    """A clause is about the column of whose name it has most words, and at least half."""
    for description in descriptions_of(field):
        for clause, symbol, number in _comparisons(description):
            said = set(_words(clause))
            shares = {c: len(said.intersection(w)) / len(set(w)) for c in numeric_columns if (w := _words(c))}
            if shares and shares[column := max(shares, key=shares.__getitem__)] >= 0.5:
                name = re.sub(r"[\s\-]+", "_", column.strip())
                member = f".{name}" if name.isascii() and name.isidentifier() else f"[{to_json(column)}]"
                yield Comparison(column, f"input{member} {symbol} {number}")


@lru_cache(maxsize=4096)
def _comparisons(description: str) -> tuple[tuple[str, str, str], ...]:
    """Each clause that has one, with its symbol and its number."""
    found = []
    for clause in re.split(r";|(?<=[.!?]) ", description):
        matches = ((symbol, pattern.search(clause)) for symbol, pattern in _COMPARISONS)
        if first := next(((symbol, match["number"]) for symbol, match in matches if match), None):
            found.append((clause, first[0], re.sub(r",(?=\d{3}\b)", "", first[1]).replace(",", ".")))
    return tuple(found)


def _words(text: str) -> list[str]:
    return [word.removesuffix("s") or word for word in re.findall(r"[^\W_]+", plain_words(text).casefold())]


def asks_for_prose(field: Field) -> bool:
    """Whether the schema shows a plain string to be a piece of writing, which has no one right wording."""
    if not (isinstance(field, OpenField) and field.is_prose):
        return False
    if max(field.schema.get("minLength", 0) * 4, field.schema.get("maxLength", 0)) > _LONGEST_VALUE:
        return "minLength" in field.schema or field.schema["maxLength"] not in (255, 256)  # a database's usual column
    # A phrase names what its last word does: a reason code is a code, and the id in a note is an id.
    name, description = "".join(field.plain_path[-1:]).casefold(), field.description.casefold()
    subjects = [re.findall(r"\w+", _AFTER_SUBJECT.split(phrase, 1)[0])[-1:] for phrase in (name, description)]
    is_noun = any({word, word.removesuffix("s")} & _PROSE_NOUNS for subject in subjects for word in subject)
    return is_noun or name in ("description", *_PROSE_VERBS) or description.partition(" ")[0] in _PROSE_VERBS
