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
# Weights that are not packed make a token up to half as slow again, and each pass slower by as much as this many
# tokens do. After about the second number of tokens, packing the default model's would have been as cheap.
_PASS_COST, _PACKING_COST = 30, 2500


class Stages:
    def __init__(self, folder: Path, shape: Architecture, threads: int | None) -> None:
        self._shape, self._threads = shape, threads
        self._sessions: dict[Path, Any] = {}
        self._stages = [folder / f"stage{index}.onnx" for index in range(shape.layers + 1)]
        self.exit_folders = {shape.exit_layer: folder}  # where each exit layer's upper keys lie
        self._packed = False
        self._tokens_left = 0  # before the weights are packed

    def put_off_packing(self) -> None:
        self._tokens_left = _PACKING_COST

    def load(self, layers: int, tokens: int, exit_layer: int | None = None) -> None:
        """Readies `layers` layers for so many tokens. Packing their weights is most of a start, so all cores do it."""
        names = self._stages[: layers + 1]
        if exit_layer is not None and exit_layer < self._shape.layers:
            names.append(self._upper_keys(exit_layer))
        self._tokens_left -= tokens + _PASS_COST
        if self._tokens_left < 0 and not self._packed:
            # The mapped weights go first, so that they and the packed ones are never both in memory.
            names += [name for name in self._sessions if name not in names]
            self._sessions, self._packed = {}, True
        if missing := [name for name in reversed(names) if name not in self._sessions]:  # the largest first
            with ThreadPoolExecutor(min(self._threads or usable_cores(), _MOST_LOADING)) as pool:
                self._sessions |= zip(missing, pool.map(self._open, missing), strict=True)

    def run(self, stage: int, inputs: dict[str, Floats]) -> list[Floats]:
        outputs: list[Floats] = self._sessions[self._stages[stage]].run(None, inputs)
        return outputs

    def run_upper_keys(self, exit_layer: int, inputs: dict[str, Floats]) -> list[Floats]:
        outputs: list[Floats] = self._sessions[self._upper_keys(exit_layer)].run(None, inputs)
        return outputs

    def _upper_keys(self, exit_layer: int) -> Path:
        return self.exit_folders[exit_layer] / "upper_keys.onnx"

    def _open(self, path: Path) -> Any:
        try:
            return open_session(path, self._threads, packed=self._packed)
        except Exception as error:  # ONNX Runtime's errors share no narrower base
            raise damaged(path.parent) from error


def damaged(folder: Path) -> ModelError:
    return ModelError(f"the converted model cannot be loaded; delete {folder} to convert it again")
