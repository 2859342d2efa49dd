"""Joins the rows that an earlier task kept to those of this fit, and packs them all for the next."""

from collections import Counter
from collections.abc import Collection, Sequence
from dataclasses import replace

import numpy as np

from fieldwise.core.runtime import Embedder
from fieldwise.fit import kept as packing
from fieldwise.fit.fitting import Learnt
from fieldwise.fit.head_fitting import Examples
from fieldwise.fit.kept import Kept, KeptRow, option_names, unpack_rows
from fieldwise.fit.recovering import recover_rows
from fieldwise.labels.labelled import Labelled
from fieldwise.labels.splitting import Split, text_digest
from fieldwise.labels.truth import Truth, is_answer
from fieldwise.learn.heads import EMBEDDING, HIDDEN, Singles
from fieldwise.learn.softmax import Floats
from fieldwise.read.task import Task
from fieldwise.read.training_set import TrainingSet
from fieldwise.schema.fields import ChoiceField, Field, OpenField
from fieldwise.schema.plan import Plan

_UNLIKE = 0.3  # so much more of the earlier rows than chance would leave have answers that no new row has


def kept_by(start: Task, task: Task, embedder: Embedder | None, texts: Sequence[str]) -> Kept:
    """What of `start` still means something under `task`. The notes say what does not."""
    assert start.fitted is not None
    fitted, stored, plan, notes = start.fitted, start.fitted.training_set, task.plan, []
    is_same_model = start.model == task.model and fitted.whole_texts
    if stored is None:
        rows = recover_rows(fitted, start.plan, plan, embedder, texts)
        notes.append(
            "The earlier task kept no rows, so their labels were worked out from its heads. A few may be wrong, and "
            "their words and the calibration are lost; if you have its files, give them too."
        )
    else:
        adapters = {(t.wording.adapter, t.effort) if t.wording and t.wording.adapter else None for t in (start, task)}
        is_same_reading = len(adapters) == 1 and not start.stale
        rows = unpack_rows(stored, plan, with_scores=is_same_model and is_same_reading)
        if is_same_model and not is_same_reading and stored.read:
            notes.append("The earlier task read with another adapter, effort or prompt, so its scores are left behind.")
    rows = [row for row in rows if row.is_labelled or row.soft_labels]
    if not is_same_model:
        for row in rows:
            row.vectors.pop(HIDDEN, None)
        notes.append("The earlier task read with another model, so its hidden states and scores are left behind.")
    keys = {field.key for field in plan.fields if isinstance(field, OpenField)}
    tagging = fitted.tagging if stored and fitted.tagging and keys.issuperset(fitted.tagging.fields) else None
    if fitted.tagging and tagging is None:
        notes.append("The earlier task's tagger is left behind; it is trained again only from texts.")
    return Kept(
        rows,
        stored.anchors if stored else fitted.heads.anchors,
        {key: cue.vector for key, cue in stored.cues.items()} if stored else {},
        tagging,
        is_approximate=bool(stored and (stored.is_approximate or start.wording != task.wording)),
        notes=[f"{len(rows):,} rows were kept from the earlier task.", *notes, *_losses(start.plan, plan, rows)],
    )


def _losses(before: Plan, plan: Plan, rows: Sequence[KeptRow]) -> list[str]:
    known = {field for row in rows for field in row.truth.values}
    taught = {key for row in rows for key in row.soft_labels}
    known |= {question.field for question in plan.questions if question.key in taught}
    notes = []
    if unknown := [field.pointer for field in plan.fields if is_answer(field) and field not in known]:
        notes.append(f"The kept rows say nothing of {', '.join(unknown)}.")
    options = {field.key: option_names(field.options) for field in plan.fields}
    for field in (field for field in before.fields if isinstance(field, ChoiceField) and field.key in options):
        if lost := [name for name in option_names(field.options) if name not in options[field.key]]:
            notes.append(f"{field.pointer} has lost {', '.join(lost[:5])}, so the kept rows with that label lack one.")
    return notes


def hidden_states_of(earlier: Task, task: Task) -> dict[int, Singles]:
    """By the text's digest."""
    stored = earlier.fitted and earlier.fitted.training_set
    if not stored or HIDDEN not in stored.spaces or earlier.model != task.model:
        return {}
    return dict(zip(stored.digests.tolist(), stored.spaces[HIDDEN].vectors(), strict=False))


def with_kept_labels(rows: Labelled, kept: Kept, gate: Collection[Field]) -> Labelled:
    """A row that is given again has its earlier labels, but for those that it now gives itself."""
    by_digest = {row.digest: row for row in kept.rows}
    earlier = [by_digest.get(text_digest(text)) for text in rows.texts]
    truths = [_overlaid(old.truth, truth) if old else truth for old, truth in zip(earlier, rows.truths, strict=True)]
    sampled = [
        old.sampled if old and old.is_labelled else flag for old, flag in zip(earlier, rows.sampled, strict=True)
    ]
    fair = [truth for truth, flag in zip(truths, sampled, strict=True) if flag]
    before = [row.truth for row in kept.rows if row.sampled] or [row.truth for row in kept.rows]
    choices = (field for field in gate if isinstance(field, ChoiceField))
    if skewed := sorted(field.pointer for field in choices if _misses_answers(field, fair, before)):
        note = (
            f"The new rows lack answers to {', '.join(skewed)} that were common before, so they are taken as picked, "
            "and not as a random sample: they train, and certify nothing."
        )
        sampled = [bool(old and old.sampled) for old in earlier]
        return replace(rows, truths=truths, sampled=sampled, notes=[*rows.notes, note])
    return replace(rows, truths=truths, sampled=sampled)


def _overlaid(old: Truth, new: Truth) -> Truth:
    merged = Truth(dict(new.picks), dict(new.values), new.defaults)
    for field, pick in old.picks.items():  # an object comes before its fields
        if field not in merged.picks and field.applies(merged.picks) and not isinstance(field, OpenField):
            merged.picks[field], merged.values[field] = pick, old.values[field]
    return merged


def _misses_answers(field: Field, new: Sequence[Truth], old: Sequence[Truth]) -> bool:
    """A random sample misses about the share of answers that it has only once (Good and Turing)."""
    now, before = (Counter(truth.picks[field] for truth in truths if field in truth.picks) for truths in (new, old))
    if not now or not before:
        return False
    missed = sum(count for pick, count in before.items() if pick not in now) / before.total()
    return missed > list(now.values()).count(1) / now.total() + _UNLIKE


def with_kept_rows(split: Split, kept: Kept) -> tuple[Split, dict[int, KeptRow]]:
    """Those that were not given again become further rows, with empty texts. Also those, by their new numbers."""
    rows = split.rows
    digests = list(map(text_digest, rows.texts))
    given, labelled = set(digests), {digest for row, digest in enumerate(digests) if rows.is_labelled(row)}
    wanted = (row for row in kept.rows if row.digest not in (labelled if row.is_labelled else given))
    added = dict(enumerate(wanted, len(digests)))
    digests += [row.digest for row in added.values()]
    rows = replace(
        rows,
        texts=[*rows.texts, *("" for _ in added)],
        truths=[*rows.truths, *(row.truth for row in added.values())],
        places=[*rows.places, *("a kept row" for _ in added)],
        sampled=[*rows.sampled, *(row.sampled for row in added.values())],
    )

    def joined(rows_given: list[int], *, sampled: bool) -> list[int]:
        more = [index for index, row in added.items() if row.is_labelled and row.sampled == sampled]
        return sorted([*rows_given, *more], key=digests.__getitem__)

    known = {row.digest for row in added.values()}
    split = replace(
        split,
        rows=rows,
        sampled=joined(split.sampled, sampled=True),
        chosen=joined(split.chosen, sampled=False),
        unlabelled=[row for row in split.unlabelled if digests[row] not in known],
        notes=[*split.notes, *kept.notes],
    )
    return split, added


def training_set(plan: Plan, examples: Examples, learnt: Learnt) -> TrainingSet:
    features, sample = learnt.features, learnt.sample
    taught: dict[str, dict[int, Floats]] = {}
    for row, soft_labels in examples.soft_labels.items():
        for key, logprobs in soft_labels.items():
            taught.setdefault(key, {})[row] = logprobs
    read = {
        question.key: {row: scores.logprobs for row, scores in by_row.items()}
        for question, by_row in sample.scores.items()
        if by_row
    }
    return TrainingSet(
        digests=np.array(examples.digests, np.int64),
        sampled=np.array(examples.is_sampled, np.bool_),
        points=examples.points.astype(np.float16),
        terms=packing.pack_terms(features.heads.terms, features.terms),
        spaces={source: space for source, space in features.heads.spaces.items() if source != EMBEDDING},
        anchors=features.heads.anchors,
        cues=features.cues,
        labels={field.key: packing.pack_labels(field, examples.truths) for field in plan.fields},
        taught={key: packing.pack_scores(by_row) for key, by_row in taught.items()},
        read={key: packing.pack_scores(by_row) for key, by_row in read.items()},
        values={
            field.key: packing.pack_outcomes(field, examples.truths, written, learnt.copies.get(field, {}))
            for field, written in sample.written.items()
        },
        is_approximate=examples.has_approximate_scores,
    )
