"""Bytes to text, for the small files that are read whole."""

from pathlib import Path

from fieldwise.core.errors import InputError


def decode_text(content: bytes, name: str) -> str:
    from charset_normalizer import from_bytes

    # Left to guess among all code pages, the library often takes Western text for another language's.
    encodings = ["utf_8", "utf_16", "utf_16_le", "utf_16_be", "utf_32", "cp1252"]
    try:
        if b"\0" not in content:
            return content.decode("utf-8-sig")
    except UnicodeDecodeError:
        pass
    best = from_bytes(content, cp_isolation=encodings, threshold=1.0).best()
    if best is None:
        raise InputError(f"{name} is not text in UTF-8, UTF-16 or Windows-1252; save it as UTF-8")
    return str(best).removeprefix("\ufeff")


def read_text(path: Path) -> str:
    try:
        return decode_text(path.read_bytes(), str(path))
    except OSError as error:
        raise InputError(f"cannot read {path} ({error.strerror}); check the path") from error
