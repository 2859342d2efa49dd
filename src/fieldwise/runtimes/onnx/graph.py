"""A small builder for ONNX graphs whose linear layers are int8 or float32."""

from collections.abc import Mapping, Sequence
from pathlib import Path
from typing import Any, BinaryIO, NamedTuple

import numpy as np
import onnx
from numpy.typing import NDArray
from onnx import TensorProto, helper, numpy_helper

CONTRIB = "com.microsoft"
# The AVX2 kernel adds pairs of uint8 x int8 products in 16 bits, which full-range weights would saturate.
WEIGHT_LIMIT = 63
_PAGE = 4096


class Activation(NamedTuple):
    """A linear layer's input: [tokens, width], with a [tokens, 1] scale where it is quantised."""

    values: str
    scale: str | None


class GraphBuilder:
    """Collects nodes. Weight matrices go straight to `weights_file`, which the graph then refers to."""

    def __init__(self, *, quantised: bool = False, weights_file: BinaryIO | None = None) -> None:
        self._quantised = quantised
        self._weights_file = weights_file
        self._nodes: list[onnx.NodeProto] = []
        self._constants: list[TensorProto] = []

    def op(self, kind: str, *inputs: str, outputs: Sequence[str] = (), domain: str = "", **settings: Any) -> str:
        outputs = outputs or [f"{kind}_{len(self._nodes)}"]
        self._nodes.append(helper.make_node(kind, inputs, outputs, domain=domain, **settings))
        return outputs[0]

    def constant(self, value: Any, dtype: Any = np.float32) -> str:
        self._constants.append(numpy_helper.from_array(np.asarray(value, dtype), f"c{len(self._constants)}"))
        return self._constants[-1].name

    def reshape(self, values: str, *shape: int) -> str:
        return self.op("Reshape", values, self.constant(shape, np.int64))

    def activation(self, values: str) -> Activation:
        """Quantises each token by its own largest value, so that no token affects another."""
        if not self._quantised:
            return Activation(values, None)
        row = self.constant([1], np.int64)
        lowest = self.op("Neg", self.op("ReduceMin", values, row))
        peak = self.op("Max", self.op("ReduceMax", values, row), lowest, self.constant(1e-20))
        scale = self.op("Mul", peak, self.constant(1 / 127))
        per_row = self.reshape(scale, -1)
        middle = self.op("Expand", self.constant([128], np.uint8), self.op("Shape", per_row))
        return Activation(self.op("QuantizeLinear", values, per_row, middle, axis=0), scale)

    def product(self, given: Activation, weight: NDArray[np.float32]) -> str:
        """`given.values @ weight.T` for a weight of [outputs, inputs], without the tokens' scale."""
        if given.scale is None:
            return self.op("MatMul", given.values, self._matrix(weight.T))
        step = np.maximum(np.abs(weight).max(axis=1, keepdims=True), 1e-20) / WEIGHT_LIMIT
        levels = np.rint(weight / step).astype(np.int8)
        return self.op(
            "MatMulIntegerToFloat",
            given.values,
            self._matrix(levels.T),
            self.constant(1.0),
            self.constant(step[:, 0]),
            self.constant(128, np.uint8),
            domain=CONTRIB,
        )

    def linear(self, given: Activation, weight: NDArray[np.float32], bias: NDArray[np.float32] | None) -> str:
        values = self.product(given, weight)
        if given.scale is not None:
            values = self.op("Mul", values, given.scale)
        return values if bias is None else self.op("Add", values, self.constant(bias))

    def serialize(self, inputs: Mapping[str, tuple[int, Sequence[int | str] | None]], outputs: Sequence[str]) -> bytes:
        graph = helper.make_graph(
            self._nodes,
            "fieldwise",
            [helper.make_tensor_value_info(name, kind, shape) for name, (kind, shape) in inputs.items()],
            [helper.make_tensor_value_info(name, TensorProto.FLOAT, None) for name in outputs],
            self._constants,
        )
        opsets = [helper.make_opsetid("", 23), helper.make_opsetid(CONTRIB, 1)]
        return bytes(helper.make_model(graph, opset_imports=opsets, ir_version=10).SerializeToString())

    def _matrix(self, values: NDArray[Any]) -> str:
        file = self._weights_file
        assert file is not None
        file.write(bytes(-file.tell() % _PAGE))  # aligned, so that it can be mapped
        tensor = TensorProto(
            name=f"c{len(self._constants)}",
            dims=values.shape,
            data_type=helper.np_dtype_to_tensor_dtype(values.dtype),
            data_location=TensorProto.EXTERNAL,
        )
        place = {"location": Path(file.name).name, "offset": file.tell(), "length": values.nbytes}
        for key, value in place.items():
            tensor.external_data.add(key=key, value=str(value))
        file.write(np.ascontiguousarray(values).data)
        self._constants.append(tensor)
        return tensor.name
