"""Finds the fields that took words which another field has a better claim to.

Fields are read side by side, so one that the text does not state tends to copy its neighbour's answer. Such a field
is read once more, seeing the settled answers. The model may well repeat itself: two fields can truly be equal.
"""

import math
import re
from collections.abc import Sequence

from fieldwise.schema.fields import Field, OpenField
from fieldwise.scoring.reading import Reading

_LONGEST_PHRASE = 8  # words; longer prose repeats other fields by its nature


def contested(reading: Reading, fields: Sequence[Field]) -> tuple[list[OpenField], dict[Field, str]]:
    """The open fields that took a stronger field's words, and the short answers of all the others."""
    coupled = {member for coupling in reading.plan.couplings for member in coupling.fields}
    suspects = [f for f in fields if isinstance(f, OpenField) and f in reading.written]
    words = phrases(reading, fields if suspects else ())
    claims = {field: _claim(reading, field) for field in words}

    def loses(field: OpenField, rival: Field) -> bool:
        if len(field.options) == 1:  # it has to say something, so only an exact copy of an earlier value is doubted
            return (
                rival in suspects[: suspects.index(field)] and len(rival.options) == 1 and words[rival] == words[field]
            )
        return claims[rival] > claims[field] and (words[rival] in words[field] or words[field] in words[rival])

    losers = [f for f in suspects if f in words and f not in coupled and any(loses(f, rival) for rival in words)]
    return losers, {field: reading.value_of(field) for field in words if field not in losers}


def _claim(reading: Reading, field: Field) -> float:
    """The log-probability of being stated. A required value, or one of a list's options, outranks any."""
    if isinstance(field, OpenField) and len(field.options) > 1:
        return float(reading.scores[field.key].logprobs[reading.picks[field]])
    return math.inf


def phrases(reading: Reading, fields: Sequence[Field]) -> dict[Field, str]:
    """The short strings among these fields' answers, as lower-case words with a space on either side."""
    values = {field: reading.value_of(field) for field in fields if field.applies(reading.picks)}
    found = {f: re.findall(r"\w+", value.casefold()) for f, value in values.items() if isinstance(value, str)}
    return {field: f" {' '.join(own)} " for field, own in found.items() if 0 < len(own) <= _LONGEST_PHRASE}
