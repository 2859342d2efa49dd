"""Keeps what a schema costs to prepare, for this process and the next. It never holds a text that was read."""

import hashlib
import os
import tempfile
import threading
import zipfile
from collections.abc import Sequence
from contextlib import suppress
from pathlib import Path
from typing import Any

import numpy as np
from cachetools import LRUCache
from numpy.typing import NDArray

BUDGET_BYTES = 2 << 30
_MEMORY_BYTES = 32 << 20
_MEMORY_ENTRIES = 2048


class DiskCache:
    """Lists of arrays by key, least recently used out first. Any fault in it costs only the time to compute again."""

    def __init__(self, folder: Path, scope: object, budget_bytes: int = BUDGET_BYTES) -> None:
        """The `repr` of `scope`, and of each key, must say all that the arrays depend on."""
        self._folder, self._scope, self._budget_bytes = folder, scope, budget_bytes

    def load(self, key: object) -> list[NDArray[Any]] | None:
        path = self._path(key)
        try:
            with np.load(path) as archive:  # a zip file, so damage fails its checksum
                arrays = [archive[name] for name in archive.files]
            path.touch()
        except (OSError, ValueError, EOFError, zipfile.BadZipFile):
            return None
        return arrays

    def save(self, key: object, arrays: Sequence[NDArray[Any]]) -> None:
        room = self._budget_bytes - sum(array.nbytes for array in arrays)
        if room < 0:
            return
        with suppress(OSError):
            self._folder.mkdir(parents=True, exist_ok=True)
            for path in sorted(self._folder.iterdir(), key=os.path.getmtime, reverse=True):
                room -= path.stat().st_size
                if room < 0:
                    path.unlink()
            # Readable by the user alone. One left by a killed process ages out like any other file.
            descriptor, unfinished = tempfile.mkstemp(dir=self._folder)
            try:
                with os.fdopen(descriptor, "wb") as file:
                    np.savez(file, *arrays)
                os.replace(unfinished, self._path(key))
            finally:
                Path(unfinished).unlink(missing_ok=True)

    def _path(self, key: object) -> Path:
        return self._folder / f"{hashlib.sha256(repr((self._scope, key)).encode()).hexdigest()}.npz"


def _size(arrays: list[NDArray[Any]]) -> int:
    return max(sum(array.nbytes for array in arrays), _MEMORY_BYTES // _MEMORY_ENTRIES)


class ArrayCache:
    """The same for small arrays, in memory, and also on `disk` where that is set."""

    def __init__(self) -> None:
        self.disk: DiskCache | None = None
        self._lock = threading.Lock()
        self._kept = LRUCache[bytes, list[NDArray[Any]]](_MEMORY_BYTES, _size)

    def load(self, key: object) -> list[NDArray[Any]] | None:
        with self._lock:
            arrays = self._kept.get(hashlib.sha256(repr(key).encode()).digest())
        return arrays or (self.disk.load(key) if self.disk else None)

    def save(self, key: object, arrays: list[NDArray[Any]]) -> None:
        with self._lock, suppress(ValueError):  # too large to keep
            self._kept[hashlib.sha256(repr(key).encode()).digest()] = arrays
        if self.disk:
            self.disk.save(key, arrays)
