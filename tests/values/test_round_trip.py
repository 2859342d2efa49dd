"""What Babel prints is read back; and no text makes the readers fail or give a value that is none."""

import datetime
import random
import re
from decimal import Decimal

import pytest
from babel import Locale, dates, numbers

from fieldwise.values.printed import find_printed

LOCALES = """en_US en_GB en_IN en_ZA en_AU de_DE de_CH de_AT fr_FR fr_CA es_ES es_MX it_IT pt_BR pt_PT nl_NL sv_SE da_DK
nb_NO fi_FI pl_PL cs_CZ hu_HU ro_RO ru_RU uk_UA el_GR tr_TR id_ID ms_MY vi_VN th_TH hi_IN he_IL ar_EG ja_JP zh_CN zh_TW
ko_KR ca_ES lt_LT lv_LV bg_BG"""
each_locale = pytest.mark.parametrize("locale", LOCALES.split())


def read(printed, kind, locale):
    return [(found.value, found.ambiguous) for found in find_printed(f"x: {printed}\n", kind, locale=locale)]


def moments(seed):
    chance = random.Random(seed)
    return [datetime.datetime(1960, 1, 1) + datetime.timedelta(seconds=chance.randrange(27 * 10**8)) for _ in range(40)]


@each_locale
def test_numbers(locale):
    chance, most = random.Random(locale), 9 if locale == "de_CH" else 12  # Babel takes a pair of ' for quotes
    for _ in range(40):
        value = Decimal(chance.randrange(1, 10 ** chance.randint(1, most)) * chance.choice([1, -1]))
        number, amount = value.scaleb(-chance.randrange(4)), value.scaleb(-2)
        for system in ("latn", "default"):
            printed = numbers.format_decimal(number, locale=locale, numbering_system=system)
            assert read(printed, "number", locale) == [(number, False)], printed
        for style in ("standard", "accounting"):
            currency = chance.choice(["USD", "EUR", "GBP", "CHF", "INR"])
            printed = numbers.format_currency(amount, currency, locale=locale, format_type=style)
            assert read(printed, "number", locale) == read(printed, "number", None) == [(amount, False)], printed


@each_locale
def test_scales(locale):
    for value in (2_500_000, 35_000_000, 4_000_000_000):
        printed = numbers.format_compact_decimal(value, format_type="long", locale=locale, fraction_digits=1)
        found = read(f"€{printed}", "number", locale)
        assert found == [(value, False)] or found[0][1], printed


@each_locale
def test_dates(locale):
    for moment in moments(locale):
        expected = [(moment.date().isoformat(), False)]
        for width in ("short", "medium", "long", "full"):
            printed = dates.format_date(moment, width, locale)
            # With two digits, a Thai year may be of either era, and one near 50 of either century.
            is_short = not any(len(digits) == 4 for digits in re.findall(r"\d+", printed))
            if is_short and locale == "th_TH":
                assert all(ambiguous for _, ambiguous in read(printed, "date", locale)), printed
            else:
                assert read(printed, "date", locale) == [(expected[0][0], is_short and moment.year >= 2040)], printed
        unaided = read(printed, "date", None)
        assert unaided == expected or unaided[0][1], printed


@each_locale
def test_times_and_dates_with_times(locale):
    for moment in moments(locale):
        if "B" not in Locale.parse(locale).time_formats["medium"].pattern:  # "at night" may be either half of the day
            printed = dates.format_time(moment, "medium", locale=locale)
            assert read(printed, "time", locale) == [(moment.time().isoformat(), False)], printed
            printed = dates.format_datetime(moment, "medium", locale=locale)
            assert read(printed, "date-time", locale) == [(moment.isoformat(), False)], printed


PIECES = [
    *"0123456789" * 3, *".,'-/: ()$€\n\u00a0\u200fTZ+年月日十元万千時分½٫e", "12", "2025", "000", " 150",
    "March", "mai", "pm", " million", "RM", "令和", "UTC", "noon", "\ud800",
]  # fmt: skip
PARSERS = {
    "number": Decimal,
    "date": datetime.date.fromisoformat,
    "time": datetime.time.fromisoformat,
    "date-time": datetime.datetime.fromisoformat,
}


@pytest.mark.parametrize("kind", PARSERS)
def test_any_text_gives_real_values_in_order(kind):
    chance, count = random.Random(kind), 0
    for _ in range(400):
        text = "".join(chance.choices([*PIECES, "1/2/25", "3:45"], k=80))
        found = find_printed(text, kind, locale=chance.choice([None, "fi", "ja"]))
        for own in found:
            PARSERS[kind](own.value)
            assert 0 <= own.start < own.end <= len(text)
            assert kind != "number" or not (own.start and text[own.start - 1 : own.start + 1].isdecimal()), text
        assert [own.end for own in found] == sorted(own.end for own in found), text
        count += len(found)
    assert count > 20
