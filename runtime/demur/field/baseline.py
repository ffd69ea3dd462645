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

LEVEL_STEP = 0.25  # standard deviations from one edge to the next
_EDGES = 21  # quantiles of the scores, which part the levels
# CUSUM's reference value: half the rise in level that about triples the share rejected.
ALLOWANCE = 0.3
# Strengths to try, in groups, for the prior that shrinks a class's mean level to the overall mean.
_PRIOR_GROUPS = (1, 2, 4, 8, 32)


def baseline_of(sample: Sample, rejected: float, classes: int) -> Baseline:
    """The monitor's reference: the scores' quantiles, each class's mean level, and the steepness.

    `rejected` is the share of the sample that the guard rejects.
    """
    quantiles = [NormalDist().cdf(LEVEL_STEP * (at - _EDGES // 2)) for at in range(_EDGES)]
    scores = np.minimum(rankable(sample.score), ALWAYS_REJECTED)
    edges = np.quantile(scores, quantiles)
    levels = LEVEL_STEP * (np.searchsorted(edges, scores) - _EDGES / 2)
    groups = np.unique(sample.group, return_inverse=True)[1]
    sizes = np.bincount(groups)

    # The prior is chosen by leave-one-group-out cross-validation.
    fits = [_class_levels(levels, sample.answer, groups, classes, prior) for prior in _PRIOR_GROUPS]
    errors = [(np.bincount(groups, residuals) ** 2).sum() for _, residuals in fits]
    class_levels, residuals = fits[np.argmin(errors)]

    group_sums = np.bincount(groups, residuals - residuals.mean()).astype(float)
    # The stream's true mean level may lie a standard error above this sample's.
    standard_error = float(np.linalg.norm(group_sums)) / len(levels)
    drift = max(ALLOWANCE - standard_error, ALLOWANCE / 3)
    return Baseline(
        edges=tuple(edges.tolist()),
        class_levels=tuple(class_levels.round(3).tolist()),
        steepness=_steepness(group_sums, sizes, drift),
        rejected=rejected,
    )


def is_of_video(baseline: Baseline | None) -> bool:
    """Whether the calibration's scores were correlated, as those of a video's frames are.

    Independent images give a steepness near twice the allowance, and correlation lowers it.
    """
    return baseline is not None and baseline.steepness < 0.7 * ALLOWANCE


def _class_levels(
    levels: NDArray[np.float64],
    answers: NDArray[np.int64],
    groups: NDArray[np.int64],
    classes: int,
    prior: int,
) -> tuple[NDArray[np.float64], NDArray[np.float64]]:
    """Each class's shrunken mean level, (classes,), and each image's residual, (images,).

    A mean is taken as if the class had `prior` more groups at the overall mean. A residual is the
    image's level less its class's mean, found without the image's own group.
    """
    centred = levels - levels.mean()
    prior_images = prior * len(groups) / (groups.max() + 1)
    totals = np.bincount(answers, centred, minlength=classes)
    counts = np.bincount(answers, minlength=classes)
    class_levels = levels.mean() + totals / (counts + prior_images)

    group_and_answer = np.unique(groups * classes + answers, return_inverse=True)[1]
    own_total = np.bincount(group_and_answer, centred)[group_and_answer]
    own_count = np.bincount(group_and_answer)[group_and_answer]
    mean_of_others = (totals[answers] - own_total) / (counts[answers] - own_count + prior_images)
    return class_levels, centred - mean_of_others


def _steepness(sums: NDArray[np.float64], sizes: NDArray[np.int64], drift: float) -> float:
    """Lundberg's adjustment coefficient: the positive root t, found by bisection, of

        mean_g exp(t (sums_g - drift sizes_g)) = 1

    Both arrays have shape (groups,). A sample can lack the tail, so t is at most that of a normal
    distribution, 2 drift / variance.
    """
    variance = max(float(sums @ sums / sizes.sum()), 0.5)  # of a group's sum, for each image
    steps = sums - drift * sizes
    low, high = 0.0, 2 * drift / variance
    for _ in range(30):
        middle = (low + high) / 2
        if np.logaddexp.reduce(middle * steps) > np.log(len(sums)):
            high = middle
        else:
            low = middle
    return high
