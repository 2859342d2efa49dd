"""What labels do to a question's scores from the model, and to options that they never show."""

from dataclasses import dataclass

import numpy as np

from fieldwise.learn.softmax import (
    FLOOR,
    Floats,
    Indexes,
    Prior,
    Stacking,
    cross_validated,
    fit_stacking,
    log_softmax,
    losses,
)
from fieldwise.learn.training import is_clear_gain

_FALSE_PICKS = 0.05  # an unseen option that wrongly wins more labelled rows than this must win by a margin
_NO_BIAS, _LEAST_WEIGHT = 1e-4, 0.02
_LOCAL_VARIANCE = 4.0  # of log-odds: how far the truth about one kind of text may lie from the model's answer


@dataclass(frozen=True, slots=True)
class Corrected:
    stacking: Stacking  # over the model's scores, then the head's where it helps
    logprobs: Floats  # [rows, options], cross-validated

    @property
    def uses_head(self) -> bool:
        return len(self.stacking.weights) == 2


def branch_tables(model: Floats, head: Floats | None) -> Floats:
    return np.maximum([model] if head is None else [model, head], FLOOR)


def correct(model: Floats, head: Floats | None, labels: Indexes, weights: Floats, *, wary: bool = False) -> Corrected:
    """A temperature and a bias, joined by the head where that is clearly better.

    With `wary` the bias must be clearly better too, so that without evidence no answer of the model changes.
    """
    spread = min(2.0, max(0.3, 8 / model.shape[1]))
    tables, prior = branch_tables(model, None), Prior((1.0,), (0.7,), _NO_BIAS if wary else spread)
    logprobs = cross_validated(tables, labels, prior, weights)
    rivals = [(tables, Prior((1.0,), (0.7,), spread))] * wary
    rivals += [] if head is None else [(branch_tables(model, head), Prior((0.4, 0.8), (0.5, 0.3), spread / 2))]
    for own_tables, own_prior in rivals:
        rival = cross_validated(own_tables, labels, own_prior, weights)
        if is_clear_gain(losses(logprobs, labels) - losses(rival, labels), weights):
            tables, prior, logprobs = own_tables, own_prior, rival
    stacking = fit_stacking(tables, labels, prior, weights)
    if len(tables) == 1:  # with no weight at all, the model's answers would be lost in a tie
        stacking = Stacking(np.maximum(stacking.weights, _LEAST_WEIGHT), stacking.bias)
    return Corrected(stacking, logprobs)


def correct_locally(model: Floats, labels: Indexes, likeness: Floats) -> tuple[Floats, Floats]:
    """For a handful of labels: a bias for each option, and [rows, options] to add by a text's likeness to each row.

    It is the mode of a Gaussian process about the model's scores, so a label that the model had right moves little.
    """
    floored, hot = np.maximum(model, FLOOR), labels[:, None] == np.arange(model.shape[1])
    everywhere = min(1.0, 4 / model.shape[1])
    kernel, duals = everywhere + _LOCAL_VARIANCE * likeness, np.zeros(model.shape)
    step = 1 / (1 + kernel.sum(axis=1).max() / 2)
    for _ in range(500):
        duals += step * (hot - np.exp(log_softmax(floored + kernel @ duals)) - duals)
    return everywhere * duals.sum(axis=0), _LOCAL_VARIANCE * duals


def unseen_margins(unfitted: Floats, seen: Indexes) -> Floats | None:
    """How far each option must lead the seen ones, without labels, to overrule the fitted answer.

    Labels say nothing of an option that they never show, and anything fitted on them votes against it. Seen
    options get infinity. `unfitted` holds log-probabilities for labelled rows.
    """
    if len(seen) == unfitted.shape[1]:
        return None
    floored = np.maximum(unfitted, FLOOR)
    leads = floored - floored[:, seen].max(axis=1, keepdims=True)
    margins: Floats = np.maximum(np.quantile(leads, 1 - _FALSE_PICKS, axis=0, method="lower"), 0.0)
    margins[seen] = np.inf
    return margins


def is_overruled(unfitted: Floats, margins: Floats | None) -> bool:
    if margins is None:
        return False
    floored, winner = np.maximum(unfitted, FLOOR), int(unfitted.argmax())
    return bool(floored[winner] - floored[np.isinf(margins)].max() > margins[winner])
