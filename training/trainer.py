"""The cross-entropy of the right answers, for low-rank changes to the branch tokens."""

import math
from collections.abc import Iterator, Sequence
from concurrent.futures import Executor
from dataclasses import replace
from functools import cache
from itertools import takewhile
from typing import NamedTuple

import numpy as np
import torch
from numpy.typing import NDArray
from torch import Tensor

from fieldwise.backends.local_values import Grammars
from fieldwise.core.adapter import Adapter
from fieldwise.engine.chat import ChatFormat, Frame
from fieldwise.engine.grammar import Vocabulary
from fieldwise.engine.trie import Tokens
from fieldwise.read.wording import compose, trained_wording
from fieldwise.schema.fields import QUESTION_KINDS, OpenField, Question
from fieldwise.schema.plan import Plan, compile_plan
from training.corpus import Chunk, Row
from training.decoder import Cache, Decoder, Run
from training.shortlists import is_shortlisted
from training.targets import Choice, NextToken, Presence, Target, choices, writing

# One schema for each way in which a prompt can begin.
_SORTS = (["boolean"], ["string"], ["number"], ["string", "number"])
_NEXT_LEVEL = 0.15  # the share of each, since people who rate one text often differ by a level

_Targets = list[tuple[Target, Question | OpenField]]


class LowRank(torch.nn.Module):  # type: ignore[misc]
    """`h += h @ down @ up` in each layer from `first`, after that layer's queries, keys and values are made."""

    def __init__(self, layers: int, hidden: int, first: int, rank: int) -> None:
        super().__init__()
        self.first = first
        self.down = torch.nn.Parameter(torch.randn(layers - first, hidden, rank) / hidden**0.5)
        self.up = torch.nn.Parameter(torch.zeros(layers - first, rank, hidden))

    def change(self, hidden: Tensor, layer: int) -> Tensor:
        return hidden @ self.down[layer - self.first] @ self.up[layer - self.first]


class Weights(torch.nn.Module):  # type: ignore[misc]
    """All that is trained."""

    def __init__(self, layers: int, hidden: int, first: int, rank: int) -> None:
        super().__init__()
        self.deciding, self.writing = LowRank(layers, hidden, first, rank), LowRank(layers, hidden, first, rank)
        self.log_sharpness = torch.nn.Parameter(torch.full([len(QUESTION_KINDS)], -0.5))

    def start_from(self, adapter: Adapter) -> None:
        state = {f"{name}.{m}": getattr(part, m) for name, part in adapter.parts.items() for m in ("down", "up")}
        sharpness = torch.tensor([adapter.sharpness[kind] for kind in QUESTION_KINDS])
        self.load_state_dict({name: torch.tensor(m) for name, m in state.items()} | {"log_sharpness": sharpness.log()})

    def shrink(self, share: float) -> None:
        """Deciding keeps that share of its change. Long training drowns what the frozen model knew in noise."""
        with torch.no_grad():
            for matrix in self.deciding.parameters():
                matrix *= share**0.5
            self.log_sharpness[[kind != "presence" for kind in QUESTION_KINDS]] -= math.log(share) / 2

    def sharpness(self, kind: str) -> Tensor:
        return self.log_sharpness[QUESTION_KINDS.index(kind)].exp()


class Prompt(NamedTuple):
    frame: Frame
    past: list[Cache]
    texts: dict[tuple[str, int], Cache]  # those that have been read after it, by text and exit


class Example(NamedTuple):
    prompt: Prompt
    row: Row
    weights: dict[Question | OpenField, float]  # of those that were drawn
    exit_layer: int

    @property
    def key(self) -> tuple[str, int]:
        return self.row.text, self.exit_layer


class Read(NamedTuple):
    example: int
    asked: Question | OpenField
    logprob: Tensor  # of the right token
    is_right: bool
    aim: Tensor  # what training raises: `logprob`, but on a scale partly that of the next levels


class Trainer:
    def __init__(self, decoder: Decoder, chat: ChatFormat, weights: Weights, pool: Executor) -> None:
        self._decoder, self._chat, self._weights, self._pool = decoder, chat, weights, pool
        vocabulary = Vocabulary(chat, decoder.shape.vocabulary_size)
        self._grammars = cache(lambda field: Grammars(field, vocabulary))
        self._starts: dict[Tokens, list[Cache]] = {(): []}  # what many prompts begin with is computed once
        for start in sorted(map(self._shared_start, _SORTS), key=len):
            self._starts[start] = self._computed(start)

    def prompts(self, chunks: Sequence[Chunk]) -> Iterator[Prompt]:
        frames = (self._frame(chunk.plan) for chunk in chunks)
        return self._pool.map(lambda frame: Prompt(frame, self._computed(frame.prefix), {}), frames)

    def losses(self, examples: Sequence[Example]) -> Tensor:
        """Of deciding and of writing: weighted, and summed over the examples."""
        sums = [torch.zeros((), device=self._decoder.device)] * 2
        for example, asked, _, _, aim in self.read(examples):
            part = isinstance(asked, OpenField)
            sums[part] = sums[part] - examples[example].weights[asked] * aim
        return torch.stack(sums)

    def read(self, examples: Sequence[Example]) -> Iterator[Read]:
        """Each choice on the way to the right answers."""
        runs, reads, is_writing = [], [], []
        for index, (example, text) in enumerate(zip(examples, self._texts(examples), strict=True)):
            for writes, targets in enumerate(self._targets(example)):  # in a tree each, as they share no token
                if targets:
                    paths = sorted({target.path for target, _ in targets})
                    done = sum(run.exits.count(self._decoder.shape.layers) for run in runs)
                    reads += [(done + paths.index(target.path), target, index, asked) for target, asked in targets]
                    runs.append(self._tree([*example.prompt.past, text], paths, example.exit_layer))
                    is_writing += [bool(writes)] * len(runs[-1].tokens)
        sides = torch.tensor(is_writing, device=self._decoder.device)[:, None]

        def adapt(hidden: Tensor, live: Tensor, layer: int) -> Tensor:
            deciding, written = self._weights.deciding, self._weights.writing
            if layer < deciding.first:
                return hidden
            return hidden + torch.where(sides[live], written.change(hidden, layer), deciding.change(hidden, layer))

        _, states = self._decoder.forward(runs, adapt)
        whole = sorted({row for row, target, *_ in reads if not isinstance(target, Choice)})
        logits = dict(zip(whole, self._decoder.logits(states[whole]).unbind(), strict=True))
        for row, target, index, asked in reads:
            if isinstance(target, Choice):
                scores = self._weights.sharpness(target.kind) * self._decoder.logits(states[row], target.tokens)
                logprobs = scores.log_softmax(0)
                logprob = logprobs[target.right]
                aim = logprob + _NEXT_LEVEL * (logprobs[target.near] - logprob).sum()
                yield Read(index, asked, logprob, int(scores.argmax()) == target.right, aim)
            else:
                logprob = self._logprob(target, logits[row])
                yield Read(index, asked, logprob, bool(logprob.exp() > 0.5), logprob)

    def _texts(self, examples: Sequence[Example]) -> list[Cache]:
        """No weight that is trained acts on a text, so it is computed once for its prompt."""
        if new := [e for e in examples if e.key not in e.prompt.texts]:
            runs = [
                Run.straight(e.prompt.past, e.prompt.frame.text_tokens(e.row.text.strip()), e.exit_layer) for e in new
            ]
            for example, text in zip(new, self._frozen(runs), strict=True):
                example.prompt.texts[example.key] = text
        return [e.prompt.texts[e.key] for e in examples]

    def _logprob(self, target: Presence | NextToken, logits: Tensor) -> Tensor:
        if isinstance(target, NextToken):
            return logits[target.right].logsumexp(0) - _total(logits, target.allowed)
        odds = self._weights.sharpness("presence") * (_total(logits, target.stated) - logits[target.null])
        return torch.nn.functional.logsigmoid(odds if target.is_stated else -odds)

    def _targets(self, example: Example) -> tuple[_Targets, _Targets]:
        frame, row, decided, written = example.prompt.frame, example.row, _Targets(), _Targets()
        for asked in example.weights:
            if isinstance(asked, Question):
                decided += [(target, asked) for target in choices(frame, asked, row.answers[asked])]
            else:
                targets = writing(frame, self._grammars(asked), row.text, row.values[asked])
                written += [(target, asked) for target in targets]
        return decided, written

    def _tree(self, past: Sequence[Cache], read: Sequence[Tokens], exit_layer: int) -> Run:
        """The tokens of the sorted paths, with each shared beginning once."""
        layers = self._decoder.shape.layers
        nodes = sorted({path[:end] for path in read for end in range(1, len(path) + 1)})
        visible = torch.tensor([[node[: len(other)] == other for other in nodes] for node in nodes])
        exits = [layers if node in read else min(exit_layer, layers - 1) for node in nodes]
        return Run(past, [node[-1] for node in nodes], [len(node) - 1 for node in nodes], visible, exits)

    def _frame(self, plan: Plan) -> Frame:
        long_lists = list(filter(is_shortlisted, plan.fields))
        wording = compose(plan.root, instructions=None, examples=(), shortlisted=long_lists, independent=False)
        return Frame(self._chat, trained_wording(plan.root, replace(wording, adapter="in training")).messages())

    def _shared_start(self, types: Sequence[str]) -> Tokens:
        fields = {"properties": {name: {"type": name} for name in types}, "required": list(types)}
        first, second = (self._frame(compile_plan(s)).prefix for s in (fields, fields | {"description": "b"}))
        return tuple(a for a, _ in takewhile(lambda pair: pair[0] == pair[1], zip(first, second, strict=False)))

    def _computed(self, prefix: Tokens) -> list[Cache]:
        start = max((start for start in self._starts if prefix[: len(start)] == start), key=len)
        past, rest = self._starts[start], prefix[len(start) :]
        return [*past, *self._frozen([Run.straight(past, rest, self._decoder.shape.layers)])] if rest else past

    def _frozen(self, runs: Sequence[Run]) -> list[Cache]:
        with torch.no_grad():
            return self._decoder.forward(runs)[0]


def _total(logits: Tensor, tokens: NDArray[np.bool_]) -> Tensor:
    return logits.masked_fill(~torch.from_numpy(tokens).to(logits.device), -torch.inf).logsumexp(0)
