"""Second thoughts on open fields, once their values are written.

Fields are read side by side, so one that the text does not state tends to copy its neighbour's answer.
"""

import math
import re
from collections.abc import Iterable, Mapping, Sequence
from dataclasses import replace

import numpy as np

from fieldwise.engine.scheduler import Steps
from fieldwise.engine.trie import Scores
from fieldwise.read.backend import Seen, Session
from fieldwise.read.echoes import is_blanked, without_echoes
from fieldwise.read.questions import confirm
from fieldwise.read.reading import Reading
from fieldwise.read.readout import Readout, log_odds, sigmoid, with_odds
from fieldwise.schema.fields import Field, OpenField
from fieldwise.values.copies import spaced_words
from fieldwise.values.written import Written

_WEIGHED_TYPES = (["string"], ["number"], ["integer"])
_NO_ANSWERS = (" null ", " none ", " n a ", " unknown ", " not stated ")
_LEAST_LOGPROB = -2.0  # a value of many tokens is unlikely to the letter without being any less stated
_FEWEST_ECHOED, _ECHOED_SHARE = 4, 0.6  # different words; a shorter text may well be nothing but the value
_LONGEST_PHRASE = 8  # words; longer prose repeats other fields by its nature


def is_wanted(reading: Reading, field: OpenField, readout: Readout) -> bool:
    """Whether to write it. One that is nearly stated is written too, since its words may yet tip the balance."""
    if reading.is_stated(field):
        return True
    return _is_weighed(reading, field, readout) and log_odds(reading.scores[field.key]) > readout.weights.least_written


def with_unstated(field: OpenField, written: Written, presence: Scores | None, lean: float) -> Written:
    """`presence` is given for a required field: what the model would have said if it could have been null."""
    if presence is None or (field.schema.get("type") == ["array"] and not field.schema.get("minItems")):
        return written
    return replace(written, unstated=sigmoid(lean - log_odds(presence)))


def weigh(
    session: Session, reading: Reading, fields: Sequence[Field], readout: Readout, *, independent: bool
) -> Steps[None]:
    """Takes out the prompt's words, and says whether each nullable string or number is stated after all."""
    weights, text = readout.weights, session.text
    for field in fields:
        if isinstance(field, OpenField) and field in reading.written:
            reading.written[field] = without_echoes(field, reading.written[field], reading.facts.samples)
            if _may_be_null(reading, field) and _is_no_answer(reading.written[field]):
                reading.scores[field.key] = with_odds(reading.scores[field.key], -weights.sure)
                reading.picks[field] = 1
                del reading.written[field]
    weighed = {f: reading.written[f] for f in fields if f in reading.written and _is_weighed(reading, f, readout)}
    reading.picks |= dict.fromkeys(weighed, 0)
    phrases, odds = _phrases(reading, fields if weighed else ()), {}
    for field, written in weighed.items():
        logprob = max(math.log(written.probability or 1e-9), _LEAST_LOGPROB) if field in phrases else 0.0
        odds[field] = float(np.dot(weights.written_string, [log_odds(reading.scores[field.key]), logprob, 1.0]))
        if _repeats_text(str(written.value), text):
            odds[field] -= weights.toward_null_if_echoed
    rivals = {
        field: [other for other in phrases if other is not field and phrases[other] == phrases.get(field)]
        for field in ([] if independent else weighed)
    }

    def is_doubted(field: Field) -> bool:
        is_close = abs(odds[field]) < weights.sure_of_string or bool(rivals.get(field) and odds[field] > 0)
        return readout.effort == "careful" or (readout.effort == "auto" and is_close)

    short = [field for field in weighed if field in phrases]
    numbers = [field for field, written in weighed.items() if not isinstance(written.value, str)]
    printed = {f: str(w.value) if w.span is None else text[slice(*w.span)] for f, w in weighed.items()}
    answers = yield from session.ask({f: confirm(f, printed[f]) for f in [*short, *numbers] if is_doubted(f)})
    reading.asked.update(answers)
    for field, answer in answers.items():
        odds[field] += weights.confirmed_string * log_odds(answer)
    for field in weighed:
        is_taken = any(odds.get(rival, math.inf) > odds[field] for rival in rivals.get(field, ()))
        final = odds[field] - weights.toward_null_if_taken if is_taken else odds[field]
        reading.scores[field.key] = with_odds(reading.scores[field.key], final)
        if final <= 0:
            reading.picks[field] = 1
            del reading.written[field]


def take_back_copies(reading: Reading, seen: Mapping[Field, Seen], readout: Readout) -> dict[Field, Seen]:
    """Unpicks the fields that took a stronger field's words, and gives each the answers to see when it is read again.

    The model may well repeat itself: two fields can truly be equal.
    """
    coupled = {member for coupling in reading.plan.couplings for member in coupling.fields}
    suspects = [field for field in seen if field in reading.written]
    phrases = _phrases(reading, seen if suspects else ())

    def claim(field: Field) -> float:
        """The log-probability of being stated. A required value, or one of a list's options, outranks any."""
        is_nullable = isinstance(field, OpenField) and len(field.options) > 1
        return float(reading.scores[field.key].logprobs[reading.picks[field]]) if is_nullable else math.inf

    def loses(field: Field, rival: Field) -> bool:
        if len(field.options) == 1:  # it has to say something, so only an exact copy of an earlier value is doubted
            is_earlier = rival in suspects[: suspects.index(field)] and len(rival.options) == 1
            return is_earlier and phrases[rival] == phrases[field]
        return claim(rival) > claim(field) and (phrases[rival] in phrases[field] or phrases[field] in phrases[rival])

    losers = [f for f in suspects if f in phrases and f not in coupled and any(loses(f, rival) for rival in phrases)]
    winners = {field: reading.value_of(field) for field in phrases if field not in losers}
    again = [field for field in losers if len(field.options) == 1 or field in readout.settled]  # `weigh` had the rest
    for field in again:
        del reading.picks[field], reading.written[field]
    return {field: {**seen[field], **winners} for field in again}


def _is_weighed(reading: Reading, field: Field, readout: Readout) -> bool:
    return _may_be_null(reading, field) and field not in readout.settled


def _is_no_answer(written: Written) -> bool:
    says_none = isinstance(written.value, str) and spaced_words(written.value) in _NO_ANSWERS and not written.span
    return says_none or is_blanked(written)


def _may_be_null(reading: Reading, field: Field) -> bool:
    """A nullable string or number that no rule between fields decides."""
    is_scalar = isinstance(field, OpenField) and field.schema.get("type") in _WEIGHED_TYPES and len(field.options) > 1
    is_coupled = any(field in coupling.fields for coupling in reading.plan.couplings)
    return is_scalar and not is_coupled and field.applies(reading.picks)


def _repeats_text(value: str, text: str) -> bool:
    in_value, in_text = (set(re.findall(r"\w+", each.casefold())) for each in (value, text))
    return len(in_value) >= _FEWEST_ECHOED and len(in_value & in_text) > _ECHOED_SHARE * len(in_text)


def _phrases(reading: Reading, fields: Iterable[Field]) -> dict[Field, str]:
    """The short strings among these fields' answers, as lower-case words with a space on either side."""
    values = {field: reading.value_of(field) for field in fields if field.applies(reading.picks)}
    found = {f: re.findall(r"\w+", value.casefold()) for f, value in values.items() if isinstance(value, str)}
    return {field: f" {' '.join(words)} " for field, words in found.items() if 0 < len(words) <= _LONGEST_PHRASE}
