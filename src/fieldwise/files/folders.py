"""Documents as rows: each file of a folder, or one alone."""

import hashlib
import json
import os
from collections.abc import Callable, Collection, Iterator
from functools import partial
from pathlib import Path

from fieldwise.core.document import Document
from fieldwise.core.errors import InputError
from fieldwise.documents.read import document_from_bytes, read_bytes
from fieldwise.files.table import DocumentFile, Table, listed

_SYSTEM_FILES = ("thumbs.db", "desktop.ini", "__macosx")


def documents_table(
    name: str, files: list[DocumentFile], digest: Callable[[], str], notes: Collection[str] = ()
) -> Table:
    return Table(
        name=name,
        columns=["id", "text"],
        rows=lambda: (file.row() for file in files),
        digest=digest,
        files=files,
        notes=tuple(notes),
    )


def folder_table(folder: Path, encoding: str | None, ours: Collection[Path] = ()) -> Table:
    """One row for each file at any depth, with its path as the id. `ours` are files that the caller writes."""
    hidden: list[str] = []
    names = sorted(_walk(folder, "", {path.resolve() for path in ours}, hidden))
    if not names:
        raise InputError(f"{folder} holds no files{' but hidden ones' * bool(hidden)}; name a folder of documents")
    digests = {name: digest_of(folder, name) for name in names}

    def read(name: str) -> Document:
        return document_from_bytes(unchanged(folder, name, digests[name]), name, encoding=encoding)

    return documents_table(
        str(folder),
        [DocumentFile(name, partial(read, name)) for name in names],
        lambda: hashlib.sha256(json.dumps(digests).encode()).hexdigest(),
        [f"Passing over what is hidden: {listed(sorted(hidden), 5)}."] * bool(hidden),
    )


def _walk(folder: Path, prefix: str, ours: Collection[Path], hidden: list[str]) -> Iterator[str]:
    """A folder that cannot be listed, or is only linked to, is given as if it were a file, to get its error."""
    try:
        paths = list((folder / prefix).resolve().iterdir())
    except OSError as error:
        if not prefix:
            raise InputError(f"cannot read {folder} ({error.strerror}); check its permissions") from error
        yield prefix.removesuffix("/")
        return
    for path in (path for path in paths if path not in ours):
        if path.name.startswith((".", "~$")) or path.name.lower() in _SYSTEM_FILES:
            hidden.append(prefix + path.name)
        elif os.path.isdir(path) and not os.path.islink(path):
            yield from _walk(folder, f"{prefix}{path.name}/", ours, hidden)
        else:
            yield prefix + path.name


def _content(folder: Path, name: str) -> bytes:
    path = folder / name
    if os.path.isdir(path):
        raise InputError(f"{name} is a link to a folder, or one that cannot be listed; run on that folder itself")
    if os.path.exists(path) and not os.path.isfile(path):
        raise InputError(f"{name} is a pipe or a device; move it out of the folder")
    return read_bytes(path, name)


def digest_of(folder: Path, name: str) -> str | None:
    try:
        return hashlib.sha256(_content(folder, name)).hexdigest()
    except InputError:
        return None


def unchanged(folder: Path, name: str, digest: str | None) -> bytes:
    content = _content(folder, name)
    if hashlib.sha256(content).hexdigest() != digest:
        raise InputError(f"{name} changed after the folder was opened; run on it again")
    return content
