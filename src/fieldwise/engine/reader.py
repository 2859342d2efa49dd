"""Takes one text through a schema, a wave of fields at a time."""

from collections.abc import Callable, Collection, Iterator, Mapping
from contextlib import closing, contextmanager
from typing import Any

import numpy as np
from numpy.typing import NDArray

from fieldwise.core.errors import TextTooLongError
from fieldwise.core.results import Usage
from fieldwise.core.runtime import Embedder
from fieldwise.decode import grammar, lean
from fieldwise.decode.grammar import Constraint
from fieldwise.decode.prompt import Wording
from fieldwise.decode.trie import Fork, Scores
from fieldwise.engine.branches import RequestTree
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


class Reader:
    """Its jobs run one step at a time under the scheduler, so what it learns on first use needs no lock."""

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
        self._independent = settings.independent
        self._embedder = embedder
        self._offsets = (0.0, 0.0) if settings.independent else lean.empty_offsets(plan.fields)
        self._biases: dict[Question, NDArray[np.float64]] = {}
        self._leaning = dict.fromkeys(
            q for q in plan.questions if lean.has_lean(q.options) and not self.script.is_shortlisted(q.field)
        )
        self._measuring = False
        self._constraints: dict[Field, Constraint] = {}
        self.indexes: dict[Field, OptionIndex] = {
            field: OptionIndex(field, embedder)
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
        asked = [q for q in self.plan.questions if q.field in fields and q.key not in reading.scores]
        embedding = self._embedder.embed([text])[0] if self._embedder and self.indexes and asked else None
        nearness = {q: self.indexes[q.field].nearness(text, embedding) for q in asked if q.field in self.indexes}
        shortlists = {q: self.indexes[q.field].shortlist(near) for q, near in nearness.items()}
        tries = {q: self.script.shortlist_trie(q, picks, {}) for q, picks in shortlists.items() if len(picks) > 1}
        longest = max([self.script.longest_branch, *(len(f.path) for trie in tries.values() for f in trie.walk())])
        kept, tokens = self._fit(text, longest, truncate)
        reading.truncated = kept != text
        usage.input_tokens += len(tokens)

        with self._tree(tokens, usage) as tree:
            yield from self._measure_leans(asked)
            for wave in self.plan.waves:
                now = [field for field in fields if field.wave == wave]
                seen = {f: {n: reading.value_of(n) for n in f.needs if n.applies(reading.picks)} for f in now}
                opened: dict[Field, OpenReading] = {
                    f: self._open(f, kept, seen[f]) for f in now if isinstance(f, OpenField)
                }
                # A field that must be stated has no question, but its first token is read in the same pass.
                routines: dict[Any, Routine[Scores]] = {
                    f: o.presence() for f, o in opened.items() if len(f.options) == 1
                }
                for question in (q for q in asked if q.field in seen):
                    field = question.field
                    if field in opened:
                        routines[question] = self._corrected(question.options, opened[field].presence())
                    elif question in shortlists:
                        trie = None if seen[field] else tries.get(question)
                        routines[question] = self._shortlisted(
                            question, nearness[question], shortlists[question], trie, seen[field]
                        )
                    else:
                        bias = self._biases.get(question)
                        scoring = score_options(
                            self.script.trie(question, seen[field]), self.script.lane(field), bias=bias
                        )
                        routines[question] = self._corrected(question.options, scoring, bias)
                for key, scores in (yield from together(tree, routines)).items():
                    if isinstance(key, Question):
                        reading.scores[key.key] = revise(key, scores) if revise else scores
                reading.decide(now)
                if stated := [field for field in opened if reading.is_stated(field)]:
                    drafter = Drafter(tokens)
                    reading.written |= yield from together(
                        tree, {f: opened[f].write(tree.room, drafter) for f in stated}
                    )
                    usage.output_tokens += sum(opened[field].tokens_written for field in stated)
        return reading

    @contextmanager
    def _tree(self, tokens: list[int], usage: Usage) -> Iterator[RequestTree]:
        with self.engine.trunks.use(self.script.frame.trunk, usage) as trunk:
            tree = RequestTree(self.engine.runtime, trunk, tokens, text_apart=self._independent)
            with closing(tree):
                yield tree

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

    def _measure_leans(self, questions: list[Question]) -> Steps[None]:
        """Reads the neutral texts, once for each schema. Jobs that arrive meanwhile wait for the first."""
        if all(question in self._biases for question in questions if question in self._leaning):
            return
        while self._measuring:
            yield []
        if self._biases:
            return
        # Always all of them together, so that their last bits do not depend on which were asked for first.
        leaning, room = self._leaning, self.engine.info.context_length - len(self.script.frame.trunk)
        self._measuring = True
        try:
            neutral = []
            for text in lean.NEUTRAL_TEXTS:
                tokens = self.script.frame.text_tokens(text)[: room - self.script.longest_branch]
                with self._tree(tokens, Usage()) as own:
                    routines = {q: score_options(self.script.trie(q, {}), self.script.lane(q.field)) for q in leaning}
                    neutral.append((yield from together(own, routines)))
            self._biases |= {q: lean.option_bias(q.options, [scores[q] for scores in neutral]) for q in leaning}
        finally:
            self._measuring = False

    def _corrected(
        self, options: tuple[Any, ...], scoring: Routine[Scores], bias: NDArray[np.float64] | None = None
    ) -> Routine[Scores]:
        return lean.corrected((yield from scoring), options, bias, self._offsets)

    def _shortlisted(
        self,
        question: Question,
        nearness: NDArray[np.float64],
        shortlist: list[int],
        trie: Fork | None,
        seen: Seen,
    ) -> Routine[Scores]:
        field, votes = question.field, Scores(np.zeros(1), np.ones(1, np.bool_))
        if len(shortlist) > 1:
            trie = trie or self.script.shortlist_trie(question, shortlist, seen)
            options = tuple(field.options[index] for index in shortlist)
            votes = yield from self._corrected(options, score_options(trie, self.script.lane(field), prune=False))
        return self.indexes[field].combine(nearness, shortlist, votes)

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
