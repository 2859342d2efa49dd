"""Writes a Llama, SmolLM3, Granite, Gemma 3 or LFM2 checkpoint as one GGUF file, tokenizer and template included."""

import json
import re
from pathlib import Path

import gguf
import ml_dtypes  # noqa: F401  (lets numpy hold bfloat16)
import numpy as np
from safetensors import safe_open

ARCHITECTURES = {
    "llama": gguf.MODEL_ARCH.LLAMA,
    "gemma3_text": gguf.MODEL_ARCH.GEMMA3,
    "lfm2": gguf.MODEL_ARCH.LFM2,
    "granite": gguf.MODEL_ARCH.GRANITE,
    "smollm3": gguf.MODEL_ARCH.SMOLLM3,
}
DTYPES = {"f32": (np.float32, gguf.LlamaFileType.ALL_F32), "f16": (np.float16, gguf.LlamaFileType.MOSTLY_F16)}


def write_gguf(checkpoint_folder, path, dtype="f32", *, add_bos=False):
    """`dtype` is that of the matrices, "f32" or "f16". Returns `path`."""
    folder = Path(checkpoint_folder)
    config = _read_json(folder / "config.json")
    architecture = ARCHITECTURES[config["model_type"]]
    matrix_type, file_type = DTYPES[dtype]
    writer = gguf.GGUFWriter(path, gguf.MODEL_ARCH_NAMES[architecture], use_temp_file=True)
    writer.add_file_type(file_type)
    _add_shape(writer, config)
    _add_tokenizer(writer, folder, config)
    writer.add_add_bos_token(add_bos)
    names = gguf.get_tensor_name_map(architecture, config["num_hidden_layers"])
    for shard in sorted(folder.glob("*.safetensors")):
        with safe_open(shard, "numpy") as tensors:
            for name in tensors.keys():  # noqa: SIM118  (not a dict)
                tensor = _in_llama_cpp_layout(name, tensors.get_tensor(name).astype(np.float32), config)
                is_matrix = tensor.ndim == 2 and not name.endswith("conv.conv.weight")
                stored = np.ascontiguousarray(tensor, matrix_type if is_matrix else np.float32)
                writer.add_tensor(names.get_name(name, try_suffixes=(".weight", ".bias")), stored)
    writer.write_header_to_file()
    writer.write_kv_data_to_file()
    writer.write_tensors_to_file()
    writer.close()
    return path


def _read_json(path):
    return json.loads(path.read_text(encoding="utf-8"))


def _add_shape(writer, config):
    family, heads = config["model_type"], config["num_attention_heads"]
    key_heads = config.get("num_key_value_heads") or heads
    head_width = config.get("head_dim") or config["hidden_size"] // heads
    rope = config.get("rope_parameters") or config.get("rope_scaling") or {}
    if family == "gemma3_text":
        assert config["query_pre_attn_scalar"] == head_width, "llama.cpp scales attention by the head's width"
        writer.add_sliding_window(config["sliding_window"])
        writer.add_sliding_window_pattern(config["layer_types"].index("full_attention") + 1)
        writer.add_rope_freq_base_swa(rope["sliding_attention"]["rope_theta"])
        rope = rope["full_attention"]
    if family == "lfm2":
        assert not config["block_auto_adjust_ff_dim"], "the feed-forward width must be given as it is"
        key_heads = [key_heads * (kind == "full_attention") for kind in config["layer_types"]]
        writer.add_shortconv_l_cache(config["conv_L_cache"])
    if family == "granite":
        writer.add_attention_scale(config["attention_multiplier"])
        writer.add_embedding_scale(config["embedding_multiplier"])
        writer.add_residual_scale(config["residual_multiplier"])
        writer.add_logit_scale(config["logits_scaling"])
    if family == "smollm3":
        rotated = [int(layer % 4 < 3) for layer in range(config["num_hidden_layers"])]
        assert config["no_rope_layers"] == rotated, "llama.cpp leaves every fourth layer unrotated"
    assert rope.get("rope_type", "default") == "default", "scaled rotary embeddings are not written"
    writer.add_block_count(config["num_hidden_layers"])
    writer.add_context_length(config["max_position_embeddings"])
    writer.add_embedding_length(config["hidden_size"])
    writer.add_feed_forward_length(config["intermediate_size"])
    writer.add_head_count(heads)
    writer.add_head_count_kv(key_heads)
    writer.add_key_length(head_width)
    writer.add_value_length(head_width)
    writer.add_rope_dimension_count(head_width)
    writer.add_rope_freq_base(rope.get("rope_theta") or config["rope_theta"])
    writer.add_layer_norm_rms_eps(config.get("rms_norm_eps") or config["norm_eps"])
    writer.add_vocab_size(config["vocab_size"])


def _in_llama_cpp_layout(name, tensor, config):
    family = config["model_type"]
    if family in ("llama", "granite", "smollm3") and (projection := re.search(r"\.([qk])_proj\.", name)):
        # transformers rotates the two halves of a head together; llama.cpp's Llama rotates neighbours.
        heads = config["num_attention_heads" if projection[1] == "q" else "num_key_value_heads"]
        return tensor.reshape(heads, 2, -1, *tensor.shape[1:]).swapaxes(1, 2).reshape(tensor.shape)
    if family == "gemma3_text" and name.endswith("norm.weight"):
        return tensor + 1
    return tensor.squeeze(1) if name.endswith("conv.conv.weight") else tensor


def _add_tokenizer(writer, folder, config):
    definition, settings = _read_json(folder / "tokenizer.json"), _read_json(folder / "tokenizer_config.json")
    model = definition["model"]
    tokens = [f"[PAD{token}]" for token in range(config["vocab_size"])]
    kinds = [gguf.TokenType.UNUSED] * len(tokens)
    for text, token in model["vocab"].items():
        is_byte = model.get("byte_fallback") and re.fullmatch(r"<0x[0-9A-F]{2}>", text)
        tokens[token], kinds[token] = text, gguf.TokenType.BYTE if is_byte else gguf.TokenType.NORMAL
    for added in definition["added_tokens"]:
        tokens[added["id"]] = added["content"]
        kinds[added["id"]] = gguf.TokenType.CONTROL if added["special"] else gguf.TokenType.USER_DEFINED
    if model.get("byte_fallback"):
        writer.add_tokenizer_model("llama")
        writer.add_token_scores([-float(token) for token in range(len(tokens))])  # earlier merges win
    else:
        writer.add_tokenizer_model("gpt2")
        splitter = json.dumps(definition["pre_tokenizer"])
        writer.add_tokenizer_pre("smollm" if "Digits" in splitter else "llama-bpe" if "{1,3}" in splitter else "gpt-2")
        writer.add_token_merges([merge if isinstance(merge, str) else " ".join(merge) for merge in model["merges"]])
    writer.add_token_list(tokens)
    writer.add_token_types(kinds)
    writer.add_bos_token_id(tokens.index(settings["bos_token"]) if settings["bos_token"] else config["bos_token_id"])
    writer.add_eos_token_id(tokens.index(settings["eos_token"]))
    template_file = folder / "chat_template.jinja"
    template = template_file.read_text(encoding="utf-8") if template_file.is_file() else settings.get("chat_template")
    if template:
        writer.add_chat_template(template)
