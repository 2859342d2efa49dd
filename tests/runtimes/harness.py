"""Opens one checkpoint on any runtime, and holds what it computes against the plain reference."""

import os
import random
from importlib.util import find_spec

import numpy as np
import pytest
from support.reference import all_logprobs, reference_model

from fieldwise import Model
from fieldwise.core.tree import WHOLE_VOCABULARY, Segment

RUNTIMES = ["onnx", "torch", "mlx", "llamacpp"]
LIBRARIES = {"mlx": "mlx_lm", "llamacpp": "llama_cpp"}
TOLERANCE = 2e-3

# What `write_checkpoint` needs for each kind of model. Windows are shorter than every path that the tests read.
SLIDING_LAYERS = {"sliding_window": 8, "layer_types": ["sliding_attention", "sliding_attention", "full_attention"]}
SHAPES = {
    "attention": {"family": "llama", "rope_parameters": {"rope_type": "default", "rope_theta": 500.0}},
    "sliding": {"family": "gemma3_text", "query_pre_attn_scalar": 16, **SLIDING_LAYERS},
    "hybrid": {"family": "lfm2", "layer_types": ["conv", "full_attention", "conv"], "block_auto_adjust_ff_dim": False},
}


def require(runtime):
    """The optional runtimes may be absent from a developer's machine, but never from CI."""
    if runtime in LIBRARIES and not find_spec(LIBRARIES[runtime]):
        stop = pytest.fail if os.environ.get("CI") == "true" else pytest.skip
        stop(f"the {runtime} extra is not installed")


def model_path(runtime, folder):
    require(runtime)
    if runtime != "llamacpp":
        return folder
    from support.gguf_writer import write_gguf

    path = folder / "model.gguf"
    return path if path.exists() else write_gguf(folder, path)


def open_model(runtime, folder, precision="float32", **options):
    """On the GPU, where the runtime finds one."""
    return Model(model_path(runtime, folder), runtime=runtime, precision=precision, threads=1, **options)


def open_runtime(runtime, folder, precision="float32"):
    return open_model(runtime, folder, precision)._engine.runtime


def random_tokens(chance, count):
    return chance.choices(range(3, 400), k=count)


def assert_like_reference(folder, segments, tolerance=TOLERANCE):
    for segment in segments:
        path = [token for step in segment.path() for token in step.tokens]
        expected = all_logprobs(folder, path)[-1][segment.read]
        assert segment.logprobs.dtype == np.float32
        np.testing.assert_allclose(segment.logprobs, expected, atol=tolerance)


def read_small_tree(runtime):
    """Siblings in one call, then a second call that goes on from a leaf and forks from the middle."""
    chance = random.Random(0)

    def below(parent, count):
        return Segment(parent, random_tokens(chance, count), WHOLE_VOCABULARY)

    prefix = below(None, 11)
    text = below(prefix, 19)
    first = [text, below(text, 3), below(text, 4)]
    second = [below(first[1], 1), below(text, 2)]
    for group in ([prefix], first, second):
        runtime.extend([group])
    segments = [prefix, *first, *second]
    runtime.release(segments[::-1])
    return segments


def assert_features_like_reference(runtime, folder, texts, layer):
    import torch

    expected = []
    for text in texts:
        with torch.no_grad():
            states = reference_model(folder)(torch.tensor([text]), output_hidden_states=True).hidden_states[layer][0]
        expected.append((states / states.square().mean(-1, keepdim=True).sqrt())[1:].mean(0).numpy())
    np.testing.assert_allclose(runtime.features(texts, layer), expected, atol=TOLERANCE)
