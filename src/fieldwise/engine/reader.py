"""Takes one text through a schema, a wave of fields at a time."""

from collections.abc import Callable, Collection, Mapping
from typing import NamedTuple

import numpy as np
from numpy.typing import NDArray

from fieldwise.core.errors import TextTooLongError
from fieldwise.core.results import Usage
from fieldwise.core.runtime import Embedder
from fieldwise.decode import grammar, lean
from fieldwise.decode.grammar import Constraint
from fieldwise.decode.prompt import Wording
from fieldwise.decode.trie import Fork, Scores
from fieldwise.engine.contests import contested
from fieldwise.engine.leans import Leans
from fieldwise.engine.loaded import Engine
from fieldwise.engine.open_fields import OpenReading
from fieldwise.engine.reading import Reading
from fieldwise.engine.rounds import Drafter, Routine, score_options, together
from fieldwise.engine.scheduler import Steps
from fieldwise.engine.script import PromptSettings, Script, Seen
from fieldwise.engine.shortlist import OptionIndex
from fieldwise.schema.fields import ChoiceField, Field, OpenField, Question
from fieldwise.schema.plan import Plan

Revise = Callable[[Question, Scores], Scores]


class _Shortlist(NamedTuple):
    nearness: NDArray[np.float64]
    picks: list[int]
    trie: Fork | None  # None where one option is so near that the model is not asked


class Reader:
    def __init__(
        self,
        engine: Engine,
        plan: Plan,
        settings: PromptSettings,
        wording: Wording,
        embedder: Embedder | None,
    ) -> None:
        """`embedder` is needed only where the wording shortlists a field."""
        self.engine, self.plan = engine, plan
        self.script = Script(engine, plan, settings, wording)
        self._embedder, self._independent = embedder, settings.independent
        self._offsets = lean.empty_offsets(plan.fields, independent=settings.independent)
        self._leans = Leans(engine, plan, self.script)
        self._constraints: dict[Field, Constraint] = {}
        self.indexes: dict[Field, OptionIndex] = {
            field: OptionIndex(field, embedder, engine.disk)
            for field in plan.fields
            if isinstance(field, ChoiceField) and self.script.is_shortlisted(field)
        }

    def read(
        self,
        text: str,
        usage: Usage,
        *,
        truncate: bool = False,
        given: Mapping[str, Scores] | None = None,
        revise: Revise | None = None,
        only: Collection[Field] | None = None,
    ) -> Steps[Reading]:
        """Questions in `given` get no branch; the others' scores pass through `revise` before anything is picked.

        With `only`, other fields are left unread, and the reading serves for its scores and not for a result.
        """
        reading = Reading(self.plan, dict(given or {}))
        fields = [field for field in self.plan.fields if only is None or field in only or _needed_by(only, field)]
        among = set(fields)
        asked = [q for q in self.plan.questions if q.field in among and q.key not in reading.scores]
        shortlists = self._shortlists([question for question in asked if question.field in self.indexes], text)
        lengths = [len(fork.path) for own in shortlists.values() if own.trie for fork in own.trie.walk()]
        kept, tokens = self._fit(text, max([self.script.longest_branch, *lengths]), truncate)
        reading.truncated = kept != text
        usage.input_tokens += len(tokens)

        def read_wave(seen: Mapping[Field, Seen]) -> Steps[None]:
            """Decides the fields that are the keys of `seen`, and then writes those that are open and stated."""
            opened: dict[Field, OpenReading] = {
                f: self._open(f, kept, seen[f]) for f in seen if isinstance(f, OpenField)
            }
            routines: dict[Question | Field, Routine[Scores]] = {
                q: self._score(q, seen[q.field], opened.get(q.field), shortlists.get(q))
                for q in asked
                if q.field in seen
            }
            # A field that must be stated has no question, but its first token is read in the same pass.
            routines |= {field: own.presence() for field, own in opened.items() if len(field.options) == 1}
            for key, scores in (yield from together(tree, routines)).items():
                if isinstance(key, Question):
                    reading.scores[key.key] = revise(key, scores) if revise else scores
            reading.decide(seen)
            if stated := [field for field in opened if reading.is_stated(field)]:
                drafter = Drafter(tokens)
                reading.written |= yield from together(tree, {f: opened[f].write(tree.room, drafter) for f in stated})
                usage.output_tokens += sum(opened[field].tokens_written for field in stated)

        with self.script.tree(tokens, usage) as tree:
            yield from self._leans.measure(asked)
            for wave in self.plan.waves:
                now = [field for field in fields if field.wave == wave]
                seen = {f: {n: reading.value_of(n) for n in f.needs if n.applies(reading.picks)} for f in now}
                yield from read_wave(seen)
                losers, settled = contested(reading, [] if self._independent else now)
                if losers:
                    for field in losers:
                        del reading.picks[field], reading.written[field]
                    yield from read_wave({field: {**seen[field], **settled} for field in losers})
        return reading

    def _shortlists(self, questions: list[Question], text: str) -> dict[Question, _Shortlist]:
        embedding = self._embedder.embed([text])[0] if self._embedder and questions else None
        shortlists = {}
        for question in questions:
            nearness = self.indexes[question.field].nearness(text, embedding)
            picks = self.indexes[question.field].shortlist(nearness)
            trie = self.script.shortlist_trie(question, picks, {}) if len(picks) > 1 else None
            shortlists[question] = _Shortlist(nearness, picks, trie)
        return shortlists

    def _score(
        self, question: Question, seen: Seen, opened: OpenReading | None, shortlist: _Shortlist | None
    ) -> Routine[Scores]:
        field, lane = question.field, self.script.lane(question.field)
        if opened:
            return lean.corrected((yield from opened.presence()), question.options, None, self._offsets)
        if shortlist is None:
            bias = self._leans.biases.get(question)
            scores = yield from score_options(self.script.trie(question, seen), lane, bias=bias)
            return lean.corrected(scores, question.options, bias, self._offsets)
        votes = Scores(np.zeros(1), np.ones(1, np.bool_))
        if shortlist.trie:
            trie = self.script.shortlist_trie(question, shortlist.picks, seen) if seen else shortlist.trie
            options = [field.options[index] for index in shortlist.picks]
            votes = lean.corrected((yield from score_options(trie, lane, prune=False)), options, None, self._offsets)
        return self.indexes[field].combine(shortlist.nearness, shortlist.picks, votes)

    def _fit(self, text: str, longest_branch: int, truncate: bool) -> tuple[str, list[int]]:
        """The text, or as much of its beginning as the context holds, and its tokens."""
        frame, limit = self.script.frame, self.engine.info.context_length
        room = limit - len(frame.trunk) - longest_branch
        tokens = frame.text_tokens(text.strip())
        if len(tokens) > room and not (truncate and room > 8):
            raise TextTooLongError(
                f"the text has {len(tokens):,} tokens and only {max(room, 0):,} of the model's {limit:,} are left "
                "beside the schema; shorten it, or pass truncate=True (--truncate) to read its beginning",
                len(tokens) + limit - room,
                limit,
            )
        while len(tokens) > room:
            text = text[: min(len(text) * room // len(tokens), len(text) - 1)]
            tokens = frame.text_tokens(text.strip())
        return text, tokens

    def _open(self, field: OpenField, text: str, seen: Seen) -> OpenReading:
        vocabulary = self.engine.vocabulary
        if not field.is_span and field not in self._constraints:
            self._constraints[field] = Constraint(vocabulary, grammar.from_schema(field.schema, as_member=True))
        constraint = None if field.is_span else self._constraints[field].copy()
        return OpenReading(
            field, vocabulary, constraint, text, *self.script.opening(field, seen), self.script.lane(field)
        )


def _needed_by(fields: Collection[Field], other: Field) -> bool:
    """Whether reading `fields` takes `other`'s answer, directly or not."""
    needs = [inner for field in fields for needed in field.needs for inner in needed.walk()]
    return bool(needs) and (other in needs or _needed_by(needs, other))
