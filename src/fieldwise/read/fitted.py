"""What `fit` learns."""

import dataclasses
from collections.abc import Collection, Mapping
from dataclasses import dataclass, replace

import numpy as np

from fieldwise.engine.trie import Scores
from fieldwise.learn.branch import is_overruled
from fieldwise.learn.heads import EMBEDDING, HIDDEN, WORDS, Heads, Singles
from fieldwise.learn.novelty import Familiar
from fieldwise.learn.softmax import Floats, Stacking
from fieldwise.read.raw_scores import PackedScores
from fieldwise.read.tagging import FieldTagger
from fieldwise.read.training_set import Provenance, TrainingSet
from fieldwise.schema.fields import OpenField
from fieldwise.schema.plan import Plan

_MOST_LISTED = 256


@dataclass(frozen=True, slots=True)
class Fitted:
    """A question with a head and no entry in `branches` is answered by the head alone."""

    heads: Heads
    layer: int  # where the heads read the hidden state
    branches: Mapping[str, Stacking]  # by question: over the model's scores, then the head's if it has one
    margins: Mapping[str, Floats]  # by question, where the labels never showed some option
    values: Mapping[str, Stacking]  # by open field: from a written value's probability to its chance of being right
    record: Stacking | None  # the same for the product of the gated fields' probabilities
    calibrated: bool
    uncalibrated: tuple[str, ...] = ()  # the questions with too few labels to vouch for what was learnt
    whole_texts: bool = True  # hidden states are those of a whole text, and not of its beginning
    familiar: Familiar | None = None
    tagging: FieldTagger | None = None
    option_vectors: Mapping[str, Singles] = dataclasses.field(default_factory=dict)  # by question, for retrieval
    provenance: Provenance | None = None
    training_set: TrainingSet | None = None  # for a warm start
    raw_scores: PackedScores | None = None  # so that the next fit asks the model only what is new
    id: str = ""  # given when it is first stored, and kept through every later format

    @property
    def copied(self) -> Collection[str]:
        """The keys of the open fields that the tagger answers."""
        return self.tagging.presence if self.tagging else ()

    @property
    def needs_embedder(self) -> bool:
        return EMBEDDING in self.heads.spaces or bool(self.familiar and not self.familiar.by_words)

    def without_hidden_states(self) -> "Fitted":
        """The questions that needed them go back to the model's own scores."""
        lost = {key for key, head in self.heads.by_question.items() if HIDDEN in head.sources}
        return replace(
            self,
            heads=self.heads.only(set(self.heads.by_question) - lost),
            branches={key: stacking for key, stacking in self.branches.items() if key not in lost},
        )

    def needs_prompt(self, plan: Plan) -> bool:
        answered = {*self.heads.by_question, *self.copied} - set(self.branches)
        is_open = any(isinstance(field, OpenField) and field.key not in self.copied for field in plan.fields)
        return is_open or any(question.key not in answered for question in plan.questions)

    def needs_model(self, plan: Plan) -> bool:
        return HIDDEN in self.heads.spaces or self.needs_prompt(plan)

    def method(self, plan: Plan, pointer: str) -> list[str]:
        """What a field's answer is made from: "words", "embedding", "hidden", the model's "branch", or the "tagger"."""
        if all(field.key in self.copied for field in plan.fields if field.pointer == pointer):
            return ["tagger"]
        keys, heads = [q.key for q in plan.questions if q.field.pointer == pointer], self.heads.by_question
        used = {source for key in keys if key in heads for source in heads[key].sources}
        is_open = any(isinstance(field, OpenField) and field.pointer == pointer for field in plan.fields)
        has_branch = is_open or any(key in self.branches or key not in heads for key in keys)
        return [source for source in (WORDS, EMBEDDING, HIDDEN) if source in used] + (["branch"] if has_branch else [])


def as_scores(logprobs: Floats) -> Scores:
    if len(logprobs) <= _MOST_LISTED:
        return Scores(logprobs, np.ones(len(logprobs), np.bool_))
    listed = np.zeros(len(logprobs), np.bool_)
    listed[np.argsort(-logprobs, kind="stable")[:_MOST_LISTED]] = True
    return Scores(logprobs, listed)


def corrected_scores(model: Scores, logprobs: Floats, margins: Floats | None, *, uses_head: bool) -> Scores:
    """`logprobs` are the model's after their stacking."""
    if is_overruled(model.logprobs, margins):
        return model
    return replace(model, logprobs=logprobs, exact=as_scores(logprobs).exact if uses_head else model.exact)
