"""A file to a `Document`. Its first bytes decide the kind, and then its suffix."""

import os
import re
import warnings
from pathlib import Path, PurePath

from fieldwise.core.document import Document
from fieldwise.core.errors import InputError
from fieldwise.core.text import decode_text
from fieldwise.documents.charsets import declared_text
from fieldwise.documents.embedded import Embedded
from fieldwise.documents.limits import MOST_BYTES, check_characters, check_limit
from fieldwise.documents.text import as_document, normalised, plain, unmarked, without_colours

START_BYTES = 1024  # enough for `kind_of`

_MOST_NAMED = 5  # of the parts that were left out, in one message
_SIGNATURES = {
    "PDF": rb"\s*%PDF-",
    "image": rb"\x89PNG|\xff\xd8\xff|II\*\0|MM\0\*|GIF8[79]a|RIFF....WEBP|BM....\0\0\0\0",
}
_BEGINNINGS = {  # of a file with no suffix
    "Outlook": rb"\xd0\xcf\x11\xe0",
    "HTML": rb"\s*<(!doctype html|html)",
    "email": rb"(Return-Path|Received|Delivered-To|MIME-Version|Message-ID): |From: [^\n]*@.*?\nSubject: "
    rb"|From \S+ +\w{3} \w{3} [^\n]*\n[\w-]+:",
}
_SUFFIXES = {
    "PDF": ".pdf",
    "docx": ".docx",
    "email": ".eml .mbox .mht .mhtml",
    "Outlook": ".msg",
    "HTML": ".html .htm .xhtml",
    "image": ".png .jpg .jpeg .tif .tiff .webp .bmp .gif",
    "text": ".txt .text .md .markdown .rst .log .xml .json .yaml .yml .csv .tsv",
}
_KINDS = {suffix: kind for kind, suffixes in _SUFFIXES.items() for suffix in suffixes.split()}
_COMPOUND_FILE = b"\xd0\xcf\x11\xe0"
_CHARSET = re.compile(rb"""<meta[^<>]{1,200}charset\s*=\s*["']?(?!utf)([\w-]+)""", re.IGNORECASE)
_REMEDIES = {
    ".heic": "save it as JPEG",
    **dict.fromkeys((".xlsx", ".parquet", ".jsonl"), "save it as PDF, or give it to run as the file of rows"),
    **dict.fromkeys((".zip", ".gz", ".7z", ".rar", ".tar"), "unpack it first"),
}


def read_document(path: str | os.PathLike[str], *, encoding: str | None = None) -> Document:
    """Reads a PDF, docx, email, HTML or text file, or with the `ocr` extra a scan. Nothing that it links to is fetched.

    `encoding` is for text, HTML, and an email that declares none. A file that cannot be read is an `InputError`.
    """
    if not isinstance(path, str | os.PathLike):
        raise InputError(f"a document is named by a str or a Path, not {type(path).__name__}; give its path")
    return document_from_bytes(read_bytes(Path(path), os.fspath(path)), os.fspath(path), encoding=encoding)


def read_bytes(path: Path, name: str) -> bytes:
    try:
        check_limit(name, path.stat().st_size, MOST_BYTES, "bytes")
        with path.open("rb") as file:
            return file.read(MOST_BYTES + 1)
    except (OSError, ValueError) as error:
        cause = getattr(error, "strerror", None) or error
        raise InputError(f"cannot read {name} ({cause}); check the path and its permissions") from error


def document_from_bytes(content: bytes, name: str, *, encoding: str | None = None) -> Document:
    """As `read_document`, for an upload. `name` gives the suffix, and stands in messages."""
    text = _text(content, name, encoding, Embedded(name, _embedded_text))
    is_plain = kind_of(content[:START_BYTES], name) == "text"
    document = Document(normalised(without_colours(text))) if is_plain else as_document(text)
    check_characters(name, len(document.text))
    missing = "; ".join(document.left_out[:_MOST_NAMED]) + ("; and more" if document.left_out[_MOST_NAMED:] else "")
    if not document.standing_text.strip():
        if missing:
            raise InputError(f"{name} has no text but in {missing}; save it with its text, or as a scan for OCR")
        raise InputError(
            f"{name} has no text{' that is not struck out' if document.struck else ''}; check that it is the right file"
        )
    if missing:
        warnings.warn(f"{name} is read without {missing}", stacklevel=1)
    return document


def kind_of(start: bytes, name: str) -> str | None:
    """A key of `_SUFFIXES`, or None for a file that is not read."""
    suffix = PurePath(name).suffix.lower()
    patterns = _SIGNATURES | ({} if suffix else _BEGINNINGS)
    found = (kind for kind, pattern in patterns.items() if re.match(pattern, start, re.DOTALL | re.IGNORECASE))
    return next(found, _KINDS.get(suffix) if suffix else "docx" if start.startswith(b"PK\x03\x04") else "text")


def _text(content: bytes, name: str, encoding: str | None, embedded: Embedded) -> str:
    """With marks, unless it is a text file."""
    check_limit(name, len(content), MOST_BYTES, "bytes")
    if not content:
        raise InputError(f"{name} is empty; give a file with some text")
    kind = kind_of(content[:START_BYTES], name)
    if kind is None:
        remedy = _REMEDIES.get(PurePath(name).suffix.lower(), "save it as PDF or docx, or name it .txt if it is text")
        raise InputError(f"{name} is not a PDF, docx, email, HTML, image or text file; {remedy}")
    try:
        return _read(kind, content, name, encoding, embedded)
    except InputError:
        raise
    except Exception as error:  # a damaged file fails in the layers of zip, XML, MIME and image libraries alike
        cause = re.sub(r" <.*>", "", str(error))[:120] or type(error).__name__
        raise InputError(f"{name} is not a readable {kind} file ({cause}); download or save it again") from error


def _embedded_text(content: bytes, name: str, encoding: str | None, embedded: Embedded) -> str:
    text = _text(content, name, encoding, embedded)
    kind = kind_of(content[:START_BYTES], name)
    if kind in ("PDF", "image") and not unmarked(text).strip():
        raise InputError(f"{name} has no text that can be read; check that it is the right file")
    return plain(text) if kind == "text" else text


def _read(kind: str, content: bytes, name: str, encoding: str | None, embedded: Embedded) -> str:
    if kind == "PDF":
        from fieldwise.documents.pdf import pdf_text

        return pdf_text(content, name, embedded)
    if kind == "image":
        from fieldwise.documents.scans import image_text

        return image_text(content, name)
    if kind == "docx":
        from fieldwise.documents.word.package import word_text

        if content.startswith(_COMPOUND_FILE):
            raise InputError(f"{name} is encrypted, or an old Word file; open it, and save it as docx with no password")
        return word_text(content, name, embedded)
    if kind == "Outlook" and content.startswith(_COMPOUND_FILE):
        from fieldwise.documents.mail.outlook import outlook_text

        return outlook_text(content, name, embedded)
    if kind in ("email", "Outlook"):  # other programs give their MIME files Outlook's suffix
        from fieldwise.documents.mail.mime import mail_text

        return mail_text(content, name, encoding, embedded)
    if kind == "HTML" and not encoding and (declared := _CHARSET.search(content, 0, 4 * START_BYTES)):
        try:
            text = content.decode("utf-8-sig")  # a page that was saved again keeps its old declaration
        except UnicodeError:
            text = declared_text(content, declared[1].decode(), name, None)
    else:
        text = decode_text(content, name, encoding)
    text = text.replace("\r\n", "\n").replace("\r", "\n")
    if kind == "HTML":
        from fieldwise.documents.html.page import html_text

        return html_text(text, name, embedded)
    return text
