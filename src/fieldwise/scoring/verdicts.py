"""The scorer that judges whether a document affirms a statement, denies it, or is silent.

Shown those three options, a small model cannot tell the last two apart. So it is only asked whether the statement is
true, on the few passages nearest to it, and how near they are says whether the document speaks of it at all.
"""

from collections.abc import Callable, Sequence
from dataclasses import replace
from functools import cached_property
from heapq import nlargest
from itertools import groupby

import numpy as np

from fieldwise.core.errors import CancelledError, RowError
from fieldwise.core.runtime import Embedder
from fieldwise.engine.trie import Scores, normalised
from fieldwise.prompts.questions import is_it_true, statement_of, verdict_options
from fieldwise.schema.fields import ChoiceField, Field, OpenField
from fieldwise.schema.plan import compile_plan
from fieldwise.scoring.effort import log_odds
from fieldwise.scoring.passages import Place, Queries, size_of
from fieldwise.scoring.reading import Reading
from fieldwise.scoring.scorer import Readings, Request, Scorer
from fieldwise.scoring.spec import TaskSpec, default_gate


class VerdictScorer:
    """The other fields, and all those of a short text, are left to `inner`."""

    def __init__(
        self,
        spec: TaskSpec,
        inner: Scorer,
        open_model: Callable[[TaskSpec], Scorer],
        open_embedder: Callable[[], Embedder | None],
    ) -> None:
        self._spec, self._inner, self._open_model, self._open_embedder = spec, inner, open_model, open_embedder
        self._settings, self._options = spec.profile.verdicts, _verdicts(spec)

    def score(self, requests: Sequence[Request]) -> Readings:
        for judged, alike in groupby(requests, lambda own: bool(self._options and judged_in(self._spec, own.text))):
            run = list(alike)
            yield from map(self._read, run) if judged else self._inner.score(run)

    def _read(self, request: Request) -> Reading | RowError:
        if not isinstance(verdicts := self._judge(request), Reading):
            return verdicts
        weighed = [f for f in self._spec.plan.fields if isinstance(f, OpenField) and request.weighs(self._spec, f)]
        (found,) = self._inner.score(
            [replace(request, given={**request.given, **verdicts.scores}, as_unfitted=weighed)]
        )
        if isinstance(found, Reading):
            found.careful |= verdicts.careful
            found.question_tokens += verdicts.question_tokens
        return found

    @cached_property
    def _asking(self) -> tuple[TaskSpec, Scorer]:
        """Each verdict as an independent boolean, in the same order."""
        booleans = {str(index): is_it_true(field, own) for index, (field, own) in enumerate(self._options.items())}
        about = "" if self._spec.plan.root in self._options else self._spec.plan.root.description
        plan = compile_plan({"description": about, "properties": booleans, "required": list(booleans)})
        spec = replace(self._spec, plan=plan, gate=default_gate(plan), examples=(), independent=True)
        return spec, self._open_model(spec)

    @cached_property
    def _queries(self) -> Queries:
        return Queries(list(map(statement_of, self._options)), self._open_embedder())

    def _judge(self, request: Request) -> Reading | RowError:
        """A reading of the verdicts alone."""
        settings, reading, only = self._settings, Reading(self._spec.plan), request.only
        wanted = {
            q.field: q
            for q in self._spec.plan.questions
            if q.field in self._options and q.key not in request.given and (only is None or q.field in only)
        }
        if not (settings and wanted):
            return reading
        spec, model = self._asking
        rows = zip(self._options, spec.plan.fields[1:], self._excerpts(request), strict=True)
        asked = [row for row in rows if row[0] in wanted]
        parts = [Request(text, request.cancelled, request.usage, only={boolean}) for _, boolean, (text, _) in asked]
        for (field, boolean, (_, nearness)), found in zip(asked, list(model.score(parts)), strict=True):
            if not isinstance(found, Reading):
                return found
            answer, logits = found.scores[boolean.key], np.zeros(3)
            # A denial is as near to a statement as an affirmation, so the model alone tells those two apart.
            lead = log_odds(answer) + settings.toward_affirming
            speaks = np.dot(settings.speaks, [abs(lead), nearness, 1.0])
            logits[list(self._options[field][:2])] = speaks + normalised(np.array([lead, 0.0]))
            scores = Scores(normalised(logits), np.ones(3, np.bool_), answer.allowed_mass)
            reading.scores[field.key] = request.revise(wanted[field], scores) if request.revise else scores
            reading.careful.add(field)
            reading.question_tokens += found.question_tokens
        return reading

    def _excerpts(self, request: Request) -> list[tuple[str, float]]:
        """For each verdict, its nearest passages in the text's order, and how near the nearest is."""
        assert self._settings is not None
        settings, text, excerpts = self._settings, request.text, []
        nearest: list[list[tuple[float, Place]]] = [[] for _ in self._options]
        for place, scores in self._queries.nearness(text):
            if request.cancelled and request.cancelled():
                raise CancelledError("the request was cancelled")
            nearest = [nlargest(settings.most, [*own, (s, place)]) for own, s in zip(nearest, scores, strict=True)]
        for own in nearest:
            sizes = np.cumsum([size_of(text[slice(*place)]) for _, place in own])
            kept = sorted(place for _, place in own[: max(1, int((sizes <= settings.size).sum()))])
            nearness = own[0][0] + settings.usual_cosine * (not self._queries.by_meaning)
            excerpts.append(("\n".join(text[slice(*place)] for place in kept), nearness))
        return excerpts


def judged_in(spec: TaskSpec, text: str) -> list[Field]:
    """The fields that are read from their nearest passages."""
    settings = spec.profile.verdicts
    return list(_verdicts(spec)) if settings and size_of(text) > settings.longest_whole else []


def _verdicts(spec: TaskSpec) -> dict[Field, tuple[int, ...]]:
    """The fields that are verdicts, each with the indexes of its options that affirm, deny and say neither."""
    if (settings := spec.profile.verdicts) is None or spec.truncate:
        return {}
    choices = (f for f in spec.plan.fields if isinstance(f, ChoiceField) and not (f.needs or f.read_as_is))
    return {field: options for field in choices if (options := verdict_options(field, settings))}
