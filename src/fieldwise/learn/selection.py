"""Which texts to ask about next: those whose answers would tell most about the texts that are still in doubt."""

import numpy as np

from fieldwise.learn.heads import Singles, Space, gaussian
from fieldwise.learn.softmax import Floats

_NOISE = 0.3  # the variance of a label about what its neighbours' would suggest


def most_informative(points: Singles, doubt: Floats, known: Singles, count: int) -> list[int]:
    """Indexes of `points`, best first. `known` are the points that have their answers already.

    Each pick most lowers the variance of a Gaussian process, summed over the points in proportion to their `doubt`.
    So it prefers the middle of a doubtful crowd to an outlier, and never takes two that are alike.
    """
    space, size = Space.around(np.concatenate([points, known]), evenly=False), len(points)
    kernel = gaussian(space.wide @ space.wide.T, space.squares[:, None], space.squares)
    covariance, across = kernel[:size, :size], kernel[size:, :size]
    if len(known):
        inverse = np.linalg.inv(kernel[size:, size:] + _NOISE * np.eye(len(known))).astype(np.float32)
        covariance = covariance - across.T @ (inverse @ across)
    # The covariance after each pick is this one less `taken.T @ taken`, which is never formed.
    weights, taken = (doubt + 1e-6).astype(np.float32), np.zeros((min(count, size), size), np.float32)
    spread, variance, picks = weights @ np.square(covariance), covariance.diagonal().copy(), list[int]()
    for step in range(len(taken)):
        gains = spread / (variance + _NOISE)
        gains[picks] = -np.inf
        picks.append(pick := int(gains.argmax()))
        before = taken[:step]
        taken[step] = row = (covariance[pick] - before[:, pick] @ before) / np.sqrt(variance[pick] + _NOISE)
        product = covariance @ (weights * row) - (before @ (weights * row)) @ before
        spread += row * (row * (weights @ np.square(row)) - 2 * product)
        variance -= np.square(row)
    return picks
