"""Rewrites of a guard that keep its values and save time in ONNX Runtime's CPU provider."""

import numpy as np
import onnx

from demur.format.card import Precision
from demur_calibrate.graph import editing, queries
from demur_calibrate.graph.builder import PREFIX, Builder
from demur_calibrate.tensor_names import DEPTHS

_LARGEST_WINDOW = 16 * 16  # a GPU gives each window one thread
_LAST_POOLING_OPSET = 18  # after it, older CUDA providers have no AveragePool


def tune(model: onnx.ModelProto, precision: Precision) -> None:
    if precision in ("fp32", "int8"):
        inferred = onnx.shape_inference.infer_shapes(model).graph.value_info
        types = {value.name: value.type.tensor_type for value in inferred}
        blocks = precision == "fp32" and queries.opset_of(model) <= _LAST_POOLING_OPSET
        _tune_pooling(model.graph, types, blocks)
    _give_logits_at_once(model.graph)
    _read_depths_while_cached(model.graph)


def _tune_pooling(graph: onnx.GraphProto, types: queries.Types, blocks: bool) -> None:
    made_by = queries.producers(graph)
    nodes: list[onnx.NodeProto] = []
    for node in graph.node:
        builder = Builder(f"tuned{len(nodes)}")
        pools_a_tap = node.op_type == "GlobalAveragePool" and node.name.startswith(PREFIX)
        if pools_a_tap and (shape := queries.map_shape(types.get(node.input[0]))):
            source = made_by[node.input[0]]
            if _reads_bytes(graph, source, types):
                _sum_as_integers(builder, source, shape, node.output[0])
            elif blocks and shape[1] * shape[2] <= _LARGEST_WINDOW:
                _pool_in_blocks(builder, node.input[0], shape, node.output[0])
        nodes += builder.nodes or [node]
        graph.initializer.extend(builder.constants)
    editing.replace_all(graph.node, nodes)


def _reads_bytes(graph: onnx.GraphProto, node: onnx.NodeProto, types: queries.Types) -> bool:
    """Whether it is a DequantizeLinear of uint8, with one scale."""
    if node.op_type != "DequantizeLinear" or node.domain:
        return False
    stored, scale = types.get(node.input[0]), queries.constant_value(graph, node.input[1])
    unsigned = stored is not None and stored.elem_type == onnx.TensorProto.UINT8
    return unsigned and scale is not None and scale.size == 1


def _sum_as_integers(
    builder: Builder, dequantising: onnx.NodeProto, shape: list[int], output: str
) -> None:
    """INT8 convolutions run channels last. A product with ones reads their bytes as they lie,
    where pooling would first transpose the map and turn it into floats."""
    channels, places = shape[0], shape[1] * shape[2]
    stored, *scale_and_zero = dequantising.input
    rows = builder.reshape(builder.op("Transpose", stored, perm=[0, 2, 3, 1]), -1, places, channels)
    ones, zero = builder.constant(np.ones((1, 1, places)), np.uint8), builder.constant(0, np.uint8)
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


def _give_logits_at_once(graph: onnx.GraphProto) -> None:
    """ONNX Runtime keeps an Identity that makes an output which other nodes read too."""
    made_by = queries.producers(graph)
    last = made_by["logits"]
    readers = [node for node in graph.node if last.input[0] in queries.reads(node)]
    if last.op_type == "Identity" and len(readers) == 1 and (source := made_by.get(last.input[0])):
        source.output[list(source.output).index(last.input[0])] = "logits"
        graph.node.remove(last)


def _read_depths_while_cached(graph: onnx.GraphProto) -> None:
    """ONNX Runtime schedules depth first, from the last node back. With all that follows from the
    taps at the end, it pools each map as soon as it is made, not after the classifier has run."""
    late = queries.data_tensors(graph, [DEPTHS])
    editing.replace_all(graph.node, sorted(graph.node, key=lambda node: node.output[0] in late))
