"""Which rows train, which validate and which only certify, so that no figure rests on a row that it was fitted on."""

import hashlib
import math
import unicodedata
from collections.abc import Collection
from dataclasses import dataclass, replace

import numpy as np

from fieldwise.core.values import identity
from fieldwise.labels.labelled import Labelled
from fieldwise.labels.truth import Truth
from fieldwise.learn import bound
from fieldwise.learn.copies import near_copies
from fieldwise.schema.fields import Field

MOST_HELD_OUT = 0.7  # of the sample
_HELD_OUT = 0.4  # of the labelled rows
_MOST_COMPARED = 20_000  # for near copies; a fit uses fewer


@dataclass(frozen=True, slots=True)
class Split:
    """Lists of rows, each in a random order. No two rows in them have the same text."""

    rows: Labelled  # each text's first row has what its copies knew
    calibration: list[int]  # of the sample, labelled or skipped; nothing is learnt from them
    sampled: list[int]  # the rest of the sample that has labels
    chosen: list[int]  # labelled, but picked for a reason
    unlabelled: list[int]
    near_copies: list[int]  # of rows in the lists above; they only show what texts are usual
    skipped: int  # rows of the sample that lack a gated label
    sample_size: int  # of the rows that could certify
    unasked: frozenset[Field]  # gated, and with no label in some file, whose rows therefore only train
    notes: list[str]

    def is_fair(self, fewest: int) -> bool:
        """Whether enough of the rows that train were drawn at random to calibrate on."""
        return len(self.sampled) >= (fewest if self.chosen else 1)


def text_key(text: str) -> str:
    """Equal for copies, which may differ in letter case, spacing and a last full stop."""
    return " ".join(unicodedata.normalize("NFKC", text).casefold().split()).rstrip(".!? ") or text


def text_digest(text: str) -> int:
    """What a task knows a row by. It also orders the rows, so more labels leave the earlier ones on their side."""
    digest = hashlib.blake2b(text_key(text).encode(errors="surrogatepass"), digest_size=8).digest()
    return int.from_bytes(digest) >> 1


def split_rows(
    rows: Labelled, gated: frozenset[Field], max_error: float | None, trained: Collection[int] = ()
) -> Split:
    """`trained` has the digests of rows that have been learnt from already, which can test nothing."""
    unasked = _unasked(rows, gated)
    asked = {
        text_key(text)
        for text, fields, flag in zip(rows.texts, unasked, rows.sampled, strict=True)
        if flag and not fields
    }
    rows, distinct = without_copies(rows)
    order, notes = _without_near_copies(rows, distinct), list(rows.notes)
    labelled = [row for row in order if rows.is_labelled(row)]
    sample = [
        row for row in order if text_key(rows.texts[row]) in asked and text_digest(rows.texts[row]) not in trained
    ]
    calibration = []
    if max_error is not None and rows.censored.isdisjoint(gated):
        calibration = sample[: _held_out_count(len(sample), len(labelled), max_error)]
    held, counted = set(calibration), set(order)
    if copies := len(rows.texts) - len(distinct):
        notes.append(f"{copies:,} rows repeat another row's text, and each text counts once.")
    if copies := len(distinct) - len(order):
        notes.append(
            f"{copies:,} rows are near copies of another with the same labels, and each such text counts once."
        )
    return Split(
        rows=rows,
        calibration=calibration,
        sampled=[row for row in labelled if rows.sampled[row] and row not in held],
        chosen=[row for row in labelled if not rows.sampled[row]],
        unlabelled=[row for row in order if not rows.is_labelled(row) and row not in held],
        near_copies=[row for row in distinct if row not in counted],
        skipped=sum(not rows.truths[row].covers(gated) for row in sample),
        sample_size=len(sample),
        unasked=frozenset().union(*unasked),
        notes=notes,
    )


def _unasked(rows: Labelled, gated: frozenset[Field]) -> list[frozenset[Field]]:
    """For each row, the gated fields that its whole file lacks. Nobody skipped those: the file is older than they."""
    found: list[frozenset[Field]] = []
    for _, count in rows.files or [("", len(rows.texts))]:
        truths = [rows.truths[row] for row in range(len(found), len(found) + count) if rows.is_labelled(row)]
        absent = gated.difference(*(truth.values for truth in truths))
        found += [frozenset(f for f in absent if not all(truth.covers(frozenset([f])) for truth in truths))] * count
    return found


def without_copies(rows: Labelled) -> tuple[Labelled, list[int]]:
    """One row for each text, in a random order. Where copies disagree, a random one of them is believed."""
    generator, copies = np.random.default_rng(0), dict[int, list[int]]()
    for row, text in enumerate(rows.texts):
        copies.setdefault(text_digest(text), []).append(row)
    truths, sampled = list(rows.truths), list(rows.sampled)
    for group in (group for group in copies.values() if len(group) > 1):
        merged = Truth()
        for row in generator.permutation(group):
            if _agree(merged, other := rows.truths[row]):
                merged = Truth(
                    other.picks | merged.picks, other.values | merged.values, other.defaults | merged.defaults
                )
        truths[group[0]], sampled[group[0]] = merged, any(rows.sampled[row] for row in group)
    # Ordering the texts and not the rows gives a text with many copies no better chance of coming first.
    return replace(rows, truths=truths, sampled=sampled), [copies[digest][0] for digest in sorted(copies)]


def _without_near_copies(rows: Labelled, order: list[int]) -> list[int]:
    """Texts that are alike and have other labels teach the difference, and all stay."""
    compared = [row for row in order if rows.sampled[row] or rows.is_labelled(row)][:_MOST_COMPARED]
    compared.sort(key=lambda row: (not rows.sampled[row], -len(rows.truths[row].values)))  # the first one stays
    dropped = set()
    for later, earlier in near_copies([rows.texts[row] for row in compared]) if compared else ():
        copy, first = rows.truths[compared[later]], rows.truths[compared[earlier]]
        if (copy.values.keys() <= first.values.keys() or not first.values) and _agree(copy, first):
            dropped.add(compared[later])
    return [row for row in order if row not in dropped]


def _agree(first: Truth, second: Truth) -> bool:
    return all(identity(first.values[f]) == identity(second.values[f]) for f in _shared_leaves(first, second))


def _shared_leaves(first: Truth, second: Truth) -> list[Field]:
    shared = first.values.keys() & second.values.keys()
    return [f for f in shared if not (isinstance(first.values[f], dict) and isinstance(second.values[f], dict))]


def labels_needed(held_out: int, sampled_share: float, max_error: float) -> int | None:
    """How many labelled rows it takes for `fit` to hold so many out. None where it never would."""
    total = math.ceil(held_out / min(_HELD_OUT, MOST_HELD_OUT * sampled_share))
    return total if _held_out_count(total, total, max_error) >= held_out else None


def _held_out_count(sample: int, labelled: int, max_error: float) -> int:
    """None are held out where so few could prove nothing."""
    fewest = bound.fewest_rows(max_error)
    count = min(max(fewest, round(_HELD_OUT * labelled)), max(400, 20 * fewest), int(MOST_HELD_OUT * sample))
    return count if count >= fewest else 0
