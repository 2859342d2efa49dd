"""The text of a message's body: its wrapped lines, what it quotes, its signature and its invitation."""

import re
from contextlib import suppress
from functools import cache
from typing import Any

import regex

from fieldwise.documents.text import SIGNED, left_out

_QUOTE, _END_QUOTE, _SIGNATURE = "[Quoted earlier message]", "[End of quoted message]", "[Signature]"
_SEARCH_SECONDS = 1.0  # the library's patterns backtrack, and a stranger writes the text
_LONGEST_HEADER = 300  # characters in a line
_LONGEST_SIGNATURE = 15  # lines; more after a "Thanks," is still the message
_EVENT = {
    "SUMMARY": "Event",
    "DTSTART": "Starts",
    "DTEND": "Ends",
    "RRULE": "Repeats",
    "LOCATION": "Location",
    "ORGANIZER": "Organiser",
    "STATUS": "Status",
    "DESCRIPTION": "Description",
}


def unflowed(text: str, *, deletes_space: bool) -> str:
    """RFC 3676: a line that ends in a space goes on in the next one, if that is quoted as deeply."""
    paragraphs: list[tuple[int, list[str]]] = []
    goes_on = False
    for line in text.split("\n"):
        depth = len(line) - len(line.lstrip(">"))
        line = line[depth:].removeprefix(" ")
        if not goes_on or depth != paragraphs[-1][0] or line == "-- ":
            paragraphs.append((depth, []))
        goes_on = line.endswith(" ") and line != "-- "
        paragraphs[-1][1].append(line[:-1] if goes_on and deletes_space else line)
    return "\n".join((">" * depth + " " if depth else "") + "".join(parts) for depth, parts in paragraphs)


def marked_body(text: str) -> str:
    """Every line is kept. Lines are added where the earlier messages begin and end, and before the signature."""
    lines = text.replace(SIGNED, "").split("\n")
    start = _quote_start(lines)
    written, quoted = lines[:start], lines[start:]
    found = _signature_start(written), _declared_signature(text.split("\n")[:start])
    if signatures := [index for index in found if index is not None]:
        written.insert(min(signatures), _SIGNATURE)
    if quoted:
        written += _marked_quote(quoted)
    note = left_out("an encrypted part") if "-----BEGIN PGP MESSAGE-----" in text else ""
    return "\n".join(written) + note


def invitation_text(calendar: str) -> str:
    """The events of an iCalendar text, as a mail program shows them above the body."""
    lines, inside = [], []
    for line in re.sub(r"\n[ \t]", "", calendar).split("\n"):
        if not (found := re.match(r'([\w-]+)((?:"[^"]*"|[^":])*):(.*)', line)):
            continue
        name, value = found[1].upper(), found[3].strip()
        if name == "BEGIN":
            inside.append(value.upper())
        elif name == "END":
            inside = inside[:-1]
        elif name in _EVENT and inside[-1:] in (["VEVENT"], ["VTODO"]):
            if time := re.fullmatch(r"(\d{4})(\d\d)(\d\d)(?:T(\d\d)(\d\d)\d\d(Z?))?", value):
                zone = re.search(r'TZID="?([^;"]+)', found[2])
                clock = f" {time[4]}:{time[5]} {'UTC' if time[6] else zone[1] if zone else ''}" if time[4] else ""
                value = f"{time[1]}-{time[2]}-{time[3]}{clock}"
            value = re.sub(r"\\(.)", lambda sign: "\n" if sign[1] in "nN" else sign[1], value)
            lines.append(f"{_EVENT[name]}: {value.removeprefix('mailto:')}")
    return "\n".join(lines) or left_out("an invitation (it has no event)")


def _marked_quote(lines: list[str]) -> list[str]:
    """Where the quoted lines begin with ">", answers may stand between and after them."""
    first = next((index for index, line in enumerate(lines[:4]) if line.startswith(">")), None)
    if first is None:
        return [_QUOTE, *lines]
    marked, is_quoting = [_QUOTE, *lines[:first]], True
    for line in lines[first:]:
        if line.strip() and line.startswith(">") != is_quoting:
            is_quoting = not is_quoting
            marked.append(_QUOTE if is_quoting else _END_QUOTE)
        marked.append(line)
    return marked


def _quote_start(lines: list[str]) -> int:
    start = next((i for i in range(len(lines) - 1) if lines[i][:1] == ">" == lines[i + 1][:1]), len(lines))
    text = "\n".join(line[:_LONGEST_HEADER].strip() for line in lines[: start + 4])
    with suppress(TimeoutError):
        for found in _patterns()[0].finditer(text, timeout=_SEARCH_SECONDS):
            header = found[0].lstrip("\n")
            fields = re.findall(r"(?m)^[>* ]*\w+ ?:", header)
            if not 2 <= len(fields) <= 3 or "@" in header:  # a booking also has lines From, To and Date
                return min(start, text.count("\n", 0, found.end() - len(header)))
    return start


def _declared_signature(lines: list[str]) -> int | None:
    """Not where it is all that was written: people also type their message into that block."""
    start = next((index for index, line in enumerate(lines) if SIGNED in line), 0)
    before, after = ("".join(part).replace(SIGNED, "").strip() for part in (lines[:start], lines[start:]))
    return start if before and after else None


def _signature_start(lines: list[str]) -> int | None:
    filled = [index for index, line in enumerate(lines) if line.strip()]
    first = filled[-_LONGEST_SIGNATURE:][0] if filled else 0
    text = "\n".join(line[:_LONGEST_HEADER].strip() for line in lines[first:])
    with suppress(TimeoutError):
        if found := _patterns()[1].search(text, timeout=_SEARCH_SECONDS):
            index = first + text.count("\n", 0, found.end() - len(found[0].lstrip()))
            is_greeting = len(lines[index].split()) <= 5  # and not "Thanks, but the total is wrong"
            return (
                index if filled and index > filled[0] and is_greeting and not lines[index].startswith("___") else None
            )
    return None


@cache
def _patterns() -> tuple[Any, Any]:
    """For the header of an earlier message and for a signature, in every language that the library knows."""
    from mailparser_reply.constants import MAIL_LANGUAGES
    from mailparser_reply.parser import EmailMessage

    known = EmailMessage("", languages=[code for code in MAIL_LANGUAGES if len(code) == 2], keep_hyphen_lists=True)
    flags = regex.MULTILINE | regex.IGNORECASE
    return regex.compile(known.HEADER_REGEX.pattern, flags), regex.compile(known.SIGNATURE_REGEX.pattern, flags)
