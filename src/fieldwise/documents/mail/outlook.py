"""Outlook's .msg, which reads as the same message does from an .eml."""

import io
from collections.abc import Iterator
from email.utils import format_datetime
from urllib.parse import unquote

import compressed_rtf
from olefile import OleFileIO
from oxmsg.domain import constants as tags
from oxmsg.domain.encodings import encoding_from_codepage
from oxmsg.properties import Properties
from oxmsg.storage import Storage

from fieldwise.core.errors import InputError
from fieldwise.documents.charsets import declared_text
from fieldwise.documents.embedded import Embedded
from fieldwise.documents.html.page import html_text
from fieldwise.documents.limits import MOST_BYTES, check_limit
from fieldwise.documents.mail.bodies import marked_body
from fieldwise.documents.mail.mime import HEADERS, signed_text
from fieldwise.documents.mail.rtf import encapsulated_html
from fieldwise.documents.text import left_out, plain, split_notes, unmarked

# The bytes before the properties of the file's message, of an attached one, and of a recipient or an attachment.
_TOP, _ATTACHED, _MEMBER = 32, 24, 8
_RTF, _RECIPIENT_TYPE, _CONTENT_ID, _SHORT_NAME, _STARTS, _ENDS = 0x1009, 0x0C15, 0x3712, 0x3704, 0x0060, 0x0061
_MOST_RTF_BYTES = 5_000_000  # packed


class _Properties(Properties):
    """Without Unicode, all of a message's strings are in its code page, which only the message itself names."""

    def __init__(self, storage: Storage, offset: int, charset: str = "windows-1252") -> None:
        super().__init__(storage, offset)
        page = self.int_prop_value(tags.PID_MESSAGE_CODEPAGE) or self.int_prop_value(tags.PID_INTERNET_CODEPAGE)
        self.charset = encoding_from_codepage(page) if page else charset

    def str_prop_value(self, pid: int) -> str | None:
        if self._get_property(pid, tags.PTYP_STRING8) is None:
            return super().str_prop_value(pid)
        return declared_text(self._storage.property_stream_bytes(pid, tags.PTYP_STRING8), self.charset, "it", None)


def outlook_text(content: bytes, name: str, embedded: Embedded) -> str:
    with OleFileIO(io.BytesIO(content)) as ole:
        if not ole.exists("__properties_version1.0"):
            raise InputError(
                f"{name} is an old or encrypted Office file, and no Outlook message; save it as PDF or .eml"
            )
        sizes = [ole.get_size(path) for path in ole.listdir()]  # streams may share their sectors, or loop
        check_limit(name, sum(sizes), MOST_BYTES, "bytes when unpacked")
        if sum(sizes) > len(content):
            raise InputError(f"{name} is cut short; save it again")
        storage = Storage.from_ole(ole)
    return "\n\n".join(_message(storage, _TOP, name, embedded))


def _message(storage: Storage, offset: int, name: str, embedded: Embedded) -> Iterator[str]:
    properties = _Properties(storage, offset)
    yield _headers(storage, properties)
    attachments = [
        (member, _Properties(member, _MEMBER, properties.charset)) for member in storage.iter_attachment_storages()
    ]
    by_id = {f"cid:{_string(held, _CONTENT_ID)}": held for _, held in attachments}
    placed = []

    def resolve(source: str) -> bytes | None:
        if (held := by_id.get(unquote(source))) is None:
            return None
        placed.append(held)
        return held.binary_prop_value(tags.PID_ATTACH_DATA_BINARY)

    markup, note = _markup(properties, name)
    text = html_text(markup, name, embedded, resolve) if markup else ""
    if not unmarked(text).strip():
        text += _string(properties, tags.PID_BODY).replace("\r\n", "\n").replace("\f", "\n")
    yield marked_body(text) + note
    is_signed = "SMIME" in _string(properties, tags.PID_MESSAGE_CLASS).upper()
    for member, held in attachments:
        title = _string(held, tags.PID_ATTACH_LONG_FILENAME, _SHORT_NAME, tags.PID_DISPLAY_NAME) or "attachment"
        content = held.binary_prop_value(tags.PID_ATTACH_DATA_BINARY)
        if held in placed:
            continue
        if content is None:
            inner = [
                s for s in member.storages if any(stream.name == "__properties_version1.0" for stream in s.streams)
            ]
            yield from (
                _message(inner[0], _ATTACHED, name, embedded)
                if inner
                else [left_out(f"an attachment: {title} is a link or an object")]
            )
        elif is_signed:  # the whole message is in this attachment
            is_mime = _string(held, tags.PID_ATTACH_MIME_TAG).startswith("multipart/")
            yield embedded.file(content, f"{name}.eml") if is_mime else signed_text(content, name, embedded)
        elif _string(held, tags.PID_ATTACH_MIME_TAG).startswith("image/"):
            text, notes = split_notes(embedded.picture(content, f"the picture {title}"))
            yield (f"Attachment: {title}\n{text}" if text.strip() else "") + notes
        else:
            yield embedded.attachment(content, title)


def _headers(storage: Storage, properties: _Properties) -> str:
    recipients = [_Properties(member, _MEMBER, properties.charset) for member in storage.iter_recipient_storages()]

    def addressed(kind: int) -> str:
        names = (tags.PID_DISPLAY_NAME, tags.PID_SMTP_ADDRESS, tags.PID_EMAIL_ADDRESS)
        return ", ".join(
            _address(one, *names) for one in recipients if (one.int_prop_value(_RECIPIENT_TYPE) or 1) & 0xF == kind
        )

    def time(tag: int) -> str:
        return format_datetime(found) if (found := properties.date_prop_value(tag)) else ""

    sender = _address(properties, tags.PID_SENDER_NAME, tags.PID_SENDER_SMTP_ADDRESS, tags.PID_SENDER_EMAIL_ADDRESS)
    values = (
        sender,
        addressed(1),
        addressed(2),
        time(tags.PID_CLIENT_SUBMIT_TIME),
        _string(properties, tags.PID_SUBJECT),
    )
    lines, note = dict(zip(HEADERS, values, strict=True)), ""
    if not (kind := _string(properties, tags.PID_MESSAGE_CLASS)).upper().startswith(("IPM.NOTE", "REPORT.")) and kind:
        lines |= {"Starts": time(_STARTS), "Ends": time(_ENDS)}
        note = left_out(f"the other fields of an Outlook item of the class {kind}")
    return "\n".join(f"{header}: {' '.join(value.split())}" for header, value in lines.items() if value) + note


def _markup(properties: Properties, name: str) -> tuple[str | None, str]:
    """The HTML body if there is one, and a mark if the plain one would lack something."""
    if content := properties.binary_prop_value(tags.PID_HTML):
        return declared_text(content.rstrip(b"\0"), properties.body_encoding, name, None), ""
    if markup := _string(properties, tags.PID_BODY_HTML):
        return markup, ""
    if not (packed := properties.binary_prop_value(_RTF)):
        return None, ""
    if len(packed) > _MOST_RTF_BYTES:
        return None, left_out("the formatted body (it is too large)")
    rtf = compressed_rtf.decompress(packed)
    if inside := encapsulated_html(rtf, name):
        return inside, ""
    is_lacking = not _string(properties, tags.PID_BODY) or any(
        word in rtf for word in (b"\\strike", b"\\trowd", b"\\pict")
    )
    return None, left_out("the formatted body (it is in Rich Text)") if is_lacking else ""


def _address(properties: Properties, name_tag: int, *address_tags: int) -> str:
    """Exchange's own addresses, which have no @, are not shown."""
    name = _string(properties, name_tag)
    address = next((found for tag in address_tags if "@" in (found := _string(properties, tag))), "")
    return f"{name} <{address}>" if name and address and name.strip("'") != address else address or name


def _string(properties: Properties, *wanted: int) -> str:
    """The first that is there."""
    return plain(next(filter(None, map(properties.str_prop_value, wanted)), "").rstrip("\0"))
