"""An adapter and the early exit on torch and MLX, against the graphs of the ONNX runtime."""

import random

import numpy as np
import pytest
from runtimes.harness import TOLERANCE, open_runtime, random_tokens
from support.adapters import make_adapter
from support.tiny import write_checkpoint

from fieldwise.core.adapter import LowRank
from fieldwise.core.tree import WHOLE_VOCABULARY, Segment

SETTINGS = {"granite": {"residual_multiplier": 0.4}, "smollm3": {"no_rope_layer_interval": 2}}


def random_adapter():
    chance = np.random.default_rng(0)
    matrices = [chance.normal(0, 0.15, shape).astype(np.float32) for shape in ((3, 64, 4), (3, 4, 64)) * 2]
    return make_adapter(LowRank(*matrices[:2]), LowRank(*matrices[2:]), exit_layer=2)


def read_two_requests(runtime, adapter):
    """An adapted one and a plain one with the same tokens, in the same passes."""
    assert runtime.prepare_adapter(adapter)
    runtime.extend([[prefix := Segment(None, random_tokens(random.Random(0), 11))]])
    first, second = [], []
    for used in (adapter, None):
        chance = random.Random(1)
        text = Segment(prefix, random_tokens(chance, 9))
        key = Segment(text, random_tokens(chance, 2))
        branches = [Segment(key, random_tokens(chance, count), WHOLE_VOCABULARY) for count in (1, 4)]
        later = Segment(branches[1], random_tokens(chance, 2), WHOLE_VOCABULARY)
        if used:
            parts = (None, used.deciding, used.deciding, used.writing, used.writing)
            for segment, part in zip((text, key, *branches, later), parts, strict=True):
                segment.exit_layer, segment.adapter = 2, part
        first.append([text, key, *branches])
        second.append([later])
    runtime.extend(first)
    runtime.extend(second)
    return np.array([[s.logprobs for s in (*a[2:], *b)] for a, b in zip(first, second, strict=True)])


@pytest.mark.parametrize("runtime", ["torch", "mlx"])
@pytest.mark.parametrize("family", ["llama", "smollm3", "granite", "qwen2", "qwen3"])
def test_it_gives_what_onnx_gives(runtime, family, tmp_path):
    folder = write_checkpoint(tmp_path, family, num_hidden_layers=4, **SETTINGS.get(family, {}))
    adapter = random_adapter()
    adapted, plain = expected = read_two_requests(open_runtime("onnx", folder), adapter)
    assert np.abs(adapted - plain).max() > 100 * TOLERANCE
    np.testing.assert_allclose(read_two_requests(open_runtime(runtime, folder), adapter), expected, atol=TOLERANCE)


@pytest.mark.parametrize("runtime", ["torch", "mlx"])
@pytest.mark.parametrize("shape", ["sliding", "hybrid"])
def test_a_model_with_other_layers_declines(runtime, shape, folder_of):
    assert not open_runtime(runtime, folder_of(shape)).prepare_adapter(random_adapter())
