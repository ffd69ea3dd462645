"""Questions about a graph. None changes it."""

from collections.abc import Iterable, Iterator, Mapping
from typing import Any

import onnx
from numpy.typing import NDArray
from onnx import numpy_helper

Types = Mapping[str, onnx.TypeProto.Tensor]


def opset_of(model: onnx.ModelProto) -> int:
    return max((o.version for o in model.opset_import if o.domain in ("", "ai.onnx")), default=0)


def all_graphs(graph: onnx.GraphProto) -> Iterator[onnx.GraphProto]:
    """The graph, and the bodies of its If and Loop nodes."""
    yield graph
    for node in graph.node:
        yield from bodies(node)


def bodies(node: onnx.NodeProto) -> Iterator[onnx.GraphProto]:
    for attribute in node.attribute:
        if attribute.HasField("g"):
            yield from all_graphs(attribute.g)


def reads(node: onnx.NodeProto) -> list[str]:
    inner = [name for body in bodies(node) for child in body.node for name in child.input]
    return [name for name in [*node.input, *inner] if name]


def producers(graph: onnx.GraphProto) -> dict[str, onnx.NodeProto]:
    return {name: node for node in graph.node for name in node.output}


def constant_value(graph: onnx.GraphProto, name: str) -> NDArray[Any] | None:
    stored = [tensor for tensor in graph.initializer if tensor.name == name]
    stored += [
        attribute.t
        for node in graph.node
        if node.op_type == "Constant" and node.output[0] == name
        for attribute in node.attribute
        if attribute.name == "value"
    ]
    return numpy_helper.to_array(stored[0]) if stored else None


def map_shape(tensor: onnx.TypeProto.Tensor | None) -> list[int] | None:
    """Channels, height and width, if all are known."""
    sizes = [] if tensor is None else [size.dim_value for size in tensor.shape.dim[1:]]
    return sizes if len(sizes) == 3 and all(sizes) else None


def data_tensors(graph: onnx.GraphProto, sources: Iterable[str]) -> set[str]:
    """Tensors that depend on the values of `sources`, not merely on their shape."""
    found = set(sources)
    for node in graph.node:
        if node.op_type not in ("Shape", "Size") and found.intersection(reads(node)):
            found.update(node.output)
    return found
