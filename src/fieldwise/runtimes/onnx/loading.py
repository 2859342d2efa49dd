"""Opens a converted model's stages when they are first needed, so that a head loads few."""

from concurrent.futures import ThreadPoolExecutor
from pathlib import Path
from typing import Any

import numpy as np
from numpy.typing import NDArray

from fieldwise.core.errors import ModelError
from fieldwise.runtimes.cores import usable_cores
from fieldwise.runtimes.onnx.architecture import Architecture
from fieldwise.runtimes.sessions import open_session

Floats = NDArray[np.float32]
_MOST_LOADING = 8  # stages at once, each of which is held twice while it is packed
# Weights that are not packed make a token half as slow again, and each pass slower by as much as this many tokens
# do. After the second number of tokens, packing them would have been as cheap.
_PASS_COST, _PACKING_COST = 30, 1200


class Stages:
    def __init__(self, folder: Path, shape: Architecture, threads: int | None) -> None:
        self._folder, self._shape, self._threads = folder, shape, threads
        self._sessions: dict[int | str, Any] = {}
        self._packed: set[int | str] = set()
        self._tokens_left = 0  # before the weights are packed

    def put_off_packing(self) -> None:
        self._tokens_left = _PACKING_COST

    def load(self, layers: int, tokens: int) -> None:
        """Readies `layers` layers for so many tokens. Packing their weights is most of a start, so all cores do it."""
        shape = self._shape
        names: list[int | str] = list(range(layers + 1))
        names += ["upper_keys"] * (shape.exit_layer < layers == shape.layers)
        self._tokens_left -= tokens + _PASS_COST
        packed = self._tokens_left < 0
        ready = self._packed if packed else self._sessions
        if missing := [name for name in reversed(names) if name not in ready]:  # the largest first
            with ThreadPoolExecutor(min(self._threads or usable_cores(), _MOST_LOADING)) as pool:
                self._sessions |= zip(missing, pool.map(self._open, missing, [packed] * len(missing)), strict=True)
            self._packed.update(missing if packed else ())

    def run(self, name: int | str, inputs: dict[str, Floats]) -> list[Floats]:
        outputs: list[Floats] = self._sessions[name].run(None, inputs)
        return outputs

    def _open(self, name: int | str, packed: bool) -> Any:
        path = self._folder / f"{name if isinstance(name, str) else f'stage{name}'}.onnx"
        try:
            return open_session(path, self._threads, packed=packed)
        except Exception as error:  # ONNX Runtime's errors share no narrower base
            raise damaged(self._folder) from error


def damaged(folder: Path) -> ModelError:
    return ModelError(f"the converted model cannot be loaded; delete {folder} to convert it again")
