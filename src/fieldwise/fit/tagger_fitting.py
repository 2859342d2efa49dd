"""Trains a tagger for the strings whose labels stand in their texts, and scores it on rows that it has not seen."""

from collections.abc import Mapping
from typing import Any, NamedTuple

import numpy as np

from fieldwise.core.progress import progress
from fieldwise.fit.head_fitting import FEWEST_LABELS, Examples
from fieldwise.labels.truth import Truth
from fieldwise.learn.tagging import Tagger, tags_of, tokens_of, train_tagger
from fieldwise.read.tagging import Copy, CopyReader, FieldTagger
from fieldwise.schema.fields import OpenField
from fieldwise.schema.plan import Plan

_FEWEST_ROWS, _MOST_TOKENS = 100, 100_000
_NEARLY_ALL = 0.9
_FOLDS = 4


class Tagged(NamedTuple):
    tagger: Tagger
    copies: dict[OpenField, dict[int, Copy]]  # by validation row, from a tagger that was trained without it


def fit_tagger(plan: Plan, examples: Examples) -> Tagged | None:
    texts, truths = examples.texts, examples.truths
    if (tagging := examples.kept.tagging) and any(old.copies for old in examples.textless.values()):
        return _kept_tagger(plan, tagging, examples)
    labelled = [row for row, truth in enumerate(truths) if truth.values and row not in examples.textless]
    fields = [f for f in plan.fields if isinstance(f, OpenField) and _is_copied(plan, f, examples, labelled)]
    if not fields or len(labelled) < _FEWEST_ROWS:
        return None
    sizes = np.cumsum([len(tokens_of(texts[row])) for row in labelled])
    usable = [row for row in labelled[: np.searchsorted(sizes, _MOST_TOKENS)] if truths[row].covers(frozenset(fields))]
    found = {row: tags_of(texts[row], [_string(truths[row], field) for field in fields]) for row in usable}
    if len(tags := {row: own for row, own in found.items() if own is not None}) < _FEWEST_ROWS:
        return None

    def trained(rows: list[int]) -> Tagger:
        return train_tagger([texts[row] for row in rows], [tags[row] for row in rows], len(fields))

    reader, copies = CopyReader(fields), {field: dict[int, Copy]() for field in fields}
    with progress("Training the tagger", _FOLDS + 1) as advance:
        for fold in range(_FOLDS):
            left_out = set(labelled[fold::_FOLDS])
            tagger = trained([row for row in tags if row not in left_out])
            for row in sorted(row for row in left_out if row < examples.validation):
                for field, copy in reader.read(tagger, texts[row]).items():
                    copies[field][row] = copy
            advance(1)
        return Tagged(trained(list(tags)), copies)


def _kept_tagger(plan: Plan, tagging: FieldTagger, examples: Examples) -> Tagged:
    """It cannot be trained again without its texts. A row that it has seen has its earlier copy, or none."""
    reader, earlier = CopyReader.of(plan, tagging), {old.digest: old for old in examples.kept.rows}
    copies = {field: dict[int, Copy]() for field in reader.fields}
    for row in (row for row in range(examples.validation) if examples.truths[row].values):
        if row in examples.textless:
            found: Mapping[Any, Copy] = examples.textless[row].copies
        else:
            found = {} if examples.digests[row] in earlier else reader.read(tagging.tagger, examples.texts[row])
        for field in (field for field in copies if field in found):
            copies[field][row] = found[field]
    return Tagged(tagging.tagger, copies)


def _string(truth: Truth, field: OpenField) -> str | None:
    value = truth.values.get(field)
    return value if isinstance(value, str) else None


def _is_copied(plan: Plan, field: OpenField, examples: Examples, labelled: list[int]) -> bool:
    """The model keeps a field that others depend on, and a required one for which no piece of a text need be valid."""
    is_needed = any(field in needed.walk() for other in plan.fields for needed in other.needs)
    is_coupled = any(field in coupling.fields for coupling in plan.couplings)
    takes_any = field.schema in ({"type": ["string"]}, {"type": ["string"], "minLength": 1})
    if is_needed or is_coupled or (len(field.options) == 1 and not takes_any):
        return False
    known = [row for row in labelled if examples.truths[row].covers(frozenset([field]))]
    stated = [row for row in known if examples.truths[row].values.get(field) is not None]
    copied = sum((_string(examples.truths[row], field) or "\0") in examples.texts[row] for row in stated)
    return len(known) >= _NEARLY_ALL * len(labelled) and copied >= max(_NEARLY_ALL * len(stated), FEWEST_LABELS)
