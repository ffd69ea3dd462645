"""Heads are fitted by scikit-learn, converted by skl2onnx, and shipped as one matrix and one bias.

skl2onnx's nodes are not copied into the guard. Its default is ai.onnx.ml's LinearClassifier, which
TensorRT lacks, and its plain form takes two nodes for each head and two more for each scaler. So
we take that form's constants, and fold scalers, Platt scaling and neighbouring heads into one Gemm.
The tests hold the folding against skl2onnx's own graph.
"""

import warnings
from dataclasses import dataclass
from typing import Any

import numpy as np
from numpy.typing import NDArray
from skl2onnx import to_onnx
from sklearn.exceptions import ConvergenceWarning

from demur_calibrate.graph import queries
from demur_calibrate.graph.builder import OPSET

Matrix = NDArray[np.floating]


@dataclass(frozen=True)
class Linear:
    weights: Matrix  # features x outputs
    bias: Matrix

    def __call__(self, x: Matrix) -> Matrix:
        return x @ self.weights.astype(x.dtype) + self.bias.astype(x.dtype)

    def then(self, other: "Linear") -> "Linear":
        return Linear(self.weights @ other.weights, self.bias @ other.weights + other.bias)

    def padded(self, before: int, after: int, value: float = 0.0) -> "Linear":
        """With more outputs, which are always `value`."""
        weights = np.pad(self.weights, [(0, 0), (before, after)])
        return Linear(weights, np.pad(self.bias, (before, after), constant_values=value))

    def after(self, scaler: "Scaler") -> "Linear":
        """The same map, for inputs that have not been standardised."""
        weights = self.weights / scaler.deviation[:, None]
        return Linear(weights, self.bias - scaler.mean @ weights)


def side_by_side(maps: list[Linear]) -> Linear:
    return Linear(np.hstack([m.weights for m in maps]), np.concatenate([m.bias for m in maps]))


@dataclass(frozen=True)
class Scaler:
    mean: Matrix
    deviation: Matrix

    @classmethod
    def of(cls, x: Matrix, floor: float = 0.0) -> "Scaler":
        """No deviation is below `floor` times the mean one, so that a channel that is nearly dead
        here cannot swamp the rest when it fires later. A constant one is not scaled up at all."""
        mean, deviation = x.mean(0, dtype=np.float64), x.std(0, dtype=np.float64)
        deviation = np.maximum(deviation, floor * deviation.mean())
        return cls(
            mean, np.where(deviation > 1e-6 * np.abs(mean) + 1e-20, deviation, 1 + np.abs(mean))
        )

    def __call__(self, x: Matrix) -> Matrix:
        return (x - self.mean.astype(x.dtype)) / self.deviation.astype(x.dtype)


def fit_linear(
    estimator: Any, x: Matrix, is_error: NDArray[np.bool_], weights: Matrix | None = None
) -> Linear:
    with warnings.catch_warnings():
        # A head that stopped early is still a head: its figures are measured afterwards.
        warnings.simplefilter("ignore", ConvergenceWarning)
        estimator.fit(x, is_error, sample_weight=weights)
    return _converted(estimator)


def _converted(estimator: Any) -> Linear:
    example = np.zeros_like(estimator.coef_)  # of the precision that it was fitted in
    graph = to_onnx(
        estimator,
        example,
        options={"raw_scores": True},
        target_opset=OPSET,
        black_op={"LinearClassifier"},
    ).graph
    product, total = (next(n for n in graph.node if n.op_type == op) for op in ("MatMul", "Add"))
    weights, bias = (queries.constant_value(graph, node.input[1]) for node in (product, total))
    assert weights is not None and bias is not None
    return Linear(weights[:, 1:].copy(), bias[0, 1:])  # the second class is the errors'
