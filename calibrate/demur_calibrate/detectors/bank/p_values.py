"""Put the members' outputs, whose scales are unlike, on one scale: that of p-values.

An output's p-value is the share of the images to keep whose output is higher. A graph cannot hold
all of those, so -log p is drawn as straight lines between a few of their quantiles. Below the first
quantile the first line runs on. Past the last, the tail is taken as exponential.
"""

from collections.abc import Sequence
from dataclasses import dataclass

import numpy as np
from scipy.linalg import block_diag

from demur_calibrate.detectors.formulas import DetectorGraph, Hinges
from demur_calibrate.detectors.heads import Linear, Matrix

_TAILS = np.array([0.9, 0.5, 0.2, 0.07, 0.02, 0.005])  # the p at each knot
_FEWEST_BEYOND = 10  # images past the last knot


@dataclass(frozen=True)
class PValues:
    hinges: Hinges  # of the members' outputs
    lines: Linear  # from those hinges to each member's -log p

    @classmethod
    def of(cls, outputs: Matrix, weights: Sequence[Matrix]) -> "PValues":
        """`outputs` is images x members. Each member has weights on the images that it should
        keep, and 0 on the rest."""
        knots, hinge_weights = [], []
        for values, own in zip(outputs.T, weights, strict=True):
            places, slopes = _knots_and_slopes(values[own > 0], own[own > 0] / own.sum())
            knots.append(places)
            # The falling hinge continues the first line. Each rising one changes the slope.
            hinge_weights.append(np.r_[-slopes[0], np.diff(slopes, prepend=0)][:, None])
        at_first_knot = np.full(len(knots), -np.log(_TAILS[0]))
        return cls(Hinges.at(knots), Linear(block_diag(*hinge_weights), at_first_knot))

    def add_to(self, graph: DetectorGraph, outputs: str) -> str:
        """-log p of each member's output, N x members."""
        return graph.linear(self.hinges.add_to(graph, outputs), self.lines)


def _knots_and_slopes(values: Matrix, weights: Matrix) -> tuple[Matrix, Matrix]:
    """The quantiles of one member's outputs, and the slope of -log p after each."""
    images_beyond = _TAILS / weights.max()
    tails = _TAILS[: max((images_beyond >= _FEWEST_BEYOND).sum(), 2)]
    quantiles = np.quantile(values, 1 - tails, weights=weights, method="inverted_cdf")
    least_gap = 1e-2 * values.std() + 1e-4  # so that tied values cannot make a cliff
    gaps = np.maximum(np.diff(quantiles), least_gap)
    knots = quantiles[0] + np.r_[0, gaps.cumsum()]
    mean_excess = np.maximum(values - knots[-1], 0) @ weights / tails[-1]
    return knots, np.r_[-np.diff(np.log(tails)) / gaps, 1 / max(mean_excess, least_gap)]
