"""Learn from held-out clean images what the monitor should take for usual.

A score becomes a *level*: its rank among theirs, on the scale of a standard normal, less the mean
level of its answer's class. The monitor sums levels, less an allowance, and never goes below 0
(Page's CUSUM). Whole groups are independent, so the chance that the sum reaches h falls as
exp(-steepness * h), where the mean of exp(steepness * a group's sum) is 1 (Lundberg).
"""

from statistics import NormalDist

import numpy as np
from numpy.typing import NDArray

from demur.format.card import Baseline
from demur.promises.sample import Sample
from demur.promises.threshold import ALWAYS_REJECTED, rankable

LEVEL_STEP, _EDGES = 0.25, 21
ALLOWANCE = 0.3  # half the rise in level that about triples the share rejected
_PRIOR_GROUPS = (1, 2, 4, 8, 32)  # at the overall mean, that steady a class's


def baseline_of(sample: Sample, rejected: float, classes: int) -> Baseline:
    ranks = [NormalDist().cdf(LEVEL_STEP * (at - _EDGES // 2)) for at in range(_EDGES)]
    scores = np.minimum(rankable(sample.score), ALWAYS_REJECTED)
    edges = np.quantile(scores, ranks)
    levels = LEVEL_STEP * (np.searchsorted(edges, scores) - _EDGES / 2)
    groups = np.unique(sample.group, return_inverse=True)[1]
    sizes = np.bincount(groups)

    fits = [_class_levels(levels, sample.answer, groups, classes, n) for n in _PRIOR_GROUPS]
    usual, unusual = min(fits, key=lambda fit: (np.bincount(groups, fit[1]) ** 2).sum())
    sums = np.bincount(groups, unusual - unusual.mean()).astype(float)
    # The stream's true mean level may lie a standard error above this sample's.
    drift = max(ALLOWANCE - float(np.linalg.norm(sums)) / len(levels), ALLOWANCE / 3)
    return Baseline(
        edges=tuple(edges.tolist()),
        class_levels=tuple(usual.round(3).tolist()),
        steepness=_steepness(sums, sizes, drift),
        rejected=rejected,
    )


def is_of_video(baseline: Baseline | None) -> bool:
    """Independent images give a steepness near twice the allowance."""
    return baseline is not None and baseline.steepness < 0.7 * ALLOWANCE


def _class_levels(
    levels: NDArray[np.float64],
    answers: NDArray[np.int64],
    groups: NDArray[np.int64],
    classes: int,
    prior: int,
) -> tuple[NDArray[np.float64], NDArray[np.float64]]:
    """Each class's mean level, and each image's level less the mean that other groups give."""
    centred, imagined = levels - levels.mean(), prior * len(groups) / (groups.max() + 1)
    totals, counts = (np.bincount(answers, weights, classes) for weights in (centred, None))
    cells = np.unique(groups * classes + answers, return_inverse=True)[1]
    own_total, own_count = np.bincount(cells, centred)[cells], np.bincount(cells)[cells]
    others = (totals[answers] - own_total) / (counts[answers] - own_count + imagined)
    return levels.mean() + totals / (counts + imagined), centred - others


def _steepness(sums: NDArray[np.float64], sizes: NDArray[np.int64], drift: float) -> float:
    """No more than a normal distribution of the same spread has: a sample can lack the tail."""
    low, high = 0.0, 2 * drift / max(float(sums @ sums / sizes.sum()), 0.5)
    for _ in range(30):
        middle = (low + high) / 2
        too_steep = np.logaddexp.reduce(middle * (sums - drift * sizes)) > np.log(len(sums))
        low, high = (low, middle) if too_steep else (middle, high)
    return high
