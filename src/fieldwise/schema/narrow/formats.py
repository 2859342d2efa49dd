"""How each `format` is written. Any other is an annotation."""

_LEAP_DAY = r"(?:[0-9]{2}(?:0[48]|[2468][048]|[13579][26])|(?:0[48]|[2468][048]|[13579][26])00)-02-29"
_YEAR = r"(?:[1-9][0-9]{3}|0[1-9][0-9]{2}|00[1-9][0-9]|000[1-9])"
_DAY = r"(?:(?:0[1-9]|1[0-2])-(?:0[1-9]|1[0-9]|2[0-8])|(?:0[13-9]|1[0-2])-(?:29|30)|(?:0[13578]|1[02])-31)"
_DATE = f"(?:{_YEAR}-{_DAY}|{_LEAP_DAY})"
_CLOCK = r"(?:[01][0-9]|2[0-3]):[0-5][0-9]:[0-5][0-9](?:\.[0-9]{1,6})?"
_ZONE = r"(?:Z|[+-](?:[01][0-9]|2[0-3]):[0-5][0-9])"
_POINTER = r"(?:/(?:[^~/]|~[01])*)*"
_HEX = "[0-9a-fA-F]"
_OCTET = "(?:25[0-5]|2[0-4][0-9]|1[0-9]{2}|[1-9]?[0-9])"
_LABEL = "[A-Za-z0-9](?:[A-Za-z0-9-]{0,61}[A-Za-z0-9])?"
_ATOM = "[A-Za-z0-9!#$%&'*+/=?^_`{|}~-]+"
_URL_CHARACTER = rf"(?:[A-Za-z0-9._~!$&'()*+,;=:@/?-]|%{_HEX}{{2}})"


def _uuid(version: str, variant: str) -> str:
    return f"^{_HEX}{{8}}-{_HEX}{{4}}-{version}{_HEX}{{3}}-{variant}{_HEX}{{3}}-{_HEX}{{12}}$"


# llguidance's own dates and times admit 29 February of any year and leap seconds, which Python rejects.
FORMAT_PATTERNS = {
    "date": f"^{_DATE}$",
    "date-time": f"^{_DATE}T{_CLOCK}{_ZONE}$",
    "date-time-local": f"^{_DATE}T{_CLOCK}$",
    "time": f"^{_CLOCK}{_ZONE}$",
    "time-local": f"^{_CLOCK}$",
    # Ajv's names for a time whose zone may be left out.
    "iso-date-time": f"^{_DATE}T{_CLOCK}{_ZONE}?$",
    "iso-time": f"^{_CLOCK}{_ZONE}?$",
    "ipv4": rf"^{_OCTET}(?:\.{_OCTET}){{3}}$",
    **dict.fromkeys(("email", "idn-email"), rf"^{_ATOM}(?:\.{_ATOM})*@{_LABEL}(?:\.{_LABEL})+$"),
    "uuid": _uuid(_HEX, _HEX),
    **{f"uuid{version}": _uuid(version, "[89abAB]") for version in "1345678"},
    "json-pointer": f"^{_POINTER}$",
    "relative-json-pointer": f"^(?:0|[1-9][0-9]*)(?:#|{_POINTER})$",
    "regex": r"^(?:(?:[A-Za-z0-9 _.-]|\\[dsw.])[*+?]?)*$",
}
# Each is written as a format that llguidance knows, all of whose values it admits.
GRAMMAR_FORMATS = {
    **{name: name for name in ("duration", "ipv6")},
    **dict.fromkeys(("hostname", "idn-hostname"), "hostname"),
    **dict.fromkeys(("iri", "iri-reference", "uri", "uri-reference", "uri-template"), "uri"),
}
# A span is intersected with patterns, so there those formats need one.
SPAN_PATTERNS = {
    "hostname": rf"^{_LABEL}(?:\.{_LABEL})*$",
    "uri": rf"^[a-z]+://{_LABEL}(?:\.{_LABEL})*(?::[0-9]+)?(?:[/?]{_URL_CHARACTER}*)?(?:#{_URL_CHARACTER}*)?$",
}
