"""Slips with money that the line itself gives away. A field's English words say what it wants.

They are only ever flagged: which other number was meant is a guess.
"""

import re
from collections.abc import Sequence
from decimal import Decimal

from fieldwise.values.printed import Printed

_MONEY = re.compile(r"\b(amount|total|subtotal|sum|price|cost|fee|charge|tax|vat|duty)s?\b", re.IGNORECASE)
_RATE = re.compile(r"%|\b(rate|percent|per cent|pct|share|ratio)", re.IGNORECASE)
_WHOLE_LINE = re.compile(r"\b(amount|total|subtotal|sum)\b", re.IGNORECASE)
_ONE_UNIT = re.compile(r"\b(unit|each|per|single)\b", re.IGNORECASE)
_PERCENT = re.compile(r"\)?\s?[%％]")


def is_money(words: str) -> bool:
    return bool(_MONEY.search(words) and not _RATE.search(words))


def is_slip(text: str, printed: Sequence[Printed], read: Printed, words: str, *, in_row: bool) -> bool:
    """Whether a rate was read for an amount, or a unit price for a line's total."""
    if is_money(words) and _PERCENT.match(text, read.end):
        return True
    if not in_row or not _WHOLE_LINE.search(words) or _ONE_UNIT.search(words):
        return False
    line = [number for number in on_line(text, printed, read) if not _PERCENT.match(text, number.end)]
    counts = [abs(Decimal(number.value)) for number in line if number.end <= read.start]
    products = {count * abs(Decimal(read.value)) for count in counts if count > 1}
    return any(abs(Decimal(number.value)) in products for number in line if number.start >= read.end)


def on_line(text: str, printed: Sequence[Printed], read: Printed) -> list[Printed]:
    start, end = text.rfind("\n", 0, read.start), text.find("\n", read.end) % (len(text) + 1)
    return [number for number in printed if start < number.start < end]
