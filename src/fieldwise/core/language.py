"""Which language a text is in. The identifier takes half a second to load, so ask only where it matters."""

from collections.abc import Sequence
from functools import cache, lru_cache
from typing import Any

_FOREIGN_SHARE = 0.2  # of the texts; an English embedder loses far more on these than the other does on the rest
_MOST_TEXTS, _MOST_CHARACTERS = 2000, 2000
_LEADING, _RULED_OUT = 0.3, 0.01  # probabilities


@cache
def _identifier() -> Any:
    from py3langid.langid import MODEL_FILE, LanguageIdentifier

    return LanguageIdentifier.from_model_file(MODEL_FILE, norm_probs=True)


@lru_cache(maxsize=64)
def _language(start: str) -> str | None:
    ranked = _identifier().rank(start)
    language, probability = ranked[0]
    is_plain = probability > _LEADING and (language == "en" or dict(ranked)["en"] < _RULED_OUT)
    return str(language) if is_plain else None


def language_of(text: str) -> str | None:
    """Its ISO 639 code. None for a text that shows none, such as a code or a product's name."""
    return _language(text[:_MOST_CHARACTERS])


def is_foreign(text: str) -> bool:
    return language_of(text) not in ("en", None)


def mostly_foreign(texts: Sequence[str]) -> bool:
    sample = texts[:: max(1, len(texts) // _MOST_TEXTS)]
    return sum(map(is_foreign, sample)) > _FOREIGN_SHARE * len(sample)
