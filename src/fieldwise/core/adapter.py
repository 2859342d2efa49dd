"""A trained change to the tokens after a text. The prompt and the text go through the frozen model."""

import hashlib
import json
from collections.abc import Mapping
from dataclasses import dataclass
from functools import cached_property
from pathlib import Path

import numpy as np
import safetensors.numpy
from numpy.typing import NDArray

_FACTS = ("sharpness", "exit_layers", "writing_exit", "model", "revision", "fingerprint")


@dataclass(frozen=True, eq=False)
class LowRank:
    """In each of the model's last `len(down)` layers, `h += h @ down @ up`, in the checkpoint's own basis.

    `h` is the state that enters the layer. The layer's queries, keys and values are made before the change.
    """

    down: NDArray[np.float32]  # [layers, hidden, rank]
    up: NDArray[np.float32]  # [layers, rank, hidden]


@dataclass(frozen=True, eq=False, kw_only=True)
class Adapter:
    """An exit is the first layer that the text, and the branch tokens that are not read, stay out of."""

    deciding: LowRank  # on the branches of closed fields
    writing: LowRank  # on those of open fields, and on their values
    sharpness: Mapping[str, float]  # the logits' factor at a fork, by `Question.kind`
    exit_layers: Mapping[str, int]  # by effort
    writing_exit: int | None  # in their place, for a schema with an open field
    model: str
    revision: str
    fingerprint: str  # of the weights that it was trained on, and applies to

    @property
    def parts(self) -> dict[str, LowRank]:
        return {"deciding": self.deciding, "writing": self.writing}

    @cached_property
    def id(self) -> str:
        digest = hashlib.sha256(json.dumps([self.sharpness, self.exit_layers, self.writing_exit]).encode())
        for matrix in self._matrices().values():
            digest.update(matrix.tobytes())
        return digest.hexdigest()[:16]

    def save(self, path: Path) -> None:
        halves = {name: matrix.astype(np.float16) for name, matrix in self._matrices().items()}
        safetensors.numpy.save_file(halves, path, {name: json.dumps(getattr(self, name)) for name in _FACTS})

    @classmethod
    def load(cls, path: Path) -> "Adapter":
        with safetensors.safe_open(path, "np") as file:
            deciding, writing = (
                LowRank(*(file.get_tensor(f"{part}.{name}").astype(np.float32) for name in ("down", "up")))
                for part in ("deciding", "writing")
            )
            facts = {name: json.loads(file.metadata()[name]) for name in _FACTS}
        return cls(deciding=deciding, writing=writing, **facts)

    def _matrices(self) -> dict[str, NDArray[np.float32]]:
        return {f"{name}.{each}": getattr(part, each) for name, part in self.parts.items() for each in ("down", "up")}
