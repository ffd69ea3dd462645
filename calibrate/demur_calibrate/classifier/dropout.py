"""Feinman et al.'s dropout uncertainty, inside the graph.

U(x) is the variance of the softmax over PASSES dropout masks, averaged over the classes. The masks
are constants, so two calls agree, and only the nodes after the first dropout are repeated.
"""

from collections.abc import Mapping
from dataclasses import dataclass

import numpy as np
import onnx

from demur_calibrate.graph import queries
from demur_calibrate.graph.builder import Builder
from demur_calibrate.graph.running import TensorType

SITE_DOMAIN = "demur"
PASSES = 50
SUBSTITUTE_RATE = 0.5  # on the penultimate layer of a network that has no dropout


@dataclass(frozen=True)
class DropoutSite:
    rate: float
    channels: bool = False


def take_sites(model: onnx.ModelProto) -> dict[str, DropoutSite]:
    """Turn each dropout node into an Identity. Returns the sites by the tensor that they give."""
    sites = {}
    for node in model.graph.node:
        if node.op_type != "Dropout" and node.domain != SITE_DOMAIN:
            continue
        settings = {a.name: onnx.helper.get_attribute_value(a) for a in node.attribute}
        rate = settings.get("rate", settings.get("ratio", 0.5))
        if len(node.input) > 1 and node.input[1]:
            rate = queries.constant_value(model.graph, node.input[1])
        if rate is not None and 0 < rate < 1:
            sites[node.output[0]] = DropoutSite(float(rate), bool(settings.get("channels")))
        node.CopyFrom(onnx.helper.make_node("Identity", node.input[:1], node.output[:1], node.name))
    return sites


def repeats_only_dense_layers(graph: onnx.GraphProto, sites: Mapping[str, DropoutSite]) -> bool:
    """Whether the passes are cheap enough to harvest before anyone asks for them."""
    tail = queries.data_tensors(graph, sites)
    nodes = [node for node in graph.node if node.output[0] in tail]
    costly = any("Conv" in node.op_type or any(queries.bodies(node)) for node in nodes)
    return len(nodes) <= 24 and not costly


def add_uncertainty(
    builder: Builder,
    graph: onnx.GraphProto,
    sites: Mapping[str, DropoutSite],
    types: Mapping[str, TensorType],
    output: str,
    seed: int,
) -> None:
    """Each image becomes PASSES consecutive rows at the first site; the tail is copied for them."""
    tail = queries.data_tensors(graph, sites)
    from_image = queries.data_tensors(graph, [graph.input[0].name])
    rng = np.random.default_rng(seed)
    copies: dict[str, str] = {}

    def spread(name: str, masks: np.ndarray, already: bool) -> str:
        shape = types[name].shape[1:]
        grouped = builder.reshape(
            copies[name] if already else name, -1, PASSES if already else 1, *shape
        )
        masked = builder.op("Mul", grouped, builder.constant(masks, types[name].dtype))
        return builder.reshape(masked, -1, *shape)

    def repeated(name: str) -> str:
        if name in from_image and name not in copies:  # it bypasses the dropout, as a shortcut does
            copies[name] = spread(name, np.ones((PASSES, *[1] * len(types[name].shape[1:]))), False)
        return copies.get(name, name)

    def copy_node(node: onnx.NodeProto) -> None:
        copy = onnx.NodeProto.FromString(node.SerializeToString())
        names = {name: repeated(name) for name in queries.reads(node)}
        for reader in (copy, *(inner for body in queries.bodies(copy) for inner in body.node)):
            reader.input[:] = [names.get(name, name) for name in reader.input]
        for body in queries.bodies(copy):  # the shapes that it declares are the smaller batch's
            for value in (*body.output, *body.value_info):
                if value.type.tensor_type.shape.dim:
                    value.type.tensor_type.shape.dim[0].Clear()
        copies.update({name: builder.scope + name for name in node.output if name})
        copy.output[:] = [copies.get(name, name) for name in node.output]
        copy.name = copy.output[0]
        builder.nodes.append(copy)

    for node in graph.node:
        name = node.output[0]
        # Shape arithmetic is copied too, since the tail's batch is larger.
        on_shapes = name not in from_image and (
            node.op_type == "Shape" or any(read in copies for read in queries.reads(node))
        )
        after_site = any(read in tail for read in queries.reads(node))
        if after_site or on_shapes:
            copy_node(node)
        if name in sites:
            shape, site = types[name].shape[1:], sites[name]
            if site.channels:
                shape = (shape[0], *[1] * (len(shape) - 1))
            masks = (rng.random((PASSES, *shape)) >= site.rate) / (1 - site.rate)
            copies[name] = spread(name, masks, after_site)

    classes = types["logits"].shape[1]
    softmax = builder.reshape(builder.op("Softmax", copies["logits"]), -1, PASSES, classes)
    deviation = builder.op("Sub", softmax, builder.reduce("ReduceMean", softmax, 1))
    squares = builder.reshape(builder.op("Mul", deviation, deviation), -1, PASSES * classes)
    builder.op("Identity", builder.reduce("ReduceMean", squares), output=output)
