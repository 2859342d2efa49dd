"""Gathers features for labelled texts, the cheap ones first, and trains a head for each question."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass, replace

import numpy as np

from fieldwise.core.runtime import Embedder
from fieldwise.core.values import identity
from fieldwise.fit.cues import cues_of
from fieldwise.fit.teaching import SoftLabels
from fieldwise.labels.truth import Truth
from fieldwise.learn.branch import branch_tables, correct
from fieldwise.learn.heads import EMBEDDING, HIDDEN, TOKENS, WORDS, Heads, Singles
from fieldwise.learn.softmax import Indexes, losses
from fieldwise.learn.tokens import MOST_TOKENS, are_short, directions, find_anchors, peaks
from fieldwise.learn.training import UNKNOWN, Cue, Target, Trained, Trainer, better_of, is_worth_it, joint_skill
from fieldwise.predict.pipeline import Pipeline
from fieldwise.read.features import HiddenStates, Retrieval, has_retrieval, head_layer, in_batches
from fieldwise.read.retrieval import option_texts
from fieldwise.schema.fields import ChoiceField, Question, SetField, stated_count
from fieldwise.schema.plan import Plan

FEWEST_LABELS = 10  # to judge or calibrate anything by
WELL_TAUGHT = 200  # an answer that the teacher never gave in so many rows is too rare to keep the model for
_LONG_LIST, _MOST_NAMED = 16, 500
_COMPLETE_SKILL = 0.98  # hidden states have nothing to add to this
_AMPLE_SKILL = 0.8  # and what they add to this is not worth loading a model for, unless the effort is careful
_PILOT_TOKENS = 50_000  # with more than this to read, a pilot first shows whether hidden states help
_PILOT_ROWS = 200
_ANCHOR_ROWS = 1000


@dataclass(frozen=True, slots=True)
class Examples:
    """All of them train. The first `validation` also validate, and of those the first `sampled` are a fair sample."""

    texts: Sequence[str]
    truths: Sequence[Truth]
    embeddings: Singles | None
    soft_labels: Mapping[int, SoftLabels]  # by row
    validation: int
    sampled: int


@dataclass(frozen=True, slots=True)
class TrainedHeads:
    heads: Heads
    layer: int
    targets: Mapping[str, Target]  # by question, for those with enough labels or soft_labels
    trained: Mapping[str, Trained]  # for those of them whose answers vary
    teacher_losses: Mapping[str, Mapping[int, float]]  # by question and labelled row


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


def fit_heads(pipeline: Pipeline, embedder: Embedder | None, examples: Examples) -> TrainedHeads:
    task, engine = pipeline.task, None if pipeline.memory else pipeline.engine()
    validation, count = examples.validation, len(examples.texts)
    built = {question: _target(question, examples) for question in task.plan.questions}
    labelled = {question: target for question, (target, _) in built.items() if target}
    reads_tokens = bool(labelled) and are_short(examples.texts)
    cues = _cues(task.plan, embedder, examples.texts[:validation]) if embedder and reads_tokens else {}
    labelled = {question: replace(target, cue=cues.get(question.key)) for question, target in labelled.items()}
    varied = [question for question, target in labelled.items() if _varies(target)]
    # In a long list, each option's own words are one more example of it.
    named = [q for q in varied if embedder and has_retrieval(q) and _LONG_LIST < len(q.options) <= _MOST_NAMED]
    names = [(q, option, text) for q in named for option, text in _option_examples(q, labelled[q])]
    texts, vectors = [*examples.texts, *(text for _, _, text in names)], {}
    if embedder and examples.embeddings is not None:
        vectors[EMBEDDING] = np.concatenate([examples.embeddings, *([embedder.embed(texts[count:])] if names else [])])
    anchors = None
    if embedder and reads_tokens and varied:
        anchors = find_anchors(np.concatenate(_tokens(embedder, examples.texts[:_ANCHOR_ROWS])))
        vectors[TOKENS] = _peaks(embedder, anchors.astype(np.float32), texts)
    targets = {}
    for question, target in labelled.items():
        extra = np.array([option if own is question else UNKNOWN for own, option, _ in names], np.int64)
        targets[question.key] = target = replace(target, labels=np.append(target.labels, extra))
        if question in varied and has_retrieval(question):
            near = Retrieval(question, task.weights, embedder)
            rows = [near(texts[row], vectors[EMBEDDING][row] if vectors else None) for row in range(validation)]
            targets[question.key] = replace(target, retrieval=np.array(rows))
    learnable = {question.key: targets[question.key] for question in varied}
    trainer, cheap = _trainer(texts, validation, vectors), (WORDS, *vectors)
    trained = trainer.train(cheap, learnable)
    if vectors:
        # The options of a long list share most of their words.
        for key, own in trainer.train(cheap, {q.key: learnable[q.key] for q in named}, words=1 / 3).items():
            trained[key] = min(trained[key], own, key=lambda each: each.row_losses.sum())
        trained = better_of(trained, trainer.train((EMBEDDING,), learnable))
    layer = head_layer(engine) if engine else 0
    if engine and layer and _may_gain(list(trained.values()), task.effort):
        states = _hidden_states(HiddenStates(engine, layer, whole=True), texts, validation, vectors, learnable)
        if states is not None:
            trainer.add(HIDDEN, states)
            costly = better_of(trainer.train((*cheap, HIDDEN), learnable), trained)
            trained = costly if is_worth_it(trained, costly) else trained
    teachers = {question.key: own for question, (_, own) in built.items() if own}
    return TrainedHeads(replace(trainer.heads(trained), anchors=anchors), layer, targets, trained, teachers)


def _may_gain(heads: Sequence[Trained], effort: str) -> bool:
    """Whether to try hidden states, which take ten times as long as all else that a head reads."""
    is_ample = effort != "careful" and joint_skill(heads) >= _AMPLE_SKILL and not any(own.is_shaky for own in heads)
    return not is_ample and any(own.skill < _COMPLETE_SKILL for own in heads)


def _tokens(embedder: Embedder, texts: Sequence[str]) -> list[Singles]:
    return list(map(directions, embedder.embed_tokens(texts, MOST_TOKENS)[1]))


def _peaks(embedder: Embedder, vectors: Singles, texts: Sequence[str]) -> Singles:
    """[texts, vectors]."""
    return in_batches(
        "Reading tokens", texts, lambda own: np.array([peaks(vectors, t) for t in _tokens(embedder, own)])
    )


def _cues(plan: Plan, embedder: Embedder, texts: Sequence[str]) -> dict[str, Cue]:
    if not (cues := cues_of(plan.questions, embedder)):
        return {}
    found = _peaks(embedder, np.array(list(cues.values())), texts).T.astype(np.float64)
    return {key: Cue(cues[key], own) for key, own in zip(cues, found, strict=True)}


def _target(question: Question, examples: Examples) -> tuple[Target | None, dict[int, float]]:
    """None with too little to learn from. With it, the teacher's log loss on the labelled rows that it read."""
    labels, validation, field = question_labels(question, examples.truths), examples.validation, question.field
    levels = stated_count(question.options) if isinstance(field, ChoiceField) and field.ordered else 0
    read = {
        row: soft_labels[question.key]
        for row, soft_labels in examples.soft_labels.items()
        if question.key in soft_labels
    }
    taught = {row: logprobs for row, logprobs in read.items() if labels[row] == UNKNOWN}
    target = Target(labels, len(question.options), taught=taught, levels=levels)
    if (labels[:validation] != UNKNOWN).sum() < FEWEST_LABELS:
        picks = np.array([taught[row].argmax() if row in taught else labels[row] for row in range(validation)])
        return replace(target, judged_by=picks) if (picks != UNKNOWN).sum() >= FEWEST_LABELS else None, {}
    both = [row for row in read if row not in taught]
    if not taught or len(both) < FEWEST_LABELS:
        return target, {}
    corrected = correct(np.array([read[row] for row in both]), None, labels[both], np.ones(len(both)))
    revised = corrected.stacking.logprobs(branch_tables(np.array(list(taught.values())), None))
    own_losses = dict(zip(both, losses(corrected.logprobs, labels[both]), strict=True))
    return replace(target, taught=dict(zip(taught, revised, strict=True))), own_losses


def shown_options(target: Target) -> Indexes:
    """Those that a label or the teacher has picked."""
    picks = np.array([*target.labels, *(logprobs.argmax() for logprobs in target.taught.values())], np.int64)
    return np.unique(picks[picks != UNKNOWN])


def _varies(target: Target) -> bool:
    return target.cue is not None or len(target.taught) >= WELL_TAUGHT or len(shown_options(target)) > 1


def _option_examples(question: Question, target: Target) -> list[tuple[int, str]]:
    assert isinstance(question.field, ChoiceField)
    shown = set(shown_options(target).tolist())
    return [(option, text) for option, text in enumerate(option_texts(question.field)) if option in shown]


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
        key: Target(labels, own.options, None if own.retrieval is None else own.retrieval[:count], levels=own.levels)
        for key, own in targets.items()
        if ((labels := (own.labels if own.judged_by is None else own.judged_by)[:count]) != UNKNOWN).sum()
        >= FEWEST_LABELS
    }
    if not pilot or len(texts) < 2 * _PILOT_ROWS or sum(map(hidden.count_tokens, texts)) < _PILOT_TOKENS:
        return in_batches("Reading hidden states", texts, hidden.of_many)
    first = in_batches("Trying hidden states", texts[:count], hidden.of_many)
    trainer = _trainer(texts[:count], count, {**vectors, HIDDEN: first})
    if not is_worth_it(trainer.train((WORDS, *vectors), pilot), trainer.train((WORDS, *vectors, HIDDEN), pilot)):
        return None
    return np.concatenate([first, in_batches("Reading hidden states", texts[count:], hidden.of_many)])
