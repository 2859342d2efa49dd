"""A data frame in, and the same frame out with the columns that `run` adds."""

import os
from collections.abc import Sequence
from typing import Any

import narwhals
import pyarrow

from fieldwise.core.document import Document
from fieldwise.core.errors import InputError
from fieldwise.core.results import Result
from fieldwise.files.columns import added_arrays
from fieldwise.files.table import Row, listed
from fieldwise.files.texts import text_of
from fieldwise.labels.python_values import is_missing
from fieldwise.predict.pipeline import Pipeline, opened
from fieldwise.reports.evaluation import predict_all


def predict_frame(pipeline: Pipeline, native: Any, text: str | Sequence[str]) -> Any:
    frame = narwhals.from_native(native, eager_only=True, pass_through=True)
    if not isinstance(frame, narwhals.DataFrame):
        kind = type(native).__name__
        raise InputError(f"frame must be a pandas or Polars DataFrame or an Arrow Table, not a {kind}; convert it")
    columns: list[Any] = list(text) if isinstance(text, list | tuple) else [text]
    names = list(map(str, frame.columns))
    if not columns or any(column not in frame.columns for column in columns):
        raise InputError(f"the frame has no column {text!r}; name one or more of {listed(names)} with text=")
    cells = zip(*(frame.get_column(column).to_list() for column in columns), strict=True)
    texts = [_text(f"row {index}", dict(zip(map(str, columns), own, strict=True))) for index, own in enumerate(cells)]
    readable = [own for own in texts if not isinstance(own, InputError)]
    answers, outcomes = iter(predict_all(pipeline.predict_many, readable, "Reading")), []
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


def _text(place: str, cells: dict[str, Any]) -> Any:
    """As `run` reads a row, but a cell may hold a path or a document."""
    try:
        if len(cells) == 1 and isinstance(only := next(iter(cells.values())), os.PathLike | Document):
            return opened(only)
        return text_of(Row(place, {name: None if is_missing(own) else own for name, own in cells.items()}), list(cells))
    except InputError as error:
        return error
