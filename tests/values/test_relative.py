"""Dates that count from another. A `?` after a value says that it is flagged."""

import datetime
import random

import pytest

from fieldwise.schema.plan import compile_plan
from fieldwise.values.aligning import Aligner, Unreadable, scalars
from fieldwise.values.relative import with_today

DATE, MOMENT = {"type": "string", "format": "date"}, {"type": "string", "format": "iso-date-time"}
MONDAY = datetime.date(2025, 3, 10)


def written(text, value, today=None, schema=DATE):
    field = compile_plan({"type": "object", "properties": {"due": schema}, "required": ["due"]}).fields[-1]
    aligned = Aligner(field, text, None).align(value, [0.0 for _ in scalars(value)], is_final=False)
    return with_today(aligned, today, text, None)


def shown(*arguments):
    found = written(*arguments)
    assert found.probability == (0.5 if found.review else 1)
    return found.value + ("?" if found.review == "ambiguous_value" else "")


@pytest.mark.parametrize(
    ("text", "words", "value"),
    [
        ("Remind me tomorrow.", "tomorrow", "2025-03-11"),
        ("Come the day after tomorrow", "the day after tomorrow", "2025-03-12"),
        ("I need it by this Friday.", "this Friday", "2025-03-14"),
        ("I need it by Friday.", "Friday", "2025-03-14"),
        ("I paid last Friday.", "last Friday", "2025-03-07"),
        ("Pay within 14 days.", "within 14 days", "2025-03-24"),
        ("Pay within 14 days.", "14 days", "2025-03-24"),
        ("It broke 3 days ago.", "3 days", "2025-03-07"),
        ("Back in two weeks", "in two weeks", "2025-03-24"),
        ("Back a week from today.", "a week from today", "2025-03-17"),
        ("It runs 12 months from 1 June 2025.", "12 months from 1 June 2025", "2026-06-01"),
        ("It runs 12 months from 1 June 2025.", "12 months", "2026-06-01"),
        ("Pay 7 days before 1 June 2025.", "7 days before 1 June 2025", "2025-05-25"),
        ("Invoice date: 2025-02-01\nDue 30 days from the invoice date.", "30 days", "2025-03-03"),
        ("Zahlbar innerhalb von 14 Tagen.", "innerhalb von 14 Tagen", "2025-03-24"),
        ("Livraison demain", "demain", "2025-03-11"),
        ("明日までに", "明日", "2025-03-11"),
        ("Signed the 3rd day of May 2025", "the 3rd day of May 2025", "2025-05-03"),
        ("See you next Friday.", "next Friday", "2025-03-14?"),
        ("It was on Friday.", "on Friday", "2025-03-14?"),
        ("Some time next week", "next week", "2025-03-17?"),
        ("Pay within 14 days of delivery.", "within 14 days", "2025-03-24?"),
        ("Not before Friday", "Not before Friday", "2025-03-14?"),
        ("It is due by 25 March", "25 March", "2025-03-25?"),
    ],
)
def test_words_count_from_today(text, words, value):
    assert shown(text, words, MONDAY) == value


@pytest.mark.parametrize(
    ("head", "value"),
    [
        ("Today is Monday 10 March 2025. ", "2025-03-11"),
        ("From: a@example.com\nDate: Mon, 10 Mar 2025 09:12:00 +0000\n\n", "2025-03-11"),
        ("Date: 20 March 2025\n\nNo.\n\nOn Mon, 10 Mar 2025 at 09:12, Ann wrote:\n> ", "2025-03-11"),
        ("Mill Lane 4\n\nLeeds, 10 March 2025\n\nDear Ann,\n", "2025-03-11"),
        ('{"date": "2025-03-10", "note": "', "2025-03-11"),
        ("Due date: 10 March 2025\n", "2025-03-11?"),
        ("Date: 10/03/2025\n", "2025-03-11?"),
        ("", "2025-01-02?"),
    ],
)
def test_with_no_today_only_the_documents_own_date_is_sure(head, value):
    assert shown(f"{head}Remind me tomorrow.", "tomorrow") == value
    assert shown(f"{head}Remind me tomorrow.", "tomorrow", datetime.date(2024, 2, 28)) == "2024-02-29"


@pytest.mark.parametrize(
    ("words", "value"),
    [
        ("tomorrow at 3pm", "2025-03-11T15:00:00"),
        ("morgen um 15 Uhr", "2025-03-11T15:00:00"),
        ("tomorrow", "2025-03-11T00:00:00?"),
    ],
)
def test_a_time_goes_with_its_day(words, value):
    assert shown(words, words, MONDAY, MOMENT) == value


def test_the_cells_of_a_list_are_counted_too():
    rows = {"type": "array", "items": {"type": "object", "properties": {"task": {"type": "string"}, "by": DATE}}}
    value = [{"task": "Paint", "by": "tomorrow"}, {"task": "Sweep", "by": "1 April 2025"}]
    found = written("Paint tomorrow\nSweep 1 April 2025", value, MONDAY, rows)
    assert [row["by"] for row in found.value] == ["2025-03-11", "2025-04-01"]
    assert (found.probability, [cell.review for cell in found.cells.values()]) == (1, [None] * 4)


@pytest.mark.parametrize(("text", "words"), [("Pay at once", "tomorrow"), ("Pay us soon", "soon")])
def test_words_that_the_text_lacks_or_that_name_no_day_are_no_date(text, words):
    with pytest.raises(Unreadable):
        written(text, words, MONDAY)


def test_counts_agree_with_plain_arithmetic():
    chance = random.Random(0)
    for _ in range(15):
        today, days = MONDAY + datetime.timedelta(chance.randrange(-2000, 2000)), chance.randrange(2, 400)
        for words, sign in ((f"within {days} days", 1), (f"{days} days ago", -1)):
            assert shown(words, words, today) == (today + datetime.timedelta(sign * days)).isoformat()
