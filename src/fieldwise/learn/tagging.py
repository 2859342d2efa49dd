"""A linear-chain conditional random field that marks each field's value among a text's tokens.

Tag 0 is outside, and field `f` begins at tag `2f + 1` and goes on at `2f + 2`. Task files depend on every detail of
the tokens and their features.
"""

import random
import re
from collections import Counter
from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from string import ascii_lowercase, ascii_uppercase
from typing import Any
from zlib import crc32

import numpy as np

from fieldwise.learn.heads import Singles
from fieldwise.learn.softmax import Floats, Indexes

Span = tuple[int, int]
Candidates = list[tuple[Span, float]]  # offsets in the text with their probability, likeliest first

# A character of a script without spaces is a token by itself.
_TOKEN = re.compile(r"[\u0e00-\u0eff\u3040-\u9fff]|[^\W\u0e00-\u0eff\u3040-\u9fff]+|\S")
_LONGEST, _STARTS, _CANDIDATES = 40, 8, 5
_STEPS, _RATE, _PENALTY = 80, 0.15, 0.1
_PLAIN_REPEATS = 40


def tokens_of(text: str) -> list[Span]:
    return [match.span() for match in _TOKEN.finditer(text)]


def _features(text: str, tokens: list[Span]) -> Indexes:
    """[tokens, features], as checksums."""
    own = ["^", "^", *(text[start:end] for start, end in tokens), "$", "$"]
    words = [word.casefold() for word in own]
    shapes = [re.sub(r"(.)\1{2,}", r"\1\1", "".join(map(_kind, word[:12]))) for word in own]
    rows = []
    for at in range(2, len(own) - 2):
        word = words[at]
        found = ["", word[:3], word[-3:], word[-2:], *words[at - 2 : at + 3], *shapes[at - 1 : at + 2]]
        found += [f"{words[first]} {words[first + 1]}" for first in range(at - 2, at + 2)]
        found += [f"{words[at - 1]} {shapes[at]}", f"{shapes[at]} {words[at + 1]}"]
        rows.append([crc32(f"{slot}:{feature}".encode()) for slot, feature in enumerate(found)])
    return np.array(rows, np.int64)


def _kind(character: str) -> str:
    return "X" if character.isupper() else "x" if character.isalpha() else "9" if character.isdigit() else character


def _columns(codes: Indexes, features: Indexes) -> Indexes:
    """A feature that is not among the codes gets the column after them."""
    columns = np.searchsorted(codes, features)
    return np.where(np.append(codes, -1)[columns] == features, columns, len(codes))


def _allowed(tags: int) -> Floats:
    """[tags + 1, tags], whose last row is the text's start. A field goes on only from its own tags."""
    before, after = np.arange(tags + 1)[:, None], np.arange(tags)
    return np.array((after % 2 == 1) | (after == 0) | (before == after) | (before == after - 1), np.float64)


def _sweeps(emitted: Floats, moves: Floats, steps: Sequence[slice]) -> tuple[Floats, Floats, Floats]:
    """Forward and backward messages, whose product is each tag's probability, and `emitted` scaled to match.

    `steps` has the tokens at each position of several texts, the longest text first.
    """
    forward, backward, scaled = np.empty_like(emitted), np.ones_like(emitted), emitted.copy()
    for before, step in zip([None, *steps], steps, strict=False):
        arriving = moves[-1] if before is None else forward[before][: step.stop - step.start] @ moves[:-1]
        scaled[step] /= (arriving * emitted[step]).sum(axis=1, keepdims=True)
        forward[step] = arriving * scaled[step]
    for step, after in zip(steps[-2::-1], steps[:0:-1], strict=True):
        backward[step][: after.stop - after.start] = (scaled[after] * backward[after]) @ moves[:-1].T
    return forward, backward, scaled


@dataclass(frozen=True, slots=True)
class Tagger:
    codes: Indexes  # ascending
    weights: Singles  # [codes + 1, tags]; the last row is zero
    moves: Singles  # [tags + 1, tags]

    def read(self, text: str) -> list[tuple[float, Candidates]]:
        """For each field, the probability that the text has a value, and the likeliest values given that it has."""
        tokens = tokens_of(text)
        logits = sum(self.weights[own].astype(np.float64) for own in _columns(self.codes, _features(text, tokens)).T)
        moves = np.exp(self.moves) * _allowed(self.moves.shape[1])
        steps = [slice(at, at + 1) for at in range(len(tokens))]
        forward, backward, scaled = _sweeps(np.exp(logits - np.max(logits, axis=1, keepdims=True)), moves, steps)
        onward, found = np.vstack([scaled * backward, np.zeros(len(scaled[0]))]), []
        for begin in range(1, moves.shape[1], 2):
            starts, values = forward[:, begin] * backward[:, begin], Counter[str]()
            places: dict[str, Span] = {}
            for first in np.argsort(-starts, kind="stable")[:_STARTS]:
                mass, tag = forward[first, begin], begin
                for last in range(first, min(first + _LONGEST, len(tokens))):
                    going_on = moves[tag, begin + 1] * onward[last + 1, begin + 1]
                    span = (tokens[first][0], tokens[last][1])
                    values[value := text[slice(*span)]] += mass * max(backward[last, tag] - going_on, 0.0)
                    places.setdefault(value, span)
                    if mass * going_on < 1e-3 * starts[first]:
                        break
                    mass, tag = mass * moves[tag, begin + 1] * scaled[last + 1, begin + 1], begin + 1
            total = max(starts.sum(), 1e-300)
            ranked = [(places[value], min(float(mass / total), 1.0)) for value, mass in values.most_common(_CANDIDATES)]
            found.append((min(float(total), 1.0), ranked))
        return found


def tags_of(text: str, values: Sequence[str | None]) -> Indexes | None:
    """None unless each value is a run of tokens of its own. The longest value is placed first."""
    tokens = tokens_of(text)
    starts, ends = ({span[side]: at for at, span in enumerate(tokens)} for side in (0, 1))
    tags = np.zeros(len(tokens), np.int64)
    for field, value in sorted(((f, v) for f, v in enumerate(values) if v is not None), key=lambda own: -len(own[1])):
        spans = (match.span() for match in re.finditer(re.escape(value), text))
        runs = (slice(starts[start], ends[end] + 1) for start, end in spans if start in starts and end in ends)
        if not value or not (run := next((run for run in runs if not tags[run].any()), None)):
            return None
        tags[run], tags[run.start] = 2 * field + 2, 2 * field + 1
    return tags


def _disguised(texts: Sequence[str], tagged: Sequence[Indexes]) -> Iterator[str]:
    """Gives random letters to half of a value's further repeats, and keeps its tokens and their shapes.

    Trained on a few values that recur, a tagger would learn those by heart, and be sure that a new one is no value.
    """
    generator, seen = random.Random(0), Counter[tuple[int, str]]()

    def other(letter: str) -> str:
        return generator.choice({"X": ascii_uppercase, "x": ascii_lowercase}[_kind(letter)])

    for text, tags in zip(texts, tagged, strict=True):
        tokens, letters = tokens_of(text), list(text)
        for first in np.flatnonzero(tags % 2):
            start, end = tokens[first][0], tokens[first + np.sum(tags == tags[first] + 1)][1]
            seen[value := (int(tags[first]), text[start:end])] += 1
            if seen[value] > _PLAIN_REPEATS and generator.random() < 0.5:
                letters[start:end] = [other(c) if c.isalpha() and c.lower() != c.upper() else c for c in value[1]]
        yield "".join(letters)


def train_tagger(texts: Sequence[str], tagged: Sequence[Indexes], fields: int) -> Tagger:
    """Adam on the penalised likelihood of all the texts at once."""
    from scipy.sparse import csr_array

    texts = list(_disguised(texts, tagged))
    order, count = sorted(range(len(texts)), key=lambda row: -len(tagged[row])), 2 * fields + 1
    # Tokens are laid out by position, so that each step of a sweep is one slice.
    positions = np.concatenate([np.arange(len(tagged[row])) for row in order])
    layout, edges = np.argsort(positions, kind="stable"), np.cumsum([0, *np.bincount(positions)])
    steps = list(map(slice, edges, edges[1:]))
    features = np.concatenate([_features(texts[row], tokens_of(texts[row])) for row in order])[layout]
    tags, starting = np.concatenate([tagged[row] for row in order])[layout], len(texts)
    before = np.argsort(layout)[layout[starting:] - 1]  # for each token but a text's first, the one before it
    codes, times = np.unique(features, return_counts=True)
    columns = _columns(codes := codes[times > 1], features)
    rows = np.repeat(np.arange(len(columns)), columns.shape[1])
    matrix: Any = csr_array(
        ((columns < len(codes)).ravel().astype(np.float32), (rows, columns.ravel())), (len(columns), len(codes) + 1)
    )
    counted, allowed = np.zeros((count + 1, count)), _allowed(count)
    np.add.at(counted, (np.append(np.full(starting, count), tags[before]), tags), 1)
    values = np.zeros((len(codes) + 1 + count + 1, count), np.float32)
    weights, moves, mean, square = values[: len(codes) + 1], values[len(codes) + 1 :], values.copy(), values.copy()
    for step in range(1, _STEPS + 1):
        logits, moving = (matrix @ weights).astype(np.float64), np.exp(moves) * allowed
        forward, backward, scaled = _sweeps(np.exp(logits - logits.max(axis=1, keepdims=True)), moving, steps)
        misses = forward * backward
        expected = np.vstack(
            [moving[:-1] * (forward[before].T @ (scaled * backward)[starting:]), misses[:starting].sum(0)]
        )
        misses[np.arange(len(tags)), tags] -= 1
        slope = (
            np.vstack([matrix.T @ misses.astype(np.float32), expected - counted], dtype=np.float32) + _PENALTY * values
        )
        mean += 0.2 * (slope - mean)
        square += 0.05 * (np.square(slope) - square)
        values -= _RATE * (mean / (1 - 0.8**step)) / (np.sqrt(square / (1 - 0.95**step)) + 1e-2)
    return Tagger(codes, weights.copy(), moves.copy())
