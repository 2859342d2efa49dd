"""Cross-entropy over each question's option trie, for a low-rank adapter on the branch tokens."""

import math
from collections.abc import Iterator, Sequence
from concurrent.futures import Executor
from typing import NamedTuple

import torch
from torch import Tensor

from fieldwise.core.adapter import Adapter
from fieldwise.engine.chat import ChatFormat, Frame
from fieldwise.engine.trie import Fork, Tokens, build_trie
from fieldwise.read.wording import Wording, endings, opening, trained_wording
from fieldwise.schema.fields import Question
from fieldwise.schema.plan import compile_plan
from training.corpus import Chunk, Row
from training.decoder import Cache, Decoder, Run


class LowRank(torch.nn.Module):  # type: ignore[misc]
    """`h += h @ down @ up` in each layer from `first`, after that layer's queries, keys and values are made."""

    def __init__(self, layers: int, hidden: int, first: int, rank: int) -> None:
        super().__init__()
        self.first = first
        self.down = torch.nn.Parameter(torch.randn(layers - first, hidden, rank) / hidden**0.5)
        self.up = torch.nn.Parameter(torch.zeros(layers - first, rank, hidden))
        self.log_sharpness = torch.nn.Parameter(torch.tensor(-0.5))

    def start_from(self, adapter: Adapter) -> None:
        weights = {"down": adapter.down, "up": adapter.up, "log_sharpness": math.log(adapter.sharpness)}
        self.load_state_dict({name: torch.tensor(value) for name, value in weights.items()})

    def forward(self, hidden: Tensor, layer: int) -> Tensor:
        if layer < self.first:
            return hidden
        return hidden + hidden @ self.down[layer - self.first] @ self.up[layer - self.first]


class Prompt(NamedTuple):
    frame: Frame
    past: list[Cache]


class Example(NamedTuple):
    prompt: Prompt
    row: Row
    weights: dict[Question, float]  # of the questions that were drawn


class Trainer:
    def __init__(self, decoder: Decoder, chat: ChatFormat, adapter: LowRank, exit_layer: int, pool: Executor) -> None:
        self._decoder, self._chat, self._adapter, self._exit, self._pool = decoder, chat, adapter, exit_layer, pool
        # All prompts begin alike, and that much is computed once.
        first, second = (
            self._frame(Chunk("", compile_plan(s), [])).prefix
            for s in ({"a": "bool"}, {"description": "b", "properties": {"b": {"type": "boolean"}}})
        )
        self._start = first[: next(i for i, pair in enumerate(zip(first, second, strict=False)) if pair[0] != pair[1])]
        (self._start_cache,) = self._frozen([Run.straight([], self._start, live=True)])

    def prompts(self, chunks: Sequence[Chunk]) -> Iterator[Prompt]:
        def computed(frame: Frame) -> Prompt:
            run = Run.straight([self._start_cache], frame.prefix[len(self._start) :], live=True)
            return Prompt(frame, [self._start_cache, *self._frozen([run])])

        return self._pool.map(computed, map(self._frame, chunks))

    def loss(self, examples: Sequence[Example]) -> Tensor:
        """Weighted, and summed over the examples."""
        texts = [
            Run.straight(e.prompt.past, e.prompt.frame.text_tokens(e.row.text.strip()), live=False) for e in examples
        ]
        runs, reads = [], []
        for example, text in zip(examples, self._frozen(texts), strict=True):
            steps = [(*step, weight) for q, weight in example.weights.items() for step in _path(example, q)]
            read = sorted({fork.path for fork, _, _ in steps})
            reads += [(sum(sum(run.live) for run in runs) + read.index(step[0].path), *step) for step in steps]
            runs.append(_tree([*example.prompt.past, text], read))
        _, states = self._decoder.forward(runs, self._exit, self._adapter)
        sharpness = self._adapter.log_sharpness.exp()
        return -sum(
            weight * (sharpness * self._decoder.logits(states[row], fork.tokens.tolist())).log_softmax(0)[child]
            for row, fork, child, weight in reads
        )

    def _frame(self, chunk: Chunk) -> Frame:
        wording = trained_wording(chunk.plan.root, Wording("", adapter="in training"))
        return Frame(self._chat, wording.messages())

    def _frozen(self, runs: Sequence[Run]) -> list[Cache]:
        with torch.no_grad():
            return self._decoder.forward(runs, self._exit)[0]


def _path(example: Example, question: Question) -> Iterator[tuple[Fork, int]]:
    """The forks on the way to the right answer, each with the child to take. The others have no part in the loss."""
    start, answer = opening(question.field, {}, question.member), example.row.answers[question]
    node: Fork | int = build_trie(
        [example.prompt.frame.branch_tokens("", start + e) for e in endings(question, alone=False)]
    )
    while isinstance(node, Fork):
        child = next(
            i for i, c in enumerate(node.children) if (answer in c.options if isinstance(c, Fork) else c == answer)
        )
        yield node, child
        node = node.children[child]


def _tree(past: Sequence[Cache], read: Sequence[Tokens]) -> Run:
    """The tokens of the sorted paths, with each shared beginning once."""
    nodes = sorted({path[:end] for path in read for end in range(1, len(path) + 1)})
    visible = torch.tensor([[node[: len(other)] == other for other in nodes] for node in nodes])
    return Run(past, [n[-1] for n in nodes], [len(n) - 1 for n in nodes], visible, [n in read for n in nodes])
