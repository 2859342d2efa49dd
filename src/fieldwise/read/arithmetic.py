"""A number that the text does not print may still follow from those that it does."""

from dataclasses import replace
from decimal import Decimal
from itertools import combinations

from fieldwise.read.facts import Facts
from fieldwise.values.printed import find_printed
from fieldwise.values.written import Written

_MOST_NUMBERS = 8  # among more, some pair gives almost any value by chance


def with_arithmetic(written: Written, facts: Facts) -> Written:
    """The sum, difference or product of two printed numbers, or the sum of all, counts as stated."""
    if written.unstated <= 0.5 or written.span or type(written.value) not in (int, float) or not written.value:
        return written
    numbers = [Decimal(str(each.value)) for each in find_printed(facts.text, "number", locale=facts.locale)]
    if not 2 <= len(numbers) <= _MOST_NUMBERS:
        return written
    outcomes = {found for a, b in combinations(numbers, 2) for found in (a + b, abs(a - b), a * b)} | {sum(numbers)}
    return replace(written, unstated=0.0) if Decimal(str(written.value)) in outcomes - set(numbers) else written
