"""The attention mask of a token tree."""

from collections.abc import Sequence

import numpy as np
from numpy.typing import NDArray

from fieldwise.core.tree import Group, Segment, token_count


def tree_visibility(earlier: Sequence[Segment], group: Group) -> NDArray[np.bool_]:
    """[group's tokens, earlier + group's tokens]: true where a token sees another. The prefix is left out.

    `earlier` holds every ancestor of the group but the prefix, parents first; it may hold others too.
    """
    past = token_count(earlier)
    new = token_count(group)
    visible = np.zeros((new, past + new), dtype=np.bool_)
    columns: dict[Segment, slice] = {}
    start = 0
    for segment in (*earlier, *group):
        columns[segment] = slice(start, start + len(segment.tokens))
        start += len(segment.tokens)
    for segment in group:
        own = columns[segment]
        rows = visible[own.start - past : own.stop - past]
        ancestor = segment.parent
        while ancestor is not None and ancestor.parent is not None:
            if columns[ancestor].start >= past:  # its last row already holds the rest of the path
                rows |= visible[columns[ancestor].stop - 1 - past]
                break
            rows[:, columns[ancestor]] = True
            ancestor = ancestor.parent
        rows[:, own] = np.tri(len(segment.tokens), dtype=np.bool_)
    return visible
