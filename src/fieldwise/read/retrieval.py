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
from fieldwise.core.words import plain_words
from fieldwise.engine.disk import ArrayCache
from fieldwise.engine.loaded import Engine
from fieldwise.engine.trie import Scores, normalised
from fieldwise.read.readout import MOST_SHOWN
from fieldwise.read.task import Task
from fieldwise.read.weights import Weights
from fieldwise.read.wording import Wording, compose
from fieldwise.schema.fields import ChoiceField, Field, Question, stated_count

_LONG_LIST = 32  # more options than this, and the model chooses worse than the embedder does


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


def differs_by_code(texts: Sequence[str]) -> bool:
    """Whether most options look alike without their numbers and short codes, which embeddings blur."""
    stems = {" ".join(re.sub(r"\w*\d\w*|\b[A-Z]{1,3}\b|\W", " ", text).split()) for text in texts}
    return len(stems) <= len(texts) // 4


def is_long_list(field: Field) -> bool:
    return isinstance(field, ChoiceField) and stated_count(field.options) > _LONG_LIST and not field.read_as_is


def candidate(question: Question, option: int) -> Question:
    """Whether that option is right. Among many that are alike, a model's choice would follow their order."""
    return Question(f"{question.key}#{option}", question.field, option)


def write_wording(task: Task, engine: Engine, *, apart: bool = False) -> Wording:
    """With `apart`, whether a list is shortlisted does not depend on the other lists."""
    room = whole = min(engine.info.context_length // 2, 4096)  # tokens for the lists that stay in the prompt
    shortlisted = []
    for field in task.plan.fields:
        if isinstance(field, ChoiceField) and is_long_list(field):
            texts, room = option_texts(field), whole if apart else room
            size = room + 1 if task.embedder and not differs_by_code(texts) else engine.count_tokens(to_json(texts))
            if size > room:
                shortlisted.append(field)
            else:
                room -= size
    wording = compose(
        task.plan.root,
        instructions=task.instructions,
        examples=task.examples,
        shortlisted=shortlisted,
        independent=task.independent,
    )
    is_adapted = engine.adapter and (task.is_lone or not task.independent)  # its prompt lists all the fields
    return replace(wording, adapter=engine.adapter.id) if engine.adapter and is_adapted else wording


def usable_wording(wording: Wording, engine: Engine) -> Wording:
    """A task that was made with an adapter is read with the one at hand, or else with none."""
    return replace(wording, adapter=engine.adapter.id if engine.adapter else None) if wording.adapter else wording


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
        self, field: ChoiceField, weights: Weights, embedder: Embedder | None, cache: ArrayCache | None = None
    ) -> None:
        texts, self._weights = option_texts(field), weights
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
        by_meaning, by_words, by_codes = self._weights.retrieval
        if self._embeddings is None or embedding is None:
            return normalised((by_words + by_codes) * (words + codes))
        return normalised(
            by_meaning * np.einsum("ij,j->i", self._embeddings, embedding) + by_words * words + by_codes * codes
        )

    def shortlist(self, retrieval: NDArray[np.float64]) -> list[int]:
        """Option indexes in canonical order, with the "not stated" one where there is one."""
        nearest = np.argsort(-retrieval, kind="stable")[:MOST_SHOWN]
        close = nearest[retrieval[nearest] > retrieval[nearest[0]] - self._weights.shortlist_margin]
        return [*sorted(close.tolist()), *range(len(retrieval), self._option_count)]

    def scores(self, text: str, embedding: NDArray[np.float32] | None) -> Scores:
        """By retrieval alone, which gives null nothing."""
        retrieval = self.retrieval_scores(text, embedding)
        logprobs = np.append(retrieval, [-np.inf] * (self._option_count - len(retrieval)))
        return Scores(logprobs, np.isin(np.arange(self._option_count), self.shortlist(retrieval)))
