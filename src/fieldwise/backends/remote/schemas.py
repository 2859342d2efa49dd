"""A narrowed schema as servers can enforce it. What is left out of it is checked afterwards."""

import re
from typing import Any

from fieldwise.schema.narrow.narrowed import patterns_of, with_subschemas

_MOST_REPEATS = 1_000  # llama.cpp refuses a grammar with more
_CLASSES = {"d": "0-9", "w": "A-Za-z0-9_", "s": " "}
_PART = re.compile(r"\\.|\[(?:\\.|[^\]\\])*\]|\(\?.?|.", re.DOTALL)
_ANY = {"anyOf": [{"type": kind} for kind in ("string", "number", "boolean", "null", "array", "object")]}


def portable(schema: Any) -> Any:
    if schema is True or schema == {}:
        return _ANY  # llama.cpp would take an empty schema for an object
    if not isinstance(schema, dict):
        return schema
    kept = with_subschemas(schema, portable)
    for keyword in ("pattern", "allOf", "uniqueItems"):
        kept.pop(keyword, None)
    for keyword in ("maxLength", "maxItems"):
        if kept.get(keyword, 0) > _MOST_REPEATS:
            del kept[keyword]
    if len(kept.get("type", ())) == 1:
        (kept["type"],) = kept["type"]
    pattern = next(filter(None, map(_plain_pattern, patterns_of(schema))), None)
    return kept | ({"pattern": pattern} if pattern else {})


def _plain_pattern(pattern: str) -> str | None:
    """llama.cpp reads only anchored patterns, with no escapes for classes and no kinds of group."""
    parts = _PART.findall(pattern)
    if parts[:1] != ["^"] or parts[-1] != "$" or {"^", "$", '"'} & set(parts[1:-1]):
        return None
    plain = []
    for part in parts[1:-1]:
        inner = re.sub(r"\\(.)", lambda found: _CLASSES.get(found[1], found[0]), part)
        if part.startswith("\\"):
            inner = f"[{inner}]" if part[1] in _CLASSES else inner if part[1] in r"\[]^" else f"[{part[1]}]"
        if re.search(r"\\[^dws\W]", part) or (part.startswith("(?") and part != "(?:"):
            return None
        if part.startswith("["):  # there, a hyphen is plain only at the end, and little else may be escaped
            inner = re.sub(r"\\([^\\\[\]-])", r"\1", inner)
            inner = inner.replace("\\-", "")[:-1] + "-]" if "\\-" in inner else inner
        plain.append("(" if part == "(?:" else inner)
    return f"^{''.join(plain)}$"
