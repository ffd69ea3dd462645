"""Hendrycks and Gimpel's baseline: the top softmax probability p, as log((1 - p) / p)."""

from demur_calibrate.detectors.examples import Fitted, Training
from demur_calibrate.detectors.verdict import DetectorGraph


def fit_msp(training: Training) -> Fitted:
    graph = DetectorGraph(training.widths)
    return Fitted(graph.finish(graph.log_odds, -1, training.dead_rule), [])
