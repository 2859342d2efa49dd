"""JSON values and pointers."""

import json
from collections.abc import Iterable
from typing import Any


def to_json(value: Any) -> str:
    """As the model reads and writes it: real characters, and a space after each separator."""
    return json.dumps(value, ensure_ascii=False)


def identity(value: Any) -> str:
    """Equal exactly for equal JSON values. Python's own `==` takes True for 1; JSON takes 1.0 for 1."""
    return json.dumps(_whole_numbers(value), sort_keys=True, ensure_ascii=False)


def _whole_numbers(value: Any) -> Any:
    if isinstance(value, dict):
        return {key: _whole_numbers(item) for key, item in value.items()}
    if isinstance(value, list):
        return [_whole_numbers(item) for item in value]
    return int(value) if isinstance(value, float) and value.is_integer() else value


def to_pointer(path: Iterable[str | int]) -> str:
    return "".join("/" + str(step).replace("~", "~0").replace("/", "~1") for step in path)
