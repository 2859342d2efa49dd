"""What day words such as "tomorrow", "this Friday" and "within 14 days" come to. dateparser does the counting."""

import datetime
import threading
from functools import lru_cache
from typing import Any, NamedTuple

import regex

_LANGUAGES = ("en", "de", "fr", "es", "it", "pt", "nl", "pl", "ru", "ja", "zh", "ko")
_MOST_WORDS = 8
_LOCK = threading.Lock()  # dateparser's settings and dictionaries are shared
# What the library has no words for. A deadline lies ahead, and a count may start from something that is named.
DEADLINE = (
    r"(?:within(?: the next)?|by|before|until|till|due(?: on| by)?|no later than|(?:this )?coming"
    r"|innerhalb(?: von)?|binnen|bis(?: zum| spätestens)?|sous|d['’]ici|avant|ce|antes del?|hasta el|este|entro|até)"
)
SINCE = r"(?:(?<ahead>from|after|of|following|nach|ab|après|à compter d[eu]|desde)|before|prior to)"
_DEADLINE = regex.compile(rf"(?i)^{DEADLINE} ")
_ONE_UNIT = {"week": 7, "month": 31, "year": 366}  # days


class Counted(NamedTuple):
    day: datetime.date
    ambiguous: bool


def count_from(base: datetime.date, phrase: str, language: str | None, *, ahead: bool | None = None) -> Counted | None:
    """None where the words name no day. `ahead` is the direction, where something beside the phrase gives it."""
    bare, deadlines = _DEADLINE.subn("", " ".join(phrase.split()))
    ahead = True if deadlines and ahead is None else ahead
    words = bare.split()
    if len(words) > _MOST_WORDS or not 1900 < base.year < 2400:
        return None
    languages = dict.fromkeys(filter(None, (language, *_LANGUAGES)))
    for size in range(len(words), 0, -1):
        for start in range(len(words) - size + 1):
            run = " ".join(words[start : start + size])
            for name in languages if regex.search(r"\p{L}", run) else ():
                if counted := _counted(base, run, name, ahead):
                    # The words that were passed over may be "not before" or "business".
                    return Counted(counted.day, counted.ambiguous or size < len(words))
    return None


def _counted(base: datetime.date, phrase: str, language: str, ahead: bool | None) -> Counted | None:
    morning = datetime.datetime.combine(base, datetime.time())
    day, period = _parsed(morning, phrase, language, "past" if ahead is False else "future")
    if day is None:
        return None
    if ahead is None and day != _parsed(morning, phrase, language, "past")[0]:  # "on Monday" and "14 days"
        return Counted(day, ambiguous=True)
    preferred = "past" if ahead is False else "future"
    in_the_evening, _ = _parsed(morning.replace(hour=23, minute=59), phrase, language, preferred)
    a_week_on, _ = _parsed(morning + datetime.timedelta(7), phrase, language, preferred)
    distance, is_same_week = abs((day - base).days), day.isocalendar()[:2] == base.isocalendar()[:2]
    names_weekday = regex.search(r"(?i)\b(next|last|this) (?:mon|tue|wed|thu|fri|sat|sun)", phrase)
    doubts = [
        in_the_evening != day,  # "in 2 hours"
        a_week_on is None or not 3 < (a_week_on - day).days < 11,  # "25 March" has no year, and counts from nothing
        ahead is not None and day != base and ahead != (day > base),
        distance <= _ONE_UNIT.get(period, -1) and not regex.search(r"(?i)\d|\b(?:an?|one)\b", phrase),  # "next week"
        names_weekday and is_same_week != (names_weekday[1].lower() == "this"),  # "next Friday", said on a Monday
    ]
    return Counted(day, any(doubts))


@lru_cache(maxsize=4096)
def _parsed(base: datetime.datetime, phrase: str, language: str, preferred: str) -> tuple[datetime.date | None, str]:
    from dateparser.date import DateDataParser

    settings: Any = {
        "RELATIVE_BASE": base,
        "PREFER_DATES_FROM": preferred,
        "TIMEZONE": "UTC",
        "PARSERS": ["relative-time", "absolute-time"],
    }
    with _LOCK:
        try:
            found = DateDataParser(languages=[language], settings=settings).get_date_data(phrase)
        except (ValueError, OverflowError):  # a language that it lacks, or a day beyond the calendar
            return None, ""
    return found.date_obj and found.date_obj.date(), found.period
