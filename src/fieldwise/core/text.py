"""Bytes to text."""

import codecs
from pathlib import Path
from typing import IO

from fieldwise.core.errors import InputError

_BLOCK_BYTES = 1 << 16


def _encoding_of(content: bytes, name: str) -> str:
    from charset_normalizer import from_bytes

    # Left to guess among all code pages, the library often takes Western text for another language's.
    encodings = ["utf_8", "utf_16", "utf_16_le", "utf_16_be", "utf_32", "cp1252"]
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
    start = stream.read(_BLOCK_BYTES)
    if start.startswith((codecs.BOM_UTF16_LE, codecs.BOM_UTF16_BE)) or b"\0" in start[:4]:
        # The cut may fall between the two halves of a character, which the library takes for another encoding.
        return _encoding_of(start[:4] if start[0] >= 0xFE else start[:64], name)
    stream.seek(0)
    decoder = codecs.getincrementaldecoder("utf-8")(errors="replace")
    beyond_ascii = damaged = 0
    while block := stream.read(_BLOCK_BYTES):
        text = decoder.decode(block)
        beyond_ascii += len(text) - len(text.encode("ascii", errors="ignore"))
        damaged += text.count("\ufffd") - block.count("\ufffd".encode())
    return "cp1252" if 2 * damaged > beyond_ascii else "utf-8"
