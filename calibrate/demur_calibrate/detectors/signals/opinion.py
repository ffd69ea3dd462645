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
_MARGIN = 1e-3  # far above the rounding of a difference. Log odds level off at about -7


def second_opinion(evidence: Evidence) -> Signal:
    """Sums are of squares, and the squares of softmax(z / 2) stand in the ratios of softmax(z)."""
    if (layer := evidence.opinion) is None:
        return Signal({})
    odds = np.full(len(layer.known), _LIFT)
    if layer.known.all() and second("logits") not in evidence.widths:
        # One Gemm can add the logits but then no bias, so that weighs the squares instead.
        bias = layer.bias + evidence.scaler.mean[: len(layer.weights)] @ layer.weights
        odds, halves = odds * np.exp(bias - bias.min()), partial(_from_the_row, layer)
    else:
        halves = partial(_from_the_taps, layer)

    def tensors(graph: DetectorGraph, row: str) -> Tensors:
        roots = graph.op("Softmax", halves(graph, row))
        others = graph.op("Mul", roots, graph.others)
        return {"answers": (roots, len(odds)), "other answers": (others, len(odds))}

    sums: dict[str, Weights] = {
        "for": {"answers": odds, "other answers": (_MARGIN - 1) * odds},
        "against": {"other answers": odds},
    }
    column = Column({"for": 1.0, "against": -1.0}, role=Role.CONFIDENCE)
    return Signal({"refitted log odds": column}, sums, tensors)


def _from_the_row(layer: Layer, graph: DetectorGraph, row: str) -> str:
    weights = np.pad(layer.weights, [(0, graph.top_count), (0, 0)])
    return graph.op("Gemm", row, weights / 2, "logits", beta=layer.scale / 2)


def _from_the_taps(layer: Layer, graph: DetectorGraph, row: str) -> str:
    taps = [tap for tap in TAPS if tap in graph.widths]
    x, logits = graph.concat(taps), "logits"
    if second("logits") in graph.widths:
        x = graph.op("Mul", graph.op("Add", x, graph.concat([*map(second, taps)])), 0.5)
        logits = graph.op("Mul", graph.op("Add", logits, second(logits)), 0.5)
    return graph.op("Mul", layer.add_to(graph, x, logits), 0.5)
