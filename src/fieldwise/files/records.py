"""JSON Lines, JSON arrays and Parquet: files whose rows name their own cells."""

import json
import re
from collections.abc import Callable, Iterator
from contextlib import suppress
from itertools import islice
from typing import IO, Any

from fieldwise.core.errors import InputError
from fieldwise.files.delimited import TextLines
from fieldwise.files.table import Row, Table, loose

# pandas writes NaN for no value. An infinity stays a word, since JSON output cannot hold it.
_DECODER = json.JSONDecoder(parse_constant=lambda name: None if name == "NaN" else name, strict=False)
_BETWEEN_VALUES = re.compile(r"[\s,]*")
_ARROW_TYPES = {
    frozenset({bool}): "bool",
    frozenset({int}): "int64",
    frozenset({float}): "float64",
    frozenset({int, float}): "float64",
}


def json_table(name: str, text: TextLines) -> Table:
    """The content tells JSON Lines from a document, whatever the file is called."""
    start = [_parse_line(line) for line in islice((line for line in text() if line.strip()), 20)]
    whole_lines = sum(isinstance(value, dict) for value in start)
    first = next((line.strip() for line in text() if line.strip()), "")

    def lines() -> Iterator[tuple[int, Any]]:
        return ((number, _parse_line(line)) for number, line in enumerate(text(), 1) if line.strip())

    is_one_object = len(start) == whole_lines == 1
    if not (first.startswith("[") or first == "{" or is_one_object or (first.startswith("{") and not whole_lines)):
        return _table_of(name, lines)
    try:
        values = _parse_document(name, "".join(text()))
    except InputError:
        if re.match(r"\[\s*(\{|$)", first) or 2 * whole_lines < len(start):
            raise
        return _table_of(name, lines)  # it is the first of the lines that is broken
    return _table_of(name, lambda: enumerate(values, 1))


def _parse_line(line: str) -> Any:
    try:
        return _DECODER.decode(line.strip().removeprefix("\ufeff").removesuffix(","))
    except json.JSONDecodeError as error:
        return InputError(f"it is not valid JSON ({error.msg.removesuffix(' at')} at character {error.pos + 1})")
    except (RecursionError, ValueError) as error:
        return InputError(f"its JSON cannot be read ({error})")


def _parse_document(name: str, content: str) -> list[Any]:
    """An array, an object that wraps one array of objects, an object of columns, or objects one after another."""
    values, position = [], 0
    try:
        while (position := _BETWEEN_VALUES.match(content, position).end()) < len(content):  # type: ignore[union-attr]
            value, position = _DECODER.raw_decode(content, position)
            values.append(value)
    except (RecursionError, ValueError) as error:
        raise InputError(f"{name} is not valid JSON ({error}); mend it there") from None
    if len(values) == 1 and isinstance(values[0], dict) and "text" not in map(loose, values[0]):
        arrays = [v for v in values[0].values() if isinstance(v, list) and v and all(isinstance(i, dict) for i in v)]
        values = arrays if len(arrays) == 1 else values
    if len(values) == 1 and isinstance(values[0], dict):
        return _transposed(values[0]) or values
    return values[0] if len(values) == 1 and isinstance(values[0], list) else values


def _transposed(document: dict[str, Any]) -> list[dict[str, Any]]:
    """The rows of an object whose values are all columns: arrays, or objects keyed by row number as pandas writes."""
    columns = [dict(enumerate(cells)) if isinstance(cells, list) else cells for cells in document.values()]
    if not columns or not all(isinstance(cells, dict) and cells.keys() == columns[0].keys() for cells in columns):
        return []
    if not all(str(key).isdecimal() for key in columns[0]):
        return []
    return [{name: cells[key] for name, cells in zip(document, columns, strict=True)} for key in columns[0]]


def _table_of(name: str, values: Callable[[], Iterator[tuple[int, Any]]]) -> Table:
    """The columns are all the keys of all the rows. A key spelt two ways is one column, unless a row has both."""
    column_of: dict[str, str] = {}
    first_spelling: dict[str, str] = {}
    kinds: dict[str, set[type]] = {}

    def rows() -> Iterator[Row]:
        for number, value in values():
            cells = {"text": value} if isinstance(value, str) else value
            if not isinstance(cells, dict):
                cause = str(value) if isinstance(value, InputError) else "it is neither a JSON object nor a string"
                yield Row(f"row {number}", {}, cause)
                continue
            for key in [key for key in cells if key not in column_of]:
                known = first_spelling.setdefault(loose(key), key.strip())
                column_of[key] = key if any(column_of.get(other) == known for other in cells) else known
            yield Row(f"row {number}", {column_of[key]: cell for key, cell in cells.items()})

    for row in rows():
        for column, cell in row.cells.items():
            too_large = type(cell) is int and abs(cell) > 2**53
            kinds.setdefault(column, set()).update([] if cell is None else [str if too_large else type(cell)])
    types = {column: _ARROW_TYPES[key] for column, seen in kinds.items() if (key := frozenset(seen)) in _ARROW_TYPES}
    return Table(name=name, columns=list(kinds) or ["text"], rows=rows, arrow_types=types)


def parquet_table(name: str, stream: IO[bytes]) -> Table:
    import pyarrow as pa
    import pyarrow.parquet as pq

    def damaged(error: Exception) -> InputError:
        return InputError(f"{name} is not a readable Parquet file ({error}); export it again")

    try:
        # With a buffer, a row group is read page by page instead of whole.
        file = pq.ParquetFile(stream, buffer_size=1 << 16, pre_buffer=False)
    except (pa.ArrowException, OSError) as error:
        raise damaged(error) from error
    schema = pa.schema(map(_in_microseconds, file.schema_arrow))
    counted = _range_index(file)

    def rows() -> Iterator[Row]:
        try:
            batches = file.iter_batches(batch_size=256, use_threads=False)
            records = (cells for batch in batches for cells in batch.cast(schema, safe=False).to_pylist())
            for number, cells in enumerate(records, 1):
                yield Row(f"row {number}", {column: ids[number - 1] for column, ids in counted.items()} | cells)
        except (pa.ArrowException, OSError, OverflowError, ValueError) as error:  # a date may be beyond Python's
            raise damaged(error) from error

    return Table(
        name=name,
        columns=list(dict.fromkeys([*counted, *schema.names])),
        rows=rows,
        arrow_types=dict.fromkeys(counted, pa.int64()) | {column.name: column.type for column in schema},
        repeated=frozenset(column for column in schema.names if schema.names.count(column) > 1),
    )


def _range_index(file: Any) -> dict[str, range]:
    """pandas saves an index of evenly spaced ids in its metadata alone. One with a name was a column."""
    with suppress(LookupError, TypeError, ValueError, OverflowError):
        (index,) = file.schema_arrow.pandas_metadata["index_columns"]
        ids = range(index["start"], index["stop"], index["step"])
        if isinstance(index["name"], str) and len(ids) == file.metadata.num_rows:
            return {index["name"]: ids}
    return {}


def _in_microseconds(column: Any) -> Any:
    """Python's times stop there."""
    import pyarrow as pa

    kind = column.type
    if pa.types.is_timestamp(kind):
        kind = pa.timestamp("us", kind.tz)
    elif getattr(kind, "unit", None) == "ns":
        kind = pa.duration("us") if pa.types.is_duration(kind) else pa.time64("us")
    elif pa.types.is_struct(kind):
        kind = pa.struct(map(_in_microseconds, kind))
    elif pa.types.is_map(kind):
        kind = pa.map_(_in_microseconds(kind.key_field), _in_microseconds(kind.item_field))
    elif pa.types.is_list(kind) or pa.types.is_large_list(kind):
        kind = (pa.list_ if pa.types.is_list(kind) else pa.large_list)(_in_microseconds(kind.value_field))
    return column.with_type(kind)
