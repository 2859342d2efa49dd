"""Averages the decisions of adapters from one line of training: `python -m training.blend ADAPTERS OUTPUT`.

A few dozen steps see a few schemas, and lean other decisions their way. The mean keeps most of what all of them knew.
"""

import sys
from dataclasses import replace
from pathlib import Path
from statistics import harmonic_mean

import numpy as np

from fieldwise.core.adapter import Adapter, LowRank


def blend(*adapters: Adapter) -> Adapter:
    """Each went on from the one before, and shares its basis. The exits are the first's, writing the last's."""
    parts, last = [adapter.deciding for adapter in adapters], adapters[-1]
    deciding = LowRank(np.mean([part.down for part in parts], axis=0), np.mean([part.up for part in parts], axis=0))
    # The logits' size is about the mean of theirs, and a sharpness is its reciprocal.
    sharpness = {kind: harmonic_mean([adapter.sharpness[kind] for adapter in adapters]) for kind in last.sharpness}
    sharpness["presence"] = last.sharpness["presence"]  # which is read by the part that writes
    return replace(last, deciding=deciding, sharpness=sharpness, exit_layers=adapters[0].exit_layers)


if __name__ == "__main__":
    *paths, output = map(Path, sys.argv[1:])
    blend(*map(Adapter.load, paths)).save(output)
