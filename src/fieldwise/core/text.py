"""Bytes to text."""

import codecs
import io
import re
from itertools import islice
from pathlib import Path
from typing import IO

from fieldwise.core.errors import InputError

_SAMPLE_LINES = 2000
_BEYOND_ASCII = re.compile(rb"[\0\x80-\xff]")
# What no alphabet's code page holds: é, a curly quote, or a word of another script, as UTF-8 spells them.
_SURELY_UTF_8 = re.compile(rb"\xc3[\x80-\xbf]|\xe2\x80[\x80-\xbf]|(?:[\xd0-\xef][\x80-\xbf]{1,2}){4}")
_RARE = ("mac-cyrillic", "mac-greek", "mac-iceland", "mac-latin2", "mac-turkish")


def encoding_of(stream: IO[bytes], name: str, given: str | None = None, *, has_option: bool = True) -> str:
    """A guess at a code page other than Windows-1252 is only offered, since a wrong one garbles without a sign.

    `has_option` says whether `--encoding` applies to this file, and so whether a message may offer it.
    """
    if given is not None:
        try:
            io.TextIOWrapper(io.BytesIO(), given)
        except (LookupError, TypeError, ValueError):
            raise InputError(f"there is no encoding {given!r}; use a name such as utf-8, cp1250 or gbk") from None
        return codecs.lookup(given).name
    stream.seek(0)
    if not (sample := b"".join(islice(filter(_BEYOND_ASCII.search, stream), _SAMPLE_LINES))):
        return "utf-8"
    import chardet

    era = chardet.EncodingEra.MODERN_WEB | chardet.EncodingEra.LEGACY_MAC
    found = chardet.detect(sample, encoding_era=era, exclude_encodings=_RARE, compat_names=False)
    guess = found["encoding"] or "utf-8"
    if guess.startswith("utf"):
        return guess
    # chardet never says UTF-8 of a file with one damaged row, and a code page would garble all the others.
    if found["language"] not in ("zh", "ja", "ko") and _SURELY_UTF_8.search(sample):
        return "utf-8"
    if sample.decode(guess, "replace") == sample.decode("cp1252", "replace"):
        return "cp1252"
    option = f", or say which, as in --encoding {guess}" if has_option else ""
    raise InputError(f"{name} is not UTF-8, and may be cp1252 or {guess}; save it as UTF-8{option}")


def undecodable(what: str, encoding: str, *, has_option: bool = True) -> str:
    option = ", or name its encoding with --encoding" if has_option else ""
    return f"{what} has bytes that are not {encoding}; save the file as UTF-8{option}"


def decode_text(content: bytes, name: str, encoding: str | None = None, *, has_option: bool = True) -> str:
    encoding = encoding_of(io.BytesIO(content), name, encoding, has_option=has_option)
    try:
        return content.decode(encoding).removeprefix("\ufeff")
    except UnicodeError:
        raise InputError(undecodable(name, encoding, has_option=has_option)) from None


def read_text(path: Path) -> str:
    """Of a schema or a grammar, whose encoding no option names."""
    try:
        return decode_text(path.read_bytes(), str(path), has_option=False)
    except OSError as error:
        raise InputError(f"cannot read {path} ({error.strerror}); check the path") from error
