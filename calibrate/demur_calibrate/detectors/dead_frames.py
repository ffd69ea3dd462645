"""The rule that rejects frames that hold no picture, whatever the detector makes of them.

A picture varies more between blocks of pixels than inside them; a flat frame and noise do not. A
frame is also dead if its lower half does not vary at all while its upper half does: the transfer
stopped. A sky is on top, a wall has grain, and a letterbox has two bars, so none of them trips it.

Where right answers look dead too, such as an empty belt, frames like them pass.
"""

from dataclasses import dataclass

import numpy as np
from numpy.typing import NDArray

from demur_calibrate.classifier import frame_tap
from demur_calibrate.detectors.formulas import DetectorGraph
from demur_calibrate.detectors.heads import Matrix
from demur_calibrate.tensor_names import FRAME

PICTURE = 3.5  # the least ratio of the two variances. Noise that was resized comes near it
_AMPLE = 100  # right answers. Fewer can miss a plain sort, so the least ratio is then halved
_ROUNDING = 1 / 12  # the variance that whole levels add
_MARGIN = 12  # levels of brightness around those seen

# A term is a linear function of the frame tap: a weight for each of its columns, then a constant.
Term = NDArray[np.float64]
_BETWEEN, _INSIDE, _TOP, _BOTTOM, _SQUARED_BRIGHTNESS, _ONE = np.eye(frame_tap.WIDTH + 1)
_GRAIN = _INSIDE + _ROUNDING * _ONE


def _is_above(larger: Term, smaller: Term) -> Term:
    """A condition, as a term that is above 0 where it holds."""
    return larger - smaller


_ALWAYS = _ONE
# The top varies, and the bottom under a millionth as much: not at all, but for rounding.
_STOPPED = _is_above(_TOP - _ROUNDING * _ONE, 1e6 * _BOTTOM)


@dataclass(frozen=True)
class DeadFrameRule:
    """A frame is dead if both conditions of any clause hold."""

    clauses: list[tuple[Term, Term]]

    @classmethod
    def sparing(cls, good: Matrix, rate: float) -> "DeadFrameRule":
        """The rule that spends little of the false-reject `rate` on right answers, whose frame
        taps are the rows of `good`."""
        rows = np.c_[good, np.ones(len(good))]
        # This many of them may be dead frames that slipped into the data.
        strays = int(len(rows) * min(rate, 0.05) / 50)
        if rate >= 0.02 and len(rows) >= _AMPLE:
            strays = max(strays, 1)
        clauses = _without_picture(rows, strays)
        if np.count_nonzero(rows @ _STOPPED > 0) <= strays:
            clauses.append((_STOPPED, _ALWAYS))
        return cls(clauses)

    def add_to(self, graph: DetectorGraph) -> str:
        """Whether each frame is dead, N x 1."""
        first, second = (
            graph.affine(FRAME, terms[:, :-1].T, terms[:, -1])
            for terms in np.swapaxes(self.clauses, 0, 1)
        )
        both = graph.op("Min", first, second)  # N x clauses
        return graph.op("Greater", graph.reduce("ReduceMax", both), 0)


def _without_picture(rows: Matrix, strays: int) -> list[tuple[Term, Term]]:
    """The clauses for flat frames and noise. Plain right answers excuse frames of their own
    brightness that are not much plainer."""
    least_ratio = PICTURE if len(rows) >= _AMPLE else PICTURE / 2
    is_plain = _is_above(least_ratio * _GRAIN, _BETWEEN)
    plain = rows[rows @ is_plain > 0]
    if len(plain) <= strays:
        return [(is_plain, _ALWAYS)]
    lowest_ratio = np.sort(plain @ _BETWEEN / (plain @ _GRAIN))[strays]
    is_plainer = _is_above((lowest_ratio / 2 - 1e-3) * _GRAIN, _BETWEEN)
    levels = np.sqrt(plain @ _SQUARED_BRIGHTNESS)
    margin = _MARGIN + 3 * np.ptp(levels) / len(levels)  # a few show little of their range
    is_darker = _is_above(max(levels.min() - margin, 0) ** 2 * _ONE, _SQUARED_BRIGHTNESS)
    is_brighter = _is_above(_SQUARED_BRIGHTNESS, (levels.max() + margin) ** 2 * _ONE)
    return [(is_plainer, _ALWAYS), (is_plain, is_darker), (is_plain, is_brighter)]
