"""What one document may cost. docs/reference/documents.md states each figure."""

import zipfile

from fieldwise.core.document import MOST_CHARACTERS
from fieldwise.core.errors import InputError

MOST_BYTES = 100_000_000
MOST_PAGES = 2_000
MOST_SCANNED_PAGES = 100
MOST_PIXELS = 80_000_000
MOST_ATTACHMENTS = 50
MOST_MEMORY = 1_500_000_000  # bytes, of the process that reads a PDF
MOST_SECONDS = 20  # of its processor time, at the start and for any one page
SECONDS_EARNED = 0.5  # by each page that it has read

_MOST_UNPACKED_BYTES = 300_000_000
_MOST_MARKUP_BYTES = 40_000_000  # a parsed tree takes some twenty times as much


def check_limit(name: str, count: int, most: int, unit: str) -> None:
    if count > most:
        raise InputError(f"{name} is past the limit of {most:,} {unit}; split it into smaller files")


def check_characters(name: str, count: int) -> None:
    check_limit(name, count, MOST_CHARACTERS, "characters")


def check_unpacked(name: str, archive: zipfile.ZipFile) -> None:
    """`zipfile` gives no more bytes than a member declares."""
    sizes = [(member.filename.lower(), member.file_size) for member in archive.infolist()]
    check_limit(name, sum(size for _, size in sizes), _MOST_UNPACKED_BYTES, "bytes when unpacked")
    markup = sum(size for member, size in sizes if member.endswith((".xml", ".rels")))
    check_limit(name, markup, _MOST_MARKUP_BYTES, "bytes of XML when unpacked")
