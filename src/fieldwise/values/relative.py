"""Dates that count from another. The model points at the words, and they are counted from `today` or else from
the document's own date. The clock is never read.
"""

import copy
import datetime
import math
from collections.abc import Mapping
from dataclasses import replace
from typing import Any

import regex

from fieldwise.values.conversion import converted
from fieldwise.values.counting import DEADLINE, SINCE, Counted, count_from
from fieldwise.values.locales import conventions, of_language
from fieldwise.values.places import Mention, places_of
from fieldwise.values.printed import Printed, find_printed, printed_kind
from fieldwise.values.struck import Span, Struck
from fieldwise.values.written import DOUBT, Relative, Written

_NO_DAY = datetime.date(2025, 1, 1)  # a valid date must be given, so with no other it counts from this, and is flagged
_MOST_PLACES = 8
_REACH = 60  # characters before a mention that can bear on it
_TOP_LINES = 20  # where a letter has its date
_DEADLINE_BEFORE = regex.compile(rf"(?ri)\b{DEADLINE} ")
# A count's own start, which the model may have left out: "14 days| of delivery", "3 days| ago".
_SINCE_AFTER = regex.compile(
    rf"(?i) (?:ago\b|{SINCE} [^\n,;()]{{1,30}}?(?:, \d{{4}})?(?=[.,;)](?:\s|$)|\n|$)|{SINCE} \w+)"
)
_SINCE = regex.compile(rf"(?i)(?<count>.*\p{{L}}) {SINCE} (?<start>.+)")
_COUNT = regex.compile(
    r"(?i)(?:\d\)?|\b(?!the )\p{L}+) (?:days?|weeks?|fortnight|months?|years?|tagen?|wochen?|monat(?:en?)?|jahr(?:en?)?"
    r"|jours?|semaines?|mois|ans?|días?|semanas?|mes(?:es)?|años?)$"
)
_DOCUMENT = regex.compile(
    r"(?i)(?:the )?(?:date of (?:this \w+|(?:the )?invoice|issue)|(?:invoice|issue) date|rechnungsdatum)"
)
# Matched backwards from a date. "Due date" and "date of birth" are other dates.
_DATED = regex.compile(
    r"""(?rim)(?:(?:^[> ]*|[|{,"] ?|  |\t)(?:date|dated|sent|datum|fecha|data|gesendet|envoyé|日付|日期)"? ?[:：|]"""
    r"""|\b(?:(?:invoice|issue|letter|today['’]s) date|date of issue|rechnungsdatum)"? ?[:|]?"""
    r"""|\b(?:today is|heute ist(?: der)?|nous sommes le|hoy es)) *"?(?:\p{L}{2,10}\.?,? ){0,2}"""
)
_WROTE = regex.compile(r"[^\n]{0,120}\b(?:wrote|schrieb|a écrit|escribió)\b[^\n]{0,80}:[ \t]*(?:\n|$)")
_LETTERHEAD = regex.compile(r"(?r)(?:\A\s*|\n\n)(?:\p{L}[\p{L} .-]{1,24}, (?:den |le )?)?")


def relative_mentions(
    written: str, schema: Mapping[str, Any], text: str, locale: str | None, struck: Struck
) -> list[Mention]:
    """Empty unless the text has these words, and they count from some day."""
    if not regex.search(r"\p{L}", written):
        return []
    if find_printed(written, "date", locale=locale) and not _split(written):
        return []
    places = [place for place in places_of(written, text) if not struck.around(place)][:_MOST_PLACES]
    dates = find_printed(text, "date", locale=locale) if places else []
    mentions = []
    for start, end in places:
        if not _split(written) and any(start < date.end and date.start < end for date in dates):
            continue  # a day and month, or one end of a range
        before, after = _DEADLINE_BEFORE.match(text, max(start - _REACH, 0), start), _SINCE_AFTER.match(text, end)
        phrase = text[before.start() if before else start : end]
        whole = phrase + after[0] if after and not _split(phrase) and _split(phrase + after[0], or_ago=True) else phrase
        mentions.append(_resolved(Relative(whole, schema), (start, end), None, text, dates, locale))
    return [mention for mention in mentions if mention]


def with_today(written: Written, today: datetime.date | None, text: str, locale: str | None) -> Written:
    """Counts each relative date in it again, now that the whole text and the caller's `today` are known."""
    if not any(cell.relative for cell in (written, *written.cells.values())):
        return written
    dates = find_printed(text, "date", locale=locale)

    def recounted(cell: Written) -> Written:
        mention = cell.relative and cell.span and _resolved(cell.relative, cell.span, today, text, dates, locale)
        if not mention or not cell.relative:
            return cell
        taken = converted(mention, cell.relative.schema)
        value, review = (taken.value, taken.review) if taken else (cell.value, "ambiguous_value")
        probability = cell.probability / (DOUBT if cell.review else 1) * (DOUBT if review else 1)
        return replace(cell, value=value, review=review, probability=min(probability, 1.0))

    if not written.cells:
        return recounted(written)
    cells, value = {path: recounted(cell) for path, cell in written.cells.items()}, copy.deepcopy(written.value)
    for (*steps, last), cell in cells.items():
        owner = value
        for step in steps:
            owner = owner[step]
        owner[last] = cell.value
    change = math.prod(
        cells[path].probability / old.probability for path, old in written.cells.items() if old.probability
    )
    return replace(written, value=value, cells=cells, probability=min(written.probability * change, 1.0))


def _resolved(
    relative: Relative, span: Span, today: datetime.date | None, text: str, dates: list[Printed], locale: str | None
) -> Mention | None:
    phrase, style = relative.phrase, conventions(locale) if locale else of_language(text)
    time = next(iter(find_printed(phrase, "time", locale=locale)), None)
    if time:
        phrase = regex.sub(r"(?i)(?:\b(?:at|um|à|a las)|[@,]) *$", "", phrase[: time.start]) + phrase[time.end :]
    dated = _document_date(text, dates, span[0])
    base, language = Counted(today, False) if today else dated, style.language if style else None
    counted = _count(phrase.strip(" .,"), base, dated, language, locale)
    if counted is None:
        return None
    value, ambiguous = counted.day.isoformat(), counted.ambiguous
    if printed_kind(dict(relative.schema)) == "date-time":
        value, ambiguous = f"{value}T{time.value if time else '00:00:00'}", ambiguous or not time or time.ambiguous
    return Mention(value, span, "ambiguous_value" if ambiguous else None, relative)


def _count(phrase: str, today: Counted, dated: Counted, language: str | None, locale: str | None) -> Counted | None:
    """`dated` is the document's own date, which "30 days from the invoice date" names whatever today is."""
    base, ahead = today, None
    if parts := _split(phrase):
        phrase, ahead = parts["count"], bool(parts["ahead"])
        if printed := find_printed(parts["start"], "date", locale=locale):
            base = Counted(datetime.date.fromisoformat(str(printed[0].value)), printed[0].ambiguous)
        elif _DOCUMENT.fullmatch(parts["start"]):
            base = dated
        elif start := count_from(today.day, parts["start"], language):
            base = Counted(start.day, start.ambiguous or today.ambiguous)
        else:  # an event, such as delivery
            base = Counted(today.day, ambiguous=True)
    counted = count_from(base.day, phrase, language, ahead=ahead)
    return counted and Counted(counted.day, counted.ambiguous or base.ambiguous)


def _split(phrase: str, *, or_ago: bool = False) -> Any:
    """ "12 months from 1 June 2025" is a count and its start. "The 3rd of May" and "the day after tomorrow" are not."""
    if or_ago and phrase.lower().endswith(" ago"):
        return True
    parts = _SINCE.fullmatch(" ".join(phrase.split()))
    return parts if parts and _COUNT.search(parts["count"]) else None


def _document_date(text: str, dates: list[Printed], position: int) -> Counted:
    """The last that is given before `position`, since a quoted message or an attachment has its own."""
    given = [date for date in dates if _dates_document(text, date)]
    earlier = [date for date in given or dates if date.start < position]
    found = earlier[-1] if earlier else next(iter(given or dates), None)
    if found is None:
        return Counted(_NO_DAY, ambiguous=True)
    is_unsure = (
        not given or found.ambiguous or (not earlier and (len(given) > 1 or bool(_WROTE.match(text, found.end))))
    )
    return Counted(datetime.date.fromisoformat(str(found.value)), is_unsure)


def _dates_document(text: str, date: Printed) -> bool:
    start = max(date.start - _REACH, 0)
    if _DATED.match(text, start, date.start) or _WROTE.match(text, date.end):
        return True
    stands_alone = text[date.end : date.end + 2] == "\n\n" and _LETTERHEAD.match(text, start, date.start)
    return bool(stands_alone) and text.count("\n", 0, date.start) < _TOP_LINES and ":" not in text[start : date.start]
