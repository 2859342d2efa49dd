"""Wrappers that have the models read each text once, for a caller that fits again and again on the same texts."""

from collections.abc import Sequence
from dataclasses import dataclass, field, replace
from functools import partial

import numpy as np
from numpy.typing import NDArray

from fieldwise.core.runtime import Embedder
from fieldwise.engine.trie import Scores
from fieldwise.learn.heads import Singles
from fieldwise.schema.fields import Field, OpenField, Question
from fieldwise.schema.plan import Plan
from fieldwise.scoring.reading import Reading
from fieldwise.scoring.scorer import Readings, Request, Scorer
from fieldwise.scoring.written import Written


@dataclass(slots=True)
class Memory:
    """The model's own answers for one text, before any correction."""

    scores: dict[str, Scores] = field(default_factory=dict)
    written: dict[Field, Written] = field(default_factory=dict)
    embedding: Singles | None = None
    tokens: dict[int, NDArray[np.float16]] = field(default_factory=dict)  # by how many were asked for


class RememberingEmbedder:
    def __init__(self, inner: Embedder, memories: dict[str, Memory]) -> None:
        self.name, self.revision, self._inner, self._memories = inner.name, inner.revision, inner, memories

    def embed(self, texts: Sequence[str]) -> Singles:
        memories = {text: self._memories.setdefault(text, Memory()) for text in texts}
        if unread := [text for text, memory in memories.items() if memory.embedding is None]:
            for text, vector in zip(unread, self._inner.embed(unread), strict=True):
                memories[text].embedding = vector
        return np.array([memories[text].embedding for text in texts])

    def embed_tokens(self, texts: Sequence[str], most: int) -> tuple[Singles, list[Singles]]:
        memories = {text: self._memories.setdefault(text, Memory()) for text in texts}
        if unread := [text for text, memory in memories.items() if most not in memory.tokens]:
            for text, vector, states in zip(unread, *self._inner.embed_tokens(unread, most), strict=True):
                memories[text].embedding, memories[text].tokens[most] = vector, states.astype(np.float16)
        return self.embed(texts), [memories[text].tokens[most].astype(np.float32) for text in texts]


class RememberingScorer:
    """A field that sees other answers keeps the reading that it had beside the first ones."""

    def __init__(self, plan: Plan, inner: Scorer, memories: dict[str, Memory]) -> None:
        self._plan, self._inner, self._memories = plan, inner, memories

    def score(self, requests: Sequence[Request]) -> Readings:
        recalled = list(map(self._recall, requests))
        unread = [request for request, reading in zip(requests, recalled, strict=True) if reading is None]
        readings = self._inner.score([replace(own, revise=own.revise and partial(self._keep, own)) for own in unread])
        for request, reading in zip(requests, recalled, strict=True):
            if reading is not None:
                yield reading
                continue
            if isinstance(found := next(readings), Reading):
                memory = self._memories.setdefault(request.text, Memory())
                memory.written.update(found.written)
                if request.revise is None:
                    memory.scores.update({key: own for key, own in found.scores.items() if key not in request.given})
            yield found

    def _keep(self, request: Request, question: Question, scores: Scores) -> Scores:
        self._memories.setdefault(request.text, Memory()).scores[question.key] = scores
        return request.revise(question, scores) if request.revise else scores

    def _recall(self, request: Request) -> Reading | None:
        memory, only = self._memories.get(request.text), self._plan.fields if request.only is None else request.only
        if memory is None:
            return None
        asked = [q for q in self._plan.questions if q.field in only and q.key not in request.given]
        if any(question.key not in memory.scores for question in asked):
            return None
        reading, revise = Reading(self._plan, dict(request.given)), request.revise or (lambda _, scores: scores)
        reading.scores |= {question.key: revise(question, memory.scores[question.key]) for question in asked}
        reading.pick(only)
        stated = [own for own in only if isinstance(own, OpenField) and reading.is_stated(own)]
        if any(own not in memory.written for own in stated):
            return None
        reading.written = {own: memory.written[own] for own in stated}
        return reading
