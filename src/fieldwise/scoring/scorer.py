"""The seam between all that can answer and all that asks."""

from collections.abc import Callable, Collection, Generator, Mapping, Sequence
from dataclasses import dataclass, field
from typing import Protocol

from fieldwise.core.errors import RowError
from fieldwise.core.results import Usage
from fieldwise.engine.trie import Scores
from fieldwise.schema.fields import Field, Question
from fieldwise.scoring.reading import Reading
from fieldwise.scoring.spec import TaskSpec

BATCH_TEXTS = 32  # the most requests that a scorer is given at once

Readings = Generator[Reading | RowError, None, None]


@dataclass(frozen=True, slots=True)
class Request:
    """One text. The last four are for scorers that read with a model, from the wrappers around them and from `fit`."""

    text: str
    cancelled: Callable[[], bool] | None = None  # asked between passes; true ends the call with `CancelledError`
    usage: Usage = field(default_factory=Usage)
    given: Mapping[str, Scores] = field(default_factory=dict)  # by question key: these are not asked
    revise: Callable[[Question, Scores], Scores] | None = None  # applied to the others, before anything is picked
    as_unfitted: Collection[Field] = ()  # open fields that neither of those touches
    only: Collection[Field] | None = None  # the rest may be left unread, so the reading serves for no result

    def weighs(self, spec: TaskSpec, field: Field) -> bool:
        """Whether an open field is weighed again once it is written: not where a fit says what is stated."""
        return bool(spec.profile.asking) and (field in self.as_unfitted or (self.revise is None and not self.given))


class Scorer(Protocol):
    def score(self, requests: Sequence[Request]) -> Readings:
        """A reading for each request, in order, that does not depend on the other requests. Thread-safe."""
