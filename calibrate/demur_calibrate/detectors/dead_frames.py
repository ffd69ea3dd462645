"""The rule that rejects frames that hold no picture, whatever the detector makes of them.

A picture varies more between blocks of pixels than inside them; a flat frame and noise do not. A
frame is also dead if its lower half does not vary at all while its upper half does: the transfer
stopped. A sky is on top, a wall has grain, and a letterbox has two bars, so none of them trips it.

Where right answers look dead too, such as an empty belt, frames like them pass.
"""

from dataclasses import replace

import numpy as np
from numpy.typing import NDArray

from demur.format.card import KINDS
from demur.promises.threshold import ALWAYS_REJECTED
from demur_calibrate.classifier import frame_tap
from demur_calibrate.detectors.examples import Fitted
from demur_calibrate.detectors.heads import Matrix
from demur_calibrate.folder.tensor_names import FRAME
from demur_calibrate.graph import editing
from demur_calibrate.graph.builder import Builder, declare

PICTURE = 3.5  # the least ratio of the two variances. Noise that was resized comes near it
_AMPLE = 100  # right answers. Fewer can miss a plain sort, so then only plain noise is dead
_ROUNDING = 1 / 12  # the variance that whole levels add
_MARGIN = 12  # levels of brightness around those seen
Condition = NDArray[np.float64]  # weights on the tap and a bias; it holds above 0

_BETWEEN, _INSIDE, _TOP, _BOTTOM, _BRIGHTNESS, _ONE = np.eye(frame_tap.WIDTH + 1)
_GRAIN = _INSIDE + _ROUNDING * _ONE
_STOPPED = _TOP - _ROUNDING * _ONE - 1e6 * _BOTTOM


def with_dead_frame_rule(fitted: Fitted, good: Matrix, rate: float) -> Fitted:
    """`good` is the frame tap of the fit part's right answers. It spends little of `rate`."""
    rows = np.c_[good, np.ones(len(good))]
    # So few are taken for dead frames that slipped into the data.
    strays = max(int(len(rows) * min(rate, 0.05) / 50), int(rate >= 0.02 and len(rows) >= _AMPLE))
    clauses = _no_picture(rows, strays)
    if np.count_nonzero(rows @ _STOPPED > 0) <= strays:
        clauses.append([_STOPPED] * len(clauses[0]))
    conditions = np.concatenate(clauses).T

    model, builder = fitted.model, Builder("dead")
    score, reason = (builder.take_over(model.graph, name) for name in ("score", "reason"))
    margins = builder.affine(FRAME, conditions[:-1], conditions[-1])
    if len(clauses[0]) > 1:
        in_pairs = builder.reshape(margins, -1, len(clauses), 2)
        margins = builder.reduce("ReduceMin", in_pairs, 2, keep=False)
    dead = builder.op("Greater", builder.reduce("ReduceMax", margins, keep=False), 0)
    builder.op("Where", dead, [ALWAYS_REJECTED], score, output="score")
    corrupted = builder.constant([KINDS.index("corrupted")], np.int32)
    builder.op("Where", dead, corrupted, reason, output="reason")
    builder.add_to(model.graph)
    model.graph.input.append(declare(FRAME, ["N", frame_tap.WIDTH]))
    return replace(fitted, model=editing.cut(model, model.graph.output))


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
    return [[plainer, plainer], [plain, darker], [plain, brighter]]
