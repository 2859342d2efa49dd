"""Takes a stage's decisions halfway back to where it began: `python -m training.blend EARLIER LATER OUTPUT`.

A stage that dwells on a few kinds of row leans other decisions their way. The mean keeps most of what both knew.
"""

import sys
from dataclasses import replace
from pathlib import Path
from statistics import harmonic_mean

from fieldwise.core.adapter import Adapter, LowRank


def blend(earlier: Adapter, later: Adapter) -> Adapter:
    """`later` went on from `earlier`, so their factors share a basis. Writing is the later one's alone."""
    first, second = earlier.deciding, later.deciding
    deciding = LowRank((first.down + second.down) / 2, (first.up + second.up) / 2)
    # The logits' size is about the mean of the two stages', and a sharpness is its reciprocal.
    sharpness = {kind: harmonic_mean([earlier.sharpness[kind], own]) for kind, own in later.sharpness.items()}
    sharpness["presence"] = later.sharpness["presence"]  # which is read by the part that writes
    return replace(later, deciding=deciding, sharpness=sharpness, exit_layers=earlier.exit_layers)


if __name__ == "__main__":
    earlier, later, output = map(Path, sys.argv[1:])
    blend(Adapter.load(earlier), Adapter.load(later)).save(output)
