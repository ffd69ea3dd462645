"""How the second look differs. A mistake or an attack rarely survives a change of view.

What the image shows, and its camera's noise, are in both looks and cancel in their difference.
"""

import numpy as np

from demur_calibrate.detectors.heads import Scaler
from demur_calibrate.detectors.signals.margins import margin
from demur_calibrate.detectors.signals.signal import (
    LOG_ODDS,
    Column,
    Evidence,
    Role,
    Signal,
    Tensors,
    Weights,
)
from demur_calibrate.detectors.verdict import DetectorGraph
from demur_calibrate.folder.tensor_names import DEPTHS, PENULTIMATE, second

_TAPS = (PENULTIMATE, DEPTHS)
_FAR_BELOW = -1e9


def second_look(evidence: Evidence) -> Signal:
    features = evidence.features
    if second("logits") not in features:
        return Signal({})
    change = np.hstack([features[t] - features[second(t)] for t in _TAPS if t in features])
    parts = [Scaler.of(change[evidence.good, block], 0.1) for block in evidence.blocks]
    scaler = Scaler(np.zeros(change.shape[1]), np.concatenate([part.deviation for part in parts]))
    columns = {
        "joint log odds": Column({"joint": 1.0}, role=Role.CONFIDENCE),
        "drop in log odds": Column({LOG_ODDS: 1.0, "second": -1.0}, role=Role.DISAGREEMENT),
    }
    sums: dict[str, Weights] = {}
    for at, block in enumerate(evidence.blocks):
        weights = np.zeros(change.shape[1])
        weights[block] = scaler.deviation[block] ** -2.0
        sums[f"change {at}"] = {"change": weights}
        columns[f"change {at}"] = Column({f"change {at}": 1.0})
    for at, errors in enumerate(evidence.errors):
        head = margin(change, scaler, evidence.good, errors, evidence.seed)
        columns[f"margin of change {at}"] = Column({"change": head.weights[:, 0]}, head.bias[0])
    return Signal(columns, sums, _tensors)


def _tensors(graph: DetectorGraph, row: str) -> Tensors:
    taps, viewed = [tap for tap in _TAPS if tap in graph.widths], second("logits")
    change = graph.op("Sub", graph.concat(taps), graph.concat([*map(second, taps)]))
    others = graph.op("Less", "logits", graph.op("MatMul", graph.top_logits, graph.rank(0)))

    def log_odds(logits: str) -> tuple[str, int]:
        """Of the first look's answer."""
        own = graph.reduce("ReduceMax", graph.op("Where", others, _FAR_BELOW, logits))
        rest = graph.log_sum_exp_terms(graph.op("Where", others, logits, _FAR_BELOW))
        return graph.op("MatMul", graph.concat([own, *rest]), [[1], [-1], [-1]]), 1

    return {
        "change": (change, sum(graph.widths[tap] for tap in taps)),
        "second": log_odds(viewed),
        "joint": log_odds(graph.op("Mul", graph.op("Add", "logits", viewed), 0.5)),
    }
