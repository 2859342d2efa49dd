"""Plots a run's loss against the rows that it has seen: `python -m training.curve WORK/losses.json PICTURE`.

A step's loss is taken before that step is learnt from, so in the first round it is a loss on unseen rows.
"""

import json
import sys
from pathlib import Path

import numpy as np
from matplotlib.figure import Figure

_STEPS = 20  # in one point


def plot(losses: Path, picture: Path) -> None:
    steps = json.loads(losses.read_text("utf-8"))
    whole = len(steps) // _STEPS * _STEPS
    rows = np.cumsum([step["rows"] for step in steps])[_STEPS - 1 : whole : _STEPS]
    figure = Figure(figsize=(6, 3), layout="constrained")
    axes = figure.subplots()
    for part in ("deciding", "writing"):
        loss = np.array([step[part] for step in steps[:whole]]).reshape(-1, _STEPS)
        axes.errorbar(rows, loss.mean(axis=1), loss.std(axis=1) / _STEPS**0.5, marker="o", label=part)
    axes.legend()
    axes.set(xlabel="Rows trained on", ylabel="Cross-entropy for each row", ylim=(0, None))
    figure.savefig(picture, dpi=110)


if __name__ == "__main__":
    plot(*map(Path, sys.argv[1:]))
