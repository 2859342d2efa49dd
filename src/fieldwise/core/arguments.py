"""Checks what callers pass, before any model is touched."""

import json
import math
import os
from collections.abc import Iterable, Mapping
from typing import Any

from fieldwise.core.document import MOST_CHARACTERS, Document
from fieldwise.core.errors import InputError, TextTooLongError

Text = str | Mapping[str, Any] | list[Any] | Document | os.PathLike[str]


def check_unicode(text: str, what: str) -> str:
    try:
        text.encode()
    except UnicodeEncodeError as error:
        raise InputError(f"{what} has a lone surrogate at character {error.start}; decode it again") from None
    return text


def as_text(text: Any) -> str:
    """A string as it is; a dict or list as JSON; a document's text. A path must be read first."""
    if isinstance(text, Document):
        text = text.standing_text
    if isinstance(text, Mapping | list):
        try:
            text = json.dumps(dict(text) if isinstance(text, Mapping) else text, ensure_ascii=False, default=str)
        except (TypeError, ValueError, RecursionError) as error:
            raise InputError(f"the text cannot be shown as JSON ({error}); pass a string") from None
    if not isinstance(text, str):
        raise InputError(f"a text is a str, dict, list or Path, not {type(text).__name__}; convert it first")
    if len(text) > MOST_CHARACTERS:
        message = (
            f"the text has {len(text):,} characters and the limit is {MOST_CHARACTERS:,}; split it, or truncate it"
        )
        raise TextTooLongError(message, len(text) // 4, MOST_CHARACTERS // 4)  # prose has about four to a token
    if not text.strip():
        raise InputError("the text is empty; give some text to read")
    return check_unicode(text, "the text")


def as_json(value: Any) -> Any:
    """A label or a worked answer as plain JSON."""
    import pydantic

    if isinstance(value, pydantic.BaseModel):
        return value.model_dump(mode="json", by_alias=True)
    return pydantic.TypeAdapter(Any).dump_python(value, mode="json", fallback=str)


def check_many(texts: Any, name: str = "texts") -> None:
    if isinstance(texts, str | bytes | Mapping) or not isinstance(texts, Iterable):
        raise InputError(
            f"{name} must be a list or another iterable, not one {type(texts).__name__}; wrap it in a list"
        )


def check_number(name: str, value: Any, low: float, high: float = math.inf, *, whole: bool = False) -> None:
    if (
        isinstance(value, bool)
        or not isinstance(value, int if whole else int | float)
        or not low <= value <= high
        or value == math.inf
    ):
        bounds = f"of at least {low}" if high == math.inf else f"from {low} to {high}"
        raise InputError(f"{name} must be a {'whole ' * whole}number {bounds}, not {value!r}")
