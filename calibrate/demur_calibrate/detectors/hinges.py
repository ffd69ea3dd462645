"""Expand signals into hinges, so that a linear SVM can reject too little and too much of one."""

from dataclasses import dataclass

import numpy as np

from demur_calibrate.detectors.heads import Linear, Matrix, side_by_side

KNOTS = (0.1, 0.3, 0.5, 0.7, 0.9)  # quantiles of each signal


@dataclass(frozen=True)
class Hinges:
    """max(0, ±(signal - knot)). The median has both signs, so any linear term can be written."""

    map: Linear

    @classmethod
    def of(cls, signals: Matrix) -> "Hinges":
        medians, same = np.median(signals, 0), np.eye(signals.shape[1])
        knots = sorted(KNOTS, key=lambda quantile: quantile != 0.5)
        rising = [Linear(same, -knot) for knot in np.quantile(signals, knots, axis=0)]
        return cls(side_by_side([Linear(-same, medians), *rising]))

    def __call__(self, signals: Matrix) -> Matrix:
        return np.maximum(self.map(signals), 0)

    def line(self, column: int, slope: float) -> Linear:
        """slope * (signal - its median), as weights on the hinges."""
        count, width = self.map.weights.shape
        weights = np.zeros((width, 1))
        weights[column], weights[count + column] = -slope, slope
        return Linear(weights, np.zeros(1))

    def floored(self, signals: Matrix, columns: list[int], *heads: Linear) -> list[Linear]:
        """The hinges and their heads, with these columns held at their least cross-fitted value.

        Only the images that a signal was fitted on lie below it, and a head that ran on down there
        would reject them. One more hinge cancels the falling one, which costs no node.
        """
        below = Linear(-np.eye(signals.shape[1])[:, columns], signals[:, columns].min(0))
        return [
            side_by_side([self.map, below]),
            *(Linear(np.vstack([h.weights, -h.weights[columns]]), h.bias) for h in heads),
        ]
