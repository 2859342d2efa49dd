"""Converts a checkpoint once, into a cache that a killed or concurrent conversion cannot damage."""

import os
import re
import shutil
from collections.abc import Callable
from pathlib import Path

from filelock import FileLock

from fieldwise.core.errors import ModelError
from fieldwise.core.progress import progress
from fieldwise.runtimes.checkpoint import Checkpoint, conversions_folder
from fieldwise.runtimes.checksums import is_intact, write_checksums
from fieldwise.runtimes.onnx.architecture import Architecture
from fieldwise.runtimes.onnx.attention import write_attention

# Raise a recipe's number whenever its graphs or its arithmetic change: it keys the cache and calibration.
RECIPES = {"int8": "int8-1", "float32": "float32-1"}
_EMBEDDER_RECIPES = {"int8": "bert-int8-1", "float32": "bert-float32-1"}


def converted_folder(checkpoint: Checkpoint, shape: Architecture, precision: str) -> Path:
    """The folder of stages."""
    folder = _folder(checkpoint, RECIPES[precision])
    return _converted(folder, lambda new: _write_stages(checkpoint, shape, new, quantised=precision == "int8"))


def converted_exit(checkpoint: Checkpoint, shape: Architecture, precision: str, exit_layer: int) -> Path:
    """A small folder with the upper keys for an exit that is not the usual one."""

    def write(folder: Path) -> None:
        from fieldwise.runtimes.onnx.stages import StageWriter, Weights

        weights = Weights(checkpoint.weight_files())
        StageWriter(weights, shape, folder, quantised=precision == "int8").write_upper_keys(exit_layer)

    return _converted(_folder(checkpoint, f"{RECIPES[precision]}-exit{exit_layer}"), write)


def has_converted_embedder(checkpoint: Checkpoint, precision: str) -> bool:
    return _folder(checkpoint, _EMBEDDER_RECIPES[precision]).is_dir()


def converted_embedder(checkpoint: Checkpoint, precision: str) -> Path:
    def write(folder: Path) -> None:
        from fieldwise.runtimes.onnx.bert import write_embedder

        with progress(f"Converting {checkpoint.name} (once)", 1) as advance:
            write_embedder(checkpoint, folder, quantised=precision == "int8")
            advance(1)

    return _converted(_folder(checkpoint, _EMBEDDER_RECIPES[precision]), write)


def _folder(checkpoint: Checkpoint, recipe: str) -> Path:
    label = "local" if checkpoint.is_local else re.sub(r"[^\w.-]+", "--", checkpoint.name)
    return conversions_folder() / f"{label}--{checkpoint.revision}--{recipe}"


def _converted(folder: Path, write: Callable[[Path], None]) -> Path:
    """The folder exists only when whole, since it is written elsewhere and then renamed. A damaged one is replaced."""
    if is_intact(folder):
        return folder
    try:
        folder.parent.mkdir(parents=True, exist_ok=True)
        with FileLock(f"{folder}.lock"):
            if not is_intact(folder):
                unfinished = Path(f"{folder}.unfinished")
                for leftover in (folder, unfinished):
                    shutil.rmtree(leftover, ignore_errors=True)
                try:
                    unfinished.mkdir()
                    write(unfinished)
                    write_checksums(unfinished)
                    for path in unfinished.iterdir():  # so that a power cut after the rename finds the bytes on disk
                        with path.open("rb+") as file:
                            os.fsync(file.fileno())
                    unfinished.rename(folder)
                finally:
                    shutil.rmtree(unfinished, ignore_errors=True)
    except OSError as error:
        raise ModelError(
            f"cannot write the converted model to {folder.parent} ({error.strerror or error}); "
            "free some space or set FIELDWISE_CACHE to another folder"
        ) from error
    return folder


def _write_stages(checkpoint: Checkpoint, shape: Architecture, folder: Path, *, quantised: bool) -> None:
    from fieldwise.runtimes.onnx.stages import StageWriter, Weights

    weights, config = Weights(checkpoint.weight_files()), checkpoint.read_json("config.json")
    is_tied = config.get("tie_word_embeddings", config["model_type"] == "smollm3")  # transformers' defaults
    if not is_tied and weights.optional("lm_head.weight") is None:
        raise ModelError(
            f"{checkpoint.name} has no weights for lm_head.weight, and its config does not tie them to the embeddings; "
            "name a whole causal language model"
        )
    writer = StageWriter(weights, shape, folder, quantised=quantised)
    with progress(f"Converting {checkpoint.name} (once)", shape.layers + 1) as advance:
        write_attention(folder, shape)
        writer.write_embedding()
        for index in range(shape.layers + 1):
            writer.write_stage(index)
            advance(1)
