"""The one algorithm: reads a text with any back end, a dependency level of fields at a time."""

import dataclasses
from collections.abc import Callable, Collection, Generator, Mapping, Sequence
from functools import cache

from fieldwise.core.errors import RowError, TextTooLongError
from fieldwise.core.results import Usage
from fieldwise.core.runtime import Embedder
from fieldwise.engine.disk import ArrayCache
from fieldwise.engine.scheduler import Job, Steps
from fieldwise.engine.trie import Scores
from fieldwise.learn.softmax import Floats
from fieldwise.read import strings
from fieldwise.read.backend import Backend, Keyed, Seen, Session
from fieldwise.read.facts import NO_FACTS, Facts
from fieldwise.read.questions import Asked, ask, confirm, propose
from fieldwise.read.reading import Reading
from fieldwise.read.readout import FirstScores, Readout
from fieldwise.read.retrieval import OptionIndex, candidate
from fieldwise.read.task import Task
from fieldwise.read.wording import Wording, empty_answers, has_prior, is_keyed, shows_empty_answer
from fieldwise.schema.fields import ChoiceField, Field, OpenField, Question

BATCH_TEXTS = 32  # the most requests that are read at once

Readings = Generator[Reading | RowError, None, None]


@dataclasses.dataclass(frozen=True, slots=True)
class Request:
    text: str
    readout: Readout
    cancelled: Callable[[], bool] | None = None  # asked between passes; true ends the call with `CancelledError`
    usage: Usage = dataclasses.field(default_factory=Usage)
    fields: Collection[Field] | None = None  # the rest may be left unread, so the reading serves for no result
    facts: Facts = NO_FACTS  # of the whole text; the pipeline fills them in


Read = Callable[[Sequence[Request]], Readings]


def shipped_readout(task: Task) -> Readout:
    fields = task.plan.fields
    booleans = 1 if task.independent else empty_answers(fields).count(False)
    shows_null = not task.independent and shows_empty_answer(fields)
    return Readout(task.weights, task.effort, booleans, task.weights.toward_null if shows_null else 0.0)


class Reader:
    def __init__(
        self,
        task: Task,
        wording: Wording,
        backend: Backend,
        embedder_for: Callable[[str], Embedder | None],
        arrays: ArrayCache,
    ) -> None:
        self.task, self.wording, self.backend, self._embedder_for = task, wording, backend, embedder_for
        self._keyed = {q for q in task.plan.questions if is_keyed(q, wording, independent=task.independent)}
        self._long_lists = [q for q in task.plan.questions if q.field.key in wording.shortlisted]
        self._open_fields = [field for field in task.plan.fields if isinstance(field, OpenField)]
        self._priors: dict[Question, Floats] = {}
        self._index = cache(lambda field, embedder: OptionIndex(field, task.weights, embedder, arrays))

    def read(self, requests: Sequence[Request]) -> Readings:
        """A reading for each request, in order, that does not depend on the other requests. Thread-safe."""
        return self.backend.run([Job(self._read(r, self.retrieve(r)), r.usage, r.cancelled) for r in requests])

    def retrieve(self, request: Request) -> dict[Question, Scores]:
        """For the long lists. It may open an embedder, so it runs outside the job, which holds the model."""
        wanted = [question for question in self._long_lists if question.key not in request.readout.known]
        embedder = self._embedder_for(request.text) if wanted else None
        embedding = embedder.embed([request.text])[0] if embedder else None
        return {question: self._index(question.field, embedder).scores(request.text, embedding) for question in wanted}

    def _read(self, request: Request, retrieved: Mapping[Question, Scores]) -> Steps[Reading]:
        plan, readout = self.task.plan, request.readout
        if self.wording.adapter:  # it was trained to say whether a value is stated before it is written
            readout = dataclasses.replace(readout, settled=self._open_fields)
        fields = plan.fields if request.fields is None else plan.with_needs(request.fields)
        session = self.backend.open(request.text, request.usage, request.cancelled)
        while True:
            reading = Reading(plan, dict(readout.known), usage=request.usage, truncated=session.text != request.text)
            reading.facts = request.facts
            try:
                for level in plan.levels:
                    seen = {field: reading.seen_by(field) for field in fields if field.level == level}
                    yield from self._read_fields(session, readout, retrieved, reading, seen)
                    may_copy = self._open_fields and not self.task.independent
                    if may_copy and (again := strings.take_back_copies(reading, seen, readout)):
                        yield from self._read_fields(session, readout, retrieved, reading, again)
                reading.question_tokens = session.question_tokens
                return reading
            except TextTooLongError as error:  # a branch that shows other answers has no length until they are known
                if not self.task.truncate:
                    raise
                too_long = error
            finally:
                session.close()
            session = session.shortened(too_long)

    def _read_fields(
        self,
        session: Session,
        readout: Readout,
        retrieved: Mapping[Question, Scores],
        reading: Reading,
        seen: Mapping[Field, Seen],
    ) -> Steps[None]:
        """Scores the fields that are the keys of `seen`, picks, and writes open values."""
        questions = [q for q in self.task.plan.questions if q.field in seen and q.key not in readout.known]
        opened = [field for field in self._open_fields if field in seen]
        required = {field: Question(field.key, field) for field in opened if len(field.options) == 1}
        keyed = [q for q in questions if q in self._keyed]
        biases = (yield from self._biases_of(session, readout, keyed)) | dict.fromkeys(required.values())
        listed = {q: retrieved[q] for q in questions if q not in keyed} if self.wording.adapter else {}
        shortlists = {q: {o: candidate(q, o) for o in readout.shortlist(q, listed[q])} for q in listed}
        biases |= {each: None for shortlist in shortlists.values() for each in shortlist.values()}
        raw = yield from session.score([Keyed(q, seen[q.field], bias) for q, bias in biases.items()])
        if self.wording.adapter:
            final = {q: readout.chosen(q, listed[q], {o: raw[c] for o, c in shortlists[q].items()}) for q in listed}
            final |= {q: readout.trained(q, raw[q]) for q in keyed}
            asked = [question.field for question in listed if shortlists[question]]
        else:
            first = {q: readout.debiased(q, raw[q], biases[q]) if q in raw else retrieved.get(q) for q in questions}
            final, asked = yield from self._second_look(session, readout, retrieved, first, seen)
        reading.asked.update(asked)
        for question, scores in final.items():
            reading.uncorrected.setdefault(question.key, scores)
            reading.scores[question.key] = readout.corrected(question.key, scores)
        reading.pick(seen)

        if opened:
            written = yield from session.write({f: seen[f] for f in opened if strings.is_wanted(reading, f, readout)})
            lean = 0.0 if self.wording.adapter else readout.weights.toward_unstated
            for field, value in written.items():
                presence = raw[required[field]] if field in required else None
                reading.written[field] = strings.with_unstated(field, value, presence, lean)
            yield from strings.weigh(session, reading, list(seen), readout, independent=self.task.independent)

    def _biases_of(
        self, session: Session, readout: Readout, keyed: Sequence[Question]
    ) -> Steps[dict[Question, Floats | None]]:
        if self.wording.adapter:
            return {q: readout.trained_bias(q) for q in keyed}
        if unmeasured := [q for q in keyed if has_prior(q) and q not in self._priors]:
            self._priors |= yield from session.priors(unmeasured)
        return {q: readout.bias(q, self._priors[q]) if has_prior(q) else None for q in keyed}

    def _second_look(
        self,
        session: Session,
        readout: Readout,
        retrieved: Collection[Question],
        first: FirstScores,
        seen: Mapping[Field, Seen],
    ) -> Steps[tuple[dict[Question, Scores], list[Field]]]:
        """With no adapter: the final scores, and the fields that were asked in full."""
        doubts = readout.doubts(first, retrieved)
        answers = yield from session.ask({d: self._in_full(*d, shown, seen[d[0].field]) for d, shown in doubts.items()})
        return readout.probabilities(first, retrieved, answers), [question.field for question, _ in doubts]

    def _in_full(self, question: Question, option: int | None, shown: list[int], seen: Seen) -> Asked:
        if option is None:
            return ask(question, shown, seen, self.task.examples)
        field = question.field
        assert isinstance(field, ChoiceField)
        if question in self._long_lists:
            return propose(field, option, seen)
        return confirm(field, field.options[option], field.option_descriptions[option])
