"""Gathers features for labelled texts, the cheap ones first, and trains a head for each question."""

import re
from collections import Counter
from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass, replace
from functools import partial
from typing import NamedTuple

import numpy as np

from fieldwise.core.runtime import Embedder
from fieldwise.core.values import identity
from fieldwise.fit.cues import cues_of
from fieldwise.fit.kept import Kept, KeptRow
from fieldwise.fit.teaching import SoftLabels
from fieldwise.labels.truth import Truth
from fieldwise.learn.branch import branch_tables, correct
from fieldwise.learn.heads import EMBEDDING, HIDDEN, TOKENS, WORDS, Heads, Singles
from fieldwise.learn.softmax import Indexes, losses
from fieldwise.learn.terms import Worded, count_terms, word_code
from fieldwise.learn.tokens import MOST_TOKENS, are_short, directions, find_anchors, peaks
from fieldwise.learn.training import UNKNOWN, Cue, Target, Trained, Trainer, better_of, is_worth_it, joint_skill
from fieldwise.read.features import HiddenStates, Retrieval, has_retrieval, in_batches
from fieldwise.read.retrieval import option_texts
from fieldwise.read.task import Task
from fieldwise.read.training_set import CuePeaks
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
_FEW_WORDLESS = 0.05  # of the rows


@dataclass(frozen=True, slots=True)
class Examples:
    """All of them train. The first `validation` also validate, and of those the first `sampled` are a fair sample."""

    texts: Sequence[str]
    truths: Sequence[Truth]
    digests: Sequence[int]
    is_sampled: Sequence[bool]
    points: Singles  # embeddings, or with no embedder hashed words
    kept: Kept
    textless: Mapping[int, KeptRow]  # by row: those whose text is empty, since only `kept` knows them
    soft_labels: Mapping[int, SoftLabels]  # by row
    validation: int
    sampled: int

    def has(self, source: str) -> bool:
        """Whether every row has its vector, or a text to compute it from."""
        return all(source in old.vectors for old in self.textless.values())

    def vectors(self, source: str) -> dict[int, Singles]:
        return {row: old.vectors[source] for row, old in self.textless.items()}

    @property
    def has_approximate_scores(self) -> bool:
        return self.kept.is_approximate and any(old.scores for old in self.textless.values())


class KnownStates(NamedTuple):
    reader: HiddenStates
    by_digest: Mapping[int, Singles]  # what an earlier fit read


@dataclass(frozen=True, slots=True)
class TrainedHeads:
    heads: Heads
    targets: Mapping[str, Target]  # by question, for those with enough labels or soft_labels
    trained: Mapping[str, Trained]  # for those of them whose answers vary
    teacher_losses: Mapping[str, Mapping[int, float]]  # by question and labelled row
    terms: Sequence[Counter[int]]  # by row
    cues: Mapping[str, CuePeaks]  # by question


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


def fit_heads(task: Task, embedder: Embedder | None, examples: Examples, hidden: KnownStates | None) -> TrainedHeads:
    """With no `hidden`, the heads read no hidden states."""
    validation, count = examples.validation, len(examples.texts)
    built = {question: _target(question, examples) for question in task.plan.questions}
    labelled = {question: target for question, (target, _) in built.items() if target}
    reads_tokens = bool(labelled) and _reads_tokens(examples)
    cues = _cues(task.plan, embedder, examples) if embedder and reads_tokens else {}
    for question in (question for question in labelled if question.key in cues):
        cue = Cue(cues[question.key].vector, cues[question.key].peaks[:validation].astype(np.float64))
        labelled[question] = replace(labelled[question], cue=cue)
    varied = [question for question, target in labelled.items() if _varies(target)]
    # In a long list, each option's own words are one more example of it.
    named = [q for q in varied if embedder and has_retrieval(q) and _LONG_LIST < len(q.options) <= _MOST_NAMED]
    names = [(q, option, text) for q in named for option, text in _option_examples(q, labelled[q])]
    texts, vectors = [*examples.texts, *(text for _, _, text in names)], {}
    terms = [
        examples.textless[row].terms if row in examples.textless else count_terms(t) for row, t in enumerate(texts)
    ]
    if embedder:
        of_names = [embedder.embed_tokens(texts[count:], MOST_TOKENS)[0]] if names else []
        vectors[EMBEDDING] = np.concatenate([examples.points, *of_names])
    anchors = None
    if embedder and reads_tokens and varied:
        anchors = examples.kept.anchors
        if not examples.textless or anchors is None:
            anchors = find_anchors(np.concatenate(_tokens(embedder, examples.texts[:_ANCHOR_ROWS])))
        vectors[TOKENS] = _filled(
            texts, examples.vectors(TOKENS), partial(_peaks, embedder, anchors.astype(np.float32))
        )
    targets = {}
    for question, target in labelled.items():
        extra = np.array([option if named_for is question else UNKNOWN for named_for, option, _ in names], np.int64)
        targets[question.key] = target = replace(target, labels=np.append(target.labels, extra))
        if question in varied and has_retrieval(question):
            near, worded = Retrieval(question, task.weights, embedder), _worded(question, examples)
            rows = [near(worded[row], vectors[EMBEDDING][row] if vectors else None) for row in range(validation)]
            targets[question.key] = replace(target, retrieval=np.array(rows))
    learnable = {question.key: targets[question.key] for question in varied}
    has_words = not vectors or _can_use_words(examples)
    trainer, cheap = _trainer(terms, validation, vectors), (WORDS, *vectors) if has_words else tuple(vectors)
    trained = trainer.train(cheap, learnable)
    if vectors:
        # The options of a long list share most of their words.
        for key, rival in trainer.train(cheap, {q.key: learnable[q.key] for q in named}, words=1 / 3).items():
            trained[key] = min(trained[key], rival, key=lambda each: each.row_losses.sum())
        trained = better_of(trained, trainer.train((EMBEDDING,), learnable))
    if hidden and examples.has(HIDDEN) and _may_gain(list(trained.values()), task.effort):
        known = {row: hidden.by_digest[d] for row, d in enumerate(examples.digests) if d in hidden.by_digest}
        states = _hidden_states(hidden.reader, known | examples.vectors(HIDDEN), texts, validation, vectors, learnable)
        if states is not None:
            trainer.add(HIDDEN, states)
            costly = better_of(trainer.train((*cheap, HIDDEN), learnable), trained)
            trained = costly if is_worth_it(trained, costly) else trained
    teachers = {question.key: by_row for question, (_, by_row) in built.items() if by_row}
    heads = replace(trainer.heads(trained), anchors=anchors)
    return TrainedHeads(heads, targets, trained, teachers, terms[:count], cues)


def _may_gain(heads: Sequence[Trained], effort: str) -> bool:
    """Whether to try hidden states, which take ten times as long as all else that a head reads."""
    is_ample = effort != "careful" and joint_skill(heads) >= _AMPLE_SKILL and not any(head.is_shaky for head in heads)
    return not is_ample and any(head.skill < _COMPLETE_SKILL for head in heads)


def _can_use_words(examples: Examples) -> bool:
    """Where many kept rows have lost theirs and the other rows were picked, having any would tell the answer."""
    wordless = sum(not old.terms for old in examples.textless.values())
    return wordless <= _FEW_WORDLESS * len(examples.texts) or sum(examples.is_sampled) >= FEWEST_LABELS


def _reads_tokens(examples: Examples) -> bool:
    return examples.has(TOKENS) if examples.textless else are_short(examples.texts)


def _filled(texts: Sequence[str], known: Mapping[int, Singles], compute: Callable[[list[str]], Singles]) -> Singles:
    """A vector for each text, computed only where none is known."""
    unread = [row for row in range(len(texts)) if row not in known]
    found = dict(zip(unread, compute([texts[row] for row in unread]), strict=True)) if unread else {}
    return np.array([known[row] if row in known else found[row] for row in range(len(texts))])


def _worded(question: Question, examples: Examples) -> list[str]:
    """The texts, for retrieval. It reads only the options' words, and a kept row's terms show which it had."""
    assert isinstance(question.field, ChoiceField)
    words = {word_code(word): word for word in re.findall(r"[^\W_]+", " ".join(option_texts(question.field)))}
    found = {
        row: " ".join(words[code] for code in old.terms if code in words) for row, old in examples.textless.items()
    }
    return [found.get(row, text) for row, text in enumerate(examples.texts)]


def _tokens(embedder: Embedder, texts: Sequence[str]) -> list[Singles]:
    return list(map(directions, embedder.embed_tokens(texts, MOST_TOKENS)[1]))


def _peaks(embedder: Embedder, vectors: Singles, texts: Sequence[str]) -> Singles:
    """[texts, vectors]."""
    return in_batches(
        "Reading tokens", texts, lambda batch: np.array([peaks(vectors, t) for t in _tokens(embedder, batch)])
    )


def _cues(plan: Plan, embedder: Embedder, examples: Examples) -> dict[str, CuePeaks]:
    """Kept rows were measured with their own fit's cues. For a new cue they are given the others' mean."""
    cues = cues_of(plan.questions, embedder)
    if examples.textless:
        cues |= {q.key: examples.kept.cues[q.key] for q in plan.questions if q.key in examples.kept.cues}
    if not cues:
        return {}
    known = {row: np.array([old.cue_peaks.get(key, np.nan) for key in cues]) for row, old in examples.textless.items()}
    found = _filled(examples.texts, known, partial(_peaks, embedder, np.array(list(cues.values())))).T
    return {
        key: CuePeaks(cues[key], np.nan_to_num(column, nan=np.nanmean(column)).astype(np.float32))
        for key, column in zip(cues, found, strict=True)
        if not np.isnan(column).all()
    }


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


def _trainer(texts: Sequence[Worded], validation: int, vectors: Mapping[str, Singles]) -> Trainer:
    trainer = Trainer(texts, validation)
    for source, own in vectors.items():
        trainer.add(source, own[: len(texts)])
    return trainer


def _hidden_states(
    hidden: HiddenStates,
    known: Mapping[int, Singles],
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
    if known or not pilot or len(texts) < 2 * _PILOT_ROWS or sum(map(hidden.count_tokens, texts)) < _PILOT_TOKENS:
        return _filled(texts, known, lambda unread: in_batches("Reading hidden states", unread, hidden.of_many))
    first = in_batches("Trying hidden states", texts[:count], hidden.of_many)
    trainer = _trainer(texts[:count], count, {**vectors, HIDDEN: first})
    if not is_worth_it(trainer.train((WORDS, *vectors), pilot), trainer.train((WORDS, *vectors, HIDDEN), pilot)):
        return None
    return np.concatenate([first, in_batches("Reading hidden states", texts[count:], hidden.of_many)])
