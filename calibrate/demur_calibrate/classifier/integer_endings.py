"""Give a quantised classifier's ending as floats, with the scale that its integers stand for."""

import onnx

from demur.errors import DemurError
from demur_calibrate.graph import editing, queries
from demur_calibrate.graph.builder import Builder

_BYTES = (onnx.TensorProto.INT8, onnx.TensorProto.UINT8)
_RESHAPING = ("Identity", "Reshape", "Flatten", "Squeeze")


def dequantise_ending(model: onnx.ModelProto) -> None:
    graph, builder = model.graph, Builder("dequantised")
    nodes = []
    for node in graph.node:
        start = len(builder.nodes)
        if node.op_type == "QLinearSoftmax":  # in the open, it is cut off like any other
            softmax = builder.op("Softmax", builder.op("DequantizeLinear", *node.input[:3]))
            builder.op("QuantizeLinear", softmax, *node.input[3:], output=node.output[0])
        nodes += builder.nodes[start:] or [node]
    editing.replace_all(graph.node, nodes)
    for output in graph.output:
        if output.type.tensor_type.elem_type in _BYTES and (step := _step(graph, output.name)):
            output.name = builder.op("DequantizeLinear", output.name, *step)
            output.type.tensor_type.elem_type = onnx.TensorProto.FLOAT
            graph.node.append(builder.nodes[-1])
    if all(output.type.tensor_type.elem_type in _BYTES for output in graph.output):
        raise DemurError(
            "The model gives integers, and does not say what scores they stand for. "
            "Export it with its float logits as the output."
        )


def _step(graph: onnx.GraphProto, tensor: str) -> list[str]:
    """The scale and zero point: every quantising operator takes its output's last."""
    made_by = queries.producers(graph)
    while tensor in made_by and made_by[tensor].op_type in _RESHAPING:
        tensor = made_by[tensor].input[0]
    if tensor not in made_by or not made_by[tensor].op_type.startswith("Q"):
        return []
    inputs = list(made_by[tensor].input)
    stored = [queries.constant_value(graph, name) for name in inputs]
    scales = [
        at for at, value in enumerate(stored) if value is not None and value.dtype.kind == "f"
    ]
    return inputs[scales[-1] : scales[-1] + 2] if scales else []
