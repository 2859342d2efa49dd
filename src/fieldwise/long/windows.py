"""Reads a long text in overlapping windows, and combines them by each field's meaning."""

from collections.abc import Callable, Collection, Iterator, Sequence
from dataclasses import replace
from functools import cache
from itertools import groupby, islice
from typing import Any, NamedTuple

import numpy as np

from fieldwise.core.errors import CancelledError, GenerationError, RowError
from fieldwise.core.results import ReviewReason
from fieldwise.core.runtime import Embedder
from fieldwise.core.values import identity
from fieldwise.core.words import stems
from fieldwise.engine.trie import Scores, normalised
from fieldwise.long.passages import Place, Queries, size_of
from fieldwise.long.verdicts import Verdicts, judged_in
from fieldwise.read.reader import Reader, Readings, Request
from fieldwise.read.reading import Reading
from fieldwise.read.task import Task
from fieldwise.schema.fields import ABSENT, Field, ObjectField, OpenField, Question, SetField, empty_option, query_for
from fieldwise.schema.narrow.narrowed import patterns_of
from fieldwise.schema.patterns import places_matching
from fieldwise.values.written import Written

_LONGEST_WHOLE, _SIZE, _OVERLAP = 6000, 3000, 400  # bytes of UTF-8, of which a token has about four
_NEAREST = 2  # how many of its nearest windows a field is read in, beside the first
_MOST_READ_THROUGH = 12  # windows; in a longer text, a false or a null is flagged and not read on
_SHARPNESS = 6.0  # log-odds of a window's say, for a difference of 1 in nearness
_AT_ONCE = 4  # windows under way, which bounds the memory
_MATCH = 2.0  # as near as a passage can be
_RESTATED = 0.75  # of the words of a field's name and description, which a value itself seldom has
_PASSAGES = stems("clause sentence paragraph passage provision quote wording")  # these ask for more than a value


class _Look(NamedTuple):
    """One window's reading of a field."""

    place: Place
    nearness: float
    reading: Reading


class WindowReader:
    """Short texts go straight through, as do all with `truncate`."""

    def __init__(
        self, reader: Reader, reader_for: Callable[[Task], Reader], embedder_for: Callable[[str], Embedder | None]
    ) -> None:
        self._task, self._reader, self._embedder_for = reader.task, reader, embedder_for
        self._doubts_silence = reader.task.uncertain_below > 0  # a task that flags no doubt keeps its stored answers
        self._verdicts = Verdicts(reader.task, reader_for, embedder_for)
        self._fields = [f for f in reader.task.plan.fields if not isinstance(f, ObjectField) or len(f.options) > 1]
        queries = [query_for(f, *(f.members[:16] if isinstance(f, SetField) else ())) for f in self._fields]
        self._queries = cache(lambda embedder: Queries(queries, embedder))

    def read(self, requests: Sequence[Request]) -> Readings:
        def is_short(request: Request) -> bool:
            return not (is_long(self._task, request.text) or judged_in(self._task, request.text))

        for short, alike in groupby(requests, is_short):
            run = list(alike)
            yield from self._reader.read(run) if short else map(self._read, run)

    def _read(self, request: Request) -> Reading | RowError:
        if not isinstance(verdicts := self._verdicts.judge(request), Reading):
            return verdicts
        request = replace(request, readout=replace(request.readout, known={**request.readout.known, **verdicts.scores}))
        (found,) = [self._in_windows(request)] if is_long(self._task, request.text) else self._reader.read([request])
        if isinstance(found, Reading):
            found.asked |= verdicts.asked
            found.uncorrected |= verdicts.uncorrected
        return found

    def _in_windows(self, request: Request) -> Reading | RowError:
        plan, known = self._task.plan, request.readout.known
        unknown = {question.field for question in plan.questions if question.key not in known}
        wanted = [f for f in self._fields if request.fields is None or f in request.fields]
        wanted = [f for f in wanted if isinstance(f, OpenField) or f in unknown]
        ranked = self._ranked(request, wanted) if wanted else {}
        looks: dict[Field, list[_Look]] = {field: [] for field in wanted}
        asked: dict[Field, set[Place]] = {field: set() for field in wanted}
        failure = None
        for step in self._steps(ranked, looks):
            parts = [self._part(request, place, fields) for place, fields in step.items()]
            for (place, fields), found in zip(step.items(), self._reader.read(parts), strict=True):
                for field in fields:
                    asked[field].add(place)
                if isinstance(found, Reading):
                    for field in fields:
                        looks[field].append(_Look(place, ranked[field][place], found))
                elif isinstance(found, GenerationError):  # this window may simply lack a required value
                    failure = found
                else:
                    return found
        if failure and not all(looks.values()):
            return failure
        looks = {field: sorted(seen, key=lambda look: look.place) for field, seen in looks.items()}

        reading = Reading(plan, dict(known), usage=request.usage)
        for question in (q for q in plan.questions if q.field in looks and q.key not in known):
            scores = reading.uncorrected[question.key] = self._combined(question, looks[question.field], reading)
            reading.scores[question.key] = request.readout.corrected(question.key, scores)
        reading.pick([f for f in plan.fields if len(f.options) == 1 or f.key in reading.scores])
        for field in (f for f in wanted if isinstance(f, OpenField) and reading.is_stated(f)):
            if not any(field in look.reading.written for look in looks[field]):  # the corrections overruled them all
                best = max(looks[field], key=lambda look: look.nearness)
                (found,) = self._reader.read(
                    [self._part(request, best.place, [field], known=reading.scores, settled=plan.fields)]
                )
                if not isinstance(found, Reading):
                    return found
                looks[field] = [best._replace(reading=found)]
            self._merge(field, [look for look in looks[field] if field in look.reading.written], reading)
            reading.written[field] = self._narrowed(request, field, reading.written[field])
        reading.asked = {field for field, seen in looks.items() if any(field in look.reading.asked for look in seen)}
        unread = (f for f in wanted if len(asked[f]) < len(ranked[f]) and f.applies(reading.picks))
        if self._doubts_silence:
            reading.reasons += [ReviewReason("partly_read", f.pointer) for f in unread if _says_nothing(f, reading)]
        return reading

    def _steps(
        self, ranked: dict[Field, dict[Place, float]], looks: dict[Field, list[_Look]]
    ) -> Iterator[dict[Place, list[Field]]]:
        """A few windows at a time, each with its fields. The caller adds what it read to `looks` before the next."""
        places = sorted(next(iter(ranked.values()), ()))
        # Any window may add to a list. The first says what the document is, and who it is from.
        first = {f: {places[0], *islice(near, None if _is_list(f) else _NEAREST)} for f, near in ranked.items()}
        chosen = ((place, [field for field in ranked if place in first[field]]) for place in places)
        chosen = ((place, fields) for place, fields in chosen if fields)
        while step := dict(islice(chosen, _AT_ONCE)):
            yield step
        if not self._doubts_silence or (len(places) > _MOST_READ_THROUGH and self._task.effort != "careful"):
            return
        # Silence so far settles nothing, so such a field is read on until a window speaks of it.
        silent = list(ranked)
        for start in range(0, len(places), _AT_ONCE):
            silent = [field for field in silent if _is_unsettled(field, looks[field])]
            rest = ((p, [f for f in silent if p not in first[f]]) for p in places[start : start + _AT_ONCE])
            if step := {place: fields for place, fields in rest if fields}:
                yield step

    def _narrowed(self, request: Request, field: OpenField, written: Written) -> Written:
        """In a long text, a model may copy the whole sentence that names a field. Shown that alone, it does not."""
        place, asked = written.span, stems(query_for(field))
        if field.is_prose or asked & _PASSAGES or not (place and isinstance(written.value, str) and len(asked) > 1):
            return written
        if len(asked & stems(written.value)) < _RESTATED * len(asked):
            return written
        (found,) = self._reader.read([self._part(request, place, [field], known={}, settled=self._task.plan.fields)])
        own = found.written.get(field) if isinstance(found, Reading) and found.is_stated(field) else None
        return own.moved(place[0]) if own and own.span and own.unstated < 0.5 else written

    def _part(self, request: Request, place: Place, fields: Collection[Field], **changes: Any) -> Request:
        """The fitted corrections are for the whole text, so a window has none."""
        tags = {outer.variant[0] for field in fields for outer in field.line() if outer.variant}
        return replace(
            request,
            text=request.text[slice(*place)],
            readout=replace(request.readout, corrections={}, **changes),
            fields={*fields, *tags},
        )

    def _ranked(self, request: Request, wanted: list[Field]) -> dict[Field, dict[Place, float]]:
        """For each field, every window with its nearness, nearest first."""
        places, rows = zip(*self._windows(request), strict=True)
        ranked = {}
        for field, column in zip(self._fields, np.transpose(rows), strict=True):
            if field in wanted:
                column = column + _MATCH * np.array([_may_hold(field, request.text[slice(*place)]) for place in places])
                ranked[field] = {places[i]: float(column[i]) for i in np.argsort(-column, kind="stable")}
        return ranked

    def _windows(self, request: Request) -> Iterator[tuple[Place, Any]]:
        """Each window, with its nearest passage's score for each field. The next begins with its last passages."""
        text, held, size, is_new = request.text, list[tuple[Place, Any, int]](), 0, False
        for place, nearness in self._queries(self._embedder_for(text)).nearness(text):
            own = size_of(text[slice(*place)]) + 1
            if is_new and size + own > _SIZE:
                if request.cancelled and request.cancelled():
                    raise CancelledError("the request was cancelled")
                yield (held[0][0][0], held[-1][0][1]), np.max([scores for _, scores, _ in held], axis=0)
                is_cut = text[held[-1][0][1] - 1].isalnum()  # in mid-sentence, so that passage is kept however long
                while size > _OVERLAP and len(held) > is_cut:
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
        return np.exp(normalised(_SHARPNESS * np.array([look.nearness for look in looks])))

    def _merge(self, field: OpenField, looks: list[_Look], reading: Reading) -> None:
        values = [look.reading.written[field].moved(look.place[0]) for look in looks]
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


def is_long(task: Task, text: str) -> bool:
    """Whether it is read in windows."""
    return not task.truncate and size_of(text) > _LONGEST_WHOLE


def _says_nothing(field: Field, reading: Reading) -> bool:
    """Whether its answer is one that another window could overrule: false, null, or a set without some member."""
    if field not in reading.picks or not field.applies(reading.picks):
        return True
    option, written, scores = (
        field.options[reading.picks[field]],
        reading.written.get(field),
        reading.scores.get(field.key),
    )
    if option is False or option is None or option is ABSENT or (scores and scores.unstated > 0.5):
        return True
    if isinstance(field, SetField):
        return bool(reading.membership(field)[1].sum() < min(field.most, len(field.members)))
    return written is not None and (written.value is None or written.unstated > 0.5)


def _is_unsettled(field: Field, looks: list[_Look]) -> bool:
    return all(_says_nothing(field, look.reading) for look in looks)


def _may_hold(field: Field, window: str) -> bool:
    """Whether the window has something like the field's pattern, if it has one."""
    patterns = patterns_of(field.schema) if isinstance(field, OpenField) else ()
    return any(places_matching(pattern, window) for pattern in patterns[:1])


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
