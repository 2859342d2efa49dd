"""Which fields `confidence` and the error bound are about, where the caller names none."""

from collections.abc import Iterable, Mapping
from itertools import pairwise
from statistics import median
from typing import Any

from fieldwise.schema.fields import Field, OpenField
from fieldwise.schema.mentions import asks_for_prose
from fieldwise.schema.plan import Plan
from fieldwise.values.copies import spaced_words

_MOST_WORDS = 8  # of a value that is composed, and not copied
_COPIED_PAIRS = 0.7  # a copy has this share of its neighbouring words side by side in the text, even with a slip


def default_gate(plan: Plan) -> frozenset[Field]:
    """Every field that the model reads, but those that ask for prose and that nothing is computed from."""
    premises = plan.with_needs(plan.computed)
    return frozenset(field for field in plan.fields if field in premises or not asks_for_prose(field))


def labelled_gate(
    gate: frozenset[Field], texts: Iterable[str], labels: Iterable[Mapping[Field, Any]]
) -> frozenset[Field]:
    """Less the plain strings that no row has a label for, or whose labels are prose."""
    rows = list(zip(texts, labels, strict=True))

    def is_left_out(field: Field) -> bool:
        known = [is_prose(values[field], text) for text, values in rows if values.get(field) is not None]
        return median(known) > 0.5 if known else not any(field in values for _, values in rows)

    return frozenset(f for f in gate if not (isinstance(f, OpenField) and f.is_prose and is_left_out(f)))


def is_prose(value: Any, text: str) -> bool:
    """A long value that was copied from the text, such as an address, is not."""
    if not isinstance(value, str) or len(value.split()) <= _MOST_WORDS:
        return False
    pairs, held = list(pairwise(spaced_words(value).split())), set(pairwise(spaced_words(text).split()))
    return sum(pair in held for pair in pairs) < _COPIED_PAIRS * len(pairs)
