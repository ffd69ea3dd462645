"""Round convolution weights so that their errors cancel on real inputs.

Each weight's rounding error is made up for by the weights not yet rounded, as in GPTQ (Frantar et
al., 2023). The graph, and so its speed, is the same as with rounding to the nearest step.
"""

from collections.abc import Collection, Iterable, Iterator

import numpy as np
import onnx
import torch
from onnx import numpy_helper

from demur.format.guard_file import INPUT
from demur.images.preparing import Pixels
from demur_calibrate.graph import editing, queries
from demur_calibrate.graph.running import Session

_PATCHES_AN_IMAGE = 48
_DAMPING = 0.01
_LARGEST = 64  # of a 7-bit weight
_WIDEST_PATCH = 5000  # memory grows with its square; a wider layer keeps the nearest steps


class _Convolution:
    """A layer's float weights, and the second moments of the patches that they multiply."""

    def __init__(self, node: onnx.NodeProto, weights: np.ndarray) -> None:
        attributes = {a.name: onnx.helper.get_attribute_value(a) for a in node.attribute}
        self.source = node.input[0]
        self._kernel = weights.shape[2:]
        self._dilations = attributes.get("dilations", [1, 1])
        groups, width = attributes.get("group", 1), weights[0].size
        self._weights = torch.tensor(weights).reshape(groups, -1, width)
        self._moments = torch.zeros(groups, width, width)
        self._rng = np.random.default_rng(0)

    def observe(self, maps: torch.Tensor) -> None:
        # A sample of typical patches is enough, so the layer's own stride and padding are ignored.
        for axis, size, dilation in zip((2, 3), self._kernel, self._dilations, strict=True):
            span = dilation * (size - 1) + 1
            padding = [0, 0] * (maps.ndim - 1 - axis) + [span // 2] * 2
            maps = torch.nn.functional.pad(maps, padding).unfold(axis, span, 1)[..., ::dilation]
        count, _, height, width = maps.shape[:4]
        places = self._rng.permutation(count * height * width)[: count * _PATCHES_AN_IMAGE]
        images, rows, columns = np.unravel_index(places, (count, height, width))
        patches = maps[images, :, rows, columns].reshape(len(places), len(self._moments), -1)
        self._moments.baddbmm_(patches.permute(1, 2, 0), patches.permute(1, 0, 2))

    def rounded(self, scales: np.ndarray) -> torch.Tensor:
        steps = self._weights / torch.tensor(scales).reshape(len(self._weights), -1, 1)
        moments = self._moments.double()
        diagonal = moments.diagonal(dim1=1, dim2=2)
        diagonal += _DAMPING * diagonal.mean(1, keepdim=True) + 1e-12  # some channels are dead
        # Row j: how much of each earlier weight's error weight j can make up for.
        upper = torch.linalg.cholesky(moments.flip(1, 2)).flip(1, 2)
        shares = (upper / upper.diagonal(dim1=1, dim2=2)[:, None]).mT.float().contiguous()
        steps = steps.mT.contiguous()
        errors = torch.zeros_like(steps)
        for j in range(steps.shape[1]):
            wanted = steps[:, j] + (shares[:, j, None, :j] @ errors[:, :j])[:, 0]
            errors[:, j] = steps[:, j] - wanted.round().clamp(-_LARGEST, _LARGEST)
        return (steps - errors).mT.round()


class Rounding:
    """Watches the float model's images go by, then rounds its quantised copy's weights anew."""

    def __init__(self, model: onnx.ModelProto, kept: Collection[str]) -> None:
        self._model = model
        self._layers = {
            node.name: _Convolution(node, weights)
            for node in model.graph.node
            if node.op_type == "Conv"
            and node.name not in kept
            and (weights := queries.constant_value(model.graph, node.input[1])) is not None
            and weights.ndim == 4
            and weights[0].size <= _WIDEST_PATCH
        }

    def watching(self, batches: Iterable[Pixels]) -> Iterator[Pixels]:
        if not self._layers:
            yield from batches
            return
        sources = dict.fromkeys(layer.source for layer in self._layers.values())
        outputs = [onnx.ValueInfoProto(name=name) for name in sources]
        session = Session(editing.cut(self._model, outputs))
        for batch in batches:
            maps = session({INPUT: batch})
            for layer in self._layers.values():
                layer.observe(torch.from_numpy(maps[layer.source]))
            yield batch

    def apply(self, quantised: onnx.GraphProto) -> None:
        made_by = queries.producers(quantised)
        stored = {tensor.name: tensor for tensor in quantised.initializer}
        for node in quantised.node:
            reader = made_by.get(node.input[1]) if node.name in self._layers else None
            if reader is None or reader.op_type != "DequantizeLinear":
                continue
            if (tensor := stored.get(reader.input[0])) is not None:
                scales = numpy_helper.to_array(stored[reader.input[1]])
                values = self._layers[node.name].rounded(scales).reshape(*tensor.dims)
                tensor.CopyFrom(numpy_helper.from_array(values.to(torch.int8).numpy(), tensor.name))
