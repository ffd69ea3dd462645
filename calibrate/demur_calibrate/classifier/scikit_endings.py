"""Rewrite the endings that scikit-learn's converter writes, in operators that run everywhere."""

import numpy as np
import onnx
from onnx import helper

from demur_calibrate.graph import editing, queries
from demur_calibrate.graph.builder import Builder

_DOMAIN = "ai.onnx.ml"
_TRANSFORMS = {b"SOFTMAX": "Softmax", b"LOGISTIC": "Sigmoid", b"NONE": "Identity"}


def take_class_names(model: onnx.ModelProto) -> list[str] | None:
    """The labels that the model gives its outputs, unless they count from 0. A ZipMap, which pairs
    them with the probabilities, is removed."""
    graph, names = model.graph, list[str]()
    for node in [node for node in graph.node if node.domain == _DOMAIN]:
        lists = [helper.get_attribute_value(a) for a in node.attribute if "classlabels" in a.name]
        if node.op_type == "ArrayFeatureExtractor":
            stored = queries.constant_value(graph, node.input[0])
            lists = [] if stored is None or stored.dtype.kind == "f" else [stored.ravel().tolist()]
        for labels in lists:
            names = [x.decode(errors="replace") if isinstance(x, bytes) else str(x) for x in labels]
        if node.op_type == "ZipMap":
            node.CopyFrom(helper.make_node("Identity", node.input, node.output))
            del graph.value_info[:]
            for output in graph.output:
                if output.type.HasField("sequence_type"):
                    output.CopyFrom(helper.make_tensor_value_info(output.name, 1, None))
    return None if names == [str(at) for at in range(len(names))] else names


def in_plain_operators(model: onnx.ModelProto) -> None:
    """A layer that is hidden in one of these nodes could be neither tapped nor attacked."""
    nodes: list[onnx.NodeProto] = []
    for at, node in enumerate(model.graph.node):
        builder = Builder(f"scikit{at}", queries.opset_of(model))
        if node.domain == _DOMAIN:
            _rewrite(builder, node)
        for new in builder.nodes:
            new.name = ""  # they are the classifier's, not ours
        nodes += [node] if not builder.nodes or len(node.output) > 1 else []
        nodes += builder.nodes
        model.graph.initializer.extend(builder.constants)
    editing.replace_all(model.graph.node, nodes)


def _rewrite(builder: Builder, node: onnx.NodeProto) -> None:
    values = {a.name: helper.get_attribute_value(a) for a in node.attribute}
    x, output = node.input[0], node.output[-1]
    transform = _TRANSFORMS.get(values.get("post_transform", b"NONE"))
    if node.op_type == "LinearClassifier" and transform and len(values.get("intercepts", ())) > 1:
        weights = np.reshape(values["coefficients"], (len(values["intercepts"]), -1)).T
        builder.op(transform, builder.affine(x, weights, values["intercepts"]), output=output)
        node.output[-1] = f"{builder.scope}unread"  # the node stays for its label, which is cut
    elif node.op_type == "Normalizer" and values.get("norm") == b"L1":
        builder.op("Div", x, builder.reduce("ReduceSum", builder.op("Abs", x)), output=output)
    elif node.op_type == "Scaler":
        builder.op("Mul", builder.op("Sub", x, values["offset"]), values["scale"], output=output)
