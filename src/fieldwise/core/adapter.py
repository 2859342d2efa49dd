"""A trained change to the tokens after a text. The prompt and the text go through the frozen model."""

import hashlib
from dataclasses import dataclass
from functools import cached_property
from pathlib import Path

import numpy as np
import safetensors.numpy
from numpy.typing import NDArray


@dataclass(frozen=True, eq=False, kw_only=True)
class Adapter:
    """In each of the model's last `len(down)` layers, `h += h @ down @ up`, in the checkpoint's own basis.

    `h` is the state that enters the layer. The layer's queries, keys and values are made before the change.
    """

    down: NDArray[np.float32]  # [layers, hidden, rank]
    up: NDArray[np.float32]  # [layers, rank, hidden]
    sharpness: float  # the logits' factor at each fork
    exit_layer: int  # the first layer that the text, and the branch tokens that are not read, stay out of
    model: str
    revision: str
    fingerprint: str  # of the weights that it was trained on, and applies to

    @cached_property
    def id(self) -> str:
        content = self.down.tobytes() + self.up.tobytes() + repr((self.sharpness, self.exit_layer)).encode()
        return hashlib.sha256(content).hexdigest()[:16]

    def save(self, path: Path) -> None:
        facts = {
            name: str(getattr(self, name)) for name in ("sharpness", "exit_layer", "model", "revision", "fingerprint")
        }
        safetensors.numpy.save_file(
            {"down": self.down.astype(np.float16), "up": self.up.astype(np.float16)}, path, facts
        )

    @classmethod
    def load(cls, path: Path) -> "Adapter":
        with safetensors.safe_open(path, "np") as file:
            facts = file.metadata()
            return cls(
                down=file.get_tensor("down").astype(np.float32),
                up=file.get_tensor("up").astype(np.float32),
                sharpness=float(facts["sharpness"]),
                exit_layer=int(facts["exit_layer"]),
                model=facts["model"],
                revision=facts["revision"],
                fingerprint=facts["fingerprint"],
            )
