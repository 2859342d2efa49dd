"""Converts a checkpoint once, into a cache that a killed or concurrent conversion cannot damage."""

import os
import re
import shutil
from pathlib import Path

from filelock import FileLock

from fieldwise.core.cache import cache_folder
from fieldwise.core.errors import ModelError
from fieldwise.core.progress import progress
from fieldwise.runtimes.checkpoint import Checkpoint
from fieldwise.runtimes.onnx.architecture import Architecture

# Raise a recipe's number whenever its graphs or its arithmetic change: it keys the cache and calibration.
RECIPES = {"int8": "int8-1", "float32": "float32-1"}


def converted_folder(checkpoint: Checkpoint, shape: Architecture, precision: str) -> Path:
    """The folder of stages. It exists only when whole, since it is written elsewhere and then renamed."""
    label = "local" if checkpoint.is_local else re.sub(r"[^\w.-]+", "--", checkpoint.name)
    folder = cache_folder() / "onnx" / f"{label}--{checkpoint.revision}--{RECIPES[precision]}"
    if folder.is_dir():
        return folder
    try:
        folder.parent.mkdir(parents=True, exist_ok=True)
        with FileLock(f"{folder}.lock"):
            if not folder.is_dir():
                unfinished = Path(f"{folder}.unfinished")
                shutil.rmtree(unfinished, ignore_errors=True)
                try:
                    _convert(checkpoint, shape, unfinished, quantised=precision == "int8")
                    unfinished.rename(folder)
                finally:
                    shutil.rmtree(unfinished, ignore_errors=True)
    except OSError as error:
        raise ModelError(
            f"cannot write the converted model to {folder.parent} ({error.strerror or error}); "
            "free some space or set FIELDWISE_CACHE to another folder"
        ) from error
    return folder


def _convert(checkpoint: Checkpoint, shape: Architecture, folder: Path, *, quantised: bool) -> None:
    from fieldwise.runtimes.onnx.stages import StageWriter, Weights

    folder.mkdir()
    writer = StageWriter(Weights(checkpoint.weight_files()), shape, folder, quantised=quantised)
    with progress(f"Converting {checkpoint.name} (once)", shape.layers + 1) as advance:
        writer.write_embedding()
        for index in range(shape.layers + 1):
            writer.write_stage(index)
            advance(1)
    for path in folder.iterdir():  # so that a power cut after the rename finds the bytes on disk
        with path.open("rb+") as file:
            os.fsync(file.fileno())
