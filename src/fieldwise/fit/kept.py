"""The rows of an earlier fit, without their texts: packed for its task, and unpacked for any schema."""

from collections import Counter
from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field
from typing import Any, NamedTuple

import numpy as np
from numpy.typing import NDArray

from fieldwise.core.values import identity
from fieldwise.labels.truth import Truth, is_answer
from fieldwise.learn.heads import Singles
from fieldwise.learn.softmax import FLOOR, Floats, log_softmax
from fieldwise.learn.terms import Terms
from fieldwise.learn.training import UNKNOWN
from fieldwise.read.tagging import Copy, FieldTagger
from fieldwise.read.training_set import FieldLabels, SomeScores, TermCounts, TrainingSet, ValueOutcomes
from fieldwise.schema.fields import ABSENT, STATED, ChoiceField, Field, Marker, ObjectField, OpenField, SetField
from fieldwise.schema.plan import Plan
from fieldwise.values.written import Written

_LABEL, _MISTAKE = "(an earlier row's label)", "(another value)"  # stand for the values of open fields


@dataclass(slots=True)
class KeptRow:
    digest: int
    truth: Truth
    sampled: bool
    point: Singles
    terms: Counter[int] = field(default_factory=Counter)
    vectors: dict[str, Singles] = field(default_factory=dict)  # by source
    cue_peaks: dict[str, float] = field(default_factory=dict)  # by question
    soft_labels: dict[str, Floats] = field(default_factory=dict)  # by question
    scores: dict[str, Floats] = field(default_factory=dict)  # by question
    written: dict[Field, Written] = field(default_factory=dict)
    copies: dict[Field, Copy] = field(default_factory=dict)

    @property
    def is_labelled(self) -> bool:
        return any(map(is_answer, self.truth.values))


class Kept(NamedTuple):
    """Rows, and what their features were measured with."""

    rows: Sequence[KeptRow] = ()
    anchors: NDArray[np.float16] | None = None
    cues: Mapping[str, Singles] = {}
    tagging: FieldTagger | None = None
    is_approximate: bool = False  # the model's scores are from under another prompt
    notes: Sequence[str] = ()


def option_names(options: Sequence[Any]) -> tuple[str, ...]:
    return tuple(option.value if isinstance(option, Marker) else identity(option) for option in options)


def kind_of(target: Field) -> str:
    kinds = {ChoiceField: "choice", SetField: "set", OpenField: "open", ObjectField: "object"}
    return next(name for kind, name in kinds.items() if isinstance(target, kind))


def pack_labels(target: Field, truths: Sequence[Truth]) -> FieldLabels:
    members = option_names(target.members) if isinstance(target, SetField) else ()
    held = np.zeros((len(truths), len(members)), np.bool_)
    for row, truth in enumerate(truths if members else ()):
        held[row] = np.isin(members, option_names(truth.values.get(target) or ()))
    picks = np.array([truth.picks.get(target, UNKNOWN) for truth in truths], np.int32)
    return FieldLabels(kind_of(target), option_names(target.options), picks, members, held)


def pack_terms(terms: Terms, counted: Sequence[Counter[int]]) -> TermCounts:
    places = {code: column for column, code in enumerate(terms.codes.tolist())}
    # Sorted, since the order of a text's terms is that of its words.
    rows = [sorted((places[code], count) for code, count in each.items() if code in places) for each in counted]
    cells = np.array([cell for row in rows for cell in row], np.int64).reshape(-1, 2)
    ends = np.cumsum(list(map(len, rows)), dtype=np.int64)
    return TermCounts(terms.codes, ends, cells[:, 0].astype(np.uint16), np.minimum(cells[:, 1], 255).astype(np.uint8))


def pack_scores(by_row: Mapping[int, Floats]) -> SomeScores:
    rows = sorted(by_row)
    return SomeScores(np.array(rows, np.int64), np.maximum([by_row[row] for row in rows], FLOOR).astype(np.float32))


def pack_outcomes(
    target: Field, truths: Sequence[Truth], written: Mapping[int, Written], copies: Mapping[int, Copy]
) -> ValueOutcomes:
    probability, stated = np.full((2, len(truths)), np.nan, np.float32)
    right = np.zeros(len(truths), np.bool_)
    for row, value in written.items():
        probability[row], right[row] = (
            value.probability,
            identity(value.value) == identity(truths[row].values.get(target)),
        )
    for row, copy in copies.items():
        stated[row] = copy.stated
    return ValueOutcomes(probability, right, stated)


def unpack_rows(stored: TrainingSet, plan: Plan, *, with_scores: bool) -> list[KeptRow]:
    """A label for an option that the schema has lost is unknown, as is every label for a field that it has gained."""
    columns = zip(stored.digests.tolist(), stored.sampled.tolist(), stored.points.astype(np.float32), strict=True)
    rows = [KeptRow(digest, Truth(), sampled, point) for digest, sampled, point in columns]
    codes, counts = stored.terms.codes[stored.terms.columns].tolist(), stored.terms.counts.tolist()
    for row, start, end in zip(rows, [0, *stored.terms.ends], stored.terms.ends, strict=False):
        row.terms = Counter(dict(zip(codes[start:end], counts[start:end], strict=True)))
    for source, space in stored.spaces.items():
        for row, vector in zip(rows, space.vectors(), strict=False):
            row.vectors[source] = vector
    for key, cue in stored.cues.items():
        for row, peak in zip(rows, cue.peaks.tolist(), strict=True):
            row.cue_peaks[key] = peak
    fields = [f for f in plan.fields if f.key in stored.labels and stored.labels[f.key].kind == kind_of(f)]
    for target in fields:
        _unpack_labels(stored.labels[target.key], target, rows)
        if outcomes := stored.values.get(target.key):
            _unpack_outcomes(outcomes, target, rows, with_scores)
    for question in (question for question in plan.questions if question.field in fields):
        names = option_names(question.options)
        before = stored.labels[question.field.key].options if question.member is None else names
        if taught := stored.taught.get(question.key):
            for index, logprobs in _moved(taught, before, names, FLOOR).items():
                rows[index].soft_labels[question.key] = logprobs
        if with_scores and (read := stored.read.get(question.key)):
            # The model never saw a new option. It is wrong for these rows, so it gets the score of a wrong one.
            usual = np.median(np.sort(read.logprobs, axis=1)[:, :-1], axis=1, keepdims=True)
            for index, logprobs in _moved(read, before, names, usual).items():
                rows[index].scores[question.key] = logprobs
    return rows


def label_row(truth: Truth, target: Field, pick: int, members: Sequence[Any] = ()) -> None:
    option = target.options[pick]
    if option is not STATED:
        value = None if option is ABSENT else option
    elif isinstance(target, SetField):
        value = list(members)
    else:
        value = {} if isinstance(target, ObjectField) else _LABEL
    truth.picks[target], truth.values[target] = pick, value


def _unpack_labels(stored: FieldLabels, target: Field, rows: Sequence[KeptRow]) -> None:
    picks = {name: pick for pick, name in enumerate(option_names(target.options))}
    members = (
        dict(zip(option_names(target.members), target.members, strict=True)) if isinstance(target, SetField) else {}
    )
    for row, before, held in zip(rows, stored.picks.tolist(), stored.held, strict=True):
        if before != UNKNOWN and stored.options[before] in picks and target.applies(row.truth.picks):
            names = (stored.members[index] for index in np.flatnonzero(held))
            label_row(row.truth, target, picks[stored.options[before]], [members[n] for n in names if n in members])


def _unpack_outcomes(stored: ValueOutcomes, target: Field, rows: Sequence[KeptRow], with_scores: bool) -> None:
    for row, probability, right, stated in zip(rows, stored.probability, stored.right, stored.stated, strict=True):
        written = None if np.isnan(probability) else Written(_LABEL if right else _MISTAKE, float(probability))
        if not np.isnan(stated):
            row.copies[target] = Copy(float(stated), written)
        elif written and with_scores:
            row.written[target] = written


def _moved(stored: SomeScores, before: Sequence[str], after: Sequence[str], filler: Any) -> dict[int, Floats]:
    """By row, under the options `after`. A row whose likeliest option is gone says nothing of the others."""
    places = {name: column for column, name in enumerate(before)}
    columns = np.array([places.get(name, UNKNOWN) for name in after])
    logprobs = log_softmax(np.where(columns == UNKNOWN, filler, stored.logprobs[:, columns]).astype(np.float64))
    is_left = np.isin(stored.logprobs.argmax(axis=1), columns)
    return dict(zip(stored.rows[is_left].tolist(), logprobs[is_left], strict=True))
