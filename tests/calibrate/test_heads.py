"""Our folded heads against skl2onnx's whole graphs, and scikit-learn itself."""

import numpy as np
import pytest
from skl2onnx import to_onnx
from sklearn.linear_model import LogisticRegression
from sklearn.pipeline import make_pipeline
from sklearn.preprocessing import StandardScaler
from sklearn.svm import LinearSVC

from demur_calibrate.detectors.heads import Scaler, fit_linear, side_by_side
from demur_calibrate.graph.builder import Builder, declare
from tests.helpers import run_plainly

X = np.float32(np.random.default_rng(0).normal([5, -3, 0, 40], [1, 0.1, 7, 20], (300, 4)))
SIDES = [X[:, 0] + 10 * X[:, 1] > -25, X[:, 2] > X[:, 3] - 30]


def in_one_gemm(head):
    builder = Builder("head")
    output = builder.affine("x", head.weights, head.bias)
    return run_plainly(builder.model({"x": 4}, [declare(output, ["N", "heads"])]), {"x": X})[output]


@pytest.mark.parametrize("estimator", [LinearSVC, LogisticRegression])
def test_scalers_and_heads_fold_into_one_gemm(estimator):
    scaler = Scaler.of(X)
    ours = in_one_gemm(
        side_by_side([fit_linear(estimator(), scaler(X), side).after(scaler) for side in SIDES])
    )
    for column, side in zip(ours.T, SIDES, strict=True):
        pipeline = make_pipeline(StandardScaler(), estimator()).fit(X, side.astype(int))
        options = {"raw_scores": True} | (
            {"zipmap": False} if estimator is LogisticRegression else {}
        )
        theirs = to_onnx(pipeline, X[:1], options={estimator: options}, target_opset=17)
        assert column == pytest.approx(
            run_plainly(theirs, {"X": X})["probabilities"][:, 1], abs=1e-2
        )
        assert column == pytest.approx(pipeline.decision_function(X), abs=1e-2)
