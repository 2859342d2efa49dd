"""The scorer that reads with the model's own token tree, a dependency level of fields at a time."""

from collections.abc import Collection, Mapping, Sequence
from typing import NamedTuple

import numpy as np
from numpy.typing import NDArray

from fieldwise.core.errors import TextTooLongError
from fieldwise.core.runtime import Embedder
from fieldwise.engine import grammar
from fieldwise.engine.branches import RequestTree
from fieldwise.engine.grammar import Constraint
from fieldwise.engine.loaded import Engine
from fieldwise.engine.rounds import PromptLookup, Routine, score_options, together
from fieldwise.engine.scheduler import Job, Steps
from fieldwise.engine.trie import Fork, Scores
from fieldwise.prompts.wording import Wording
from fieldwise.schema.fields import ChoiceField, Field, OpenField, Question
from fieldwise.scoring.contests import contested
from fieldwise.scoring.label_bias import LabelBias
from fieldwise.scoring.open_fields import OpenReading
from fieldwise.scoring.reading import Reading
from fieldwise.scoring.scorer import Readings, Request
from fieldwise.scoring.script import Script, Seen
from fieldwise.scoring.shortlist import OptionIndex
from fieldwise.scoring.spec import TaskSpec


class _Shortlist(NamedTuple):
    retrieval: NDArray[np.float64]
    picks: list[int]
    trie: Fork | None  # None where one option is so near that the model is not asked


class _Text(NamedTuple):
    """A request, cut to fit and under way."""

    request: Request
    kept: str
    tokens: list[int]
    asked: list[Question]
    shortlists: Mapping[Question, _Shortlist]
    tree: RequestTree


class TreeScorer:
    def __init__(
        self, spec: TaskSpec, wording: Wording, engine: Engine, embedder: Embedder | None, *, prunes: bool = True
    ) -> None:
        """`embedder` is needed only where the wording shortlists a field."""
        self.spec, self.engine, self._embedder = spec, engine, embedder
        self.script = Script(spec, wording, engine, prunes=prunes)
        self._bias = LabelBias(spec, engine, self.script)
        self._constraints: dict[Field, Constraint] = {}
        self.indexes: dict[Field, OptionIndex] = {
            field: OptionIndex(field, spec.profile, embedder, engine.arrays)
            for field in spec.plan.fields
            if isinstance(field, ChoiceField) and self.script.is_shortlisted(field)
        }

    def score(self, requests: Sequence[Request]) -> Readings:
        return self.engine.scheduler.run_many([Job(self._read(own), own.usage, own.cancelled) for own in requests])

    def _read(self, request: Request, reserved: int = 0) -> Steps[Reading]:
        """`reserved` tokens are kept free after the text, beyond what the branches are known to need."""
        plan, only = self.spec.plan, request.only
        reading = Reading(plan, dict(request.given), usage=request.usage)
        fields = dict.fromkeys(f for f in plan.fields if only is None or f in only or _needed_by(only, f))
        asked = [q for q in plan.questions if q.field in fields and q.key not in reading.scores]
        shortlists = self._shortlists([question for question in asked if question.field in self.indexes], request.text)
        depths = [own.trie.depth for own in shortlists.values() if own.trie]
        longest = max([self.script.longest_branch, *depths]) + reserved
        kept, tokens = self._fit(request.text, longest)
        reading.truncated = kept != request.text
        reading.question_tokens = sum(depths) + sum(self.script.depths.get(question, 0) for question in asked)
        request.usage.input_tokens += len(tokens)
        yield from self.script.prepare(request.usage)
        try:
            with self.script.tree(tokens, request.usage) as tree:
                text = _Text(request, kept, tokens, asked, shortlists, tree)
                yield from self._bias.measure(asked)
                for level in plan.levels:
                    now = [field for field in fields if field.level == level]
                    seen = {f: {n: reading.value_of(n) for n in f.needs if n.applies(reading.picks)} for f in now}
                    yield from self._read_fields(text, reading, seen)
                    losers, settled = contested(reading, [] if self.spec.independent else now)
                    for field in losers:
                        del reading.picks[field], reading.written[field]
                    yield from self._read_fields(text, reading, {f: {**seen[f], **settled} for f in losers})
            return reading
        except TextTooLongError as error:  # a branch that shows other answers has no length until they are known
            if not self.spec.truncate:
                raise
            branch = error.tokens - len(self.script.frame.prefix) - len(tokens)
        return (yield from self._read(request, reserved + 2 * max(branch - longest, 16)))

    def _read_fields(self, text: _Text, reading: Reading, seen: Mapping[Field, Seen]) -> Steps[None]:
        """Picks the fields that are the keys of `seen`, and then writes those that are open and stated."""
        opened: dict[Field, OpenReading] = {
            f: self._open(f, text.kept, seen[f]) for f in seen if isinstance(f, OpenField)
        }
        routines: dict[Question | Field, Routine[Scores]] = {
            q: self._score(q, seen[q.field], opened.get(q.field), text.shortlists.get(q))
            for q in text.asked
            if q.field in seen
        }
        # A field that must be stated has no question, but its first token is read in the same pass.
        routines |= {field: own.presence() for field, own in opened.items() if len(field.options) == 1}
        for key, scores in (yield from self.script.read(text.tree, routines)).items():
            if isinstance(key, Question):
                reading.scores[key.key] = text.request.revise(key, scores) if text.request.revise else scores
        reading.pick(seen)
        if stated := [field for field in opened if reading.is_stated(field)]:
            lookup, room = PromptLookup(text.tokens), text.tree.room
            reading.written |= yield from together(text.tree, {f: opened[f].write(room, lookup) for f in stated})
            reading.usage.output_tokens += sum(opened[field].tokens_written for field in stated)

    def _shortlists(self, questions: list[Question], text: str) -> dict[Question, _Shortlist]:
        embedding = self._embedder.embed([text])[0] if self._embedder and questions else None
        shortlists = {}
        for question in questions:
            retrieval = self.indexes[question.field].retrieval_scores(text, embedding)
            picks = self.indexes[question.field].shortlist(retrieval)
            trie = self.script.shortlist_trie(question, picks, {}) if len(picks) > 1 else None
            shortlists[question] = _Shortlist(retrieval, picks, trie)
        return shortlists

    def _score(
        self, question: Question, seen: Seen, opened: OpenReading | None, shortlist: _Shortlist | None
    ) -> Routine[Scores]:
        field, lane = question.field, self.script.lane(question.field)
        if opened:
            return self._bias.corrected((yield from opened.presence()), question.options)
        if shortlist is None:
            bias = self._bias.biases.get(question)
            scores = yield from score_options(
                self.script.trie(question, seen), lane, bias=bias, prune=self.script.prunes
            )
            return self._bias.corrected(scores, question.options, bias)
        votes = Scores(np.zeros(1), np.ones(1, np.bool_))
        if shortlist.trie:
            trie = self.script.shortlist_trie(question, shortlist.picks, seen) if seen else shortlist.trie
            options = [field.options[index] for index in shortlist.picks]
            votes = self._bias.corrected((yield from score_options(trie, lane, prune=False)), options)
        return self.indexes[field].combine(shortlist.retrieval, shortlist.picks, votes)

    def _fit(self, text: str, longest_branch: int) -> tuple[str, list[int]]:
        """The text, or as much of its beginning as the context holds, and its tokens."""
        frame, limit = self.script.frame, self.engine.info.context_length
        room = limit - len(frame.prefix) - longest_branch
        tokens = frame.text_tokens(text.strip())
        if len(tokens) > room and not (self.spec.truncate and room > 8):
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
