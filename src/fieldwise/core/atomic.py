"""Writes a file so that either the whole new one is there afterwards, or the old one is."""

import os
import secrets
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from pathlib import Path


@contextmanager
def replacing(path: str | os.PathLike[str], draft_name: str | None = None) -> Iterator[Path]:
    """Yields a draft to write, beside the file or, for a link, beside its target. It keeps its mode and group.

    With a fixed `draft_name`, the next writer clears away what a killed one left.
    """
    target = Path(os.path.realpath(path))
    draft = target.with_name(draft_name or f".{secrets.token_hex(8)}.tmp")
    try:
        draft.unlink(missing_ok=True)
        old = target.stat() if target.exists() else None
        draft.touch(0o666 if old is None else 0o600, exist_ok=False)
        yield draft
        with draft.open("r+b") as file:
            os.fsync(file.fileno())
        if old is not None:
            _give_rights(draft, old)
        draft.replace(target)
    finally:
        if draft.exists():
            draft.unlink()
    if os.name == "posix":  # the new name must be on disk too
        folder = os.open(target.parent, os.O_RDONLY)
        try:
            os.fsync(folder)
        finally:
            os.close(folder)


def _give_rights(draft: Path, old: os.stat_result) -> None:
    """Where the group cannot be kept, the new one gets no more than everybody has."""
    mode = old.st_mode & 0o777
    if draft.stat().st_gid != old.st_gid:  # never on Windows
        with suppress(OSError):
            os.chown(draft, -1, old.st_gid)
    if draft.stat().st_gid != old.st_gid:
        mode &= 0o707 | (mode & 0o007) << 3
    draft.chmod(mode)
