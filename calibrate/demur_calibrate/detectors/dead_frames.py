"""The rule that rejects frames that hold no picture, whatever the detector makes of them.

A picture varies more between blocks of pixels than inside them; a flat frame and noise do not. A
frame is also dead if its lower half does not vary at all while its upper half does: the transfer
stopped. A sky is on top, a wall has grain, and a letterbox has two bars, so none of them trips it.

Where right answers look dead too, such as an empty belt, frames like them pass.
"""

import numpy as np
from numpy.typing import NDArray

from demur_calibrate.classifier import frame_tap
from demur_calibrate.detectors.heads import Linear, Matrix

PICTURE = 3.5  # the least ratio of the two variances. Noise that was resized comes near it
_AMPLE = 100  # right answers. Fewer can miss a plain sort, so then only plain noise is dead
_ROUNDING = 1 / 12  # the variance that whole levels add
_MARGIN = 12  # levels of brightness around those seen
Condition = NDArray[np.float64]  # weights on the tap and a bias; it holds above 0

_BETWEEN, _INSIDE, _TOP, _BOTTOM, _BRIGHTNESS, _ONE = np.eye(frame_tap.WIDTH + 1)
_GRAIN = _INSIDE + _ROUNDING * _ONE
_STOPPED = _TOP - _ROUNDING * _ONE - 1e6 * _BOTTOM


def dead_frame_rule(good: Matrix, rate: float) -> list[Linear]:
    """Layers that each end in a step; the last has an output for each clause.

    `good` is the frame tap of the fit part's right answers. The rule spends little of `rate`.
    """
    rows = np.c_[good, np.ones(len(good))]
    # So few are taken for dead frames that slipped into the data.
    strays = max(int(len(rows) * min(rate, 0.05) / 50), int(rate >= 0.02 and len(rows) >= _AMPLE))
    clauses = _no_picture(rows, strays)
    if np.count_nonzero(rows @ _STOPPED > 0) <= strays:
        clauses.append([_STOPPED])
    conditions, sizes = np.concatenate(clauses).T, np.array([*map(len, clauses)])
    all_hold = Linear(np.eye(len(clauses)).repeat(sizes, 0), 0.5 - sizes)
    return [Linear(conditions[:-1], conditions[-1]), *[all_hold] * bool(sizes.max() > 1)]


def _no_picture(rows: Matrix, strays: int) -> list[list[Condition]]:
    """A frame is dead if all conditions of any clause hold. Plain right answers excuse frames of
    their own brightness that are not much plainer."""
    plain = (PICTURE if len(rows) >= _AMPLE else PICTURE / 2) * _GRAIN - _BETWEEN
    alike = rows[rows @ plain > 0]
    if len(alike) <= strays:
        return [[plain]]
    least = np.sort(alike @ _BETWEEN / (alike @ _GRAIN))[strays]
    plainer = (least / 2 - 1e-3) * _GRAIN - _BETWEEN
    levels = np.sqrt(alike @ _BRIGHTNESS)
    margin = _MARGIN + 3 * np.ptp(levels) / len(levels)  # a few show little of their range
    darker = max(levels.min() - margin, 0) ** 2 * _ONE - _BRIGHTNESS
    brighter = _BRIGHTNESS - (levels.max() + margin) ** 2 * _ONE
    return [[plainer], [plain, darker], [plain, brighter]]
