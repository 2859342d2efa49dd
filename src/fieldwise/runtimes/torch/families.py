"""Which way of taking a tree is right for a family. A wrong way gives wrong numbers and no error.

The tests hold every family named here against transformers' plain forward pass. Any other is read path by path.
"""

# These obey a tree's mask and positions.
SHARING_FAMILIES = frozenset({
    "apertus", "cohere", "cohere2", "ernie4_5", "exaone4", "gemma", "gemma2", "gemma3", "gemma3_text", "gemma4",
    "gemma4_text", "glm", "glm4", "gpt2", "gpt_neox", "gpt_oss", "granite", "granitemoe", "llama", "ministral",
    "ministral3", "mistral", "mixtral", "olmo", "olmo2", "olmo3", "olmoe", "opt", "phi", "phi3", "qwen2",
    "qwen2_moe", "qwen3", "qwen3_moe", "smollm3", "stablelm", "starcoder2",
})  # fmt: skip

# These do not (recurrent layers, ALiBi, windows of their own), but continue a cache rightly by several tokens at once.
FORKING_FAMILIES = frozenset({
    "bloom", "falcon_h1", "gpt_neo", "granitemoehybrid", "lfm2", "lfm2_moe", "llama4_text", "mpt",
    "qwen3_5_moe_text", "qwen3_5_text", "qwen3_next",
})  # fmt: skip
