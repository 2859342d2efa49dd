"""Corrections for answers that a small model favours whatever the text says. docs/accuracy.md has the method."""

from collections.abc import Collection, Sequence
from typing import Any

import numpy as np
from numpy.typing import NDArray

from fieldwise.core.results import Usage
from fieldwise.engine.loaded import Engine
from fieldwise.engine.rounds import score_options
from fieldwise.engine.scheduler import Steps
from fieldwise.engine.trie import Scores, normalised
from fieldwise.prompts.wording import empty_answers, shows_empty_answer, stated_count
from fieldwise.schema.fields import STATED, ChoiceField, Question
from fieldwise.scoring.script import Script
from fieldwise.scoring.spec import TaskSpec

Floats = NDArray[np.float64]


def has_label_bias(options: Sequence[Any]) -> bool:
    return stated_count(options) > 1 and not isinstance(options[0], bool)


def is_measured(spec: TaskSpec, question: Question) -> bool:
    """A neutral text truly lies in the middle of a scale, which profile 1 overlooks."""
    field = question.field
    is_scale = bool(spec.profile.asking) and isinstance(field, ChoiceField) and field.ordered
    return has_label_bias(question.options) and not field.read_as_is and not is_scale


class Corrections:
    def __init__(self, spec: TaskSpec) -> None:
        self._profile, fields = spec.profile, spec.plan.fields
        # The log-odds added to null and to false. The bias to true grows with the number of answers to pick from.
        self._offsets = 0.0, spec.profile.toward_false / (2 if spec.independent else 4)
        if not spec.independent and shows_empty_answer(fields):
            self._offsets = spec.profile.toward_null, spec.profile.toward_false * (1 - 1 / len(empty_answers(fields)))

    def corrected(self, scores: Scores, options: Sequence[Any], bias: Floats | None = None) -> Scores:
        """`bias` moves probability among the stated options; an offset moves it between them and the empty one.

        Where `scores` has null after the options of a required choice, that becomes its chance of being unstated.
        """
        logprobs, stated, asking = scores.logprobs.copy(), stated_count(options), self._profile.asking
        if bias is not None:
            logprobs[:stated] = np.logaddexp.reduce(logprobs[:stated]) + normalised(logprobs[:stated] + bias[:stated])
        if asking and len(logprobs) > len(options):
            odds = logprobs[-1] + asking.toward_unstated - np.logaddexp.reduce(logprobs[:-1])
            return Scores(
                normalised(logprobs[:-1]), scores.exact[:-1], scores.allowed_mass, (1 + np.tanh(odds / 2)) / 2
            )
        if stated < len(options):
            offset = self._offsets[options[-1] is False]
            logprobs[-1] += offset * (self._profile.unlisted_share if options[0] is STATED else 1)
        return Scores(normalised(logprobs), scores.exact, scores.allowed_mass)

    def bias(self, options: Sequence[Any], neutral: Floats) -> Floats:
        """What to add to each option's score, given its [texts, options] log-probabilities for the neutral texts."""
        stated, trust = stated_count(options), self._profile.bias_trust
        shares = np.exp([normalised(row[:stated]) for row in neutral]).mean(axis=0)
        bias = np.zeros(neutral.shape[1])
        bias[:stated] = -np.log(trust * shares * stated + 1 - trust)
        bias[len(options) :] = -np.inf  # a null that is only offered never wins
        return bias


class LabelBias(Corrections):
    """Measured once for each schema. Jobs run one step at a time under the scheduler, so this needs no lock."""

    def __init__(self, spec: TaskSpec, engine: Engine, script: Script) -> None:
        super().__init__(spec)
        self.biases: dict[Question, Floats] = {}  # to add to each option's score
        self._engine, self._script = engine, script
        self._tries = {q: script.trie(q, {}) for q in script.depths if is_measured(spec, q)}
        self._measuring = False

    def measure(self, needed: Collection[Question]) -> Steps[None]:
        """Fills `biases` if any of `needed` has one. Jobs that arrive meanwhile wait for the first."""
        while self._measuring and not self._tries.keys().isdisjoint(needed):
            yield []
        if self.biases or self._tries.keys().isdisjoint(needed):
            return
        # A lane's questions always go together, so their last bits never differ.
        lanes: dict[int, list[Question]] = {}
        for question in self._tries:
            lanes.setdefault(self._script.lane(question.field), []).append(question)
        neutral = {lane: self._engine.arrays.load(self._key(own)) for lane, own in lanes.items()}
        if missing := [lane for lane in lanes if neutral[lane] is None]:
            self._measuring = True
            try:
                read = yield from self._read_neutral_texts([question for lane in missing for question in lanes[lane]])
            finally:
                self._measuring = False
            for lane in missing:
                neutral[lane] = arrays = [read[question] for question in lanes[lane]]
                self._engine.arrays.save(self._key(lanes[lane]), arrays)
        pairs = (pair for lane, own in lanes.items() for pair in zip(own, neutral[lane] or (), strict=True))
        self.biases = {question: self.bias(question.options, logprobs) for question, logprobs in pairs}

    def _key(self, questions: list[Question]) -> object:
        forks = [(fork.path, fork.tokens.tolist()) for q in questions for fork in self._tries[q].walk()]
        return (
            "label bias",
            self._profile.neutral_texts,
            self._script.frame.prefix,
            self._script.prunes,
            self._profile.early_exit,
            forks,
        )

    def _read_neutral_texts(self, questions: list[Question]) -> Steps[dict[Question, Floats]]:
        """[texts, options] for each question."""
        script, readings = self._script, []
        room = self._engine.info.context_length - len(script.frame.prefix) - script.longest_branch
        for text in self._profile.neutral_texts:
            with script.tree(script.frame.text_tokens(text)[:room], Usage()) as tree:
                routines = {
                    q: score_options(self._tries[q], script.lane(q.field), prune=script.prunes) for q in questions
                }
                readings.append((yield from script.read(tree, routines)))
        return {question: np.array([scores[question].logprobs for scores in readings]) for question in questions}
