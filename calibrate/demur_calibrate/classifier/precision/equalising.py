"""Even out the channels between convolutions, without changing what the network computes.

One INT8 step serves a whole tensor, so a loud channel leaves the quiet ones few levels. A positive
factor passes through Relu and MaxPool: one layer can multiply by it and the next divide, as in
SmoothQuant (Xiao et al., 2023).
"""

from collections import defaultdict
from collections.abc import Iterable
from dataclasses import dataclass

import numpy as np
import onnx
from onnx import numpy_helper

from demur.format.guard_file import INPUT
from demur.images.preparing import Pixels
from demur_calibrate.graph import editing, queries
from demur_calibrate.graph.builder import PREFIX
from demur_calibrate.graph.running import Session

_IMAGES = 64
_SHARE = 0.5  # of the imbalance that moves into the next layer's weights
_QUIETEST = 0.01  # of the loudest channel: one that is dead here may fire on other images


@dataclass(frozen=True)
class _Link:
    """A tensor, the weights and bias that make it, and the weights that read it."""

    tensor: str
    making: list[onnx.TensorProto]
    reading: list[onnx.TensorProto]


def equalised(model: onnx.ModelProto, batches: Iterable[Pixels]) -> onnx.ModelProto:
    """A copy with the same logits. Taps are scaled by channel, so fit the detector afterwards."""
    model = editing.copy_of(model)
    links = _links(model.graph)
    if not links:
        return model
    outputs = [onnx.ValueInfoProto(name=link.tensor) for link in links]
    session = Session(editing.cut(model, outputs))
    peaks, seen = [], 0
    for batch in batches:
        maps = session({INPUT: batch})
        peaks.append({name: np.abs(values).max((0, 2, 3)) for name, values in maps.items()})
        if (seen := seen + len(batch)) >= _IMAGES:
            break
    for link in links:
        peak = np.max([found[link.tensor] for found in peaks], 0)
        factors = np.maximum(peak / (peak.max() or 1), _QUIETEST) ** -_SHARE
        for tensor in link.making:
            _multiply(tensor, factors, axis=0)
        for tensor in link.reading:
            _multiply(tensor, 1 / factors, axis=1)
    return model


def _links(graph: onnx.GraphProto) -> list[_Link]:
    readers: dict[str, list[onnx.NodeProto]] = defaultdict(list)
    for node in graph.node:
        for name in queries.reads(node):
            readers[name].append(node)
    own = {t.name: t for t in graph.initializer if len(readers[t.name]) == 1}
    outputs = {value.name for value in graph.output}

    def is_convolution(node: onnx.NodeProto) -> bool:
        return (
            node.op_type == "Conv"
            and all(name in own for name in node.input[1:])
            and len(own[node.input[1]].dims) == 4
        )

    def in_classifier(tensor: str) -> list[onnx.NodeProto]:
        return [node for node in readers[tensor] if not node.name.startswith(PREFIX)]

    links = []
    for node in filter(is_convolution, graph.node):
        chain = [node.output[0]]
        while [n.op_type for n in in_classifier(chain[-1])] in (["Relu"], ["MaxPool"]):
            chain.append(in_classifier(chain[-1])[0].output[0])
        ends = in_classifier(chain[-1])
        if ends and outputs.isdisjoint(chain) and all(is_convolution(n) for n in ends):
            making, reading = [own[n] for n in node.input[1:]], [own[n.input[1]] for n in ends]
            # A grouped convolution has no weight for most channels.
            if all(weights.dims[1] == making[0].dims[0] for weights in reading):
                links.append(_Link(chain[-1], making, reading))
    return links


def _multiply(tensor: onnx.TensorProto, factors: np.ndarray, axis: int) -> None:
    values = numpy_helper.to_array(tensor)
    scaled = (values.swapaxes(axis, -1) * factors).swapaxes(axis, -1).astype(values.dtype)
    tensor.CopyFrom(numpy_helper.from_array(scaled, tensor.name))
