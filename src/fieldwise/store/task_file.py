"""The task file: a zip archive of one JSON document and one safetensors file."""

import io
import json
import os
import zipfile
import zlib
from pathlib import Path

import safetensors.numpy

from fieldwise.core.atomic import replacing
from fieldwise.core.errors import InputError
from fieldwise.read.task import Task
from fieldwise.store.migrations import upgrade_task
from fieldwise.store.task_checks import check_task
from fieldwise.store.task_document import FORMAT, Arrays, from_document, to_document

_DOCUMENT, _ARRAYS = "task.json", "arrays.safetensors"
_MOST_BYTES = 2 << 30  # unpacked


def is_task_file(path: str | os.PathLike[str]) -> bool:
    """A damaged one counts too, so that its error is about a task file."""
    if not os.path.isfile(path):
        return False
    with open(path, "rb") as file:
        return os.fspath(path).endswith(".task") or file.read(4) == b"PK\x03\x04"


def holds_task(path: str | os.PathLike[str]) -> bool:
    """By its content alone. A workbook is a zip archive too."""
    try:
        with zipfile.ZipFile(path) as archive:
            return _DOCUMENT in archive.namelist()
    except _DAMAGE:
        return False


def write_task(path: str | os.PathLike[str], task: Task) -> None:
    """Either the whole new file is there afterwards, or the old one is."""
    arrays: Arrays = {}
    document = to_document(task, arrays)
    try:
        with replacing(path) as draft, zipfile.ZipFile(draft, "w") as archive:
            # A bare ZipInfo has a fixed date, so equal tasks are equal files.
            text = json.dumps(document, indent=1, allow_nan=False)
            archive.writestr(zipfile.ZipInfo(_DOCUMENT), text, zipfile.ZIP_DEFLATED)
            archive.writestr(zipfile.ZipInfo(_ARRAYS), safetensors.numpy.save(arrays), zipfile.ZIP_DEFLATED)
    except OSError as error:
        raise InputError(f"cannot write {os.fspath(path)} ({error.strerror}); choose another place") from error


def read_task(path: str | os.PathLike[str]) -> Task:
    name = os.fspath(path)
    try:
        content = Path(path).read_bytes()
    except OSError as error:
        raise InputError(f"cannot read {name} ({error.strerror}); check the path") from error
    try:
        with zipfile.ZipFile(io.BytesIO(content)) as archive:
            if (
                sum(member.file_size for member in archive.infolist()) > _MOST_BYTES
                or archive.getinfo(_DOCUMENT).file_size > _MOST_BYTES // 16
            ):
                raise ValueError("it is too large")
            document = json.loads(archive.read(_DOCUMENT))
            if document["format"] > FORMAT:
                raise InputError(
                    f"{name} has task format {document['format']} and this fieldwise reads up to {FORMAT}; "
                    "upgrade fieldwise"
                )
            arrays = safetensors.numpy.load(archive.read(_ARRAYS))
            check_task(task := from_document(upgrade_task(document, arrays), arrays))
            return task
    except _DAMAGE as error:
        raise InputError(
            f"{name} is damaged or is not a task file; copy it again, or make it again with fit"
        ) from error


_DAMAGE = (
    *(zipfile.BadZipFile, zlib.error, safetensors.SafetensorError, EOFError, OSError, RuntimeError),
    *(AttributeError, LookupError, OverflowError, TypeError, ValueError),
)
