"""Finds the places in a text that a written string, number, date or time was read from."""

from decimal import Decimal
from typing import Any, NamedTuple

import regex

from fieldwise.core.words import UNSPACED
from fieldwise.values.amounts import is_money, is_rate_for_amount, meant
from fieldwise.values.printed import Printed, find_printed

_LETTER = rf"[[\p{{L}}\p{{N}}]--[{UNSPACED}]]"
_WORDS = regex.compile(rf"[{UNSPACED}]|{_LETTER}[{_LETTER}\p{{M}}]*", regex.V1)
_ZONE = regex.compile(r"(?<=:\d\d)(?:Z|[+-]\d\d:\d\d)$")
_JOINED = regex.compile(r"[\p{GCB=Extend}\u200d]|(?<=\u200d)")  # inside an accented letter or an emoji
_MOST_PLACES = 1000


class Mention(NamedTuple):
    value: Any
    span: tuple[int, int] | None
    review: str | None = None


def places_of(piece: str, text: str) -> list[tuple[int, int]]:
    """Where it stands as whole words and numbers; failing that, with other case, spaces or punctuation between."""
    words = _WORDS.findall(piece)
    before = rf"(?<!{_LETTER}|\d[.,](?=\d))" * bool(regex.match(_LETTER, piece.strip(), regex.V1))
    after = rf"(?!{_LETTER}|(?<=\d)[.,]\d)" * bool(regex.match(_LETTER, piece.strip()[-1:], regex.V1))
    patterns = [before + regex.escape(piece.strip()) + after] * bool(piece.strip())
    if words:
        head, tail = (f"(?:{regex.escape(edge.strip())})?" for edge in _edges(piece, words))
        between = r"[^\p{L}\p{N}]{0,40}".join(map(regex.escape, words))
        patterns.append(
            rf"(?i){head}(?<!{_LETTER}(?={_LETTER})|\d[.,](?=\d)){between}(?!(?<={_LETTER}){_LETTER}|(?<=\d)[.,]\d){tail}"
        )
    for pattern in patterns:
        found = zip(regex.finditer(pattern, text, regex.V1), range(_MOST_PLACES), strict=False)
        if places := [match.span() for match, _ in found if not any(_JOINED.match(text, at) for at in match.span())]:
            return places
    return []


def _edges(piece: str, words: list[str]) -> tuple[str, str]:
    return piece[: piece.index(words[0])], piece[piece.rindex(words[-1]) + len(words[-1]) :]


def nearest_piece(piece: str, text: str) -> list[tuple[int, int]]:
    """The places of the longest run of its words that the text has."""
    words = _WORDS.findall(piece)[:24]
    runs = (words[start : start + size] for size in range(len(words), 0, -1) for start in range(len(words) - size + 1))
    folded = text.casefold()
    present = (run for run in runs if all(word.casefold() in folded for word in run))
    return next(filter(None, (places_of(" ".join(run), text) for run in present)), [])


class PrintedValues:
    """What one text prints, as one field would understand it."""

    def __init__(self, text: str, locale: str | None, description: str) -> None:
        self._text, self._locale, self._description = text, locale, description
        self._found: dict[str, list[Printed]] = {}

    def mentions(self, written: Any, kind: str) -> list[Mention]:
        """What the model may have meant by `written`, all equally likely. Empty where it is no such value."""
        if kind not in self._found:
            self._found[kind] = self._find(self._text, kind)
        printed = self._found[kind]
        if not isinstance(written, str):
            return self._bare_number(written, printed)
        places = places_of(written, self._text)
        inside = [own for own in printed if any(start < own.end and own.start < end for start, end in places)]
        if inside and kind == "number":  # of "2 150.00", whichever reading the model copied
            inside = [own for own in inside if _digits(self._text[own.start : own.end]) == _digits(written)] or inside
        if inside:
            return _as_mentions(inside)
        if not (alone := self._find(written, kind)):
            return []
        value = max(alone, key=lambda own: own.end - own.start).value
        if isinstance(value, Decimal):
            return self._bare_number(value, printed)
        value = (
            value
            if any(_ZONE.search(str(own.value)) for own in self._find(self._text, "time"))
            else without_zone(value)
        )
        swapped = value[:5] + value[8:10] + "-" + value[5:7] + value[10:]  # the text says which is the month
        same = [own for own in printed if own.value == value] or [own for own in printed if own.value == swapped]
        is_made_up = bool(printed) or kind != "time"  # a time may be told in words, but a whole date seldom is
        return _as_mentions(same) or [Mention(value, None, "not_stated" if is_made_up else None)]

    def as_amount(self, mention: Mention, words: str, *, in_row: bool) -> Mention:
        """A number's mention, or the one beside it that a field with these words must have meant."""
        printed = self._found["number"]
        read = next((own for own in printed if (own.start, own.end) == mention.span), None)
        if read is None:
            return mention
        if (better := meant(self._text, printed, read, words, in_row=in_row)) is not read:
            return _as_mentions([better])[0]
        return mention._replace(review="ambiguous_value") if is_rate_for_amount(self._text, read, words) else mention

    def _find(self, text: str, kind: str) -> list[Printed]:
        return find_printed(text, kind, locale=self._locale, description=self._description)

    def _bare_number(self, written: Any, printed: list[Printed]) -> list[Mention]:
        """The model may have dropped a sign, taken a separator for a point, or stopped at one."""
        number, shown = Decimal(str(written)), {own: self._text[own.start : own.end].strip("(-+ ") for own in printed}
        for same in (
            [own for own in printed if own.value == number],
            [own for own in printed if own.value == -number],
            [own for own in printed if "." in str(written) and shown[own].rstrip("0") == str(written).rstrip("0")],
        ):
            if same:
                return _as_mentions(same)
        cut = [own for own in printed if regex.match(rf"{regex.escape(str(abs(number)))}[,.' ]\d", shown[own])]
        # Small whole numbers are often words, counts or judgements, but seldom money.
        is_small = abs(number) <= 100 and number == number.to_integral_value()
        is_doubted = bool(printed) or number == 0  # where none is printed, any other may be spelt out
        is_made_up = is_doubted and (not is_small or is_money(self._description))
        return [own._replace(review="ambiguous_value") for own in _as_mentions(cut)] or [
            Mention(number, None, "not_stated" if is_made_up else None)
        ]


def without_zone(time: str) -> str:
    return str(_ZONE.sub("", time))


def _digits(text: str) -> list[int]:
    return [int(character) for character in text if character.isdecimal()]


def _as_mentions(printed: list[Printed]) -> list[Mention]:
    return [Mention(own.value, (own.start, own.end), "ambiguous_value" if own.ambiguous else None) for own in printed]
