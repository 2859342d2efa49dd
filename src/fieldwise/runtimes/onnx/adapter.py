"""An adapter in the rotated basis in which the stages keep the residual stream."""

import numpy as np
from numpy.typing import NDArray

from fieldwise.core.adapter import LowRank
from fieldwise.runtimes.onnx.architecture import Architecture
from fieldwise.runtimes.onnx.rotation import RESIDUAL_BLOCK, hadamard, rotate

Floats = NDArray[np.float32]


class RotatedAdapter:
    def __init__(self, adapter: LowRank, shape: Architecture) -> None:
        block = hadamard(shape.hidden, RESIDUAL_BLOCK)
        self._first = shape.layers - len(adapter.down)
        self._down, self._up = rotate(adapter.down.swapaxes(1, 2), block), rotate(adapter.up, block)

    def apply(self, hidden: Floats, rows: NDArray[np.bool_], layer: int) -> None:
        """Changes those rows of the state that enters the layer, in place."""
        if layer >= self._first and rows.any():
            # einsum, unlike a matrix product, wakes no BLAS threads, and gives a row the same bits in any company.
            low = np.einsum("th,rh->tr", hidden[rows], self._down[layer - self._first])
            hidden[rows] += np.einsum("tr,rh->th", low, self._up[layer - self._first])
