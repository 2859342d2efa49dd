"""A data frame in, and the same frame out with the columns that `run` adds."""

import os
from collections.abc import Iterator, Sequence
from dataclasses import replace
from functools import partial
from typing import Any

import narwhals
import pyarrow

from fieldwise.core.document import Document
from fieldwise.core.errors import InputError
from fieldwise.core.results import Result
from fieldwise.files.columns import added_arrays
from fieldwise.files.table import Row, Table, listed
from fieldwise.files.texts import in_record, needed_columns, text_of, with_needed
from fieldwise.labels.python_values import is_missing
from fieldwise.predict.pipeline import Pipeline, opened
from fieldwise.reports.evaluation import predict_all

_SLICE_ROWS = 1_000


def predict_frame(pipeline: Pipeline, native: Any, text: str | Sequence[str], today: str | None = None) -> Any:
    frame = narwhals.from_native(native, eager_only=True, pass_through=True)
    if not isinstance(frame, narwhals.DataFrame):
        kind = type(native).__name__
        raise InputError(f"frame must be a pandas or Polars DataFrame or an Arrow Table, not a {kind}; convert it")
    columns: list[Any] = list(text) if isinstance(text, list | tuple) else [text]
    names = list(map(str, frame.columns))
    if not columns or any(column not in frame.columns for column in columns):
        raise InputError(f"the frame has no column {text!r}; name one or more of {listed(names)} with text=")
    by_name = dict(zip(names, frame.columns, strict=True))
    needs = replace(pipeline.task, today=today or pipeline.task.today).needs
    table = Table(name="the frame", columns=names, rows=lambda: _rows(frame, by_name, names))
    wanted = with_needed(list(map(str, columns)), needed_columns(table, needs, is_chosen=text != "text"))
    texts = [_text(row, wanted) for row in _rows(frame, by_name, wanted)]
    readable = [own for own in texts if not isinstance(own, InputError)]
    answers, outcomes = iter(predict_all(partial(pipeline.predict_many, today=today), readable, "Reading")), []
    for index, own in enumerate(texts):
        if isinstance(own, InputError):
            outcomes.append({"error": str(own)})
        else:
            found = next(answers)
            outcomes.append(found.to_dict() if isinstance(found, Result) else {"error": f"row {index}: {found}"})
    task, read = pipeline.task, [None if isinstance(own, InputError) else own for own in texts]
    added = added_arrays(task.plan, names, read, outcomes, evidence=task.evidence, fallback=bool(pipeline.fallback))
    if frame.implementation.is_pandas():
        pandas = narwhals.get_native_namespace(frame)
        # NumPy's types have no null, so one failed row would turn whole numbers into floats.
        kinds = {pyarrow.int64(): pandas.Int64Dtype(), pyarrow.bool_(): pandas.BooleanDtype()}
        ours = pyarrow.table(added).to_pandas(types_mapper=kinds.get)
        return pandas.concat([native.reset_index(drop=True), ours], axis=1).set_axis(native.index)
    ours = narwhals.from_arrow(pyarrow.table(added), backend=frame.implementation)
    return frame.with_columns(*ours.iter_columns()).to_native()


def _rows(frame: Any, by_name: dict[str, Any], names: list[str]) -> Iterator[Row]:
    """A slice at a time, since a sample of all the columns needs only the first."""
    for start in range(0, len(frame), _SLICE_ROWS):
        columns = (frame.get_column(by_name[name])[start : start + _SLICE_ROWS].to_list() for name in names)
        for index, cells in enumerate(zip(*columns, strict=True), start):
            known = (None if is_missing(cell) else cell for cell in cells)
            yield Row(f"row {index}", dict(zip(names, known, strict=True)))


def _text(row: Row, columns: list[str]) -> Any:
    """As `run` reads a row, but a cell may hold a path or a document."""
    try:
        if len(columns) == 1 and isinstance(only := row.cells[columns[0]], os.PathLike | Document):
            return opened(only)
        cells = {name: opened(cell) for name, cell in row.cells.items()}
        documents = {name: in_record(cell, row.place) for name, cell in cells.items() if isinstance(cell, Document)}
        return text_of(Row(row.place, cells | documents), columns)
    except InputError as error:
        return error
