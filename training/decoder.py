"""A frozen decoder of any ONNX family, in which only the tokens after the text carry gradients."""

from collections.abc import Callable, Sequence
from concurrent.futures import Executor
from typing import NamedTuple

import numpy as np
import torch
from torch import Tensor
from torch.nn import functional

from fieldwise.runtimes.checkpoint import Checkpoint
from fieldwise.runtimes.onnx.architecture import read_architecture
from fieldwise.runtimes.onnx.stages import Weights
from training.products import Matrix, Product

Cache = list[Tensor]  # for each layer: [2, key heads, tokens, head width]

# Each product: the gain that is folded into it, and the matrices that it joins.
_PRODUCTS = {
    "q": ("input_layernorm", ["self_attn.q_proj"]),
    "kv": ("input_layernorm", ["self_attn.k_proj", "self_attn.v_proj"]),
    "o": (None, ["self_attn.o_proj"]),
    "gate_up": ("post_attention_layernorm", ["mlp.gate_proj", "mlp.up_proj"]),
    "down": (None, ["mlp.down_proj"]),
}


class Run(NamedTuple):
    """New tokens after a cached context."""

    past: Sequence[Cache]  # its parts, in order
    tokens: Sequence[int]
    depths: Sequence[int]  # each token's position after the context
    visible: Tensor  # [tokens, tokens]
    exits: list[int]  # for each token, the first layer that leaves its state as it is

    @classmethod
    def straight(cls, past: Sequence[Cache], tokens: Sequence[int], exit_layer: int) -> "Run":
        count = len(tokens)
        return cls(past, tokens, range(count), torch.ones(count, count, dtype=torch.bool).tril(), [exit_layer] * count)


class Decoder:
    def __init__(
        self, checkpoint: Checkpoint, product: Callable[[Matrix, str], Product], device: torch.device, pool: Executor
    ) -> None:
        self.shape = shape = read_architecture(checkpoint.read_json("config.json"))
        self.device, self._weights = device, Weights(checkpoint.weight_files())
        self._embedding = self._tensor("model.embed_tokens.weight")
        has_head = self._weights.optional("lm_head.weight") is not None
        self._head = self._tensor("lm_head.weight") if has_head else self._embedding
        self._final_gain = self._tensor("model.norm.weight") * shape.variation.logit_scale
        self._frequencies = torch.from_numpy(shape.rope_frequencies).to(device)
        places = [(layer, name) for layer in range(shape.layers) for name in _PRODUCTS]
        made = pool.map(lambda place: product(lambda: self._matrix(*place), "{}.{}".format(*place)), places)
        self._products = dict(zip(places, made, strict=True))
        self._biases = {place: self._bias(*place) for place in places}
        normed = [(n, name) for n in range(shape.layers) for name in "qk"] if shape.variation.head_norms else []
        self._head_gains = {
            (n, name): self._tensor(f"model.layers.{n}.self_attn.{name}_norm.weight") for n, name in normed
        }

    def forward(
        self, runs: Sequence[Run], adapt: Callable[[Tensor, Tensor, int], Tensor] | None = None
    ) -> tuple[list[Cache], Tensor]:
        """Each run's keys and values, and the final state of every token that does not exit, ready for `logits`.

        `adapt` is given the states of the tokens that are still live, which tokens those are, and the layer.
        """
        shape, sizes = self.shape, [len(run.tokens) for run in runs]
        starts = [sum(part[0].shape[2] for part in run.past) for run in runs]
        positions = [start + depth for run, start in zip(runs, starts, strict=True) for depth in run.depths]
        angles = torch.tensor(positions, device=self.device)[:, None] * self._frequencies
        masks = [
            functional.pad(r.visible, (s, 0), value=True).to(self.device) for r, s in zip(runs, starts, strict=True)
        ]
        hidden = self._embedding[[token for run in runs for token in run.tokens]] * shape.variation.embedding_scale
        exits, caches = (
            torch.tensor([e for run in runs for e in run.exits], device=self.device),
            [Cache() for _ in runs],
        )
        for layer in range(shape.layers):
            live = exits > layer
            normed = self._normed(hidden)
            keys, values = self._linear(normed, layer, "kv").chunk(2, -1)
            pairs = torch.stack([self._heads(keys, layer, "k", angles), self._heads(values, layer, "v", angles)])
            for cache, pair in zip(caches, pairs.split(sizes, 2), strict=True):
                cache.append(pair)
            if not live.any() or (adapt is None and layer == shape.layers - 1):  # only keys and values are wanted
                continue
            queries = self._heads(self._linear(normed[live], layer, "q"), layer, "q", angles[live])
            kept = [mask[rows] for mask, rows in zip(masks, live.split(sizes), strict=True)]
            attended = [
                self._attend(query, torch.cat([*(part[layer] for part in run.past), cache[layer]], 2), mask)
                for query, run, cache, mask in zip(
                    queries.split(list(map(len, kept)), 1), runs, caches, kept, strict=True
                )
                if len(mask)
            ]
            state = adapt(hidden[live], live, layer) if adapt else hidden[live]
            state = state + self._linear(torch.cat(attended), layer, "o") * shape.variation.residual_scale
            gate, up = self._linear(self._normed(state), layer, "gate_up").chunk(2, -1)
            state = state + self._linear(functional.silu(gate) * up, layer, "down") * shape.variation.residual_scale
            hidden = hidden.index_put((live,), state)
        return caches, self._normed(hidden[live]) * self._final_gain

    def logits(self, states: Tensor, tokens: Sequence[int] | None = None) -> Tensor:
        return functional.linear(states, self._head if tokens is None else self._head[list(tokens)])

    def _attend(self, queries: Tensor, pairs: Tensor, mask: Tensor) -> Tensor:
        scale = self.shape.variation.attention_scale
        attended = functional.scaled_dot_product_attention(
            queries[None], pairs[:1], pairs[1:], mask, scale=scale, enable_gqa=True
        )
        return attended[0].transpose(0, 1).flatten(1)

    def _heads(self, values: Tensor, layer: int, name: str, angles: Tensor) -> Tensor:
        """[heads, tokens, head width]."""
        heads = values.reshape(len(values), -1, self.shape.head_width).transpose(0, 1)
        if (layer, name) in self._head_gains:
            heads = self._normed(heads) * self._head_gains[layer, name]
        if name == "v" or layer in self.shape.variation.unrotated_layers:
            return heads
        (first, second), cos, sin = heads.chunk(2, -1), angles.cos(), angles.sin()
        return torch.cat([first * cos - second * sin, second * cos + first * sin], -1) * self.shape.rope_gain

    def _normed(self, values: Tensor) -> Tensor:
        return functional.rms_norm(values, values.shape[-1:], eps=self.shape.norm_epsilon)

    def _linear(self, values: Tensor, layer: int, name: str) -> Tensor:
        product, bias = self._products[layer, name](values), self._biases[layer, name]
        return product if bias is None else product + bias

    def _matrix(self, layer: int, name: str) -> np.ndarray:
        gain, parts = _PRODUCTS[name]
        joined = np.concatenate([self._weights[f"model.layers.{layer}.{part}.weight"] for part in parts])
        return joined * self._weights[f"model.layers.{layer}.{gain}.weight"] if gain else joined

    def _bias(self, layer: int, name: str) -> Tensor | None:
        names = [f"model.layers.{layer}.{part}.bias" for part in _PRODUCTS[name][1]]
        return None if self._weights.optional(names[0]) is None else torch.cat(list(map(self._tensor, names)))

    def _tensor(self, name: str) -> Tensor:
        return torch.from_numpy(self._weights[name]).to(self.device)
