"""A claim that a share is within its rate: which test it takes, and how many images that needs."""

import bisect
import math
from collections.abc import Callable
from dataclasses import dataclass, replace

import numpy as np
from numpy.typing import NDArray

from demur.promises.promise import ON_AVERAGE
from demur.promises.significance import (
    Counts,
    betting_test,
    binomial_test,
    conformal_risk_control,
    log_wealth,
)

# Where under this share of the rate may fail, the guard would reject almost nothing.
_LEAST_USE = 0.1


@dataclass(frozen=True)
class Claim:
    """That a share is at most `rate`. Trials, failures and sizes have shape (groups,)."""

    rate: float
    risk: float  # the significance level: the chance of passing though it is false
    longest: int = 1  # the most images that one group can have
    monotone: bool = True  # whether the share moves only one way with the threshold
    copies: float = 1  # see significance.py

    def p_value(self, trials: Counts, failures: Counts) -> float:
        """The p-value of "the share is at least the rate": binomial for single images, and by
        betting for groups."""
        if self.longest == 1:
            return binomial_test(trials, failures, self.rate, self.copies)
        return betting_test(trials, failures, self.rate, self.longest, self.copies)

    def holds(self, trials: Counts, failures: Counts) -> bool:
        """Whether the counts support the claim: its p-value is within the risk.

        A monotone share must also pass conformal risk control, which at the lowest confidence is
        the only test. So a lower confidence is never harder to meet.
        """
        if self.monotone and not conformal_risk_control(
            trials, failures, self.rate, self.longest, self.copies
        ):
            return False
        return self._only_on_average or self.p_value(trials, failures) <= self.risk

    @property
    def _only_on_average(self) -> bool:
        return self.monotone and self.risk >= 1 - ON_AVERAGE

    def tolerated(self, sizes: NDArray[np.int64]) -> float:
        """The largest share of failures that passes in groups of these sizes, if they fail whole.

        For n single images of which k may fail, it is (k + 1) / (n + 1): the mean share that a
        threshold at that rank rejects. For groups, it is negative where nothing would pass.
        """
        images = self.copies * float(sizes.sum())
        if not images:
            return 0.0
        if self.longest == 1:
            return self._passing_counts(round(images)) / (images + 1)
        # The inequality of conformal risk control, solved for the share.
        on_average = self.rate - (1 - self.rate) * self.longest / images
        if self._only_on_average:
            return on_average
        by_betting = self._tolerated_by_betting(sizes)
        return min(by_betting, on_average) if self.monotone else by_betting

    def _tolerated_by_betting(self, sizes: NDArray[np.int64]) -> float:
        """The largest share q of whole groups that may fail in `betting_test`, at the best stake.

            (1 - q) none_fail + q all_fail = log(1 / risk)

        The left side is the log wealth, between its values when no group fails and when all do.
        """
        distinct, groups = np.unique(sizes, return_counts=True)

        def log_wealth_by_stake(gain_per_image: float) -> NDArray[np.float64]:
            factors = log_wealth(gain_per_image * distinct, self.rate, self.longest)
            return self.copies * factors @ groups

        none_fail = log_wealth_by_stake(self.rate)
        all_fail = log_wealth_by_stake(self.rate - 1)
        return float(((none_fail + math.log(self.risk)) / (none_fail - all_fail)).max())

    def _passing_counts(self, images: int) -> int:
        """k + 1, where k is the most failures that pass among so many single images; or else 0."""
        once = replace(self, copies=1)
        return bisect.bisect_left(
            range(math.ceil(self.rate * images) + 1),
            True,
            key=lambda failed: not once.holds(np.array([images]), np.array([failed])),
        )

    def is_enough(self, sizes: NDArray[np.int64]) -> bool:
        """Whether groups of these sizes can give a guard of any use."""
        return self.tolerated(sizes) > (0 if self.longest == 1 else _LEAST_USE * self.rate)

    def groups_needed(self, sizes: NDArray[np.int64]) -> int:
        """How many groups of sizes like these would be enough."""
        sizes = sizes if len(sizes) else np.array([self.longest])
        return fewest(lambda groups: replace(self, copies=groups / len(sizes)).is_enough(sizes))


def fewest(is_enough: Callable[[int], bool]) -> int:
    """The least positive count that is enough, by doubling and then bisection.

    There must be one, and every larger one must be enough too.
    """
    high = 1
    while not is_enough(high):
        high *= 2
    return bisect.bisect_left(range(high), True, lo=high // 2 + 1, key=is_enough)


def rounded_up(count: float) -> int:
    """A forecast count, rounded up to two significant digits and to a multiple of ten."""
    step = 10 ** max(len(str(int(count))) - 2, 1)
    return int(step * max(math.ceil(count / step), 1))
