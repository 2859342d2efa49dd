"""The reasons for review that lie in a reading's own fields."""

import math
from collections.abc import Collection, Iterator, Mapping

from fieldwise.core.results import FieldResult, ReviewReason
from fieldwise.core.values import to_pointer
from fieldwise.files.texts import is_numeric
from fieldwise.read.reading import Reading
from fieldwise.schema.fields import ChoiceField, Field, SetField, catch_all
from fieldwise.schema.mentions import comparisons, has_comparison

LOW_MASS = 0.05  # with less than this on the allowed answers, the model meant to write something else


def warnings(reading: Reading, answered: Collection[Field]) -> Iterator[ReviewReason]:
    if reading.truncated:
        yield ReviewReason("text_truncated")
    yield from (ReviewReason("cut_short", f.pointer) for f, written in reading.written.items() if written.cut_short)
    for target in answered:
        written, scores = reading.written.get(target), reading.scores.get(target.key)
        unstated = max((each.unstated for each in (written, scores) if each), default=0.0)
        if unstated > 0.5 and reading.picks[target] != catch_all(target):
            yield ReviewReason("not_stated", target.pointer)
        for path, cell in {(): written, **written.cells}.items() if written else ():
            if cell.review:
                yield ReviewReason(cell.review, target.pointer + to_pointer(path))
    for question in reading.plan.questions:
        scores = reading.scores.get(question.key)
        if scores and scores.allowed_mass < LOW_MASS and question.field in answered:
            yield ReviewReason("low_allowed_mass", question.field.pointer)


def doubts(reading: Reading, results: Mapping[Field, FieldResult], line: float) -> Iterator[ReviewReason]:
    """A list or a set is as doubtful as its weakest part, since a product of many sure parts is still small."""
    for target, result in results.items():
        weakest = result.probability
        if not target.expression and reading.is_stated(target):
            parts = []
            if isinstance(target, SetField):
                shares, held = reading.membership(target)
                parts = [share if is_held else 1 - share for share, is_held in zip(shares, held, strict=True)]
            elif (written := reading.written.get(target)) and written.cells:
                parts = [1 - written.unstated, *(cell.probability for cell in written.cells.values())]
            if parts:
                scores = reading.scores.get(target.key) if len(target.options) > 1 else None
                weakest = min(*parts, math.exp(scores.logprobs[0]) if scores else 1.0)
        if weakest < line:
            yield ReviewReason("uncertain", target.pointer)


def guessed_rules(reading: Reading, answered: Collection[Field]) -> Iterator[ReviewReason]:
    """A model cannot be trusted to compare numbers, however sure it is."""
    if not (suspects := [f for f in answered if isinstance(f, ChoiceField | SetField) and has_comparison(f)]):
        return
    numeric = [column for column, cell in reading.facts.record.items() if is_numeric(cell)]
    for field in suspects:
        if rules := [comparison.expression for comparison in comparisons(field, numeric)]:
            advice = f'x-computed: "{rules[0]}"'
            if len(rules) > 1 or not isinstance(field.options[0], bool):
                advice = f"an x-computed from {' and '.join(rules)}"
            detail = f"the model guessed at a rule on numbers; give the field {advice}"
            yield ReviewReason("uncertain", field.pointer, detail)
