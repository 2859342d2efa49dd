"""Python values as labels: Pydantic objects, and what data frames hold."""

import dataclasses
from collections.abc import Mapping
from decimal import Decimal
from typing import Any

import pydantic
from pydantic.fields import FieldInfo

from fieldwise.core.arguments import as_json

Path = tuple[str, ...]


def plain_label(value: Any, defaults: set[Path], path: Path = ()) -> Any:
    """As JSON, under the names of the schema. Adds to `defaults` each field that holds its class's default.

    A class's own dump would not do: it follows serialisers, serialisation aliases and exclusions, and the schema
    describes what the class reads.
    """
    if isinstance(value, pydantic.RootModel):
        return plain_label(value.root, defaults, path)
    if isinstance(value, pydantic.BaseModel):
        found = {}
        for name, info in type(value).model_fields.items():
            key, own = _key(name, info), getattr(value, name, None)
            if not info.is_required() and (name not in value.model_fields_set or own == info.default):
                defaults.add((*path, key))
            found[key] = plain_label(own, defaults, (*path, key))
        return found | as_json(value.model_extra or {})
    if dataclasses.is_dataclass(value) and not isinstance(value, type):
        value = {own.name: getattr(value, own.name) for own in dataclasses.fields(value)}
    if type(value).__name__ == "Series" and hasattr(value, "iloc"):  # a row of a pandas frame
        value = value.to_dict()
    if isinstance(value, Mapping):
        kept = {
            key if type(key) is str else str(as_json(key)): item for key, item in value.items() if not is_missing(item)
        }
        return {key: plain_label(item, defaults, (*path, key)) for key, item in kept.items()}
    if type(value).__module__ == "numpy":
        value = value.tolist()
    if isinstance(value, list | tuple | set | frozenset):
        return [plain_label(item, set()) for item in value]
    if isinstance(value, Decimal) and value.is_finite():
        return int(value) if value == int(value) else float(value)
    return value if value is None or type(value) in (str, bool, int, float) else as_json(value)


def is_missing(value: Any) -> bool:
    """An empty cell of a data frame."""
    if isinstance(value, float) or type(value).__name__.startswith("float"):
        return bool(value != value)
    return type(value).__name__ in ("NAType", "NaTType")


def _key(name: str, info: FieldInfo) -> str:
    """The name that Pydantic's JSON Schema gives the field."""
    alias = info.validation_alias
    for choice in alias.choices if isinstance(alias, pydantic.AliasChoices) else [alias]:
        steps = choice.path if isinstance(choice, pydantic.AliasPath) else [choice]
        if len(steps) == 1 and isinstance(steps[0], str):
            return steps[0]
    return name
