"""From raw scores to probabilities, and which of them are in doubt. Pure functions, with no tokens."""

import math
from collections.abc import Callable, Collection, Mapping, Sequence
from dataclasses import dataclass, field, replace
from typing import NamedTuple

import numpy as np

from fieldwise.engine.trie import Scores, normalised
from fieldwise.learn.softmax import Floats
from fieldwise.read.weights import Weights
from fieldwise.read.wording import may_be_unstated
from fieldwise.schema.fields import Field, OpenField, Question, catch_all, stated_count

MOST_SHOWN = 6  # of a choice's options, in a full question or a shortlist

Doubt = tuple[Question, int | None]  # with the one option that is to be judged by itself
# A question's keyed scores after `debiased`, a long list's retrieval scores, or None where it is only ever asked.
FirstScores = Mapping[Question, Scores | None]


def log_odds(scores: Scores) -> float:
    """Of the first of two options."""
    return float(np.clip(scores.logprobs[0] - scores.logprobs[1], -60, 60))


def with_odds(scores: Scores, odds: float) -> Scores:
    return replace(scores, logprobs=normalised(np.array([odds, 0.0])))


def sigmoid(odds: float) -> float:
    return (1 + math.tanh(odds / 2)) / 2


@dataclass(frozen=True, slots=True)
class Readout:
    """The shipped readout has only the first four. A fitted task adds the rest for each text."""

    weights: Weights
    effort: str
    booleans: int  # in the prompt: the more there are, the fewer are true
    null_offset: float
    known: Mapping[str, Scores] = field(default_factory=dict)  # by question key: the model is not asked these
    corrections: Mapping[str, Callable[[Scores], Scores]] = field(default_factory=dict)  # applied last, by key
    settled: Collection[Field] = ()  # open fields whose written value has no say in whether they are stated

    def corrected(self, key: str, scores: Scores) -> Scores:
        return self.corrections[key](scores) if key in self.corrections else scores

    def bias(self, question: Question, prior: Floats) -> Floats:
        """What to add to each option's score, given its [texts, options] log-probabilities for neutral texts."""
        stated, trust = stated_count(question.options), self.weights.prior_trust
        shares = np.exp([normalised(row[:stated]) for row in prior]).mean(axis=0)
        bias = np.zeros(prior.shape[1])
        bias[:stated] = -np.log(trust * shares * stated + 1 - trust)
        bias[len(question.options) :] = -np.inf  # a null that is only offered never wins
        return bias

    def debiased(self, question: Question, raw: Scores, bias: Floats | None) -> Scores:
        """A null after a required choice's options becomes its chance of being unstated."""
        options = question.options
        logprobs, stated = raw.logprobs.copy(), stated_count(options)
        if bias is not None:
            logprobs[:stated] = np.logaddexp.reduce(logprobs[:stated]) + normalised(logprobs[:stated] + bias[:stated])
        if len(logprobs) > len(options):
            odds = logprobs[-1] + self.weights.toward_unstated - np.logaddexp.reduce(logprobs[:-1])
            return Scores(normalised(logprobs[:-1]), raw.exact[:-1], raw.allowed_mass, sigmoid(odds))
        if stated < len(options) and options[-1] is not False:
            logprobs[-1] += self.null_offset
        return Scores(normalised(logprobs), raw.exact, raw.allowed_mass)

    def trained_bias(self, question: Question) -> Floats:
        """A null that is only offered never wins."""
        return np.append(np.zeros(len(question.options)), [-np.inf] if may_be_unstated(question.field) else [])

    def trained(self, question: Question, raw: Scores) -> Scores:
        """An adapter's scores are probabilities as they stand. An offered null is the chance that no option fits."""
        count = len(question.options)
        unstated = float(np.exp(raw.logprobs[count:]).sum())
        logprobs = raw.logprobs[:count].copy()
        if unstated and (other := catch_all(question.field)) is not None:  # such as "other", which is then the answer
            logprobs[other], unstated = np.logaddexp(logprobs[other], raw.logprobs[count]), 0.0
        return _hedged(Scores(normalised(logprobs), raw.exact[:count], unstated=unstated))

    def shortlist(self, question: Question, retrieval: Scores) -> list[int]:
        """The options of a long list that the model is to judge. Empty where it need not."""
        stated = stated_count(question.options)
        ranked = np.argsort(-retrieval.logprobs[:stated], kind="stable")[:MOST_SHOWN]
        behind = retrieval.logprobs[ranked[0]] - retrieval.logprobs[ranked]
        shown = sorted(ranked[behind < self.weights.shortlist_margin].tolist())
        is_nullable = stated < len(question.options)  # only the model can say that no option is stated
        return shown if is_nullable or (self.effort != "fast" and len(shown) > 1) else []

    def chosen(self, question: Question, retrieval: Scores, judged: Mapping[int, Scores]) -> Scores:
        """`judged` holds an adapter's yes or no for some options. No option fits if all of them are a no."""
        scores, odds = self._reranked(question, retrieval, judged), np.array(list(map(log_odds, judged.values())))
        if stated_count(question.options) < len(question.options):
            stated = scores.logprobs[:-1]
            return replace(scores, logprobs=normalised(np.append(stated, stated.max() - odds.max())))
        if not (judged and may_be_unstated(question.field)):
            return scores
        none = -np.logaddexp(0, odds).sum()
        exact = scores.exact | (np.arange(len(scores.exact)) == catch_all(question.field))
        return self.trained(question, Scores(np.append(scores.logprobs + np.log(-np.expm1(none)), none), exact))

    def doubts(self, first: FirstScores, retrieved: Collection[Question]) -> dict[Doubt, list[int]]:
        """What to ask in full, each with the options to show."""
        doubts: dict[Doubt, list[int]] = {}
        for question, scores in first.items():
            if scores and question in retrieved:
                doubts |= {(question, option): [option] for option in self.shortlist(question, scores)}
            elif shown := self._to_ask(question, scores):
                doubts[question, None] = shown
        sure = {"fast": 0.0, "auto": self.weights.sure_of_presence}.get(self.effort, math.inf)
        for question, presence in _presences(first, retrieved).items():
            if 0 < presence.lead < sure:
                doubts[question, presence.best] = [presence.best]
        return doubts

    def probabilities(
        self, first: FirstScores, retrieved: Collection[Question], answers: Mapping[Doubt, Scores]
    ) -> dict[Question, Scores]:
        """`answers` are those to `doubts`."""
        final = {}
        for question, scores in first.items():
            if (question, None) in answers:
                shown = self._to_ask(question, scores)
                final[question] = self._combined(question, scores, shown, answers[question, None])
            elif scores and question in retrieved:
                judged = {option: answers[question, option] for option in self.shortlist(question, scores)}
                final[question] = self._reranked(question, scores, judged)
            elif scores:
                final[question] = self._keyed(question, scores, self.weights.keyed_choice)
        for question, presence in _presences(first, retrieved).items():
            final[question] = self._with_null(final[question], presence, answers.get((question, presence.best)))
        return final

    def _keyed(self, question: Question, keyed: Scores, weight: float) -> Scores:
        if question.is_boolean:
            return self._boolean(self.weights.keyed_boolean, keyed, log_odds(keyed), 0.0)
        return _hedged(replace(keyed, logprobs=normalised(weight * self._leaning(question, keyed))))

    def _to_ask(self, question: Question, keyed: Scores | None) -> list[int]:
        """The options to show in a full question, in canonical order; none where it is not to be asked."""
        if keyed is None:
            return list(range(len(question.options)))
        if self.effort == "fast" or isinstance(question.field, OpenField):
            return []
        stated, alone = stated_count(question.options), self._keyed(question, keyed, self.weights.keyed_choice)
        ranked = np.argsort(-keyed.logprobs[:stated], kind="stable")
        if question.is_boolean:
            lead, shown = abs(log_odds(alone)), [0, 1]
        elif stated < 2 or keyed.logprobs[stated:].max(initial=-np.inf) > keyed.logprobs[ranked[0]]:
            return []  # a full question says which option is stated, but hardly whether one is
        else:
            second, best = np.sort(alone.logprobs[:stated])[-2:]
            lead, shown = best - second, sorted(ranked[: None if question.is_scale else MOST_SHOWN].tolist())
        return [] if self.effort == "auto" and lead >= self.weights.sure else shown

    def _combined(self, question: Question, keyed: Scores | None, shown: Sequence[int], asked: Scores) -> Scores:
        """`asked` scores the `shown` options. The others keep the share that they had."""
        weights = self.weights
        if question.is_boolean and keyed is None:
            return self._boolean(weights.asked_boolean, asked, 0.0, log_odds(asked))
        if question.is_boolean and keyed:
            both = replace(keyed, exact=keyed.exact | asked.exact)
            return self._boolean(weights.combined_boolean, both, log_odds(keyed), log_odds(asked))
        votes = asked.logprobs + (weights.toward_ends * _ends(question)[shown] if question.is_scale else 0.0)
        if keyed is None:
            votes[stated_count(question.options) :] -= weights.against_not_stated
            return replace(asked, logprobs=normalised(weights.keyed_choice * votes))
        of_keyed, of_asked = weights.combined_scale if question.is_scale else weights.combined_choice
        leaning = self._leaning(question, keyed)
        logprobs, exact = normalised(weights.keyed_choice * leaning), keyed.exact.copy()
        shares = normalised(of_keyed * leaning[shown] + of_asked * votes)
        logprobs[shown] = np.logaddexp.reduce(logprobs[shown]) + shares
        exact[shown] |= asked.exact
        return _hedged(replace(keyed, logprobs=logprobs, exact=exact))

    def _with_null(self, scores: Scores, presence: "_Presence", confirmed: Scores | None) -> Scores:
        weights = self.weights.confirmed_presence if confirmed else self.weights.keyed_presence
        lead = np.dot(weights, [presence.lead, presence.share, log_odds(confirmed) if confirmed else 0.0, 1.0])
        stated = scores.logprobs[:-1]
        return replace(scores, logprobs=normalised(np.append(stated, stated.max() - lead)))

    def _reranked(self, question: Question, retrieval: Scores, judged: Mapping[int, Scores]) -> Scores:
        """`judged` holds a yes or no for some options. Null wins where all are a clear no."""
        if not judged:
            return self._keyed(question, retrieval, self.weights.retrieved_choice)
        (of_retrieval, of_votes), stated = self.weights.rerank, stated_count(question.options)
        odds = np.array(list(map(log_odds, judged.values())))
        votes = np.full(len(retrieval.logprobs), odds.min())  # the others would do no better than the worst
        votes[list(judged)] = odds
        logprobs = normalised(of_retrieval * retrieval.logprobs + of_votes * votes)
        if stated < len(logprobs):
            logprobs[stated] = -np.dot(self.weights.asked_boolean, [0.0, odds.max(), 0.0, 1.0])
        return replace(retrieval, logprobs=normalised(logprobs))

    def _boolean(self, weights: Sequence[float], like: Scores, keyed: float, asked: float) -> Scores:
        crowding = math.log(min(max(self.booleans, 1), self.weights.most_booleans))
        return with_odds(like, float(np.dot(weights, [keyed, asked, crowding, 1.0])))

    def _leaning(self, question: Question, keyed: Scores) -> Floats:
        logprobs = np.maximum(keyed.logprobs, -1e4)
        if question.is_scale and stated_count(question.options) >= self.weights.long_scale:
            return logprobs + self.weights.toward_ends * _ends(question)
        return logprobs


class _Presence(NamedTuple):
    best: int  # of the stated options
    lead: float  # over null
    share: float  # the logarithm of its share among the stated options


def _presences(first: FirstScores, retrieved: Collection[Question]) -> dict[Question, _Presence]:
    """For the nullable choices that are neither booleans nor scales."""
    found = {}
    for question, scores in first.items():
        options = question.options
        is_plain = question.is_choice and not question.is_scale and not isinstance(options[0], bool)
        if scores and is_plain and question not in retrieved and stated_count(options) < len(options):
            logprobs = np.maximum(scores.logprobs, -60)
            stated = logprobs[:-1]
            found[question] = _Presence(int(stated.argmax()), stated.max() - logprobs[-1], normalised(stated).max())
    return found


def _hedged(scores: Scores) -> Scores:
    """Where the text may give none of a required field's options, no option is more than a guess."""
    return hedged(scores, scores.unstated) if scores.unstated else scores


def hedged(scores: Scores, doubt: float) -> Scores:
    """With that share of the probability spread evenly, which keeps the options' order."""
    return replace(scores, logprobs=np.log((1 - doubt) * np.exp(scores.logprobs) + doubt / len(scores.logprobs)))


def _ends(question: Question) -> Floats:
    ends = np.zeros(len(question.options))
    ends[[0, stated_count(question.options) - 1]] = 1
    return ends
