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
    rate: float
    risk: float  # of passing though it is false
    longest: int = 1  # the most images that one group can have
    monotone: bool = True  # whether the share moves only one way with the threshold
    copies: float = 1  # see significance.py

    def p_value(self, trials: Counts, failures: Counts) -> float:
        if self.longest == 1:
            return binomial_test(trials, failures, self.rate, self.copies)
        return betting_test(trials, failures, self.rate, self.longest, self.copies)

    def holds(self, trials: Counts, failures: Counts) -> bool:
        """A monotone share must hold on average at every confidence, and at the lowest that is
        all. So a lower confidence is never harder to meet."""
        if self.monotone and not conformal_risk_control(
            trials, failures, self.rate, self.longest, self.copies
        ):
            return False
        return self._only_on_average or self.p_value(trials, failures) <= self.risk

    @property
    def _only_on_average(self) -> bool:
        return self.monotone and self.risk >= 1 - ON_AVERAGE

    def tolerated(self, sizes: NDArray[np.int64]) -> float:
        """The share that may fail in groups of these sizes, if groups fail whole."""
        if not (images := self.copies * float(sizes.sum())):
            return 0.0
        if self.longest == 1:
            return self._passing_counts(round(images)) / (images + 1)
        on_average = self.rate - (1 - self.rate) * self.longest / images
        if self._only_on_average:
            return on_average
        distinct, groups = np.unique(sizes, return_counts=True)
        won, lost = (
            self.copies * log_wealth(gain * distinct, self.rate, self.longest) @ groups
            for gain in (self.rate, self.rate - 1)
        )
        # The logarithm of the wealth falls in a straight line from `won` to `lost`.
        by_betting = float(((won + math.log(self.risk)) / (won - lost)).max())
        return min(by_betting, on_average) if self.monotone else by_betting

    def _passing_counts(self, images: int) -> int:
        """How many numbers of failures pass among so many single images, counting 0."""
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
    """The least count that is enough. There must be one, and every larger one must be too."""
    high = 1
    while not is_enough(high):
        high *= 2
    return bisect.bisect_left(range(high), True, lo=high // 2 + 1, key=is_enough)


def rounded_up(count: float) -> int:
    """To two digits, and to tens at least, since a forecast is no more exact."""
    step = 10 ** max(len(str(int(count))) - 2, 1)
    return int(step * max(math.ceil(count / step), 1))
