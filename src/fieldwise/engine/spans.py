"""Grammars whose every value is a piece of one text, and where that piece stands."""

import json
from collections.abc import Iterator
from itertools import accumulate

import regex
from llguidance import LLMatcher

from fieldwise.core.words import UNSPACED
from fieldwise.engine.grammar import DELIMITER, whole_regex
from fieldwise.schema.keywords import Schema
from fieldwise.schema.narrow.narrowed import patterns_of
from fieldwise.schema.patterns import places_matching

# A span starts and ends between two of these. Unspaced scripts split anywhere.
_WORDS = regex.compile(rf"(?:(?![{UNSPACED}])\p{{L}}\p{{M}}*)+|(?:\d\p{{M}}*)+|\X")
_CHARACTERS = regex.compile(r"\X")
_MARGIN = 200  # characters kept around each match of a pattern
_GAP = "\x00"  # stands for what was left out, and is in no span


def span_grammars(schema: Schema, text: str) -> Iterator[str]:
    """Of whole words; then, for a pattern or length that no whole words might fit, of characters."""
    is_list = "items" in schema
    piece = schema["items"] if is_list else schema
    patterns = patterns_of(piece)
    shortest, longest = max(piece.get("minLength", 0), 1), piece.get("maxLength", "")
    is_limited = bool(patterns) or shortest > 1 or longest != ""
    terms = [f"/{whole_regex(pattern)}/" for pattern in patterns] + [r"/(?s:\S(.*\S)?)/"]
    # In a list the pieces are escaped, so limits can be checked only on those that escaping leaves alone.
    banned = r'\x00\\"' if is_list and is_limited else r"\x00"
    terms.append(f"/[^{banned}]{{{shortest},{longest}}}/")
    for splitter in (_WORDS, _CHARACTERS) if is_limited else (_WORDS,):
        chunks = _near_matches(splitter.findall(text), patterns, text)
        if not is_list:
            # One lexeme, so a quote inside the text needs no escape to be told from the closing one.
            rules = f'start: SPAN\nSPAN: " \\"" ({" & ".join(terms)} & PIECE) "\\"" /{DELIMITER}/'
        else:
            chunks = [c if c == _GAP else json.dumps(c, ensure_ascii=False)[1:-1] for c in chunks]
            # Escaped white space is no better at the edges than plain.
            edges = r"~/\\[nrt](?s:.*)|(?s:.*)\\[nrt]/"
            quoted = f'"\\"" ({" & ".join(terms)} & {edges} & PIECE) "\\""'
            rules = f'start: " [" {_items(schema)} "]" /{DELIMITER}/\nSPAN: {quoted}'
        yield LLMatcher.grammar_from_lark(f"{rules}\nPIECE: %regex {json.dumps({'substring_chunks': chunks})}")


def _items(schema: Schema) -> str:
    fewest, most = schema.get("minItems", 0), min(schema.get("maxItems", 1_000), 1_000)
    more = f'(", " SPAN){{{max(fewest - 1, 0)},{most - 1}}}' if most > 1 else ""
    return f"(SPAN {more}){'' if fewest else '?'}" if most else ""


def _near_matches(chunks: list[str], patterns: tuple[str, ...], text: str) -> list[str]:
    """Leaves out what is far from any match: proving that a long stretch holds none is slow in a grammar."""
    if not patterns:
        return chunks
    near = bytearray(len(text))
    for start, end in places_matching(patterns[0], text):
        start, end = max(start - _MARGIN, 0), min(end + _MARGIN, len(text))
        near[start:end] = b"\1" * (end - start)
    kept = [_GAP]
    for chunk, end in zip(chunks, accumulate(map(len, chunks)), strict=True):
        if near[end - 1] or kept[-1] != _GAP:
            kept.append(chunk if near[end - 1] else _GAP)
    return kept


def locate(piece: str, text: str) -> tuple[int, int]:
    """The first place where the piece stands as whole words, or else the first place at all."""
    whole = regex.search(rf"(?<!\w){regex.escape(piece)}(?!\w)", text)
    start = whole.start() if whole else text.index(piece)
    return start, start + len(piece)
