"""Opens a file, a folder or standard input as a table. The content decides the format, and then the suffix."""

import gzip
import hashlib
import io
import os
import shutil
import sys
import tempfile
import zlib
from collections.abc import Collection, Iterator
from contextlib import ExitStack, contextmanager
from dataclasses import replace
from pathlib import Path
from typing import IO, cast

from fieldwise.core.errors import InputError
from fieldwise.core.text import encoding_of, read_text
from fieldwise.files.delimited import delimited_table
from fieldwise.files.records import json_table, parquet_table
from fieldwise.files.table import Row, Table

STANDARD_INPUT = "-"

_TEXT_SUFFIXES = (".txt", ".text", ".md", ".rst", ".eml", ".log", ".htm", ".html", ".xml", ".json", "")
_NOT_TABLES = {b"\xd0\xcf\x11\xe0": "an old or password-protected Excel workbook", b"%PDF": "a PDF document"}
_OTHER_COMPRESSION = (b"BZh9", b"\xfd7zX", b"\x28\xb5\x2f\xfd", b"7z\xbc\xaf")


@contextmanager
def open_table(path: str | os.PathLike[str], wanted: Collection[str] = ()) -> Iterator[Table]:
    """`wanted` names columns that the caller expects, which helps to find the header."""
    path = os.fspath(path)
    if os.path.isdir(path):
        yield _folder_table(Path(path))
        return
    name = "standard input" if path == STANDARD_INPUT else path
    with ExitStack() as stack:
        try:
            stream = _seekable(path, stack)
        except (OSError, EOFError, zlib.error) as error:
            cause = getattr(error, "strerror", None) or error
            raise InputError(f"cannot read {name} ({cause}); check the path and the file") from error

        def digest() -> str:
            stream.seek(0)
            return hashlib.file_digest(cast(io.BufferedReader, stream), "sha256").hexdigest()

        suffix = Path(path.lower().removesuffix(".gz")).suffix
        yield replace(_file_table(name, suffix, stream, wanted, stack), digest=digest)


def _seekable(path: str, stack: ExitStack) -> IO[bytes]:
    """Rows are read more than once, so a pipe or a compressed file is first copied to a temporary one."""

    def copied(source: IO[bytes] | gzip.GzipFile) -> IO[bytes]:
        copy = stack.enter_context(tempfile.TemporaryFile())  # noqa: SIM115
        shutil.copyfileobj(source, copy)
        return copy

    stream = copied(sys.stdin.buffer) if path == STANDARD_INPUT else stack.enter_context(open(path, "rb"))  # noqa: SIM115
    stream = stream if stream.seekable() else copied(stream)
    is_compressed = _magic(stream).startswith(b"\x1f\x8b")
    return copied(gzip.GzipFile(fileobj=stream, mode="rb")) if is_compressed else stream


def _magic(stream: IO[bytes]) -> bytes:
    stream.seek(0)
    magic = stream.read(4)
    stream.seek(0)
    return magic


def _file_table(name: str, suffix: str, stream: IO[bytes], wanted: Collection[str], stack: ExitStack) -> Table:
    magic = _magic(stream)
    if magic == b"PAR1" or suffix == ".parquet":
        return parquet_table(name, stream)
    if magic == b"PK\x03\x04":
        from fieldwise.files.workbook import workbook_table

        return workbook_table(name, stream, wanted)
    if magic in _NOT_TABLES:
        raise InputError(f"{name} is {_NOT_TABLES[magic]}; save its rows as xlsx or CSV")
    if magic in _OTHER_COMPRESSION:
        raise InputError(f"{name} is compressed, and not with gzip; unpack it first")
    encoding = encoding_of(stream, name)
    decoded = stack.enter_context(io.TextIOWrapper(stream, encoding, errors="replace"))

    def text() -> Iterator[str]:
        decoded.seek(0)
        yield decoded.readline().lstrip("\ufeff")
        yield from (line for line in iter(decoded.readline, "") if line != "\x1a")  # the end-of-file mark of DOS

    first = next((line.strip() for line in text() if line.strip()), "")
    if not first:
        raise InputError(f"{name} is empty; give a file with rows")
    if suffix == ".xls" and first.startswith("<"):
        raise InputError(f"{name} is HTML or XML under a workbook's name; open it and save its rows as xlsx or CSV")
    is_csv = suffix in (".csv", ".tsv")
    looks_like_json = first in ("[", "{") or "".join(first[:20].split()).startswith(('{"', "[{", '["'))
    if suffix in (".json", ".jsonl", ".ndjson") or looks_like_json:
        return json_table(name, text)
    return delimited_table(name, text, wanted, may_be_lines=not is_csv)


def _folder_table(folder: Path) -> Table:
    """One row for each text file, at any depth, with its path as the id."""
    paths = (path.relative_to(folder) for path in folder.rglob("*") if path.is_file())
    visible = (path for path in paths if not any(part.startswith(".") for part in path.parts))
    names = sorted(path.as_posix() for path in visible if path.suffix.lower() in _TEXT_SUFFIXES)
    if not names:
        raise InputError(f"{folder} holds no text files ({', '.join(_TEXT_SUFFIXES[:-1])}); name a table's own file")

    def rows() -> Iterator[Row]:
        for name in names:
            try:
                yield Row(name, {"id": name, "text": read_text(folder / name).replace("\r\n", "\n")})
            except InputError as error:
                yield Row(name, {"id": name}, str(error))

    def digest() -> str:
        total = hashlib.sha256()
        for row in rows():
            total.update(ascii(row.cells).encode())
        return total.hexdigest()

    return Table(name=str(folder), columns=["id", "text"], rows=rows, digest=digest)
