"""A yes-or-no question's cue: how near a text's nearest word lies to the question's own words.

It takes no labels, so it finds "rejected" for `declined` before any label has shown that word.
"""

import re
from collections.abc import Sequence

import numpy as np

from fieldwise.core.runtime import Embedder
from fieldwise.learn.heads import Singles
from fieldwise.prompts.wording import plain_words
from fieldwise.schema.fields import ChoiceField, Question, SetField

# Task files depend on these two. A script without spaces is cut into pairs of characters.
_WORD = re.compile(r"[\u0e00-\u0eff\u3040-\u9fff]{1,2}|[^\W\u0e00-\u0eff\u3040-\u9fff]{1,30}")
_MOST_WORDS = 200

_FEWEST_QUESTIONS = 4  # a cue is what sets a question apart from the others
_LONG_TEXT = 60  # words; in a longer text some word is near anything
_KEPT_WORDS = 20_000


def cues_of(questions: Sequence[Question], texts: Sequence[str], embedder: Embedder) -> dict[str, Singles]:
    """A unit vector by question key. None at all for few such questions, or for long texts."""
    wordings = {question.key: own for question in questions if (own := _wording(question))}
    if len(wordings) < _FEWEST_QUESTIONS or np.median([len(_words(text)) for text in texts]) > _LONG_TEXT:
        return {}
    names, meanings = (embedder.embed(own) for own in zip(*wordings.values(), strict=True))
    return dict(zip(wordings, _unit(_unit(names - names.mean(0)) + _unit(meanings - meanings.mean(0))), strict=True))


def _wording(question: Question) -> tuple[str, str] | None:
    """Its name, and its name with its description."""
    field = question.field
    if isinstance(field, SetField) and question.member is not None:
        name, meaning = str(field.members[question.member]), field.member_descriptions[question.member]
    elif isinstance(field, ChoiceField) and field.path and len(field.options) == 2 and field.options[0] is True:
        name, meaning = field.path[-1], field.description
    else:
        return None
    return plain_words(name), f"{plain_words(name)}: {meaning}" if meaning else plain_words(name)


def _unit(vectors: Singles) -> Singles:
    unit: Singles = vectors / (np.linalg.norm(vectors, axis=1, keepdims=True) + np.float32(1e-6))
    return unit


def _words(text: str) -> list[str]:
    return list(dict.fromkeys(_WORD.findall(text.lower())))[:_MOST_WORDS] or ["."]


class WordVectors:
    """Each word is embedded by itself, once. Thread-safe."""

    def __init__(self, embedder: Embedder) -> None:
        self._embedder, self._kept = embedder, dict[str, Singles]()

    def of_many(self, texts: Sequence[str]) -> list[Singles]:
        """[words, width] for each text."""
        words = list(map(_words, texts))
        kept = self._kept = self._kept if len(self._kept) < _KEPT_WORDS else {}
        if new := sorted({word for own in words for word in own if word not in kept}):
            kept.update(zip(new, self._embedder.embed(new), strict=True))
        return [np.array([kept[word] for word in own]) for own in words]
