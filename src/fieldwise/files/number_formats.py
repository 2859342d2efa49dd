"""A number as a spreadsheet shows it under a format code, such as `0.0%` or `"£"#,##0.00;[Red]\\(#,##0.00\\)`."""

import re
from decimal import ROUND_HALF_UP, Context, Decimal, localcontext

from babel.numbers import format_decimal

_TOKEN = re.compile(r""""[^"]*"|\[[^\]]*\]|[\\_*].|(?i:general)|\.?[0#?][0#?,.]*|.""", re.DOTALL)
_DIGITS = re.compile(r"\.?[0#?][0#?,.]*")
_LONGEST_CODE = 255  # characters, as in Excel
# A double has up to 309 digits before its point, and each sign of a code adds two at most.
_EXACT = Context(prec=309 + 2 * _LONGEST_CODE, rounding=ROUND_HALF_UP)


def shown_number(number: int | float, code: str) -> str:
    """Plain digits where the code has conditions, fractions or an exponent, or would hide the number."""
    sections: list[list[str]] = [[]]
    for token in _TOKEN.findall(code):
        if token == ";":
            sections.append([])
        else:
            sections[-1].append(token)
    has_own_sign = number < 0 and len(sections) > 1
    tokens = sections[1] if has_own_sign else sections[0]
    patterns = [token for token in tokens if _DIGITS.fullmatch(token)]
    is_unread = re.search(r"\[[<>=]", code) or any(token in ("/", "E", "e") for token in tokens)
    if is_unread or len(code) > _LONGEST_CODE or not (patterns or "general" in map(str.lower, tokens)):
        return str(number)
    value = abs(Decimal(repr(number))).scaleb(2 * tokens.count("%"), _EXACT)
    if len(patterns) > 1 and (value != int(value) or re.search("[.,]", "".join(patterns))):
        return str(number)
    pieces = iter(_digit_groups(int(value), patterns) if len(patterns) > 1 else [_digits(value, p) for p in patterns])
    parts = (next(pieces) if token in patterns else _literal(token, abs(number)) for token in tokens)
    shown = " ".join("".join(parts).split())
    # A negative number may be told by its colour alone, which text lacks.
    return f"-{shown}" if number < 0 and not (has_own_sign and re.search(r"[-(\u2212▲△]", shown)) else shown


def _digits(value: Decimal, pattern: str) -> str:
    bare = pattern.rstrip(",")  # each comma at the end stands for a thousand
    whole, _, fraction = bare.replace("?", "#").partition(".")
    grouping = "#,##0" if "," in whole else "0" * max(whole.count("0"), 1)
    decimals = "0" * fraction.count("0") + "#" * fraction.count("#")
    with localcontext(_EXACT):
        scaled = value.scaleb(-3 * (len(pattern) - len(bare)))
        return str(format_decimal(scaled, f"{grouping}.{decimals}" if decimals else grouping, locale="en_US"))


def _digit_groups(value: int, patterns: list[str]) -> list[str]:
    """For a code such as `000-00-0000`, which is filled from the right."""
    digits, groups = str(value), list[str]()
    for pattern in reversed(patterns[1:]):
        groups.insert(0, digits[-len(pattern) :].zfill(pattern.count("0")))
        digits = digits[: -len(pattern)]
    return [digits.zfill(patterns[0].count("0")), *groups]


def _literal(token: str, number: int | float) -> str:
    if token.lower() == "general":
        return str(number)
    if token.startswith("[$"):  # a currency and its locale, as in [$€-407]
        return token[2:-1].partition("-")[0]
    if len(token) > 1 and token[0] in "[_*":  # a colour, or padding
        return ""
    return token[1:] if token[0] == "\\" else token.strip('"')
