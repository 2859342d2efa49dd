"""The marker for values that are copied from the text."""

from dataclasses import dataclass
from typing import Any


@dataclass(frozen=True, slots=True)
class Span:
    """Use as `Annotated[str, Span()]`: the value is a verbatim piece of the text, with its offsets."""

    @classmethod  # so that a bare `Span` works too
    def __get_pydantic_json_schema__(cls, schema: Any, handler: Any) -> dict[str, Any]:
        return {**handler(schema), "x-span": True}
