"""Every family that torch or MLX takes a short cut for, and what each refuses, against transformers' plain pass."""

import json
import random

import numpy as np
import pytest
from runtimes.harness import (
    SHAPES,
    SLIDING_LAYERS,
    assert_features_like_reference,
    assert_like_reference,
    open_model,
    open_runtime,
    random_tokens,
    read_small_tree,
    require,
)
from support.tiny import write_checkpoint

from fieldwise import Model, ModelError
from fieldwise.core.tree import WHOLE_VOCABULARY, Segment
from fieldwise.runtimes import forks
from fieldwise.runtimes.rows import SharedRows
from fieldwise.runtimes.torch.families import FORKING_FAMILIES, SHARING_FAMILIES

EXPERTS = {"num_experts": 4, "num_local_experts": 4, "num_experts_per_tok": 2, "moe_intermediate_size": 32}
SHARED_EXPERT = EXPERTS | {"shared_expert_intermediate_size": 32}
DELTA = {
    "layer_types": ["linear_attention", "full_attention", "linear_attention"],
    "linear_key_head_dim": 16,
    "linear_value_head_dim": 16,
    "linear_num_key_heads": 2,
    "linear_num_value_heads": 4,
}
ONE_WINDOW = {"sliding_window": 8}
MAMBA = {"mamba_n_heads": 8, "mamba_d_state": 8, "mamba_chunk_size": 16}
CONVOLUTIONS = {"layer_types": ["conv", "full_attention", "conv"]}
GEMMA3 = SLIDING_LAYERS | {"query_pre_attn_scalar": 16}
GEMMA4 = {
    "num_hidden_layers": 4,
    "num_kv_shared_layers": 2,
    "sliding_window": 8,
    "layer_types": ["sliding_attention", "full_attention"] * 2,
    "vocab_size_per_layer_input": 512,
    "hidden_size_per_layer_input": 8,
    "global_head_dim": 16,
}
SMALL = {"hidden_size": 64, "intermediate_size": 96, "num_hidden_layers": 3, "num_attention_heads": 4}
TEXT = SMALL | {"vocab_size": 512, "num_key_value_heads": 2, "head_dim": 16, "initializer_range": 0.15}
SETTINGS = {
    **dict.fromkeys(["mistral", "phi3", "starcoder2"], ONE_WINDOW),
    **dict.fromkeys(["cohere2", "exaone4", "gemma2", "ministral", "olmo3"], SLIDING_LAYERS),
    **dict.fromkeys(["granitemoe", "mixtral", "olmoe", "qwen3_moe"], EXPERTS),
    "falcon_h1": MAMBA | {"mamba_d_ssm": 64},
    "gemma3": {"text_config": TEXT | GEMMA3, "vision_config": SMALL | {"image_size": 32}, "mm_tokens_per_image": 4},
    "gemma3_text": GEMMA3,
    "gemma4": {"text_config": TEXT | GEMMA4},
    "gemma4_text": GEMMA4,
    "gpt_neo": {"attention_types": [[["global", "local", "global"], 1]], "window_size": 8},
    "gpt_oss": EXPERTS | SLIDING_LAYERS,
    "granitemoehybrid": EXPERTS | MAMBA | {"layer_types": ["mamba", "attention", "mamba"]},
    "lfm2": CONVOLUTIONS,
    "lfm2_moe": EXPERTS | CONVOLUTIONS | {"num_dense_layers": 1},
    "llama4_text": EXPERTS | {"attention_chunk_size": 8, "intermediate_size_mlp": 32},
    "qwen2": SLIDING_LAYERS | {"use_sliding_window": True},
    "qwen2_moe": SHARED_EXPERT,
    "qwen3_5_moe_text": DELTA | SHARED_EXPERT,
    "qwen3_5_text": DELTA,
    "qwen3_next": DELTA | SHARED_EXPERT,
}


def rope(kind, **settings):
    return {"rope_parameters": {"rope_type": kind, "rope_theta": 500.0, **settings}}


def change_config(folder, **changes):
    path = folder / "config.json"
    path.write_text(json.dumps(json.loads(path.read_text()) | changes))


@pytest.mark.parametrize("family", [*sorted(SHARING_FAMILIES | FORKING_FAMILIES), "mamba"])
def test_torch_family(family, tmp_path):
    """Mamba is on neither list: it forgets its state when it is given several tokens."""
    folder = write_checkpoint(tmp_path, family, **SETTINGS.get(family, {}))
    runtime = open_runtime("torch", folder)
    assert isinstance(runtime._tree, SharedRows) == (family in SHARING_FAMILIES)
    assert_like_reference(folder, read_small_tree(runtime))
    if family != "mamba":
        assert_features_like_reference(runtime, folder, [[4, 5, 6, 7], [8, 9]], 2)


LLAMA3 = {"factor": 8.0, "low_freq_factor": 1.0, "high_freq_factor": 4.0, "original_max_position_embeddings": 64}
MLX_CASES = {
    "qwen2, tied": ("qwen2", rope("default") | {"tie_word_embeddings": True}, True),
    "qwen3, yarn": ("qwen3", rope("yarn", factor=4.0, original_max_position_embeddings=1024), True),
    "llama3": ("llama", rope("llama3", **LLAMA3), True),
    "mistral": ("mistral", rope("default") | {"sliding_window": None}, True),
    "gemma3": ("gemma3", SETTINGS["gemma3"] | {"vocab_size": 512}, True),
    "dynamic rope": ("llama", rope("dynamic", factor=4.0), False),
    "olmo2": ("olmo2", rope("default"), False),
    "gemma3, forked past its window": ("gemma3_text", GEMMA3, False),
}


@pytest.mark.parametrize("name", MLX_CASES)
def test_mlx_family(name, tmp_path, monkeypatch):
    family, settings, shares = MLX_CASES[name]
    require("mlx")
    if "forked" in name:  # as a family with windows and no short cut is
        monkeypatch.setattr("fieldwise.runtimes.mlx.runtime.SHARING_FAMILIES", ())
    folder = write_checkpoint(tmp_path, family, **settings)
    runtime = open_runtime("mlx", folder)
    assert isinstance(runtime._tree, SharedRows) == shares
    assert_like_reference(folder, read_small_tree(runtime))


MULTIPLIERS = {
    "embedding_multiplier": 3.0,
    "attention_multiplier": 0.1,
    "residual_multiplier": 0.4,
    "logits_scaling": 2.0,
}


@pytest.mark.parametrize("runtime", ["torch", "mlx", "llamacpp"])
@pytest.mark.parametrize(("family", "settings"), [("granite", MULTIPLIERS), ("smollm3", {"num_hidden_layers": 5})])
def test_granite_and_smollm3_take_one_pass(runtime, family, settings, tmp_path):
    """The fourth of SmolLM3's layers has no rotary embedding."""
    folder = write_checkpoint(tmp_path, family, tie_word_embeddings=True, **rope("default"), **settings)
    opened = open_runtime(runtime, folder)
    assert opened._resumes_anywhere if runtime == "llamacpp" else isinstance(opened._tree, SharedRows)
    assert_like_reference(folder, read_small_tree(opened))
    if runtime != "llamacpp":
        assert_features_like_reference(opened, folder, [[4, 5, 6, 7], [8, 9]], 2)


@pytest.mark.parametrize("runtime", ["onnx", "torch", "mlx"])
def test_an_untied_checkpoint_with_no_output_matrix_is_refused(runtime, tmp_path):
    folder = write_checkpoint(tmp_path, tie_word_embeddings=True)
    change_config(folder, tie_word_embeddings=False)
    with pytest.raises(ModelError, match=r"lm_head|Missing 1 parameters"):
        open_model(runtime, folder)


def test_mlx_is_held_within_a_window_that_it_would_ignore(tmp_path):
    require("mlx")
    assert open_runtime("mlx", write_checkpoint(tmp_path, "mistral", sliding_window=64)).info.context_length == 64


def test_mlx_four_bit_weights_equal_mlx_lm_on_whole_sequences(tmp_path):
    require("mlx")
    import mlx.core as mx
    from mlx_lm import utils

    folder = write_checkpoint(tmp_path, "qwen2", intermediate_size=128, tie_word_embeddings=True)
    change_config(folder, rope_theta=10_000.0)
    plain, config = utils.quantize_model(*utils.load_model(folder), group_size=64, bits=4)
    mx.eval(plain.parameters())
    utils.save_model(folder, plain)
    utils.save_config(config, folder / "config.json")
    stale = {"weight_map": {"lm_head.weight": "model-00001-of-00002.safetensors"}}
    (folder / "model.safetensors.index.json").write_text(json.dumps(stale))

    runtime = Model(folder)._engine.runtime
    assert runtime.info.runtime == "mlx"
    for segment in read_small_tree(runtime):
        logits = plain(mx.array([[token for step in segment.path() for token in step.tokens]]))[0, -1]
        np.testing.assert_allclose(segment.logprobs, np.array(logits - mx.logsumexp(logits)), atol=1e-3)
    with pytest.raises(ModelError, match="quantised for MLX"):
        open_model("torch", folder)


@pytest.mark.parametrize(("runtime", "precision"), [("torch", "bfloat16"), ("mlx", "bfloat16"), ("llamacpp", "auto")])
@pytest.mark.parametrize("shape", ["attention", "hybrid"])
def test_sixteen_bits_stay_close(runtime, precision, shape, folder_of):
    opened = open_runtime(runtime, folder_of(shape), precision)
    assert opened.info.recipe.endswith("float16")
    assert_like_reference(folder_of(shape), read_small_tree(opened), tolerance=0.3)


@pytest.mark.parametrize("runtime", ["torch", "mlx"])
def test_forked_states_keep_to_their_budget_and_are_computed_again(runtime, folder_of, monkeypatch):
    monkeypatch.setattr(forks, "_BUDGET_BYTES", 0)
    opened, chance = open_runtime(runtime, folder_of("hybrid")), random.Random(0)
    segments = [Segment(None, random_tokens(chance, 5), WHOLE_VOCABULARY)]
    opened.extend([segments])
    for _ in range(16):
        segments.append(Segment(chance.choice(segments), random_tokens(chance, 2), WHOLE_VOCABULARY))
        opened.extend([segments[-1:]])
    assert sum(segment.state is not None for segment in segments) == 5
    assert_like_reference(folder_of("hybrid"), segments)


def test_long_rope_is_held_to_the_length_at_which_it_switches(tmp_path):
    factors = {"short_factor": [1.0] * 8, "long_factor": [4.0] * 8}
    folder = write_checkpoint(tmp_path, "phi3", original_max_position_embeddings=512, **rope("longrope", **factors))
    assert open_runtime("torch", folder).info.context_length == 512


@pytest.mark.parametrize(
    ("runtime", "changes", "message"),
    [
        ("mlx", {"model_file": "own.py"}, "code of its own"),
        ("mlx", {"model_type": "own"}, "architecture 'own'"),
        ("torch", {"model_type": "own", "auto_map": {"AutoConfig": "own.Config"}}, "own code is never run"),
        ("torch", {"transformers_weights": "adapter_model.bin"}, "only safetensors"),
        ("torch", {"num_hidden_layers": 4}, "no weights for model.layers.3"),
        ("mlx", {"num_hidden_layers": 4}, "cannot load"),
    ],
)
def test_what_cannot_be_run_safely_or_whole_is_refused(runtime, changes, message, tmp_path):
    require(runtime)
    folder = write_checkpoint(tmp_path, **SHAPES["attention"])
    (folder / "own.py").write_text(f"open({str(folder / 'ran')!r}, 'w')")
    change_config(folder, **changes)
    with pytest.raises(ModelError, match=message):
        open_model(runtime, folder)
    assert not (folder / "ran").exists()


def test_torch_refuses_an_encoder(tmp_path):
    with pytest.raises(ModelError, match="bert encoder"):
        open_model("torch", write_checkpoint(tmp_path, "bert"))
