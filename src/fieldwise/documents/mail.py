"""Email: who wrote what, and the documents attached."""

import email.errors
import email.policy
import warnings
from collections.abc import Callable, Iterator
from email.message import EmailMessage
from typing import cast

from fieldwise.core.errors import InputError
from fieldwise.documents.limits import MOST_ATTACHMENTS, check_characters, check_limit
from fieldwise.documents.markup import html_text
from fieldwise.documents.text import declared_text

_HEADERS = ("From", "To", "Date", "Subject")
_CUT_SHORT = (email.errors.StartBoundaryNotFoundDefect, email.errors.NoBoundaryInMultipartDefect)


def mail_text(content: bytes, name: str, encoding: str | None, read_attachment: Callable[[bytes, str], str]) -> str:
    """An attachment that cannot be read leaves its name and the cause in the text, and in a warning."""
    start = content.removeprefix(b"\xef\xbb\xbf").lstrip()
    if b"\n" not in start:  # quoted-printable would drop all that follows the first soft line break
        start = start.replace(b"\r", b"\n")
    message = email.message_from_bytes(start, policy=email.policy.default)
    if not message.keys():
        raise InputError(f"{name} does not begin with an email's headers; save it again as .eml, or name it .txt")
    if any(isinstance(defect, _CUT_SHORT) for part in message.walk() for defect in part.defects):
        raise InputError(f"{name} is a damaged email, whose parts cannot be found; save it again")
    texts, attached = [], 0
    for part in _parts(message, name):
        if isinstance(part, str):
            texts.append(part)
        elif not _is_attached(part):
            texts.append(_body(part, name, encoding))
        else:
            check_limit(name, attached := attached + 1, MOST_ATTACHMENTS, "attachments")
            title = part.get_filename() or part.get_content_type().replace("/", ".").replace("plain", "txt")
            try:
                texts.append(f"Attachment: {title}\n{read_attachment(_content(part), title)}")
            except InputError as error:
                texts.append(f"Attachment not read: {error}")
                warnings.warn(f"{name} is read without an attachment: {error}", stacklevel=1)
            check_characters(name, sum(map(len, texts)))
    return "\n\n".join(texts)


def _parts(part: EmailMessage, name: str, *, has_headers: bool = True) -> Iterator[str | EmailMessage]:
    """The headers of each message as text, and the parts that a mail program shows or offers."""
    if has_headers:
        yield "\n".join(f"{header}: {' '.join(part[header].split())}" for header in _HEADERS if part[header])
    if part.get_content_type() in ("multipart/encrypted", "application/pkcs7-mime", "application/x-pkcs7-mime"):
        raise InputError(f"{name} is encrypted; open it in a mail program, and save a copy that is not")
    if not part.is_multipart():
        is_decoration = part.get_content_maintype() == "image" and part["Content-ID"] and not part.is_attachment()
        yield from [] if is_decoration or "signature" in part.get_content_subtype() else [part]
        return
    children = cast(list[EmailMessage], part.get_payload())
    if part.get_content_subtype() == "alternative":
        # The last is the richest: the plain one often has no tables, or only says where to find the other.
        shown = [c for c in children if c.is_multipart() or (not _is_attached(c) and _content(c).strip())]
        children = shown[-1:]
    for child in children:
        yield from _parts(child, name, has_headers=part.get_content_maintype() == "message")


def _is_attached(part: EmailMessage) -> bool:
    return part.is_attachment() or part.get_content_type() not in ("text/plain", "text/html")


def _content(part: EmailMessage) -> bytes:
    if transfer := part["Content-Transfer-Encoding"]:  # beside a space or a comment, `email` would not decode
        part.replace_header("Content-Transfer-Encoding", transfer.cte)
    return cast(bytes, part.get_payload(decode=True) or b"")


def _body(part: EmailMessage, name: str, encoding: str | None) -> str:
    text = declared_text(_content(part), part.get_content_charset("us-ascii"), name, encoding)
    text = text.replace("\r\n", "\n").replace("\r", "\n")
    return html_text(text) if part.get_content_subtype() == "html" else text.replace("\f", "\n")
