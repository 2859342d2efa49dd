"""Products with frozen matrices, forwards and backwards: int8 on a CPU, and bfloat16 on a GPU."""

from collections.abc import Callable
from pathlib import Path
from typing import Any

import numpy as np
import torch
from numpy.typing import NDArray
from onnx import TensorProto

from fieldwise.core.atomic import replacing
from fieldwise.runtimes.onnx.graph import GraphBuilder
from fieldwise.runtimes.onnx.rotation import INNER_BLOCK, hadamard, rotate
from fieldwise.runtimes.sessions import open_session

Matrix = Callable[[], NDArray[np.float32]]  # [outputs, inputs], read only if it is needed
Product = Callable[[torch.Tensor], torch.Tensor]


def dense_product(matrix: Matrix, device: torch.device) -> Product:
    dtype = torch.float32 if device.type == "cpu" else torch.bfloat16
    weight = torch.from_numpy(matrix()).to(device, dtype)
    return lambda values: torch.nn.functional.linear(values.to(dtype), weight).float()


def int8_product(matrix: Matrix, stem: Path) -> Product:
    """On ONNX Runtime's kernel, on the calling thread. With AVX2 it is over twice as fast as PyTorch's float32."""
    paths = [stem.with_name(f"{stem.name}.{direction}.onnx") for direction in ("forward", "backward")]
    if not all(path.exists() for path in paths):
        weight = matrix()
        _write_graph(weight, paths[0])
        _write_graph(np.ascontiguousarray(weight.T), paths[1])
    sessions = [open_session(path, 1) for path in paths]
    return lambda values: _Int8Product.apply(values, *sessions)


class _Int8Product(torch.autograd.Function):  # type: ignore[misc]
    @staticmethod
    def forward(context: Any, values: torch.Tensor, forward: Any, backward: Any) -> torch.Tensor:
        context.session = backward
        return _run(forward, values)

    @staticmethod
    def backward(context: Any, gradient: torch.Tensor) -> tuple[torch.Tensor, None, None]:
        return _run(context.session, gradient), None, None


def _run(session: Any, values: torch.Tensor) -> torch.Tensor:
    return torch.from_numpy(session.run(None, {"values": values.detach().contiguous().numpy()})[0])


def _write_graph(weight: NDArray[np.float32], path: Path) -> None:
    width = weight.shape[1]
    block = hadamard(width, INNER_BLOCK)
    with path.with_suffix(".weights").open("wb") as file:
        graph = GraphBuilder(quantised=True, weights_file=file)
        rotated = graph.op("MatMul", graph.reshape("values", -1, len(block)), graph.constant(block))
        output = graph.linear(graph.activation(graph.reshape(rotated, -1, width)), rotate(weight, block), None)
    with replacing(path) as draft:  # last, so that a graph that exists has its weights
        draft.write_bytes(graph.serialize({"values": (TensorProto.FLOAT, ("tokens", width))}, [output]))
