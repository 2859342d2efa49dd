"""The reads on the way to a field's right answer, as the product would make them."""

from collections.abc import Iterator
from typing import NamedTuple

import numpy as np
from numpy.typing import NDArray

from fieldwise.backends.local_values import Grammars
from fieldwise.engine.chat import Frame
from fieldwise.engine.trie import Fork, Tokens, build_trie
from fieldwise.read.wording import endings, opening
from fieldwise.schema.fields import Question, stated_count


class Choice(NamedTuple):
    """At a fork of a closed question's trie."""

    path: Tokens
    tokens: list[int]
    right: int  # an index into `tokens`
    kind: str
    near: list[int]  # on a scale, those that lead to the levels next to the right one


class Presence(NamedTuple):
    path: Tokens
    stated: NDArray[np.bool_]  # [vocabulary]: the tokens that begin a value
    null: int
    is_stated: bool


class NextToken(NamedTuple):
    path: Tokens
    allowed: NDArray[np.bool_]  # [vocabulary]
    right: list[int]  # several where they differ only in the delimiter after the value


Target = Choice | Presence | NextToken


def choices(frame: Frame, question: Question, answer: int) -> Iterator[Choice]:
    """The other forks have no part in the loss."""
    start = opening(question.field, {}, question.member)
    node: Fork | int = build_trie([frame.branch_tokens("", start + end) for end in endings(question, alone=False)])
    levels = range(stated_count(question.options) if question.is_scale else 0)
    neighbours = [level for level in levels if abs(level - answer) == 1 and answer in levels]
    while isinstance(node, Fork):
        leads = {o: i for i, c in enumerate(node.children) for o in (c.options if isinstance(c, Fork) else [c])}
        right, near = leads[answer], [leads[level] for level in neighbours if level in leads]
        yield Choice(node.path, node.tokens.tolist(), right, question.kind, near)
        node = node.children[right]


def writing(frame: Frame, grammars: Grammars, text: str, written: str) -> Iterator[Presence | NextToken]:
    """`written` is JSON, or empty where only its being stated is known."""
    start, writer = opening(grammars.field, {}), grammars.writer(text, is_final=False)[0]
    if writer is None:
        return
    path = frame.branch_tokens("", start)
    null, tokens, last = (
        frame.branch_tokens("", start + end)[len(path) :] for end in (" null,", f" {written},", f" {written}}}")
    )
    if len(null) > 1 and not grammars.vocabulary.token_bytes[null[0]].strip() and writer.admits([null[0]]):
        writer.feed([null[0]])
    yield Presence((*path, *writer.tokens), writer.allowed(), null[len(writer.tokens)], written != "null")
    if written in ("", "null") or list(tokens[: len(writer.tokens)]) != writer.tokens:
        return
    for place in range(len(writer.tokens), len(tokens)):
        if writer.done or not (allowed := writer.allowed())[tokens[place]]:
            return
        if allowed.sum() > 1:
            endings_alike = last[place:] if last[:place] == tokens[:place] and place == len(last) - 1 else ()
            yield NextToken((*path, *tokens[:place]), allowed, sorted({tokens[place], *endings_alike}))
        writer.feed([tokens[place]])
