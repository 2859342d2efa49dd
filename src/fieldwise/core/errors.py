"""Every failure that a caller can cause or mend. Messages name the place and the remedy."""

from collections.abc import Iterable
from typing import Any


class FieldwiseError(Exception):
    """The base of every error that fieldwise raises on purpose."""

    def __reduce__(self) -> tuple[Any, ...]:
        # Subclasses take other arguments than their message, which breaks the default pickling.
        return _restore, (type(self), self.args), self.__dict__


def _restore(kind: type[FieldwiseError], args: tuple[Any, ...]) -> FieldwiseError:
    error = kind.__new__(kind)
    error.args = args
    return error


class SchemaError(FieldwiseError):
    """A schema or grammar that cannot be used. `problems` holds a (path, message) pair for each bad place."""

    def __init__(self, problems: str | Iterable[tuple[str, str]]) -> None:
        self.problems = [("", problems)] if isinstance(problems, str) else list(dict.fromkeys(problems))
        super().__init__("; ".join(f"{path}: {text}" if path else text for path, text in self.problems))


class InputError(FieldwiseError):
    """A text, label, file or argument that cannot be used."""


class TextTooLongError(InputError):
    """The request needs `tokens` positions and the model has `limit`."""

    def __init__(self, message: str, tokens: int, limit: int) -> None:
        super().__init__(message)
        self.tokens = tokens
        self.limit = limit


class PromptTooLongError(SchemaError):
    """The schema leaves the model no room for a text."""


class ModelError(FieldwiseError):
    """A model that cannot be found, loaded or run."""


class GenerationError(FieldwiseError):
    """No valid value could be written: the budget ran out or the grammar had no way on."""


class InvalidValueError(GenerationError):
    """The caller's own validation rejected what was read. `raw_value` holds it as plain JSON."""

    def __init__(self, message: str, raw_value: Any) -> None:
        super().__init__(message)
        self.raw_value = raw_value


class CancelledError(FieldwiseError):
    """The caller gave up on a request before it finished."""


# What goes wrong with one text, and costs the others nothing.
RowError = InputError | GenerationError
ROW_ERRORS = (InputError, GenerationError)
