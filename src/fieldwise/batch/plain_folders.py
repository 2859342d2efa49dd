"""A folder as runs read it before there were documents, so that one of them ends as it began."""

import hashlib
from functools import partial
from pathlib import Path

from fieldwise.core.document import Document
from fieldwise.core.errors import InputError
from fieldwise.core.text import decode_text
from fieldwise.files.folders import digest_of, documents_table, unchanged
from fieldwise.files.table import DocumentFile, Table

_SUFFIXES = (".txt", ".text", ".md", ".rst", ".eml", ".log", ".htm", ".html", ".xml", ".json", "")


def plain_folder_table(folder: Path) -> Table:
    paths = (path.relative_to(folder) for path in folder.rglob("*") if path.is_file())
    visible = [path for path in paths if not any(part.startswith(".") for part in path.parts)]
    names = sorted(path.as_posix() for path in visible if path.suffix.lower() in _SUFFIXES)
    files = [DocumentFile(name, partial(_read, folder, name, digest_of(folder, name))) for name in names]

    def digest() -> str:
        total = hashlib.sha256()
        for file in files:
            total.update(ascii(file.row().cells).encode())
        return total.hexdigest()

    note = (
        f"This run began with plain text alone, so it reads email and HTML as their source, and {len(files):,} of "
        f"the folder's {len(visible):,} files. --restart reads them all as documents."
    )
    return documents_table(str(folder), files, digest, [note])


def _read(folder: Path, name: str, digest: str | None) -> Document:
    content = unchanged(folder, name, digest)
    for encoding in (
        [None] if b"\0" in content or content.startswith((b"\xff\xfe", b"\xfe\xff")) else ["utf-8", "cp1252"]
    ):
        try:
            return Document(decode_text(content, name, encoding).replace("\r\n", "\n"))
        except InputError:
            continue
    raise InputError(f"{name} is not text in UTF-8, UTF-16 or Windows-1252; save it as UTF-8")
