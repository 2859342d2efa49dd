"""The limit: a model's int8 matrix products alone, with no attention, norms, activations or quantising."""

from typing import Any

import numpy as np
import onnxruntime
from onnx import TensorProto, helper, numpy_helper

from fieldwise.runtimes.onnx.architecture import read_architecture
from fieldwise.runtimes.onnx.graph import CONTRIB, WEIGHT_LIMIT


class BareProducts:
    """Every matrix has weights of its own, so that they stream from memory as a model's do.

    Only the work that an answer needs is done: from the exit layer on, only keys and values for the tokens that exit,
    and from the last layer's attention on, only the rows that are read.
    """

    def __init__(self, config: dict[str, Any], threads: int, pass_tokens: int, exit_layer: int | None) -> None:
        shape = read_architecture(config)
        hidden, inner = shape.hidden, config["intermediate_size"]
        queries, keys = shape.heads * shape.head_width, shape.key_heads * shape.head_width
        before = [(hidden, queries), (hidden, keys), (hidden, keys)]
        after = [(queries, hidden), (hidden, inner), (hidden, inner), (inner, hidden)]
        lower = min(exit_layer or shape.exit_layer, shape.layers - 1)
        upper = shape.layers - 1 - lower
        self._every_token = _Products([*(before + after) * lower, *before, *before[1:] * upper], threads)
        self._live_only = _Products([*after, before[0]] * upper, threads) if upper else None
        self._read_only = _Products([*after, (hidden, shape.vocabulary_size)], threads)
        self._pass_tokens = pass_tokens
        self(pass_tokens, 32, 32)

    def __call__(self, tokens: int, live: int, reads: int) -> dict[str, Any]:
        """Uses the fewest passes that hold `tokens`, however many the engine took. `live` of them do not exit early."""
        for products, count in ((self._every_token, tokens), (self._live_only, live), (self._read_only, reads)):
            for rows in np.array_split(np.arange(count), -(-count // self._pass_tokens)) if products else ():
                products.run(len(rows))
        return {"tokens": tokens, "passes": -(-tokens // self._pass_tokens)}


class _Products:
    def __init__(self, shapes: list[tuple[int, int]], threads: int) -> None:
        """`shapes` has each matrix's inputs and outputs."""
        random = np.random.default_rng(0)
        most = max(inputs * outputs for inputs, outputs in shapes)
        levels = random.integers(-WEIGHT_LIMIT, WEIGHT_LIMIT + 1, most + 64 * len(shapes), np.int8)
        self._noise = random.integers(0, 256, 1 << 23, np.uint8)
        self._widths = sorted({inputs for inputs, _ in shapes})
        constants = {"one": np.float32(1), "middle": np.uint8(128), "from": np.array([0, 0]), "to": np.array([1, 1])}
        nodes, placeholders, weights = [], [], {}
        for index, (inputs, outputs) in enumerate(shapes):
            name, step = f"weights{index}", f"step{outputs}"
            # The session packs a copy of each of these overlapping views.
            view = levels[64 * index :][: inputs * outputs].reshape(inputs, outputs)
            weights[name] = onnxruntime.OrtValue.ortvalue_from_numpy(view)
            placeholder = TensorProto(
                name=name, dims=view.shape, data_type=TensorProto.INT8, data_location=TensorProto.EXTERNAL
            )
            placeholder.external_data.add(key="location", value="in-memory")
            placeholders.append(placeholder)
            constants[step] = np.full(outputs, 0.01, np.float32)
            operands = [f"rows{inputs}", name, "one", step, "middle"]
            nodes.append(helper.make_node("MatMulIntegerToFloat", operands, [f"product{index}"], domain=CONTRIB))
            # Keeping one number lets the next product reuse this one's memory.
            nodes.append(helper.make_node("Slice", [f"product{index}", "from", "to"], [f"kept{index}"]))
        graph = helper.make_graph(
            nodes,
            "products",
            [helper.make_tensor_value_info(f"rows{n}", TensorProto.UINT8, ["tokens", n]) for n in self._widths],
            [helper.make_tensor_value_info(f"kept{i}", TensorProto.FLOAT, None) for i in range(len(shapes))],
            [*placeholders, *(numpy_helper.from_array(np.asarray(value), name) for name, value in constants.items())],
        )
        opsets = [helper.make_opsetid("", 23), helper.make_opsetid(CONTRIB, 1)]
        options = onnxruntime.SessionOptions()
        options.intra_op_num_threads, options.enable_mem_pattern = threads, False
        options.graph_optimization_level = onnxruntime.GraphOptimizationLevel.ORT_DISABLE_ALL
        options.add_session_config_entry("session.force_spinning_stop", "1")
        options.add_external_initializers(list(weights), list(weights.values()))
        model = helper.make_model(graph, opset_imports=opsets, ir_version=10).SerializeToString()
        self._session = onnxruntime.InferenceSession(model, options, providers=["CPUExecutionProvider"])

    def run(self, tokens: int) -> None:
        self._session.run(None, {f"rows{n}": self._noise[: tokens * n].reshape(tokens, n) for n in self._widths})
