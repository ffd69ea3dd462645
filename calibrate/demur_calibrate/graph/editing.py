"""Graph edits. Those that return a model leave the old one to be freed, since protobuf never
gives back the memory of a message that is edited in place.
"""

from collections.abc import Iterable, Mapping, Sequence
from typing import Any

import onnx
import onnx_ir as ir

from demur_calibrate.graph import queries
from demur_calibrate.graph.queries import all_graphs


def copy_of(model: onnx.ModelProto) -> onnx.ModelProto:
    copy = onnx.ModelProto()
    copy.CopyFrom(model)
    return copy


def replace_all(field: Any, items: Iterable[Any]) -> None:
    items = list(items)
    del field[:]
    field.extend(items)


def drop_unread(graph: onnx.GraphProto) -> None:
    """Remove the nodes and constants that no output needs. The nodes must be in order."""
    needed = {output.name for output in graph.output}
    for position in reversed(range(len(graph.node))):
        if needed.intersection(graph.node[position].output):
            needed.update(queries.reads(graph.node[position]))
        else:
            del graph.node[position]
    for position in reversed(range(len(graph.initializer))):
        if graph.initializer[position].name not in needed:
            del graph.initializer[position]


def sort_nodes(model: onnx.ModelProto) -> None:
    """ONNX Runtime's float16 converter leaves them out of order, which only it forgives."""
    edited = ir.from_proto(model)
    before = list(edited.graph)
    edited.graph.sort()
    if list(edited.graph) != before:
        replace_all(model.graph.node, ir.to_proto(edited).graph.node)


def in_float32(model: onnx.ModelProto) -> onnx.ModelProto:
    """A copy with no float16 in it, and no Cast between a weight and its layer."""
    model = copy_of(model)
    graph, half, single = model.graph, onnx.TensorProto.FLOAT16, onnx.TensorProto.FLOAT
    attributes = [attribute for node in graph.node for attribute in node.attribute]
    for tensor in (*graph.initializer, *(attribute.t for attribute in attributes)):
        if tensor.data_type == half:
            values = onnx.numpy_helper.to_array(tensor).astype("float32")
            tensor.CopyFrom(onnx.numpy_helper.from_array(values, tensor.name))
    for attribute in attributes:
        if attribute.name == "to" and attribute.i == half:
            attribute.i = single
    weights = {
        tensor.name: tensor.name for tensor in graph.initializer if tensor.data_type == single
    }
    for node in graph.node:
        node.input[:] = [weights.get(name, name) for name in node.input]
        if (
            node.op_type == "Cast"
            and node.input[0] in weights
            and any(a.name == "to" and a.i == single for a in node.attribute)
        ):
            weights[node.output[0]] = node.input[0]
    return cut(model, graph.output)


def renamed(model: onnx.ModelProto, names: Mapping[str, str]) -> onnx.ModelProto:
    """With these tensors renamed, in If and Loop bodies too. Do not use `model` afterwards."""
    edited = ir.from_proto(model)
    for graph in edited.graphs():
        values = ir.convenience.create_value_mapping(graph, include_subgraphs=False)
        for name in names.keys() & values.keys():
            if values[name].graph is graph:
                values[name].name = names[name]
    return _to_proto(edited)


def cut(
    model: onnx.ModelProto,
    outputs: Sequence[onnx.ValueInfoProto],
    inputs: Sequence[onnx.ValueInfoProto] | None = None,
) -> onnx.ModelProto:
    """A copy with only what these outputs need, since ONNX Runtime would run the rest too.

    It starts from those of `inputs` that it reads; by default, from the model's own.
    """
    part, inputs = ir.from_proto(model), model.graph.input if inputs is None else inputs
    whole, known = part.graph, ir.convenience.create_value_mapping(part.graph)
    whole.sort()  # some tools write nodes out of order; nodes in order stay where they are
    inputs = [value for value in inputs if value.name in known]
    part.graph = ir.convenience.extract(whole, [v.name for v in inputs], [v.name for v in outputs])
    # `extract` gives the constants in any order, and one seed must give one file.
    for name in whole.initializers:
        if name in part.graph.initializers:
            part.graph.initializers[name] = part.graph.initializers.pop(name)
    read = {value.name for value in part.graph.inputs if value.uses() or value.is_graph_output()}
    result = _to_proto(part)
    replace_all(result.graph.input, [value for value in inputs if value.name in read])
    replace_all(result.graph.output, outputs)
    return result


def _to_proto(model: ir.Model) -> onnx.ModelProto:
    proto = ir.to_proto(model)
    del proto.graph.value_info[:]  # an edit may have made these shapes untrue
    for body in queries.all_graphs(proto.graph):  # onnx-ir also declares every constant
        constants = {tensor.name for tensor in body.initializer}
        replace_all(body.value_info, [v for v in body.value_info if v.name not in constants])
    return proto


def strip_provenance(model: onnx.ModelProto) -> None:
    """Exporters leave stack traces, with local paths, in doc strings and metadata.

    onnx-ir's pass for this leaves those of the model and of its tensors.
    """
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
