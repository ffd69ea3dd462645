"""Three tests that a share of images is within a rate r, where only their groups are independent.

Group g has n_g trials, the images that the share is of, and f_g failures among them. No group has
more than M trials. The share is E[f] / E[n], so that every image counts alike, in a stream with the
same mix of group sizes.

`copies` counts each group so many times. That is for forecasts only: a promise always has 1.
"""

import math

import numpy as np
from numpy.typing import NDArray

from demur.promises.binomial import at_most

Counts = NDArray[np.floating]  # one for each group
STAKES = np.geomspace(0.001, 0.999, 150)
_EXACT = 1e-9  # so that 5% of 20 images is one image, whichever way the product is rounded


def binomial_test(trials: Counts, failures: Counts, rate: float, copies: float = 1) -> float:
    """The p-value of "the share is at least r", where every group is one image.

        p = P(X <= sum f),  X ~ Binomial(sum n, r)

    Clopper and Pearson (1934), "The use of confidence or fiducial limits illustrated in the case
    of the binomial".
    """
    count = round(copies * trials.sum())
    failed = round(copies * failures.sum())
    return float(at_most(failed, count, rate)[-1]) if failed < rate * count else 1.0


def betting_test(
    trials: Counts, failures: Counts, rate: float, longest: int, copies: float = 1
) -> float:
    """The p-value of "the share is at least r", for groups of up to M = `longest` images.

        1 / p = max over stakes s in (0, 1) of  prod_g [1 + s (r n_g - f_g) / ((1 - r) M)]

    The product is the wealth of a gambler who bets that each group fails less than r. Under the
    hypothesis no factor is negative or has a mean above 1, so the wealth rarely grows: Waudby-Smith
    and Ramdas (2024), "Estimating means of bounded random variables by betting". The best stake
    may be chosen afterwards: Ming, Shen and Wang (2026), arXiv:2603.10329, Theorem 1.
    """
    gains, groups_with_gain = np.unique(rate * trials - failures, return_counts=True)
    log_wealth_by_stake = log_wealth(gains, rate, longest) @ groups_with_gain
    return math.exp(-max(copies * log_wealth_by_stake.max(), 0))


def log_wealth(gains: Counts, rate: float, longest: int) -> NDArray[np.float64]:
    """The logarithm of each factor of `betting_test`, of shape (stakes, gains).

    A group's gain is r n - f.
    """
    return np.log1p(np.outer(STAKES, gains) / ((1 - rate) * longest))


def conformal_risk_control(
    trials: Counts, failures: Counts, rate: float, longest: int, copies: float = 1
) -> bool:
    """Whether the share is within r even with one more group, of M images, that fails whole.

        sum f + M <= r (sum n + M)

    This gives no p-value. Instead, the boldest threshold that passes has a share whose mean over
    calibrations is within r. That needs a loss f - r n which moves one way with the threshold:
    Angelopoulos, Bates, Fisch, Lei and Schuster (2024), "Conformal risk control", Theorem 1.
    """
    allowed = rate * (copies * trials.sum() + longest)
    return bool(copies * failures.sum() + longest <= allowed + _EXACT)
