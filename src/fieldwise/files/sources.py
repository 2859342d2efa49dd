"""Opens a file, a folder or standard input as a table. The content decides the format, and then the suffix."""

import codecs
import gzip
import hashlib
import io
import os
import shutil
import sys
import tempfile
import zipfile
import zlib
from collections.abc import Collection, Iterator
from contextlib import ExitStack, contextmanager, nullcontext
from dataclasses import replace
from functools import partial
from pathlib import Path
from typing import IO, cast

from fieldwise.core.document import Document
from fieldwise.core.errors import InputError
from fieldwise.core.text import encoding_of, undecodable
from fieldwise.documents.limits import MOST_BYTES
from fieldwise.documents.read import START_BYTES, document_from_bytes, kind_of
from fieldwise.files.delimited import delimited_table
from fieldwise.files.folders import documents_table, folder_table
from fieldwise.files.grid import Wanted
from fieldwise.files.records import json_table, parquet_table
from fieldwise.files.table import DocumentFile, Row, Table

STANDARD_INPUT = "-"

_ZIP = b"PK\x03\x04"
_NOT_TABLES = {b"\xd0\xcf\x11\xe0": "an old or password-protected Office file", b"{\\rt": "an RTF document"}
_OTHER_COMPRESSION = (b"BZh9", b"\xfd7zX", b"\x28\xb5\x2f\xfd", b"7z\xbc\xaf")
_UNDECODED = "\udcff"  # stands for bytes that the encoding does not have, which then cost only their row

codecs.register_error("fieldwise.mark", lambda error: (_UNDECODED, cast(UnicodeDecodeError, error).end))


@contextmanager
def open_table(
    path: str | os.PathLike[str],
    wanted: Collection[str] = (),
    *,
    encoding: str | None = None,
    header: bool = True,
    documents: bool = True,
    ours: Collection[Path] = (),
) -> Iterator[Table]:
    """The rows as they are now, whatever becomes of the file.

    `wanted` names columns that the caller expects, which helps to find the header. Without `documents`, an email or
    a web page is lines of text. `ours` are the caller's own files, which are no rows of a folder.
    """
    path = os.fspath(path)
    encoding = encoding and encoding_of(io.BytesIO(), path, encoding)
    if os.path.isdir(path):
        yield replace(folder_table(Path(path), encoding, ours), encoding=encoding)
        return
    name = "standard input" if path == STANDARD_INPUT else path
    with ExitStack() as stack:
        stream = _snapshot(path, name, stack)

        def digest() -> str:
            stream.seek(0)
            return hashlib.file_digest(cast(io.BufferedReader, stream), "sha256").hexdigest()

        unpacked = Path(name).stem if name.lower().endswith(".gz") else Path(name).name
        if documents and _is_document(unpacked, stream):
            file = DocumentFile(unpacked, partial(_document, unpacked, stream, encoding))
            yield replace(documents_table(name, [file], digest), encoding=encoding)
        else:
            table = _file_table(name, Path(unpacked).suffix.lower(), stream, Wanted(wanted, header), encoding, stack)
            yield replace(table, digest=digest)


def _snapshot(path: str, name: str, stack: ExitStack) -> IO[bytes]:
    """Rows are read more than once, and must be the same each time."""

    def copied(source: IO[bytes] | gzip.GzipFile) -> IO[bytes]:
        copy = stack.enter_context(tempfile.TemporaryFile())  # noqa: SIM115
        shutil.copyfileobj(source, copy)
        copy.flush()
        return copy

    remedy = "check the path and the file"
    try:
        with nullcontext(sys.stdin.buffer) if path == STANDARD_INPUT else open(path, "rb") as source:
            remedy = f"check the file, and that {tempfile.gettempdir()} has room for a copy (TMPDIR names another)"
            stream = copied(source)
        return copied(gzip.GzipFile(fileobj=stream, mode="rb")) if _start(stream, 2) == b"\x1f\x8b" else stream
    except (OSError, EOFError, zlib.error) as error:
        raise InputError(f"cannot read {name} ({getattr(error, 'strerror', None) or error}); {remedy}") from error


def _start(stream: IO[bytes], size: int) -> bytes:
    stream.seek(0)
    start = stream.read(size)
    stream.seek(0)
    return start


def _is_document(name: str, stream: IO[bytes]) -> bool:
    kind = kind_of(_start(stream, START_BYTES), name)
    if kind == "docx" and not Path(name).suffix:  # or else a workbook
        try:
            return any(member.startswith("word/") for member in zipfile.ZipFile(stream).namelist())
        except zipfile.BadZipFile:
            return False
    if kind == "Outlook" and not Path(name).suffix:  # or else an old workbook
        return "__properties_version1.0".encode("utf-16-le") in _start(stream, MOST_BYTES)
    return kind not in (None, "text")


def _document(name: str, stream: IO[bytes], encoding: str | None) -> Document:
    return document_from_bytes(_start(stream, MOST_BYTES + 1), name, encoding=encoding)


def _file_table(
    name: str, suffix: str, stream: IO[bytes], wanted: Wanted, encoding: str | None, stack: ExitStack
) -> Table:
    magic = _start(stream, 4)
    if magic == b"PAR1" or suffix == ".parquet":
        return parquet_table(name, stream)
    if magic == _ZIP:
        from fieldwise.files.workbook import workbook_table

        return workbook_table(name, stream, wanted)
    if magic in _NOT_TABLES:
        raise InputError(f"{name} is {_NOT_TABLES[magic]}; save its rows as xlsx or CSV, or a document as docx or PDF")
    if magic in _OTHER_COMPRESSION:
        raise InputError(f"{name} is compressed, and not with gzip; unpack it first")
    encoding = encoding_of(stream, name, encoding)
    decoded = stack.enter_context(io.TextIOWrapper(stream, encoding, errors="fieldwise.mark"))

    def text() -> Iterator[str]:
        decoded.seek(0)
        try:
            yield decoded.readline().lstrip("\ufeff")
            yield from (line for line in iter(decoded.readline, "") if line != "\x1a")  # the end-of-file mark of DOS
        except UnicodeError:  # as for UTF-16 with no byte-order mark
            raise InputError(undecodable(name, encoding)) from None

    first = next((line.strip() for line in text() if line.strip()), "")
    if not first:
        raise InputError(f"{name} is empty; give a file with rows")
    if suffix == ".xls" and first.startswith("<"):
        raise InputError(f"{name} is HTML or XML under a workbook's name; open it and save its rows as xlsx or CSV")
    looks_like_json = first in ("[", "{") or "".join(first[:20].split()).startswith(('{"', "[{", '["'))
    if suffix in (".json", ".jsonl", ".ndjson") or looks_like_json:
        table = json_table(name, text)
    else:
        table = delimited_table(name, text, wanted, may_be_lines=suffix not in (".csv", ".tsv"))
    if any(_UNDECODED in column or "\0" in column for column in table.columns):
        raise InputError(undecodable(f"the header of {name}", encoding))
    return replace(table, encoding=encoding, rows=lambda: (_checked(row, encoding) for row in table.rows()))


def _checked(row: Row, encoding: str) -> Row:
    if any(isinstance(cell, str) and _UNDECODED in cell for cell in row.cells.values()):
        return replace(row, error=undecodable("it", encoding))
    return row
