"""CSS variables, which an element inherits and its declarations use."""

import re
from collections.abc import Mapping

_USE = re.compile(r"(?i)var\(\s*(--[\w-]+)\s*(?:,((?:[^()]|\([^()]*\))*))?\)")  # with a fallback of one depth
_MOST_USES = 20  # in one value, with those of its variables; more go round in a circle
_LONGEST_VALUE = 1000  # characters


def declared(style: Mapping[str, str], inherited: Mapping[str, str]) -> Mapping[str, str]:
    """The variables of an element. One that uses another takes its value here, and not where it is used."""
    own = {name: value for name, value in style.items() if name.startswith("--") and value != "inherit"}
    if not own:
        return inherited
    known = {**inherited, **own}
    return known | {name: _value(value, known) for name, value in own.items()}


def resolved(style: Mapping[str, str], variables: Mapping[str, str]) -> dict[str, str]:
    """A variable that the page does not set stays as it is written, since a linked sheet may set it."""
    values = {name: _value(value, variables) for name, value in style.items() if not name.startswith("--")}
    return {name: value if name == "content" else value.lower() for name, value in values.items()}


def _value(value: str, variables: Mapping[str, str]) -> str:
    for _ in range(_MOST_USES):
        if len(value) > _LONGEST_VALUE or not (use := _USE.search(value)):
            break
        given = variables.get(use[1], "initial")
        if (given := use[2] if given == "initial" else given) is None:
            break
        value = value[: use.start()] + given.strip() + value[use.end() :]
    return value
