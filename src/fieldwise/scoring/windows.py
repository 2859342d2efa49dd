"""The scorer that reads a long text in overlapping windows, and combines them by each field's meaning."""

from collections.abc import Callable, Iterator, Sequence
from dataclasses import replace
from functools import cached_property
from itertools import groupby, islice
from typing import Any, NamedTuple

import numpy as np

from fieldwise.core.errors import CancelledError, GenerationError, RowError
from fieldwise.core.results import ReviewReason
from fieldwise.core.runtime import Embedder
from fieldwise.core.values import identity
from fieldwise.engine.trie import Scores, normalised
from fieldwise.prompts.wording import empty_option
from fieldwise.schema.fields import Field, ObjectField, OpenField, Question, SetField
from fieldwise.schema.narrowed import patterns_of
from fieldwise.schema.patterns import places_matching
from fieldwise.scoring.passages import Place, Queries, query_for, size_of, stems
from fieldwise.scoring.reading import Reading
from fieldwise.scoring.scorer import Readings, Request, Scorer
from fieldwise.scoring.spec import TaskSpec
from fieldwise.scoring.written import Written

_AT_ONCE = 4  # windows under way, which bounds the memory
_MATCH = 2.0  # as near as a passage can be
_RESTATED = 0.75  # of the words of a field's name and description, which a value itself seldom has
_PASSAGES = stems("clause sentence paragraph passage provision quote wording")  # these ask for more than a value


class _Look(NamedTuple):
    """One window's reading of a field."""

    start: int
    nearness: float
    reading: Reading


class WindowScorer:
    """Short texts go straight through, as do all under a profile with no windows or with `truncate`."""

    def __init__(self, spec: TaskSpec, inner: Scorer, open_embedder: Callable[[], Embedder | None]) -> None:
        self._spec, self._inner, self._open_embedder = spec, inner, open_embedder
        self._settings = spec.profile.windows
        self._fields = [f for f in spec.plan.fields if not isinstance(f, ObjectField) or len(f.options) > 1]

    def score(self, requests: Sequence[Request]) -> Readings:
        for long, alike in groupby(requests, lambda request: is_long(self._spec, request.text)):
            run = list(alike)
            yield from map(self._read, run) if long else self._inner.score(run)

    @cached_property
    def _queries(self) -> Queries:
        queries = [query_for(f, *(f.members[:16] if isinstance(f, SetField) else ())) for f in self._fields]
        return Queries(queries, self._open_embedder())

    def _read(self, request: Request) -> Reading | RowError:
        plan = self._spec.plan
        wanted = [f for f in self._fields if request.only is None or f in request.only]
        wanted = [f for f in wanted if isinstance(f, OpenField) or not self._is_given(f, request)]
        windows = self._choose(request, wanted) if wanted else {}
        looks: dict[Field, list[_Look]] = {field: [] for field in wanted}
        failure = None
        remaining = iter(windows.items())
        while batch := list(islice(remaining, _AT_ONCE)):
            # The caller's corrections are for the whole text, so each window only learns that there are some.
            parts = [
                self._part(request, place, fields, revise=request.revise and _unchanged) for place, fields in batch
            ]
            for ((start, _), fields), found in zip(batch, self._inner.score(parts), strict=True):
                if isinstance(found, Reading):
                    for field, nearness in fields.items():
                        looks[field].append(_Look(start, nearness, found))
                elif isinstance(found, GenerationError):  # this window may simply lack a required value
                    failure = found
                else:
                    return found
        if failure and not all(looks.values()):
            return failure

        reading = Reading(plan, dict(request.given), usage=request.usage)
        for question in (q for q in plan.questions if q.field in looks and q.key not in request.given):
            scores = self._combined(question, looks[question.field], reading)
            reading.scores[question.key] = request.revise(question, scores) if request.revise else scores
        reading.pick([f for f in plan.fields if len(f.options) == 1 or f.key in reading.scores])
        for field in (f for f in wanted if isinstance(f, OpenField) and reading.is_stated(f)):
            if not any(field in look.reading.written for look in looks[field]):  # the corrections overruled them all
                best = max(looks[field], key=lambda look: look.nearness)
                place = next(place for place in windows if place[0] == best.start)
                (found,) = self._inner.score(
                    [self._part(request, place, {field: 0}, given=reading.scores, revise=_unchanged)]
                )
                if not isinstance(found, Reading):
                    return found
                looks[field] = [best._replace(reading=found)]
            self._merge(field, [look for look in looks[field] if field in look.reading.written], reading)
            reading.written[field] = self._narrowed(request, field, reading.written[field])
        reading.careful = {field for field, own in looks.items() if any(field in look.reading.careful for look in own)}
        return reading

    def _narrowed(self, request: Request, field: OpenField, written: Written) -> Written:
        """In a long text, a model may copy the whole sentence that names a field. Shown that alone, it does not."""
        place, asked = written.span, stems(query_for(field))
        if field.is_prose or asked & _PASSAGES or not (place and isinstance(written.value, str) and len(asked) > 1):
            return written
        if len(asked & stems(written.value)) < _RESTATED * len(asked):
            return written
        (found,) = self._inner.score([self._part(request, place, {field: 0}, given={}, revise=_unchanged)])
        own = found.written.get(field) if isinstance(found, Reading) and found.is_stated(field) else None
        return own.moved(place[0]) if own and own.span and own.unstated < 0.5 else written

    def _is_given(self, field: Field, request: Request) -> bool:
        return all(q.key in request.given for q in self._spec.plan.questions if q.field is field)

    def _part(self, request: Request, place: Place, fields: dict[Field, float], **changes: Any) -> Request:
        tags = {outer.variant[0] for field in fields for outer in field.line() if outer.variant}
        return replace(request, text=request.text[slice(*place)], only={*fields, *tags}, **changes)

    def _choose(self, request: Request, wanted: list[Field]) -> dict[Place, dict[Field, float]]:
        """The windows worth reading, in order, each with its fields and its nearness to them."""
        assert self._settings is not None
        places, rows = [], []
        for place, nearness in self._windows(request):
            places.append(place)
            rows.append(nearness)
        chosen: list[dict[Field, float]] = [{} for _ in places]
        for field, column in zip(self._fields, np.transpose(rows), strict=True):
            if field in wanted:
                column = column + _MATCH * np.array([_may_hold(field, request.text[slice(*own)]) for own in places])
                # Any window may add to a list. The first says what the document is, and who it is from.
                nearest = np.argsort(-column, kind="stable")[: None if _is_list(field) else self._settings.read]
                for index in {0, *nearest.tolist()}:
                    chosen[index][field] = float(column[index])
        return {place: fields for place, fields in zip(places, chosen, strict=True) if fields}

    def _windows(self, request: Request) -> Iterator[tuple[Place, Any]]:
        """Each window, with its nearest passage's score for each field. The next begins with its last passages."""
        assert self._settings is not None
        text, held, size, is_new = request.text, list[tuple[Place, Any, int]](), 0, False
        for place, nearness in self._queries.nearness(text):
            own = size_of(text[slice(*place)]) + 1
            if is_new and size + own > self._settings.size:
                if request.cancelled and request.cancelled():
                    raise CancelledError("the request was cancelled")
                yield (held[0][0][0], held[-1][0][1]), np.max([scores for _, scores, _ in held], axis=0)
                is_cut = text[held[-1][0][1] - 1].isalnum()  # in mid-sentence, so that passage is kept however long
                while size > self._settings.overlap and len(held) > is_cut:
                    size -= held.pop(0)[2]
            held.append((place, nearness, own))
            size, is_new = size + own, True
        yield (held[0][0][0], held[-1][0][1]), np.max([scores for _, scores, _ in held], axis=0)

    def _combined(self, question: Question, looks: list[_Look], reading: Reading) -> Scores:
        """A fact that one window states stands. Among other answers, nearer windows have more say."""
        own = [look.reading.scores[question.key] for look in looks]
        empty = empty_option(question.options)
        stated = np.array([1 - (own.unstated if empty is None else np.exp(own.logprobs[-1])) for own in own])
        weights = self._weights(looks) * (stated + 1e-9)
        if question.options[-1] is False or (len(question.options) == 2 and empty is not None):
            return own[int(stated.argmax())]
        count = len(question.options) - (empty is not None)
        shares = np.exp([normalised(np.maximum(scores.logprobs[:count], -700)) for scores in own])
        sure = (stated * shares.max(axis=1) > 0.8) & (weights > weights.max() / 2)
        if len(set(shares[sure].argmax(axis=1))) > 1:
            reading.reasons.append(ReviewReason("conflicting_values", question.field.pointer))
        mixed = weights @ shares / weights.sum()
        mixed = mixed if empty is None else np.append(mixed * stated.max(), 1 - stated.max())
        exact, mass = np.any([scores.exact for scores in own], axis=0), max(scores.allowed_mass for scores in own)
        return Scores(np.log(mixed + 1e-300), exact, mass, 1 - stated.max() if empty is None else 0.0)

    def _weights(self, looks: list[_Look]) -> Any:
        assert self._settings is not None
        return np.exp(normalised(self._settings.sharpness * np.array([look.nearness for look in looks])))

    def _merge(self, field: OpenField, looks: list[_Look], reading: Reading) -> None:
        values = [look.reading.written[field].moved(look.start) for look in looks]
        if _is_list(field) and all(isinstance(own.value, list) for own in values):
            reading.written[field] = _joined(field, values)
            return
        sureness = np.array(
            [
                own.probability * (1 - own.unstated) * _stated(field, look.reading)
                for own, look in zip(values, looks, strict=True)
            ]
        )
        best = values[int((sureness * np.sqrt(self._weights(looks))).argmax())]
        rivals = (own for own, sure in zip(values, sureness, strict=True) if sure > 0.5)
        if not field.is_prose and any(_differ(own.value, best.value) for own in rivals):
            reading.reasons.append(ReviewReason("conflicting_values", field.pointer))
        reading.written[field] = best


def is_long(spec: TaskSpec, text: str) -> bool:
    """Whether it is read in windows."""
    settings = spec.profile.windows
    return settings is not None and not spec.truncate and size_of(text) > settings.longest_whole


def _may_hold(field: Field, window: str) -> bool:
    """Whether the window has something like the field's pattern, if it has one."""
    patterns = patterns_of(field.schema) if isinstance(field, OpenField) else ()
    return any(places_matching(pattern, window) for pattern in patterns[:1])


def _unchanged(question: Question, scores: Scores) -> Scores:
    return scores


def _is_list(field: Field) -> bool:
    return isinstance(field, OpenField) and field.schema.get("type") == ["array"] and "prefixItems" not in field.schema


def _stated(field: Field, reading: Reading) -> float:
    return float(np.exp(reading.scores[field.key].logprobs[0])) if field.key in reading.scores else 1.0


def _differ(first: Any, second: Any) -> bool:
    """A name and its short form do not."""
    if isinstance(first, str) and isinstance(second, str):
        first, second = sorted((" ".join(own.casefold().split()) for own in (first, second)), key=len)
        return f" {first} " not in f" {second} "
    return identity(first) != identity(second)


def _joined(field: OpenField, parts: list[Written]) -> Written:
    """An item that an earlier window gave is left out, unless it is a row that stands elsewhere in the text."""
    stated = [part for part in parts if part.unstated < 0.5] or [min(parts, key=lambda part: part.unstated)]
    items: list[Any] = []
    cells: dict[tuple[str | int, ...], Written] = {}
    known: set[object] = set()
    for part in stated:
        keys = []
        for index, item in enumerate(part.value):
            own = {path[1:]: cell for path, cell in part.cells.items() if path[0] == index}
            spans = [cell.span for cell in own.values() if cell.span] if isinstance(item, dict) else []
            keys.append((identity(item), None if field.schema.get("uniqueItems") else min(spans, default=None)))
            if keys[-1] not in known:
                cells |= {(len(items), *path): cell for path, cell in own.items()}
                items.append(item)
        known.update(keys)
    most = field.schema.get("maxItems", len(items))
    return Written(
        items[:most],
        float(np.prod([part.probability for part in stated])),
        cut_short=len(items) > most or any(part.cut_short for part in stated),
        cells={path: cell for path, cell in cells.items() if isinstance(path[0], int) and path[0] < most},
        unstated=min(part.unstated for part in stated),
    )
