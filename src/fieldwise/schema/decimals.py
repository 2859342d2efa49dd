"""Carries a printed number through a JSON value to a Pydantic `Decimal` with none of its digits lost."""

from decimal import Decimal
from typing import Any


class _LongNumber(float):
    """A float to JSON and to validators, which remembers the digits that a float cannot hold."""

    digits: str


def json_number(number: Decimal, *, whole: bool = False) -> int | float:
    """An int where it was printed with no decimals; with `whole`, also where they are zeros."""
    if number == number.to_integral_value() and (whole or "." not in f"{number:f}"):
        return int(number)
    if Decimal(repr(float(number))) == number:
        return float(number)
    long = _LongNumber(number)
    long.digits = f"{number:f}"
    return long


def with_all_digits(value: Any) -> Any:
    """Pydantic reads a JSON number through a float, and a string exactly."""
    if isinstance(value, dict):
        return {key: with_all_digits(item) for key, item in value.items()}
    if isinstance(value, list):
        return [with_all_digits(item) for item in value]
    return value.digits if isinstance(value, _LongNumber) else value
