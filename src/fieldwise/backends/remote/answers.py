"""Has a server write one member of a JSON answer, and finds that member among the tokens that it wrote."""

import json
import math
import re
from contextlib import suppress
from itertools import accumulate
from typing import Any

from pydantic_core import from_json

from fieldwise.backends.remote.server import Reply, Step, Token

_KEY_END = re.compile(rb'"\s*:')
_SCALAR = re.compile(rb'"(?:\\.|[^"\\])*"?(?P<colon>\s*:)?|[\w.+-]+', re.DOTALL)  # or, with the colon, a key
_DELIMITERS = (b",", b"}", b"]", b"\n", b"\r", b" ")


class Member:
    """`start` is an answer up to a member's colon, such as `{"size": "large", "item": {"name":`."""

    def __init__(self, start: str) -> None:
        self._colons = len(_KEY_END.findall(start.encode()))
        self._objects: list[dict[str, Any]] = []  # outermost first; the last key of each leads on
        for depth in range(1, start.count("{") + 1):
            with suppress(ValueError):
                self._objects = [json.loads(f"{start} null{'}' * depth}")]
                while len(self._objects) < depth:
                    self._objects.append([*self._objects[-1].values()][-1])
                break

    def schema(self, own: Any, *, is_last: bool = True) -> Any:
        """Of a whole answer that begins with `start`. A model that expects a comma must be allowed one: where it
        is not, it goes on with the value instead of ending it."""
        definitions = {"$defs": own["$defs"]} if "$defs" in own else {}
        schema = {keyword: value for keyword, value in own.items() if keyword != "$defs"}
        for known in reversed(self._objects):
            *earlier, key = known
            members = {name: _constant(known[name]) for name in earlier} | {key: schema}
            if not is_last and known is self._objects[-1]:
                members.setdefault("_", {"type": "null"})
            schema = closed_object(members)
        return schema | definitions

    def value(self, reply: Reply) -> Any:
        """`LookupError` or `ValueError` where it is missing. What the budget cut is closed."""
        found = from_json(reply.text.strip(), allow_inf_nan=False, allow_partial="trailing-strings")
        for known in self._objects:
            if not isinstance(found, dict):
                raise ValueError("no object was written")
            found = found[[*known][-1]]
        return found

    def steps(self, reply: Reply) -> list[Step]:
        """From the colon on, with whatever came before it cut off each token."""
        written = b"".join(step.taken.text for step in reply.steps)
        begin = max(written.rfind(reply.text.strip().encode()), 0)  # after any reasoning
        ends = [begin, *(found.end() for found in _KEY_END.finditer(written, begin))]
        if len(ends) <= self._colons:
            return []
        colon, steps = ends[self._colons], []
        for step, end in zip(reply.steps, accumulate(len(step.taken.text) for step in reply.steps), strict=True):
            if end >= colon:
                lead = step.taken.text[: max(len(step.taken.text) - (end - colon), 0)]
                # A token that parts from the answer before its colon stays among those shown, and fits no option.
                cut = [Token(t.text[len(lead) :] if t.text.startswith(lead) else b"\0", t.logprob) for t in step.top]
                steps.append(Step(Token(step.taken.text[len(lead) :], step.taken.logprob), cut))
        return steps

    def logprobs(self, reply: Reply) -> list[float]:
        """The model's own, for the tokens of each scalar in the value. The constraint is not divided out."""
        if not (steps := self.steps(reply)):
            return [-math.inf]
        written = b"".join(step.taken.text for step in steps)
        start, end = len(written) - len(written.lstrip()), len(written)
        with suppress(ValueError):  # one character for each byte, so that the offsets hold
            end = json.JSONDecoder(strict=False).raw_decode(written.decode("latin-1"), start)[1]
        spans = [found.span() for found in _SCALAR.finditer(written, start, end) if not found["colon"]]
        return [_logprob(steps, *span, written[span[0] : span[0] + 1] in b'"[{') for span in spans or [(start, end)]]


def _logprob(steps: list[Step], start: int, end: int, is_closed: bool) -> float:
    """Of the bytes from `start` to `end`. `"`, `",` and `"}` are three tokens for one ending; an opening is free."""
    total, at = 0.0, 0
    for (text, logprob, _), top in steps:
        if is_closed and at < end <= at + len(text):
            alike = [own.logprob for own in top if own.text.startswith(text[: end - at])]
        elif not is_closed and at == end:
            alike = [own.logprob for own in top if own.text.startswith(_DELIMITERS)]
        else:
            alike = [] if at < end and at + len(text) > start + is_closed else [0.0]
        total += min(max(logprob, math.log(sum(map(math.exp, alike)) or 1e-300)), 0.0)
        at += len(text)
    return total


def closed_object(members: dict[str, Any]) -> dict[str, Any]:
    return {"type": "object", "properties": members, "required": list(members), "additionalProperties": False}


def one_of(values: list[Any]) -> dict[str, Any]:
    """With the type, which OpenAI wants beside an enum."""
    return {"type": "string", "enum": values} if all(isinstance(own, str) for own in values) else {"enum": values}


def _constant(value: Any) -> Any:
    return closed_object({k: _constant(v) for k, v in value.items()}) if isinstance(value, dict) else one_of([value])
