"""The scorer that reads with the model's own token tree, a dependency level of fields at a time."""

from collections.abc import Collection, Mapping, Sequence
from contextlib import ExitStack
from dataclasses import dataclass

import numpy as np

from fieldwise.core.errors import TextTooLongError
from fieldwise.core.runtime import Embedder
from fieldwise.engine.branches import RequestTree
from fieldwise.engine.loaded import Engine
from fieldwise.engine.lookup import PromptLookup
from fieldwise.engine.rounds import Routine, score_options, together
from fieldwise.engine.scheduler import Job, Steps
from fieldwise.engine.trie import Scores
from fieldwise.prompts.wording import Wording
from fieldwise.schema.fields import ChoiceField, Field, OpenField, Question
from fieldwise.scoring.careful import Interview, Questioner
from fieldwise.scoring.contests import contested
from fieldwise.scoring.effort import Effort
from fieldwise.scoring.label_bias import LabelBias
from fieldwise.scoring.open_fields import Grammars, OpenReading
from fieldwise.scoring.reading import Reading
from fieldwise.scoring.scorer import Readings, Request
from fieldwise.scoring.script import Script, Seen
from fieldwise.scoring.shortlist import OptionIndex, Shortlist
from fieldwise.scoring.spec import TaskSpec
from fieldwise.scoring.strings import is_nearly_stated, weigh_strings, with_unstated


@dataclass(slots=True)
class _Text:
    """A request, cut to fit and under way."""

    request: Request
    reading: Reading
    kept: str
    tokens: list[int]
    asked: list[Question]
    shortlists: Mapping[Question, Shortlist]
    resources: ExitStack
    interview: Interview | None = None
    tree: RequestTree | None = None


class TreeScorer:
    def __init__(
        self, spec: TaskSpec, wording: Wording, engine: Engine, embedder: Embedder | None, *, prunes: bool = True
    ) -> None:
        """`embedder` is needed only where the wording shortlists a field."""
        self.spec, self.engine, self._embedder = spec, engine, embedder
        self.script = Script(spec, wording, engine, prunes=prunes)
        self.questioner = Questioner(spec, engine) if spec.profile.asking else None
        self._effort = Effort(spec) if spec.profile.asking else None
        self._bias = LabelBias(spec, engine, self.script)
        self._grammars: dict[Field, Grammars] = {}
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
        fields = dict.fromkeys(f for f in plan.fields if only is None or f in only or needed_by(only, f))
        asked = [q for q in plan.questions if q.field in fields and q.key not in reading.scores]
        shortlists = self._shortlists([question for question in asked if question.field in self.indexes], request.text)
        depths = [own.trie.depth for own in shortlists.values() if own.trie]
        kept, tokens = self._fit(request.text, max([self.script.longest_branch, *depths]) + reserved)
        reading.truncated = kept != request.text
        reading.question_tokens = sum(depths) + sum(self.script.depths.get(question, 0) for question in asked)
        try:
            with ExitStack() as resources:
                text = _Text(request, reading, kept, tokens, asked, shortlists, resources)
                text.interview = Interview(self.questioner, kept, request.usage, resources) if self.questioner else None
                for level in plan.levels:
                    now = [field for field in fields if field.level == level]
                    seen = {f: {n: reading.value_of(n) for n in f.needs if n.applies(reading.picks)} for f in now}
                    yield from self._read_fields(text, seen)
                    yield from self._settle_contests(text, seen)
                reading.question_tokens += text.interview.question_tokens if text.interview else 0
            return reading
        except TextTooLongError as error:  # a branch that shows other answers has no length until they are known
            if not self.spec.truncate:
                raise
            free = error.limit - len(self.script.frame.prefix) - len(tokens) - self.script.longest_branch
            reserved = max(free, reserved) + 2 * max(error.tokens - error.limit, 16)
        return (yield from self._read(request, reserved))

    def _read_fields(self, text: _Text, seen: Mapping[Field, Seen]) -> Steps[None]:
        """Scores and picks the fields that are the keys of `seen`, and then writes those that are open and stated."""
        reading, revise = text.reading, text.request.revise
        questions = [question for question in text.asked if question.field in seen]
        opened: dict[Field, OpenReading] = {
            f: self._open(f, text.kept, seen[f]) for f in seen if isinstance(f, OpenField)
        }
        cheap = yield from self._read_cheaply(text, questions, opened, seen)
        scores = yield from self._read_carefully(text, {question: cheap.get(question) for question in questions}, seen)
        reading.scores |= {q.key: revise(q, own) if revise else own for q, own in scores.items()}
        reading.pick(seen)
        # A string that is nearly stated is written too, since its words may yet tip the balance.
        weighed = [field for field in opened if text.request.weighs(self.spec, field)]
        stated = [
            f for f in opened if reading.is_stated(f) or (f in weighed and is_nearly_stated(self.spec, reading, f))
        ]
        if stated:
            assert text.tree is not None
            lookup, room = PromptLookup(text.kept), text.tree.room
            written = yield from together(text.tree, {field: opened[field].write(room, lookup) for field in stated})
            reading.written |= {f: with_unstated(self.spec, f, own, cheap.get(f)) for f, own in written.items()}
            reading.usage.output_tokens += sum(opened[field].tokens_written for field in stated)
        if weighed and self._effort and text.interview:
            yield from weigh_strings(self.spec, self._effort, text.interview, reading, weighed, list(seen))

    def _settle_contests(self, text: _Text, seen: Mapping[Field, Seen]) -> Steps[None]:
        losers, settled = contested(text.reading, [] if self.spec.independent else list(seen))
        losers = [field for field in losers if len(field.options) == 1 or not text.request.weighs(self.spec, field)]
        for field in losers:
            del text.reading.picks[field], text.reading.written[field]
        if losers:
            yield from self._read_fields(text, {field: {**seen[field], **settled} for field in losers})

    def _read_cheaply(
        self, text: _Text, questions: list[Question], opened: Mapping[Field, OpenReading], seen: Mapping[Field, Seen]
    ) -> Steps[dict[Question | Field, Scores]]:
        """By question, and by field for open ones that must be stated: their first token is read in the same pass."""
        keyed = [q for q in questions if q in self.script.depths or q.field in opened or not self._effort]
        if text.tree is None and (keyed or opened):
            yield from self.script.prepare(text.request.usage)
            text.request.usage.input_tokens += len(text.tokens)
            text.tree = text.resources.enter_context(self.script.tree(text.tokens, text.request.usage))
            yield from self._bias.measure(text.asked)
        routines: dict[Question | Field, Routine[Scores]] = {
            q: self._score(q, seen[q.field], opened.get(q.field), text.shortlists.get(q)) for q in keyed
        }
        routines |= {field: own.presence() for field, own in opened.items() if len(field.options) == 1}
        retrieved = {q: text.shortlists[q].scores() for q in questions if q in text.shortlists and q not in routines}
        return retrieved | ((yield from self.script.read(text.tree, routines)) if text.tree else {})

    def _read_carefully(
        self, text: _Text, cheap: Mapping[Question, Scores | None], seen: Mapping[Field, Seen]
    ) -> Steps[dict[Question, Scores]]:
        """The final scores. A question with no cheap reading is always asked."""
        if self._effort is None or text.interview is None:
            return {question: scores for question, scores in cheap.items() if scores}
        questions, conclude = self._effort.plan(cheap, seen, retrieved=text.shortlists)
        text.reading.careful.update(question.field for question, _ in questions)
        return conclude((yield from text.interview.ask(questions)))

    def _shortlists(self, questions: list[Question], text: str) -> dict[Question, Shortlist]:
        embedding = self._embedder.embed([text])[0] if self._embedder and questions else None
        shortlists = {}
        for question in questions:
            retrieval = self.indexes[question.field].retrieval_scores(text, embedding)
            picks = self.indexes[question.field].shortlist(retrieval)
            trie = self.script.shortlist_trie(question, picks, {}) if len(picks) > 1 and not self._effort else None
            shortlists[question] = Shortlist(retrieval, picks, trie)
        return shortlists

    def _score(
        self, question: Question, seen: Seen, opened: OpenReading | None, shortlist: Shortlist | None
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
        if field not in self._grammars:
            self._grammars[field] = Grammars(field, self.engine.vocabulary, copies=bool(self.spec.profile.copying))
        path, null = self.script.opening(field, seen)
        return OpenReading(self._grammars[field], text, self.spec.locale, path, null, self.script.lane(field))


def needed_by(fields: Collection[Field], other: Field) -> bool:
    """Whether reading `fields` takes `other`'s answer, directly or not."""
    needs = [inner for field in fields for needed in field.needs for inner in needed.walk()]
    return bool(needs) and (other in needs or needed_by(needs, other))
