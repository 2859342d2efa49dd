"""Slips with money and counts that the line itself gives away. A field's English words say what it wants."""

import re
from collections.abc import Sequence
from decimal import Decimal
from typing import Any

from fieldwise.values.printed import Printed

_MONEY = re.compile(r"\b(amount|total|subtotal|sum|price|cost|fee|charge|tax|vat|duty)s?\b", re.IGNORECASE)
_RATE = re.compile(r"%|\b(rate|percent|per cent|pct|share|ratio)", re.IGNORECASE)
_WHOLE_LINE = re.compile(r"\b(amount|total|subtotal|sum)\b", re.IGNORECASE)
_ONE_UNIT = re.compile(r"\b(unit|each|per|single)\b", re.IGNORECASE)
_PERCENT = re.compile(r"\)?\s?[%％]")
# A number on the other side of the sign makes a size, as in "2 x 4 timber" and "Frame 10 x 15".
_COUNT_FIRST = re.compile(r"(?P<count>\d{1,9}) ?(?:[xX] |× ?)(?P<name>[^\d\s].*)")
# A capital X after a name is a model's name, as in "Laptop X1".
_COUNT_LAST = re.compile(r"(?P<name>.*[^\d\s])(?: x| ?×) ?(?P<count>\d{1,9})")


def is_money(words: str) -> bool:
    return bool(_MONEY.search(words) and not _RATE.search(words))


def is_rate_for_amount(text: str, read: Printed, words: str) -> bool:
    return is_money(words) and bool(_PERCENT.match(text, read.end))


def without_count(name: str, row: Sequence[Any]) -> str:
    """The "Lamp" of "2 x Lamp" or "Lamp x 2", where another cell of its row holds the 2. Otherwise `name` itself."""
    found = _COUNT_FIRST.fullmatch(name) or _COUNT_LAST.fullmatch(name)
    is_held = found and any(cell == int(found["count"]) and not isinstance(cell, bool) for cell in row)
    return found["name"] if found and is_held else name


def meant(text: str, printed: Sequence[Printed], read: Printed, words: str, *, in_row: bool) -> Printed:
    """The amount after a rate, or the line's total after a unit price. Otherwise `read` itself."""
    start, end = text.rfind("\n", 0, read.start), text.find("\n", read.end) % (len(text) + 1)
    line = [own for own in printed if start < own.start < end and not _PERCENT.match(text, own.end)]
    later = [own for own in line if own.start >= read.end]
    if is_rate_for_amount(text, read, words):
        return later[0] if len(later) == 1 else read
    if in_row and _WHOLE_LINE.search(words) and not _ONE_UNIT.search(words):
        counts = [abs(Decimal(own.value)) for own in line if own.end <= read.start]
        products = {count * abs(Decimal(read.value)) for count in counts if count > 1}
        return next((own for own in later if abs(Decimal(own.value)) in products), read)
    return read
