"""An .eml file: who wrote what, and the documents attached."""

import email
import email.errors
import email.header
import re
from collections.abc import Iterator
from email.message import Message
from email.policy import Compat32
from typing import Any, cast
from urllib.parse import unquote

from fieldwise.core.errors import InputError
from fieldwise.documents.charsets import declared_text
from fieldwise.documents.embedded import Embedded
from fieldwise.documents.html.page import html_text
from fieldwise.documents.mail.bodies import invitation_text, marked_body, unflowed
from fieldwise.documents.text import left_out, plain, split_notes, unmarked

HEADERS = ("From", "To", "Cc", "Date", "Subject")

_CUT_SHORT = "the end of the email (it is cut short)"
_NO_PARTS = (email.errors.StartBoundaryNotFoundDefect, email.errors.NoBoundaryInMultipartDefect)
_CUT_BASE64 = (email.errors.InvalidBase64LengthDefect, email.errors.InvalidBase64PaddingDefect)
_NEXT_IN_MAILBOX = re.compile(rb"^From \S+ +\w{3} \w{3} [^\n]*\n[\w-]+:", re.MULTILINE)
_ENCODED_WORDS = re.compile(r"(?:=\?[^?\s]+\?[bq]\?[^?]*\?=(?:\s+(?==\?))?)+", re.IGNORECASE)
_REPORTS = ("message/delivery-status", "message/disposition-notification", "text/rfc822-headers")
_BODIES = ("text/plain", "text/html", "text/calendar")
_SIGNED = ("application/pkcs7-mime", "application/x-pkcs7-mime")


class _AsWritten(Compat32):
    """The modern policy refuses or rewrites malformed addresses, dates and boundaries, which mail programs show."""

    def header_fetch_parse(self, name: str, value: str) -> str:
        return value


class _Part(Message):
    def get_content_type(self) -> str:
        """The parser would look for headers inside a report, and inside a message that is still encoded."""
        kind = super().get_content_type()
        if kind in _REPORTS:
            return "text/plain"
        is_encoded = _transfer(self) in ("base64", "quoted-printable")
        return "application/eml" if kind.startswith("message/") and is_encoded else kind


def mail_text(content: bytes, name: str, encoding: str | None, embedded: Embedded) -> str:
    start = content.removeprefix(b"\xef\xbb\xbf").lstrip()
    if b"\n" not in start:  # quoted-printable would drop all that follows the first soft line break
        start = start.replace(b"\r", b"\n")
    if start.startswith(b"From ") and (count := len(_NEXT_IN_MAILBOX.findall(start))) > 1:
        raise InputError(f"{name} is a mailbox of {count:,} messages; save each as an .eml file, and give the folder")
    message = _parsed(start)
    if not message.keys():
        raise InputError(f"{name} does not begin with an email's headers; save it again as .eml, or name it .txt")
    if any(isinstance(defect, _NO_PARTS) for defect in message.defects):
        raise InputError(f"{name} is a damaged email, whose parts cannot be found; save it again")
    if _is_encrypted(message):
        raise InputError(f"{name} is encrypted; open it in a mail program, and save a copy that is not")
    return "\n\n".join(_Reader(name, encoding, embedded).message(message))


def signed_text(content: bytes, name: str, embedded: Embedded) -> str:
    """What an S/MIME signature wraps. The signature is not checked."""
    return "\n\n".join(_Reader(name, None, embedded).signed(content))


class _Reader:
    def __init__(self, name: str, encoding: str | None, embedded: Embedded) -> None:
        self._name, self._encoding, self._embedded = name, encoding, embedded
        self._pictures: dict[str, Message] = {}  # by what an `img` may call them
        self._placed: set[int] = set()  # the ids of those that a body has shown

    def message(self, message: Message) -> Iterator[str]:
        lines = [(header, self._header(", ".join(message.get_all(header, [])), message)) for header in HEADERS]
        yield "\n".join(f"{header}: {value}" for header, value in lines if value)
        yield from self._whole(message)

    def signed(self, content: bytes) -> Iterator[str]:
        from asn1crypto import cms

        try:
            inner = cms.ContentInfo.load(content)["content"]["encap_content_info"]["content"].native
        except (KeyError, TypeError, ValueError):
            inner = None
        yield from (
            self._whole(_parsed(inner))
            if isinstance(inner, bytes)
            else [left_out("the signed body (it is damaged or encrypted)")]
        )

    def _whole(self, message: Message) -> Iterator[str]:
        """A picture stands where the body shows it, or else after the rest."""
        outer, parts = self._pictures, list(_leaves(message))
        pictures = [part for part in parts if part.get_content_maintype() == "image"]
        self._pictures = {f"cid:{part.get('Content-ID', '').strip().strip('<>')}": part for part in pictures}
        self._pictures |= {part["Content-Location"].strip(): part for part in pictures if part["Content-Location"]}
        yield from self._part(message)
        self._pictures = outer
        for part in pictures:
            if id(part) not in self._placed:
                content, note = _content(part)
                title = self._title(part)
                text, notes = split_notes(self._embedded.picture(content, f"the picture {title}"))
                yield (f"Attachment: {title}\n{text}" if text.strip() else "") + notes + note

    def _part(self, part: Message) -> Iterator[str]:
        kind = part.get_content_type()
        if _is_encrypted(part):
            yield left_out("an encrypted part")
        elif any(isinstance(defect, _NO_PARTS) for defect in part.defects):
            yield left_out("a damaged part")
        elif part.is_multipart():
            yield from self._children(part)
        elif kind in _SIGNED:
            yield from self.signed(_content(part)[0])
        elif kind in _BODIES and (part.get_content_disposition() != "attachment" or kind == "text/calendar"):
            yield self._body(part)
        elif not kind.startswith("image/") and not kind.endswith("signature"):
            content, note = _content(part)
            if kind.startswith("text/") and (charset := part.get_content_charset()):
                try:
                    content, encoding = (
                        declared_text(content, charset, self._name, None).encode(errors="replace"),
                        "utf-8",
                    )
                except InputError:
                    encoding = None
                yield self._embedded.attachment(content, self._title(part), encoding) + note
            else:
                yield self._embedded.attachment(content, self._title(part)) + note

    def _children(self, part: Message) -> Iterator[str]:
        children = cast(list[Message], part.get_payload())
        is_cut = any(isinstance(defect, email.errors.CloseBoundaryNotFoundDefect) for defect in part.defects)
        try:
            if part.get_content_subtype() == "alternative":
                yield from self._alternative(children)
            else:
                for child in children:
                    yield from self.message(child) if part.get_content_maintype() == "message" else self._part(child)
        except InputError:  # a part that ends inside its headers or a character cannot be decoded
            if not is_cut:
                raise
        if is_cut:
            yield left_out(_CUT_SHORT)

    def _alternative(self, children: list[Message]) -> Iterator[str]:
        """The last body that has words: the plain one often has no tables, or only says where to find the other."""
        bodies = [c for c in children if c.is_multipart() or c.get_content_type() in ("text/plain", "text/html")]
        for body in reversed(bodies):
            yield (text := "\n\n".join(self._part(body)))
            if re.sub(r"\[[^\[\]\n]*\]", "", unmarked(text)).strip():  # a picture's `alt` does not count
                break
        for child in children:
            if child.get_content_type() == "text/calendar" or child.get_filename() or not bodies:
                yield from self._part(child) if child not in bodies else ()

    def _body(self, part: Message) -> str:
        content, note = _content(part)
        text = declared_text(content, part.get_content_charset("us-ascii"), self._name, self._encoding)
        text = plain(text).replace("\r\n", "\n").replace("\r", "\n").replace("\f", "\n")
        if part.get_content_subtype() == "calendar":
            return invitation_text(text) + note
        if part.get_content_subtype() == "html":
            text = html_text(text, self._name, self._embedded, self._resolve)
        elif _parameter(part, "format") == "flowed":
            text = unflowed(text, deletes_space=_parameter(part, "delsp") == "yes")
        return marked_body(text) + note

    def _resolve(self, source: str) -> bytes | None:
        if (part := self._pictures.get(source) or self._pictures.get(unquote(source))) is None:
            return None
        self._placed.add(id(part))
        return _content(part)[0]

    def _title(self, part: Message) -> str:
        if given := part.get_filename():
            return self._header(given, part)
        return part.get_content_type().replace("/", ".").replace("plain", "txt")

    def _header(self, value: str, part: Message) -> str:
        def decoded(content: bytes, charset: str | None) -> str:
            try:
                return declared_text(content, (charset or "utf-8").partition("*")[0], self._name, self._encoding)
            except InputError:
                return content.decode(errors="replace") + left_out("a header (its charset is not known)")

        def words(found: re.Match[str]) -> str:
            try:
                pieces: list[tuple[Any, Any]] = email.header.decode_header(found[0])
            except email.errors.HeaderParseError:
                return found[0]
            return "".join(piece if isinstance(piece, str) else decoded(piece, charset) for piece, charset in pieces)

        if re.search("[\udc80-\udcff\x1b]", value):  # bytes that were sent as they are
            charset = next(filter(None, part.get_charsets()), None)
            value = decoded(value.encode(errors="surrogateescape"), charset)
        return " ".join(_ENCODED_WORDS.sub(words, value).split())


def _parsed(content: bytes) -> Message:
    return email.message_from_bytes(content, _Part, policy=_AsWritten())


def _leaves(part: Message) -> Iterator[Message]:
    """But not those of an attached message."""
    if not part.is_multipart():
        yield part
    elif part.get_content_maintype() == "multipart":
        for child in cast(list[Message], part.get_payload()):
            yield from _leaves(child)


def _is_encrypted(part: Message) -> bool:
    kind = part.get_content_type()
    return kind == "multipart/encrypted" or (kind in _SIGNED and _parameter(part, "smime-type") != "signed-data")


def _parameter(part: Message, name: str) -> str:
    return str(part.get_param(name, "")).lower()


def _transfer(part: Message) -> str:
    """Without the spaces or the comment beside it, with which `email` would not decode."""
    found = re.search(r"[\w-]+", part.get("Content-Transfer-Encoding", ""))
    return found[0].lower() if found else ""


def _content(part: Message) -> tuple[bytes, str]:
    """With a mark if it is cut short."""
    if transfer := _transfer(part):
        part.replace_header("Content-Transfer-Encoding", transfer)
    content = cast(bytes, part.get_payload(decode=True) or b"")
    if any(isinstance(defect, email.errors.InvalidBase64LengthDefect) for defect in part.defects):
        part.defects.clear()  # `email` gave it back undecoded, for the one letter too many
        part.set_payload(content.rstrip()[:-1].decode("ascii", "ignore"))
        part.defects.append(email.errors.InvalidBase64PaddingDefect())
        content = cast(bytes, part.get_payload(decode=True) or b"")
    is_cut = any(isinstance(defect, _CUT_BASE64) for defect in part.defects)
    return content, left_out(_CUT_SHORT) if is_cut else ""
