"""Sentence embedders that come as safetensors, against transformers."""

import json

import numpy as np
import pytest
import torch
import transformers
from support.tiny import byte_level_tokenizer

from fieldwise import ModelError
from fieldwise.runtimes.embedder import OnnxEmbedder

TEXTS = ["The parcel came late.", "Die Rechnung ist überfällig", "包裹", "a", "b"]


def write_embedder(folder, family="bert", files=(), *, with_head=False, **config):
    tokenizer = byte_level_tokenizer()
    sizes = {"hidden_size": 32, "intermediate_size": 48, "num_hidden_layers": 2, "num_attention_heads": 4}
    settings = sizes | {"vocab_size": 512, "max_position_embeddings": 64, "initializer_range": 0.15} | config
    torch.manual_seed(0)
    kind = transformers.AutoModelForMaskedLM if with_head else transformers.AutoModel
    model = kind.from_config(transformers.AutoConfig.for_model(family, **settings)).eval()
    with torch.no_grad():
        for parameter in (own for own in model.parameters() if own.ndim == 1):
            parameter.add_(torch.randn_like(parameter) * 0.2)
    model.save_pretrained(folder)
    tokenizer.save(str(folder / "tokenizer.json"))
    for name, content in dict(files).items():
        (folder / name).parent.mkdir(exist_ok=True)
        (folder / name).write_text(json.dumps(content))
    return lambda ids: model.base_model(torch.tensor([ids])).last_hidden_state[0].detach().numpy()


def unit(vector):
    return vector / np.linalg.norm(vector)


@pytest.mark.parametrize(
    ("family", "options", "pooling"),
    [
        ("bert", {}, {"pooling_mode_mean_tokens": True, "pooling_mode_cls_token": False}),
        ("bert", {"with_head": True, "hidden_act": "gelu_new"}, {"pooling_mode_cls_token": True}),
        ("xlm-roberta", {}, {"pooling_mode": "mean"}),
        ("roberta", {"with_head": True}, {"pooling_mode": "cls"}),
    ],
)
def test_vectors_equal_transformers(family, options, pooling, tmp_path):
    states = write_embedder(tmp_path, family, {"1_Pooling/config.json": pooling}, **options)
    pool = (lambda own: own.mean(0)) if "mean" in str(pooling) else (lambda own: own[0])
    expected = np.array([unit(pool(states(byte_level_tokenizer().encode(text).ids))) for text in TEXTS])
    np.testing.assert_allclose(OnnxEmbedder(str(tmp_path), precision="float32").embed(TEXTS), expected, atol=1e-5)
    quantised = OnnxEmbedder(str(tmp_path))
    assert (quantised.embed(TEXTS) * expected).sum(1).min() > 0.995
    assert (quantised.embed(TEXTS)[-1] == quantised.embed(TEXTS[-1:])).all()


def test_token_states_equal_transformers(tmp_path):
    states, embedder = write_embedder(tmp_path), OnnxEmbedder(str(tmp_path), precision="float32")
    vectors, tokens = embedder.embed_tokens(TEXTS, 4)
    assert (vectors == embedder.embed(TEXTS)).all()
    np.testing.assert_allclose(tokens[1], states(byte_level_tokenizer().encode(TEXTS[1]).ids)[1:5], atol=1e-4)
    assert tokens[-1].shape == (1, 32)


def test_a_long_text_is_read_in_windows_of_the_length_that_the_model_was_trained_on(tmp_path):
    states = write_embedder(tmp_path, files={"sentence_bert_config.json": {"max_seq_length": 8, "do_lower_case": True}})
    ids = byte_level_tokenizer().encode(TEXTS[1].lower()).ids
    expected = unit(sum(states(ids[start : start + 8]).sum(0) for start in range(0, len(ids), 8)))
    np.testing.assert_allclose(OnnxEmbedder(str(tmp_path), precision="float32").embed(TEXTS)[1], expected, atol=1e-5)


@pytest.mark.parametrize(
    ("family", "files", "cause"),
    [
        ("mpnet", {}, "the architecture 'mpnet'"),
        ("bert", {"modules.json": [{"type": "sentence_transformers.models.Dense"}]}, "its Dense module"),
        ("bert", {"1_Pooling/config.json": {"pooling_mode_max_tokens": True}}, "its pooling by max"),
    ],
)
def test_what_would_give_other_vectors_is_refused(family, files, cause, tmp_path):
    write_embedder(tmp_path, family, files)
    with pytest.raises(ModelError, match=cause):
        OnnxEmbedder(str(tmp_path))
