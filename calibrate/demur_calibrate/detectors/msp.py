"""Hendrycks and Gimpel's baseline: the top softmax probability p, as log((1 - p) / p)."""

from collections.abc import Mapping

import onnx

from demur_calibrate.detectors.examples import Fitted, Training
from demur_calibrate.detectors.verdict import DetectorGraph


def msp_model(widths: Mapping[str, int]) -> onnx.ModelProto:
    graph = DetectorGraph(widths)
    return graph.finish([graph.op("Neg", graph.log_odds)])


def fit_msp(training: Training) -> Fitted:
    return Fitted(msp_model(training.widths), [])
