"""Find where to read a classifier: its penultimate activations, and tensors at a few depths."""

import math
from collections import Counter
from collections.abc import Mapping, Sequence

import numpy as np
import onnx

from demur.errors import DemurError
from demur.format.guard_file import TENSOR
from demur_calibrate.classifier.normalising import Normalised
from demur_calibrate.graph import queries
from demur_calibrate.graph.builder import Builder

# Shares of the weighted layers that lie before each tap. The penultimate layer is the fifth.
DEPTH_SHARES = (0.0, 0.3, 0.62, 0.76)
_WEIGHTED = ("Conv", "Gemm", "MatMul")
_RECTIFYING = {"Relu", "LeakyRelu", "PRelu", "Clip", "HardSwish", "Elu", "Selu", "Gelu", "Tanh"}
_ACTIVATING = _RECTIFYING | {"BatchNormalization", "MaxPool", "Add", "Mul", "Cast", "Identity"}
_REARRANGING = {"Transpose", "Reshape", "Flatten", "Squeeze", "Unsqueeze", "Slice", "Pad", "Gather"}


class TapFinder:
    """Looks at one normalised classifier; never changes it."""

    def __init__(self, classifier: Normalised, aspect: float) -> None:
        self._graph, self._types = classifier.model.graph, classifier.types
        self._aspect = aspect
        self._made_by = queries.producers(self._graph)
        self._data = queries.data_tensors(self._graph, [TENSOR])
        self._nodes = [node for node in self._graph.node if node.output[0] in self._data]
        self._layers = [
            node
            for node in self._nodes
            if any(word in node.op_type for word in _WEIGHTED) and self._weights(node)
        ]
        if not self._layers:
            raise DemurError(
                "The model has no convolution or dense layer to read. demur needs a neural network."
            )

    def _weights(self, node: onnx.NodeProto) -> int:
        stored = [self._types[name] for name in node.input if name and name not in self._data]
        return max((math.prod(t.shape) for t in stored if len(t.shape) > 1), default=0)

    def multiply_adds(self) -> int:
        """Roughly, for one image. It sizes the work without a clock, so that runs repeat."""
        batch, total = self._types[TENSOR].shape[0], 0
        for node in self._layers:
            shape = self._types[node.output[0]].shape
            channels = shape[1] if "Conv" in node.op_type else shape[-1]
            total += self._weights(node) * math.prod(shape) // (channels * batch)
        return total

    def penultimate(self) -> str:
        """What the last weighted layer reads, from before any quantisation of it."""
        name = next(name for name in self._layers[-1].input if name in self._data)
        node = self._made_by.get(name)
        if node is not None and node.op_type in ("QuantizeLinear", "DynamicQuantizeLinear"):
            return node.input[0]
        return name

    def depths(self) -> list[list[str]]:
        """At each depth, a stage's output and, in a network of convolutional blocks, the nearest
        activation inside a block: the shortcut hides small changes that the branch shows."""
        stages = self._stage_outputs()
        if not stages:
            return []
        chosen = {
            min(stages, key=lambda name: abs(stages[name] - share * len(self._layers)))
            for share in DEPTH_SHARES
        }
        places = {node.output[0]: place for place, node in enumerate(self._nodes)}
        inner = [
            name
            for name in self._inside_blocks()
            if self._made_by[name].op_type in _RECTIFYING
            and len(self._types[name].shape) == 4
            and not self._is_pooled(name)
        ]
        groups = []
        for name in sorted(chosen, key=places.__getitem__):
            before = [other for other in inner if places[other] < places[name]]
            nearest = before[-1:] or inner[:1]
            inner = [other for other in inner if other not in nearest]
            groups.append([name, *nearest])
        return groups

    def named(self, names: Sequence[str], modules: Mapping[str, str]) -> list[list[str]]:
        valid = {name: tensor for name, tensor in modules.items() if self._readable(tensor)}
        tensors = [valid.get(name, name) for name in names]
        for name, tensor in zip(names, tensors, strict=True):
            if not self._readable(tensor):
                raise DemurError(
                    f"The model has nothing to tap called {name!r}. "
                    f"Valid names: {', '.join(valid or self._stage_outputs())}."
                )
        return [[tensor] for tensor in dict.fromkeys(tensors)]

    def _readable(self, name: str) -> bool:
        shape = self._types[name].shape if name in self._data and name in self._types else ()
        return 2 <= len(shape) <= 4 and shape[0] == self._types[TENSOR].shape[0]

    def _inside_blocks(self) -> list[str]:
        """Tensors that some of the data bypasses."""
        waiting = Counter(n for node in self._nodes for n in queries.reads(node) if n in self._data)
        alive, inside = {TENSOR}, []
        for node in self._nodes:
            waiting.subtract(queries.reads(node))
            alive = {tensor for tensor in alive | set(node.output) if waiting[tensor] > 0}
            if alive != {node.output[0]}:
                inside.append(node.output[0])
        return inside

    def _stage_outputs(self) -> dict[str, int]:
        """Activations that all data flows through, with the number of weighted layers before."""
        layers = {node.output[0] for node in self._layers}
        passed_over = {*self._inside_blocks(), self.penultimate()}
        stages: dict[int, str] = {}
        depth = 0
        for node in self._nodes:
            name = node.output[0]
            depth += name in layers
            readers = {other.op_type for other in self._nodes if name in other.input}
            unfinished = readers <= _ACTIVATING | {"Sigmoid", "Div"}
            if (
                0 < depth < len(self._layers)
                and name not in passed_over
                and node.op_type not in _REARRANGING | {"QuantizeLinear"}
                and self._readable(name)
                and not (unfinished or self._is_pooled(name))
            ):
                stages.setdefault(depth, name)
        return {name: depth for depth, name in stages.items()}

    def _is_pooled(self, name: str) -> bool:
        return self._types[name].shape[2:] == (1, 1)

    def _channels_last(self, name: str) -> bool:
        _, first, second, third = self._types[name].shape
        return abs(math.log(first / second / self._aspect)) < abs(
            math.log(second / third / self._aspect)
        )

    def width(self, name: str) -> int:
        shape = self._types[name].shape
        return shape[1] if len(shape) == 4 and not self._channels_last(name) else shape[-1]

    def add_means(self, builder: Builder, names: Sequence[str], output: str) -> None:
        """One row an image: each channel's mean over the map, or over a transformer's tokens."""
        pooled, rank = [], 4
        for name in names:
            tensor, shape = name, self._types[name].shape
            if self._types[name].dtype != np.float32:
                tensor = builder.op("Cast", name, to=onnx.TensorProto.FLOAT)
            if len(shape) == 4 and not self._channels_last(name):
                # Unlike ReduceMean, this runs in the CPU provider's blocked layout.
                pooled.append((builder.op("GlobalAveragePool", tensor), 4))
                continue
            if len(shape) > 2:
                tensor = builder.reduce("ReduceMean", tensor, *range(1, len(shape) - 1), keep=False)
            pooled.append((tensor, 2))
            rank = 2
        parts = [tensor if own == rank else builder.op("Flatten", tensor) for tensor, own in pooled]
        builder.op("Flatten" if rank == 4 else "Identity", builder.concat(parts), output=output)
