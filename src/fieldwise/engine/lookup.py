"""Prompt lookup: guesses how a JSON value goes on, from the text that it copies.

A pass costs as much as about thirty tokens in it, so a guess pays even if it is seldom right. The model checks every
guessed token, so a guess decides nothing.
"""

import re
from collections.abc import Iterator

from fieldwise.core.values import to_json
from fieldwise.engine.branches import Read, Routine
from fieldwise.engine.trie import Tokens
from fieldwise.engine.writer import Writer

_MOST_GUESSED = 64  # tokens
_NUMBER = r"[-(]?\d(?:[\d.,']*\d)?\)?"
_STRING = r'"(?:[^"\\]|\\.)*"'
_CLOSED = re.compile(rf'(?:[^"]|{_STRING})*+')
_ROW = re.compile(rf'\{{(?:[^{{}}"]|{_STRING})*+\}}')
_CELL = re.compile(rf'{_STRING}: (?:"((?:[^"\\]|\\.)+)"|(-?[\d.]+))')
_PIECE = re.compile(r"\s*[^\s|]+")
_MATCHED = (32, 16, 8, 4)  # characters; the longest that the text has is followed
_MOST_WORDS, _MOST_ROWS, _LONGEST_LINE, _MOST_CELLS = 8, 3, 200, 8


class PromptLookup:
    def __init__(self, text: str) -> None:
        self._text = text
        self._lines = [line.strip() for line in text.split("\n") if len(line) <= _LONGEST_LINE]

    def guess(self, written: str) -> str:
        """What may follow `written`, which is the beginning of a JSON value."""
        return self._next_rows(written) or self._rest_of_scalar(written)

    def _rest_of_scalar(self, written: str) -> str:
        closed = _CLOSED.match(written)
        assert closed is not None
        if closed.end() == len(written):
            begun = re.search(r"[\d.]+$", written[-32:])
            found = begun and re.search(rf"(?<![\d.]){re.escape(begun[0])}([\d.]*\d)", self._text)
            return found[1] if found else ""
        begun_string = written[closed.end() + 1 :]
        for ending in (begun_string[-length:] for length in _MATCHED if begun_string):
            if found := re.search(
                r"\b" * (ending == begun_string and ending[0].isalnum()) + re.escape(ending), self._text
            ):
                # The more that has matched, the further the copying is likely to go.
                words, end = min(2 + len(ending) // 4, _MOST_WORDS), found.end()
                while words and (piece := _PIECE.match(self._text, end, found.end() + _LONGEST_LINE // 2)):
                    words, end = words - 1, piece.end()
                return to_json(re.sub(r"\s+", " ", self._text[found.end() : end]))[1:-1]
        return ""

    def _next_rows(self, written: str) -> str:
        """In a list of objects: the lines that are shaped like the last item's, written as that item was."""
        rows = list(_ROW.finditer(written)) if written.lstrip().startswith("[") else []
        if not rows:
            return ""
        following, begun = "".join(f", {row}" for row in self._rows_like(rows[-1][0])), written[rows[-1].end() :]
        return following[len(begun) :] if following.startswith(begun) else ""

    def _rows_like(self, row: str) -> Iterator[str]:
        cells = [found.span(1 if found[1] else 2) for found in _CELL.finditer(row)][:_MOST_CELLS]
        values = [row[start:end] for start, end in cells]
        longest = max(values, key=len, default="\n")
        index = next((index for index, line in enumerate(self._lines) if longest in line), None)
        if index is None:
            return
        shape = _shape(self._lines[index], values)
        for line in self._lines[index + 1 : index + 1 + _MOST_ROWS]:
            if not (found := shape.fullmatch(line)):
                return
            guessed = row
            for place, (start, end) in reversed(list(enumerate(cells))):
                guessed = guessed[:start] + found.groupdict().get(f"cell{place}", values[place]) + guessed[end:]
            yield guessed


def _shape(line: str, values: list[str]) -> re.Pattern[str]:
    """Matches lines like this one, with a group where each value stands. Only one is free text, so it is quick."""
    places: dict[tuple[int, int], str] = {}
    for index, value in sorted(enumerate(values), key=lambda own: -len(own[1])):
        is_number = re.fullmatch(_NUMBER, value)
        has_text = any(".+?" in group for group in places.values())
        for found in re.finditer(rf"(?<![\d.,]){re.escape(value)}(?![.,]?\d)", line):
            if all(end <= found.start() or found.end() <= start for start, end in places):
                kind = _NUMBER if is_number else r"\S+" if has_text else ".+?"
                places[found.span()] = f"(?P<cell{index}>{kind})" if kind == ".+?" else f"(?P<cell{index}>(?>{kind}))"
                break
    parts, done = [], 0
    for (start, end), group in [*sorted(places.items()), ((len(line), len(line)), "")]:
        parts += [f"(?>{_NUMBER})".join(map(re.escape, re.split(_NUMBER, line[done:start]))), group]
        done = end
    return re.compile("".join(parts))


def write_step(
    writer: Writer, path: Tokens, budget: int, lane: int = 0, lookup: PromptLookup | None = None
) -> Routine[None]:
    """One pass's worth of `writer`, which is neither done nor at its budget."""
    guess = writer.tokens_for(lookup.guess(writer.text.decode(errors="replace"))) if lookup else []
    guess = guess[: min(_MOST_GUESSED, budget - len(writer.tokens) - 1)]
    expected = [*writer.tokens, *guess[: writer.admits(guess)]] if guess else list(writer.tokens)
    first = len(writer.tokens)
    answers = yield [Read((*path, *expected[:end]), None, lane) for end in range(first, len(expected) + 1)]
    while not writer.done and writer.tokens == expected[: len(writer.tokens)]:
        writer.choose(answers[len(writer.tokens) - first])
        writer.feed_forced(budget)
