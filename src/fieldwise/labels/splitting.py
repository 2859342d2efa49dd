"""Which rows train, which validate and which only certify, so that no figure rests on a row that it was fitted on."""

import math
import unicodedata
from dataclasses import dataclass, replace

import numpy as np

from fieldwise.core.values import identity
from fieldwise.labels.labelled import Labelled
from fieldwise.labels.truth import Truth
from fieldwise.learn import bound
from fieldwise.schema.fields import Field

MOST_HELD_OUT = 0.7  # of the sample
_HELD_OUT = 0.4  # of the labelled rows


@dataclass(frozen=True, slots=True)
class Split:
    """Lists of rows, each in a random order. No two rows in them have the same text."""

    rows: Labelled  # each text's first row has what its copies knew
    calibration: list[int]  # of the sample, labelled or skipped; nothing is learnt from them
    sampled: list[int]  # the rest of the sample that has labels
    chosen: list[int]  # labelled, but picked for a reason
    unlabelled: list[int]
    skipped: int  # rows of the sample that lack a gated label
    sample_size: int
    notes: list[str]

    def is_fair(self, fewest: int) -> bool:
        """Whether enough of the rows that train were drawn at random to calibrate on."""
        return len(self.sampled) >= (fewest if self.chosen else 1)


def text_key(text: str) -> str:
    """Equal for copies, which may differ in letter case, spacing and a last full stop."""
    return " ".join(unicodedata.normalize("NFKC", text).casefold().split()).rstrip(".!? ") or text


def split_rows(rows: Labelled, gated: frozenset[Field], max_error: float | None) -> Split:
    rows, order = without_copies(rows)
    labelled = [row for row in order if rows.is_labelled(row)]
    sample = [row for row in order if rows.sampled[row]]
    calibration = []
    if max_error is not None and rows.censored.isdisjoint(gated):
        calibration = sample[: _held_out_count(len(sample), len(labelled), max_error)]
    held, notes = set(calibration), list(rows.notes)
    if copies := len(rows.texts) - len(order):
        notes.append(f"{copies:,} rows repeat another row's text, and each text counts once.")
    return Split(
        rows=rows,
        calibration=calibration,
        sampled=[row for row in labelled if rows.sampled[row] and row not in held],
        chosen=[row for row in labelled if not rows.sampled[row]],
        unlabelled=[row for row in order if not rows.is_labelled(row) and row not in held],
        skipped=sum(not rows.truths[row].covers(gated) for row in sample),
        sample_size=len(sample),
        notes=notes,
    )


def without_copies(rows: Labelled) -> tuple[Labelled, list[int]]:
    """One row for each text, in a random order. Where copies disagree, a random one of them is believed."""
    generator, copies = np.random.default_rng(0), dict[str, list[int]]()
    for row, text in enumerate(rows.texts):
        copies.setdefault(text_key(text), []).append(row)
    truths, sampled, groups = list(rows.truths), list(rows.sampled), list(copies.values())
    # Shuffling the texts and not the rows gives a text with many copies no better chance of coming first.
    order = [groups[index][0] for index in generator.permutation(len(groups))]
    for own in (own for own in groups if len(own) > 1):
        merged = Truth()
        for row in generator.permutation(own):
            other = rows.truths[row]
            if all(identity(merged.values[f]) == identity(other.values[f]) for f in _shared_leaves(merged, other)):
                merged = Truth(
                    other.picks | merged.picks, other.values | merged.values, other.defaults | merged.defaults
                )
        truths[own[0]], sampled[own[0]] = merged, any(rows.sampled[row] for row in own)
    return replace(rows, truths=truths, sampled=sampled), order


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
