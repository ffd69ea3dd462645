"""Write ONNX nodes by hand, which keeps to operators that run everywhere."""

from collections.abc import Iterable, Mapping, Sequence
from typing import Any

import numpy as np
import onnx
from numpy.typing import ArrayLike, DTypeLike
from onnx import helper, numpy_helper

OPSET, IR_VERSION = 17, 8
PREFIX = "demur/"  # of every node and inner tensor that we add
LOWEST = float(np.finfo(np.float32).min)
Shape = Sequence[int | str]


class Builder:
    """Collects nodes. Tensors are names; any other input becomes a float32 constant."""

    def __init__(self, scope: str, opset: int = OPSET) -> None:
        self.scope, self.opset = f"{PREFIX}{scope}/", opset
        self.nodes: list[onnx.NodeProto] = []
        self.constants: list[onnx.TensorProto] = []

    def constant(self, value: ArrayLike, dtype: DTypeLike = np.float32, name: str = "") -> str:
        name = name or f"{self.scope}constant{len(self.constants)}"
        self.constants.append(numpy_helper.from_array(np.asarray(value, dtype), name))
        return name

    def integers(self, *values: int) -> str:
        return self.constant(values, np.int64)

    def op(
        self, op_type: str, *inputs: str | ArrayLike, output: str = "", **attributes: Any
    ) -> str:
        name = f"{self.scope}{op_type}{len(self.nodes)}"
        names = [value if isinstance(value, str) else self.constant(value) for value in inputs]
        self.nodes.append(helper.make_node(op_type, names, [output or name], name, **attributes))
        return output or name

    def reduce(self, op_type: str, x: str, *axes: int, keep: bool = True) -> str:
        axes = axes or (1,)
        if op_type == "ReduceSum" or self.opset >= 18:
            return self.op(op_type, x, self.integers(*axes), keepdims=int(keep))
        return self.op(op_type, x, axes=axes, keepdims=int(keep))

    def reshape(self, x: str, *shape: int, output: str = "") -> str:
        return self.op("Reshape", x, self.integers(*shape), output=output)

    def concat(self, parts: Sequence[str]) -> str:
        return parts[0] if len(parts) == 1 else self.op("Concat", *parts, axis=1)

    def affine(self, x: str, weights: ArrayLike, bias: ArrayLike) -> str:
        return self.op("Gemm", x, weights, bias)

    def top(self, x: str, count: int) -> tuple[str, str]:
        """The largest values of each row, in order, and their indices.

        Read both: ONNX Runtime 1.16 can lay an output that nothing reads over a live tensor, which
        silently changes every run but the first.
        """
        values = self.op("TopK", x, self.integers(count))
        self.nodes[-1].output.append(f"{values}/indices")
        return values, f"{values}/indices"

    def log_sum_exp(self, x: str) -> str:
        """log(sum(exp(x))) of each row, N x 1.

        TensorRT's ReduceLogSumExp would overflow, since it does not take off the largest value.
        """
        largest = self.reduce("ReduceMax", x)
        return self.op("Add", self.reduce("ReduceLogSumExp", self.op("Sub", x, largest)), largest)

    def add_to(self, graph: onnx.GraphProto, position: int | None = None) -> None:
        """At the end, or just here: ONNX Runtime's schedule follows the order of the nodes, which
        sorting them into place would change."""
        start = len(graph.node) if position is None else position
        for offset, node in enumerate(self.nodes):
            graph.node.insert(start + offset, node)
        graph.initializer.extend(self.constants)

    def inputs_read(self, names: Iterable[str]) -> list[str]:
        """Those of these tensors that some node reads."""
        read = {name for node in self.nodes for name in node.input}
        return [name for name in names if name in read]

    def model(
        self, widths: Mapping[str, int], outputs: Sequence[onnx.ValueInfoProto]
    ) -> onnx.ModelProto:
        """A model of these nodes, whose inputs are those of `widths` that they read."""
        inputs = [declare(name, ["N", widths[name]]) for name in self.inputs_read(widths)]
        return helper.make_model(
            helper.make_graph(self.nodes, "demur", inputs, outputs, self.constants),
            opset_imports=[helper.make_opsetid("", self.opset)],
            ir_version=IR_VERSION,
        )


def declare(name: str, shape: Shape, dtype: DTypeLike = np.float32) -> onnx.ValueInfoProto:
    element = helper.np_dtype_to_tensor_dtype(np.dtype(dtype))
    return helper.make_tensor_value_info(name, element, list(shape))
