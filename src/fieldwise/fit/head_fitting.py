"""Gathers features for labelled texts, the cheap ones first, and trains a head for each question."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass

import numpy as np

from fieldwise.core.runtime import Embedder
from fieldwise.core.values import identity
from fieldwise.fit.truth import Truth
from fieldwise.learn.heads import EMBEDDING, HIDDEN, WORDS, Heads, Singles
from fieldwise.learn.softmax import Indexes
from fieldwise.learn.training import UNKNOWN, Target, Trained, Trainer, better_of, is_worth_it
from fieldwise.schema.fields import Question, SetField
from fieldwise.schema.plan import Plan
from fieldwise.scoring.features import HiddenStates, Retrieval, has_retrieval, head_layer, in_batches
from fieldwise.scoring.tree import TreeScorer

FEWEST_LABELS = 10
_COMPLETE_SKILL = 0.98  # hidden states have nothing to add to this
_PILOT_TOKENS = 50_000  # with more than this to read, a pilot first shows whether hidden states help
_PILOT_ROWS = 200


@dataclass(frozen=True, slots=True)
class TrainedHeads:
    heads: Heads
    layer: int
    targets: Mapping[str, Target]  # by question, for those with enough labels
    trained: Mapping[str, Trained]  # for those of them whose labels vary


def validation_rows(plan: Plan, available: int) -> int:
    """How many rows may validate. Each takes a score for every option, so huge lists get fewer."""
    options = sum(len(question.options) for question in plan.questions)
    return min(available, 3000, max(300, 2_000_000 // (options + 1)))


def question_labels(question: Question, truths: Sequence[Truth]) -> Indexes:
    field = question.field
    if question.member is None:
        return np.array([truth.picks.get(field, UNKNOWN) for truth in truths], np.int64)
    assert isinstance(field, SetField)
    member, labels = identity(field.members[question.member]), np.full(len(truths), UNKNOWN)
    for row, truth in enumerate(truths):
        if truth.picks.get(field) == 0:
            labels[row] = member not in map(identity, truth.values[field])
    return labels


def fit_heads(
    tree: TreeScorer,
    embedder: Embedder | None,
    labels: Mapping[Question, Indexes],
    texts: Sequence[str],
    validation: int,
) -> TrainedHeads:
    """The first `validation` texts validate and calibrate; all of them train."""
    labels = {q: own for q, own in labels.items() if (own[:validation] != UNKNOWN).sum() >= FEWEST_LABELS}
    varied = [q for q, own in labels.items() if len(np.unique(own[own != UNKNOWN])) > 1]
    vectors = {EMBEDDING: in_batches("Embedding", texts, embedder.embed)} if embedder and varied else {}
    targets = {question.key: Target(own, len(question.options)) for question, own in labels.items()}
    for question in filter(has_retrieval, varied):
        near = Retrieval(question, tree.spec.profile, embedder)
        rows = [near(texts[row], vectors[EMBEDDING][row] if vectors else None) for row in range(validation)]
        targets[question.key] = Target(labels[question], len(question.options), np.array(rows))
    learnable = {question.key: targets[question.key] for question in varied}
    trainer, cheap, layer = _trainer(texts, validation, vectors), (WORDS, *vectors), head_layer(tree.engine)
    trained = trainer.train(cheap, learnable)
    if vectors:
        trained = better_of(trained, trainer.train((EMBEDDING,), learnable))
    if layer and any(own.skill < _COMPLETE_SKILL for own in trained.values()):
        states = _hidden_states(HiddenStates(tree.engine, layer), texts, validation, vectors, learnable)
        if states is not None:
            trainer.add(HIDDEN, states)
            costly = better_of(trainer.train((*cheap, HIDDEN), learnable), trained)
            trained = costly if is_worth_it(trained, costly) else trained
    return TrainedHeads(trainer.heads(trained), layer, targets, trained)


def _trainer(texts: Sequence[str], validation: int, vectors: Mapping[str, Singles]) -> Trainer:
    trainer = Trainer(texts, validation)
    for source, own in vectors.items():
        trainer.add(source, own[: len(texts)])
    return trainer


def _hidden_states(
    hidden: HiddenStates,
    texts: Sequence[str],
    validation: int,
    vectors: Mapping[str, Singles],
    targets: Mapping[str, Target],
) -> Singles | None:
    """None where a pilot shows that they add nothing."""
    count = min(_PILOT_ROWS, validation)
    pilot = {
        key: Target(own.labels[:count], own.options, None if own.retrieval is None else own.retrieval[:count])
        for key, own in targets.items()
        if (own.labels[:count] != UNKNOWN).sum() >= FEWEST_LABELS
    }
    if not pilot or len(texts) < 2 * _PILOT_ROWS or sum(len(hidden.tokens(text)) for text in texts) < _PILOT_TOKENS:
        return in_batches("Reading hidden states", texts, hidden.of_many)
    first = in_batches("Trying hidden states", texts[:count], hidden.of_many)
    trainer = _trainer(texts[:count], count, {**vectors, HIDDEN: first})
    if not is_worth_it(trainer.train((WORDS, *vectors), pilot), trainer.train((WORDS, *vectors, HIDDEN), pilot)):
        return None
    return np.concatenate([first, in_batches("Reading hidden states", texts[count:], hidden.of_many)])
