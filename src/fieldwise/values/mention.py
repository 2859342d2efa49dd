"""A value's place in a text, and the plain form of the text that is searched for it."""

import unicodedata
from collections.abc import Iterable
from dataclasses import dataclass
from decimal import Decimal
from functools import cache

NBSP, BIDI = "\u00a0", "\u200e"
# Between the two ends of a range, in folded text.
RANGE_LINK = r"(?: ?[-\u2014~〜] ?| (?i:to|and|until|till|through|thru|bis(?: zum)?|und|au?|à|al|et|y|e|tot|t/m|do) )"


@dataclass(frozen=True, slots=True)
class Printed:
    """`value` is a Decimal or an ISO string. With `ambiguous`, it is only the likelier reading."""

    start: int
    end: int
    value: Decimal | str
    ambiguous: bool = False


def folded(text: str) -> str:
    """With ASCII digits and signs, one kind of fixed space and one of direction mark. Offsets stay the same."""
    return text if text.isascii() else text.translate(_folding())


@cache
def _folding() -> dict[int, str]:
    table = {code: str(unicodedata.decimal(chr(code))) for code in range(0x10000) if chr(code).isdecimal()}
    table |= {code: chr(code - 0xFEE0) for code in range(0xFF01, 0xFF5F)}  # full width
    for plain, others in {
        "-": "\u2010\u2011\u2012\u2013\u2212\ufe63",
        "'": "\u2019\u02bc",
        " ": "\u3000",
        NBSP: "\u2007\u2009\u202f",
        BIDI: "\u200f\u061c",
    }.items():
        table |= dict.fromkeys(map(ord, others), plain)
    return table


def sole(values: Iterable[str | None]) -> str | None:
    """What they all say, if they agree."""
    distinct = set(values) - {None}
    return distinct.pop() if len(distinct) == 1 else None
