"""Run the lowered classifier on a changed view too, with the same weights."""

from dataclasses import replace
from functools import partial, reduce

import numpy as np
import onnx

from demur.format.card import TensorInput
from demur.format.guard_file import BOTH_LOOKS, TENSOR
from demur.images.preparing import Preparation
from demur_calibrate.classifier.lowered import Lowered
from demur_calibrate.classifier.views import VIEWS, View
from demur_calibrate.graph import editing, queries
from demur_calibrate.graph.builder import Builder, declare
from demur_calibrate.tensor_names import DEPTHS, FRAME, OWN_LOGITS, PENULTIMATE, second


def with_second_look(
    lowered: Lowered, view: str, preparation: Preparation, tensor: TensorInput
) -> Lowered:
    """Each tap keeps its name and meaning, and `second(tap)` is the view's."""
    widths, batch = lowered.widths, 1 if lowered.one_at_a_time else "N"
    taps = {n: widths[n] for n in ("logits", PENULTIMATE, DEPTHS, OWN_LOGITS) if n in widths}
    builder = Builder("view", queries.opset_of(lowered.model))
    viewed = _add_view(builder, VIEWS[view], preparation, tensor)
    join = _in_turn if lowered.one_at_a_time else _as_one_batch
    model = join(lowered.model, builder, viewed, taps)
    outputs = taps | {second(name): width for name, width in taps.items()} | {FRAME: widths[FRAME]}
    model = editing.cut(model, [declare(name, [batch, width]) for name, width in outputs.items()])
    return replace(lowered, model=model, view=view)


def _add_view(builder: Builder, view: View, preparation: Preparation, tensor: TensorInput) -> str:
    """It starts from the normalised tensor, which a guard may take as its input."""
    height, width, channels = preparation.shape
    first = tensor.layout == "nchw"
    shape = (channels, height, width) if first else (height, width, channels)
    x = TENSOR if tensor.shape == shape else builder.reshape(TENSOR, -1, *shape)
    for axis, readings, size in ((1, view.rows, height), (2, view.columns, width)):
        parts = [_read(builder, x, axis + first, places) for places in readings(np.arange(size))]
        x = reduce(partial(builder.op, "Add"), parts)
        x = x if len(parts) == 1 else builder.op("Mul", x, 1 / len(parts))
    return x if tensor.shape == shape else builder.reshape(x, -1, *tensor.shape)


def _read(builder: Builder, x: str, axis: int, places: np.ndarray) -> str:
    if (places == np.arange(len(places))).all():
        return x
    return builder.op("Gather", x, builder.constant(places, np.int64), axis=axis)


def _as_one_batch(
    model: onnx.ModelProto, builder: Builder, viewed: str, taps: dict[str, int]
) -> onnx.ModelProto:
    model = editing.renamed(
        editing.copy_of(model), {name: BOTH_LOOKS + name for name in (TENSOR, *taps)}
    )
    graph = model.graph
    place, source = next(
        (at, node) for at, node in enumerate(graph.node) if BOTH_LOOKS + TENSOR in node.output
    )
    source.output[0] = TENSOR
    builder.op("Concat", TENSOR, viewed, axis=0, output=BOTH_LOOKS + TENSOR)
    builder.add_to(graph, place + 1)
    after = Builder("looks")
    for name, width in taps.items():
        halves = after.reshape(BOTH_LOOKS + name, 2, -1, width)
        for half, output in enumerate((name, second(name))):
            after.op("Gather", halves, after.constant(half, np.int64), axis=0, output=output)
    after.add_to(graph)
    return model


def _in_turn(
    model: onnx.ModelProto, builder: Builder, viewed: str, taps: dict[str, int]
) -> onnx.ModelProto:
    """For a classifier that cannot take a batch: its nodes again, reading the same weights."""
    outputs = [onnx.ValueInfoProto(name=name) for name in taps]
    again = editing.cut(model, outputs, [onnx.ValueInfoProto(name=TENSOR)])
    data = queries.data_tensors(again.graph, [TENSOR])
    nodes = editing.renamed(
        again, {name: second(name) for name in data} | {TENSOR: viewed}
    ).graph.node
    model = editing.copy_of(model)
    builder.add_to(model.graph)
    for node in nodes:
        if node.output[0].startswith(second("")):
            node.name = second(node.name)
            model.graph.node.append(node)
    return model
