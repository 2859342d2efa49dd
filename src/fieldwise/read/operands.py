"""CEL's operators and functions, over exact decimals and cells that take their type from their use.

A value is None, a bool, a `Decimal`, a str, a `Cell`, a `datetime`, a `timedelta`, a list or a dict.
"""

import operator
import re
from collections.abc import Callable
from datetime import datetime, timedelta
from decimal import ROUND_DOWN, ROUND_HALF_UP, Decimal
from functools import lru_cache, partial, reduce
from typing import Any

from fieldwise.core.errors import InputError
from fieldwise.core.values import to_json
from fieldwise.files.cells import as_truth, means_null, read_number
from fieldwise.read.facts import read_moment
from fieldwise.schema.expression import DECIMALS

_LONGEST_CELL = 100  # characters of a number or a date
_PATTERN_BYTES = 1 << 16  # of a compiled pattern, which bounds the work for each character
_SECONDS = {"ms": 0.001, "s": 1, "m": 60, "h": 3_600, "d": 86_400}
_PERIOD = r"(\d+(?:\.\d+)?)(ms|[smhd])"
_CODE = re.compile(r"\s*(0\d+|\d+[eE]\d+)\s*")  # reads as a number, but no one writes an amount so


class Cell(str):
    """A string of the record. A CSV file has nothing else, so beside a number it is a number, and so on."""

    locale: str | None

    def __new__(cls, text: str, locale: str | None = None) -> "Cell":
        cell = super().__new__(cls, text)
        cell.locale = locale or _locale_of(text)
        return cell


def _locale_of(text: str) -> str | None:
    return text.locale if isinstance(text, Cell) else None


class Undefined(InputError):
    """The expression has no value for these operands."""


def from_json(value: Any, text: Callable[[str], str] = str) -> Any:
    if isinstance(value, dict):
        return {key: from_json(item, text) for key, item in value.items()}
    if isinstance(value, list):
        return [from_json(item, text) for item in value]
    if isinstance(value, int | float) and not isinstance(value, bool):
        return Decimal(str(value))
    return text(value) if isinstance(value, str) else value


def as_json(value: Any, *, with_time: bool = False) -> Any:
    if isinstance(value, dict):
        return {str(key): as_json(item) for key, item in value.items()}
    if isinstance(value, list):
        return [as_json(item) for item in value]
    if isinstance(value, Decimal):
        value = DECIMALS.plus(value)
        return int(value) if value == value.to_integral_value() else float(value)
    if isinstance(value, datetime):
        return value.isoformat() if with_time or value.time() != datetime.min.time() else value.date().isoformat()
    if isinstance(value, timedelta):
        return f"{as_json(Decimal(str(value.total_seconds())))}s"
    return str(value) if isinstance(value, str) else value


def shown(value: Any) -> str:
    if isinstance(value, list | dict):
        return "a list" if isinstance(value, list) else "an object"
    return to_json(value[:60] if isinstance(value, str) else as_json(value))


def _wrong(value: Any, wanted: str) -> Undefined:
    return Undefined(f"{shown(value)} is not {wanted}" + ("; test it with != null first" if value is None else ""))


def _read(text: str, reader: Callable[[str], Any], wanted: str) -> Any:
    if len(text) > _LONGEST_CELL:
        raise _wrong(text, wanted)
    try:
        return reader(text)
    except InputError as error:
        raise Undefined(str(error)) from None


def truth(value: Any) -> bool:
    """A yes or no that the text does not give counts as no."""
    found = as_truth(value) if isinstance(value, Cell) else False if value is None else value
    if not isinstance(found, bool):
        raise _wrong(value, "true or false")
    return found


def number(value: Any) -> Decimal:
    if isinstance(value, Cell):
        reader = partial(read_number, decimal_commas=False, locale=value.locale)
        return Decimal(str(_read(value, reader, "a number")))
    if not isinstance(value, Decimal):
        raise _wrong(value, "a number")
    return value


def moment(value: Any) -> datetime:
    found = _read(value, partial(read_moment, locale=_locale_of(value)), "a date") if isinstance(value, str) else value
    if not isinstance(found, datetime):
        raise _wrong(value, "a date")
    return found


def text(value: Any) -> str:
    if not isinstance(value, str):
        raise _wrong(value, "a string")
    return value


def items(value: Any) -> list[Any]:
    """Those of a list, or an object's keys."""
    if not isinstance(value, list | dict):
        raise _wrong(value, "a list")
    return list(value)


def _beside(value: Any, other: Any) -> Any:
    if isinstance(value, str) and isinstance(other, datetime | timedelta):
        return moment(value)
    if isinstance(value, Cell) and isinstance(other, bool | Decimal):
        return truth(value) if isinstance(other, bool) else number(value)
    return None if isinstance(value, Cell) and other is None and means_null(value) else value


def _typed(left: Any, right: Any) -> tuple[Any, Any]:
    """Two strings are numbers or dates where one is a cell and both read as such."""
    if not (isinstance(left, str) and isinstance(right, str)):
        return _beside(left, right), _beside(right, left)
    for reader in (number, moment) if isinstance(left, Cell) or isinstance(right, Cell) else ():
        try:
            typed = reader(Cell(left)), reader(Cell(right))
        except Undefined:
            continue
        units = {re.sub(r"[\d\s.,'’()+−-]", "", cell).casefold() for cell in (left, right)} - {""}
        if reader is number and len(units) > 1:
            raise Undefined(f"{shown(left)} and {shown(right)} may be in different units; give each as a plain number")
        return typed
    return left, right


def equal(left: Any, right: Any) -> bool:
    if isinstance(left, list) and isinstance(right, list):
        return len(left) == len(right) and all(map(equal, left, right))
    if isinstance(left, dict) and isinstance(right, dict):
        return left.keys() == right.keys() and all(equal(item, right[key]) for key, item in left.items())
    are_strings = isinstance(left, str) and isinstance(right, str)
    is_literal = are_strings and (type(left) is not type(right) or any(map(_CODE.fullmatch, (left, right))))
    if not is_literal:  # "007" is not "7"
        left, right = _typed(left, right)
    return isinstance(left, bool) == isinstance(right, bool) and bool(left == right)


def _alike(left: Any, right: Any, symbol: str) -> tuple[Any, Any]:
    """For order and sums, where to treat figures as letters would be wrong without a word."""
    left, right = _typed(left, right)
    if isinstance(left, Cell) and isinstance(right, Cell) and re.search(r"\d", left + right):
        reader = moment if re.search(r"\d+([-./])\d+\1\d", left) else number
        reader(left), reader(right)  # one of them raises, and says why
    if left is None or right is None:
        raise _wrong(None, f"a value for {symbol}")
    return left, right


def _ordered(symbol: str, compare: Callable[[Any, Any], bool]) -> Callable[[Any, Any], bool]:
    def ordered(left: Any, right: Any) -> bool:
        left, right = _alike(left, right, symbol)
        if isinstance(left, Cell) or isinstance(right, Cell):
            if re.search(r"\d", f"{left}{right}"):
                raise Undefined(f"{shown(left)} and {shown(right)} are not two numbers or two dates; correct the cell")
        elif type(left) is not type(right) or isinstance(left, list | dict):
            raise Undefined(f"{shown(left)} and {shown(right)} cannot be compared with {symbol}")
        return compare(left, right)

    return ordered


def _add(left: Any, right: Any) -> Any:
    if isinstance(left, str) and isinstance(right, str) and not (isinstance(left, Cell) and isinstance(right, Cell)):
        return str(left) + str(right)
    left, right = _alike(left, right, "+")
    if isinstance(left, str | list | datetime | timedelta):
        return left + right
    return DECIMALS.add(number(left), number(right))


def _subtract(left: Any, right: Any) -> Any:
    left, right = _alike(left, right, "-")
    if isinstance(left, str) and isinstance(right, str):
        return moment(left) - moment(right)
    return left - right if isinstance(left, datetime | timedelta) else DECIMALS.subtract(number(left), number(right))


def _multiply(left: Any, right: Any) -> Any:
    if isinstance(left, timedelta) or isinstance(right, timedelta):
        period, factor = (left, right) if isinstance(left, timedelta) else (right, left)
        return period * float(number(factor))
    return DECIMALS.multiply(number(left), number(right))


def _divide(left: Any, right: Any) -> Decimal:
    if isinstance(left, timedelta) and isinstance(right, timedelta):
        left, right = (Decimal(str(period.total_seconds())) for period in (left, right))
    return DECIMALS.divide(number(left), number(right))


def _duration(value: Any) -> timedelta:
    if len(text(value)) > _LONGEST_CELL or not re.fullmatch(f"-?(?:{_PERIOD})+", value):
        raise _wrong(value, "a duration, such as '30d' or '1h30m'")
    seconds = sum(float(count) * _SECONDS[unit] for count, unit in re.findall(_PERIOD, value))
    return timedelta(seconds=-seconds if value.startswith("-") else seconds)


@lru_cache(maxsize=64)
def _pattern(source: str) -> Any:
    """RE2, as CEL prescribes: it never backtracks."""
    import re2

    options = re2.Options()
    options.max_mem, options.log_errors = _PATTERN_BYTES, False
    try:
        return re2.compile(source, options)
    except re2.error:
        raise _wrong(source, "a small, valid RE2 pattern") from None


def _part_of_time(name: str, seconds: int) -> Callable[[Any], Decimal]:
    def part(value: Any) -> Decimal:
        is_period = isinstance(value, timedelta)
        return Decimal(int(value.total_seconds() / seconds) if is_period else getattr(moment(value), name))

    return part


def _converted(value: Any) -> Decimal:
    return Decimal(value) if isinstance(value, bool) else number(Cell(value) if isinstance(value, str) else value)


def _extreme(choose: Callable[..., Decimal]) -> Callable[[Any], Decimal]:
    def extreme(value: Any) -> Decimal:
        if not items(value):
            raise Undefined("an empty list has no least or greatest item; test its size first")
        return choose(map(number, value))

    return extreme


def _rounded(value: Any, places: Any) -> Decimal:
    return number(value).quantize(DECIMALS.power(10, -int(_whole(places))), ROUND_HALF_UP, DECIMALS)


def _whole(value: Any) -> Decimal:
    return DECIMALS.plus(_converted(value)).to_integral_value(ROUND_DOWN)


OPERATIONS: dict[str, Callable[..., Any]] = {
    "==": equal,
    "!=": lambda left, right: not equal(left, right),
    "<": _ordered("<", operator.lt),
    "<=": _ordered("<=", operator.le),
    ">": _ordered(">", operator.gt),
    ">=": _ordered(">=", operator.ge),
    "+": _add,
    "-": _subtract,
    "*": _multiply,
    "/": _divide,
    "%": lambda left, right: DECIMALS.remainder(number(left), number(right)),
    "!": lambda value: not truth(value),
    "negate": lambda value: -value if isinstance(value, timedelta) else DECIMALS.minus(number(value)),
    "abs": lambda value: DECIMALS.abs(number(value)),
    "bool": lambda value: truth(Cell(value) if isinstance(value, str) else value),
    "contains": lambda whole, part: text(part) in text(whole),
    "double": _converted,
    "duration": _duration,
    "endsWith": lambda whole, part: text(whole).endswith(text(part)),
    "getDate": lambda value: Decimal(moment(value).day),
    "getDayOfWeek": lambda value: Decimal(moment(value).isoweekday() % 7),
    "getFullYear": lambda value: Decimal(moment(value).year),
    "getHours": _part_of_time("hour", 3_600),
    "getMinutes": _part_of_time("minute", 60),
    "getMonth": lambda value: Decimal(moment(value).month - 1),
    "int": _whole,
    "lowerAscii": lambda value: text(value).encode().lower().decode(),
    "matches": lambda whole, pattern: _pattern(str(text(pattern))).search(str(text(whole))) is not None,
    "max": _extreme(max),
    "min": _extreme(min),
    "round": _rounded,
    "size": lambda value: Decimal(len(value if isinstance(value, str) else items(value))),
    "startsWith": lambda whole, part: text(whole).startswith(text(part)),
    "string": lambda value: found if isinstance(found := as_json(value), str) else to_json(found),
    "sum": lambda value: reduce(DECIMALS.add, map(number, items(value)), Decimal(0)),
    "timestamp": moment,
    "trim": lambda value: text(value).strip(),
    "upperAscii": lambda value: text(value).encode().upper().decode(),
}
