"""A softmax over a few weighted tables of scores and a bias: temperature scaling, stacking and Platt scaling."""

from dataclasses import dataclass

import numpy as np
from numpy.typing import NDArray

Floats = NDArray[np.float64]
Indexes = NDArray[np.int64]

FLOOR = -30.0  # log-probabilities are raised to this before they are weighted, so that none is infinite
_FOLDS = 5


@dataclass(frozen=True, slots=True)
class Stacking:
    weights: Floats  # [tables]
    bias: Floats  # [options]

    def logprobs(self, tables: Floats) -> Floats:
        """[tables, ..., options] to [..., options]."""
        return log_softmax(np.einsum("t,t...->...", self.weights, tables) + self.bias)


def log_softmax(logits: Floats) -> Floats:
    """Over the last axis. SciPy has one, but a task of heads starts sooner without SciPy."""
    logits = logits - logits.max(axis=-1, keepdims=True)
    logprobs: Floats = logits - np.log(np.exp(logits).sum(axis=-1, keepdims=True))
    return logprobs


@dataclass(frozen=True, slots=True)
class Prior:
    """What is believed before the labels: normal weights about `weights`, and normal biases about `bias` or zero."""

    weights: tuple[float, ...]
    spreads: tuple[float, ...]
    bias_spread: float
    bias: Floats | None = None


def fit_stacking(tables: Floats, labels: Indexes, prior: Prior, row_weights: Floats | None = None) -> Stacking:
    """The likeliest stacking of [tables, rows, options]. No weight is negative, so no table is ever read backwards."""
    from scipy.optimize import minimize

    count, rows, options = tables.shape
    shares = np.ones(rows) if row_weights is None else row_weights
    centre = np.concatenate([prior.weights, np.zeros(options) if prior.bias is None else prior.bias])
    spread = np.concatenate([prior.spreads, np.full(options, prior.bias_spread)])
    # Searching in units that give each parameter about the same curvature takes a tenth of the steps.
    unit = np.concatenate([1 / (tables.std(axis=2).mean(axis=1) + 0.1), np.full(options, options**0.5 / 2)])
    unit = np.minimum(unit / (rows + 1) ** 0.5, spread)

    def loss(scaled: Floats) -> tuple[float, Floats]:
        values = scaled * unit
        logprobs = Stacking(values[:count], values[count:]).logprobs(tables)
        slope = np.exp(logprobs)
        slope[np.arange(rows), labels] -= 1
        slope *= shares[:, None]
        gradient = np.concatenate([np.einsum("tro,ro->t", tables, slope), slope.sum(axis=0)])
        distance = (values - centre) / spread
        return distance @ distance / 2 + shares @ losses(logprobs, labels), (gradient + distance / spread) * unit

    bounds = [(0, None)] * count + [(None, None)] * options
    found = minimize(loss, centre / unit, jac=True, method="L-BFGS-B", bounds=bounds, options={"ftol": 1e-7}).x * unit
    return Stacking(found[:count], found[count:])


def cross_validated(tables: Floats, labels: Indexes, prior: Prior, row_weights: Floats | None = None) -> Floats:
    """[rows, options]: each row's log-probabilities under a stacking that did not see it."""
    logprobs = np.empty(tables.shape[1:])
    folds = np.arange(len(labels)) % _FOLDS
    for fold in np.unique(folds):
        kept = folds != fold
        stacking = fit_stacking(
            tables[:, kept], labels[kept], prior, None if row_weights is None else row_weights[kept]
        )
        logprobs[~kept] = stacking.logprobs(tables[:, ~kept])
    return logprobs


def losses(logprobs: Floats, labels: Indexes) -> Floats:
    return -logprobs[np.arange(len(labels)), labels]


def _odds_tables(probabilities: Floats) -> Floats:
    clipped = np.clip(probabilities, 1e-9, 1 - 1e-9)
    return np.stack([np.log(clipped), np.log1p(-clipped)], axis=-1)[None]


def fit_platt(probabilities: Floats, right: NDArray[np.bool_], row_weights: Floats | None = None) -> Stacking:
    """A rising map from a stated probability to the chance of being right. With few rows it stays near the identity."""
    stacking = fit_stacking(
        _odds_tables(probabilities), (~right).astype(np.int64), Prior((1.0,), (0.4,), 1.0), row_weights
    )
    return Stacking(np.maximum(stacking.weights, 0.05), stacking.bias)  # a flat map would lose the order of the rows


def apply_platt(stacking: Stacking, probability: float) -> float:
    return float(np.exp(stacking.logprobs(_odds_tables(np.array(probability)))[0]))
