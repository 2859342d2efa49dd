"""Decides which questions to ask in full, and weighs those answers against the cheap reading. No tokens here."""

import math
from collections.abc import Sequence
from dataclasses import replace

import numpy as np
from numpy.typing import NDArray

from fieldwise.engine.trie import Scores, normalised
from fieldwise.prompts.wording import empty_answers, stated_count
from fieldwise.schema.fields import STATED, ChoiceField, OpenField, Question
from fieldwise.scoring.spec import TaskSpec

Floats = NDArray[np.float64]


def is_boolean(question: Question) -> bool:
    return len(question.options) == 2 and question.options[0] is True and question.options[1] is False


def log_odds(scores: Scores) -> float:
    """Of the first of two options."""
    return float(np.clip(scores.logprobs[0] - scores.logprobs[1], -60, 60))


def with_odds(scores: Scores, odds: float) -> Scores:
    return replace(scores, logprobs=normalised(np.array([odds, 0.0])))


class Effort:
    """Throughout, `cheap` is the cheap reading after its label bias, or a long list's retrieval scores, or None."""

    def __init__(self, spec: TaskSpec) -> None:
        assert spec.profile.asking is not None
        self._effort, self._profile, self._asking = spec.effort, spec.profile, spec.profile.asking
        booleans = 1 if spec.independent else empty_answers(spec.plan.fields).count(False)
        self._crowding = math.log(min(max(booleans, 1), self._asking.most_booleans))

    def alone(self, question: Question, cheap: Scores, *, retrieved: bool = False) -> Scores:
        """The answer of a question that is not asked in full."""
        if is_boolean(question):
            return self._boolean(self._asking.cheap_boolean, cheap, log_odds(cheap), 0.0)
        weight = self._asking.retrieval_weights[0] if retrieved else self._asking.cheap_weight
        return self._hedged(replace(cheap, logprobs=normalised(weight * self._leaning(question, cheap))))

    def to_ask(self, question: Question, cheap: Scores | None, *, retrieved: bool = False) -> list[int]:
        """The options to show in a full question, in canonical order; none where it is not to be asked."""
        count, stated = len(question.options), stated_count(question.options)
        if isinstance(question.field, OpenField):
            return []
        if cheap is None:
            return list(range(count))
        ranked = np.argsort(-cheap.logprobs[:stated], kind="stable")
        if retrieved:  # only the model can say that none of the options is stated
            lead = cheap.logprobs[ranked[0]] - cheap.logprobs[ranked[: self._profile.most_shown]]
            shown = [
                *sorted(ranked[: int((lead < self._profile.shortlist_margin).sum())].tolist()),
                *range(stated, count),
            ]
            is_wanted = self._effort != "fast" or stated < count or lead[1] < 1
            return shown if is_wanted and len(shown) > 1 else []
        second, first = np.sort(self.alone(question, cheap).logprobs)[-2:]
        is_sure = first - second >= self._asking.sure
        if self._effort == "fast" or (self._effort == "auto" and is_sure) or question.options[0] is STATED:
            return []
        is_scale = isinstance(question.field, ChoiceField) and question.field.ordered
        return [*sorted(ranked[: None if is_scale else self._asking.most_shown].tolist()), *range(stated, count)]

    def combined(
        self, question: Question, cheap: Scores | None, shown: Sequence[int], asked: Scores, *, retrieved: bool = False
    ) -> Scores:
        """`asked` scores the `shown` options. The others keep the share that they had."""
        asking = self._asking
        if is_boolean(question):
            weights = asking.careful_boolean if cheap else asking.lone_boolean
            return self._boolean(weights, cheap or asked, log_odds(cheap) if cheap else 0.0, log_odds(asked))
        is_scale = isinstance(question.field, ChoiceField) and question.field.ordered and not retrieved
        votes = asked.logprobs + (asking.toward_ends * _ends(question) if is_scale else 0.0)
        if cheap is None:
            return replace(asked, logprobs=normalised(asking.cheap_weight * votes))
        own, vote = (
            asking.retrieval_weights if retrieved else asking.scale_weights if is_scale else asking.choice_weights
        )
        first = self._leaning(question, cheap)
        logprobs, exact = normalised((own if retrieved else asking.cheap_weight) * first), cheap.exact.copy()
        if retrieved and (stated := stated_count(question.options)) < len(first):
            first[stated] = first[:stated].max()
        logprobs[shown] = np.logaddexp.reduce(logprobs[shown]) + normalised(own * first[shown] + vote * votes)
        exact[shown] = True
        return self._hedged(replace(cheap, logprobs=logprobs, exact=exact))

    def confirms(self, odds: float) -> bool:
        """Whether a nullable string that is stated at these odds is worth a question of its own."""
        return self._effort == "careful" or (self._effort == "auto" and odds < self._asking.sure)

    def _boolean(self, weights: tuple[float, ...], like: Scores, cheap: float, asked: float) -> Scores:
        return with_odds(like, float(np.dot(weights, [cheap, asked, self._crowding, 1.0])))

    def _leaning(self, question: Question, cheap: Scores) -> Floats:
        field, logprobs = question.field, np.maximum(cheap.logprobs, -1e4)
        if isinstance(field, ChoiceField) and field.ordered and stated_count(field.options) >= self._asking.long_scale:
            return logprobs + self._asking.toward_ends * _ends(question)
        return logprobs

    def _hedged(self, scores: Scores) -> Scores:
        """Where the text may give none of a required field's options, no option is more than a guess."""
        if not scores.unstated:
            return scores
        shares = (1 - scores.unstated) * np.exp(scores.logprobs) + scores.unstated / len(scores.logprobs)
        return replace(scores, logprobs=np.log(shares))


def _ends(question: Question) -> Floats:
    ends = np.zeros(len(question.options))
    ends[[0, stated_count(question.options) - 1]] = 1
    return ends
