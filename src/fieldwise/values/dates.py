"""Dates in numbers, with a month's name, or in Chinese, Japanese and Korean."""

import datetime
from bisect import bisect
from collections.abc import Iterator
from dataclasses import dataclass
from typing import Any

import regex

from fieldwise.values.locales import Conventions, months_named, named_in, of_language
from fieldwise.values.mention import BIDI, NBSP, Printed, sole

_PIVOT = 50  # a year of two digits is between 1950 and 2049
_BUDDHIST = 543
_ERAS = {"令和": 2018, "平成": 1988, "昭和": 1925, "民國": 1911, "民国": 1911}  # the year before each one's first
_HAN_DIGITS = str.maketrans("〇零一二三四五六七八九元", "001234567891")

_S = rf"[\s{BIDI}]{{0,3}}"
_END = r"(?:(?!\d)|(?=\d\d:\d\d))"  # a scan may lose the space before a time
_DAY = r"(?<![\d:]|\d[.,])(?<day>\d\d?)(?!\d)(?:st|nd|rd|th|er|\.?[º°ª]|\.|-?го)?"
_MONTH = r"(?<!\p{L})(?:ב|d')?(?<month>\p{Thai}{1,3}\.\p{Thai}|\p{L}[\p{L}\p{M}]{1,15}+)[.׳॰]?"
_LONG_YEAR = rf"(?<year>[12]\d{{3}}){_END}(?![.,]\d\d(?![\d:]))"
_YEAR = rf"(?:{_LONG_YEAR}|'?(?<year>\d\d)(?![.,:]?\d|{_S}[ap]\.?m\b))"
_NUMERIC = regex.compile(
    rf"(?<!\d)(?<a>\d{{4}}|\d\d?){BIDI}?(?<mark> ?[./-]|[ {NBSP}])[ {NBSP}]?(?<b>\d\d?){BIDI}?"
    rf"(?:\g<mark>[ {NBSP}]?(?<c>\d{{4}}|\d\d?)|[ -](?<=/\d\d?.)(?<c>(?:19|20)\d\d)){_END}"
)
_COMPACT = regex.compile(r"(?<![\p{Latin}\d]|\d[.,])\d{8}(?:(?=T\d{4})|(?![\p{Latin}\d]|[.,]\d))")
_DAY_FIRST = rf"{_DAY}{_S}(?:[/-]|(?:day )?of|de\b)?{_S}{_MONTH}"
_NAMED = [
    regex.compile(pattern, regex.IGNORECASE)
    for pattern in (
        rf"{_DAY_FIRST}{_S}(?:[,،/-]|del?\b|of\b|[พค]\.ศ\.)?{_S}{_YEAR}",
        rf"{_MONTH}{_S}(?:the )?{_DAY}(?:{_S},?{_S}(?:of )?{_LONG_YEAR}|(?:, ?| (?=')){_YEAR})",
        rf"{_MONTH}(?<mark>[/-])(?<day>\d\d?)\g<mark>{_YEAR}",
        rf"(?<!\d){_LONG_YEAR}(?:[./-]| m\.)?{_S}{_MONTH}[/-]?{_S}{_DAY}(?![:,.]\d)",
        rf"(?<!\d){_LONG_YEAR}\. gada {_DAY_FIRST}",
    )
]
_YEARLESS = [
    regex.compile(pattern, regex.IGNORECASE)
    for pattern in (_DAY_FIRST, rf"{_MONTH} {{1,2}}(?:the )?{_DAY}(?<!\.)(?![.,:]\d)")
]
# The year of "March 3 to April 5, 2025", and of "Mar 25 14:30:00 2025".
_YEAR_AHEAD = regex.compile(
    r"(?: ?(?:-|to|and|until|through|bis|au|al) ?(?:\p{L}{3,10}\.? )?\d\d?(?:st|nd|rd|th|\.)?(?: \p{L}{3,10})?,?"
    r"| \d\d:\d\d:\d\d(?: [A-Z]{3,4})?) ([12]\d{3})\b"
)
_COUNT = "[〇零一二三四五六七八九十元]{1,4}|\\d{1,4}"
_WITH_UNITS = regex.compile(
    rf"(?<!\d)(?:(?:(?<era>{'|'.join(_ERAS)}) ?)?(?<year>{_COUNT}) ?[年년] ?)?"
    rf"(?<month>{_COUNT}) ?[月월] ?(?<day>{_COUNT}) ?[日号號일]"
    r"|(?<!\d)(?<day>\d\d?) (?i:tháng|thg) (?<month>\d\d?)(?:,| (?i:năm))? (?<year>\d{4})(?!\d)"
)
_AMERICAN = regex.compile(r"(?<![A-Z])\$|\bUS[AD]?\b|, [A-Z]{2} \d{5}\b")
_ELSEWHERE = regex.compile(r"[€£₹]|\b(?:RM|Rs|EUR|GBP|AUD|NZD|SGD|MYR|INR|GST|VAT)(?![A-Za-z])")


@dataclass(frozen=True, slots=True)
class _Mention:
    start: int
    end: int
    readings: dict[str, str]  # each valid date, under the order of the numbers or some other name for the reading
    has_century: bool = True
    is_dotted: bool = False


def find_dates(text: str, locale: Conventions | None, description: str) -> list[Printed]:
    """`text` is folded."""
    taken = bytearray(len(text))

    def is_free(start: int, end: int) -> bool:
        if free := 1 not in taken[start:end]:
            taken[start:end] = b"\1" * (end - start)
        return free

    mentions = [m for m in (*_numeric(text), *_named(text, locale)) if m.readings]
    mentions.sort(key=lambda m: (not m.has_century, m.start))
    mentions = sorted((m for m in mentions if is_free(m.start, m.end)), key=lambda m: m.start)
    dates = list(_settled(mentions, text, locale, description))
    dates += [date for date in _yearless(text, dates, locale) if is_free(date.start, date.end)]
    return sorted(dates, key=lambda date: date.start)


def _iso(year: str, month: int | str, day: int | str) -> str | None:
    number = int(year)
    if len(year) == 2:
        number += 2000 if number < _PIVOT else 1900
    elif 2400 <= number < 2700:
        number -= _BUDDHIST
    try:
        return datetime.date(number, int(month), int(day)).isoformat() if 1000 <= number < 2400 else None
    except ValueError:
        return None


def _valid(readings: dict[str, str | None]) -> dict[str, str]:
    return {name: date for name, date in readings.items() if date}


def _numeric(text: str) -> Iterator[_Mention]:
    for found in _NUMERIC.finditer(text, overlapped=True):
        (a, b, c), mark, (start, end) = found.group("a", "b", "c"), found["mark"][-1], found.span()
        has_century = 4 in (len(a), len(c))
        if mark.isspace() and not (has_century and len(a + b + c) == 8):
            continue
        if (
            not has_century
            and regex.match(r"(?r)\b\d{4},? ", text, pos=max(start - 7, 0), endpos=start)
            and mark == "."
        ):
            continue  # the time in 27.2.2018 7.26.41
        # A longer chain is an address, a version or a code, unless it is a range of dates.
        before, after = text[max(start - 11, 0) : start], text[end : end + 11]
        if not mark.isspace() and (
            (before[-1:] == mark and before[-2:-1].isdigit() and not (has_century and before.count(mark) == 3))
            or (after[:1] == mark and after[1:2].isdigit() and not (has_century and regex.match(r".\d+\D\d", after)))
        ):
            continue
        yield _Mention(start, end, _orders(a, b, c), has_century, mark == ".")
    for found in _COMPACT.finditer(text):
        digits = found[0]
        for parts in ((digits[:4], digits[4:6], digits[6:]), (digits[:2], digits[2:4], digits[4:])):
            if readings := {order: date for order, date in _orders(*parts).items() if "1900" <= date < "2100"}:
                yield _Mention(found.start(), found.end(), readings)
                break


def _orders(a: str, b: str, c: str) -> dict[str, str]:
    if len(a) == 4:
        return _valid({"year first": _iso(a, b, c) if len(c) < 4 else None})
    year_first = _iso(a, b, c) if len(a) == 2 and len(c) < 4 else None
    return _valid({"dmy": _iso(c, b, a), "mdy": _iso(c, a, b), "ymd": year_first})


def _named(text: str, locale: Conventions | None) -> Iterator[_Mention]:
    for pattern in _NAMED:
        for found in pattern.finditer(text, overlapped=True):
            months = months_named(found["month"], locale)
            readings = _valid({str(month): _iso(found["year"], month, found["day"]) for month in months})
            yield _Mention(found.start(), found.end(), readings, len(found["year"]) == 4)
    for found in _WITH_UNITS.finditer(text):
        if year := found["year"] and _count(found["year"]):
            era = _ERAS.get(found["era"], _ERAS["民國"] if len(year) == 3 else None)
            date = _iso(str(era + int(year)) if era else year, _count(found["month"]), _count(found["day"]))
            yield _Mention(found.start(), found.end(), _valid({"units": date}))


def _count(written: str) -> str:
    """二〇二五 is 2025, and 二十五 is 25."""
    tens, ten, ones = written.translate(_HAN_DIGITS).partition("十")
    return (tens or "1") + (ones.replace("十", "") or "0") if ten else tens


def _settled(mentions: list[_Mention], text: str, locale: Conventions | None, description: str) -> Iterator[Printed]:
    def usual(mention: _Mention) -> dict[str, str]:
        """Hardly anyone puts a year of two digits first, unless their locale does."""
        return {order: date for order, date in mention.readings.items() if order != "ymd"} or mention.readings

    language = of_language(text) if mentions else None
    certain = {date for m in mentions if len(m.readings) == 1 for date in m.readings.values()}
    orders = [
        locale and locale.order,
        "ymd" if language and language.order == "ymd" and not locale else None,
        sole(order for m in mentions if len(usual(m)) == 1 for order in usual(m) if order in ("dmy", "mdy", "ymd")),
        _described_order(description),
        language.order if language and language.name != "en" else None,  # English is written both ways
    ]
    is_american = bool(mentions and _AMERICAN.search(text) and not _ELSEWHERE.search(text))
    for mention in mentions:
        readings = usual(mention)
        date = (
            next((mention.readings[order] for order in orders if order in mention.readings), None)
            or sole(readings.values())
            or sole(certain.intersection(readings.values()))  # it is spelt out elsewhere
            or (readings.get("dmy") if mention.is_dotted else None)
        )
        likelier = (is_american and readings.get("mdy")) or next(iter(readings.values()))
        yield Printed(mention.start, mention.end, date or likelier, ambiguous=not date)


def _described_order(description: str) -> str | None:
    for order, pattern in {
        "dmy": r"\b(?:dd?|tt|jj|day)[./ -](?:mm?|month)\b|\bday[ -](?:first|before)",
        "mdy": r"(?<![./-])\b(?:mm?|month)[./ -](?:dd?|day)\b|\bmonth[ -](?:first|before)",
        "ymd": r"\byy[./-]mm[./-]dd\b",
    }.items():
        if regex.search(pattern, description, regex.IGNORECASE):
            return order
    named = named_in(description)
    return named.order if named else None


def _yearless(text: str, dates: list[Printed], locale: Conventions | None) -> Iterator[Printed]:
    """A day and month take the year that closes their range, or else, as a guess, that of the date before."""
    starts = [date.start for date in dates]

    def dated(found: Any, month: int | str, day: str) -> Iterator[Printed]:
        ahead = _YEAR_AHEAD.match(text, found.end())
        nearest = dates and str(dates[max(bisect(starts, found.start()) - 1, 0)].value)[:4]
        if (year := ahead[1] if ahead else nearest) and (date := _iso(year, month, day)):
            yield Printed(found.start(), found.end("month" if found[0][-1] == "." else 0), date, not ahead)

    for pattern in _YEARLESS:
        for found in pattern.finditer(text, overlapped=True):
            word = found["month"]  # a short one, such as "out" or "may", is more often something else
            if (len(word) > 3 or word[0].isupper()) and (months := months_named(word, locale)):
                yield from dated(found, months[0], found["day"])
    for found in _WITH_UNITS.finditer(text):
        if not found["year"]:
            yield from dated(found, _count(found["month"]), _count(found["day"]))
