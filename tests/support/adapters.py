"""Adapters for stubs and tiny checkpoints."""

import numpy as np

from fieldwise.core.adapter import Adapter, LowRank
from fieldwise.read.task import EFFORTS
from fieldwise.schema.fields import QUESTION_KINDS


def make_adapter(deciding=None, writing=None, *, sharpness=1.0, exit_layer=1):
    zeros = np.zeros((1, 1, 1), np.float32)
    return Adapter(
        deciding=deciding or LowRank(zeros, zeros),
        writing=writing or LowRank(zeros, zeros),
        sharpness=dict.fromkeys(QUESTION_KINDS, sharpness),
        exit_layers=dict.fromkeys(EFFORTS, exit_layer),
        writing_exit=None,
        model="",
        revision="",
        fingerprint="",
    )
