"""Speed up an INT8 network's first convolution in ONNX Runtime's CPU provider, bit for bit.

The fast integer kernel needs channels in fours, and an image has three. Four neighbouring pixels
are twelve channels, so a convolution that steps four pixels at a time qualifies. It makes all the
outputs of those four pixels at once. In the channels-last layout, neither regrouping moves a byte.
"""

import math
from typing import Any

import numpy as np
import onnx
from numpy.typing import NDArray

from demur_calibrate.graph import queries
from demur_calibrate.graph.builder import Builder

_PIXELS = 4
_MOST_WORK = 2  # times the layer's multiply-adds; only a wide kernel, like ResNet's, stays below
_LARGEST_WEIGHT = 64  # larger ones overflow without VNNI, by amounts that depend on their order
Constants = list[NDArray[Any]]  # a DequantizeLinear's values, scale and zero point


def regroup_stem(model: onnx.ModelProto, types: queries.Types) -> None:
    """Leaves any other first layer as it is. The nodes replaced stay behind, unread."""
    graph = model.graph
    conv = next((node for node in graph.node if node.op_type == "Conv"), None)
    if conv is None:
        return
    made_by = queries.producers(graph)
    source = made_by.get(conv.input[0])
    sink = next((node for node in graph.node if conv.output[0] in node.input), None)
    stored = [_quantised_constant(graph, made_by.get(name)) for name in conv.input[1:]]
    before, after = (queries.map_shape(types.get(n)) for n in (conv.input[0], conv.output[0]))
    if not (source and sink and before and after and all(stored)):
        return
    attributes = {a.name: onnx.helper.get_attribute_value(a) for a in conv.attribute}
    down, across = attributes.get("strides", (1, 1))
    top, left, bottom, _ = attributes.get("pads", (0, 0, 0, 0))
    weights, *weight_steps = stored[0]
    if not (
        queries.converts_bytes(graph, source, "DequantizeLinear", types)
        and queries.converts_bytes(graph, sink, "QuantizeLinear", types)
        and attributes.get("auto_pad", b"NOTSET") == b"NOTSET"
        and attributes.get("dilations", [1, 1]) == [1, 1]
        and before[0] == weights.shape[1] == 3
        and np.abs(weights.astype(int)).max() <= _LARGEST_WEIGHT
        and before[2] == after[2] * across
        and before[2] % _PIXELS == 0
        and across == _PIXELS // 2
    ):
        return
    groups_left = math.ceil(left / _PIXELS)
    wide = _for_pixel_groups(weights, across, groups_left * _PIXELS - left)
    copies = len(wide) // len(weights)
    if wide.size > _MOST_WORK * copies * weights.size:
        return

    builder = Builder("stem")

    def repeated(constants: Constants) -> list[str]:
        tiled = (np.tile(c, copies) if c.size > 1 else c for c in constants)
        return [builder.constant(values, values.dtype) for values in tiled]

    image = _regrouped(builder, conv.input[0], before[1], before[2] // _PIXELS, 3 * _PIXELS)
    parameters = [[builder.constant(wide, wide.dtype), *repeated(weight_steps)]]
    parameters += map(repeated, stored[1:])
    sums = builder.op(
        "Conv",
        _quantised(builder, image, like=source),
        *(builder.op("DequantizeLinear", *names, axis=0) for names in parameters),
        strides=[down, 1],
        pads=[top, groups_left, bottom, wide.shape[3] - 1 - groups_left],
    )
    channels, height, width = after
    sink.input[0] = _regrouped(builder, _quantised(builder, sums, sink), height, width, channels)
    builder.add_to(graph, list(graph.node).index(sink))


def _quantised_constant(graph: onnx.GraphProto, node: onnx.NodeProto | None) -> Constants:
    """Empty unless it is symmetric, with one scale in all or one for each output channel."""
    if node is None or node.op_type != "DequantizeLinear" or len(node.input) != 3:
        return []
    found = [v for name in node.input if (v := queries.constant_value(graph, name)) is not None]
    if len(found) != 3 or found[2].any() or len(found[0]) == 1:
        return []
    by_output = any(a.name == "axis" and a.i == 0 for a in node.attribute)
    return found if found[1].size == 1 or (by_output and found[1].ndim == 1) else []


def _for_pixel_groups(weights: NDArray[Any], stride: int, offset: int) -> NDArray[Any]:
    """One shifted copy of the filters for each output that a group of pixels makes."""
    filters, channels, height, width = weights.shape
    starts = range(offset, offset + _PIXELS, stride)
    groups = math.ceil((starts[-1] + width) / _PIXELS)
    wide = np.zeros((len(starts), filters, channels, height, groups * _PIXELS), weights.dtype)
    for copy, start in enumerate(starts):
        wide[copy, ..., start : start + width] = weights
    by_pixel = wide.reshape(-1, channels, height, groups, _PIXELS).transpose(0, 4, 1, 2, 3)
    return by_pixel.reshape(-1, _PIXELS * channels, height, groups)


def _quantised(builder: Builder, tensor: str, like: onnx.NodeProto) -> str:
    """Providers pick integer kernels by this pair. OpenVINO needs the two to be adjacent."""
    stored = builder.op("QuantizeLinear", tensor, *like.input[1:])
    return builder.op("DequantizeLinear", stored, *like.input[1:])


def _regrouped(builder: Builder, tensor: str, height: int, width: int, channels: int) -> str:
    channels_last = builder.op("Transpose", tensor, perm=[0, 2, 3, 1])
    rows = builder.reshape(channels_last, -1, height, width, channels)
    return builder.op("Transpose", rows, perm=[0, 3, 1, 2])
