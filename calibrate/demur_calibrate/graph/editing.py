"""Small graph edits and queries. Edits change the graph that they are given."""

from collections.abc import Iterable, Iterator, Mapping, Sequence
from typing import Any

import onnx
from numpy.typing import NDArray
from onnx import numpy_helper

Types = Mapping[str, onnx.TypeProto.Tensor]


def opset_of(model: onnx.ModelProto) -> int:
    return max((o.version for o in model.opset_import if o.domain in ("", "ai.onnx")), default=0)


def copy_of(model: onnx.ModelProto) -> onnx.ModelProto:
    copy = onnx.ModelProto()
    copy.CopyFrom(model)
    return copy


def replace_all(field: Any, items: Iterable[Any]) -> None:
    items = list(items)
    del field[:]
    field.extend(items)


def all_graphs(graph: onnx.GraphProto) -> Iterator[onnx.GraphProto]:
    """The graph, and the bodies of its If and Loop nodes."""
    yield graph
    for node in graph.node:
        yield from _bodies(node)


def _bodies(node: onnx.NodeProto) -> Iterator[onnx.GraphProto]:
    for attribute in node.attribute:
        if attribute.HasField("g"):
            yield from all_graphs(attribute.g)


def reads(node: onnx.NodeProto) -> list[str]:
    inner = [name for body in _bodies(node) for child in body.node for name in child.input]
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


def converts_bytes(graph: onnx.GraphProto, node: onnx.NodeProto, op: str, types: Types) -> bool:
    """Whether the node is this QuantizeLinear or DequantizeLinear, of uint8 with one scale."""
    if node.op_type != op or node.domain:
        return False
    stored = types.get(node.output[0] if op == "QuantizeLinear" else node.input[0])
    scale = constant_value(graph, node.input[1])
    unsigned = stored is not None and stored.elem_type == onnx.TensorProto.UINT8
    return unsigned and scale is not None and scale.size == 1


def rename(graph: onnx.GraphProto, names: Mapping[str, str]) -> None:
    for body in all_graphs(graph):
        for node in body.node:
            node.input[:] = [names.get(name, name) for name in node.input]
            node.output[:] = [names.get(name, name) for name in node.output]
        for values in (body.input, body.output, body.initializer, body.value_info):
            for value in values:
                value.name = names.get(value.name, value.name)


def keep_outputs(graph: onnx.GraphProto, outputs: Sequence[onnx.ValueInfoProto]) -> None:
    """Make these the outputs, and drop what they do not need: ONNX Runtime would run it."""
    replace_all(graph.output, outputs)
    needed = {output.name for output in outputs}
    given = {value.name for value in graph.input}
    for position in reversed(range(len(graph.node))):
        node = graph.node[position]
        if needed.intersection(node.output) - given:
            needed.update(reads(node))
        else:
            del graph.node[position]
    for values in (graph.initializer, graph.input):
        for position in reversed(range(len(values))):
            if values[position].name not in needed:
                del values[position]
    del graph.value_info[:]


def cut(
    model: onnx.ModelProto,
    inputs: Sequence[onnx.ValueInfoProto],
    outputs: Sequence[onnx.ValueInfoProto],
) -> onnx.ModelProto:
    """A copy of the part of a model between these tensors."""
    part = copy_of(model)
    replace_all(part.graph.input, inputs)
    keep_outputs(part.graph, outputs)
    return part


def data_tensors(graph: onnx.GraphProto, sources: Iterable[str]) -> set[str]:
    """Tensors that depend on the values of `sources`, not merely on their shape."""
    found = set(sources)
    for node in graph.node:
        if node.op_type not in ("Shape", "Size") and found.intersection(reads(node)):
            found.update(node.output)
    return found


def strip_provenance(model: onnx.ModelProto) -> None:
    """Exporters leave stack traces, with local paths, in doc strings and metadata."""
    holders: list[Any] = [model]
    for function in model.functions:
        holders += [function, *function.node]
    for graph in all_graphs(model.graph):
        graph.name = "demur"
        holders += [graph, *graph.node, *graph.input, *graph.output]
        holders += [*graph.initializer, *graph.value_info]
    for holder in holders:
        holder.ClearField("doc_string")
        holder.ClearField("metadata_props")
