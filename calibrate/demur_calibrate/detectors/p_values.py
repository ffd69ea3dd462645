"""Share the false rejects among members whose outputs have unlike scales.

Each output becomes a tail probability p among the images to keep, and the score is the logarithm
of the sum of share / p. So a member with most of the shares rejects nearly all that it would alone.
"""

from collections.abc import Sequence
from dataclasses import dataclass

import numpy as np
from scipy.linalg import block_diag

from demur_calibrate.detectors.heads import Linear, Matrix

_TAILS = np.array([0.9, 0.5, 0.2, 0.07, 0.02, 0.005])  # -log p is a straight line between these
_FEWEST_BEYOND = 10  # images past the last knot


@dataclass(frozen=True)
class WeightedPValues:
    """From the members' outputs to log(share / p) of each: two linear maps around a Relu."""

    knots: Linear
    slopes: Linear

    @classmethod
    def of(cls, outputs: Matrix, weights: Sequence[Matrix], shares: Matrix) -> "WeightedPValues":
        """Each member has a column of `outputs`, and weights on the rows that it should keep."""
        knots, slopes = zip(*map(_surprise, outputs.T, weights), strict=True)
        joined = [
            Linear(block_diag(*(m.weights for m in maps)), np.concatenate([m.bias for m in maps]))
            for maps in (knots, slopes)
        ]
        bias = joined[1].bias + np.log(shares / shares.sum())
        return cls(joined[0], Linear(joined[1].weights, bias))

    def __call__(self, outputs: Matrix) -> Matrix:
        return self.slopes(np.maximum(self.knots(outputs), 0))


def _surprise(values: Matrix, weights: Matrix) -> tuple[Linear, Linear]:
    """-log p, as hinges and their slopes. Past the last knot, the tail is taken as exponential."""
    values, weights = values[weights > 0], weights[weights > 0] / weights.sum()
    tails = _TAILS[: max((_FEWEST_BEYOND * weights.max() <= _TAILS).sum(), 2)]
    knots = np.quantile(values, 1 - tails, weights=weights, method="inverted_cdf")
    least = 1e-2 * values.std() + 1e-4  # so that tied values cannot make a cliff
    knots = knots[0] + np.r_[0, np.maximum(np.diff(knots), least).cumsum()]
    excess = np.maximum(values - knots[-1], 0) @ weights / tails[-1]
    slopes = np.r_[-np.diff(np.log(tails)) / np.diff(knots), 1 / max(excess, least)]
    signs = np.r_[-1, np.ones(len(knots))]
    bends = np.r_[-slopes[0], np.diff(slopes, prepend=0)]
    return (
        Linear(signs[None], -signs * np.r_[knots[0], knots]),
        Linear(bends[:, None], -np.log(tails[:1])),
    )
