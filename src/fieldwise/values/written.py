"""An open field's value, with what is known about it."""

from __future__ import annotations

from collections.abc import Mapping
from dataclasses import dataclass, field, replace
from typing import Any

Path = tuple[str | int, ...]

DOUBT = 0.5  # the share of its probability that a value keeps when it is flagged


@dataclass(frozen=True, slots=True)
class Relative:
    """Words that give a date by counting from another. `schema` is that of the date or date-time."""

    phrase: str
    schema: Mapping[str, Any]


@dataclass(frozen=True, slots=True)
class Written:
    """`probability` is that of the value, given that the field is stated."""

    value: Any
    probability: float
    cut_short: bool = False
    span: tuple[int, int] | None = None
    shows_span: bool = True  # false for a plain string, whose place serves only as evidence
    cells: Mapping[Path, Written] = field(default_factory=dict)  # the scalars inside an array or object
    unstated: float = 0.0  # for a required field, the chance that the text gives no value
    review: str | None = None  # a review code
    relative: Relative | None = None  # so that it can be counted again from another day
    is_imposed: bool = False  # where it starts or ends was not the model's own choice

    def spans(self) -> list[tuple[int, int]]:
        return [part.span for part in (self, *self.cells.values()) if part.span]

    def moved(self, offset: int) -> Written:
        """For a text that begins `offset` characters into another."""
        span = self.span and (self.span[0] + offset, self.span[1] + offset)
        return replace(self, span=span, cells={path: cell.moved(offset) for path, cell in self.cells.items()})
