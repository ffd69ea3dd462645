"""Linear heads: fitted by scikit-learn, converted by skl2onnx, and shipped as a matrix and a bias.

skl2onnx's nodes are not copied into the guard, since every form of them uses ai.onnx.ml, which
TensorRT lacks. So we take the constants of its plain form. The tests hold the result against
skl2onnx's own graph.
"""

import warnings
from collections.abc import Sequence
from dataclasses import dataclass
from typing import Any

import numpy as np
from numpy.typing import NDArray
from skl2onnx import to_onnx
from sklearn.exceptions import ConvergenceWarning

from demur_calibrate.graph import queries
from demur_calibrate.graph.builder import OPSET

Matrix = NDArray[np.floating]
QUIET_CHANNEL = 0.1  # the `floor` of a scaler of activations


@dataclass(frozen=True)
class Linear:
    """x @ weights + bias."""

    weights: Matrix  # features x outputs
    bias: Matrix

    def __call__(self, x: Matrix) -> Matrix:
        return x @ self.weights.astype(x.dtype) + self.bias.astype(x.dtype)

    def after(self, scaler: "Scaler") -> "Linear":
        """The same map, for inputs that have not been standardised."""
        weights = self.weights / scaler.deviation[:, None]
        return Linear(weights, self.bias - scaler.mean @ weights)


def side_by_side(maps: list[Linear]) -> Linear:
    """One map that gives all these maps' outputs, from the same input."""
    return Linear(np.hstack([m.weights for m in maps]), np.concatenate([m.bias for m in maps]))


@dataclass(frozen=True)
class Scaler:
    """Standardises each column: (x - mean) / deviation."""

    mean: Matrix
    deviation: Matrix

    @classmethod
    def of(cls, x: Matrix, floor: float = 0.0) -> "Scaler":
        """No deviation is below `floor` times the mean one, so that a channel that is nearly dead
        here cannot swamp the rest when it fires later. A constant one is not scaled up at all."""
        mean, deviation = x.mean(0, dtype=np.float64), x.std(0, dtype=np.float64)
        deviation = np.maximum(deviation, floor * deviation.mean())
        varies = deviation > 1e-6 * np.abs(mean) + 1e-20
        return cls(mean, np.where(varies, deviation, 1 + np.abs(mean)))

    @classmethod
    def by_block(cls, x: Matrix, widths: Sequence[int]) -> "Scaler":
        """For layers that stand side by side, each with a floor of its own. Any columns past
        these widths are one more block."""
        blocks = np.split(x, np.cumsum(widths), axis=1)
        scalers = [cls.of(block, QUIET_CHANNEL) for block in blocks if block.size]
        return cls(
            np.concatenate([scaler.mean for scaler in scalers]),
            np.concatenate([scaler.deviation for scaler in scalers]),
        )

    def __call__(self, x: Matrix) -> Matrix:
        return (x - self.mean.astype(x.dtype)) / self.deviation.astype(x.dtype)


def fit_linear(
    estimator: Any, x: Matrix, is_error: NDArray[np.bool_], weights: Matrix | None = None
) -> Linear:
    """The decision function of this scikit-learn classifier, once fitted: positive for errors."""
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
