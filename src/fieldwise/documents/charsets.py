"""Bytes to text, by the charset that an email or a page declares."""

import re
from contextlib import suppress

import webencodings

from fieldwise.core.text import decode_text

_UNREAD = ("replacement", "x-user-defined")  # what browsers refuse, and mail programs read
_ONE_BYTE = ("windows-", "iso-8859-", "macintosh", "koi8")


def declared_text(content: bytes, charset: str, name: str, encoding: str | None) -> str:
    """The declaration is believed where the bytes fit it."""
    with suppress(LookupError, ValueError):
        meant = webencodings.lookup(charset) if charset.lower() not in ("ascii", "us-ascii") else None
        if meant is None or meant.name in _UNREAD:
            return content.decode(charset)
        if meant.name == "iso-2022-jp":
            return _windows_iso_2022_jp(content)
        if meant.name.startswith(_ONE_BYTE):  # any bytes fit these, but hardly any text in them passes for UTF-8
            with suppress(UnicodeError):
                return content.decode()
        return str(meant.codec_info.decode(content)[0])
    return decode_text(content, name, encoding)


def _windows_iso_2022_jp(content: bytes) -> str:
    """Windows adds circled digits and the like, which JIS X 0213 has in the same places, and half-width kana."""
    return "".join(
        (b"\x1b$(Q" + run[3:]).decode("iso2022_jp_2004") if run.startswith(b"\x1b$B") else run.decode("iso2022_jp_ext")
        for run in re.split(rb"(?=\x1b)", content)
    )
