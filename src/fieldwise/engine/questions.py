"""Answers questions that share a text and nothing else. The text is computed once, and each question follows it."""

from collections import OrderedDict
from collections.abc import Callable, Sequence
from contextlib import closing
from dataclasses import dataclass
from typing import Literal
from weakref import WeakKeyDictionary

import numpy as np
from numpy.typing import NDArray

from fieldwise.core.errors import TextTooLongError
from fieldwise.core.results import Usage
from fieldwise.core.runtime import Embedder
from fieldwise.decode import lean, prompt
from fieldwise.decode.chat import Frame
from fieldwise.decode.trie import Fork, Scores, build_trie
from fieldwise.engine.branches import RequestTree
from fieldwise.engine.loaded import Engine
from fieldwise.engine.rounds import score_options, together
from fieldwise.engine.scheduler import Steps
from fieldwise.engine.shortlist import LONG_LIST, OptionIndex, narrowed_to
from fieldwise.schema.fields import ChoiceField, ObjectField
from fieldwise.schema.options import Described, canonical_order

_REMEMBERED = 512  # questions whose lean, or option embeddings, are kept for each model
_AT_ONCE = 16  # questions whose keys and values are held together


@dataclass(frozen=True, slots=True)
class Ask:
    """`options` holds (name, description) pairs: true then false for a yes or no, lowest first for a scale."""

    kind: Literal["yes_no", "choice", "scale"]
    instructions: str
    options: tuple[tuple[str, str], ...]


@dataclass(slots=True)
class _Prepared:
    """What is the same for a question whatever the text. `order[i]` is the caller's index of the field's option i."""

    field: ChoiceField
    order: list[int]
    index: OptionIndex | None
    bias: NDArray[np.float64] | None = None


_remembered: WeakKeyDictionary[Engine, OrderedDict[Ask, _Prepared]] = WeakKeyDictionary()


def answer(
    engine: Engine, state: str, asks: Sequence[Ask], usage: Usage, embedder: Callable[[], Embedder | None]
) -> Steps[list[NDArray[np.float64]]]:
    """A probability for every option of every question, in the caller's order."""
    frame = Frame(engine.chat, prompt.one_field_wording().messages())
    tokens = frame.text_tokens(state.strip())
    prepared = {ask: _prepare(engine, ask, embedder) for ask in asks}
    long_lists = {ask: own.index for ask, own in prepared.items() if own.index}
    found = embedder() if long_lists else None
    embedding = found.embed([state])[0] if found else None
    nearness = {ask: index.nearness(state, embedding) for ask, index in long_lists.items()}
    shortlists = {ask: long_lists[ask].shortlist(near) for ask, near in nearness.items()}
    shown = {ask: narrowed_to(own.field, shortlists[ask]) if own.index else own.field for ask, own in prepared.items()}
    tries = {ask: _trie(frame, field) for ask, field in shown.items() if len(field.options) > 1}
    lengths = [max(len(fork.path) for fork in trie.walk()) for trie in tries.values()]
    needed, limit = len(frame.trunk) + len(tokens) + max(lengths, default=0), engine.info.context_length
    if needed > limit:
        message = f"the state and the longest question take {needed:,} tokens and the model holds {limit:,}"
        raise TextTooLongError(f"{message}; shorten them", needed, limit)
    usage.input_tokens += len(tokens) + sum(lengths)

    leaning = [ask for ask in tries if ask.kind == "choice" and ask not in long_lists and prepared[ask].bias is None]
    neutral = []
    for text in lean.NEUTRAL_TEXTS if leaning else ():
        kept = frame.text_tokens(text)[: limit - needed + len(tokens)]
        neutral.append((yield from _score(engine, frame, kept, {ask: tries[ask] for ask in leaning}, Usage())))
    for ask in leaning:
        prepared[ask].bias = lean.option_bias(
            shown[ask].options, np.array([scores[ask].logprobs for scores in neutral])
        )

    votes = yield from _score(engine, frame, tokens, tries, usage)
    answers = {}
    for ask, own in prepared.items():
        scores = votes.get(ask) or Scores(np.zeros(1), np.ones(1, np.bool_))
        if own.index:
            scores = own.index.combine(nearness[ask], shortlists[ask], scores)
        offsets = lean.empty_offsets([own.field], independent=True)
        logprobs = lean.corrected(scores, own.field.options, own.bias, offsets).logprobs
        answers[ask] = np.exp(logprobs)[np.argsort(own.order)]
    return [answers[ask] for ask in asks]


def _score(
    engine: Engine, frame: Frame, text: list[int], tries: dict[Ask, Fork], usage: Usage
) -> Steps[dict[Ask, Scores]]:
    scores: dict[Ask, Scores] = {}
    lanes = list(enumerate(tries))
    with (
        engine.trunks.use(frame.trunk, usage) as trunk,
        closing(RequestTree(engine.runtime, trunk, text, text_apart=True)) as tree,
    ):
        for start in range(0, len(lanes), _AT_ONCE):
            routines = {
                ask: score_options(tries[ask], lane, prune=False) for lane, ask in lanes[start : start + _AT_ONCE]
            }
            scores |= yield from together(tree, routines)
            tree.drop_branches()
    return scores


def _prepare(engine: Engine, ask: Ask, embedder: Callable[[], Embedder | None]) -> _Prepared:
    known = _remembered.setdefault(engine, OrderedDict())
    if ask not in known:
        names: list[object] = [name for name, _ in ask.options]
        meanings = [" ".join(meaning.split()) for _, meaning in ask.options]
        if ask.kind == "yes_no":
            names = [True, False]
        elif ask.kind == "scale":
            # A level is read by its own words where those are short and distinct, and else by its number.
            labels = [meaning or name for name, meaning in zip(names, meanings, strict=True)]
            if len(set(labels)) == len(labels) and all(len(str(label)) <= 40 for label in labels):
                names, meanings = labels, [""] * len(labels)
        options = [Described(name, meaning) for name, meaning in zip(names, meanings, strict=True)]
        listed = canonical_order(options, ordered=ask.kind != "choice")
        field = ChoiceField(
            path=(prompt.ANSWER_KEY,),
            source="",
            description=ask.instructions.strip(),
            options=tuple(option.value for option in listed),
            option_descriptions=tuple(option.description for option in listed),
        )
        ObjectField(path=(), source="").adopt(field)
        index = OptionIndex(field, embedder()) if ask.kind == "choice" and len(listed) > LONG_LIST else None
        known[ask] = _Prepared(field, [names.index(option.value) for option in listed], index)
    known.move_to_end(ask)
    if len(known) > _REMEMBERED:
        known.popitem(last=False)
    return known[ask]


def _trie(frame: Frame, field: ChoiceField) -> Fork:
    note, start = prompt.field_note(field, ()), prompt.opening(field, {})
    endings = prompt.spellings(field, field.options, alone=True)
    return build_trie([frame.branch_tokens(note, start + ending) for ending in endings])
