"""Scores a list of options over all their tokens.

An option's probability is the product, over the forks on its path, of the softmax over the tokens allowed
there. Each option ends in its closing delimiter, so none is the beginning of another. Tokens after an
option's last fork decide nothing and are never computed.
"""

from __future__ import annotations

import heapq
from collections.abc import Sequence
from dataclasses import dataclass

import numpy as np
from numpy.typing import NDArray

from fieldwise.core.errors import SchemaError

Tokens = tuple[int, ...]

WHOLE_TRIE_TOKENS = 48  # a trie that needs no more goes whole into the first pass
ROUND_TOKENS = 24  # about how many tokens a larger one asks for in each pass
UNRESOLVED_MASS = 0.01  # expansion stops once less is left than this, and too little to change the winner


@dataclass(frozen=True, eq=False, slots=True)
class Fork:
    """A place where options part. After `path`, token `tokens[i]` leads to `children[i]`: a fork or an option."""

    path: Tokens
    tokens: NDArray[np.int64]
    children: tuple[Fork | int, ...]
    options: NDArray[np.int64]  # all those below
    cost: int  # tokens to compute after `path` to read every fork below
    rest: int | None = None  # the child that every token leads to but those of the others

    @property
    def depth(self) -> int:
        """The longest path that is read."""
        return max(len(fork.path) for fork in self.walk())

    def walk(self) -> list[Fork]:
        return [self, *(fork for child in self.children if isinstance(child, Fork) for fork in child.walk())]


def build_trie(options: Sequence[Sequence[int]], any_end: int | None = None) -> Fork:
    """Takes two or more options, each as the tokens of its context and itself.

    Plain words may end in many ways, so the delimiter `any_end` stands for all that no other option goes on with.
    """

    def build(members: list[int], depth: int) -> Fork:
        while True:
            following: dict[int, list[int]] = {}
            for member in members:
                if depth == len(options[member]):
                    raise SchemaError("two options are the same to this model's tokenizer; reword one of them")
                following.setdefault(options[member][depth], []).append(member)
            if len(following) > 1:
                break
            depth += 1
        children = tuple(group[0] if len(group) == 1 else build(group, depth + 1) for group in following.values())
        cost = sum(len(child.path) - depth + child.cost for child in children if isinstance(child, Fork))
        path, tokens = tuple(options[members[0]][:depth]), list(following)
        rest = tokens.index(any_end) if any_end is not None and any_end in following else None
        return Fork(path, np.array(tokens), children, np.array(members), cost, rest)

    return build(list(range(len(options))), 0)


@dataclass(frozen=True, slots=True)
class Scores:
    """`logprobs` has an entry for every option, and their probabilities sum to one.

    Where `exact` is false the option was not scored by itself: it has an even share of what was left over,
    and only the sum of those shares is reported. `allowed_mass` is the share of the model's whole next-token
    probability that fell on allowed tokens at the first fork.
    """

    logprobs: NDArray[np.float64]
    exact: NDArray[np.bool_]
    allowed_mass: float = 1.0
    unstated: float = 0.0  # for a required choice, the chance that the text gives none of its options


def normalised(logits: NDArray[np.float64]) -> NDArray[np.float64]:
    logprobs: NDArray[np.float64] = logits - np.logaddexp.reduce(logits)
    return logprobs


class TrieSearch:
    """Asks for forks, likeliest first, until the scores are settled."""

    def __init__(self, root: Fork, *, bias: NDArray[np.float64] | None = None, prune: bool = True) -> None:
        """`bias` is what the caller will add to each option's score; the winner is settled with it in mind."""
        self._root = root
        self._bias = np.zeros(len(root.options)) if bias is None else bias
        self._whole = not prune or root.cost <= WHOLE_TRIE_TOKENS
        self._logprobs = np.full(len(root.options), -np.inf)
        self._exact = np.zeros(len(root.options), np.bool_)
        self._frontier: dict[Fork, float] = {root: 0.0}  # unread forks, with the log-probability of reaching each
        self._allowed_mass = 1.0

    def wanted(self) -> list[Fork]:
        """The forks to read next, parents first; none when the search is over."""
        if self._whole:
            return self._root.walk() if self._frontier else []
        masses = np.exp(list(self._frontier.values()))
        leader = (self._logprobs + self._bias).max()
        if masses.sum() < UNRESOLVED_MASS and all(
            logprob + self._bias[fork.options].max() < leader for fork, logprob in self._frontier.items()
        ):
            return []
        # Unread forks are guessed to split evenly, so that one pass can go several levels down.
        queue = [(-mass, fork.path, fork, 1) for fork, mass in zip(self._frontier, masses, strict=True)]
        heapq.heapify(queue)
        forks: list[Fork] = []
        spent = 0
        while queue and spent < ROUND_TOKENS:
            negative_mass, _, fork, cost = heapq.heappop(queue)
            if forks and -negative_mass < UNRESOLVED_MASS / 10:
                break
            forks.append(fork)
            spent += cost
            for child in fork.children:
                if isinstance(child, Fork):
                    share = negative_mass / len(fork.children)
                    heapq.heappush(queue, (share, child.path, child, len(child.path) - len(fork.path)))
        return forks

    def accept(self, fork: Fork, logprobs: NDArray[np.float32]) -> None:
        """Takes the model's log-probabilities of `fork.tokens`."""
        allowed = logprobs.astype(np.float64)
        if fork.rest is not None:
            left = 1 - np.exp(np.delete(allowed, fork.rest)).sum()
            allowed[fork.rest] = max(allowed[fork.rest], np.log(max(left, 1e-30)))
        total = np.logaddexp.reduce(allowed)
        if fork is self._root:
            self._allowed_mass = float(np.exp(total))
        reached = self._frontier.pop(fork) + allowed - total
        for child, logprob in zip(fork.children, reached, strict=True):
            if isinstance(child, Fork):
                self._frontier[child] = float(logprob)
            else:
                self._logprobs[child], self._exact[child] = logprob, True

    def scores(self) -> Scores:
        logprobs = self._logprobs.copy()
        for fork, logprob in self._frontier.items():
            logprobs[fork.options] = logprob - np.log(len(fork.options))
        return Scores(logprobs, self._exact, self._allowed_mass)
