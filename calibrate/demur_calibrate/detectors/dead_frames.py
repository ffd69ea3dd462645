"""The rule that rejects dead frames, whatever the detector makes of them.

A frame is dead if it is flat, or noise, or flat along one edge where its transfer stopped. Where
good images look like that too (MNIST's black margins, an empty belt), such frames pass, but only at
the levels of brightness that those images have, and only if they are no more dead than those.
"""

from collections.abc import Iterator
from dataclasses import dataclass, replace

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

FLAT, FLAT_BAND = 1.5, 0.25  # levels of variation
NOISE = 0.7  # neighbours differ by over this share of what any two pixels do
_MARGIN = 12  # levels of brightness around those seen
_COMMON = 0.03  # of good images
Condition = NDArray[np.float64]  # weights on the tap and a bias; it holds above 0


@dataclass(frozen=True)
class _Test:
    """A frame looks dead where value / unit is below the limit."""

    value: Condition
    unit: Condition
    limit: float
    level: Condition
    is_margin: bool = False


def _column(measure: int, region: int = 0) -> Condition:
    return np.eye(1, frame_tap.WIDTH + 1, region * len(frame_tap.MEASURES) + measure).ravel()


_ONE = np.eye(frame_tap.WIDTH + 1)[-1]
_TESTS = [
    _Test(
        -_column(frame_tap.NEAR),
        _column(frame_tap.ANYWHERE) + 0.01 * _ONE,
        -NOISE,
        _column(frame_tap.LEVEL),
    ),
    *(
        _Test(
            _column(frame_tap.VARIATION, at),
            _ONE,
            FLAT_BAND if at else FLAT,
            _column(frame_tap.LEVEL, at),
            is_margin=min(bottom - top, right - left) < 1 / 2,
        )
        for at, (top, bottom, left, right) in enumerate(frame_tap.REGIONS)
    ),
]


def with_dead_frame_rule(fitted: Fitted, good: Matrix, rate: float) -> Fitted:
    """`good` is the frame tap of the fit part's good images. It spends little of `rate`."""
    rows = np.c_[good, np.ones(len(good))]
    # So few are taken for dead frames that slipped into the data.
    strays = max(int(len(rows) * min(rate, 0.05) / 50), int(rate >= 0.02))
    clauses = np.array([clause for test in _TESTS for clause in _clauses(test, rows, strays)])
    conditions = clauses.reshape(-1, frame_tap.WIDTH + 1).T

    model, builder = fitted.model, Builder("dead")
    score, reason = (builder.take_over(model.graph, name) for name in ("score", "reason"))
    margins = builder.reshape(
        builder.affine(FRAME, conditions[:-1], conditions[-1]), -1, len(clauses), 3
    )
    worst = builder.reduce(
        "ReduceMax", builder.reduce("ReduceMin", margins, 2, keep=False), keep=False
    )
    dead = builder.op("Greater", worst, 0)
    builder.op("Where", dead, [ALWAYS_REJECTED], score, output="score")
    corrupted = builder.constant([KINDS.index("corrupted")], np.int32)
    builder.op("Where", dead, corrupted, reason, output="reason")
    builder.add_to(model.graph)
    model.graph.input.append(declare(FRAME, ["N", frame_tap.WIDTH]))
    return replace(fitted, model=editing.cut(model, model.graph.output))


def _clauses(test: _Test, rows: Matrix, strays: int) -> Iterator[list[Condition]]:
    """A frame is dead if all three conditions of any clause hold."""
    values, levels = rows @ test.value / (rows @ test.unit), rows @ test.level
    # A plain black or white margin is the same margin with or without a trace of noise.
    margins = test.is_margin & (values < 2 * FLAT) & (np.abs(levels - 127.5) > 125)
    values = np.where(margins, 0, values)
    alike = np.flatnonzero(values < test.limit)
    alike = alike[np.argsort(levels[alike])]
    start = -1.0
    for cluster in np.split(alike, np.flatnonzero(np.diff(levels[alike]) > 2 * _MARGIN) + 1):
        if len(cluster) > strays:
            # A common look at many levels will turn up beyond the few that were seen.
            is_common = len(cluster) > _COMMON * len(rows)
            margin = max(_MARGIN, np.ptp(levels[cluster]) * is_common)
            low, high = levels[cluster[0]] - margin, levels[cluster[-1]] + margin
            least = values[cluster].min()
            yield _below(test, test.limit, start, low)
            yield _below(test, least - abs(least) / 2 - 1e-3, low, high)
            start = max(start, high)
    yield _below(test, test.limit, start, 256)


def _below(test: _Test, limit: float, low: float, high: float) -> list[Condition]:
    return [
        limit * test.unit - test.value,
        test.level - (low - 1e-3) * _ONE,
        high * _ONE - test.level,
    ]
