"""Judges whether a document affirms a statement, denies it, or is silent.

Shown those three options, a small model cannot tell the last two apart. So it is only asked whether the statement is
true, on the few passages nearest to it, and how near they are says whether the document speaks of it at all.
"""

from collections.abc import Callable
from dataclasses import replace
from functools import cache, cached_property
from heapq import nlargest

import numpy as np

from fieldwise.core.errors import CancelledError, RowError
from fieldwise.core.runtime import Embedder
from fieldwise.engine.trie import Scores, normalised
from fieldwise.long.passages import Place, Queries, size_of
from fieldwise.read.questions import is_it_true, statement_of, verdict_options
from fieldwise.read.reader import Reader, Request, shipped_readout
from fieldwise.read.reading import Reading
from fieldwise.read.readout import log_odds
from fieldwise.read.task import Task, default_gate
from fieldwise.schema.fields import ChoiceField, Field
from fieldwise.schema.plan import compile_plan

LONGEST_JUDGED_WHOLE = 2400  # bytes; a text with too little to choose from is read as for any choice
_SIZE, _MOST = 1200, 12  # bytes and passages that a statement is judged on
_USUAL_COSINE = 0.55  # what a passage's score lacks where there is no embedder


class Verdicts:
    def __init__(
        self, task: Task, reader_for: Callable[[Task], Reader], embedder_for: Callable[[str], Embedder | None]
    ) -> None:
        self._task, self._reader_for, self._embedder_for, self._options = (
            task,
            reader_for,
            embedder_for,
            _verdicts(task),
        )
        self._queries = cache(lambda embedder: Queries(list(map(statement_of, self._options)), embedder))

    @cached_property
    def _reader(self) -> Reader:
        """For each verdict as an independent boolean, in the same order."""
        root = self._task.plan.root
        booleans = {str(index): is_it_true(*verdict) for index, verdict in enumerate(self._options.items())}
        about = "" if root in self._options else root.description
        plan = compile_plan({"description": about, "properties": booleans, "required": list(booleans)})
        task = replace(self._task.unfitted(), plan=plan, gate=default_gate(plan), examples=(), independent=True)
        weights = replace(task.weights, asked_boolean=task.weights.affirming)
        return self._reader_for(replace(task, wording=None, weights=weights))

    def judge(self, request: Request) -> Reading | RowError:
        """A reading of the verdicts alone."""
        weights, reading, readout = self._task.weights, Reading(self._task.plan), request.readout
        wanted = {f for f in judged_in(self._task, request.text) if f.key not in readout.known}
        if not (wanted := wanted if request.fields is None else wanted.intersection(request.fields)):
            return reading
        reader = self._reader
        rows = zip(self._options, reader.task.plan.fields[1:], self._excerpts(request), strict=True)
        asked, shipped = [row for row in rows if row[0] in wanted], shipped_readout(reader.task)
        parts = [replace(request, text=text, readout=shipped, fields={boolean}) for _, boolean, (text, _) in asked]
        for (field, boolean, (_, nearness)), found in zip(asked, list(reader.read(parts)), strict=True):
            if not isinstance(found, Reading):
                return found
            answer, logits = found.scores[boolean.key], np.zeros(3)
            # A denial is as near to a statement as an affirmation, so the model alone tells those two apart.
            lead = log_odds(answer)
            speaks = np.dot(weights.speaks, [abs(lead), nearness, 1.0])
            logits[list(self._options[field][:2])] = speaks + normalised(np.array([lead, 0.0]))
            reading.uncorrected[field.key] = Scores(normalised(logits), np.ones(3, np.bool_), answer.allowed_mass)
            reading.scores[field.key] = readout.corrected(field.key, reading.uncorrected[field.key])
            reading.asked.add(field)
        return reading

    def _excerpts(self, request: Request) -> list[tuple[str, float]]:
        """For each verdict, its nearest passages in the text's order, and how near the nearest is."""
        text, excerpts, queries = request.text, [], self._queries(self._embedder_for(request.text))
        nearest: list[list[tuple[float, Place]]] = [[] for _ in self._options]
        for place, scores in queries.nearness(text):
            if request.cancelled and request.cancelled():
                raise CancelledError("the request was cancelled")
            nearest = [nlargest(_MOST, [*best, (score, place)]) for best, score in zip(nearest, scores, strict=True)]
        for best in nearest:
            sizes = np.cumsum([size_of(text[slice(*place)]) for _, place in best])
            kept = sorted(place for _, place in best[: max(1, int((sizes <= _SIZE).sum()))])
            nearness = best[0][0] + (0.0 if queries.by_meaning else _USUAL_COSINE)
            excerpts.append(("\n".join(text[slice(*place)] for place in kept), nearness))
        return excerpts


def judged_in(task: Task, text: str) -> list[Field]:
    """The fields that are read from their nearest passages."""
    return list(_verdicts(task)) if size_of(text) > LONGEST_JUDGED_WHOLE else []


def _verdicts(task: Task) -> dict[Field, tuple[int, ...]]:
    """The fields that are verdicts, each with the indexes of its options that affirm, deny and say neither."""
    choices = (f for f in task.plan.fields if isinstance(f, ChoiceField) and not (f.needs or f.read_as_is))
    return {} if task.truncate else {field: options for field in choices if (options := verdict_options(field))}
