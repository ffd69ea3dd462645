"""Rewrites of the taps that keep their values and save time in ONNX Runtime's CPU provider."""

import numpy as np
import onnx

from demur.card import Precision
from demur_calibrate.graphs import editing
from demur_calibrate.graphs.builder import PREFIX, Builder
from demur_calibrate.graphs.taps import DEPTHS

_LARGEST_WINDOW = 16 * 16  # a GPU gives each window one thread
_LAST_POOLING_OPSET = 18  # after it, older CUDA providers have no AveragePool


def tune_taps(model: onnx.ModelProto, precision: Precision) -> None:
    graph = model.graph
    if precision in ("fp32", "int8") and any(map(_pools_a_tap, graph.node)):
        inferred = onnx.shape_inference.infer_shapes(model).graph.value_info
        types = {value.name: value.type.tensor_type for value in inferred}
        made_by = editing.producers(graph)
        blocks = precision == "fp32" and editing.opset_of(model) <= _LAST_POOLING_OPSET
        nodes: list[onnx.NodeProto] = []
        for node in graph.node:
            builder = Builder(f"tuned{len(nodes)}")
            if _pools_a_tap(node) and (shape := _map_shape(types.get(node.input[0]))):
                source = made_by[node.input[0]]
                if _dequantises_bytes(graph, source, types):
                    _sum_as_integers(builder, source, shape, node.output[0])
                elif blocks and shape[1] * shape[2] <= _LARGEST_WINDOW:
                    _pool_in_blocks(builder, node.input[0], shape, node.output[0])
            nodes += builder.nodes or [node]
            graph.initializer.extend(builder.constants)
        editing.replace_all(graph.node, nodes)
    _read_depths_while_cached(graph)


def _pools_a_tap(node: onnx.NodeProto) -> bool:
    return node.op_type == "GlobalAveragePool" and node.name.startswith(PREFIX)


def _map_shape(tensor: onnx.TypeProto.Tensor | None) -> list[int] | None:
    """Channels, height and width, if all are known."""
    sizes = [] if tensor is None else [size.dim_value for size in tensor.shape.dim[1:]]
    return sizes if len(sizes) == 3 and all(sizes) else None


def _dequantises_bytes(
    graph: onnx.GraphProto, node: onnx.NodeProto, types: dict[str, onnx.TypeProto.Tensor]
) -> bool:
    if node.op_type != "DequantizeLinear" or node.domain or node.input[0] not in types:
        return False
    scale = editing.constant_value(graph, node.input[1])
    unsigned = types[node.input[0]].elem_type == onnx.TensorProto.UINT8
    return unsigned and scale is not None and scale.size == 1


def _sum_as_integers(
    builder: Builder, dequantising: onnx.NodeProto, shape: list[int], output: str
) -> None:
    """INT8 convolutions run channels last. A product with ones reads their bytes as they lie,
    where pooling would first transpose the map and turn it into floats."""
    channels, places = shape[0], shape[1] * shape[2]
    stored, *scale_and_zero = dequantising.input
    rows = builder.reshape(builder.op("Transpose", stored, perm=[0, 2, 3, 1]), -1, places, channels)
    ones, zero = builder.constant(np.ones((1, places)), np.uint8), builder.constant(0, np.uint8)
    means = builder.op(
        "MatMul",
        builder.op("DequantizeLinear", ones, 1 / places, zero),
        builder.op("DequantizeLinear", rows, *scale_and_zero),
    )
    builder.reshape(means, -1, channels, 1, 1, output=output)


def _pool_in_blocks(builder: Builder, tensor: str, shape: list[int], output: str) -> None:
    """Unlike the global form, this moves into the blocked layout from outside it. With every tap
    in that layout, they leave it together, in one node instead of one each."""
    builder.op("AveragePool", tensor, output=output, kernel_shape=shape[1:])


def _read_depths_while_cached(graph: onnx.GraphProto) -> None:
    """ONNX Runtime schedules depth first, from the last node back. With all that follows from the
    taps at the end, it pools each map as soon as it is made, not after the classifier has run."""
    late = editing.data_tensors(graph, [DEPTHS])
    editing.replace_all(graph.node, sorted(graph.node, key=lambda node: node.output[0] in late))
