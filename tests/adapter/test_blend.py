"""The mean of two stages of training."""

import numpy as np
import pytest
from support.adapters import make_adapter

from fieldwise.core.adapter import LowRank
from training.blend import blend


def filled(value):
    return LowRank(np.full((1, 2, 1), value, np.float32), np.full((1, 1, 2), -value, np.float32))


def test_deciding_is_the_mean_and_writing_the_later_stage():
    earlier = make_adapter(filled(1), filled(5), sharpness=0.25, exit_layer=2)
    later = make_adapter(filled(3), filled(7), sharpness=0.75, exit_layer=1)
    mean = blend(earlier, later)
    assert (mean.deciding.down == 2).all()
    assert (mean.deciding.up == -2).all()
    assert mean.writing is later.writing
    assert mean.sharpness == pytest.approx({"boolean": 0.375, "choice": 0.375, "scale": 0.375, "presence": 0.75})
    assert mean.exit_layers == earlier.exit_layers
