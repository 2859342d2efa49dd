"""What the reader needs from a model. A back end scores options and writes values, and knows no policy."""

from collections.abc import Callable, Generator, Mapping, Sequence
from typing import Any, NamedTuple, Protocol, TypeVar

from fieldwise.core.errors import RowError, TextTooLongError
from fieldwise.core.results import Usage
from fieldwise.engine.scheduler import Job, Steps
from fieldwise.engine.trie import Scores
from fieldwise.learn.softmax import Floats
from fieldwise.read.questions import Asked
from fieldwise.schema.fields import Field, OpenField, Question
from fieldwise.values.written import Written

K = TypeVar("K")
T = TypeVar("T")

Seen = Mapping[Field, Any]  # the answers that a field may see


class Keyed(NamedTuple):
    """A question that is read after its JSON key. For an open field it is stated against null, even if required."""

    question: Question
    seen: Seen
    bias: Floats | None = None  # what will be added to the scores, so that a search can tell when the winner is sure


class Session(Protocol):
    """One text. The scores are the model's own. A required choice has null after its options where it may lack one."""

    text: str  # as much of it as is read
    question_tokens: int  # on the longest path of each question so far

    def priors(self, questions: Sequence[Question]) -> Steps[Mapping[Question, Floats]]:
        """[neutral texts, options] of log-probabilities."""

    def score(self, keyed: Sequence[Keyed]) -> Steps[dict[Question, Scores]]: ...

    def ask(self, questions: Mapping[K, Asked]) -> Steps[dict[K, Scores]]: ...

    def write(self, fields: Mapping[OpenField, Seen]) -> Steps[dict[OpenField, Written]]: ...

    def shortened(self, error: TextTooLongError) -> "Session":
        """For less of the text. Raises `error` where no cut would help."""

    def close(self) -> None: ...


class Backend(Protocol):
    """One model with one task's prompts. Thread-safe."""

    def open(self, text: str, usage: Usage, cancelled: Callable[[], bool] | None) -> Session: ...

    def run(self, jobs: list[Job[T]]) -> Generator[T | RowError, None, None]:
        """In order. An error that is one text's alone takes the place of its outcome. Closing this stops the jobs."""

    def show(self, text: str, *, asked: bool) -> str:
        """The prompt around a text, for a person: that of the full questions, or that of the keys."""
