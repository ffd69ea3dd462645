"""Which kind of error a rejected image looks like. It has no say in the score.

Each kind has a linear SVM against the rest, and the largest margin wins. The member that objects
most would be a poor guess: a corrupted image is mostly rejected for being unsure, so it would be
called misclassified.
"""

from collections.abc import Mapping
from dataclasses import dataclass

import numpy as np
from numpy.typing import NDArray
from sklearn.svm import LinearSVC

from demur.format.card import KINDS
from demur_calibrate.arrays import Features
from demur_calibrate.detectors.bank.evidence import CLASS_DISTANCE, TOP_LOGIT
from demur_calibrate.detectors.bank.members import HINGE_FEATURES
from demur_calibrate.detectors.formulas import DetectorGraph
from demur_calibrate.detectors.heads import Linear, Matrix, Scaler, fit_linear
from demur_calibrate.figures.outcomes import CONFIRMED, DEGRADED, GOOD, reason_for

STRENGTH = 0.01  # the SVMs' C
# Quantiles of right answers' scores: a little below any usual threshold, and a usual one.
SUSPECT_QUANTILE, REJECTED_QUANTILE = 0.85, 0.96
# Whoever reads "adversarial" raises an incident. Of the harmless images that a usual threshold
# rejects, this share of the fit part's is called so, which keeps fresh ones under 5%.
FALSE_ACCUSATIONS = 0.002
_TAIL = 0.1  # the share of a sample that is taken as exponential
_STRANGE_SHARE = 0.1  # of the rejected clean images, that each of two limits calls `ood`
_CLEAN, _CORRUPTED = (GOOD, "misclassified"), (DEGRADED, "corrupted")
# The kind that each harmless outcome is trained as. It differs from that error only by luck.
_LOOKS_LIKE = {GOOD: "misclassified", CONFIRMED: "misclassified", DEGRADED: "corrupted"}


@dataclass(frozen=True)
class Reasons:
    margins: dict[str, Linear]  # for each kind that was seen, on the hinge features
    # Synthetic OOD images are far stranger than real ones, which would pass for mistakes. So a
    # mistake is called `ood` where no class supports it, or where it lies far from its class.
    least_top_logit: float
    most_distance: float

    @classmethod
    def fit(cls, values: Features, outcomes: NDArray[np.str_]) -> "Reasons":
        """`values` has the cross-fitted signals, their hinge features and the score."""
        x, scores = values[HINGE_FEATURES], values["score"][:, 0]
        suspect = scores >= np.quantile(scores[outcomes == GOOD], SUSPECT_QUANTILE)
        rejected = scores >= np.quantile(scores[outcomes == GOOD], REJECTED_QUANTILE)
        clean = rejected & np.isin(outcomes, _CLEAN)
        corrupted = rejected & np.isin(outcomes, _CORRUPTED)

        margins = _one_against_rest(x[suspect], outcomes[suspect])
        if attack := margins.pop("adversarial", None):
            leads = attack(x) - np.max([margin(x) for margin in margins.values()], 0)
            bars = [_tail_quantile(leads[rows]) for rows in (clean, corrupted) if rows.any()]
            margins["adversarial"] = Linear(attack.weights, attack.bias - max(0, *bars))
        return cls(
            margins,
            float(np.quantile(values[TOP_LOGIT][clean], _STRANGE_SHARE)),
            float(np.quantile(values[CLASS_DISTANCE][clean], 1 - _STRANGE_SHARE)),
        )

    def add_to(self, graph: DetectorGraph, values: Mapping[str, str]) -> str:
        """The reason as an index into KINDS, N x 1."""
        margins = [graph.linear(values[HINGE_FEATURES], svm) for svm in self.margins.values()]
        largest, winner = graph.top(graph.concat(margins), 1)
        graph.must_be_finite.append(largest)
        is_weak = graph.op("Less", values[TOP_LOGIT], self.least_top_logit)
        is_far = graph.op("Greater", values[CLASS_DISTANCE], self.most_distance)

        def winning(kinds: list[str]) -> str:
            return graph.op("Gather", graph.constant([*map(KINDS.index, kinds)], np.int32), winner)

        if_strange = winning(["ood" if kind == "misclassified" else kind for kind in self.margins])
        # Two choices instead of an Or, which WebGPU lacks.
        unless_weak = graph.op("Where", is_far, if_strange, winning([*self.margins]))
        return graph.op("Where", is_weak, if_strange, unless_weak)


def _one_against_rest(x: Matrix, outcomes: NDArray[np.str_]) -> dict[str, Linear]:
    """The margin of each kind among these images, with all kinds weighted alike."""
    looks_like = [_LOOKS_LIKE.get(outcome, reason_for(outcome)) for outcome in outcomes.tolist()]
    kinds, of_row, counts = np.unique(looks_like, return_inverse=True, return_counts=True)
    if len(kinds) == 1:
        return {str(kinds[0]): Linear(np.zeros((x.shape[1], 1)), np.zeros(1))}
    weights = len(x) / len(kinds) / counts[of_row]
    scaler, margins = Scaler.of(x), {}
    for index, kind in enumerate(kinds.tolist()):
        svm = LinearSVC(C=STRENGTH, dual=False, tol=1e-2)
        margins[kind] = fit_linear(svm, scaler(x), of_row == index, weights).after(scaler)
    return margins


def _tail_quantile(leads: Matrix) -> float:
    """The 1 - FALSE_ACCUSATIONS quantile, from an exponential fit to the top tenth."""
    edge = np.quantile(leads, 1 - _TAIL)
    mean_excess = (leads[leads >= edge] - edge).mean()
    return float(edge + mean_excess * np.log(_TAIL / FALSE_ACCUSATIONS))
