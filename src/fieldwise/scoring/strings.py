"""Says whether an open field is stated after all, once its value has been written."""

import math
import re
from collections.abc import Sequence
from dataclasses import replace

import numpy as np

from fieldwise.engine.scheduler import Steps
from fieldwise.engine.trie import Scores
from fieldwise.prompts.questions import confirm
from fieldwise.schema.fields import Field, OpenField
from fieldwise.scoring.careful import Interview
from fieldwise.scoring.contests import phrases
from fieldwise.scoring.effort import Effort, log_odds, with_odds
from fieldwise.scoring.reading import Reading
from fieldwise.scoring.spec import TaskSpec
from fieldwise.scoring.written import Written

_WEIGHED_TYPES = (["string"], ["number"], ["integer"])
_NO_ANSWERS = (" null ", " none ", " n a ", " unknown ", " not stated ")
_LEAST_LOGPROB = -2.0  # a value of many tokens is unlikely to the letter without being any less stated
_FEWEST_ECHOED, _ECHOED_SHARE = 4, 0.6  # different words; a shorter text may well be nothing but the value


def with_unstated(spec: TaskSpec, field: Field, written: Written, presence: Scores | None) -> Written:
    """`presence` is given for a required field: what the model would have said if it could have been null."""
    if not (spec.profile.asking and presence and isinstance(field, OpenField)):
        return written
    if field.schema.get("type") == ["array"] and not field.schema.get("minItems"):
        return written
    unstated = (1 + math.tanh((spec.profile.asking.toward_unstated - log_odds(presence)) / 2)) / 2
    return replace(written, unstated=unstated)


def is_nearly_stated(spec: TaskSpec, reading: Reading, field: Field) -> bool:
    assert spec.profile.asking is not None
    return _is_weighed(reading, field) and log_odds(reading.scores[field.key]) > spec.profile.asking.least_written


def _is_weighed(reading: Reading, field: Field) -> bool:
    """A nullable string or number that no rule ties to other fields."""
    is_scalar = isinstance(field, OpenField) and field.schema.get("type") in _WEIGHED_TYPES and len(field.options) > 1
    is_coupled = any(field in coupling.fields for coupling in reading.plan.couplings)
    return is_scalar and not is_coupled and field.applies(reading.picks)


def _echoes(value: str, text: str) -> bool:
    own, all_words = (set(re.findall(r"\w+", each.casefold())) for each in (value, text))
    return len(own) >= _FEWEST_ECHOED and len(own & all_words) > _ECHOED_SHARE * len(all_words)


def weigh_strings(
    spec: TaskSpec,
    effort: Effort,
    interview: Interview,
    reading: Reading,
    opened: Sequence[Field],
    fields: Sequence[Field],
) -> Steps[None]:
    """Fields are read side by side, so one that is not stated tends to copy its neighbour's words."""
    asking = spec.profile.asking
    assert asking is not None
    weighed = [field for field in opened if field in reading.written and _is_weighed(reading, field)]
    reading.picks |= dict.fromkeys(weighed, 0)
    words = phrases(reading, fields if weighed else ())
    short, odds = [field for field in weighed if field in words], {}
    for field in weighed:
        written = reading.written[field]
        logprob = max(math.log(written.probability or 1e-9), _LEAST_LOGPROB) * (field in short)
        odds[field] = float(np.dot(asking.written_string, [log_odds(reading.scores[field.key]), logprob, 1.0]))
        odds[field] -= asking.toward_null_if_echoed * _echoes(str(written.value), interview.text)
        if words.get(field) in _NO_ANSWERS and not written.span:
            odds[field] = -asking.sure

    def rivals(field: Field) -> list[Field]:
        same = [own for own in words if own is not field and words[own] == words.get(field)]
        return [] if spec.independent else same

    def quoted(field: Field) -> str:
        """A converted value is confirmed as the text prints it."""
        written = reading.written[field]
        return str(written.value) if written.span is None else interview.text[slice(*written.span)]

    def may_win(field: Field) -> bool:
        return bool(rivals(field)) and odds[field] > 0

    numbers = [field for field in weighed if not isinstance(reading.written[field].value, str)]
    doubted = [field for field in [*short, *numbers] if effort.confirms(0.0 if may_win(field) else odds[field])]
    for field, answer in (
        yield from interview.ask({field: confirm(field, quoted(field)) for field in doubted})
    ).items():
        odds[field] += asking.confirmation_weight * log_odds(answer)
    reading.careful.update(doubted)
    for field in weighed:
        is_taken = field in short and any(odds.get(rival, math.inf) > odds[field] for rival in rivals(field))
        final = odds[field] - asking.toward_null_if_taken * is_taken
        reading.scores[field.key] = with_odds(reading.scores[field.key], final)
        if final <= 0:
            reading.picks[field] = 1
            del reading.written[field]
