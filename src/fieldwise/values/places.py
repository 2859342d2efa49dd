"""Finds the places in a text that a written string, number, date or time was read from."""

from decimal import Decimal
from typing import Any, NamedTuple

import regex

from fieldwise.core.words import UNSPACED
from fieldwise.values.amounts import is_money, is_slip, on_line
from fieldwise.values.printed import Printed, find_printed
from fieldwise.values.struck import Struck
from fieldwise.values.written import Relative

_LETTER = rf"[[\p{{L}}\p{{N}}]--[{UNSPACED}]]"
WORDS = regex.compile(rf"[{UNSPACED}]|{_LETTER}[{_LETTER}\p{{M}}]*", regex.V1)
_ZONE = regex.compile(r"(?<=:\d\d)(?:Z|[+-]\d\d:\d\d)$")
_JOINED = regex.compile(r"[\p{GCB=Extend}\u200d]|(?<=\u200d)")  # inside an accented letter or an emoji
_MOST_PLACES = 1000
_FIRST_END = regex.compile(r"(?i)\b(?:start|begin|from|first|earliest|arriv|check.?in|open|min|low)")
_LAST_END = regex.compile(r"(?i)\b(?:end|finish|until|last|latest|check.?out|clos|max|high|upper)|^(?:\w+ )?to:")


class Mention(NamedTuple):
    value: Any
    span: tuple[int, int] | None
    review: str | None = None
    relative: Relative | None = None
    is_imposed: bool = False

    def doubted(self) -> "Mention":
        return self._replace(review=self.review or "ambiguous_value")


def places_of(piece: str, text: str) -> list[tuple[int, int]]:
    """Where it stands as whole words and numbers; failing that, with other case, spaces or punctuation between."""
    words = WORDS.findall(piece)
    bare = piece.strip()
    before = rf"(?<!{_LETTER}|\d[.,](?=\d))" if regex.match(_LETTER, bare, regex.V1) else ""
    after = rf"(?!{_LETTER}|(?<=\d)[.,]\d)" if regex.match(_LETTER, bare[-1:], regex.V1) else ""
    patterns = [before + regex.escape(bare) + after] if bare else []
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
    words = WORDS.findall(piece)[:24]
    runs = (words[start : start + size] for size in range(len(words), 0, -1) for start in range(len(words) - size + 1))
    folded = text.casefold()
    present = (run for run in runs if all(word.casefold() in folded for word in run))
    return next(filter(None, (places_of(" ".join(run), text) for run in present)), [])


class PrintedValues:
    """What one text prints, as one field would understand it."""

    def __init__(self, text: str, locale: str | None, description: str, struck: Struck) -> None:
        self._text, self._locale, self._description, self._struck = text, locale, description, struck
        self._found: dict[str, list[Printed]] = {}

    def mentions(self, written: Any, kind: str, words: str) -> list[Mention]:
        """What the model may have meant by `written`, all equally likely. Empty where it is no such value.

        `words` say what the cell or field is for.
        """
        if kind not in self._found:
            self._found[kind] = self._find(self._text, kind)
        found = self._all_mentions(written, kind, words)
        standing = [mention for mention in found if not self._struck.around(mention.span)]
        return standing or [self._amended(mention, kind) for mention in found]

    def is_slip(self, mention: Mention, words: str, *, in_row: bool) -> bool:
        printed, read = self._found["number"], self._number_at(mention)
        return read is not None and is_slip(self._text, printed, read, words, in_row=in_row)

    def longer(self, mention: Mention, *, in_row: bool) -> list[Mention]:
        """The amounts that a whole number may be the beginning of, as 1 is of 1,284.00."""
        printed, read = self._found["number"], self._number_at(mention)
        if read is None or not self._text[read.start : read.end].isdecimal():
            return []
        rivals = self._begun_by(Decimal(read.value), on_line(self._text, printed, read) if in_row else printed)
        return _as_mentions([rival for rival in rivals if rival.value != read.value])

    def _number_at(self, mention: Mention) -> Printed | None:
        return next((number for number in self._found["number"] if (number.start, number.end) == mention.span), None)

    def _all_mentions(self, written: Any, kind: str, words: str) -> list[Mention]:
        printed = self._found[kind]
        if not isinstance(written, str):
            return self._bare_number(written, printed)
        places = places_of(written, self._text)
        groups = [[p for p in printed if start < p.end and p.start < end] for start, end in places]
        if kind == "number":  # of "2 150.00", whichever reading the model copied
            exact = [[p for p in group if _digits(self._shown(p)) == _digits(written)] for group in groups]
            groups = exact if any(exact) else groups
        if any(groups):
            return [mention for group in groups for mention in self._one_of(group, words)]
        if not (alone := self._find(written, kind)):
            return []
        value = max(alone, key=lambda found: found.end - found.start).value
        if isinstance(value, Decimal):
            return self._bare_number(value, printed)
        if not any(_ZONE.search(str(time.value)) for time in self._find(self._text, "time")):
            value = without_zone(value)
        swapped = value[:5] + value[8:10] + "-" + value[5:7] + value[10:]  # the text says which is the month
        same = [p for p in printed if p.value == value] or [p for p in printed if p.value == swapped]
        is_made_up = bool(printed) or kind != "time"  # a time may be told in words, but a whole date seldom is
        return _as_mentions(same) or [Mention(value, None, "not_stated" if is_made_up else None)]

    def _one_of(self, group: list[Printed], words: str) -> list[Mention]:
        """Where the model copied a range, the field's words must say which end it wants."""
        mentions = _as_mentions(group)
        mentions = [mention for mention in mentions if not self._struck.around(mention.span)] or mentions
        if len({mention.value for mention in mentions}) < 2:
            return mentions
        wants_first, wants_last = bool(_FIRST_END.search(words)), bool(_LAST_END.search(words))
        if len(mentions) == 2 and wants_first != wants_last:
            return [mentions[0] if wants_first else mentions[1]]
        return [mention.doubted() for mention in mentions]

    def _amended(self, mention: Mention, kind: str) -> Mention:
        """For a struck value: the one that was written in right after it, if there is one."""
        _, end = self._struck.around(mention.span) or (0, 0)
        following = next((p for p in self._found[kind] if p.start >= end), None)
        if following and regex.fullmatch(r" *[A-Z]{0,3}\p{Sc}? ?", self._text, pos=end, endpos=following.start):
            return _as_mentions([following])[0].doubted()
        return mention._replace(review="not_stated")

    def _find(self, text: str, kind: str) -> list[Printed]:
        return find_printed(text, kind, locale=self._locale, description=self._description)

    def _shown(self, number: Printed) -> str:
        return self._text[number.start : number.end].strip("(-+ ")

    def _begun_by(self, number: Decimal, printed: list[Printed]) -> list[Printed]:
        beginning = regex.compile(rf"{regex.escape(str(abs(number)))}(?:[,.' ]\d|\.?\p{{No}})")
        return [p for p in printed if beginning.match(self._shown(p))]

    def _bare_number(self, written: Any, printed: list[Printed]) -> list[Mention]:
        """The model may have dropped a sign, taken a separator for a point, or stopped at one."""
        number, digits = Decimal(str(written)), str(written).rstrip("0")
        if same := [p for p in printed if p.value == number]:
            return _as_mentions(same)
        if opposite := _as_mentions([p for p in printed if p.value == -number]):
            # A minus that the text lacks is the model's own reading, as of a refund.
            return [mention._replace(value=number).doubted() for mention in opposite] if number < 0 else opposite
        if same := [p for p in printed if "." in str(written) and self._shown(p).rstrip("0") == digits]:
            return _as_mentions(same)
        if cut := self._begun_by(number, printed):
            return [mention.doubted() for mention in _as_mentions(cut)]
        # Small whole numbers are often words, counts or judgements, but seldom money.
        is_small = abs(number) <= 100 and number == number.to_integral_value()
        is_doubted = bool(printed) or number == 0  # where none is printed, any other may be spelt out
        is_made_up = is_doubted and (not is_small or is_money(self._description))
        return [Mention(number, None, "not_stated" if is_made_up else None)]


def without_zone(time: str) -> str:
    return str(_ZONE.sub("", time))


def _digits(text: str) -> list[int]:
    return [int(character) for character in text if character.isdecimal()]


def _as_mentions(printed: list[Printed]) -> list[Mention]:
    return [Mention(p.value, (p.start, p.end), "ambiguous_value" if p.ambiguous else None) for p in printed]
