"""How likely the classifier's answer is, in the second opinion."""

from functools import partial

import numpy as np

from demur_calibrate.classifier.refitted import TAPS, Layer
from demur_calibrate.detectors.signals.signal import (
    Column,
    Evidence,
    Role,
    Signal,
    Tensors,
    Weights,
)
from demur_calibrate.detectors.verdict import DetectorGraph
from demur_calibrate.folder.tensor_names import second

_LIFT = 1e4  # above the floor of every sum, which leaves log odds up to about 23


def second_opinion(evidence: Evidence) -> Signal:
    if evidence.opinion is None:
        return Signal({})
    sums: dict[str, Weights] = {"for": {"answer": _LIFT}, "against": {"other answers": _LIFT}}
    column = Column({"for": 1.0, "against": -1.0}, role=Role.CONFIDENCE)
    return Signal({"refitted log odds": column}, sums, partial(_tensors, evidence.opinion))


def _tensors(layer: Layer, graph: DetectorGraph, row: str) -> Tensors:
    """Sums are of squares, and the squares of softmax(z / 2) stand in the ratios of softmax(z)."""
    taps, classes = [tap for tap in TAPS if tap in graph.widths], graph.widths["logits"]
    x, logits = graph.concat(taps), "logits"
    if second("logits") in graph.widths:
        x = graph.op("Mul", graph.op("Add", x, graph.concat([*map(second, taps)])), 0.5)
        logits = graph.op("Mul", graph.op("Add", logits, second(logits)), 0.5)
    roots = graph.op("Softmax", graph.op("Mul", layer.add_to(graph, x, logits), 0.5))
    own = graph.op("Mul", roots, graph.op("Gather", np.eye(classes), graph.predicted))
    return {"answer": (own, classes), "other answers": (graph.op("Sub", roots, own), classes)}
