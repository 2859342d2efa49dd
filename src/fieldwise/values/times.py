"""Times of day, alone or with a date. A time has a zone only where one is printed."""

from bisect import bisect_left
from collections.abc import Iterator
from typing import Any

import regex

from fieldwise.values.locales import Conventions
from fieldwise.values.mention import NBSP, Printed

_ZONES = {
    "Z": "Z UTC GMT WET",
    "+01:00": "CET MEZ WEST BST",
    "+02:00": "CEST MESZ EET",
    "+03:00": "EEST MSK",
    "+05:30": "IST",
    "+08:00": "SGT HKT MYT AWST",
    "+09:00": "JST KST",
    "+10:00": "AEST",
    "+11:00": "AEDT",
    "-04:00": "EDT",
    "-05:00": "EST CDT",
    "-06:00": "CST MDT",
    "-07:00": "MST PDT",
    "-08:00": "PST",
}
_OFFSET_OF = {name: offset for offset, names in _ZONES.items() for name in names.split()}
_SHARED_NAMES = ("BST", "CST", "IST")  # each stands for several zones
_LONGEST_GAP = 24  # characters between a date and its time

_S = f"[ {NBSP}]?"
_AM, _PM = rf"a\.?{_S}m|π\.μ|ص|pg|in the morning", rf"p\.?{_S}m|μ\.μ|م|ptg|in the (?:afternoon|evening)"
_HALF = rf"(?i:(?<am>{_AM})|(?<pm>{_PM}))(?!\p{{L}})(?:(?<=\.{_S}\w)\.)?"
_HALF_BEFORE = rf"(?:(?:(?<am>午前|上午|早上|凌晨|清晨|오전|ÖÖ)|(?<pm>午後|下午|晚上|傍晚|오후|ÖS)|(?<noon>中午)){_S})?"
_HOUR, _MINUTE, _SECOND = r"(?<hour>[01]?\d|2[0-4])", r"(?<minute>[0-5]\d)", r"(?<second>[0-5]\d)"
_OFFSET = r"(?<sign>[+-])(?<hours>0\d|1[0-4]):?(?<minutes>00|30|45)(?![\d:])"
_ZONE = (
    rf"(?:{_S}(?:UTC|GMT)(?<sign>[+-])(?<hours>0?\d|1[0-4])(?::?(?<minutes>00|30|45))?(?!\d)"
    rf"|{_S}(?:(?=\+)|(?<=:\d\d:\d\d(?:[.,]\d{{1,9}})?{_S}|T[\d:]{{4,6}})){_OFFSET}"  # 09:00-12:00 is a range
    rf"|(?:(?<zone>Z)|{_S}(?<open>\()?(?<zone>{'|'.join(name for name in _OFFSET_OF if name != 'Z')}))\b(?(open)\)))?"
)
_START = r"(?<!\d[:.,]|\d(?<![/.-]\d{4})|\p{Sc})"
_DOTTED = rf"{_HOUR}\.{_MINUTE}(?:\.{_SECOND})?(?!\.?\d)"
_FORMS = [
    rf"{_HOUR}:{_MINUTE}(?::{_SECOND}(?:[.,](?<fraction>\d{{1,9}}))?)?(?!:?\d)(?:{_S}(?:{_HALF}|(?:Uhr|hrs|h)\b))?",
    rf"(?:{_DOTTED}|{_HOUR})(?:{_S}o'clock)?{_S}(?:{_HALF}|(?:Uhr|uur|o'clock)\b)",
    rf"(?<=\b(?i:kl\.?|klo|ore|pukul) ){_DOTTED}",
    rf"{_HOUR}(?:{_S}h{_S}{_MINUTE}(?:{_S}min(?:{_S}{_SECOND}{_S}s)?)?|(?<=\b(?:à|às|vers|de) \d\d?){_S}h)\b",
    rf"{_HOUR} ?[時时点點시](?![間间간])"
    r"(?: ?(?<minute>[0-5]?\d) ?[分분](?: ?(?<second>[0-5]?\d) ?[秒초])?| ?(?<half>[半반]))?",
    rf"(?<=\d{{8}}T)(?=\d{{4}}(?:\d\d)?(?!\d)){_HOUR}{_MINUTE}{_SECOND}?",
    r"\b(?i:(?:12 )?(?:(?<noon>noon|midday)|midnight))\b",
]
_TIME, _TIME_OR_DOTTED = (
    regex.compile(rf"(?=[\d午上早凌清오Ö下晚傍中NnMm]){_HALF_BEFORE}{_START}(?:{'|'.join(forms)}){_ZONE}")
    for forms in (_FORMS, [*_FORMS, _DOTTED])
)
_RANGE = regex.compile(rf" ?(?:-|to) ?(?<hour>\d\d?)(?:[:.]\d\d)?{_S}{_HALF}")


def find_times(text: str, locale: Conventions | None) -> list[Printed]:
    """`text` is folded."""
    pattern = _TIME_OR_DOTTED if locale and locale.dotted_time else _TIME
    return [
        Printed(found.start(), found.end(), clock + _zone(found), found["zone"] in _SHARED_NAMES)
        for found in pattern.finditer(text)
        if (clock := _clock(found, text))
    ]


def _clock(found: Any, text: str) -> str | None:
    hour = int(found["hour"] or (12 if found["noon"] else 0))
    minute, second = int(found["minute"] or (30 if found["half"] else 0)), int(found["second"] or 0)
    if hour <= 12 and (found["am"] or found["pm"]):
        hour = hour % 12 + (12 if found["pm"] else 0)
    elif found["noon"] and hour < 3:
        hour += 12
    elif (until := _RANGE.match(text, found.end())) and until["pm"] and hour <= int(until["hour"]) % 12:
        hour += 12  # 2:00-4:00 pm
    fraction = f".{found['fraction'][:6]}" if found["fraction"] else ""
    return None if hour == 24 and (minute or second) else f"{hour % 24:02}:{minute:02}:{second:02}{fraction}"


def _zone(found: Any) -> str:
    if found["sign"]:
        return f"{found['sign']}{int(found['hours']):02}:{found['minutes'] or '00'}"
    return _OFFSET_OF.get(found["zone"], "")


def with_times(text: str, dates: list[Printed], times: list[Printed]) -> Iterator[Printed]:
    """Each date with the time beside it. One that has none is given midnight, as a guess."""
    starts, used = [time.start for time in times], -1

    def gap(first: Printed, second: Printed) -> float:
        between = text[first.end : min(second.start, first.end + _LONGEST_GAP + 1)]
        if first.end > second.start or len(between) > _LONGEST_GAP or regex.search(r"\d", between):
            return float("inf")
        return len(between) + _LONGEST_GAP * len(regex.findall(r"[\n;]|\w{3}\. ", between))

    for date in dates:
        after = bisect_left(starts, date.end)
        near = [(gap(date, times[after]), after)] if after < len(times) else []
        near += [(gap(times[after - 1], date) + 0.5, after - 1)] if after - 1 > used else []
        if near and min(near)[0] < float("inf"):
            time = times[used := min(near)[1]]
            start, end = min(date.start, time.start), max(date.end, time.end)
            yield Printed(start, end, f"{date.value}T{time.value}", date.ambiguous or time.ambiguous)
        else:
            yield Printed(date.start, date.end, f"{date.value}T00:00:00", ambiguous=True)
