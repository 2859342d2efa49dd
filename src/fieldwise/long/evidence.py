"""Finds the passages that support each answer."""

from heapq import nlargest

from fieldwise.core.runtime import Embedder
from fieldwise.long.passages import Place, Queries, passages
from fieldwise.read.questions import statement_of, verdict_options
from fieldwise.read.reading import Reading
from fieldwise.schema.fields import ABSENT, ChoiceField, Field, ObjectField, OpenField, query_for

_MOST = 3
_MARGIN = 0.2  # behind the nearest passage
_DENIAL = 0.9  # a text mostly says "no" by silence, so a passage must be this near to count for one
_ON_SUBJECT = 0.7  # a verdict of neither is checked in what is this near; passages about other things stay below it


def find_evidence(reading: Reading, text: str, embedder: Embedder | None) -> dict[Field, list[Place]]:
    """A value that was copied has the passages where it stands. Any other has those nearest to it in meaning."""
    values = {f: reading.value_of(f) for f in reading.plan.fields if f.applies(reading.picks)}
    found: dict[Field, list[Place]] = {field: [] for field in values}
    spans = {f: own for f, written in reading.written.items() if (own := written.spans())}
    for start, end in passages(text) if spans else ():
        for field in (f for f, own in spans.items() if any(a < end and start < b for a, b in own)):
            found[field] = [*found[field], (start, end)][:_MOST]
    sought = [
        field
        for field, value in values.items()
        if not (field in spans or isinstance(field, ObjectField) or value is ABSENT or value in (None, []))
    ]
    queries = Queries([_query(field, values[field]) for field in sought], embedder)
    nearest: list[list[tuple[float, Place]]] = [[] for _ in sought]
    for place, scores in queries.nearness(text) if sought else ():
        nearest = [nlargest(_MOST, [*own, (score, place)]) for own, score in zip(nearest, scores, strict=True)]
    for field, best in zip(sought, nearest, strict=True):
        least = max(best[0][0] - _MARGIN, _least_nearness(field, values[field]))
        found[field] = [place for score, place in best if score > least]
    return found


def _least_nearness(field: Field, value: object) -> float:
    neither = verdict_options(field)[2:] if isinstance(field, ChoiceField) else ()
    return _DENIAL if value is False else _ON_SUBJECT if value in (field.options[index] for index in neither) else 0.0


def _query(field: Field, value: object) -> str:
    if isinstance(value, bool):
        return query_for(field)
    if isinstance(field, ChoiceField) and verdict_options(field):
        return statement_of(field)  # which finds the passages that it was judged on
    if isinstance(field, ChoiceField):
        return query_for(field, value, field.option_descriptions[field.options.index(value)])
    return query_for(field, *(value if isinstance(value, list) and not isinstance(field, OpenField) else [value]))
