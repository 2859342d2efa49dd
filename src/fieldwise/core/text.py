"""Bytes to text."""

import codecs
import io
import re
from itertools import islice
from pathlib import Path
from typing import IO

from fieldwise.core.errors import InputError

_UNICODE = ("utf-8", "utf-8-sig", "utf-16", "utf-16-le", "utf-16-be", "utf-32", "utf-32-le", "utf-32-be")
_CODE_PAGES = tuple(f"cp{page}" for page in (*range(1250, 1258), 874))
_EAST_ASIAN = ("cp932", "cp949", "gb18030", "big5")
_MARGIN = 0.03  # on a few words, chardet's confidence in one code page or another differs by as much
_SAMPLE_LINES = 2000
_BEYOND_ASCII = re.compile(rb"[\0\x80-\xff]")
# What no alphabet's code page holds: é, a curly quote, or a word of another script, as UTF-8 spells them.
_SURELY_UTF_8 = re.compile(rb"\xc3[\x80-\xbf]|\xe2\x80[\x80-\xbf]|(?:[\xd0-\xef][\x80-\xbf]{1,2}){4}")


def encoding_of(stream: IO[bytes], name: str, given: str | None = None) -> str:
    """A guess at a code page other than Windows-1252 is only offered, since a wrong one garbles without a sign."""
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

    known = _UNICODE + _CODE_PAGES + _EAST_ASIAN
    ranked = chardet.detect_all(sample, ignore_threshold=True, include_encodings=known, compat_names=False)
    odds = {found["encoding"] or "utf-8": found["confidence"] for found in ranked}
    if (guess := next(iter(odds))) in _UNICODE:
        return guess
    if guess not in _EAST_ASIAN and _SURELY_UTF_8.search(sample):  # in part, so that the rest is an error
        return "utf-8"
    western = sample.decode("cp1252", "replace")
    if all(odds[guess] - own > _MARGIN for other, own in odds.items() if sample.decode(other, "replace") == western):
        raise InputError(
            f"{name} is not UTF-8, and may be {guess}; save it as UTF-8, or say so with --encoding {guess}"
        )
    return "cp1252"


def undecodable(what: str, encoding: str) -> str:
    return f"{what} has bytes that are not {encoding}; save the file as UTF-8, or name its encoding with --encoding"


def decode_text(content: bytes, name: str, encoding: str | None = None) -> str:
    encoding = encoding_of(io.BytesIO(content), name, encoding)
    try:
        return content.decode(encoding).removeprefix("\ufeff")
    except UnicodeError:
        raise InputError(undecodable(name, encoding)) from None


def read_text(path: Path) -> str:
    try:
        return decode_text(path.read_bytes(), str(path))
    except OSError as error:
        raise InputError(f"cannot read {path} ({error.strerror}); check the path") from error
