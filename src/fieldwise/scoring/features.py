"""What heads read: a text's embedding, its hidden state, and its retrieval scores for a field's options."""

from collections.abc import Callable, Sequence

import numpy as np

from fieldwise.core.progress import progress
from fieldwise.core.runtime import Embedder
from fieldwise.engine.loaded import Engine
from fieldwise.engine.trie import normalised
from fieldwise.learn.heads import Singles
from fieldwise.learn.softmax import FLOOR, Floats
from fieldwise.prompts.profiles import PromptProfile
from fieldwise.prompts.wording import stated_count
from fieldwise.schema.fields import ChoiceField, Question
from fieldwise.scoring.shortlist import OptionIndex

_MOST_TOKENS = 512  # the hidden state is that of a longer text's beginning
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


class HiddenStates:
    def __init__(self, engine: Engine, layer: int) -> None:
        self._engine, self._layer = engine, layer
        self._start = engine.runtime.tokenizer.encode(["\n"])[:1]  # a first token's state says nothing of the text

    def tokens(self, text: str) -> list[int]:
        own = self._engine.runtime.tokenizer.encode([" " + text.strip()[: 16 * _MOST_TOKENS]])
        return (self._start + own)[: min(_MOST_TOKENS, self._engine.info.context_length)]

    def of_many(self, texts: Sequence[str]) -> Singles:
        """For use outside a job."""
        with self._engine.scheduler.runtime_alone() as runtime:
            return runtime.features([self.tokens(text) for text in texts], self._layer)


def has_retrieval(question: Question) -> bool:
    return isinstance(question.field, ChoiceField) and stated_count(question.options) > 2


class Retrieval:
    """A log-probability for each of a question's options that takes neither labels nor the model."""

    def __init__(self, question: Question, profile: PromptProfile, embedder: Embedder | None) -> None:
        assert isinstance(question.field, ChoiceField)
        self._index = OptionIndex(question.field, profile, embedder)
        self._options = len(question.options)

    def __call__(self, text: str, embedding: Singles | None) -> Floats:
        stated = self._index.retrieval_scores(text, embedding)
        padded = np.append(stated, np.full(self._options - len(stated), -np.log(len(stated))))
        return np.maximum(normalised(padded), FLOOR)
