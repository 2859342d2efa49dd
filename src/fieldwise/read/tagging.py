"""Strings that a fitted tagger copies from the text, with no model."""

from collections.abc import Sequence
from dataclasses import dataclass
from typing import Any, NamedTuple

import numpy as np

from fieldwise.learn.softmax import Floats, Stacking, apply_platt
from fieldwise.learn.tagging import Tagger
from fieldwise.schema.fields import OpenField
from fieldwise.schema.plan import Plan
from fieldwise.schema.validation import validator_for
from fieldwise.values.written import Written


class Copy(NamedTuple):
    stated: float  # the probability that the field has a value
    written: Written | None  # None where no candidate is valid

    def logprobs(self, field: OpenField, presence: Stacking | None) -> Floats:
        """For the field's own options. Of those that say "no value", the last is the one that labels mean."""
        stated = 0.0 if self.written is None else apply_platt(presence, self.stated) if presence else self.stated
        return np.log(np.maximum([stated, *[0.0] * (len(field.options) - 2), 1 - stated], 1e-12))


@dataclass(frozen=True, slots=True)
class FieldTagger:
    tagger: Tagger
    fields: tuple[str, ...]  # the key of each of the tagger's fields
    presence: dict[str, Stacking]  # for those that it answers, from its own chance of a value to the true one


class CopyReader:
    def __init__(self, fields: Sequence[OpenField]) -> None:
        self.fields, self._validators = fields, [validator_for(field.schema) for field in fields]

    @classmethod
    def of(cls, plan: Plan, tagging: FieldTagger) -> "CopyReader":
        by_key: dict[str, Any] = {field.key: field for field in plan.fields}
        return cls([by_key[key] for key in tagging.fields])

    def read(self, tagger: Tagger, text: str) -> dict[OpenField, Copy]:
        copies = {}
        for field, validator, (stated, ranked) in zip(self.fields, self._validators, tagger.read(text), strict=True):
            values = (
                Written(text[slice(*span)], chance, span=span, shows_span=field.is_span) for span, chance in ranked
            )
            copies[field] = Copy(stated, next((own for own in values if validator.is_valid(own.value)), None))
        return copies
