"""Dates in numbers, with a month's name, or in Chinese, Japanese and Korean."""

import datetime
from bisect import bisect
from collections.abc import Iterator
from dataclasses import dataclass, replace
from typing import Any

import regex

from fieldwise.values.locales import Conventions, conventions, months_named, named_in, of_language
from fieldwise.values.mention import BIDI, NBSP, RANGE_LINK, Printed, sole

_PIVOT = 50  # a year of two digits is between 1950 and 2049
_NEAR_PIVOT = range(_PIVOT - 10, _PIVOT + 10)  # either century may be meant
_BIRTH_PIVOT = 30  # nobody is born in the future
_OTHER_CALENDARS = "1500"  # an earlier year in numbers is more likely of the Persian or Islamic calendar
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
# The year of "Mar 25 14:30:00 2025".
_YEAR_AHEAD = regex.compile(r" \d\d:\d\d:\d\d(?: [A-Z]{3,4})? ([12]\d{3})\b")
_LINK = regex.compile(RANGE_LINK)
# The other end of "March 3-15, 2025"; and, matched backwards, those of "12-14 March 2026" and "28.12.-03.01.2026".
_LAST_DAY = regex.compile(rf"{RANGE_LINK}(?<end>{_DAY},? {_LONG_YEAR})", regex.IGNORECASE)
_FIRST_DAY = regex.compile(
    rf"(?r)(?<![\w:./,-])(?<end>(?<day>\d\d?)(?:\.(?<month>\d\d?)\.|st|nd|rd|th|er|\.?[º°]|\.)?){RANGE_LINK}"
)
_BIRTH = regex.compile(r"(?i)birth|\bborn\b|\bd\.?o\.?b\b|geburt|geboren|naissance|nacimiento|nasci")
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
    dates += [date for date in _first_days(text, dates) if is_free(date.start, date.end)]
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
        if is_mixed:
            return mention.readings
        return {order: date for order, date in mention.readings.items() if order != "ymd"} or mention.readings

    # Where a country has taken up y-m-d against its language's habit, as Canada has, all three orders are in use.
    is_mixed = bool(locale and locale.order == "ymd" and conventions(locale.language).order != "ymd")
    language = of_language(text) if mentions and not is_mixed else None
    certain = {date for m in mentions if len(m.readings) == 1 for date in m.readings.values()}
    orders = [
        locale.order if locale and not is_mixed else None,
        "ymd" if language and language.order == "ymd" and not locale else None,
        sole(order for m in mentions if len(usual(m)) == 1 for order in usual(m) if order in ("dmy", "mdy", "ymd")),
        _described_order(description),
        language.order if language and language.name != "en" else None,  # English is written both ways
    ]
    is_american = bool(mentions and _AMERICAN.search(text) and not _ELSEWHERE.search(text))
    is_thai = bool(mentions) and (locale.language == "th" if locale else bool(regex.search(r"\p{Thai}", text)))
    for mention in mentions:
        readings = usual(mention)
        date = (
            next((mention.readings[order] for order in orders if order in mention.readings), None)
            or sole(readings.values())
            or sole(certain.intersection(readings.values()))  # it is spelt out elsewhere
            or (readings.get("dmy") if mention.is_dotted else None)
        )
        likelier = (is_american and readings.get("mdy")) or next(iter(readings.values()))
        printed = Printed(mention.start, mention.end, date or likelier, not date or likelier < _OTHER_CALENDARS)
        if not mention.has_century:
            label = text[max(mention.start - 20, 0) : mention.start].rpartition("\n")[2]
            printed = _with_century(printed, is_thai=is_thai, is_birth=bool(_BIRTH.search(f"{description} {label}")))
        yield printed


def _with_century(date: Printed, *, is_thai: bool, is_birth: bool) -> Printed:
    """For one whose year has two digits."""
    year, month, day = str(date.value).split("-")
    short = int(year) % 100
    if is_thai:  # both eras are in use
        likelier = str(2500 + short) if short >= _PIVOT else year
    elif is_birth and short >= _BIRTH_PIVOT:
        return replace(date, value=_iso(str(1900 + short), month, day) or date.value)
    elif short in _NEAR_PIVOT or (is_birth and short >= _BIRTH_PIVOT - 10):
        likelier = year
    else:
        return date
    return replace(date, value=_iso(likelier, month, day) or date.value, ambiguous=True)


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
        start, end = found.start(), found.end("month" if found[0][-1] == "." else 0)
        link, after = _LINK.match(text, found.end()), bisect(starts, start)
        if link and after < len(dates) and starts[after] == link.end():
            if first := _last_before(dates[after], month, day):
                yield Printed(start, end, first, dates[after].ambiguous)
        elif (last := _LAST_DAY.match(text, found.end())) and int(day) < int(last["day"]):
            for begins, ends, number in ((start, end, day), (last.start("end"), last.end("end"), last["day"])):
                if date := _iso(last["year"], month, number):
                    yield Printed(begins, ends, date)
        else:
            ahead = _YEAR_AHEAD.match(text, found.end())
            nearest = str(dates[max(after - 1, 0)].value) if dates else ""
            if (year := ahead[1] if ahead else nearest[:4]) and (date := _iso(year, month, day)):
                is_next_year = after and date < nearest and _LINK.fullmatch(text, dates[after - 1].end, start)
                yield Printed(start, end, (is_next_year and _iso(str(int(year) + 1), month, day)) or date, not ahead)

    for pattern in _YEARLESS:
        for found in pattern.finditer(text, overlapped=True):
            word = found["month"]  # a short one, such as "out" or "may", is more often something else
            if (len(word) > 3 or word[0].isupper()) and (months := months_named(word, locale)):
                yield from dated(found, months[0], found["day"])
    for found in _WITH_UNITS.finditer(text):
        if not found["year"]:
            yield from dated(found, _count(found["month"]), _count(found["day"]))


def _first_days(text: str, dates: list[Printed]) -> Iterator[Printed]:
    """The start of a range that leaves its month, or its year, to the end."""
    for last in dates:
        if text[last.start].isdigit() and (found := _FIRST_DAY.match(text, max(last.start - 24, 0), last.start)):
            first = _last_before(last, found["month"] or str(last.value)[5:7], found["day"])
            if first and (found["month"] or first[:7] == str(last.value)[:7]):
                yield Printed(found.start("end"), found.end("end"), first, last.ambiguous)


def _last_before(end: Printed, month: int | str, day: str) -> str | None:
    year = int(str(end.value)[:4])
    dates = (_iso(str(candidate), month, day) for candidate in (year, year - 1))
    return next((date for date in dates if date and date <= str(end.value)), None)
