"""Measures, once for each schema, which options its fields favour whatever the text says."""

from collections.abc import Iterable

import numpy as np
from numpy.typing import NDArray

from fieldwise.core.results import Usage
from fieldwise.decode import lean
from fieldwise.engine.loaded import Engine
from fieldwise.engine.rounds import score_options, together
from fieldwise.engine.scheduler import Steps
from fieldwise.engine.script import Script
from fieldwise.schema.fields import Question
from fieldwise.schema.plan import Plan


class Leans:
    """Jobs run one step at a time under the scheduler, so this needs no lock."""

    def __init__(self, engine: Engine, plan: Plan, script: Script) -> None:
        self.biases: dict[Question, NDArray[np.float64]] = {}
        self._engine, self._script = engine, script
        leaning = (q for q in plan.questions if lean.has_lean(q.options) and not script.is_shortlisted(q.field))
        self._tries = {question: script.trie(question, {}) for question in leaning}
        self._measuring = False

    def measure(self, needed: Iterable[Question]) -> Steps[None]:
        """Fills `biases` if any of `needed` has one. Jobs that arrive meanwhile wait for the first."""
        if self.biases or self._tries.keys().isdisjoint(needed):
            return
        while self._measuring:
            yield []
        if self.biases:
            return
        forks = [(fork.path, fork.tokens.tolist()) for trie in self._tries.values() for fork in trie.walk()]
        key, disk = ("leans", lean.NEUTRAL_TEXTS, self._script.frame.trunk, forks), self._engine.disk
        neutral = disk.load(key) if disk else None
        if neutral is None:
            self._measuring = True
            try:
                neutral = yield from self._read_neutral_texts()
            finally:
                self._measuring = False
            if disk:
                disk.save(key, neutral)
        self.biases = {q: lean.option_bias(q.options, own) for q, own in zip(self._tries, neutral, strict=True)}

    def _read_neutral_texts(self) -> Steps[list[NDArray[np.float64]]]:
        """[texts, options] for each question. They always go together, so their last bits never differ."""
        script, readings = self._script, []
        room = self._engine.info.context_length - len(script.frame.trunk) - script.longest_branch
        for text in lean.NEUTRAL_TEXTS:
            with script.tree(script.frame.text_tokens(text)[:room], Usage()) as tree:
                routines = {q: score_options(trie, script.lane(q.field)) for q, trie in self._tries.items()}
                readings.append((yield from together(tree, routines)))
        return [np.array([scores[question].logprobs for scores in readings]) for question in self._tries]
