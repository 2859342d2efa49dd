"""Cuts a long option list down to the few that a text is near, for the language model to choose among."""

import math
import re
from collections import Counter
from collections.abc import Callable, Sequence
from dataclasses import replace
from typing import NamedTuple

import numpy as np
from numpy.typing import NDArray

from fieldwise.core.runtime import Embedder
from fieldwise.core.values import to_json
from fieldwise.engine.disk import ArrayCache
from fieldwise.engine.trie import Fork, Scores, normalised
from fieldwise.prompts.profiles import PromptProfile
from fieldwise.prompts.wording import plain_words, stated_count
from fieldwise.schema.fields import ChoiceField, Field


def option_texts(field: ChoiceField) -> list[str]:
    """The stated options as plain words."""
    names = [
        option if isinstance(option, str) else to_json(option)
        for option in field.options[: stated_count(field.options)]
    ]
    words = map(plain_words, names)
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
    fields: Sequence[Field], profile: PromptProfile, has_embedder: bool, count_tokens: Callable[[str], int], room: int
) -> list[Field]:
    """The fields whose options stay out of the prompt, where the others' lists may take `room` tokens."""
    chosen: list[Field] = []
    for field in fields:
        if isinstance(field, ChoiceField) and stated_count(field.options) > profile.long_list and not field.read_as_is:
            texts = option_texts(field)
            size = room + 1 if has_embedder and not differs_by_code(texts) else count_tokens(to_json(texts))
            if size > room:
                chosen.append(field)
            else:
                room -= size
    return chosen


class Shortlist(NamedTuple):
    retrieval: NDArray[np.float64]  # for each stated option
    picks: list[int]
    trie: Fork | None  # None where the cheap reading does not ask the model

    def scores(self) -> Scores:
        """By retrieval alone, which gives null nothing."""
        count = max(len(self.retrieval), self.picks[-1] + 1)
        logprobs = np.append(self.retrieval, [-np.inf] * (count - len(self.retrieval)))
        return Scores(logprobs, np.isin(np.arange(count), self.picks))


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
    def __init__(
        self, field: ChoiceField, profile: PromptProfile, embedder: Embedder | None, cache: ArrayCache | None = None
    ) -> None:
        texts, self._profile = option_texts(field), profile
        self._option_count = len(field.options)
        self._embeddings: NDArray[np.float32] | None = None
        if embedder and not differs_by_code(texts):
            key = ("options", embedder.revision, texts)
            kept = cache.load(key) if cache else None
            self._embeddings = kept[0] if kept else embedder.embed(texts)
            if cache and not kept:
                cache.save(key, [self._embeddings])
        self._words, self._codes = _TermIndex(texts, _words), _TermIndex(texts, _codes)

    def retrieval_scores(self, text: str, embedding: NDArray[np.float32] | None) -> NDArray[np.float64]:
        """A log-probability for each stated option."""
        words, codes = self._words.cosines(text), self._codes.cosines(text)
        by_meaning, by_words, by_codes = self._profile.retrieval_weights
        if self._embeddings is None or embedding is None:
            return normalised((by_words + by_codes) * (words + codes))
        return normalised(
            by_meaning * np.einsum("ij,j->i", self._embeddings, embedding) + by_words * words + by_codes * codes
        )

    def shortlist(self, retrieval: NDArray[np.float64]) -> list[int]:
        """Option indexes in canonical order, with the "not stated" one where there is one."""
        most = self._profile.most_shown_by_words if self._embeddings is None else self._profile.most_shown
        nearest = np.argsort(-retrieval, kind="stable")[:most]
        close = nearest[retrieval[nearest] > retrieval[nearest[0]] - self._profile.shortlist_margin]
        return [*sorted(close.tolist()), *range(len(retrieval), self._option_count)]

    def combine(self, retrieval: NDArray[np.float64], shortlist: list[int], model: Scores) -> Scores:
        """Shares the shortlist's probability out again with the model's vote; the model alone decides null."""
        stated = [index for index in shortlist if index < len(retrieval)]
        votes = model.logprobs[: len(stated)]
        weight = 1.0 if self._embeddings is None else self._profile.vote_weight
        logprobs = retrieval.copy()
        logprobs[stated] = np.logaddexp.reduce(retrieval[stated]) + normalised(retrieval[stated] + weight * votes)
        logprobs = np.concatenate([logprobs + np.logaddexp.reduce(votes), model.logprobs[len(stated) :]])
        exact = np.zeros(self._option_count, np.bool_)
        exact[shortlist] = True
        return Scores(logprobs, exact, model.allowed_mass)
