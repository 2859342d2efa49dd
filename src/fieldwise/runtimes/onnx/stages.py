"""Writes a checkpoint as stages: everything that treats tokens one by one, cut where attention comes between.

    stage 0       embedding                    -> queries, keys and values of layer 0
    stage n       the rest of layer n - 1      -> queries, keys and values of layer n
    last stage    the rest of the last layer   -> log-probabilities
    upper keys    the state at the exit layer  -> keys and values of every layer after it

The residual stream is kept rotated. RMS norm does not notice a rotation once its gain is folded into the
next weights, so every rotation but the feed-forward block's inner one is paid for here and not at run time.
"""

from collections.abc import Sequence
from pathlib import Path

import ml_dtypes  # noqa: F401 - teaches numpy bfloat16, which safetensors then opens
import numpy as np
from numpy.typing import NDArray
from onnx import TensorProto
from safetensors import SafetensorError, safe_open

from fieldwise.core.errors import ModelError
from fieldwise.runtimes.onnx.architecture import Architecture
from fieldwise.runtimes.onnx.graph import CONTRIB, Activation, GraphBuilder
from fieldwise.runtimes.onnx.rotation import INNER_BLOCK, RESIDUAL_BLOCK, hadamard, rotate

Floats = NDArray[np.float32]
_EMBEDDING = "model.embed_tokens.weight"


class Weights:
    """Reads tensors as float32, one at a time, from safetensors files."""

    def __init__(self, files: Sequence[Path]) -> None:
        self._homes: dict[str, Path] = {}
        for path in files:
            try:
                with safe_open(path, "np") as file:
                    self._homes |= dict.fromkeys(file.keys(), path)
            except SafetensorError as error:
                raise ModelError(f"{path} is damaged ({error}); download the model again") from error

    def optional(self, name: str) -> Floats | None:
        return self[name] if name in self._homes else None

    def __getitem__(self, name: str) -> Floats:
        if name not in self._homes:
            raise ModelError(f"the checkpoint has no tensor {name}; name a complete causal language model")
        with safe_open(self._homes[name], "np") as file:
            return np.asarray(file.get_tensor(name), dtype=np.float32)


class StageWriter:
    def __init__(self, weights: Weights, shape: Architecture, folder: Path, *, quantised: bool) -> None:
        self._weights = weights
        self._shape = shape
        self._folder = folder
        self._quantised = quantised
        self._residual = hadamard(shape.hidden, RESIDUAL_BLOCK)
        self._head = hadamard(shape.head_width, RESIDUAL_BLOCK)

    def write_embedding(self) -> None:
        table = rotate(self._weights[_EMBEDDING] * self._shape.variation.embedding_scale, self._residual)
        np.save(self._folder / "embedding.npy", table.astype(np.float16) if self._quantised else table)

    def write_stage(self, index: int) -> None:
        shape = self._shape
        with (self._folder / f"stage{index}.weights").open("wb") as weights_file:
            graph = GraphBuilder(quantised=self._quantised, weights_file=weights_file)
            widths = {"hidden": shape.hidden}
            hidden, outputs = "hidden", []
            if index > 0:
                widths["attended"] = shape.heads * shape.head_width
                hidden = self._finish_layer(graph, f"model.layers.{index - 1}.")
            if index < shape.layers:
                widths |= {"cos": shape.head_width // 2, "sin": shape.head_width // 2}
                outputs = self._start_layer(graph, index, self._normed(graph, hidden))
                outputs += [hidden] if index > 0 else []
            else:
                outputs = [self._predict(graph, hidden)]
        self._save(f"stage{index}", graph, widths, outputs)
        if index == shape.exit_layer < shape.layers:
            self.write_upper_keys(index)

    def write_upper_keys(self, exit_layer: int) -> None:
        shape = self._shape
        with (self._folder / "upper_keys.weights").open("wb") as weights_file:
            graph = GraphBuilder(quantised=self._quantised, weights_file=weights_file)
            normed, layers = self._normed(graph, "hidden"), range(exit_layer + 1, shape.layers)
            outputs = [output for index in layers for output in self._start_layer(graph, index, normed, "kv")]
        widths = {"hidden": shape.hidden, "cos": shape.head_width // 2, "sin": shape.head_width // 2}
        self._save("upper_keys", graph, widths, outputs)

    def _save(self, name: str, graph: GraphBuilder, widths: dict[str, int], outputs: list[str]) -> None:
        inputs = {given: (TensorProto.FLOAT, ("tokens", width)) for given, width in widths.items()}
        (self._folder / f"{name}.onnx").write_bytes(graph.serialize(inputs, outputs))

    def _start_layer(self, graph: GraphBuilder, index: int, normed: Activation, projections: str = "qkv") -> list[str]:
        shape, weights, layer = self._shape, self._weights, f"model.layers.{index}."
        gain = weights[layer + "input_layernorm.weight"]
        cos, sin = (graph.reshape(name, 1, -1, shape.head_width // 2) for name in ("cos", "sin"))
        outputs = []
        for name in projections:
            heads = shape.heads if name == "q" else shape.key_heads
            weight = rotate(weights[f"{layer}self_attn.{name}_proj.weight"] * gain, self._residual)
            bias = weights.optional(f"{layer}self_attn.{name}_proj.bias")
            if name == "v":  # attention mixes tokens, not channels, so its output arrives rotated too
                values = self._rotated_linear(graph, normed, weight, bias, self._head)
                outputs.append(graph.reshape(values, 1, -1, heads * shape.head_width))
                continue
            # The attention kernel divides by the root of the head width, so any other scale goes into the queries.
            own_scale = shape.variation.attention_scale
            scale = own_scale * shape.head_width**0.5 if own_scale and name == "q" else 1.0
            if shape.variation.head_norms:
                values = graph.reshape(graph.linear(normed, weight, bias), -1, shape.head_width)
                values = self._rms_norm(graph, values, weights[f"{layer}self_attn.{name}_norm.weight"] * scale)
            else:
                values = graph.linear(normed, weight * scale, None if bias is None else bias * scale)
            values = graph.reshape(values, 1, -1, heads * shape.head_width)
            if index not in shape.variation.unrotated_layers:
                values = graph.op("RotaryEmbedding", values, cos, sin, num_heads=heads)
            outputs.append(values)
        return outputs

    def _finish_layer(self, graph: GraphBuilder, layer: str) -> str:
        weights, scale = self._weights, self._shape.variation.residual_scale

        def add_to_residual(hidden: str, given: Activation, name: str, rotation: Floats) -> str:
            weight = rotate(weights[f"{layer}{name}.weight"] * scale, rotation)
            bias = weights.optional(f"{layer}{name}.bias")
            bias = None if bias is None else bias * scale
            return graph.op("Add", hidden, self._rotated_linear(graph, given, weight, bias, self._residual))

        hidden = add_to_residual("hidden", graph.activation("attended"), "self_attn.o_proj", self._head)
        normed = self._normed(graph, hidden)
        gain = weights[layer + "post_attention_layernorm.weight"]
        gate_weight = rotate(weights[layer + "mlp.gate_proj.weight"] * gain, self._residual)
        gate = graph.linear(normed, gate_weight, weights.optional(layer + "mlp.gate_proj.bias"))
        gate = graph.op("QuickGelu", gate, domain=CONTRIB, alpha=1.0)  # SiLU

        # What follows is linear in `up`, so without a bias its token scale can wait for the narrow output.
        up_weight = rotate(weights[layer + "mlp.up_proj.weight"] * gain, self._residual)
        up_bias = weights.optional(layer + "mlp.up_proj.bias")
        waiting_scale = normed.scale if up_bias is None else None
        up = graph.product(normed, up_weight) if waiting_scale else graph.linear(normed, up_weight, up_bias)

        block = hadamard(len(up_weight), INNER_BLOCK)
        inner = graph.reshape(graph.op("Mul", gate, up), -1, len(block))
        inner = graph.reshape(graph.op("MatMul", inner, graph.constant(block)), -1, len(up_weight))
        given = graph.activation(inner)
        if waiting_scale and given.scale:
            given = Activation(given.values, graph.op("Mul", given.scale, waiting_scale))
        return add_to_residual(hidden, given, "mlp.down_proj", block)

    def _predict(self, graph: GraphBuilder, hidden: str) -> str:
        weight = self._weights.optional("lm_head.weight")
        weight = self._weights[_EMBEDDING] if weight is None else weight
        # The rows share a large mean that the softmax ignores; without it they quantise more finely.
        weight = (weight - weight.mean(axis=0)) * (
            self._weights["model.norm.weight"] * self._shape.variation.logit_scale
        )
        logits = graph.linear(self._normed(graph, hidden), rotate(weight, self._residual), None)
        return graph.op("LogSoftmax", logits, axis=-1)

    def _rotated_linear(
        self, graph: GraphBuilder, given: Activation, weight: Floats, bias: Floats | None, block: Floats
    ) -> str:
        """A linear layer whose output comes out rotated by `block`."""
        rotated = (block @ weight.reshape(-1, len(block), weight.shape[1])).reshape(weight.shape)
        return graph.linear(given, rotated, None if bias is None else rotate(bias, block))

    def _normed(self, graph: GraphBuilder, hidden: str) -> Activation:
        return graph.activation(self._rms_norm(graph, hidden, np.ones(self._shape.hidden, np.float32)))

    def _rms_norm(self, graph: GraphBuilder, values: str, gain: Floats) -> str:
        return graph.op("RMSNormalization", values, graph.constant(gain), epsilon=self._shape.norm_epsilon)
