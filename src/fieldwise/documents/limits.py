"""What one document may cost. docs/reference/documents.md states each figure."""

import re
import zipfile
import zlib
from contextlib import suppress

from fieldwise.core.document import MOST_CHARACTERS
from fieldwise.core.errors import InputError

MOST_BYTES = 100_000_000
MOST_PAGES = 2_000
MOST_SCANNED_PAGES = 100
MOST_PIXELS = 80_000_000
MOST_ATTACHMENTS = 50

_MOST_UNPACKED_BYTES = 300_000_000
_MOST_MARKUP_BYTES = 40_000_000  # a parsed tree takes some twenty times as much
_DEFLATED = re.compile(rb"stream\r?\n(?=x)")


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


def check_inflated(name: str, pdf: bytes) -> None:
    """PDFium unpacks a page whole, before its text can be counted. Pictures are unpacked only for a scan."""
    total = end = 0
    while found := _DEFLATED.search(pdf, end):
        heading, end = pdf[max(end, found.start() - 1000) : found.start()], pdf.find(b"endstream", found.end())
        end = len(pdf) if end < 0 else end
        if not re.search(rb"/Subtype\s*/Image", heading):
            with suppress(zlib.error):
                size = len(zlib.decompressobj().decompress(pdf[found.end() : end], _MOST_MARKUP_BYTES + 1))
                check_limit(name, size, _MOST_MARKUP_BYTES, "bytes in one part when unpacked")
                check_limit(name, total := total + size, _MOST_UNPACKED_BYTES, "bytes when unpacked")
