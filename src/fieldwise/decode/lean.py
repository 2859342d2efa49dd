"""Corrections for answers that a small model favours whatever the text says. docs/accuracy.md has the method."""

from collections.abc import Sequence
from typing import Any

import numpy as np
from numpy.typing import NDArray

from fieldwise.decode.prompt import empty_answers, empty_option, shows_empty_answer
from fieldwise.decode.trie import Scores
from fieldwise.schema.fields import STATED, Field

# Texts about nothing in particular. What a field answers to them is its lean.
NEUTRAL_TEXTS = (
    "The museum opens a new wing in spring.",
    "ok",
    "I was reading about how rivers form valleys.",
    "Can you tell me more about it?",
)
# An option such as "other" is the right answer to those texts, so only part of the lean is believed.
_TRUST = 0.7
# Each field is read as if the model had chosen to write it first, which suggests that it is true or stated.
# These log-odds take that back.
_TOWARD_NULL = 2.0
_TOWARD_FALSE = 2.0
_UNLISTED_SHARE = 0.5  # of that, for a field with no listed options to tempt the model


def stated_count(options: Sequence[Any]) -> int:
    """How many options are neither "no" nor "not stated"; they come first."""
    return len(options) - (empty_option(options) is not None)


def has_lean(options: Sequence[Any]) -> bool:
    return stated_count(options) > 1 and not isinstance(options[0], bool)


def option_bias(options: Sequence[Any], neutral: NDArray[np.float64]) -> NDArray[np.float64]:
    """What to add to each option's score, given its [texts, options] log-probabilities for the neutral texts."""
    stated = stated_count(options)
    shares = np.exp([normalised(row[:stated]) for row in neutral]).mean(axis=0)
    bias = np.zeros(len(options))
    bias[:stated] = -np.log(_TRUST * shares * stated + 1 - _TRUST)
    return bias


def empty_offsets(fields: Sequence[Field], *, independent: bool) -> tuple[float, float]:
    """The log-odds added to null and to false. The lean to true grows with the number of answers to pick from."""
    if independent:
        return 0.0, _TOWARD_FALSE / 2
    if not shows_empty_answer(fields):
        return 0.0, _TOWARD_FALSE / 4
    return _TOWARD_NULL, _TOWARD_FALSE * (1 - 1 / len(empty_answers(fields)))


def corrected(
    scores: Scores, options: Sequence[Any], bias: NDArray[np.float64] | None, offsets: tuple[float, float]
) -> Scores:
    """`bias` moves probability among the stated options; the offset moves it between them and the empty one."""
    logprobs, stated = scores.logprobs.copy(), stated_count(options)
    if bias is not None:
        logprobs[:stated] = np.logaddexp.reduce(logprobs[:stated]) + normalised((logprobs + bias)[:stated])
    if stated < len(options):
        logprobs[-1] += offsets[options[-1] is False] * (_UNLISTED_SHARE if options[0] is STATED else 1)
    return Scores(normalised(logprobs), scores.exact, scores.allowed_mass)


def normalised(logits: NDArray[np.float64]) -> NDArray[np.float64]:
    logprobs: NDArray[np.float64] = logits - np.logaddexp.reduce(logits)
    return logprobs
