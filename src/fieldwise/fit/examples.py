"""The rows that a fit trains on: the labelled ones, and those that a teacher answers."""

from collections.abc import Mapping
from dataclasses import replace
from itertools import chain
from typing import NamedTuple

import numpy as np

from fieldwise.core.errors import RowError
from fieldwise.core.runtime import Embedder
from fieldwise.fit.head_fitting import FEWEST_LABELS, Examples, validation_rows
from fieldwise.fit.kept import Kept, KeptRow
from fieldwise.fit.teaching import SoftLabels, choose_rows, kept_soft_labels
from fieldwise.labels.splitting import Split, text_digest
from fieldwise.learn.heads import Singles
from fieldwise.learn.novelty import FEWEST_POINTS, MOST_POINTS, Familiar
from fieldwise.learn.tokens import MOST_TOKENS, are_short
from fieldwise.predict.pipeline import Pipeline
from fieldwise.read.features import in_batches, points_of
from fieldwise.schema.fields import OpenField
from fieldwise.schema.plan import Plan

_MOST_ROWS = 12_000  # a head's size, and its cost for each text, grow with its rows
_MOST_CANDIDATES = 4000  # unlabelled texts, among which the teacher's are chosen
_COMPARED_ROWS = 200  # labelled rows that the teacher reads too, which show how to correct it
_AMPLE_SAMPLE = 200  # with fewer sampled rows, the chosen ones help to weigh the heads' sources


class Gathered(NamedTuple):
    used: list[int]  # the row of each example
    examples: Examples
    familiar: Familiar
    failures: dict[int, RowError]
    notes: list[str]


def gather_examples(
    plan: Plan,
    embedder: Embedder | None,
    split: Split,
    teacher: Pipeline,
    kept: Kept,
    textless: Mapping[int, KeptRow],
    *,
    fills_gaps: bool,
) -> Gathered:
    """The examples are the labelled rows that validate, then the taught ones, then the other labelled ones.

    `textless` has the rows of the split that are known only from `kept`.
    """
    rows, notes = split.rows, []
    labelled, candidates = [*split.sampled, *split.chosen], split.unlabelled[:_MOST_CANDIDATES]
    if len(labelled) > _MOST_ROWS:
        notes.append(f"A random {_MOST_ROWS:,} of the {len(labelled):,} rows were used.")
    sampled = len(split.sampled) if len(split.sampled) >= FEWEST_LABELS else len(labelled)
    count = validation_rows(plan, len(split.sampled) if len(split.sampled) >= _AMPLE_SAMPLE else len(labelled))
    if kept.rows:  # rows are picked for a warm start to show new options, which a stacking without them would deny
        count = validation_rows(plan, len(labelled))
        first = split.sampled[: max(count - len(split.chosen), count // 2)]
        labelled = [*first, *split.chosen, *split.sampled[len(first) :]]
        sampled = len(first) if len(first) >= FEWEST_LABELS else sampled
    labelled = labelled[:_MOST_ROWS]
    taught_before = [row for row, old in textless.items() if not old.is_labelled][:_MOST_CANDIDATES]
    others = [candidates, taught_before, split.near_copies[:_MOST_CANDIDATES]]
    every = [*labelled, *chain(*others)]
    points = {row: old.point for row, old in textless.items()}
    if embedder and (texts := [rows.texts[row] for row in labelled if row not in textless]) and are_short(texts):
        # The heads will want their tokens, which come from the same pass. The embedder remembers both.
        in_batches("Embedding", texts, lambda batch: embedder.embed_tokens(batch, MOST_TOKENS)[0])
    if unread := [row for row in every if row not in textless]:
        points.update(zip(unread, points_of([rows.texts[row] for row in unread], embedder), strict=True))
    readable = [row for row in labelled[:count] if row not in textless]

    def stacked(chosen: list[int]) -> Singles:
        return np.array([points[row] for row in chosen])

    closed = frozenset(field for field in plan.fields if not isinstance(field, OpenField))
    wanting = [*candidates, *(row for row in readable if fills_gaps and not rows.truths[row].covers(closed))]
    answers: dict[int, SoftLabels | RowError] = {}
    if len(wanting) >= FEWEST_LABELS and any(question.field in closed for question in plan.questions):
        asked = [wanting[index] for index in choose_rows(stacked(wanting))]
        asked = list(dict.fromkeys([*asked, *readable[:_COMPARED_ROWS]]))
        answers = dict(zip(asked, kept_soft_labels(teacher, [rows.texts[row] for row in asked]), strict=True))
    elif labelled and (candidates or fills_gaps):
        notes.append(f"The teacher was not asked: it takes {FEWEST_LABELS} texts with no label for some choice.")
    failures = {row: answer for row, answer in answers.items() if not isinstance(answer, Mapping)}
    if failures and len(failures) == len(answers) and not labelled:
        raise next(iter(failures.values()))
    answers |= {row: textless[row].soft_labels for row in every if row in textless and textless[row].soft_labels}
    taught = [row for row in answers if row not in failures and not rows.is_labelled(row)]
    if taught and labelled:
        notes.append(f"The teacher answered {len(taught):,} more texts; the figures come from the labels alone.")
    used = [*labelled[:count], *taught, *labelled[count:]] or candidates[:1]
    examples = Examples(
        texts=[rows.texts[row] for row in used],
        truths=[rows.truths[row] for row in used],
        digests=[textless[row].digest if row in textless else text_digest(rows.texts[row]) for row in used],
        is_sampled=[rows.sampled[row] for row in used],
        points=stacked(used),
        kept=kept,
        textless={index: textless[row] for index, row in enumerate(used) if row in textless},
        soft_labels={
            index: answer for index, row in enumerate(used) if isinstance(answer := answers.get(row), Mapping)
        },
        validation=min(len(used), max(count + validation_rows(plan, len(taught)), 1)),
        sampled=sampled,
    )
    share = min(1.0, MOST_POINTS / len(every))
    known, *rest = (part[: int(share * len(part))] for part in (labelled, *others))
    shown = [*known, *chain(*rest)]
    familiar = Familiar.around(stacked(shown), len(known), by_words=embedder is None)
    is_given = np.array([row not in textless for row in shown], np.bool_)
    if not is_given.all() and min(is_given.sum(), split.sample_size) >= FEWEST_POINTS:
        familiar = replace(familiar, is_latest=is_given)
    return Gathered(used, examples, familiar, failures, notes)
