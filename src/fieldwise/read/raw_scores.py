"""The models' own answers for a text, kept so that a caller who reads it again pays only for what is new."""

import hashlib
from collections import UserDict
from collections.abc import Callable, Generator, Iterable, Mapping, MutableMapping, Sequence
from dataclasses import dataclass, field, replace
from typing import Any, TypeVar

import numpy as np
from numpy.typing import NDArray

from fieldwise.core.errors import RowError, TextTooLongError
from fieldwise.core.results import Usage
from fieldwise.core.runtime import Embedder
from fieldwise.engine.scheduler import Job, Steps
from fieldwise.engine.trie import Scores
from fieldwise.learn.heads import Singles
from fieldwise.learn.softmax import Floats, Indexes
from fieldwise.read.backend import Backend, Keyed, Seen, Session
from fieldwise.read.demonstrations import NEUTRAL_TEXTS
from fieldwise.read.questions import Asked
from fieldwise.read.wording import opening
from fieldwise.schema.fields import OpenField, Question
from fieldwise.values.written import Written

K = TypeVar("K")
T = TypeVar("T")


@dataclass(frozen=True, slots=True)
class RawScores:
    """One text's, under one prompt and model, by a digest of what was asked."""

    answers: Mapping[str, Scores | Written] = field(default_factory=dict)


RawScoreStore = MutableMapping[str, RawScores]  # by a digest of the prompt, the model and the text


@dataclass(frozen=True, slots=True)
class PackedScores:
    """A store as arrays, for a task file. Written values are users' text, and are left out."""

    keys: NDArray[np.uint8]  # [answers, 2, digest]: of the text, and of what was asked
    ends: Indexes  # [answers], in the next two
    logprobs: Floats
    exact: NDArray[np.bool_]
    masses: Floats  # [answers, 2]: allowed, and unstated

    @classmethod
    def of(cls, store: Mapping[str, RawScores]) -> "PackedScores | None":
        answers = ((key + name, answer) for key, raw in store.items() for name, answer in raw.answers.items())
        if not (found := {key: answer for key, answer in sorted(answers) if isinstance(answer, Scores)}):
            return None
        return cls(
            np.frombuffer(bytes.fromhex("".join(found)), np.uint8).reshape(len(found), 2, -1),
            np.cumsum([len(scores.logprobs) for scores in found.values()], dtype=np.int64),
            np.concatenate([scores.logprobs for scores in found.values()]),
            np.concatenate([scores.exact for scores in found.values()]),
            np.array([[scores.allowed_mass, scores.unstated] for scores in found.values()], np.float64),
        )

    def unpacked(self) -> dict[str, RawScores]:
        found: dict[str, dict[str, Scores | Written]] = {}
        parts = (np.split(array, self.ends[:-1]) for array in (self.logprobs, self.exact))
        for (key, name), logprobs, exact, masses in zip(self.keys, *parts, self.masses.tolist(), strict=True):
            found.setdefault(key.tobytes().hex(), {})[name.tobytes().hex()] = Scores(logprobs, exact, *masses)
        return {key: RawScores(answers) for key, answers in found.items()}


class RecallingStore(UserDict[str, RawScores]):
    """Takes a text's scores over from earlier stores when they are asked for, and so holds only those in use."""

    def __init__(self, earlier: Iterable[PackedScores]) -> None:
        super().__init__()
        self._earlier = {key: raw for packed in earlier for key, raw in packed.unpacked().items()}

    def get(self, key: str, default: Any = None) -> Any:
        if key in self._earlier:
            self.data.setdefault(key, self._earlier[key])
        return self.data.get(key, default)


def _digest(text: str) -> str:
    return hashlib.sha256(text.encode(errors="surrogatepass")).hexdigest()[:32]


class CachedBackend:
    def __init__(self, backend: Backend, store: RawScoreStore, scope: object) -> None:
        """The `repr` of `scope` must say all that the back end's answers depend on."""
        self._backend, self._store, self._scope, self.show = backend, store, scope, backend.show

    def open(self, text: str, usage: Usage, cancelled: Callable[[], bool] | None) -> Session:
        return _CachedSession(self._backend.open(text, usage, cancelled), self._store, self._scope)

    def run(self, jobs: list[Job[T]]) -> Generator[T | RowError, None, None]:
        return self._backend.run(jobs)


class _CachedSession:
    def __init__(self, session: Session, store: RawScoreStore, scope: object) -> None:
        self._session, self._store, self._scope = session, store, scope
        self._key = _digest(repr((scope, session.text)))
        self.text, self.question_tokens, self.close = session.text, 0, session.close

    def priors(self, questions: Sequence[Question]) -> Steps[Mapping[Question, Floats]]:
        names = {(q, text): f"{q.key} for {text}" for q in questions for text in NEUTRAL_TEXTS}

        def measure(_: object) -> Steps[dict[tuple[Question, str], Scores]]:
            priors = yield from self._session.priors(questions)
            rows = (((q, text), row) for q in questions for text, row in zip(NEUTRAL_TEXTS, priors[q], strict=True))
            return {key: Scores(row, np.ones(len(row), np.bool_)) for key, row in rows}

        found = yield from self._recall(names, measure, _digest(repr(self._scope)))
        return {q: np.array([found[q, text].logprobs for text in NEUTRAL_TEXTS]) for q in questions}

    def score(self, keyed: Sequence[Keyed]) -> Steps[dict[Question, Scores]]:
        names = {q: f"{q.key} after {opening(q.field, seen)}" for q, seen, _ in keyed}
        return self._recall(names, lambda missing: self._session.score([k for k in keyed if k.question in missing]))

    def ask(self, questions: Mapping[K, Asked]) -> Steps[dict[K, Scores]]:
        names = {key: asked.note for key, asked in questions.items()}
        return self._recall(names, lambda missing: self._session.ask({key: questions[key] for key in missing}))

    def write(self, fields: Mapping[OpenField, Seen]) -> Steps[dict[OpenField, Written]]:
        names = {f: f"value of {f.key} after {opening(f, seen)}" for f, seen in fields.items()}
        return self._recall(names, lambda missing: self._session.write({f: fields[f] for f in missing}))

    def shortened(self, error: TextTooLongError) -> Session:
        return _CachedSession(self._session.shortened(error), self._store, self._scope)

    def _recall(
        self, names: dict[K, str], compute: Callable[[list[K]], Steps[dict[K, Any]]], entry: str | None = None
    ) -> Steps[dict[K, Any]]:
        """`entry` is where in the store, if the answers are not about this text."""
        names = {key: _digest(name) for key, name in names.items()}  # a name may quote the text
        answers = self._store.get(entry or self._key, RawScores()).answers
        if missing := [key for key, name in names.items() if name not in answers]:
            computed = yield from compute(missing)
            answers = {**answers, **{names[key]: answer for key, answer in computed.items()}}
            self._store[entry or self._key] = RawScores(answers)
        return {key: answers[name] for key, name in names.items()}


@dataclass(frozen=True, slots=True)
class Embedded:
    vector: Singles
    tokens: Mapping[int, NDArray[np.float16]] = field(default_factory=dict)  # by how many were asked for


class CachedEmbedder:
    def __init__(self, embedder: Embedder, known: dict[str, Embedded]) -> None:
        self.name, self.revision, self._embedder, self._known = embedder.name, embedder.revision, embedder, known

    def embed(self, texts: Sequence[str]) -> Singles:
        if unread := [text for text in dict.fromkeys(texts) if text not in self._known]:
            self._known.update(zip(unread, map(Embedded, self._embedder.embed(unread)), strict=True))
        return np.array([self._known[text].vector for text in texts])

    def embed_tokens(self, texts: Sequence[str], most: int) -> tuple[Singles, list[Singles]]:
        known = self._known
        if unread := [text for text in dict.fromkeys(texts) if text not in known or most not in known[text].tokens]:
            for text, vector, states in zip(unread, *self._embedder.embed_tokens(unread, most), strict=True):
                earlier = known.setdefault(text, Embedded(vector))
                known[text] = replace(earlier, tokens={**earlier.tokens, most: states.astype(np.float16)})
        return self.embed(texts), [known[text].tokens[most].astype(np.float32) for text in texts]


@dataclass(frozen=True, slots=True)
class Memory:
    """What a pipeline and those made from it have computed."""

    scores: RawScoreStore = field(default_factory=dict)
    embeddings: dict[str, dict[str, Embedded]] = field(default_factory=dict)  # by embedder, then by text
