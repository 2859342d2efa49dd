"""The word that was probably meant. JSON Schema ignores a keyword that it does not know, so a typo is silent."""

from collections.abc import Collection
from difflib import get_close_matches
from functools import lru_cache

from fieldwise.schema.keywords import ALL_TYPES, ASSERTIONS, HINTS

# What schemas carry that means nothing here, or that is read before the keywords are.
ANNOTATIONS = frozenset({
    "additionalItems", "components", "contentEncoding", "contentMediaType", "contentSchema", "default", "definitions",
    "dependencies", "deprecated", "discriminator", "example", "examples", "id", "nullable", "readOnly", "writeOnly",
})  # fmt: skip
KEYWORDS = ASSERTIONS | {*HINTS, "$defs"}
_OTHER_NAMES = {"choices": "enum", "desc": "description", "max": "maximum", "min": "minimum", "regex": "pattern"}
_OTHER_TYPES = {
    "bool": "boolean", "decimal": "number", "dict": "object", "double": "number", "float": "number", "int": "integer",
    "list": "array", "none": "null", "str": "string", "text": "string",
}  # fmt: skip
_LONGEST = 30  # characters


def closest(word: str, known: Collection[str], cutoff: float = 0.85) -> str | None:
    """In any letter case, with or without separators, with letters swapped, or a letter or two away."""
    if len(word) > _LONGEST:
        return None
    plain, *others = (own.lower().replace("_", "").replace("-", "") for own in (word, *sorted(known)))
    swapped = [own for own in others if sorted(own) == sorted(plain) and own[:1] == plain[:1]]
    found = swapped or get_close_matches(plain, others, 1, cutoff)
    return sorted(known)[others.index(found[0])] if found else None


@lru_cache(maxsize=1024)
def _likely_keyword(key: str) -> str | None:
    candidates = [keyword for keyword in KEYWORDS if keyword.startswith("x-") or not key.startswith("x-")]
    return _OTHER_NAMES.get(key) or closest(key, candidates)


def likely_keyword(key: str) -> str | None:
    """For a key that is no keyword."""
    return None if key in KEYWORDS or key in ANNOTATIONS or len(key) > _LONGEST else _likely_keyword(key)


def likely_type(name: str) -> str | None:
    return None if name in ALL_TYPES else _OTHER_TYPES.get(name.lower()) or closest(name, ALL_TYPES, 0.75)


def did_you_mean(word: str | None) -> str:
    return f"; did you mean {word}?" if word else ""
