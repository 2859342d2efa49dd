"""The items of a list: those that repeat, a count inside a name, and rows that are no items."""

import math
import re
from collections import Counter
from collections.abc import Collection, Iterator, Mapping, Sequence
from dataclasses import replace
from typing import Any

from fieldwise.core.values import identity
from fieldwise.schema.fields import OpenField
from fieldwise.values.places import places_of
from fieldwise.values.struck import Struck
from fieldwise.values.written import DOUBT, Path, Written

# A number on the other side of the sign makes a size, as in "2 x 4 timber" and "Frame 10 x 15".
_COUNT_FIRST = re.compile(r"(?P<count>\d{1,9}) ?(?:[xX] |× ?)(?P<name>[^\d\s].*)")
# A capital X after a name is a model's name, as in "Laptop X1".
_COUNT_LAST = re.compile(r"(?P<name>.*[^\d\s])(?: x| ?×) ?(?P<count>\d{1,9})")
_TOTAL = re.compile(
    r"(?:(?:grand|sub|sous|net|gross|order|invoice)[ -]?)?"
    r"(?:total[es]?|(?:zwischen|gesamt|end)?sum(?:me|ma)?|gesamt(?:betrag|ergebnis)?|totaal|合計|小計|合计|总计|итого)"
    r"(?: (?:g[eé]n[eé]ral|due|amount|net|gross|ht|ttc|(?:in|ex)cl\w*\.? \w+))?(?: ?\([^()]*\))?\s*:?",
    re.IGNORECASE,
)
_ROUNDING = 0.005


def scalars(value: Any, path: Path = ()) -> Iterator[tuple[Path, Any]]:
    """In the order in which JSON writes them."""
    if isinstance(value, dict | list):
        for step, item in value.items() if isinstance(value, dict) else enumerate(value):
            yield from scalars(item, (*path, step))
    else:
        yield path, value


def repeats(field: OpenField, items: list[Any], text: str) -> list[int]:
    """The items that a list has more often than the text does, beyond those that `minItems` needs."""
    seen: Counter[str] = Counter()
    found = []
    for index, item in enumerate(items):
        seen[key := identity(item)] += 1
        if seen[key] > 1 and (words := [cell for _, cell in scalars(item) if isinstance(cell, str)]):
            may_recur = field.is_span or not isinstance(item, str)
            if not may_recur or seen[key] > len(places_of(max(words, key=len), text)):
                found.append(index)
    return found[: max(len(items) - field.schema.get("minItems", 0), 0)] if "prefixItems" not in field.schema else []


def without_count(name: str, row: Sequence[Any]) -> str:
    """The "Lamp" of "2 x Lamp" or "Lamp x 2", where another cell of its row holds the 2. Otherwise `name` itself."""
    found = _COUNT_FIRST.fullmatch(name) or _COUNT_LAST.fullmatch(name)
    is_held = found and any(cell == int(found["count"]) and not isinstance(cell, bool) for cell in row)
    return found["name"] if found and is_held else name


def names_total(cell: Any) -> bool:
    return isinstance(cell, str) and _TOTAL.fullmatch(cell.strip()) is not None


def only_items(field: OpenField, written: Written, struck: Struck) -> Written:
    """Leaves out struck items, and a row of totals that adds up. One that only says "Total" is flagged."""
    wants_totals = bool(field.path) and re.search(r"total|sum", field.path[-1], re.IGNORECASE)
    cells, dropped = dict(written.cells), list[int]()
    by_item: dict[str | int, dict[Path, Written]] = {}
    for path, cell in cells.items():
        by_item.setdefault(path[0], {})[path] = cell
    for index, item in enumerate(written.value):
        row = by_item.get(index, {})
        spans = [cell.span for cell in row.values() if cell.span]
        labels = [path for path, cell in row.items() if len(path) == 2 and names_total(cell.value)]
        if spans and all(map(struck.around, spans)):
            dropped.append(index)
        elif labels and index and _numbers(item) and not wants_totals:
            if _adds_up(item, [above for at, above in enumerate(written.value[:index]) if at not in dropped]):
                dropped.append(index)
            else:
                label = cells[labels[0]]
                cells[labels[0]] = replace(label, probability=label.probability * DOUBT, review="ambiguous_value")
    if "prefixItems" in field.schema or len(written.value) - len(dropped) < field.schema.get("minItems", 0):
        return replace(written, cells=cells, review="ambiguous_value" if dropped else None)
    return without_items(written.value, cells, dropped)


def _numbers(item: Any) -> dict[str, float]:
    cells = item.items() if isinstance(item, dict) else ()
    return {name: cell for name, cell in cells if isinstance(cell, int | float) and not isinstance(cell, bool)}


def _adds_up(total: Any, items: list[Any]) -> bool:
    """Whether its largest number is the sum of a column above, or of two columns' products, such as count and price."""
    rows, amount = [_numbers(item) for item in items], max(_numbers(total).values(), key=abs)
    names = list(dict.fromkeys(name for row in rows for name in row))
    sums = [sum(row.get(name, 0) for row in rows) for name in names]
    sums += [sum(row.get(a, 1) * row.get(b, 1) for row in rows) for a in names for b in names if a < b]
    return any(abs(amount - column) < _ROUNDING for column in sums)


def without_items(items: list[Any], cells: Mapping[Path, Written], dropped: Collection[int]) -> Written:
    kept = [index for index in range(len(items)) if index not in dropped]
    moved: dict[str | int, int] = {index: place for place, index in enumerate(kept)}
    cells = {(moved[path[0]], *path[1:]): cell for path, cell in cells.items() if path[0] in moved}
    return Written([items[index] for index in kept], math.prod(c.probability for c in cells.values()), cells=cells)
