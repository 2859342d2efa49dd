"""The back end for a model in this process: the prompt is a cached prefix, and each question a branch of one tree."""

from collections.abc import Callable, Generator, Mapping, Sequence
from contextlib import ExitStack, closing
from functools import cache, lru_cache
from typing import TypeVar

import numpy as np

from fieldwise.backends.local_values import Grammars, ValueWriter
from fieldwise.core.errors import PromptTooLongError, RowError, TextTooLongError
from fieldwise.core.results import Usage
from fieldwise.engine.branches import DECIDING_LANE, WRITING_LANE, RequestTree, Routine, score_options
from fieldwise.engine.chat import Frame
from fieldwise.engine.loaded import Engine
from fieldwise.engine.lookup import PromptLookup
from fieldwise.engine.scheduler import Job, Steps
from fieldwise.engine.trie import Fork, Scores, Tokens, build_trie
from fieldwise.learn.softmax import Floats
from fieldwise.read import wording as prompt
from fieldwise.read.backend import Keyed, Seen
from fieldwise.read.demonstrations import NEUTRAL_TEXTS
from fieldwise.read.questions import YES_NO, Asked, asking_wording
from fieldwise.read.task import Task
from fieldwise.schema.fields import OpenField, Question
from fieldwise.values.written import Written

K = TypeVar("K")
T = TypeVar("T")

_VALUE_ROOM = 32  # tokens kept free after the text for an open value
_AT_ONCE = 64  # full questions whose keys and values are held together
_KEPT_TRIES = 256


class LocalBackend:
    """Jobs run one step at a time under the scheduler, so nothing here needs a lock."""

    def __init__(self, task: Task, wording: prompt.Wording, engine: Engine, *, prunes: bool = True) -> None:
        """Without `prunes`, every option is scored, however unlikely."""
        plan = task.plan
        self.task, self.engine, self.prunes = task, engine, prunes
        self.asking_frame = Frame(engine.chat, asking_wording(plan.root, task.instructions).messages())
        self.adapter, shown = engine.adapter if wording.adapter else None, wording
        if self.adapter:
            shown = prompt.trained_wording(plan.root, wording, instructions=task.instructions, examples=task.examples)
        self.frame = Frame(engine.chat, shown.messages())
        self.asked_trie = lru_cache(_KEPT_TRIES)(self._asked_trie)
        self.grammars = cache(lambda field: Grammars(field, engine.vocabulary))
        self.lanes = {field: lane if task.independent else 0 for lane, field in enumerate(plan.fields)}
        # Branches that depend on neither the text nor other answers are tokenised once.
        keyed = (q for q in plan.questions if prompt.is_keyed(q, wording, independent=task.independent))
        self.tries = {q: self.trie(q, {}) for q in keyed if not isinstance(q.field, OpenField)}
        self.depths = {question: trie.depth for question, trie in self.tries.items()}
        self.openings = {field: self.opening(field, {}) for field in plan.fields if isinstance(field, OpenField)}
        lengths = [*self.depths.values(), *(len(path) + _VALUE_ROOM for path, _ in self.openings.values())]
        needed = len(self.frame.prefix) + max(lengths, default=0)
        limit = engine.info.context_length
        self.room = limit - needed  # for a text
        if self.room <= 0:
            raise PromptTooLongError(
                f"the schema's prompt takes {needed:,} tokens and {engine.info.model} holds {limit:,}; "
                "shorten the descriptions, instructions and examples, split the schema, or pass independent=True"
            )
        self._priors: dict[Question, Floats] = {}
        self._is_measuring = False

    def open(self, text: str, usage: Usage, cancelled: Callable[[], bool] | None) -> "_Session":
        return _Session(self, text, usage, self.room)

    def run(self, jobs: list[Job[T]]) -> Generator[T | RowError, None, None]:
        return self.engine.scheduler.run_many(jobs)

    def show(self, text: str, *, asked: bool) -> str:
        frame = self.asking_frame if asked else self.frame
        once, after = ("", []) if asked else (", computed once", frame.after)
        sizes = f"Prompt ({len(frame.prefix):,} tokens{once}), then the text ({len(frame.text_tokens(text)):,}):"
        return f"{sizes}\n{self.engine.chat.show([*frame.before, text, *after])}"

    def trie(self, question: Question, seen: Seen) -> Fork:
        start, endings = prompt.opening(question.field, seen, question.member), prompt.endings(question, alone=False)
        return build_trie([self.frame.branch_tokens("", start + ending) for ending in endings])

    def opening(self, field: OpenField, seen: Seen) -> tuple[Tokens, Tokens]:
        """The path to an open field's colon, and how null would go on from there."""
        note = prompt.field_note(field, self.task.examples) if self.task.independent else ""
        start = prompt.opening(field, seen)
        path = self.frame.branch_tokens(note, start)
        return path, self.frame.branch_tokens(note, start + " null,")[len(path) :]

    def grow(self, frame: Frame, tokens: Sequence[int], usage: Usage, resources: ExitStack) -> Steps[RequestTree]:
        """A tree over the frame's prefix, which is held until `resources` is closed."""
        engine = self.engine
        yield from engine.prefixes.prepare(frame.prefix, usage, engine.arrays.disk)
        prefix = resources.enter_context(engine.prefixes.use(frame.prefix, usage, engine.arrays.disk))
        usage.input_tokens += len(tokens)
        shallow = frame is self.asking_frame or not self.openings  # copying needs more of a text's layers
        adapter, exit_layer = self.adapter if frame is self.frame else None, None
        if adapter:
            exit_layer = adapter.writing_exit if self.openings else adapter.exit_layers[self.task.effort]
        tree = RequestTree(
            engine.runtime,
            prefix,
            tokens,
            text_apart=self.task.independent,
            shallow=shallow,
            exit_layer=exit_layer,
            adapter=adapter,
        )
        return resources.enter_context(closing(tree))

    def priors(self) -> Steps[dict[Question, Floats]]:
        """For all of the schema's questions together, so that their last bits never differ. Later jobs wait."""
        while self._is_measuring:
            yield []
        if self._priors:
            return self._priors
        tries = {q: trie for q, trie in self.tries.items() if prompt.has_prior(q)}
        forks = [(fork.path, fork.tokens.tolist()) for trie in tries.values() for fork in trie.walk()]
        key = ("priors", NEUTRAL_TEXTS, self.frame.prefix, self.prunes, forks)
        if (arrays := self.engine.arrays.load(key)) is None:
            self._is_measuring, readings = True, []
            try:
                for text in NEUTRAL_TEXTS:
                    with ExitStack() as resources:
                        tokens = self.frame.text_tokens(text)[: self.room]
                        tree = yield from self.grow(self.frame, tokens, Usage(), resources)
                        routines = {q: score_options(trie, prune=self.prunes) for q, trie in tries.items()}
                        readings.append((yield from tree.together(routines)))
            finally:
                self._is_measuring = False
            arrays = [np.array([scores[question].logprobs for scores in readings]) for question in tries]
            self.engine.arrays.save(key, arrays)
        self._priors = dict(zip(tries, arrays, strict=True))
        return self._priors

    def _asked_trie(self, asked: Asked) -> Fork:
        line_end = self.asking_frame.branch_tokens("", "a\n")[-1]
        return build_trie([self.asking_frame.branch_tokens(asked.note, answer) for answer in asked.answers], line_end)


class _Session:
    """The text is computed with its first question, and with no adapter once more if one is asked in full."""

    def __init__(self, backend: LocalBackend, text: str, usage: Usage, room: int) -> None:
        self._backend, self._usage, self._resources = backend, usage, ExitStack()
        frame, limit = backend.frame, backend.engine.info.context_length
        tokens = frame.text_tokens(text.strip())
        if len(tokens) > room and not (backend.task.truncate and room > 8):
            raise TextTooLongError(
                f"the text has {len(tokens):,} tokens and only {max(room, 0):,} of the model's {limit:,} are left "
                "beside the schema; shorten it, or pass truncate=True (--truncate) to read its beginning",
                len(tokens) + limit - room,
                limit,
            )
        while len(tokens) > room:
            text = text[: min(len(text) * room // len(tokens), len(text) - 1)]
            tokens = frame.text_tokens(text.strip())
        self.text, self.question_tokens, self._tokens = text, 0, tokens
        self._tree: RequestTree | None = None
        self._asking_tree: RequestTree | None = None
        self._writers: dict[tuple[OpenField, Tokens], ValueWriter] = {}

    def priors(self, questions: Sequence[Question]) -> Steps[Mapping[Question, Floats]]:
        self._tree = self._tree or (yield from self._grow())  # the prompt counts in this text's usage
        return (yield from self._backend.priors())

    def score(self, keyed: Sequence[Keyed]) -> Steps[dict[Question, Scores]]:
        if not keyed:
            return {}
        self._tree = self._tree or (yield from self._grow())
        return (yield from self._tree.together({each.question: self._scoring(each) for each in keyed}))

    def _scoring(self, keyed: Keyed) -> Routine[Scores]:
        backend, (question, seen, bias) = self._backend, keyed
        if isinstance(question.field, OpenField):
            sharpness = backend.adapter.sharpness[question.kind] if backend.adapter else 1.0
            return self._writer(question.field, seen).presence(sharpness)
        trie = backend.tries[question] if question in backend.tries and not seen else backend.trie(question, seen)
        self.question_tokens += backend.depths.get(question) or trie.depth
        if backend.adapter:
            sharpness = backend.adapter.sharpness[question.kind]
            return score_options(trie, DECIDING_LANE, bias=bias, prune=backend.prunes, sharpness=sharpness)
        return score_options(trie, bias=bias, prune=backend.prunes)

    def ask(self, questions: Mapping[K, Asked]) -> Steps[dict[K, Scores]]:
        backend, found = self._backend, dict[K, Scores]()
        tries = {key: backend.asked_trie(asked) for key, asked in questions.items()}
        self.question_tokens += sum(trie.depth for trie in tries.values())
        if questions and self._asking_tree is None:
            frame, text = backend.asking_frame, self.text.strip()
            self._asking_tree = yield from backend.grow(frame, frame.text_tokens(text), self._usage, self._resources)
        for is_yes_no in (True, False):  # an option is copied from its question, which takes all the layers
            keys = [key for key, asked in questions.items() if (asked.answers == YES_NO) == is_yes_no]
            for start in range(0, len(keys), _AT_ONCE):
                assert self._asking_tree is not None
                self._asking_tree.shallow, is_apart = is_yes_no, backend.task.independent
                lanes = enumerate(keys[start : start + _AT_ONCE])
                routines = {key: score_options(tries[key], lane if is_apart else 0, prune=False) for lane, key in lanes}
                found |= yield from self._asking_tree.together(routines)
                self._asking_tree.drop_branches()
        return found

    def write(self, fields: Mapping[OpenField, Seen]) -> Steps[dict[OpenField, Written]]:
        if not fields:
            return {}
        tree = self._tree = self._tree or (yield from self._grow())
        writers, lookup = {field: self._writer(field, seen) for field, seen in fields.items()}, PromptLookup(self.text)
        self._writers.clear()
        written = yield from tree.together({f: writer.write(tree.room, lookup) for f, writer in writers.items()})
        self._usage.output_tokens += sum(writer.tokens_written for writer in writers.values())
        return written

    def shortened(self, error: TextTooLongError) -> "_Session":
        room = len(self._tokens) - 2 * max(error.tokens - error.limit, 16)
        return _Session(self._backend, self.text, self._usage, room)

    def close(self) -> None:
        self._resources.close()

    def _grow(self) -> Steps[RequestTree]:
        return self._backend.grow(self._backend.frame, self._tokens, self._usage, self._resources)

    def _writer(self, field: OpenField, seen: Seen) -> ValueWriter:
        """The one that scored whether the field is stated goes on from that read."""
        backend = self._backend
        path, null = backend.opening(field, seen) if seen else backend.openings[field]
        if (field, path) not in self._writers:
            grammars, lane = backend.grammars(field), WRITING_LANE if backend.adapter else backend.lanes[field]
            self._writers[field, path] = ValueWriter(grammars, self.text, backend.task.locale, path, null, lane)
        return self._writers[field, path]
