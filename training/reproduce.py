"""Trains the shipped adapter from nothing, each stage with the code and corpus of its own commit.

It needs a full clone. Stop it at any time: the same command goes on. Other options go to `python -m training`.
"""

import argparse
import math
import os
import shutil
import subprocess
import sys
from collections.abc import Sequence
from pathlib import Path
from typing import NamedTuple

import numpy as np
import safetensors

from fieldwise.core.adapter import Adapter, LowRank
from fieldwise.core.atomic import replacing
from fieldwise.read.task import EFFORTS
from fieldwise.schema.fields import QUESTION_KINDS
from training.blend import blend


class Stage(NamedTuple):
    commits: dict[str, int]  # the step up to which each is used
    options: str
    is_blended: bool = True  # with where it began
    is_averaged: bool = False  # over its step files, before that


_DECIDING = "--exits 16 18 20 --writing-exit 28 --echoes 2 --deciding-only"
STAGES = (
    Stage({"22dcd47": 250}, "--exit 20", is_blended=False),
    Stage({"5c84019": 200}, "--exits 16 18 20 --writing-exit 28", is_blended=False),
    Stage({"0a86b81": 130}, "--exits 14 17 20 --writing-exit 28"),
    Stage({"01de73d": 130, "7a6b708": 320}, _DECIDING),
    Stage({"13f7d32": 118, "557d6ae": 230}, f"{_DECIDING} --shrink 0.4 --rate 7e-5", is_averaged=True),
)


def run_at(commit: str, code: Path, arguments: Sequence[str]) -> None:
    archive = code.with_suffix(".zip")
    command = ["git", "archive", "--output", str(archive), commit, "src", "training"]
    subprocess.run(command, cwd=Path(__file__).parents[1], check=True)
    shutil.rmtree(code, ignore_errors=True)
    shutil.unpack_archive(archive, code)
    environment = os.environ | {"PYTHONPATH": str(code / "src")}
    subprocess.run([sys.executable, "-m", "training", *arguments], cwd=code, env=environment, check=True)


def with_writing_part(path: Path) -> Adapter:
    """The first stage trains only the part that decides, and has a file format of its own."""
    with safetensors.safe_open(path, "np") as file:
        facts, down, up = file.metadata(), *(file.get_tensor(name).astype(np.float32) for name in ("down", "up"))
    fresh = (np.random.default_rng(0).normal(size=down.shape) / math.sqrt(down.shape[1])).astype(np.float32)
    return Adapter(
        deciding=LowRank(down, up),
        writing=LowRank(fresh, np.zeros_like(up)),
        sharpness=dict.fromkeys(QUESTION_KINDS, float(facts["sharpness"])),
        exit_layers=dict.fromkeys(EFFORTS, int(facts["exit_layer"])),
        writing_exit=None,
        **{name: facts[name] for name in ("model", "revision", "fingerprint")},
    )


def outcome(stage: Stage, folder: Path, start: Path | None) -> Adapter:
    if start is None:
        return with_writing_part(folder / "adapter.safetensors")
    paths = sorted(folder.glob("step-*.safetensors" if stage.is_averaged else "adapter.safetensors"))
    trained = blend(*map(Adapter.load, paths))
    return blend(Adapter.load(start), trained) if stage.is_blended else trained


def main(arguments: Sequence[str] | None = None) -> None:
    parser = argparse.ArgumentParser(prog="python -m training.reproduce", description=__doc__, allow_abbrev=False)
    parser.add_argument("work", type=Path)
    parser.add_argument("public", type=Path, help="the folder of the public sets")
    parser.add_argument("--share", type=float, default=1.0, help="of each stage's steps, for a trial")
    options, passed_on = parser.parse_known_args(arguments)
    if math.ceil(max(STAGES[-1].commits.values()) * options.share) < 10:
        parser.error("--share must leave the last stage 10 steps, since it is averaged over every tenth; try 0.05")
    work, start = options.work.resolve(), None
    work.mkdir(parents=True, exist_ok=True)
    data = ["--data", "training/corpus", "training/long_texts", str(options.public.resolve())]
    for seed, stage in enumerate(STAGES):
        folder, result = work / f"stage-{seed + 1}", work / f"stage-{seed + 1}.safetensors"
        if not result.exists():
            given = [str(folder), *data, *stage.options.split(), "--seed", str(seed), *passed_on]
            given += ["--start", str(start)] if start else []
            for commit, steps in stage.commits.items():
                run_at(commit, work / "code", [*given, "--steps", str(math.ceil(steps * options.share))])
            with replacing(result) as draft:
                outcome(stage, folder, start).save(draft)
            shutil.rmtree(folder / "products")
        start = result
    print(f"The adapter is {start}")


if __name__ == "__main__":
    main()
