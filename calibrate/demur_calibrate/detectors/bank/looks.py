"""How the second look differs. A mistake or an attack rarely survives a change of view.

What the image shows, and its camera's noise, are in both looks and cancel in their difference.
With logits z and taps x of the first look, and z2 and x2 of the second:

    joint log odds    the first answer's log-odds under (z + z2) / 2
    drop in log odds  its log-odds under z, less those under z2
    change            for each tap, log sum(((x - x2) / deviation)^2)
    margin of change  a linear SVM's on x - x2, for each learnt member's errors
"""

from collections.abc import Sequence

import numpy as np
from scipy.linalg import block_diag

from demur_calibrate.arrays import Indices
from demur_calibrate.classifier.refitted import TAPS
from demur_calibrate.detectors.bank.evidence import (
    DROP_IN_LOG_ODDS,
    JOINT_LOG_ODDS,
    Evidence,
    Formula,
)
from demur_calibrate.detectors.bank.margins import fit_margin
from demur_calibrate.detectors.formulas import DetectorGraph
from demur_calibrate.detectors.heads import Matrix, Scaler
from demur_calibrate.tensor_names import second

_CHANGE_FLOOR = 1e-6  # for the logarithm


def mean_of_looks(graph: DetectorGraph, names: Sequence[str]) -> str:
    """The named inputs that the graph has, side by side; with two looks, averaged over them."""
    names = [name for name in names if name in graph.widths]
    first = graph.concat(names)
    if second("logits") not in graph.widths:
        return first
    return graph.op("Mul", graph.op("Add", first, graph.concat([*map(second, names)])), 0.5)


def second_look(evidence: Evidence) -> Formula:
    features = evidence.features
    if second("logits") not in features:
        return lambda graph: {}
    taps = [tap for tap in TAPS if tap in features]

    def change_at(rows: Indices) -> Matrix:
        return np.hstack([features[tap][rows] - features[second(tap)][rows] for tap in taps])

    good = np.flatnonzero(evidence.good)
    deviation = Scaler.by_block(change_at(good), evidence.tap_widths).deviation
    scaler = Scaler(np.zeros(len(deviation)), deviation)
    svms = {
        f"margin of change for {name}": fit_margin(
            change_at, scaler, evidence.good, errors, evidence.seed
        )
        for name, errors in evidence.errors.items()
    }
    in_tap = block_diag(*(np.ones((width, 1)) for width in evidence.tap_widths))  # channels x taps

    def formula(graph: DetectorGraph) -> dict[str, str]:
        change = graph.op("Sub", graph.concat(taps), graph.concat([*map(second, taps)]))
        squares = graph.op("Mul", change, change)
        sizes = graph.affine(squares, in_tap / deviation[:, None] ** 2, [_CHANGE_FLOOR])
        in_second_look = graph.log_odds_under(second("logits"))
        return {
            JOINT_LOG_ODDS: graph.log_odds_under(mean_of_looks(graph, ["logits"])),
            DROP_IN_LOG_ODDS: graph.op("Sub", graph.log_odds, in_second_look),
            "change": graph.op("Log", sizes),
            **{name: graph.linear(change, svm) for name, svm in svms.items()},
        }

    return formula
