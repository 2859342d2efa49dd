"""Reads rows back out of the heads of a task that kept none: each point of a ridge regression shows its own label."""

from collections.abc import Sequence
from zlib import crc32

import numpy as np

from fieldwise.core.runtime import Embedder
from fieldwise.fit.kept import KeptRow, kind_of, label_row, option_names
from fieldwise.labels.truth import Truth
from fieldwise.learn.heads import EMBEDDING, WORDS, Head, Heads, gaussian
from fieldwise.learn.softmax import FLOOR, Indexes
from fieldwise.learn.training import UNKNOWN
from fieldwise.read.features import points_of
from fieldwise.read.fitted import Fitted
from fieldwise.read.retrieval import option_texts
from fieldwise.schema.fields import ChoiceField, OpenField, SetField
from fieldwise.schema.plan import Plan

_SAME = 0.995  # the cosine of a text with its own stored point is above this
_BLOCK = 1000


def recover_rows(
    fitted: Fitted, before: Plan, plan: Plan, embedder: Embedder | None, texts: Sequence[str]
) -> list[KeptRow]:
    """But for those among `texts`. They have no words, and count as chosen, since their labels are not certain."""
    heads = fitted.heads
    if embedder is None or EMBEDDING not in heads.spaces:
        return []
    vectors = {source: space.vectors() for source, space in heads.spaces.items()}
    points = vectors.pop(EMBEDDING)
    rows = [KeptRow(crc32(point.tobytes()) << 31, Truth(), False, point) for point in points]
    for index, row in enumerate(rows):
        row.vectors = {source: each[index] for source, each in vectors.items()}
    _label(rows, fitted, before, plan)
    names = [name for f in before.fields if isinstance(f, ChoiceField) for name in option_texts(f)]  # examples too
    given = points_of([*texts, *names], embedder)
    return [row for row in rows if (given @ row.point).max() < _SAME]


def _label(rows: Sequence[KeptRow], fitted: Fitted, before: Plan, plan: Plan) -> None:
    earlier = {question.key: question for question in before.questions}
    for question in plan.questions:
        key, target, head = question.key, question.field, fitted.heads.by_question.get(question.key)
        is_taught = key in fitted.uncalibrated
        if head is None or head.by_text is None or (is_taught and key in fitted.branches):
            continue
        if isinstance(target, OpenField) or kind_of(target) != kind_of(earlier[key].field):
            continue
        picks = {name: pick for pick, name in enumerate(option_names(question.options))}
        names = option_names(earlier[key].options)
        for row, found in zip(rows, _labels(fitted.heads, head).tolist(), strict=True):
            if found == UNKNOWN or (pick := picks.get(names[found])) is None:
                continue
            if is_taught:
                row.soft_labels[key] = np.where(np.arange(len(picks)) == pick, 0.0, FLOOR)
            elif question.member is None:
                label_row(row.truth, target, pick)
            elif isinstance(target, SetField) and row.truth.picks.get(target, 0) == 0:
                added = [target.members[question.member]] if pick == 0 else []
                label_row(row.truth, target, 0, [*row.truth.values.get(target, ()), *added])


def _labels(heads: Heads, head: Head) -> Indexes:
    """The targets are (kernel + penalty) @ duals. The words' kernel is lost but for its diagonal, which is ones."""
    assert head.by_text is not None
    scores = head.offsets + 2 * head.by_text
    for space in (heads.spaces[source] for source in head.sources if source != WORDS):
        for start in range(0, len(scores), _BLOCK):
            block = slice(start, start + _BLOCK)
            kernel = gaussian(space.wide[block] @ space.wide.T, space.squares[block, None], space.squares)
            scores[block] += kernel @ head.by_text
    return np.where(head.by_text.any(axis=1), head.seen[scores.argmax(axis=1)], UNKNOWN)
