"""Turns a long list's answer into a yes or no for each option that retrieval would put forward."""

from functools import cache

import numpy as np

from fieldwise.core.runtime import DEFAULT_EMBEDDER
from fieldwise.read.retrieval import OptionIndex, candidate, differs_by_code, is_long_list, option_texts
from fieldwise.read.weights import SHIPPED
from fieldwise.runtimes.loading import open_embedder
from fieldwise.schema.fields import ChoiceField, Field, Question, stated_count

_embedder = cache(lambda: open_embedder(DEFAULT_EMBEDDER, threads=1))
_index = cache(lambda field: OptionIndex(field, SHIPPED, _embedder()))


@cache
def embedded(text: str) -> np.ndarray:
    return _embedder().embed([text])[0]


@cache
def is_shortlisted(field: Field) -> bool:
    return isinstance(field, ChoiceField) and is_long_list(field) and not differs_by_code(option_texts(field))


def as_candidates(text: str, answers: dict[Question, int]) -> dict[Question, int]:
    """The right option is among them even where retrieval misses it."""
    found = {}
    for question, answer in answers.items():
        if not is_shortlisted(question.field):
            found[question] = answer
            continue
        index, stated = _index(question.field), stated_count(question.options)
        shown = sorted({*index.shortlist(index.retrieval_scores(text, embedded(text))), answer})
        found |= {candidate(question, option): int(option != answer) for option in shown if option < stated}
    return found
