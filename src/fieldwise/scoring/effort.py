"""Decides which questions to ask in full, and weighs those answers against the cheap reading. No tokens here."""

import math
from collections.abc import Callable, Collection, Mapping, Sequence
from dataclasses import replace
from typing import NamedTuple

import numpy as np
from numpy.typing import NDArray

from fieldwise.engine.trie import Scores, normalised
from fieldwise.prompts.questions import Asked, ask, confirm, propose
from fieldwise.prompts.wording import empty_answers, stated_count
from fieldwise.schema.fields import ChoiceField, Field, OpenField, Question
from fieldwise.scoring.script import Seen
from fieldwise.scoring.spec import TaskSpec

Floats = NDArray[np.float64]
Key = tuple[Question, int | None]  # with the option that is proposed or to be confirmed


def is_boolean(question: Question) -> bool:
    return len(question.options) == 2 and question.options[0] is True and question.options[1] is False


def log_odds(scores: Scores) -> float:
    """Of the first of two options."""
    return float(np.clip(scores.logprobs[0] - scores.logprobs[1], -60, 60))


def with_odds(scores: Scores, odds: float) -> Scores:
    return replace(scores, logprobs=normalised(np.array([odds, 0.0])))


class _Presence(NamedTuple):
    best: int  # of the stated options
    lead: float  # over null
    share: float  # the logarithm of its share among the stated options


def _presence(question: Question, cheap: Scores) -> _Presence | None:
    """For a nullable choice that is neither a boolean nor a scale."""
    field, options = question.field, question.options
    if not isinstance(field, ChoiceField) or field.ordered or isinstance(options[0], bool):
        return None
    if len(options) < 2 or stated_count(options) == len(options):
        return None
    logprobs = np.maximum(cheap.logprobs, -60)
    stated = logprobs[:-1]
    return _Presence(int(stated.argmax()), stated.max() - logprobs[-1], normalised(stated).max())


class Effort:
    """Throughout, `cheap` is the cheap reading after its label bias, or a long list's retrieval scores, or None."""

    def __init__(self, spec: TaskSpec) -> None:
        assert spec.profile.asking is not None
        self._effort, self._profile, self._asking = spec.effort, spec.profile, spec.profile.asking
        self._examples = spec.examples
        booleans = 1 if spec.independent else empty_answers(spec.plan.fields).count(False)
        self._crowding = math.log(min(max(booleans, 1), self._asking.most_booleans))

    def plan(
        self, cheap: Mapping[Question, Scores | None], seen: Mapping[Field, Seen], retrieved: Collection[Question]
    ) -> tuple[dict[Key, Asked], Callable[[Mapping[Key, Scores]], dict[Question, Scores]]]:
        """What to ask, and the function from its answers to every question's final scores."""
        shown = {q: self._to_ask(q, own, retrieved=q in retrieved) for q, own in cheap.items()}
        questions: dict[Key, Asked] = {}
        for q, options in shown.items():
            if q in retrieved and isinstance(q.field, ChoiceField):
                questions |= {(q, option): propose(q.field, option, seen[q.field]) for option in options}
            elif options:
                questions[q, None] = ask(q, options, seen[q.field], self._examples)
        presences = {
            q: found for q, own in cheap.items() if own and q not in retrieved and (found := _presence(q, own))
        }
        for q, (best, lead, _) in presences.items():
            most = {"fast": 0.0, "auto": self._asking.sure_of_presence}.get(self._effort, math.inf)
            if 0 < lead < most and isinstance(q.field, ChoiceField):
                questions[q, best] = confirm(q.field, q.options[best], q.field.option_descriptions[best])

        def conclude(answers: Mapping[Key, Scores]) -> dict[Question, Scores]:
            final = {}
            for q, own in cheap.items():
                if own and not shown[q]:
                    final[q] = self._alone(q, own, retrieved=q in retrieved)
                elif own and q in retrieved:
                    final[q] = self._reranked(q, own, {option: answers[q, option] for option in shown[q]})
                else:
                    final[q] = self._combined(q, own, shown[q], answers[q, None])
            return final | {
                q: self._with_null(final[q], own, answers.get((q, own.best))) for q, own in presences.items()
            }

        return questions, conclude

    def _alone(self, question: Question, cheap: Scores, *, retrieved: bool = False) -> Scores:
        """The answer of a question that is not asked in full."""
        if is_boolean(question):
            return self._boolean(self._asking.cheap_boolean, cheap, log_odds(cheap), 0.0)
        weight = self._asking.retrieval_weight if retrieved else self._asking.cheap_weight
        return self._hedged(replace(cheap, logprobs=normalised(weight * self._leaning(question, cheap))))

    def _to_ask(self, question: Question, cheap: Scores | None, *, retrieved: bool = False) -> list[int]:
        """The options to show in a full question, in canonical order; none where it is not to be asked."""
        count, stated = len(question.options), stated_count(question.options)
        if isinstance(question.field, OpenField):
            return []
        if cheap is None:
            return list(range(count))
        ranked = np.argsort(-cheap.logprobs[:stated], kind="stable")
        if retrieved:  # only the model can say that none of the options is stated
            lead = cheap.logprobs[ranked[0]] - cheap.logprobs[ranked[: self._profile.most_shown]]
            shown = sorted(ranked[: int((lead < self._profile.shortlist_margin).sum())].tolist())
            return shown if stated < count or (self._effort != "fast" and len(shown) > 1) else []
        if is_boolean(question):
            lead = abs(log_odds(self._alone(question, cheap)))
        elif stated < 2 or cheap.logprobs[stated:].max(initial=-np.inf) > cheap.logprobs[ranked[0]]:
            return []  # a full question says which option is stated, but hardly whether one is
        else:
            second, first = np.sort(self._alone(question, cheap).logprobs[:stated])[-2:]
            lead = first - second
        if self._effort == "fast" or (self._effort == "auto" and lead >= self._asking.sure):
            return []
        is_scale = isinstance(question.field, ChoiceField) and question.field.ordered
        return (
            [0, 1] if is_boolean(question) else sorted(ranked[: None if is_scale else self._asking.most_shown].tolist())
        )

    def _combined(self, question: Question, cheap: Scores | None, shown: Sequence[int], asked: Scores) -> Scores:
        """`asked` scores the `shown` options. The others keep the share that they had."""
        asking = self._asking
        if is_boolean(question):
            weights = asking.careful_boolean if cheap else asking.lone_boolean
            return self._boolean(
                weights,
                replace(cheap, exact=cheap.exact | asked.exact) if cheap else asked,
                log_odds(cheap) if cheap else 0.0,
                log_odds(asked),
            )
        is_scale = isinstance(question.field, ChoiceField) and question.field.ordered
        votes = asked.logprobs + (asking.toward_ends * _ends(question)[shown] if is_scale else 0.0)
        if cheap is None:
            votes[stated_count(question.options) :] -= asking.against_not_stated
            return replace(asked, logprobs=normalised(asking.cheap_weight * votes))
        (own, vote), first = asking.scale_weights if is_scale else asking.choice_weights, self._leaning(question, cheap)
        logprobs, exact = normalised(asking.cheap_weight * first), cheap.exact.copy()
        logprobs[shown] = np.logaddexp.reduce(logprobs[shown]) + normalised(own * first[shown] + vote * votes)
        exact[shown] |= asked.exact
        return self._hedged(replace(cheap, logprobs=logprobs, exact=exact))

    def _with_null(self, scores: Scores, presence: _Presence, confirmed: Scores | None) -> Scores:
        weights = self._asking.confirmed_presence if confirmed else self._asking.cheap_presence
        lead = np.dot(weights, [presence.lead, presence.share, log_odds(confirmed) if confirmed else 0.0, 1.0])
        stated = scores.logprobs[:-1]
        return replace(scores, logprobs=normalised(np.append(stated, stated.max() - lead)))

    def _reranked(self, question: Question, retrieval: Scores, proposed: Mapping[int, Scores]) -> Scores:
        """For a long list: `proposed` holds a yes or no for each shown option. Null wins where all are a clear no."""
        (own, vote), stated = self._asking.reranking_weights, stated_count(question.options)
        shown, odds = list(proposed), np.array([log_odds(answer) for answer in proposed.values()])
        votes = np.full(len(retrieval.logprobs), odds.min())  # the others would do no better than the worst
        votes[shown] = odds
        logprobs = normalised(own * retrieval.logprobs + vote * votes)
        if stated < len(logprobs):
            logprobs[stated] = -np.dot(self._asking.lone_boolean, [0.0, odds.max(), 0.0, 1.0])
        return replace(retrieval, logprobs=normalised(logprobs))

    def confirms(self, odds: float) -> bool:
        """Whether a nullable string that is stated at these odds is worth a question of its own."""
        return self._effort == "careful" or (self._effort == "auto" and abs(odds) < self._asking.sure_of_string)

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
