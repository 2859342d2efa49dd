"""Limits on a schema from the network, checked before anything compiles it."""

import json
import re
from collections.abc import Iterator
from typing import Any

from fieldwise.serve.errors import InvalidBody, Problem

_MAX_CHARACTERS = 1 << 20
# `regex` writes out every required repeat, at some 250 bytes each: `(a{1000}){4000}` takes a gigabyte.
_MAX_REPEATS = 20_000
_PARTS = re.compile(r"\\.|\[(?:\\.|[^\]\\\[])*\]|\{([\d\s]*)(?:,[\d\s]*)?\}|.", re.DOTALL)


def checked_source(schema: Any, *place: str | int) -> str:
    """The schema as JSON, in its declared order."""
    source = json.dumps(schema, ensure_ascii=False)
    if len(source) > _MAX_CHARACTERS:
        raise InvalidBody(Problem(place, f"this takes more than {_MAX_CHARACTERS:,} characters; split it"))
    for pattern in _patterns(schema):
        if _unrolled_size(pattern) > _MAX_REPEATS:
            message = f"the pattern {pattern[:100]!r} requires more than {_MAX_REPEATS:,} repeats; use minLength"
            raise InvalidBody(Problem(place, message, "invalid_schema"))
    return source


def _patterns(value: Any) -> Iterator[str]:
    """Wherever they stand, since a `$ref` can make a schema of any object."""
    if isinstance(value, dict):
        if isinstance(value.get("pattern"), str):
            yield value["pattern"]
        if isinstance(value.get("patternProperties"), dict):
            yield from value["patternProperties"]
    for inner in value.values() if isinstance(value, dict) else value if isinstance(value, list) else ():
        yield from _patterns(inner)


def _unrolled_size(pattern: str) -> int:
    """About how many parts the pattern has once its required repeats are written out, up to just over the limit."""
    sizes, last = [0], 0  # of each open group, and of the part that a quantifier would repeat
    for part in _PARTS.finditer(pattern):
        if part[0] == "(":
            sizes.append(0)
        elif part[0] == ")" and len(sizes) > 1:
            last = sizes.pop()
            sizes[-1] += last
        elif part[0] == "+" or part[1] is not None:
            least = 1 if part[0] == "+" else int("".join(part[1].split()).lstrip("0")[:9] or 0)
            sizes[-1] += last * least
        else:
            last = max(last, 1) if part[0].isspace() else 1  # in verbose mode a space is not a part
            sizes[-1] += 1
        if sizes[-1] > _MAX_REPEATS:
            break
    return sum(sizes)
