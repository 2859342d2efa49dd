"""Texts with their labels, from Python values or from a file, all checked before any is read by a model."""

import os
from collections.abc import Iterable, Sequence
from dataclasses import dataclass
from typing import Any

import pydantic

from fieldwise.core.arguments import as_json, as_text, check_many
from fieldwise.core.errors import InputError
from fieldwise.fit.truth import LabelChecker, Truth
from fieldwise.schema.plan import Plan


@dataclass(frozen=True, slots=True)
class Labelled:
    texts: list[str]
    truths: list[Truth]
    places: list[str]  # what to call each row in a message
    representative: list[bool] | None = None  # where given, only these rows are a fair sample

    def failures(self, errors: Iterable[tuple[int, Exception]]) -> list[dict[str, Any]]:
        return [{"row": self.places[row], "error": str(error)} for row, error in sorted(errors, key=lambda e: e[0])]


def from_file(plan: Plan, path: str | os.PathLike[str], text_columns: Sequence[str] | str | None = None) -> Labelled:
    from fieldwise.files.labels import read_labels

    rows = read_labels(path, plan, text_columns=text_columns)
    try:
        return _checked(plan, rows.texts, rows.labels, rows.places, rows.representative)
    except InputError as error:
        raise InputError(f"{os.fspath(path)}, {error}") from None


def gather(plan: Plan, texts: Any, labels: Any) -> Labelled:
    """`texts` may be a file, which then holds the labels too."""
    if isinstance(texts, str | os.PathLike) and labels is None:
        return from_file(plan, texts)
    check_many(texts)
    texts = list(texts)
    if labels is not None:
        check_many(labels, "labels")
    labels = [{}] * len(texts) if labels is None else list(labels)
    if len(labels) != len(texts):
        raise InputError(f"there are {len(texts):,} texts and {len(labels):,} labels; give one label for each text")
    if not texts:
        raise InputError("there are no texts; give some")
    return _checked(plan, texts, labels, [f"row {index}" for index in range(len(texts))], None)


def _checked(
    plan: Plan, texts: Sequence[Any], labels: Sequence[Any], places: list[str], representative: list[bool] | None
) -> Labelled:
    checker, rows = LabelChecker(plan), Labelled([], [], places, representative)
    for text, label, place in zip(texts, labels, places, strict=True):
        try:
            rows.texts.append(as_text(text))
        except InputError as error:
            raise InputError(f"{place}: {error}") from None
        # A Pydantic object's dump may hold computed fields, which are no part of the schema.
        is_typed = isinstance(label, plan.schema.python_type or ())
        plain = as_json(label if isinstance(label, pydantic.BaseModel) else _without_numpy(label))
        rows.truths.append(checker.truth(plain, place, ignore_extra=is_typed))
    return rows


def _without_numpy(value: Any) -> Any:
    """Labels taken from a data frame hold its scalars, and NaN for a missing cell."""
    if isinstance(value, dict):
        return {key: _without_numpy(item) for key, item in value.items() if not _is_nan(item)}
    return value.tolist() if type(value).__module__ == "numpy" else value


def _is_nan(value: Any) -> bool:
    return isinstance(value, float) and value != value
