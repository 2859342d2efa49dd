"""The rows that a fit trains on: the labelled ones, and those that a teacher answers."""

from collections.abc import Mapping
from typing import NamedTuple

import numpy as np

from fieldwise.core.errors import RowError
from fieldwise.core.runtime import Embedder
from fieldwise.fit.head_fitting import FEWEST_LABELS, Examples, validation_rows
from fieldwise.fit.teaching import SoftLabels, choose_rows, kept_soft_labels
from fieldwise.labels.splitting import Split
from fieldwise.learn.heads import Singles
from fieldwise.learn.novelty import MOST_POINTS, Familiar
from fieldwise.predict.pipeline import Pipeline
from fieldwise.read.features import points_of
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
    plan: Plan, embedder: Embedder | None, split: Split, teacher: Pipeline, *, fills_gaps: bool
) -> Gathered:
    """The examples are the labelled rows that validate, then the taught ones, then the other labelled ones."""
    rows, notes = split.rows, []
    labelled, candidates = [*split.sampled, *split.chosen], split.unlabelled[:_MOST_CANDIDATES]
    if len(labelled) > _MOST_ROWS:
        notes.append(f"A random {_MOST_ROWS:,} of the {len(labelled):,} rows were used.")
    labelled = labelled[:_MOST_ROWS]
    count = validation_rows(plan, len(split.sampled) if len(split.sampled) >= _AMPLE_SAMPLE else len(labelled))
    every = [*labelled, *candidates]
    points = dict(zip(every, points_of([rows.texts[row] for row in every], embedder), strict=True))

    def stacked(chosen: list[int]) -> Singles:
        return np.array([points[row] for row in chosen])

    closed = frozenset(field for field in plan.fields if not isinstance(field, OpenField))
    wanting = [*candidates, *(row for row in labelled[:count] if fills_gaps and not rows.truths[row].covers(closed))]
    answers: dict[int, SoftLabels | RowError] = {}
    if len(wanting) >= FEWEST_LABELS and any(question.field in closed for question in plan.questions):
        asked = [wanting[index] for index in choose_rows(stacked(wanting))]
        asked = list(dict.fromkeys([*asked, *labelled[: min(count, _COMPARED_ROWS)]]))
        answers = dict(zip(asked, kept_soft_labels(teacher, [rows.texts[row] for row in asked]), strict=True))
    elif labelled and (candidates or fills_gaps):
        notes.append(f"The teacher was not asked: it takes {FEWEST_LABELS} texts with no label for some choice.")
    failures = {row: answer for row, answer in answers.items() if not isinstance(answer, Mapping)}
    if failures and len(failures) == len(answers) and not labelled:
        raise next(iter(failures.values()))
    taught = [row for row in answers if row not in failures and not rows.is_labelled(row)]
    if taught and labelled:
        notes.append(f"The teacher answered {len(taught):,} more texts; the figures come from the labels alone.")
    used = [*labelled[:count], *taught, *labelled[count:]] or candidates[:1]
    examples = Examples(
        texts=[rows.texts[row] for row in used],
        truths=[rows.truths[row] for row in used],
        embeddings=stacked(used) if embedder else None,
        soft_labels={
            index: answer for index, row in enumerate(used) if isinstance(answer := answers.get(row), Mapping)
        },
        validation=min(len(used), max(count + validation_rows(plan, len(taught)), 1)),
        sampled=len(split.sampled) if len(split.sampled) >= FEWEST_LABELS else len(labelled),
    )
    share = min(1.0, MOST_POINTS / len(every))
    known, others = labelled[: int(share * len(labelled))], candidates[: int(share * len(candidates))]
    familiar = Familiar.around(stacked([*known, *others]), len(known), by_words=embedder is None)
    return Gathered(used, examples, familiar, failures, notes)
