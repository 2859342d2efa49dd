"""What heads read: a text's embedding, its hidden state, and its retrieval scores for a field's options."""

from collections.abc import Callable, Sequence

import numpy as np

from fieldwise.core.progress import progress
from fieldwise.core.runtime import Embedder
from fieldwise.engine.loaded import Engine
from fieldwise.engine.trie import normalised
from fieldwise.learn.heads import EMBEDDING, TOKENS, Heads, Singles
from fieldwise.learn.softmax import FLOOR, Floats
from fieldwise.learn.terms import hashed
from fieldwise.learn.tokens import MOST_TOKENS
from fieldwise.read.raw_scores import CachedEmbedder, Embedded
from fieldwise.read.retrieval import OptionIndex, differs_by_code, option_texts
from fieldwise.read.weights import Weights
from fieldwise.schema.fields import ChoiceField, Question, stated_count

_WINDOW = 512  # tokens that the model reads at once for a hidden state
_BATCH = 64


def head_layer(engine: Engine) -> int:
    """A sixth of the way up, where topics are already clear; 0 where the runtime has no hidden states."""
    layers = engine.info.feature_layers
    return min(layers, max(1, round((layers + 1) / 6)))


def in_batches(description: str, texts: Sequence[str], compute: Callable[[Sequence[str]], Singles]) -> Singles:
    parts = []
    with progress(description, len(texts)) as advance:
        for start in range(0, len(texts), _BATCH):
            parts.append(compute(texts[start : start + _BATCH]))
            advance(len(parts[-1]))
    return np.concatenate(parts)


def points_of(texts: Sequence[str], embedder: Embedder | None) -> Singles:
    """Unit vectors that are near for texts that are alike."""
    return in_batches("Embedding", texts, embedder.embed) if embedder else np.array(list(map(hashed, texts)))


def embedded(texts: Sequence[str], embedder: Embedder, heads: Heads) -> dict[str, Singles | list[Singles]]:
    """What the heads read from the embedder, by source and then by text."""
    if not heads.reads_tokens:
        return {EMBEDDING: embedder.embed(texts)}
    vectors, tokens = embedder.embed_tokens(texts, MOST_TOKENS)
    return {EMBEDDING: vectors, TOKENS: tokens}


class HiddenStates:
    def __init__(self, engine: Engine, layer: int, *, whole: bool) -> None:
        """A long text's state is the mean over its windows, or without `whole` that of its first."""
        self._engine, self._layer, self._whole = engine, layer, whole
        self._start = engine.runtime.tokenizer.encode(["\n"])[:1]  # a first token's state says nothing of the text

    def count_tokens(self, text: str) -> int:
        return sum(map(len, self._windows(text)))

    def of_many(self, texts: Sequence[str]) -> Singles:
        """For use outside a job."""
        windows = list(map(self._windows, texts))
        every, states = [window for own in windows for window in own], list[Singles]()
        for start in range(0, len(every), _BATCH):
            with self._engine.scheduler.runtime_alone() as runtime:
                states.extend(runtime.features(every[start : start + _BATCH], self._layer))
        rows, means = iter(states), []
        for own in windows:
            shares = np.array([len(window) - 1 for window in own], np.float32)
            means.append(np.einsum("i,ij->j", shares / shares.sum(), np.array([next(rows) for _ in own])))
        return np.array(means)

    def _windows(self, text: str) -> list[list[int]]:
        size = min(_WINDOW, self._engine.info.context_length) - len(self._start)
        own = self._engine.runtime.tokenizer.encode([" " + text.strip()[: None if self._whole else 16 * _WINDOW]])
        return [self._start + own[start : start + size] for start in range(0, len(own) if self._whole else 1, size)]


def has_retrieval(question: Question) -> bool:
    return isinstance(question.field, ChoiceField) and stated_count(question.options) > 2


def option_vectors(questions: Sequence[Question], heads: Heads, embedder: Embedder | None) -> dict[str, Singles]:
    """By question, for the heads that use retrieval. A task keeps them, since a long list takes seconds to embed."""
    used = (q for q in questions if q.key in heads.by_question and heads.by_question[q.key].uses_retrieval)
    texts = {q.key: option_texts(q.field) for q in used if isinstance(q.field, ChoiceField)}
    return {key: embedder.embed(own) for key, own in texts.items() if embedder and not differs_by_code(own)}


class Retrieval:
    """A log-probability for each of a question's options that takes neither labels nor the model."""

    def __init__(
        self, question: Question, weights: Weights, embedder: Embedder | None, vectors: Singles | None = None
    ) -> None:
        """`vectors` are the options' embeddings, where they are known."""
        assert isinstance(question.field, ChoiceField)
        if embedder and vectors is not None:
            known = zip(option_texts(question.field), vectors, strict=True)
            embedder = CachedEmbedder(embedder, {text: Embedded(vector) for text, vector in known})
        self._index = OptionIndex(question.field, weights, embedder)
        self._options = len(question.options)

    def __call__(self, text: str, embedding: Singles | None) -> Floats:
        stated = self._index.retrieval_scores(text, embedding)
        padded = np.append(stated, np.full(self._options - len(stated), -np.log(len(stated))))
        return np.maximum(normalised(padded), FLOOR)
