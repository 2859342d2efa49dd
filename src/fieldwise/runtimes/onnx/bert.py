"""Writes a BERT sentence embedder as one graph from token vectors to final states, and a table of those vectors."""

from pathlib import Path
from typing import Any

import numpy as np
from onnx import TensorProto

from fieldwise.core.errors import ModelError
from fieldwise.runtimes.checkpoint import Checkpoint
from fieldwise.runtimes.onnx.graph import Activation, GraphBuilder
from fieldwise.runtimes.onnx.stages import Floats, Weights

_FAMILIES = ("bert", "roberta", "xlm-roberta")
_ACTIVATIONS = {"gelu": "none", "gelu_new": "tanh", "gelu_pytorch_tanh": "tanh"}
_MODULES = ("Transformer", "Pooling", "Normalize")
_SENTENCE_FILES = ("modules.json", "sentence_bert_config.json")


def embedder_settings(checkpoint: Checkpoint) -> dict[str, Any]:
    """How a text is cut up and pooled. Refuses what the graph would compute wrongly."""
    config = checkpoint.read_json("config.json")
    checkpoint.fetch_any(_SENTENCE_FILES)
    if feature := _unsupported_feature(checkpoint, config):
        raise ModelError(
            f"{checkpoint.name} has no onnx/model.onnx, and {feature} cannot be converted; "
            "name a BERT sentence embedder, or one that comes with an ONNX graph"
        )
    sentence = checkpoint.read_json("sentence_bert_config.json")
    longest = config.get("max_position_embeddings", 512) - _first_position(config)
    return {
        "window": min(sentence.get("max_seq_length") or longest, longest),
        "lower_case": bool(sentence.get("do_lower_case")),
        "pools_first": _pooling(checkpoint) == ["cls"],
    }


def _first_position(config: dict[str, Any]) -> int:
    """RoBERTa counts from the one after the padding token's."""
    return 0 if config["model_type"] == "bert" else int(config.get("pad_token_id", 1)) + 1


def write_embedder(checkpoint: Checkpoint, folder: Path, *, quantised: bool) -> None:
    config = checkpoint.read_json("config.json")
    writer = _Writer(Weights(checkpoint.weight_files()), config)
    table = writer.tensor("embeddings.word_embeddings.weight")
    np.save(folder / "embedding.npy", table.astype(np.float16) if quantised else table)
    positions = writer.tensor("embeddings.position_embeddings.weight")[_first_position(config) :]
    np.save(folder / "positions.npy", positions + writer.tensor("embeddings.token_type_embeddings.weight")[0])
    with (folder / "model.weights").open("wb") as weights_file:
        graph = writer.graph(GraphBuilder(quantised=quantised, weights_file=weights_file), table.shape[1])
    (folder / "model.onnx").write_bytes(graph)


def _unsupported_feature(checkpoint: Checkpoint, config: dict[str, Any]) -> str | None:
    if config.get("model_type") not in _FAMILIES:
        return f"the architecture {config.get('model_type')!r}"
    for key, known in (("hidden_act", _ACTIVATIONS), ("position_embedding_type", ("absolute",))):
        if key in config and config[key] not in known:
            return f"its {key} {config[key]!r}"
    if (pooling := _pooling(checkpoint)) not in ([], ["cls"], ["mean"]):
        return f"its pooling by {' and '.join(pooling)}"
    modules = (module["type"].rpartition(".")[2] for module in checkpoint.read_json_list("modules.json"))
    return next((f"its {name} module" for name in modules if name not in _MODULES), None)


def _pooling(checkpoint: Checkpoint) -> list[str]:
    settings = checkpoint.read_json("1_Pooling/config.json")
    named = settings.get("pooling_mode") or [
        key.split("_")[2] for key, is_on in settings.items() if key.startswith("pooling_mode_") and is_on
    ]
    return [named] if isinstance(named, str) else list(dict.fromkeys(named))


class _Writer:
    def __init__(self, weights: Weights, config: dict[str, Any]) -> None:
        self._weights, self._config = weights, config
        # A checkpoint with a task's head keeps the encoder under the family's name.
        probe = "embeddings.token_type_embeddings.weight"
        self._root = next((root for root in ("bert.", "roberta.") if weights.optional(root + probe) is not None), "")

    def tensor(self, name: str) -> Floats:
        older = name.replace("Norm.weight", "Norm.gamma").replace("Norm.bias", "Norm.beta")
        found = self._weights.optional(self._root + older)
        return self._weights[self._root + name] if found is None else found

    def graph(self, graph: GraphBuilder, width: int) -> bytes:
        """Texts of one length: [texts, tokens, width] in and out. Only attention sees more than a token."""
        config, shape = self._config, graph.op("Shape", "tokens")
        heads = dict.fromkeys(("q_num_heads", "kv_num_heads"), config["num_attention_heads"])

        def linear(given: Activation, name: str) -> str:
            return graph.linear(given, self.tensor(f"{name}.weight"), self.tensor(f"{name}.bias"))

        def normed(values: str, name: str) -> str:
            gain, bias = (graph.constant(self.tensor(f"{name}.LayerNorm.{part}")) for part in ("weight", "bias"))
            return graph.op("LayerNormalization", values, gain, bias, epsilon=config.get("layer_norm_eps", 1e-12))

        def added(hidden: str, values: str, name: str) -> str:
            return normed(graph.op("Add", hidden, linear(graph.activation(values), f"{name}.dense")), name)

        hidden = normed(graph.reshape("tokens", -1, width), "embeddings")
        for index in range(config["num_hidden_layers"]):
            layer, given = f"encoder.layer.{index}", graph.activation(hidden)
            projected = [linear(given, f"{layer}.attention.self.{name}") for name in ("query", "key", "value")]
            attended = graph.op("Attention", *[graph.op("Reshape", own, shape) for own in projected], **heads)
            hidden = added(hidden, graph.reshape(attended, -1, width), f"{layer}.attention.output")
            inner = linear(graph.activation(hidden), f"{layer}.intermediate.dense")
            inner = graph.op("Gelu", inner, approximate=_ACTIVATIONS[config.get("hidden_act", "gelu")])
            hidden = added(hidden, inner, f"{layer}.output")
        inputs = {"tokens": (TensorProto.FLOAT, ("texts", "length", width))}
        return graph.serialize(inputs, [graph.op("Reshape", hidden, shape)])
