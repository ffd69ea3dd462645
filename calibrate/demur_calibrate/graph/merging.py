"""A pass for speed: merge linear maps that follow or stand beside one another.

A linear map is a Gemm with no attributes whose weights and bias are constants, x @ W + b. The pass
changes no output but by rounding, and knows nothing of what the graph is for.
"""

from collections import Counter
from dataclasses import dataclass
from itertools import pairwise

import numpy as np
import onnx
from numpy.typing import NDArray
from onnx import numpy_helper
from scipy.linalg import block_diag

from demur_calibrate.graph import editing, queries
from demur_calibrate.graph.builder import Builder

NODE_COST = 4096  # starting a node takes a CPU about as long as reading this many weights


@dataclass(frozen=True)
class _Map:
    x: str
    weights: NDArray[np.float64]
    bias: NDArray[np.float64]


def merge_linear_maps(model: onnx.ModelProto) -> onnx.ModelProto:
    """A copy with such linear maps merged, wherever that saves time."""
    model = editing.copy_of(model)
    merges = 0
    while _Merger(model, f"merged{merges}").merge_one():
        editing.drop_unread(model.graph)
        merges += 1
    return model


class _Merger:
    """Looks at the graph as it is now, and makes at most one change to it."""

    def __init__(self, model: onnx.ModelProto, scope: str) -> None:
        self._graph = graph = model.graph
        self._builder = Builder(scope, queries.opset_of(model))
        self._made_by = queries.producers(graph)
        self._constants = {tensor.name: tensor for tensor in graph.initializer}
        self._readers = Counter(name for node in graph.node for name in queries.reads(node))
        self._readers.update(output.name for output in graph.output)

    def merge_one(self) -> bool:
        """Whether there was anything to merge."""
        for merge in (self._merge_beside, self._merge_following):
            for position, node in enumerate(self._graph.node):
                if merge(node):
                    self._builder.nodes[-1].output[0] = node.output[0]
                    del self._graph.node[position]
                    self._builder.add_to(self._graph, position)
                    return True
        return False

    def _merge_beside(self, node: onnx.NodeProto) -> bool:
        """[.., x @ W1 + b1, x @ W2 + b2, ..]  ->  [.., x @ [W1, W2] + [b1, b2], ..]"""
        parts = self._joined_by(node)
        for at, (left, right) in enumerate(pairwise(map(self._inner_map, parts))):
            if left and right and left.x == right.x:
                weights = np.hstack([left.weights, right.weights])
                parts[at : at + 2] = [
                    self._add(_Map(left.x, weights, np.r_[left.bias, right.bias]))
                ]
                self._builder.concat(parts)
                return True
        return False

    def _merge_following(self, node: onnx.NodeProto) -> bool:
        """(x @ W1 + b1) @ W2 + b2  ->  x @ (W1 @ W2) + (b1 @ W2 + b2), unless that costs more.

        The first map may be several that are joined, with a block of W1 for each.
        """
        outer = self._map_of(node)
        if outer is None or self._readers[outer.x] > 1 or outer.x not in self._made_by:
            return False
        parts = self._joined_by(self._made_by[outer.x]) or [outer.x]
        inner = [found for found in map(self._inner_map, parts) if found]
        if len(inner) < len(parts):
            return False
        before = outer.weights.size + sum(one.weights.size + NODE_COST for one in inner)
        after = sum(len(one.weights) for one in inner) * outer.weights.shape[1]
        if after > before:
            return False
        weights = block_diag(*(one.weights for one in inner)) @ outer.weights
        bias = np.concatenate([one.bias for one in inner]) @ outer.weights + outer.bias
        self._add(_Map(self._builder.concat([one.x for one in inner]), weights, bias))
        return True

    def _add(self, merged: _Map) -> str:
        return self._builder.affine(merged.x, merged.weights, merged.bias)

    @staticmethod
    def _joined_by(node: onnx.NodeProto) -> list[str]:
        """The tensors that it puts side by side; none, unless it is such a Concat."""
        return list(node.input) if node.op_type == "Concat" and node.attribute[0].i == 1 else []

    def _inner_map(self, tensor: str) -> _Map | None:
        """The linear map that makes this tensor, if only one node needs it."""
        if self._readers[tensor] > 1 or tensor not in self._made_by:
            return None
        return self._map_of(self._made_by[tensor])

    def _map_of(self, node: onnx.NodeProto) -> _Map | None:
        stored = [self._constants[name] for name in node.input[1:] if name in self._constants]
        if node.op_type != "Gemm" or node.attribute or len(stored) < 2 or len(stored[1].dims) > 1:
            return None
        weights, bias = (numpy_helper.to_array(tensor).astype(np.float64) for tensor in stored)
        return _Map(node.input[0], weights, np.broadcast_to(bias, weights.shape[1]))
