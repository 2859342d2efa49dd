"""How a locale prints values, from Babel's copy of the CLDR, and which locale a text or description suggests."""

import pickle
import unicodedata
from collections import Counter
from collections.abc import Iterator
from dataclasses import dataclass
from functools import cache, lru_cache
from typing import Any

import regex
from babel import Locale, UnknownLocaleError, localedata
from babel.core import get_global
from babel.languages import get_official_languages
from babel.numbers import get_decimal_symbol, get_group_symbol, get_territory_currencies

from fieldwise.core.errors import InputError
from fieldwise.values.mention import NBSP, folded

# Their months, scales and currency signs are known with no locale. Where two disagree, the earlier is the likelier.
_LANGUAGES = """en de fr es it pt nl sv da no fi pl cs sk sl hr sr sr_Latn hu ro bg ru uk el tr id ms ca et lv lt is
ar he hi bn th fil sw af"""
LANGUAGES = tuple(_LANGUAGES.split())
# Common words that the other languages here lack.
_WORDS = {
    "en": "the and of with this that for from your are we you have",
    "de": "der und nicht mit für ist bitte wir vom zum rechnung betrag summe",
    "fr": "les est pour avec vous nous une aux facture montant",
    "es": "los las el del usted gracias fecha importe",
    "it": "il della che sono di grazie fattura importo totale",
    "pt": "não uma você obrigado fatura em com ao",
    "nl": "het een voor niet wij factuur bedrag totaal",
}
_LANGUAGE_OF = {word: language for language, words in _WORDS.items() for word in words.split()}
_SAMPLE = 20_000  # characters
_STYLES = {
    "en_US": r"US|U\.S\.|American",
    "en_GB": "UK|British",
    "de_DE": "German|European",
    "de_CH": "Swiss",
    "fr_FR": "French",
}


@dataclass(frozen=True, slots=True)
class Conventions:
    name: str
    decimal: str
    group: str  # any kind of space is " "
    order: str  # of a date in numbers: "dmy", "mdy" or "ymd"
    dotted_time: bool  # 14.30

    @property
    def language(self) -> str:
        return self.name.partition("_")[0]


@dataclass(frozen=True, slots=True)
class Words:
    """What one file of the CLDR adds to its parent's."""

    months: tuple[tuple[str, int], ...]
    scales: tuple[tuple[str, int], ...]  # as in ("Mio.", 6)
    signs: dict[str, str]  # by the currency's code


def conventions(locale: str) -> Conventions:
    """Takes `de`, `de_DE`, `de-DE` or `de_DE.UTF-8`."""
    try:
        return _conventions(locale.strip().replace("-", "_"))
    except (UnknownLocaleError, ValueError, TypeError, AttributeError, OSError):
        remedy = "give a language and a country, such as en_US, en_GB or de_DE"
        raise InputError(f"the locale {locale!r:.80} is not known; {remedy}") from None


@lru_cache(maxsize=64)
def _conventions(name: str) -> Conventions:
    locale = Locale.parse(name)
    letters = regex.findall("[dmy]", regex.sub("'.*?'", "", locale.date_formats["short"].pattern).lower())
    return Conventions(
        str(locale),
        get_decimal_symbol(locale),
        folded(get_group_symbol(locale)).replace(NBSP, " "),
        "".join(dict.fromkeys(letters)),
        ".mm" in locale.time_formats["short"].pattern,
    )


def of_language(text: str) -> Conventions | None:
    """The usual conventions of the text's language, where that is plain to see."""
    sample = text[:_SAMPLE].lower()
    counts = Counter(_LANGUAGE_OF[word] for word in regex.findall(r"\p{L}+", sample) if word in _LANGUAGE_OF)
    counts["ja"] = len(regex.findall(r"[\p{Han}\p{Hiragana}\p{Katakana}\p{Hangul}]", sample)) // 2  # all three agree
    (language, most), (_, next_most), *_ = [*counts.most_common(2), ("", 0)]
    return conventions(language) if most >= max(2, 3 * next_most) else None


def named_in(description: str) -> Conventions | None:
    """As in "the date, in US format"."""
    for name, words in _STYLES.items():
        if regex.search(rf"\b(?:{words})[ -](?i:(?:date |number )?(?:format|style|notation|order))", description):
            return conventions(name)
    return None


def months_named(word: str, locale: Conventions | None) -> tuple[int, ...]:
    """The months that the word may name, the likeliest first."""
    key = _key(word)
    local = _months(locale.name).get(key) if locale else None
    return local or _months("en").get(key) or _months(_LANGUAGES).get(key, ())


def _key(word: str) -> str:
    """Capitals and scans often lose their accents."""
    plain: str = regex.sub(r"[\u0300-\u036f.'׳॰]", "", unicodedata.normalize("NFD", word.casefold()))
    return plain.replace("ı", "i")


@cache
def _months(locales: str) -> dict[str, tuple[int, ...]]:
    found: dict[str, dict[int, None]] = {"sept": {9: None}, "mrz": {3: None}, "maerz": {3: None}, "janner": {1: None}}
    for name in dict.fromkeys(part for full in locales.split() for part in (full, full.partition("_")[0])):
        for written, month in words_of(name).months:
            found.setdefault(_key(regex.sub("^(?:de |d[’'])", "", written)), {})[month] = None
    return {key: tuple(months) for key, months in found.items()}


@cache
def words_of(locale: str) -> Words:
    # Not through `Locale`, which would keep megabytes of other data for each language.
    with open(localedata.resolve_locale_filename(locale), "rb") as file:
        data = pickle.load(file)
    widths = (context.get(width) for context in data.get("months", {}).values() for width in ("wide", "abbreviated"))
    months = [(name, month) for names in widths if isinstance(names, dict) for month, name in names.items()]
    scales = [scale for style in data.get("compact_decimal_formats", {}).values() for scale in _scales(style)]
    return Words(tuple(months), tuple(dict.fromkeys(scales)), dict(data.get("currency_symbols", {})))


def _scales(style: Any) -> Iterator[tuple[str, int]]:
    """From patterns such as `00 Mio'.'` for 10000000."""
    for patterns in style.values() if isinstance(style, dict) else ():
        for size, pattern in patterns.items():
            plain = regex.sub(r"['\p{Cf}]| de(?= )", "", pattern.pattern)
            if found := regex.fullmatch(r"(0+)\s?(\p{L}[\p{L}\p{M}]*\.?)", plain):
                yield found[2], len(size) - len(found[1])


@cache
def currency_signs() -> frozenset[str]:
    """Those that are letters, such as zł and Ksh. English is written in most countries that have their own."""
    regions = [name for name in localedata.locale_identifiers() if name.startswith("en_")]
    signs = {sign.rstrip(".") for name in LANGUAGES for sign in _home_signs(name) if len(sign) > 1}
    signs |= {sign for name in regions for sign in _home_signs(name) if len(sign) > 2}  # Le is more often a word
    return frozenset(filter(str.isalpha, signs))


@cache
def languages_paying_in(currency: str) -> tuple[str, ...]:
    """Those whose main country has this sign or code."""
    return tuple(name for name in LANGUAGES if currency in _home_signs(name))


@cache
def locales_issuing(currency: str) -> tuple[str, ...]:
    """Those of the country whose sign or code this is, in any language. A code begins with its country's."""
    codes = [code for code, sign in words_of("root").signs.items() if sign == currency] or [currency]
    countries = [code[:2] for code in codes if code in get_global("all_currencies")]
    spoken = ((name, country) for country in countries for name in get_official_languages(country, de_facto=True))
    return tuple(each for name, country in spoken for each in (name, f"{name}_{country}") if localedata.exists(each))


@cache
def _home_signs(locale: str) -> frozenset[str]:
    country = get_global("likely_subtags").get(locale, locale).rpartition("_")[2]
    codes = get_territory_currencies(country)
    signs = words_of("root").signs | words_of(locale).signs
    return frozenset([*codes, *(signs[code] for code in codes if code in signs)])
