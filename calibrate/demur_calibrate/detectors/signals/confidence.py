"""Eight measures of how sure the classifier is."""

import numpy as np

from demur_calibrate.detectors.heads import Matrix
from demur_calibrate.detectors.signals.signal import (
    LOG_ODDS,
    ROW,
    Column,
    Evidence,
    Role,
    Signal,
    Tensors,
    Weights,
)
from demur_calibrate.detectors.verdict import DetectorGraph
from demur_calibrate.folder.tensor_names import PENULTIMATE


def confidence(evidence: Evidence) -> Signal:
    width, first = evidence.x.shape[1], evidence.blocks[-1].stop

    def logit(rank: int) -> Matrix:
        return np.eye(1, width, min(first + rank, width - 1)).ravel()

    def of_logits(weights: Matrix, role: Role = Role.NONE) -> Column:
        return Column({ROW: weights}, float(evidence.scaler.mean @ weights), role)

    columns = {
        "log odds": Column({LOG_ODDS: 1.0}, role=Role.SURENESS | Role.CONFIDENCE),
        "top logit": of_logits(logit(0), Role.SUPPORT),
        "lead over second": of_logits(logit(0) - logit(1)),
        "lead over third": of_logits(logit(0) - logit(2)),
        "logit norm": Column({"logits norm": 1.0}),
        "hidden norm": Column({"hidden norm": 1.0}),
        "top over logit norm": Column({"top norm": 1.0, "logits norm": -1.0}),
        "top over hidden norm": Column({"top norm": 1.0, "hidden norm": -1.0}),
    }
    sums: dict[str, Weights] = {f"{name} norm": {name: 1.0} for name in ("hidden", "logits", "top")}
    return Signal(columns, sums, _tensors)


def _tensors(graph: DetectorGraph, row: str) -> Tensors:
    mean_logit = graph.reduce("ReduceMean", "logits")
    return {
        "hidden": (PENULTIMATE, graph.widths[PENULTIMATE]),
        "logits": (graph.op("Sub", "logits", mean_logit), graph.widths["logits"]),
        "top": (graph.product_minus(graph.top_logits, graph.rank(0), mean_logit), 1),
    }
