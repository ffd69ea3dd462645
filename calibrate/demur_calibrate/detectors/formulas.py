"""The graph that a detector's formulas are written on, and the formulas that detectors share.

A formula adds ordinary ONNX operations to the graph and returns the name of its result. Every
tensor has one row an image, so its shape is N x something. Fitting runs these same nodes.
"""

from collections.abc import Mapping
from dataclasses import dataclass

import numpy as np
import onnx
from numpy.typing import ArrayLike

from demur_calibrate.arrays import Features
from demur_calibrate.detectors.heads import Linear, Matrix, side_by_side
from demur_calibrate.graph import editing
from demur_calibrate.graph.builder import LOWEST, Builder
from demur_calibrate.graph.running import Session

TOP_LOGITS = 10


class DetectorGraph(Builder):
    """It starts with the classifier's answer, and ends with `verdict.decide`.

    Its inputs are the taps and `logits`, whose `widths` it is given. Nodes that the verdict does
    not need are dropped.
    """

    def __init__(self, widths: Mapping[str, int], top: int = TOP_LOGITS) -> None:
        super().__init__("detector")
        self.widths = widths
        self.classes = widths["logits"]
        # The largest logits in falling order, N x top. Older CUDA providers have no ArgMax.
        self.top_logits, ranking = self.top("logits", min(top, self.classes))
        self._answer = self.column(self.op("Cast", ranking, to=onnx.TensorProto.INT32), 0)
        is_answer = self.op("Equal", self._answer, self.constant(np.arange(self.classes), np.int32))
        # Adding this to some logits takes the answer out of their softmax.
        self._answer_mask = self.op("Where", is_answer, LOWEST, 0)
        self.label = self.reshape(self._answer, -1, output="label")  # N
        self.log_odds = self.log_odds_under("logits")  # N x 1
        # Max, Relu and TopK can swallow a NaN, so a formula lists what it gives them here.
        self.must_be_finite = [self.top_logits]
        self.column_names: dict[str, list[str]] = {}  # of the tensors that explain a score

    @classmethod
    def reading(cls, features: Features) -> "DetectorGraph":
        return cls({name: values.shape[1] for name, values in features.items()})

    def column(self, x: str, index: int) -> str:
        return self.op("Gather", x, self.constant([index], np.int32), axis=1)

    def linear(self, x: str, layer: Linear) -> str:
        return self.affine(x, layer.weights, layer.bias)

    def row_of_answer(self, table: ArrayLike) -> str:
        """The table's row for each image's answer. The table has a row for each class."""
        return self.op("Gather", table, self.label)

    def log_odds_under(self, logits: str) -> str:
        """log(p / (1 - p)), N x 1, where p is the softmax probability that these logits give the
        classifier's answer. Unlike p, it does not saturate.

            z[answer] - log sum(exp(z[c]) for every other class c)
        """
        own = self.op("GatherElements", logits, self._answer, axis=1)
        others = self.op("Add", logits, self._answer_mask)
        return self.op("Sub", own, self.log_sum_exp(others))

    def evaluate(
        self, tensors: Mapping[str, str], features: Features, batch: int = 256
    ) -> Features:
        """The values of these tensors on the features, under the same keys."""
        copies = {key: self.op("Identity", tensor) for key, tensor in tensors.items()}
        outputs = [onnx.ValueInfoProto(name=name) for name in copies.values()]
        values = Session(editing.cut(self.model(self.widths, outputs), outputs), batch)(features)
        return {key: values[name] for key, name in copies.items()}


@dataclass(frozen=True)
class Hinges:
    """Hinge features: max(0, x - knot) or max(0, knot - x), each of one column of x.

    A linear map of them is a piecewise-linear function of each column.
    """

    differences: Linear  # columns x hinges: the x - knot or knot - x of each

    @classmethod
    def at(cls, knots: list[Matrix]) -> "Hinges":
        """For each column, a falling hinge at its first knot, then a rising one at each knot."""
        maps = []
        for column, own in zip(np.eye(len(knots)), knots, strict=True):
            signs = np.r_[-1, np.ones(len(own))]
            maps.append(Linear(np.outer(column, signs), -signs * np.r_[own[0], own]))
        return cls(side_by_side(maps))

    def __call__(self, x: Matrix) -> Matrix:
        return np.maximum(self.differences(x), 0)

    def add_to(self, graph: DetectorGraph, x: str) -> str:
        differences = graph.linear(x, self.differences)
        graph.must_be_finite.append(differences)
        return graph.op("Relu", differences)
