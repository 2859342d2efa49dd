"""Bytes to text."""

import codecs
from pathlib import Path
from typing import IO

from fieldwise.core.errors import InputError

_BLOCK_BYTES = 1 << 16
_WIDE_MARKS = (codecs.BOM_UTF16_LE, codecs.BOM_UTF16_BE)


def _encoding_of(content: bytes, name: str) -> str:
    if content.startswith(_WIDE_MARKS):
        return "utf-32" if content.startswith(codecs.BOM_UTF32_LE) else "utf-16"
    from charset_normalizer import from_bytes

    # Left to guess among all code pages, the library often takes Western text for another language's.
    # Any even number of bytes is some text in UTF-16, so that needs a sign of its own.
    is_wide = b"\0" in content
    encodings = ["utf_8", "cp1252", *(["utf_16", "utf_16_le", "utf_16_be", "utf_32"] if is_wide else [])]
    best = from_bytes(content, cp_isolation=encodings, threshold=1.0).best()
    if best is None:
        raise InputError(f"{name} is not text in UTF-8, UTF-16 or Windows-1252; save it as UTF-8")
    return best.encoding


def decode_text(content: bytes, name: str) -> str:
    try:
        if b"\0" not in content:
            return content.decode("utf-8-sig")
    except UnicodeDecodeError:
        pass
    return content.decode(_encoding_of(content, name), errors="replace").removeprefix("\ufeff")


def read_text(path: Path) -> str:
    try:
        return decode_text(path.read_bytes(), str(path))
    except OSError as error:
        raise InputError(f"cannot read {path} ({error.strerror}); check the path") from error


def stream_encoding(stream: IO[bytes], name: str) -> str:
    """The encoding of a file too large to hold. UTF-8 with a few damaged bytes is still UTF-8."""
    stream.seek(0)
    start = stream.read(64)
    if start.startswith(_WIDE_MARKS) or b"\0" in start[:4]:
        return _encoding_of(start, name)
    stream.seek(0)
    decoder = codecs.getincrementaldecoder("utf-8")(errors="replace")
    beyond_ascii = damaged = 0
    while block := stream.read(_BLOCK_BYTES):
        text = decoder.decode(block)
        beyond_ascii += len(text) - len(text.encode("ascii", errors="ignore"))
        damaged += text.count("\ufffd") - block.count("\ufffd".encode())
    return "cp1252" if 2 * damaged > beyond_ascii else "utf-8"
