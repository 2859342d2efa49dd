"""Fits the readout, which weighs the raw scores of a model that has no adapter.

The product's own reader is run on stored scores with each weight nudged. That gives every option's log-probability as a
linear function of the weights, which is nearly exact, and makes the fit a softmax regression.
"""

import argparse
import json
import pickle
from collections.abc import Iterator, Sequence
from dataclasses import asdict, replace
from itertools import islice
from typing import NamedTuple

import numpy as np
from numpy.typing import NDArray
from scipy.optimize import minimize

from fieldwise.backends.models import ModelOptions, open_engine
from fieldwise.core.atomic import replacing
from fieldwise.learn.softmax import Floats, Indexes
from fieldwise.read.raw_scores import Memory
from fieldwise.read.weights import SHIPPED, Weights, read_weights
from training.corpus import Mix, folders_under, in_training_order, read_folder
from training.replay import Replay

# People's own texts are nearly a third of a turn, since written ones are clearer and would make the readout too sure.
MIX = Mix(
    {
        ("cebab",): 2,
        ("restaurant8k",): 1,
        ("cuad/*",): 3,
        ("pubmedqa", "crossner/*", "verdicts/*"): 0,  # long texts
        ("tills/*", "bills/*", "papers/*", "tables/*", "slips/*", "letterheads/*", "clauses/*"): 0,  # little to decide
        ("bookings/*", "errands/*", "forms/*"): 1,
        ("inferences/*",): 2,
        ("ratings/*",): 2,
        ("routing/*",): 2,
        ("tags/*",): 1,
        ("lists/*",): 2,
    },
    wide=1,
    other=3,
)
ROWS, FOLDS = 6, 10  # of a chunk; and into which the schemas are dealt
_ROUNDS, _NUDGE, _JUMP = 3, 1e-5, 1e3  # a slope above the last is a decision that flipped
_SPREAD = 1.0  # of each weight's normal prior, around 0
_MOST_TRUST = 0.95  # with all of it, an option that neutral texts never get would win everywhere
SET = (  # not fitted
    # These say what is searched for, written and asked, and so what a reading costs.
    *("retrieval", "shortlist_margin", "toward_null", "least_written", "sure", "sure_of_presence", "sure_of_string"),
    *("most_booleans", "long_scale"),  # counts
    *("affirming", "speaks"),  # for verdicts on long texts, of which the data has none
)
FITTED = {name: np.size(value) for name, value in asdict(SHIPPED).items() if name not in SET}
NAMES = np.repeat(list(FITTED), list(FITTED.values()))


def as_vector(weights: Weights) -> Floats:
    return np.concatenate([np.ravel(getattr(weights, name)) for name in FITTED]).astype(np.float64)


def as_weights(vector: Floats, rest: Weights = SHIPPED) -> Weights:
    parts = {name: vector[name == NAMES].tolist() for name in FITTED}
    return replace(rest, **{name: tuple(part) if len(part) > 1 else part[0] for name, part in parts.items()})


class Table(NamedTuple):
    """All answers' options, end to end. Near where it was taken, their logits are `base + slopes @ weights`."""

    base: Floats  # [options]
    slopes: Floats  # [options, weights]
    starts: Indexes  # [answers], in the options
    right: Indexes  # [answers], in the options
    kinds: NDArray[np.str_]  # [answers]
    schemas: NDArray[np.str_]  # [answers]

    def logprobs(self, vector: Floats) -> Floats:
        logits = self.base + self.slopes @ vector
        return logits - self.spread(np.logaddexp.reduceat(logits, self.starts))

    def spread(self, values: Floats) -> Floats:
        """From one for each answer to one for each option."""
        return np.repeat(values, np.diff(self.starts, append=len(self.base)), axis=0)


def tabulate(replays: Sequence[Replay], vector: Floats, rest: Weights = SHIPPED) -> Table:
    answers, schemas, slopes = [], [], []
    for replay in replays:
        own = replay.answers(as_weights(vector, rest))
        nudged = (replay.answers(as_weights(vector + step, rest)) for step in _NUDGE * np.eye(len(vector)))
        columns = np.array([np.concatenate([answer.logprobs for answer in each]) for each in (own, *nudged)]).T
        answers += own
        schemas += [replay.name] * len(own)
        slopes.append((columns[:, 1:] - columns[:, :1]) / _NUDGE)
    matrix = np.concatenate(slopes)
    matrix[np.abs(matrix) > _JUMP] = 0
    starts = np.cumsum([0, *(len(answer.logprobs) for answer in answers[:-1])])
    base = np.concatenate([answer.logprobs for answer in answers]) - matrix @ vector
    right, kinds = starts + [answer.right for answer in answers], np.array([answer.kind for answer in answers])
    return Table(base, matrix, starts, right, kinds, np.array(schemas))


def fit(table: Table, start: Floats, used: NDArray[np.bool_] | None = None) -> Floats:
    """On the `used` answers. A weight that none of them depends on stays as it is."""
    used = np.ones(len(table.starts), np.bool_) if used is None else used
    effects = (np.maximum.reduceat(table.slopes, table.starts) - np.minimum.reduceat(table.slopes, table.starts))[used]
    centre, options = np.where(effects.max(axis=0, initial=0) > 1e-4, 0, start), table.spread(used)
    units = np.sqrt(1 + np.square(effects).sum(axis=0))  # in these, the loss is about as steep in every direction

    def loss(scaled: Floats) -> tuple[float, Floats]:
        logprobs, away = table.logprobs(scaled / units), (scaled / units - centre) / _SPREAD
        errors = np.exp(logprobs) * options
        errors[table.right[used]] -= 1
        return away @ away / 2 - logprobs[table.right[used]].sum(), (errors @ table.slopes + away / _SPREAD) / units

    bounds = [
        (0, _MOST_TRUST * u) if name == "prior_trust" else (None, None) for name, u in zip(NAMES, units, strict=True)
    ]
    return minimize(loss, start * units, jac=True, method="L-BFGS-B", bounds=bounds).x / units


def left_out(table: Table, vector: Floats) -> Floats:
    """Each option's log-probability, under weights that were fitted without its schema."""
    folds, logprobs = np.unique(table.schemas, return_inverse=True)[1] % FOLDS, np.zeros(len(table.base))
    for fold in np.unique(folds):
        logprobs += table.logprobs(fit(table, vector, folds != fold)) * table.spread(folds == fold)
    return logprobs


def report(table: Table, columns: dict[str, Floats]) -> Iterator[str]:
    """A Markdown table of cross-entropy, and in brackets the share that is wrong. `columns` hold log-probabilities."""
    yield f"| Answers | Schemas | Count | {' | '.join(columns)} |"
    yield "|---" * (3 + len(columns)) + "|"
    for kind in np.unique(table.kinds):
        own, cells = table.kinds == kind, []
        for logprobs in columns.values():
            given, best = logprobs[table.right][own], np.maximum.reduceat(logprobs, table.starts)[own]
            cells.append(f"{-given.mean():.3f} ({np.mean(given < best):.3f})")
        yield f"| {kind} | {len(set(table.schemas[own]))} | {own.sum():,} | {' | '.join(cells)} |"


def open_replays(options: argparse.Namespace, memory: Memory) -> Iterator[Replay]:
    engine = open_engine(ModelOptions(options.model, threads=options.threads), None)
    folders = folders_under(*options.data)
    chunks = {folder: read_folder(folder, options.seed, shortlists=False) for folder in folders}
    for chunk in islice(in_training_order(chunks, options.seed, MIX), options.steps):
        yield Replay(chunk._replace(rows=chunk.rows[:ROWS]), engine, memory)
        if any(question.is_choice and None in question.options for question in chunk.plan.questions):
            yield Replay(chunk._replace(rows=chunk.rows[: ROWS // 3]), engine, memory, independent=True)


def train(options: argparse.Namespace) -> None:
    options.work.mkdir(parents=True, exist_ok=True)
    start = read_weights(options.start.read_text()) if options.start else SHIPPED
    path, replays, vector = options.work / "scores.pickle", [], as_vector(start)
    memory = Memory(pickle.loads(path.read_bytes()) if path.exists() else {})

    def save() -> None:
        with replacing(path) as draft:
            draft.write_bytes(pickle.dumps(memory.scores))

    for replay in open_replays(options, memory):
        print(f"{replay.name}: {len(replay.answers(start))} answers", flush=True)
        replays.append(replay)
        save()
    for _ in range(_ROUNDS):
        table = tabulate(replays, vector, start)
        vector = fit(table, vector)
        save()  # other weights may have asked other questions
    print("\n".join(report(table, {"Fitted on all": table.logprobs(vector), "Left out": left_out(table, vector)})))
    if options.start:  # a few hundred rows leave some weights loose, and earlier ones rest on other rows
        vector = (vector + as_vector(start)) / 2
    lines = (f'  "{name}": {json.dumps(value)}' for name, value in asdict(as_weights(vector.round(3), start)).items())
    (options.output or options.work / "readout.json").write_text("{\n" + ",\n".join(lines) + "\n}\n")
