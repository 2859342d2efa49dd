"""Digests of large files. A file is read again only when its size or times have changed."""

import hashlib
import json
import os
import re
from collections.abc import Iterable
from contextlib import suppress
from pathlib import Path

from fieldwise.core.cache import cache_folder

_CHECKSUMS = "checksums.json"


def _stamp(path: Path) -> list[int]:
    """A copy can restore mtime but not ctime. On Windows, ctime is the time of creation."""
    status = path.stat()
    return [status.st_size, status.st_mtime_ns, status.st_ctime_ns]


def _read_digest(path: Path) -> str:
    with path.open("rb") as file:
        return hashlib.file_digest(file, "sha256").hexdigest()


def file_digest(path: Path) -> str:
    """SHA-256, which is also how the hub names a large file."""
    key = hashlib.sha256(repr((str(path.resolve()), _stamp(path))).encode()).hexdigest()
    memo = cache_folder() / "digests" / key
    if memo.is_file() and re.fullmatch("[0-9a-f]{64}", remembered := memo.read_text(errors="replace")):
        return remembered
    digest = _read_digest(path)
    with suppress(OSError):  # a read-only cache costs only the time to read the file again
        memo.parent.mkdir(parents=True, exist_ok=True)
        memo.write_text(digest)
    return digest


def combined(digests: Iterable[tuple[str, str]]) -> str:
    """One revision for files' names and digests, in this order. Task files store it."""
    parts = (os.fsencode(name) + bytes.fromhex(digest) for name, digest in digests)
    return hashlib.sha256(b"".join(parts)).hexdigest()[:40]


def write_checksums(folder: Path) -> None:
    listed = {path.name: [_read_digest(path), _stamp(path)] for path in sorted(folder.iterdir())}
    (folder / _CHECKSUMS).write_text(json.dumps(listed))


def is_intact(folder: Path) -> bool:
    """Whether the files are as `write_checksums` found them."""
    try:
        listed = json.loads((folder / _CHECKSUMS).read_text())
        return all(
            _stamp(folder / name) == stamp or file_digest(folder / name) == digest
            for name, (digest, stamp) in listed.items()
        )
    except (FileNotFoundError, NotADirectoryError, ValueError, TypeError, AttributeError):
        return False
