"""Texts with their labels, from Python values or from files, all checked before any is read by a model."""

import os
from collections.abc import Collection, Iterable, Iterator, Sequence
from dataclasses import dataclass, field, replace
from typing import Any

from fieldwise.core.arguments import as_text, check_many
from fieldwise.core.errors import InputError
from fieldwise.labels.python_values import Path, is_missing, plain_label
from fieldwise.labels.truth import LabelChecker, Truth, empty_answer, is_answer
from fieldwise.predict.pipeline import opened
from fieldwise.schema.fields import Field
from fieldwise.schema.plan import Plan


@dataclass(frozen=True, slots=True)
class Labelled:
    texts: list[str]
    truths: list[Truth]
    places: list[str]  # what to call each row in a message
    sampled: list[bool]  # whether the row was drawn at random to be labelled, whether or not it then was
    censored: frozenset[Field] = frozenset()  # never labelled "none", and blank in some rows, which may mean that
    notes: list[str] = field(default_factory=list)
    files: list[tuple[str, int]] = field(default_factory=list)  # the name of each, and how many of the rows it gave

    def is_labelled(self, row: int) -> bool:
        return any(map(is_answer, self.truths[row].values))

    def failures(self, errors: Iterable[tuple[int, Exception]]) -> list[dict[str, Any]]:
        return [{"row": self.places[row], "error": str(error)} for row, error in sorted(errors, key=lambda e: e[0])]


def from_file(plan: Plan, *paths: str | os.PathLike[str], blank_is_null: bool = False, **reading: Any) -> Labelled:
    """Or from several. `reading` goes to `read_labels`."""
    from fieldwise.labels.label_file import read_labels

    parts = []
    for path in paths:
        read = read_labels(path, plan, **reading)
        places = [f"{os.fspath(path)}, {place}" if len(paths) > 1 else place for place in read.places]
        try:
            rows = replace(_checked(plan, read.texts, read.labels, read.places), places=places, notes=read.notes)
        except InputError as error:
            raise InputError(f"{os.fspath(path)}, {error}") from None
        if read.representative is None:
            parts.append(_with_blanks(plan, rows, read.columns, blank_is_null, is_grid=read.is_grid))
        else:
            parts.append(replace(rows, sampled=read.representative))
    joined: dict[str, Any] = {
        name: [item for part in parts for item in getattr(part, name)]
        for name in ("texts", "truths", "places", "sampled", "notes")
    }
    names = (os.path.basename(os.path.abspath(path)) for path in paths)
    joined["files"] = [(name, len(part.texts)) for name, part in zip(names, parts, strict=True)]
    return Labelled(**joined, censored=frozenset().union(*(part.censored for part in parts)))


def gather(plan: Plan, texts: Any, labels: Any, *, blank_is_null: bool = False) -> Labelled:
    """`texts` may be a file, which then holds the labels too."""
    if isinstance(texts, str | os.PathLike) and labels is None:
        return from_file(plan, texts, blank_is_null=blank_is_null)
    texts = list(each_text(texts))
    columns: Collection[Path] = ()
    if is_frame(labels):
        import narwhals

        frame = narwhals.from_native(labels, eager_only=True)
        columns = [(str(name),) for name in frame.columns]
        labels = [{k: v for k, v in row.items() if v is not None} for row in frame.iter_rows(named=True)]
    elif labels is not None:
        check_many(labels, "labels")
    labels = [{}] * len(texts) if labels is None else list(_cells(labels))
    if len(labels) != len(texts):
        raise InputError(f"there are {len(texts):,} texts and {len(labels):,} labels; give one label for each text")
    if not texts:
        raise InputError("there are no texts; give some")
    rows = _checked(plan, texts, labels, [f"row {index}" for index in range(len(texts))])
    return _with_blanks(plan, rows, columns, blank_is_null, is_grid=bool(columns))


def is_frame(value: Any) -> bool:
    return hasattr(type(value), "columns") and not isinstance(value, list | tuple)


def each_text(texts: Any) -> Iterable[Any]:
    """Iterating a data frame would give its columns."""
    if is_frame(texts):
        raise InputError(
            f"texts is a whole {type(texts).__name__}; give the column that holds them, as in frame['text'], "
            "or a list with a dict for each row"
        )
    check_many(texts)
    return _cells(texts)


def _cells(values: Iterable[Any]) -> Iterable[Any]:
    """An Arrow array yields scalars of its own."""
    return (own.as_py() if type(own).__module__.startswith("pyarrow") else own for own in values)


def checked_text(text: Any, place: str) -> str:
    try:
        return str(as_text(opened(text)))
    except InputError as error:
        raise InputError(f"{place}: {error}") from None


def readable(rows: Iterable[tuple[str, Any]]) -> Iterator[tuple[str, str | InputError]]:
    """Places and their texts, with its error in the place of a bad text."""
    for place, text in rows:
        try:
            yield place, text if isinstance(text, InputError) else as_text(opened(text))
        except InputError as error:
            yield place, error


def _checked(plan: Plan, texts: Sequence[Any], labels: Sequence[Any], places: list[str]) -> Labelled:
    checker, rows = LabelChecker(plan), Labelled([], [], places, [])
    only = [own for own in plan.fields if is_answer(own)]
    for text, label, place in zip(texts, labels, places, strict=True):
        rows.texts.append(checked_text(text, place))
        defaults: set[Path] = set()
        plain = {} if is_missing(label) else plain_label(label, defaults)
        if len(only) == 1 and len(only[0].path) == 1 and not isinstance(plain, dict | None):
            plain = {only[0].path[0]: plain}  # a column of the one field's values
        is_typed = isinstance(label, plan.schema.python_type or ())
        rows.truths.append(checker.truth(plain, place, ignore_extra=is_typed, defaults=defaults))
    return rows


def _with_blanks(
    plan: Plan, rows: Labelled, columns: Collection[Path], blank_is_null: bool, *, is_grid: bool
) -> Labelled:
    """Settles which rows of one source are its sample.

    A row with no label at all is one that nobody has come to, unless a person could have meant "none" by it. To
    leave such rows out would select the sample by its answers.
    """
    shown = {own for truth in rows.truths for own in truth.values}
    named = [own for own in plan.fields if is_answer(own) and (own in shown or own.path in columns)]
    empty = {own: answer for own in named if (answer := empty_answer(own))}
    could_be_blank = bool(named) and all(any(outer in empty for outer in own.line()) for own in named)
    in_use = [could_be_blank or rows.is_labelled(row) for row in range(len(rows.texts))]
    used = [truth for truth, flag in zip(rows.truths, in_use, strict=True) if flag]
    if blank_is_null:
        for truth in used:
            for own, (pick, value) in empty.items():  # an object comes before its fields
                if own not in truth.values and own.applies(truth.picks):
                    truth.picks[own], truth.values[own] = pick, value
        return replace(rows, sampled=in_use)
    censored = frozenset(
        own
        for own, (_, value) in empty.items()
        if own in shown
        and any(own not in truth.values and own.applies(truth.picks) for truth in used)
        and not any(own in truth.values and truth.values[own] in (None, value) for truth in used)
    )
    # A spreadsheet's "none" is a blank as often as a word, where its "no" is a word once it is one anywhere.
    is_doubtful = all(own in censored or (is_grid and value is not False) for own, (_, value) in empty.items())
    sampled = [(could_be_blank and is_doubtful) or rows.is_labelled(row) for row in range(len(rows.texts))]
    kept = [truth for truth, flag in zip(rows.truths, sampled, strict=True) if flag]
    censored = frozenset(own for own in censored if any(own not in t.values and own.applies(t.picks) for t in kept))
    return replace(rows, sampled=sampled, censored=censored)
