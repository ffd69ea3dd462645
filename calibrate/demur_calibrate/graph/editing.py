"""Small graph edits and queries. Edits change the graph that they are given."""

from collections.abc import Iterable, Mapping, Sequence
from typing import Any

import onnx

from demur_calibrate.graph.queries import all_graphs, reads


def copy_of(model: onnx.ModelProto) -> onnx.ModelProto:
    copy = onnx.ModelProto()
    copy.CopyFrom(model)
    return copy


def replace_all(field: Any, items: Iterable[Any]) -> None:
    items = list(items)
    del field[:]
    field.extend(items)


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
