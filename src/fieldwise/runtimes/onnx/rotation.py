"""Block Hadamard rotations, which spread a few large values over many so that eight bits hold them."""

import math
from functools import cache

import numpy as np
from numpy.typing import NDArray

# The residual stream's rotation is folded into the weights and costs nothing at run time.
RESIDUAL_BLOCK = 256
# The feed-forward block's inner rotation runs on every token, so it is kept narrow.
INNER_BLOCK = 64


@cache
def hadamard(width: int, widest_block: int) -> NDArray[np.float32]:
    """An orthogonal [block, block] matrix, for the widest power of two that divides `width`."""
    block = math.gcd(width, widest_block)
    matrix = np.ones((1, 1), dtype=np.float32)
    while len(matrix) < block:
        matrix = np.block([[matrix, matrix], [matrix, -matrix]])
    return matrix / np.float32(math.sqrt(block))


def rotate(values: NDArray[np.float32], block: NDArray[np.float32]) -> NDArray[np.float32]:
    """Rotates the last axis. A block is symmetric, so rotating twice gives the values back."""
    return (values.reshape(-1, len(block)) @ block).reshape(values.shape)
