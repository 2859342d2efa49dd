"""The words that multiply a number: million, Mio., mln, juta, and the M of M€."""

import re
from collections.abc import Sequence
from functools import cache
from typing import NamedTuple

from fieldwise.values.locales import LANGUAGES, languages_paying_in, locales_issuing, words_of

# English has more of them than the CLDR lists, and borrows some.
_ENGLISH = {
    2: "hundred",
    3: "thousand thousands tsd k",
    5: "lakh lakhs lac lacs",
    6: "million millions mio mln mn m mm",
    7: "crore crores",
    9: "billion billions mrd bln bn b",
    12: "trillion trillions trn tn",
}
ENGLISH_POWERS = {word: power for power, words in _ENGLISH.items() for word in words.split()}
# Before a currency, with no space: k€, TEUR, MUSD, Md€, mdkr.
PREFIX_POWERS = {"k": 3, "t": 3, "m": 6, "mio": 6, "b": 9, "g": 9, "md": 9, "mds": 9, "mrd": 9}
_NUMERAL = re.compile(r"\will?[ij](?:on|ard)(?:s|en)?$")  # beyond the largest that the CLDR names
_UNMISTAKABLE = 6  # letters; a shorter scale of one language may be any word of another


class Scale(NamedTuple):
    power: int | None  # None leaves the number as it is printed
    ambiguous: bool = False


def scale_named(word: str, language: str | None, currency: str | None, *, has_decimal_comma: bool) -> Scale:
    """`language` is the text's, where it is known. The m of "5m" is a million only in money."""
    key = word.casefold()
    if len(key) <= 2 and not currency and word != "bn":
        return Scale(None)
    if language and (powers := _powers(key, [language])):
        return Scale(powers[0], len(powers) > 1)
    if key in ENGLISH_POWERS:  # a billion is a thousand times as much in most countries that have a decimal comma
        rivals = _powers(key, LANGUAGES) if has_decimal_comma and len(key) >= _UNMISTAKABLE else []
        at_home = _powers(key, languages_paying_in(currency)) if currency and len(key) == 1 else []
        is_contested = len(rivals) > 1 or (bool(at_home) and ENGLISH_POWERS[key] not in at_home)
        return Scale(ENGLISH_POWERS[key], is_contested)
    home = languages_paying_in(currency) if currency and not language else ()
    if powers := _powers(key, home):
        is_clear = len(key) > 2 or (len(key) == 2 and len(home) == 1)
        return Scale(powers[0], len(powers) > 1) if is_clear else Scale(None, ambiguous=True)
    powers = _powers(key, LANGUAGES)
    if powers and (len(key) >= _UNMISTAKABLE or (len(key) > 2 and not key.isascii())):
        return Scale(powers[0], len(powers) > 1)
    if currency and (_NUMERAL.search(key) or any(key in _words(name, False) for name in locales_issuing(currency))):
        return Scale(None, ambiguous=True)
    # "$5 mil" is a thousand or a million, but "a $50 bill" is no Norwegian abbreviation.
    is_word = len(key) > 2 and any(key in _words(name, False) for name in LANGUAGES)
    return Scale(None, is_word and (bool(currency) or language is None))


def _powers(key: str, languages: Sequence[str]) -> list[int]:
    """The likeliest first."""
    return list(dict.fromkeys(power for name in languages for power in _words(name, True).get(key, ())))


@cache
def _words(language: str, with_abbreviations: bool) -> dict[str, list[int]]:
    found: dict[str, list[int]] = {}
    for word, power in words_of(language).scales:
        if with_abbreviations or not word.endswith("."):
            found.setdefault(word.rstrip(".").casefold(), []).append(power)
    if language == "en":
        return {word: [power] for word, power in ENGLISH_POWERS.items()}
    return found
