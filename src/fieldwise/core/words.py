"""Names and texts as plain words."""

import re

# Scripts that join words, or words and particles, as the inside of a character class.
UNSPACED = r"\p{Han}\p{Hiragana}\p{Katakana}\p{Hangul}\p{Thai}\p{Lao}\p{Khmer}\p{Myanmar}"

_WORD = re.compile(r"[^\W_]{3,}")
_STEM = 5  # letters


def plain_words(name: str) -> str:
    """`cardArrival` and `card_arrival` both read "card arrival", but for the case."""
    return re.sub(r"(?<=[a-z])(?=[A-Z])|_", " ", name)


def stems(text: str) -> set[str]:
    return {word[:_STEM] for word in _WORD.findall(text.casefold())}
