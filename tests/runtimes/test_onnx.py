"""The ONNX runtime against transformers."""

import random

import numpy as np
import pytest
from support.reference import all_logprobs, reference_model
from support.tiny import write_checkpoint

from fieldwise import Model, ModelError
from fieldwise.core.tree import WHOLE_VOCABULARY, Segment


def runtime_of(folder, precision="float32"):
    return Model(folder, runtime="onnx", precision=precision, threads=1)._engine.runtime


def every_position(runtime, tokens):
    segments = [Segment(None, tokens[:1], WHOLE_VOCABULARY)]
    for token in tokens[1:]:
        segments.append(Segment(segments[-1], [token], WHOLE_VOCABULARY))
    runtime.extend([segments[:1]])
    runtime.extend([segments[1:]])
    return np.array([segment.logprobs for segment in segments])


def rope(kind, **settings):
    return {"rope_parameters": {"rope_type": kind, "rope_theta": 5000.0, **settings}}


GRANITE = {
    "embedding_multiplier": 12.0,
    "attention_multiplier": 0.1,
    "residual_multiplier": 0.22,
    "logits_scaling": 8.0,
}
CHECKPOINTS = {
    "qwen2, tied, sharded": ("qwen2", {"tie_word_embeddings": True, "shard_size": "100KB"}),
    "qwen3, wide heads, bfloat16": ("qwen3", {"head_dim": 32, "dtype": "bfloat16"}),
    "llama with biases": ("llama", {"attention_bias": True, "mlp_bias": True, "num_key_value_heads": 4}),
    "odd widths": ("llama", {"hidden_size": 72, "intermediate_size": 100, "head_dim": 24, "dtype": "float16"}),
    "smollm3": ("smollm3", {"num_hidden_layers": 5, "tie_word_embeddings": True}),
    "smollm3, its own layers": ("smollm3", {"no_rope_layers": [0, 1, 0]}),
    "granite": ("granite", GRANITE | {"tie_word_embeddings": True}),
    "granite with biases": ("granite", GRANITE | {"attention_bias": True, "mlp_bias": True}),
    "linear rope": ("llama", rope("linear", factor=4.0)),
    "dynamic rope": ("llama", rope("dynamic", factor=4.0)),
    "llama3 rope": (
        "llama",
        rope("llama3", factor=8.0, low_freq_factor=1.0, high_freq_factor=4.0, original_max_position_embeddings=64),
    ),
    "yarn rope": ("qwen2", rope("yarn", factor=4.0, original_max_position_embeddings=1024)),
}


@pytest.mark.parametrize("name", CHECKPOINTS)
def test_float32_equals_transformers(name, tmp_path):
    family, settings = CHECKPOINTS[name]
    folder = write_checkpoint(tmp_path, family, **settings)
    tokens = random.Random(0).choices(range(400), k=150)
    np.testing.assert_allclose(every_position(runtime_of(folder), tokens), all_logprobs(folder, tokens), atol=3e-4)


@pytest.mark.parametrize(
    "name", ["qwen2, tied, sharded", "qwen3, wide heads, bfloat16", "llama with biases", "smollm3", "granite"]
)
def test_int8_stays_close(name, tmp_path):
    family, settings = CHECKPOINTS[name]
    folder = write_checkpoint(tmp_path, family, **settings)
    tokens = random.Random(0).choices(range(400), k=100)
    exact, rounded = all_logprobs(folder, tokens), every_position(runtime_of(folder, "int8"), tokens)
    assert 0 < (np.exp(exact) * (exact - rounded)).sum(axis=1).mean() < 0.02


@pytest.mark.parametrize("seed", range(6))
def test_random_trees_grown_in_turns_equal_plain_sequences(seed, tiny_folder, tiny_model):
    """Requests under two prefixes interleave, so each keeps being moved out of its prefix's buffer and back."""
    chance, runtime = random.Random(seed), tiny_model._engine.runtime

    def tokens(most):
        return chance.choices(range(400), k=chance.randint(1, most))

    prefixes = [Segment(None, tokens(length), WHOLE_VOCABULARY) for length in (700, 20)]
    for prefix in prefixes:
        runtime.extend([[prefix]])
    requests = [[chance.choice(prefixes)] for _ in range(4)]
    for _ in range(4):
        groups = []
        for request in chance.sample(requests, 3):
            groups.append([])
            for _ in range(chance.randint(1, 4)):
                request.append(Segment(chance.choice(request), tokens(chance.choice([3, 250])), WHOLE_VOCABULARY))
                groups[-1].append(request[-1])
        runtime.extend(groups)
    grown = [segment for request in requests for segment in request[1:]]
    for segment in [*prefixes, *chance.sample(grown, 8)]:
        path = [token for step in segment.path() for token in step.tokens]
        np.testing.assert_allclose(segment.logprobs, all_logprobs(tiny_folder, path)[-1], atol=5e-4)
    runtime.release([*grown, *prefixes])


def test_int8_is_bit_identical_whatever_shares_the_pass(tiny_folder):
    runtime, chance = runtime_of(tiny_folder, "int8"), random.Random(1)
    prefix = Segment(None, chance.choices(range(400), k=40))
    runtime.extend([[prefix]])
    texts = [chance.choices(range(400), k=length) for length in (1, 7, 130, 33)]

    def read(batch):
        segments = [Segment(prefix, text, WHOLE_VOCABULARY) for text in batch]
        runtime.extend([[segment] for segment in segments])
        runtime.release(segments)
        return [segment.logprobs for segment in segments]

    np.testing.assert_array_equal(read(texts), [read([text])[0] for text in texts])
    longer = [[5, *text] for text in texts]
    np.testing.assert_array_equal(runtime.features(longer, 2), [runtime.features([text], 2)[0] for text in longer])


def test_a_quick_start_changes_no_bit_and_ends_when_there_is_much_work(tmp_path):
    folder = write_checkpoint(tmp_path, "smollm3", hidden_size=512, intermediate_size=1024, num_hidden_layers=4)
    usual, quick, chance = runtime_of(folder, "int8"), runtime_of(folder, "int8"), random.Random(2)
    quick.expect_little_work()
    for count, packed in ((2, False), (900, False), (900, False), (900, True), (2, True)):
        tokens = chance.choices(range(400), k=count)
        np.testing.assert_array_equal(every_position(quick, tokens), every_position(usual, tokens))
        options = [session.get_session_options() for session in quick._stages._sessions.values()]
        assert {own.get_session_config_entry("session.disable_prepacking") for own in options} == {str(int(not packed))}


def test_a_conversion_without_attention_graphs_gives_the_same_numbers(tmp_path):
    folder, tokens = write_checkpoint(tmp_path, "llama"), list(range(5, 90))
    runtime = runtime_of(folder, "int8")
    for name in ("attention.onnx", "biased_attention.onnx", "checksums.json"):
        (runtime._folder / name).unlink()
    np.testing.assert_array_equal(every_position(runtime_of(folder, "int8"), tokens), every_position(runtime, tokens))


@pytest.mark.parametrize(
    ("family", "settings", "named"),
    [
        ("mistral", {}, "mistral"),
        ("qwen2", {"use_sliding_window": True, "sliding_window": 16, "max_window_layers": 0}, "sliding-window"),
    ],
)
def test_other_architectures_are_refused_by_name(family, settings, named, tmp_path):
    with pytest.raises(ModelError, match=rf"{named}.*runtime='torch'"):
        runtime_of(write_checkpoint(tmp_path, family, **settings))


def early_exit_reference(folder, tokens, live, exit_layer):
    """transformers on the whole path, with the other tokens' states put back before each upper layer."""
    import torch

    model, kept = reference_model(folder), []

    def put_back(layer, inputs):
        kept.append(inputs[0])
        return (torch.where(torch.tensor(live)[None, :, None], inputs[0], kept[0]), *inputs[1:])

    hooks = [layer.register_forward_pre_hook(put_back) for layer in model.model.layers[exit_layer:]]
    try:
        return all_logprobs(folder, tokens)[-1]
    finally:
        for hook in hooks:
            hook.remove()


def test_unread_tokens_of_shallow_segments_exit_early(tmp_path):
    folder = write_checkpoint(tmp_path, "smollm3", num_hidden_layers=8)
    runtime, chance = runtime_of(folder), random.Random(0)

    def below(parent, count, read=WHOLE_VOCABULARY, shallow=True):
        segment = Segment(parent, chance.choices(range(400), k=count), read)
        segment.shallow = shallow
        return segment

    prefix = below(None, 9, None, shallow=False)
    start = below(prefix, 130, None)
    text = below(start, 20, None)
    fields, deep = [below(text, chance.randint(1, 3)) for _ in range(110)], below(prefix, 6, shallow=False)
    later = [below(fields[0], 1), below(fields[1], 4)]
    for groups in ([[prefix]], [[start]], [[deep], [text, *fields]], [later[:1], later[1:]]):
        runtime.extend(groups)
    for segment in [deep, *fields[::12], fields[-1], *later]:
        tokens = [token for step in segment.path() for token in step.tokens]
        live = [
            not step.shallow or (step.read is not None and place == step.end - 1)
            for step in segment.path()
            for place in range(step.start, step.end)
        ]
        np.testing.assert_allclose(segment.logprobs, early_exit_reference(folder, tokens, live, 5), atol=3e-4)
    assert np.abs(later[1].logprobs - all_logprobs(folder, tokens)[-1]).max() > 0.01
