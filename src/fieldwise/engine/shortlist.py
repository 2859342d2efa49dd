"""Cuts a long option list down to the few that a text is near, for the language model to choose among."""

import math
import re
from collections import Counter
from collections.abc import Callable, Sequence
from dataclasses import replace

import numpy as np
from numpy.typing import NDArray

from fieldwise.core.runtime import Embedder
from fieldwise.core.values import to_json
from fieldwise.decode.lean import normalised, stated_count
from fieldwise.decode.trie import Scores
from fieldwise.engine.disk import DiskCache
from fieldwise.schema.fields import ChoiceField, Field

LONG_LIST = 32  # more options than this, and the model chooses worse than the embedder does
_MOST_SHOWN = 6
_MOST_SHOWN_BY_WORDS = 16
_MARGIN = 4.0  # log-odds behind the nearest option, beyond which the model's vote could not matter
# Log-odds for a cosine of 1 between embeddings, between words, and between words with digits in them.
_MEANING, _WORDS, _CODES = 25.0, 2.5, 5.0
_MODEL_WEIGHT = 0.35


def option_texts(field: ChoiceField) -> list[str]:
    """The stated options as plain words: `cardArrival` and `card_arrival` both read "card arrival"."""
    names = [
        option if isinstance(option, str) else to_json(option)
        for option in field.options[: stated_count(field.options)]
    ]
    words = [re.sub(r"(?<=[a-z])(?=[A-Z])|_", " ", name) for name in names]
    return [
        f"{name}: {meaning}" if meaning else name
        for name, meaning in zip(words, field.option_descriptions, strict=False)
    ]


def narrowed_to(field: ChoiceField, shortlist: Sequence[int]) -> ChoiceField:
    return replace(
        field,
        options=tuple(field.options[index] for index in shortlist),
        option_descriptions=tuple(field.option_descriptions[index] for index in shortlist),
    )


def differs_by_code(texts: Sequence[str]) -> bool:
    """Whether most options look alike without their numbers and short codes, which embeddings blur."""
    stems = {" ".join(re.sub(r"\w*\d\w*|\b[A-Z]{1,3}\b|\W", " ", text).split()) for text in texts}
    return len(stems) <= len(texts) // 4


def choose_shortlisted(
    fields: Sequence[Field], *, has_embedder: bool, count_tokens: Callable[[str], int], room: int
) -> list[Field]:
    """The fields whose options stay out of the prompt, where the others' lists may take `room` tokens."""
    chosen: list[Field] = []
    for field in fields:
        if isinstance(field, ChoiceField) and stated_count(field.options) > LONG_LIST:
            texts = option_texts(field)
            size = room + 1 if has_embedder and not differs_by_code(texts) else count_tokens(to_json(texts))
            if size > room:
                chosen.append(field)
            else:
                room -= size
    return chosen


class _TermIndex:
    """The cosine of TF-IDF vectors, between a text and each option."""

    def __init__(self, options: Sequence[str], terms_of: Callable[[str], set[str]]) -> None:
        self._terms_of = terms_of
        terms = [terms_of(option) for option in options]
        counts = Counter(term for own in terms for term in own)
        self._rarity = {term: math.log((1 + len(options)) / count) for term, count in counts.items()}
        self._lengths = np.array([math.hypot(*(self._rarity[t] for t in sorted(own))) or 1.0 for own in terms])
        self._holders: dict[str, list[int]] = {}
        for index, own in enumerate(terms):
            for term in own:
                self._holders.setdefault(term, []).append(index)

    def cosines(self, text: str) -> NDArray[np.float64]:
        shared = sorted(self._terms_of(text) & self._rarity.keys())
        products = np.zeros(len(self._lengths))
        for term in shared:
            products[self._holders[term]] += self._rarity[term] ** 2
        products /= self._lengths
        return products / (math.hypot(*(self._rarity[term] for term in shared)) or 1.0)


def _words(text: str) -> set[str]:
    return {word.lstrip("0") or "0" for word in re.findall(r"[^\W_]+", text.casefold())}


def _codes(text: str) -> set[str]:
    return {word for word in _words(text) if any(map(str.isdigit, word))}


class OptionIndex:
    def __init__(self, field: ChoiceField, embedder: Embedder | None, disk: DiskCache | None = None) -> None:
        texts = option_texts(field)
        self._option_count = len(field.options)
        self._embeddings: NDArray[np.float32] | None = None
        if embedder and not differs_by_code(texts):
            key = ("options", embedder.revision, texts)
            kept = disk.load(key) if disk else None
            self._embeddings = kept[0] if kept else embedder.embed(texts)
            if disk and not kept:
                disk.save(key, [self._embeddings])
        self._words, self._codes = _TermIndex(texts, _words), _TermIndex(texts, _codes)

    def nearness(self, text: str, embedding: NDArray[np.float32] | None) -> NDArray[np.float64]:
        """A log-probability for each stated option."""
        words, codes = self._words.cosines(text), self._codes.cosines(text)
        if self._embeddings is None or embedding is None:
            return normalised((_WORDS + _CODES) * (words + codes))
        return normalised(
            _MEANING * np.einsum("ij,j->i", self._embeddings, embedding) + _WORDS * words + _CODES * codes
        )

    def shortlist(self, nearness: NDArray[np.float64]) -> list[int]:
        """Option indexes in canonical order, with the "not stated" one where there is one."""
        nearest = np.argsort(-nearness, kind="stable")[
            : _MOST_SHOWN_BY_WORDS if self._embeddings is None else _MOST_SHOWN
        ]
        close = nearest[nearness[nearest] > nearness[nearest[0]] - _MARGIN]
        return [*sorted(close.tolist()), *range(len(nearness), self._option_count)]

    def combine(self, nearness: NDArray[np.float64], shortlist: list[int], model: Scores) -> Scores:
        """Shares the shortlist's probability out again with the model's vote; the model alone decides null."""
        stated = [index for index in shortlist if index < len(nearness)]
        votes = model.logprobs[: len(stated)]
        weight = 1.0 if self._embeddings is None else _MODEL_WEIGHT
        logprobs = nearness.copy()
        logprobs[stated] = np.logaddexp.reduce(nearness[stated]) + normalised(nearness[stated] + weight * votes)
        logprobs = np.concatenate([logprobs + np.logaddexp.reduce(votes), model.logprobs[len(stated) :]])
        exact = np.zeros(self._option_count, np.bool_)
        exact[shortlist] = True
        return Scores(logprobs, exact, model.allowed_mass)
